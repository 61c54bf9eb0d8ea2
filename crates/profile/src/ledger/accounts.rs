//! What each stack has done during the current slice.

use std::num::NonZeroU32;

use emberline_capture::{MemoryChange, PoolId, StackId, ThreadId, Time, Writer};
use foldhash::HashMap;

use super::peaks::{Journal, Level};

/// One stack of one thread, in one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccountId(pub(super) NonZeroU32);

impl AccountId {
    pub(super) fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline(always)]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// An account's usual figures in this slice, in half a line of the cache.
#[repr(align(32))]
pub(super) struct Row {
    account: AccountId,
    /// The change in its live bytes.
    change: i64,
    pub bytes: u64,
    pub allocations: u32,
    pub temporary: u32,
    pub releases: u32,
}

/// Its other figures.
#[derive(Clone, Copy, Default)]
pub(super) struct Rarities {
    pub guessed_releases: u64,
    pub lost_requests: u64,
    abandoned: u64,
}

struct Account {
    thread: ThreadId,
    stack: StackId,
    /// Its live bytes when the slice began.
    live: i64,
}

/// The accounts of one pool.
#[derive(Default)]
pub(super) struct Accounts {
    journal: Journal,
    /// Those that were opened for a stack with a higher id than any before. Most stacks are new when
    /// their account is, and this spares each of them a miss of the cache.
    ascending: Vec<(StackId, AccountId)>,
    others: HashMap<(ThreadId, StackId), AccountId>,
    accounts: Vec<Account>,
    /// Each account's position in `rows`, or `u32::MAX`.
    row_numbers: Vec<u32>,
    rows: Vec<Row>,
    /// Those of the rows, up to the last that has any.
    rarities: Vec<Rarities>,
}

impl Accounts {
    pub fn open(&mut self, thread: ThreadId, stack: StackId) -> AccountId {
        let new = AccountId::at(self.accounts.len());
        let id = if self.ascending.last().is_none_or(|&(highest, _)| highest < stack) {
            self.ascending.push((stack, new));
            new
        } else {
            let found = self.ascending.binary_search_by_key(&stack, |&(stack, _)| stack).ok();
            let found = found.map(|at| self.ascending[at].1);
            found
                .filter(|id| self.accounts[id.index()].thread == thread)
                .unwrap_or_else(|| *self.others.entry((thread, stack)).or_insert(new))
        };
        if id == new {
            self.accounts.push(Account { thread, stack, live: 0 });
            self.row_numbers.push(u32::MAX);
        }
        id
    }

    /// Begins a run of changes, during which no other pool of this `kind` changes.
    #[inline(always)]
    pub fn begin_run(&mut self, kind: &Level) {
        self.journal.open(kind);
    }

    #[inline(always)]
    pub fn end_run(&mut self, kind: &mut Level) {
        self.journal.close(kind);
        if self.journal.is_due(self.rows.len()) {
            self.settle();
        }
    }

    #[inline(always)]
    pub fn row(&mut self, account: AccountId) -> &mut Row {
        self.numbered_row(account).1
    }

    pub fn rarities(&mut self, account: AccountId) -> &mut Rarities {
        let (number, _) = self.numbered_row(account);
        self.rarities.resize(self.rarities.len().max(number + 1), Rarities::default());
        &mut self.rarities[number]
    }

    /// Changes an account's live bytes.
    #[inline(always)]
    pub fn change(&mut self, account: AccountId, bytes: i64, count: impl FnOnce(&mut Row)) {
        let (number, row) = self.numbered_row(account);
        row.change = row.change.wrapping_add(bytes);
        count(row);
        self.journal.add(number, bytes);
    }

    /// Takes every live byte out of the pool, without counting it as released.
    pub fn abandon_all(&mut self) {
        for index in 0..self.accounts.len() {
            let change =
                self.rows.get(self.row_numbers[index] as usize).map_or(0, |row| row.change);
            let live = self.accounts[index].live.wrapping_add(change);
            if live > 0 {
                self.change(AccountId::at(index), -live, |_| {});
                self.rarities(AccountId::at(index)).abandoned += live as u64;
            }
        }
    }

    pub fn write_slice(&mut self, time: Time, pool: PoolId, kind: &Level, writer: &mut Writer) {
        self.journal.open(kind);
        self.settle();
        // Neighbouring ids make small differences, which compress.
        let mut order: Vec<u64> = (self.rows.iter().zip(0..))
            .map(|(row, number)| {
                u64::from(self.accounts[row.account.index()].stack.0) << 32 | number
            })
            .collect();
        order.sort_unstable();
        for key in order {
            let number = key as u32 as usize;
            let (row, rare) =
                (&self.rows[number], self.rarities.get(number).copied().unwrap_or_default());
            let account = &mut self.accounts[row.account.index()];
            let [at_pool_peak, at_kind_peak] = self.journal.at_peaks(number);
            account.live = account.live.wrapping_add(row.change);
            self.row_numbers[row.account.index()] = u32::MAX;
            writer.memory_change(MemoryChange {
                time,
                pool,
                thread: account.thread,
                stack: account.stack,
                allocations: row.allocations.into(),
                bytes: row.bytes,
                growth: row.change.wrapping_add_unsigned(rare.abandoned),
                abandoned_bytes: rare.abandoned,
                temporary: row.temporary.into(),
                releases: row.releases.into(),
                guessed_releases: rare.guessed_releases,
                lost_requests: rare.lost_requests,
                at_kind_peak,
                at_pool_peak,
            });
        }
        self.rows.clear();
        self.rarities.clear();
        self.journal.begin_slice();
    }

    fn settle(&mut self) {
        self.journal.settle(self.rows.iter().map(|row| row.change));
    }

    #[inline(always)]
    fn numbered_row(&mut self, account: AccountId) -> (usize, &mut Row) {
        let number = self.row_numbers[account.index()] as usize;
        if number < self.rows.len() {
            (number, &mut self.rows[number])
        } else {
            self.add_row(account)
        }
    }

    #[cold]
    fn add_row(&mut self, account: AccountId) -> (usize, &mut Row) {
        let number = self.rows.len();
        self.row_numbers[account.index()] = number as u32;
        let row = self.rows.push_mut(Row {
            account,
            change: 0,
            allocations: 0,
            bytes: 0,
            temporary: 0,
            releases: 0,
        });
        (number, row)
    }
}
