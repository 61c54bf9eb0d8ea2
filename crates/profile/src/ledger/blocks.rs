//! The live blocks of one pool.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::AccountId;

const FEWEST_ENTRIES: usize = 2048;

/// A live block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Block {
    pub size: u64,
    pub owner: AccountId,
}

/// A size is cut to 32 bits, so that an entry is 16 bytes. Address 0 is an empty entry.
#[derive(Clone, Copy, Default)]
struct Entry {
    address: u64,
    size: u32,
    owner: u32,
}

/// Blocks that are only ever named by their first address.
///
/// Every call comes here, and with a large heap misses the cache. A table of our own has one miss
/// where the standard one has two, and lets those of many calls overlap.
#[derive(Default)]
pub(super) struct ByAddress {
    /// Open addressing with linear probing, at most a third full.
    entries: Vec<Entry>,
    count: usize,
    large_sizes: HashMap<u64, u64>,
}

impl ByAddress {
    /// Adds a block, and gives back any that was there.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: Block) -> Option<Block> {
        if 3 * self.count >= self.entries.len() {
            self.grow();
        }
        let (index, size) = (self.position(address), u32::try_from(block.size).unwrap_or(u32::MAX));
        let old = std::mem::replace(
            &mut self.entries[index],
            Entry { address, size, owner: block.owner.0 },
        );
        let old = (old.address != 0).then(|| self.widen(old));
        self.count += usize::from(old.is_none());
        if size == u32::MAX {
            self.large_sizes.insert(address, block.size);
        }
        old
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let mask = self.entries.len().checked_sub(1)?;
        let mut hole = self.position(address);
        let found = Some(self.entries[hole]).filter(|entry| entry.address != 0)?;
        // Later entries of the run move back, unless that would put them before their home.
        let mut index = (hole + 1) & mask;
        while self.entries[index].address != 0 {
            let home = self.home(self.entries[index].address);
            if index.wrapping_sub(home) & mask >= index.wrapping_sub(hole) & mask {
                (self.entries[hole], hole) = (self.entries[index], index);
            }
            index = (index + 1) & mask;
        }
        self.entries[hole].address = 0;
        self.count -= 1;
        Some(self.widen(found))
    }

    /// Brings the entries for `addresses` into the cache, if the table is too large to be there.
    #[inline(always)]
    pub fn warm(&self, addresses: impl Iterator<Item = u64>) {
        if self.entries.len() > FEWEST_ENTRIES * 16 {
            std::hint::black_box(
                addresses.fold(0, |all, address| all ^ self.entries[self.home(address)].address),
            );
        }
    }

    #[inline(always)]
    fn home(&self, address: u64) -> usize {
        let mixed = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as usize
            & (self.entries.len() - 1)
    }

    /// Where `address` is, or would go.
    #[inline(always)]
    fn position(&self, address: u64) -> usize {
        let mut index = self.home(address);
        while self.entries[index].address != address && self.entries[index].address != 0 {
            index = (index + 1) & (self.entries.len() - 1);
        }
        index
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Entry::default(); (2 * self.entries.len()).max(FEWEST_ENTRIES)];
        for entry in std::mem::replace(&mut self.entries, larger)
            .into_iter()
            .filter(|entry| entry.address != 0)
        {
            let index = self.position(entry.address);
            self.entries[index] = entry;
        }
    }

    #[inline(always)]
    fn widen(&mut self, entry: Entry) -> Block {
        let large =
            if entry.size == u32::MAX { self.large_sizes.remove(&entry.address) } else { None };
        Block { size: large.unwrap_or(entry.size.into()), owner: AccountId(entry.owner) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_agrees_with_a_standard_map() {
        let (mut table, mut model, mut random) = (ByAddress::default(), BTreeMap::new(), 1u64);
        for step in 0..200_000 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let address = 16 + (random >> 40) % (1 + step / 20) * 16;
            let block = Block { size: random >> (step % 64), owner: AccountId(step as u32) };
            match random >> 20 & 1 {
                0 => assert_eq!(table.insert(address, block), model.insert(address, block)),
                _ => assert_eq!(table.remove(address), model.remove(&address)),
            }
        }
    }
}
