//! What GPUs can hold and count: occupancy, the kernels in a binary, and hardware counters.

pub mod occupancy;
