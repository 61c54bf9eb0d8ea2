//! Which module a process has at each address.

use std::collections::BTreeMap;

use emberline_capture::ProcessId;
use emberline_unwind::Rule;
use foldhash::HashMap;

use crate::{ModuleHandle, Resolved};

/// How a mapping's addresses relate to its file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// An address less this is an offset in the file.
    FileAt(u64),
    /// An address less this is an address in the ELF headers.
    Bias(u64),
}

/// A range of code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Its file. `None` is memory of no file, as compiled code has.
    pub module: Option<ModuleHandle>,
    /// Its place in the file.
    pub placement: Placement,
}

/// The code of one process, with what has been worked out for its addresses.
#[derive(Default)]
pub struct AddressSpace {
    pub(crate) process: ProcessId,
    pub(crate) pid: u32,
    mappings: BTreeMap<u64, Mapping>,
    pub(crate) frames: HashMap<u64, Resolved>,
    pub(crate) rules: HashMap<u64, Rule>,
    /// Whether an address outside every mapping is among those worked out.
    pub(crate) has_strays: bool,
}

impl AddressSpace {
    /// An empty one.
    pub fn new(process: ProcessId, pid: u32) -> Self {
        Self { process, pid, ..Self::default() }
    }

    /// That of a child made by `fork`.
    pub fn fork(&self, process: ProcessId, pid: u32) -> Self {
        Self { mappings: self.mappings.clone(), ..Self::new(process, pid) }
    }

    /// Adds a mapping over whatever was there. Tells whether known addresses may have changed.
    pub fn insert(&mut self, new: Mapping) -> bool {
        let same = |old: &Mapping| {
            old.end >= new.end && (old.module, old.placement) == (new.module, new.placement)
        };
        if new.start >= new.end || self.find(new.start).is_some_and(same) {
            return false;
        }
        let mut changed = std::mem::take(&mut self.has_strays);
        while let Some((_, &old)) =
            self.mappings.range(..new.end).next_back().filter(|old| old.1.end > new.start)
        {
            self.mappings.remove(&old.start);
            changed |= old.module.is_some() || new.module.is_some();
            let remains = [Mapping { end: new.start, ..old }, Mapping { start: new.end, ..old }];
            self.mappings.extend(
                remains
                    .into_iter()
                    .filter(|part| part.start < part.end)
                    .map(|part| (part.start, part)),
            );
        }
        self.mappings.insert(new.start, new);
        if changed {
            self.frames.clear();
            self.rules.clear();
        }
        changed
    }

    /// Whether an address outside every mapping has come up since the latest was added.
    pub fn has_strays(&self) -> bool {
        self.has_strays
    }

    /// The mapping that holds `address`.
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.mappings
            .range(..=address)
            .next_back()
            .map(|(_, mapping)| mapping)
            .filter(|m| address < m.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_cuts_the_old_ones() {
        let mut space = AddressSpace::default();
        for (start, end, id) in [(0, 100, 0), (100, 200, 1), (50, 150, 2), (70, 80, 3)] {
            space.insert(Mapping {
                start,
                end,
                module: Some(ModuleHandle(id)),
                placement: Placement::Bias(0),
            });
        }
        let modules = [0, 49, 50, 75, 80, 149, 150, 200]
            .map(|at| space.find(at).map(|m| m.module.unwrap().0));
        assert_eq!(modules, [Some(0), Some(0), Some(2), Some(3), Some(2), Some(2), Some(1), None]);
    }
}
