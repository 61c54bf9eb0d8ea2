//! The `emberline` binary on real programs, as a user runs it.

#[macro_use]
mod support;

mod commands;
mod cpu;
mod cuda;
mod faults;
mod heap;
mod names;
mod process;
mod python;
mod vulkan;
