//! The `emberline` binary on real programs, as a user runs it.

#[macro_use]
mod support;

mod amd;
mod cluster;
mod commands;
mod counters;
mod cpu;
mod cuda;
mod examples;
mod exports;
mod faults;
mod gate;
mod heap;
mod imports;
mod inspect;
mod names;
mod perf_data;
mod process;
mod public_samples;
mod python;
mod traces;
mod view;
mod vulkan;
