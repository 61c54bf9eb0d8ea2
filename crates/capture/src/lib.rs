//! The events that every source produces, and the file that holds them.
//!
//! A capture is [`Tables`] of definitions (names, frames, stacks, threads) and blocks of rows that
//! refer to them (samples, spans, memory changes, counter values). A [`Writer`] interns the former
//! and batches the latter. A [`Capture`] holds the tables in memory and decodes blocks on demand.
//! `docs/capture-format.md` describes the bytes.

#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "file"), allow(dead_code))]

#[cfg(feature = "file")]
mod chunk;
mod columns;
mod definitions;
mod ids;
#[cfg(feature = "file")]
mod reader;
mod rows;
mod tables;
#[cfg(feature = "file")]
mod trie;
#[cfg(feature = "file")]
mod writer;

#[cfg(feature = "file")]
pub use chunk::{FORMAT_VERSION, is_capture};
pub use columns::Row;
pub use definitions::*;
pub use ids::*;
#[cfg(feature = "file")]
pub use reader::{Block, Capture, ReadError};
pub use rows::*;
pub use tables::{Table, Tables};
#[cfg(feature = "file")]
pub use trie::Trie;
#[cfg(feature = "file")]
pub use writer::{MemoryFile, Writer};

/// Nanoseconds on `CLOCK_MONOTONIC`.
pub type Time = u64;
