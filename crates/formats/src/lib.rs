//! Profiles in and out of files: captures, and one module for each foreign format.

#![forbid(unsafe_code)]

pub mod export;
mod input;
pub mod text;

pub use input::{OpenError, open};
