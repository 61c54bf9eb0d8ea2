//! Folds memory calls into what each stack did in each slice of time, with the exact peak.
//!
//! The ledger's memory follows live blocks and stacks, and its output follows time and stacks;
//! neither grows with the number of calls. A [`Book`] takes whole calls, and [`Halves`] turns the
//! two halves of traced calls into them.

mod accounts;
mod blocks;
mod by_address;
mod halves;
mod peaks;

pub use accounts::AccountId;
use accounts::{Accounts, Row};
use blocks::{Block, Ranges};
use by_address::ByAddress;
use emberline_capture::{Id, Pool, PoolId, PoolKind, StackId, ThreadId, Time, Writer};
pub use halves::Halves;
use peaks::Level;

/// Sizes are cut to this, so that no sum overflows.
const MOST_BYTES: u64 = 1 << 56;

/// How a pool's calls name their blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Addressing {
    /// Every call is seen, so an unknown address is a block from before the recording.
    Exact,
    /// Calls may be missing, so a block that another overlaps must have been released.
    Lossy,
    /// Any range of pages can be released, and mapping over a range replaces it.
    Pages,
}

/// One pool, which takes calls while it is [open](Ledger::book).
pub struct Book {
    kind: PoolKind,
    addressing: Addressing,
    by_address: ByAddress,
    ranges: Ranges,
    accounts: Accounts,
    is_in_slice: bool,
    has_ended: bool,
}

/// All pools of one recording. No one else may define any in its capture.
#[derive(Default)]
pub struct Ledger {
    pools: Vec<Book>,
    kinds: [Level; PoolKind::ALL.len()],
    in_slice: Vec<PoolId>,
    /// The pool that was opened last, whose run of changes has yet to be ended.
    open: Option<PoolId>,
    slice_start: Time,
}

/// What the ledger remembers of one thread's calls to one pool.
#[derive(Default)]
pub struct Calls {
    /// The block that its previous call obtained, and for whom.
    latest: Option<(u64, AccountId)>,
    moving: Option<Moving>,
}

/// A block that is being resized. It is live, but its address is free to be obtained by others.
struct Moving {
    address: u64,
    parts: Option<Block>,
    length: u64,
}

impl Ledger {
    /// Defines a pool.
    pub fn add_pool(&mut self, pool: Pool, addressing: Addressing, writer: &mut Writer) -> PoolId {
        let (by_address, ranges, accounts, is_in_slice, has_ended) = Default::default();
        self.pools.push(Book {
            kind: pool.kind,
            addressing,
            by_address,
            ranges,
            accounts,
            is_in_slice,
            has_ended,
        });
        writer.add_pool(pool)
    }

    /// Opens `pool` for calls in the current slice.
    #[inline(always)]
    pub fn book(&mut self, id: PoolId) -> &mut Book {
        self.end_run();
        self.open = Some(id);
        let pool = &mut self.pools[id.index()];
        if !pool.is_in_slice {
            pool.is_in_slice = true;
            self.in_slice.push(id);
        }
        pool.accounts.begin_run(&self.kinds[pool.kind as usize]);
        pool
    }

    #[inline(always)]
    fn end_run(&mut self) {
        if let Some(id) = self.open.take() {
            let pool = &mut self.pools[id.index()];
            pool.accounts.end_run(&mut self.kinds[pool.kind as usize]);
        }
    }

    /// Says that a pool's process has ended. Its blocks stay leaked, but are no longer live.
    pub fn end_pool(&mut self, id: PoolId) {
        let book = self.book(id);
        book.accounts.abandon_all();
        (book.by_address, book.ranges) = Default::default();
        book.has_ended = true;
    }

    /// Writes the current slice, and begins the next. Returns its start, which is `time` or just after.
    pub fn begin_slice(&mut self, time: Time, writer: &mut Writer) -> Time {
        self.end_run();
        if !self.in_slice.is_empty() {
            for id in self.in_slice.drain(..) {
                let pool = &mut self.pools[id.index()];
                pool.accounts.write_slice(
                    self.slice_start,
                    id,
                    &self.kinds[pool.kind as usize],
                    writer,
                );
                pool.is_in_slice = false;
                if pool.has_ended {
                    pool.accounts = Accounts::default();
                }
            }
            self.kinds.iter_mut().for_each(Level::begin_slice);
            self.slice_start += 1;
        }
        self.slice_start = self.slice_start.max(time);
        self.slice_start
    }
}

impl Book {
    /// The account of a thread's stack. It holds until the pool ends.
    #[inline]
    pub fn account(&mut self, thread: ThreadId, stack: StackId) -> AccountId {
        self.accounts.open(thread, stack)
    }

    /// What a call for `address` will most likely read, for the cache to fetch.
    #[inline(always)]
    pub fn ahead(&self, address: u64) -> *const u64 {
        self.by_address.likely_cell(address)
    }

    /// `size` bytes were obtained at `address`. Address 0 is a refusal, and changes nothing.
    #[inline(always)]
    pub fn allocate(&mut self, calls: &mut Calls, by: AccountId, address: u64, size: u64) {
        calls.latest = Some((address, by));
        if address == 0 {
            return;
        }
        let block = Block { size: size.min(MOST_BYTES), owner: by };
        self.place(address, block, by);
        self.accounts.change(by, block.size as i64, |row| {
            row.allocations += 1;
            row.bytes = row.bytes.saturating_add(block.size);
        });
    }

