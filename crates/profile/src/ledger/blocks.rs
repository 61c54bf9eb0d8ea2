//! The live blocks of one pool.

use std::collections::BTreeMap;

use super::AccountId;

/// A live block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Block {
    pub size: u64,
    pub owner: AccountId,
}

/// Blocks as ranges that do not overlap. An empty block takes up its first address.
#[derive(Default)]
pub(super) struct Ranges(BTreeMap<u64, Block>);

impl Ranges {
    pub fn insert(&mut self, address: u64, block: Block) {
        self.0.insert(address, block);
    }

    /// Removes the highest block that overlaps `length` bytes from `start`, and gives its address.
    pub fn remove_overlapping(&mut self, start: u64, length: u64) -> Option<(u64, Block)> {
        let (&address, &block) = self.0.range(..start.saturating_add(length.max(1))).next_back()?;
        (address.saturating_add(block.size.max(1)) > start)
            .then(|| self.0.remove(&address).map(|_| (address, block)))?
    }

    pub fn remove(&mut self, address: u64) -> Option<Block> {
        self.0.remove(&address)
    }
}
