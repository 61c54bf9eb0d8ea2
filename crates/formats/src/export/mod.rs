//! Profiles as other tools read them.

pub mod folded;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
pub mod sql;
pub mod svg;
mod tables;

use std::borrow::Cow;

use emberline_capture::{Frame, FrameKind, Location, StackId};
use emberline_profile::Selection;

/// One function of a stack.
struct Level<'a> {
    frame: &'a Frame,
    location: Location,
    is_inlined: bool,
}

impl<'a> Level<'a> {
    fn module(&self, selection: &Selection<'a>) -> &'a str {
        self.frame.module.map_or("", |module| selection.name(selection.tables.modules[module].path))
    }

    fn function(&self, selection: &Selection<'a>) -> Cow<'a, str> {
        if !self.frame.locations.is_empty() {
            return selection.name(self.location.function).into();
        }
        let module = self.module(selection).rsplit('/').next().unwrap_or_default();
        format!("{module}+{:#x}", self.frame.address).into()
    }
}

/// The functions of `stack`, from the outermost inwards.
fn levels<'a>(selection: &Selection<'a>, stack: StackId) -> Vec<Level<'a>> {
    let (tables, mut levels) = (selection.tables, Vec::with_capacity(64));
    for frame in tables.frames_of(stack).map(|frame| &tables.frames[frame]) {
        levels.extend((0..frame.locations.len().max(1)).rev().map(|index| {
            let location = frame.locations.get(index).copied().unwrap_or_default();
            Level { frame, location, is_inlined: index > 0 }
        }));
    }
    levels.reverse();
    levels
}

/// Their names, with the mark of those on a GPU.
fn function_names<'a>(selection: &Selection<'a>, stack: StackId) -> Vec<Cow<'a, str>> {
    let name = |level: &Level<'a>| match level.frame.kind {
        FrameKind::Gpu => format!("[gpu] {}", level.function(selection)).into(),
        _ => level.function(selection),
    };
    levels(selection, stack).iter().map(name).collect()
}
