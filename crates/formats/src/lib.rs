//! Profiles in and out of files: captures, and one module for each foreign format.

#![forbid(unsafe_code)]

pub mod export;
pub mod gpu_binary;
mod import;
mod input;
mod pprof;
pub mod text;

pub use input::{OpenError, decoded, open, open_with_progress};
