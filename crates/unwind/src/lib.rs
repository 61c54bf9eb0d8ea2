//! Stack capture without frame pointers.
//!
//! A [`Walker`] follows compact [`Rule`]s, compiled from DWARF by [`Cfi`], over any [`Target`]: a
//! copy of a stack that perf took, another process, or this one. It keeps the previous stack with
//! every word that its walk read, and only rechecks the part that has not changed.
//!
//! [`local::Unwinder`] adds what the agent needs: it never allocates or locks, reads no unmapped
//! memory, interleaves [`python`] frames, and turns a stack that it has seen into an id without
//! walking it.

pub mod arch;
mod cfi;
pub mod local;
mod pages;
pub mod python;
mod rule;
mod walk;

pub use cfi::{Cfi, Scratch};
pub use rule::Rule;
pub use walk::{Memory, NativeFrame, Step, Target, Walker};
