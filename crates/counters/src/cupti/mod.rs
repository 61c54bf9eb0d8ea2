//! NVIDIA's driver and its profiling library, CUPTI, in versions 12 and 13.

pub mod activity;
mod driver;
mod find;

pub use driver::{Device, Driver};
pub use find::{MISSING, find, loaded};
