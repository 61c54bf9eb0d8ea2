//! What GPUs can hold and count: occupancy, the kernels in a binary, and hardware counters.

#[macro_use]
pub mod library;

pub mod code_object;
pub mod cupti;
pub mod health;
pub mod names;
pub mod occupancy;
pub mod offers;
pub mod repeats;
pub mod rocprofiler;
pub mod sampling;
pub mod sharing;
