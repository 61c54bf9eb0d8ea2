//! NVIDIA's driver and its profiling library, CUPTI, in versions 12 and 13.

#[macro_use]
mod calls;

pub mod activity;
mod driver;
mod find;
mod host;
mod metrics;
pub mod ranges;
pub(crate) mod sampler;

pub use calls::{Profiling, Refusal};
pub use driver::{Device, Driver};
pub use find::{MISSING, find, loaded};
pub use host::{Chip, Method};
pub use metrics::{Plan, usual_metrics};
