//! What each stack has done during the current slice.

use std::num::NonZeroU32;

use emberline_capture::{MemoryChange, PoolId, StackId, ThreadId, Time, Writer};
use foldhash::HashMap;

use super::peaks::{Balance, Journal, Level};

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

/// An account's figures in this slice.
pub(super) struct Row {
    account: AccountId,
    balance: Balance,
    pub allocations: u64,
    pub bytes: u64,
    pub temporary: u64,
    pub releases: u64,
    pub guessed_releases: u64,
    pub lost_requests: u64,
    abandoned: u64,
}

impl AsMut<Balance> for Row {
    fn as_mut(&mut self) -> &mut Balance {
        &mut self.balance
    }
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
            self.journal.settle(&mut self.rows);
        }
    }

    #[inline(always)]
    pub fn row(&mut self, account: AccountId) -> &mut Row {
        self.numbered_row(account).1
    }

    /// Changes an account's live bytes.
    #[inline(always)]
    pub fn change(&mut self, account: AccountId, bytes: i64, count: impl FnOnce(&mut Row)) {
        let (number, row) = self.numbered_row(account);
        row.balance.now = row.balance.now.wrapping_add(bytes);
        count(row);
        self.journal.add(number, bytes);
    }

    /// Takes every live byte out of the pool, without counting it as released.
    pub fn abandon_all(&mut self) {
        for index in 0..self.accounts.len() {
            let change =
                self.rows.get(self.row_numbers[index] as usize).map_or(0, |row| row.balance.now);
            let live = self.accounts[index].live.wrapping_add(change);
            if live > 0 {
                self.change(AccountId::at(index), -live, |row| row.abandoned += live as u64);
            }
        }
    }

    pub fn write_slice(&mut self, time: Time, pool: PoolId, kind: &Level, writer: &mut Writer) {
        self.journal.open(kind);
        self.journal.settle(&mut self.rows);
        self.journal.begin_slice();
        // Neighbouring ids make small differences, which compress.
        let mut order: Vec<u64> = (self.rows.iter().zip(0..))
            .map(|(row, number)| {
                u64::from(self.accounts[row.account.index()].stack.0) << 32 | number
            })
            .collect();
        order.sort_unstable();
        for key in order {
            let row = &self.rows[key as u32 as usize];
            let account = &mut self.accounts[row.account.index()];
            let Balance { now, at_peaks: [at_pool_peak, at_kind_peak] } = row.balance;
            account.live = account.live.wrapping_add(now);
            self.row_numbers[row.account.index()] = u32::MAX;
            writer.memory_change(MemoryChange {
                time,
                pool,
                thread: account.thread,
                stack: account.stack,
                allocations: row.allocations,
                bytes: row.bytes,
                growth: now.wrapping_add_unsigned(row.abandoned),
                abandoned_bytes: row.abandoned,
                temporary: row.temporary,
                releases: row.releases,
                guessed_releases: row.guessed_releases,
                lost_requests: row.lost_requests,
                at_kind_peak,
                at_pool_peak,
            });
        }
        self.rows.clear();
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
            balance: Balance::default(),
            allocations: 0,
            bytes: 0,
            temporary: 0,
            releases: 0,
            guessed_releases: 0,
            lost_requests: 0,
            abandoned: 0,
        });
        (number, row)
    }
}
