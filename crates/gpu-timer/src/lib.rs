#![doc = include_str!("../README.md")]

pub mod counters;
pub mod engine;
mod frame;
mod profiler;
mod timer;
mod trace;

pub use engine::Settings;
pub use frame::{Frame, Interval, Range, Stamp};
pub use timer::{Commands, GpuTimer, Scope, Timed};
pub use trace::TraceFile;

/// The name of a range or a stamp. A literal is not copied.
pub type Name = std::borrow::Cow<'static, str>;
