//! Profiles as other tools read them.

pub mod folded;
pub mod svg;
