//! Addresses to functions, files and lines, with inlined frames.
//!
//! A [`Catalog`] gives an address its frame at once, and finds the frame's names on other threads.
//! An [`AddressSpace`] tells which module of the catalog a process has at an address.

mod address_space;
mod binary;
mod cache;
mod catalog;
mod debug_files;
mod dwarf;
mod jit;
mod kernel;
mod namer;
mod sections;
mod stack_path;
mod symbol;
mod symbol_table;
mod units;
mod workers;

pub use address_space::{AddressSpace, Mapping, Placement};
pub use binary::{Binary, FileBytes};
pub use cache::{cache_folder, save_in_cache};
pub use catalog::{Catalog, ModuleFile, ModuleHandle, Origin, Resolved};
pub use emberline_demangle::demangle;
pub use stack_path::StackPath;

use symbol::Symbol;
