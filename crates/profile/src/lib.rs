//! The model that every output reads, and the ledger that every source of memory calls writes to.
//!
//! A [`Profile`] is an opened capture. A [`Selection`] is the part of it that a [`Filter`] leaves, and
//! is what the questions are asked of: [`CallTree`], [`Summary`], [`kernels`], [`frames`]. Rows stay
//! compressed and are decoded block by block for each question, so memory follows the number of
//! distinct stacks and not the number of events.

#![forbid(unsafe_code)]

pub mod activity;
mod ahead;
mod ancestry;
pub mod diff;
pub mod frames;
mod hotspots;
mod inversion;
pub mod kernels;
mod labels;
pub mod ledger;
pub mod memory;
mod metric;
mod place;
pub mod ranks;
mod selection;
mod spans;
pub mod summary;
pub mod timeline;
mod tree;
pub mod units;
mod values;
pub mod verdict;
mod weights;

pub use hotspots::{Hotspot, hotspots};
pub use labels::{Grouping, Label, LabelId, Labels};
pub use metric::{Measure, Metric, MetricError};
pub use place::{Place, Places};
pub use selection::{Filter, FilterError, Profile, Selection};
pub use spans::Durations;
pub use summary::Summary;
pub use tree::{CallTree, NodeId, TreeOptions};
pub use weights::Weights;