    /// The block at `address` was released, or `length` bytes of pages from there. Without an
    /// account, only the live bytes change.
    #[inline(always)]
    pub fn release(&mut self, calls: &mut Calls, by: Option<AccountId>, address: u64, length: u64) {
        let block = match self.addressing {
            Addressing::Exact => self.by_address.remove(address),
            _ => return self.release_range(calls, by, address, length),
        };
        self.count_release(calls, by, address, block);
    }

    /// The block at `address`, or `length` bytes of pages from there, is about to be resized.
    pub fn begin_move(&mut self, calls: &mut Calls, address: u64, length: u64) {
        let parts = match self.addressing {
            Addressing::Exact => self.by_address.remove(address),
            Addressing::Lossy => None,
            Addressing::Pages => self.detach_pages(address, length),
        };
        calls.moving = Some(Moving { address, parts, length });
    }

    /// That block now has `size` bytes at `address`, in one step. Address 0 is a refusal, which
    /// changes nothing, unless the size is 0 too.
    pub fn end_move(&mut self, calls: &mut Calls, by: Option<AccountId>, address: u64, size: u64) {
        let Some(old) = calls.moving.take() else { return };
        if address == 0 && size != 0 {
            calls.latest = None;
            if let Some(block) = old.parts {
                self.place(old.address, block, block.owner);
            }
            return;
        }
        match self.addressing {
            Addressing::Lossy => self.release_range(calls, by, old.address, old.length),
            // It was a mapping of a file.
            Addressing::Pages if old.parts.is_none() => return,
            _ => self.count_release(calls, by, old.address, old.parts),
        }
        if let Some(by) = by {
            self.allocate(calls, by, address, size);
        }
    }

    #[inline(always)]
    fn place(&mut self, address: u64, block: Block, by: AccountId) {
        match self.addressing {
            Addressing::Exact => {
                if let Some(old) = self.by_address.insert(address, block) {
                    self.guess_release(Some(by), Some(old));
                }
            }
            _ => self.place_range(address, block, by),
        }
    }

    #[inline(never)]
    fn place_range(&mut self, address: u64, block: Block, by: AccountId) {
        if self.addressing == Addressing::Pages {
            self.cut_pages(address, block.size, |book, part| book.drop_block(part));
        }
        while let Some((_, old)) = self.ranges.remove_overlapping(address, block.size) {
            self.guess_release(Some(by), Some(old));
        }
        self.ranges.insert(address, block);
    }

    #[inline(never)]
    fn release_range(
        &mut self,
        calls: &mut Calls,
        by: Option<AccountId>,
        address: u64,
        length: u64,
    ) {
        if address == 0 {
            return;
        }
        let block = match self.addressing {
            Addressing::Pages => self.detach_pages(address, length),
            _ => self.ranges.remove(address),
        };
        if block.is_some() {
            self.count_release(calls, by, address, block);
        } else if self.addressing == Addressing::Lossy {
            calls.latest = None;
            let around = self.ranges.remove_overlapping(address, 1);
            self.guess_release(by, around.map(|(_, block)| block));
        }
    }

    /// Takes pages out of the map. The lowest part stays live and is returned; the rest is released.
    fn detach_pages(&mut self, address: u64, length: u64) -> Option<Block> {
        let mut lowest = None;
        self.cut_pages(address, length, |book, part| {
            if let Some(higher) = lowest.replace(part) {
                book.drop_block(higher);
            }
        });
        lowest
    }

    /// Removes the pages that `length` bytes from `start` touch, and visits each part of a block.
    fn cut_pages(&mut self, start: u64, length: u64, mut visit: impl FnMut(&mut Self, Block)) {
        let end = start.saturating_add(length.min(MOST_BYTES).next_multiple_of(4096));
        while let Some((address, block)) = self.ranges.remove_overlapping(start, end - start) {
            let below = start.saturating_sub(address).min(block.size);
            let above =
                address.saturating_add(block.size).saturating_sub(end).min(block.size - below);
            for (address, size) in
                [(address, below), (end, above)].into_iter().filter(|part| part.1 > 0)
            {
                self.ranges.insert(address, Block { size, ..block });
            }
            visit(self, Block { size: block.size - below - above, ..block });
            if address <= start {
                break;
            }
        }
    }

    #[inline(always)]
    fn count_release(
        &mut self,
        calls: &mut Calls,
        by: Option<AccountId>,
        address: u64,
        block: Option<Block>,
    ) {
        let (latest, accounts) = (calls.latest.take(), &mut self.accounts);
        if let Some(block) = block {
            let is_temporary = by.is_some() & (latest == Some((address, block.owner)));
            let count = |row: &mut Row| row.temporary += u32::from(is_temporary);
            accounts.change(block.owner, -(block.size as i64), count);
        }
        if let Some(by) = by {
            accounts.row(by).releases += 1;
        }
    }

    #[cold]
    fn guess_release(&mut self, by: Option<AccountId>, block: Option<Block>) {
        if let Some(block) = block {
            self.drop_block(block);
        }
        if let Some(by) = by {
            self.accounts.rarities(by).guessed_releases += 1;
        }
    }

    fn drop_block(&mut self, block: Block) {
        self.accounts.change(block.owner, -(block.size as i64), |_| {});
    }
}
