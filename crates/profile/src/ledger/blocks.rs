//! The live blocks of one pool.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::AccountId;

/// A live block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Block {
    pub size: u64,
    pub owner: AccountId,
}

/// Blocks that are only ever named by their first address.
#[derive(Default)]
pub(super) struct ByAddress {
    /// A size is cut to 32 bits, so that an entry is 16 bytes.
    blocks: HashMap<u64, (u32, AccountId)>,
    large_sizes: HashMap<u64, u64>,
}

impl ByAddress {
    /// Adds a block, and gives back any that was there.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: Block) -> Option<Block> {
        let size = u32::try_from(block.size).unwrap_or(u32::MAX);
        let old =
            self.blocks.insert(address, (size, block.owner)).map(|old| self.widen(address, old));
        if size == u32::MAX {
            self.large_sizes.insert(address, block.size);
        }
        old
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        self.blocks.remove(&address).map(|old| self.widen(address, old))
    }

    #[inline(always)]
    fn widen(&mut self, address: u64, (size, owner): (u32, AccountId)) -> Block {
        let large = if size == u32::MAX { self.large_sizes.remove(&address) } else { None };
        Block { size: large.unwrap_or(size.into()), owner }
    }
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
