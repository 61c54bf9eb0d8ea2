//! Counters for named ranges: pipeline statistics, and the hardware's through `VK_KHR_performance_query`.
//!
//! [`CounterProfiler`] is the interface for a program. It joins a [`Scheduler`](scheduler::Scheduler),
//! which knows no GPU interface, to the query pools of a [`Selection`].

mod catalog;
mod profiler;
mod queries;
mod sample;
pub mod scheduler;

pub use ash::vk::PerformanceCounterUnitKHR as Unit;
pub use catalog::{Catalog, Counter, STATISTICS_NAMES, Selection, Source};
pub use profiler::{CounterProfiler, Error};
pub use queries::Queries;
pub use scheduler::{Decoded, Limits, RangeResult, Results, Spread};
