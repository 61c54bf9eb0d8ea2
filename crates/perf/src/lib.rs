//! Linux perf events, live or from a file, through one converter.
//!
//! [`live::Sampler`] yields [`Record`]s in order of time, and so does a perf.data [`mod@file`]. The
//! [`Converter`] follows processes and their mappings in its [`Tasks`], and turns each sample into
//! a stack.

mod convert;
pub mod file;
pub mod live;
mod procfs;
mod record;
mod tasks;
mod unwinding;

pub use convert::{Converted, Converter, Observed};
pub use record::{Format, Mmap, Record, SampleRecord, Task, Words};
pub use tasks::Tasks;
pub use unwinding::Unwinding;
