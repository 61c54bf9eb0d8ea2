//! Blocks that are only ever named by their first address.
//!
//! Every heap call comes here, and a hash table of a large heap would miss the cache each time. But
//! calls that are close in time are mostly close in address, so this is a map of the program's pages
//! at a quarter of their size.

use std::num::NonZeroU32;

use foldhash::HashMap;

use super::AccountId;
use super::blocks::Block;

const PAGE_BITS: u32 = 12;
/// No two of glibc's blocks begin within so many bytes.
const CELL_BITS: u32 = 5;
const CELL_BYTES: u64 = 1 << CELL_BITS;
const CELLS: usize = 1 << (PAGE_BITS - CELL_BITS);
const MOST_CELL_SIZE: u64 = (1 << (32 - CELL_BITS)) - 1;
/// There are at most so many pages and one for every few live blocks, however sparse the heap is.
const FIRST_PAGES: usize = 2048;
const BLOCKS_A_PAGE: usize = 8;
const NO_PAGE: (u64, u32) = (u64::MAX, 0);

#[inline(always)]
fn cell_number(address: u64) -> usize {
    (address >> CELL_BITS) as usize % CELLS
}

/// From the top: the owner in 32 bits, the size, and the address within the cell. 0 is empty.
#[derive(Clone, Copy, Default, PartialEq)]
struct Cell(u64);

impl Cell {
    /// Takes the block if it is empty and the size fits, and tells whether it did.
    #[inline(always)]
    fn put(&mut self, address: u64, Block { size, owner }: Block) -> bool {
        let fits = *self == Self::default() && size <= MOST_CELL_SIZE;
        if fits {
            self.0 = u64::from(owner.0.get()) << 32 | size << CELL_BITS | (address % CELL_BYTES);
        }
        fits
    }

    /// Removes its block, if that is at `address`.
    #[inline(always)]
    fn take(&mut self, address: u64) -> Option<Block> {
        let owner = AccountId(NonZeroU32::new((self.0 >> 32) as u32)?);
        (self.0 ^ address)
            .is_multiple_of(CELL_BYTES)
            .then(|| Block { size: (std::mem::take(self).0 as u32 >> CELL_BITS).into(), owner })
    }
}

#[derive(Default)]
pub(super) struct ByAddress {
    /// From a page's number to its position in `pages`.
    positions: HashMap<u64, u32>,
    pages: Vec<[Cell; CELLS]>,
    /// The latest number and position that were found, by the number's low bits. It spares the hash.
    found: Vec<(u64, u32)>,
    unused: Vec<u32>,
    /// How many more times a page may be wanted before the empty ones are looked for.
    until_sweep: usize,
    /// Blocks that are too large for a cell, or found none.
    others: HashMap<u64, Block>,
    count: usize,
}

impl ByAddress {
    /// Adds a block, and gives back any that was there.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: Block) -> Option<Block> {
        if !self.cell(address).is_some_and(|cell| cell.put(address, block)) {
            return self.insert_slowly(address, block);
        }
        self.count += 1;
        if self.others.is_empty() { None } else { self.remove_other(address) }
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let Some(block) = self.cell(address).and_then(|cell| cell.take(address)) else {
            return self.remove_other(address);
        };
        self.count -= 1;
        Some(block)
    }

    /// Where the cell for `address` most likely is.
    #[inline(always)]
    pub fn likely_cell(&self, address: u64) -> *const u64 {
        let position = self.found.get(self.index(address >> PAGE_BITS)).map_or(0, |found| found.1);
        let page = self.pages.as_ptr().wrapping_add(position as usize);
        page.cast::<u64>().wrapping_add(cell_number(address))
    }

    #[inline(always)]
    fn cell(&mut self, address: u64) -> Option<&mut Cell> {
        let number = address >> PAGE_BITS;
        let position = match self.found.get(self.index(number)) {
            Some(&(known, position)) if known == number => position,
            _ => self.find(number)?,
        };
        Some(&mut self.pages[position as usize][cell_number(address)])
    }

    #[inline(always)]
    fn index(&self, number: u64) -> usize {
        number as usize & self.found.len().wrapping_sub(1)
    }

    #[cold]
    fn find(&mut self, number: u64) -> Option<u32> {
        let (position, index) = (*self.positions.get(&number)?, self.index(number));
        self.found[index] = (number, position);
        Some(position)
    }

    #[inline(never)]
    fn remove_other(&mut self, address: u64) -> Option<Block> {
        self.others.remove(&address).inspect(|_| self.count -= 1)
    }

    #[inline(never)]
    fn insert_slowly(&mut self, address: u64, block: Block) -> Option<Block> {
        let old = self.remove(address);
        self.count += 1;
        if self.cell(address).is_none() {
            self.add_page(address >> PAGE_BITS);
        }
        if !self.cell(address).is_some_and(|cell| cell.put(address, block)) {
            self.others.insert(address, block);
        }
        old
    }

    fn add_page(&mut self, number: u64) {
        if self.unused.is_empty() && self.pages.len() < FIRST_PAGES + self.count / BLOCKS_A_PAGE {
            self.unused.push(self.pages.len() as u32);
            self.pages.push([Cell::default(); CELLS]);
            self.found.resize((2 * self.pages.len()).next_power_of_two(), NO_PAGE);
        }
        self.until_sweep = self.until_sweep.saturating_sub(1);
        if self.unused.is_empty() && self.until_sweep == 0 {
            let is_empty = |page: u32| self.pages[page as usize] == [Cell::default(); CELLS];
            let empty = self.positions.extract_if(|_, page| is_empty(*page));
            self.unused.extend(empty.map(|(_, page)| page));
            self.found.fill(NO_PAGE);
            self.until_sweep = 4 * self.pages.len();
        }
        if let Some(position) = self.unused.pop() {
            self.positions.insert(number, position);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_standard_map_and_stays_in_step_with_the_live_blocks() {
        for spacing in [1, 16, 48, 1000, 70_000] {
            let (mut table, mut model, mut random) = (ByAddress::default(), BTreeMap::new(), 1u64);
            let mut most = 0;
            for step in 0..200_000 {
                random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let address = 16 + (random >> 40) % (1 + step / 20) * spacing;
                let block =
                    Block { size: random >> (step % 64), owner: AccountId::at(step as usize) };
                match random >> 20 & 1 {
                    0 => assert_eq!(table.insert(address, block), model.insert(address, block)),
                    _ => assert_eq!(table.remove(address), model.remove(&address)),
                }
                most = most.max(model.len());
                assert_eq!(table.count, model.len());
                assert!(table.pages.len() <= FIRST_PAGES + most / BLOCKS_A_PAGE);
            }
        }
    }
}
