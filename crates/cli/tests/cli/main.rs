//! The `emberline` binary on real programs, as a user runs it.

#[macro_use]
mod support;

mod cluster;
mod cpu;
mod exports;
mod gate;
mod imports;
mod perf_data;
mod public_samples;
mod traces;
