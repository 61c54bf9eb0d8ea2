//! Finds the moments at which a pool, and all pools of its kind, were at their highest in a slice.
//!
//! A call only notes its change in a journal. While one pool is open for calls the others stand still,
//! so one maximum serves both peaks. What each account held then is worked out now and then, and only
//! if a peak has moved: it is what the account holds now, less its entries since.

use std::hint::select_unpredictable;

/// The journal is settled at this length, or at one entry for each row.
const USUAL_ENTRIES: usize = 2048;

/// The live bytes of some memory, and their maximum in the current slice.
#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    live: i64,
    peak: i64,
    /// How often the peak has moved.
    rises: u64,
}

impl Level {
    /// Ends a run of changes that add up to `net`, and at most to `high`. Tells whether that is a peak.
    #[inline(always)]
    fn advance(&mut self, net: i64, high: i64) -> bool {
        let (highest, before) = (self.live.wrapping_add(high), self.peak);
        (self.live, self.peak) = (self.live.wrapping_add(net), before.max(highest));
        self.rises += u64::from(highest > before);
        highest > before
    }

    pub fn begin_slice(&mut self) {
        self.peak = self.live;
    }
}

/// The changes to one pool.
#[derive(Default)]
pub(super) struct Journal {
    /// Each has the number of a row, and bytes.
    entries: Vec<(usize, i64)>,
    /// The sum of the open run of changes, the most that it has been, and the entries there were then.
    net: i64,
    high: i64,
    high_at: usize,
    level: Level,
    /// The rises of the kind that have been seen.
    kind_rises: u64,
    /// For each of the two peaks, the entries before it, if it has moved since the last settling.
    marks: [Option<usize>; 2],
    /// Each row's change up to the peak of the pool, and up to that of its kind, as last settled.
    at_peaks: [Vec<i64>; 2],
}

impl Journal {
    /// Begins a run of changes. Another pool may have raised the `kind`'s peak since the last.
    #[inline(always)]
    pub fn open(&mut self, kind: &Level) {
        self.high_at = self.entries.len();
        if std::mem::replace(&mut self.kind_rises, kind.rises) != kind.rises {
            self.marks[1] = Some(self.high_at);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, row: usize, bytes: i64) {
        self.entries.push((row, bytes));
        self.net = self.net.wrapping_add(bytes);
        if bytes > 0 {
            let is_higher = self.net > self.high;
            self.high_at = select_unpredictable(is_higher, self.entries.len(), self.high_at);
            self.high = self.high.max(self.net);
        }
    }

    /// Ends the run.
    #[inline(always)]
    pub fn close(&mut self, kind: &mut Level) {
        let (net, high) = (std::mem::take(&mut self.net), std::mem::take(&mut self.high));
        for (level, mark) in [&mut self.level, kind].into_iter().zip(&mut self.marks) {
            if level.advance(net, high) {
                *mark = Some(self.high_at);
            }
        }
        self.kind_rises = kind.rises;
    }

    /// Whether it is long enough to pay for settling so many `rows`.
    #[inline(always)]
    pub fn is_due(&self, rows: usize) -> bool {
        self.entries.len() >= USUAL_ENTRIES.max(rows)
    }

    /// Brings the figures at the peaks up to date, between two runs, given each row's change up to `now`.
    #[inline(never)]
    pub fn settle(&mut self, now: impl Iterator<Item = i64> + Clone) {
        for (at_peak, mark) in self.at_peaks.iter_mut().zip(std::mem::take(&mut self.marks)) {
            let Some(mark) = mark else { continue };
            at_peak.clear();
            at_peak.extend(now.clone());
            for &(row, bytes) in &self.entries[mark..] {
                at_peak[row] = at_peak[row].wrapping_sub(bytes);
            }
        }
        self.entries.clear();
    }

    /// A row's change up to the peak of the pool, and up to that of its kind.
    #[inline(always)]
    pub fn at_peaks(&self, row: usize) -> [i64; 2] {
        self.at_peaks.each_ref().map(|rows| rows.get(row).copied().unwrap_or(0))
    }

    pub fn begin_slice(&mut self) {
        self.level.begin_slice();
        self.at_peaks.iter_mut().for_each(Vec::clear);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_that_wraps_leaves_no_mark_past_the_entries() {
        let (mut kind, mut journal) = (Level::default(), Journal::default());
        for run in [&[i64::MAX, 1][..], &[-1], &[]] {
            journal.open(&kind);
            run.iter().for_each(|&bytes| journal.add(0, bytes));
            journal.close(&mut kind);
            journal.settle([7].into_iter());
            if run.len() == 2 {
                journal.begin_slice();
                kind.begin_slice();
            }
        }
        assert_eq!(journal.at_peaks(0), [7, 7]);
    }

    #[test]
    fn long_runs_give_the_balances_that_a_copy_at_each_new_peak_gives() {
        let mut random = 1u64;
        let mut below = |bound: usize| {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (random >> 33) as usize % bound
        };
        for _ in 0..20 {
            let (mut kind, mut journals) = (Level::default(), <[Journal; 3]>::default());
            let mut rows = [[0; 4]; 3];
            // The highest sum so far and the rows then: of each pool, and last of the kind.
            let mut copies = [(0, rows); 4];
            for _ in 0..300 {
                let pool = below(3);
                let journal = &mut journals[pool];
                journal.open(&kind);
                for _ in 0..below(200) {
                    let (row, bytes) = (below(4), below(9) as i64 - 4);
                    rows[pool][row] += bytes;
                    journal.add(row, bytes);
                    for (level, part) in [(pool, &rows[pool][..]), (3, rows.as_flattened())] {
                        let sum = part.iter().sum();
                        if sum > copies[level].0 {
                            copies[level] = (sum, rows);
                        }
                    }
                }
                journal.close(&mut kind);
                if journal.is_due(4) {
                    journal.settle(rows[pool].into_iter());
                }
            }
            for (pool, journal) in journals.iter_mut().enumerate() {
                journal.open(&kind);
                journal.settle(rows[pool].into_iter());
                let expected = |row: usize| [pool, 3].map(|level| copies[level].1[pool][row]);
                (0..4).for_each(|row| assert_eq!(journal.at_peaks(row), expected(row)));
            }
        }
    }
}
