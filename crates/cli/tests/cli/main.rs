//! The `emberline` binary on real programs, as a user runs it.

#[macro_use]
mod support;

mod cpu;
mod view;
