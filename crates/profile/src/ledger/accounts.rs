//! What each stack has done during the current slice, and what it held at the slice's peak.
//!
//! The peak needs no walk of the accounts. Each new maximum only advances an epoch, and an account
//! notes its balance when it next changes, if the epoch has moved since its previous change.

use emberline_capture::{MemoryChange, PoolId, StackId, ThreadId, Time, Writer};
use foldhash::HashMap;

/// One stack of one thread, in one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccountId(pub(super) u32);

/// The live bytes of some memory, and their maximum in the current slice.
#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    live: i64,
    peak: i64,
    epoch: u64,
}

impl Level {
    #[inline(always)]
    fn change(&mut self, bytes: i64) {
        self.live = self.live.wrapping_add(bytes);
        self.epoch += u64::from(self.live > self.peak);
        self.peak = self.peak.max(self.live);
    }

    pub fn begin_slice(&mut self) {
        self.peak = self.live;
    }
}

/// An account's change in this slice, as it was at a level's latest peak.
#[derive(Clone, Copy)]
struct AtPeak {
    epoch: u64,
    change: i64,
}

impl AtPeak {
    #[inline(always)]
    fn catch_up(&mut self, level: &Level, change: i64) -> i64 {
        self.change =
            std::hint::select_unpredictable(self.epoch == level.epoch, self.change, change);
        self.epoch = level.epoch;
        self.change
    }
}

/// An account's figures in this slice.
pub(super) struct Row {
    account: AccountId,
    /// The change in its live bytes.
    change: i64,
    at_kind_peak: AtPeak,
    at_pool_peak: AtPeak,
    pub allocations: u64,
    pub bytes: u64,
    pub temporary: u64,
    pub releases: u64,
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
    level: Level,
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
        let new = AccountId(self.accounts.len() as u32);
        let id = if self.ascending.last().is_none_or(|&(highest, _)| highest < stack) {
            self.ascending.push((stack, new));
            new
        } else {
            let found = self.ascending.binary_search_by_key(&stack, |&(stack, _)| stack).ok();
            let found = found.map(|at| self.ascending[at].1);
            found
                .filter(|id| self.accounts[id.0 as usize].thread == thread)
                .unwrap_or_else(|| *self.others.entry((thread, stack)).or_insert(new))
        };
        if id == new {
            self.accounts.push(Account { thread, stack, live: 0 });
            self.row_numbers.push(u32::MAX);
        }
        id
    }

    #[inline(always)]
    pub fn row(&mut self, account: AccountId) -> &mut Row {
        let mut number = self.row_numbers[account.0 as usize] as usize;
        if number >= self.rows.len() {
            number = self.add_row(account);
        }
        &mut self.rows[number]
    }

    /// Changes an account's live bytes, which are part of `kind` too.
    #[inline(always)]
    pub fn change(&mut self, account: AccountId, bytes: i64, kind: &mut Level) -> &mut Row {
        let before = self.level;
        self.level.change(bytes);
        let row = self.row(account);
        row.at_pool_peak.catch_up(&before, row.change);
        row.at_kind_peak.catch_up(kind, row.change);
        row.change = row.change.wrapping_add(bytes);
        kind.change(bytes);
        row
    }

    /// Takes every live byte out of the pool, without counting it as released.
    pub fn abandon_all(&mut self, kind: &mut Level) {
        for index in 0..self.accounts.len() {
            let change =
                self.rows.get(self.row_numbers[index] as usize).map_or(0, |row| row.change);
            let live = self.accounts[index].live.wrapping_add(change);
            if live > 0 {
                self.change(AccountId(index as u32), -live, kind).abandoned += live as u64;
            }
        }
    }

    pub fn write_slice(&mut self, time: Time, pool: PoolId, kind: &Level, writer: &mut Writer) {
        // Neighbouring ids make small differences, which compress.
        let mut order: Vec<u64> = (self.rows.iter().zip(0..))
            .map(|(row, number)| {
                u64::from(self.accounts[row.account.0 as usize].stack.0) << 32 | number
            })
            .collect();
        order.sort_unstable();
        for key in order {
            let row = &mut self.rows[key as u32 as usize];
            let account = &mut self.accounts[row.account.0 as usize];
            account.live = account.live.wrapping_add(row.change);
            self.row_numbers[row.account.0 as usize] = u32::MAX;
            writer.memory_change(MemoryChange {
                time,
                pool,
                thread: account.thread,
                stack: account.stack,
                allocations: row.allocations,
                bytes: row.bytes,
                growth: row.change.wrapping_add_unsigned(row.abandoned),
                abandoned_bytes: row.abandoned,
                temporary: row.temporary,
                releases: row.releases,
                guessed_releases: row.guessed_releases,
                lost_requests: row.lost_requests,
                at_kind_peak: row.at_kind_peak.catch_up(kind, row.change),
                at_pool_peak: row.at_pool_peak.catch_up(&self.level, row.change),
            });
        }
        self.rows.clear();
        self.level.begin_slice();
    }

    #[inline(never)]
    fn add_row(&mut self, account: AccountId) -> usize {
        let unchanged = AtPeak { epoch: 0, change: 0 };
        self.row_numbers[account.0 as usize] = self.rows.len() as u32;
        self.rows.push(Row {
            account,
            change: 0,
            at_kind_peak: unchanged,
            at_pool_peak: unchanged,
            allocations: 0,
            bytes: 0,
            temporary: 0,
            releases: 0,
            guessed_releases: 0,
            lost_requests: 0,
            abandoned: 0,
        });
        self.rows.len() - 1
    }
}
