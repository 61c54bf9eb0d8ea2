//! Reads the ledger's slices: the peak, each stack's figures, and live bytes over time.
//!
//! A slice is selected if it begins in the selected time. Earlier ones change live bytes, but add no
//! counts and set no peak. Each run has its own peak, since machines share no memory.

use std::ops::{AddAssign, Index};

use emberline_capture::{
    Id, MemoryChange, Point, Pool, PoolId, PoolKind, RunId, SeriesId, StackId, ThreadId, Time,
};
use foldhash::HashMap;

use crate::ahead::visit_blocks;
use crate::{Measure, Selection};

/// A value for each [`Measure`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures([i64; Measure::ALL.len()]);

impl Index<Measure> for Figures {
    type Output = i64;

    #[inline]
    fn index(&self, measure: Measure) -> &i64 {
        &self.0[measure as usize]
    }
}

impl AddAssign for Figures {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, value)| *sum = sum.wrapping_add(value));
    }
}

/// Some memory during one slice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slice {
    /// When the slice began.
    pub time: Time,
    /// The most live bytes in it.
    pub peak: i64,
    /// The live bytes at its end.
    pub live: i64,
    /// Whether one pool alone changed, so that the peak is that pool's own.
    is_one_pool: bool,
}

/// When the selected memory first reached its maximum.
#[derive(Default)]
pub(crate) struct Peaks {
    by_kind: HashMap<(RunId, PoolKind), Slice>,
    by_pool: HashMap<PoolId, Slice>,
}

/// Adds up the rows of one slice after another.
#[derive(Default)]
struct Slicer {
    live: i64,
    /// The slice's first row, and whether all since are of the same pool.
    first: Option<(Time, PoolId, bool)>,
    net: i64,
    at_kind_peak: i64,
    at_pool_peak: i64,
}

impl Slicer {
    /// Gives the previous slice if `row` begins another.
    #[inline]
    fn push(&mut self, row: &MemoryChange) -> Option<Slice> {
        let finished =
            if self.first.is_some_and(|first| first.0 != row.time) { self.finish() } else { None };
        let (_, pool, is_one_pool) = self.first.get_or_insert((row.time, row.pool, true));
        *is_one_pool &= *pool == row.pool;
        self.net = self.net.wrapping_add(row.net_bytes());
        self.at_kind_peak = self.at_kind_peak.wrapping_add(row.at_kind_peak);
        self.at_pool_peak = self.at_pool_peak.wrapping_add(row.at_pool_peak);
        finished
    }

    fn finish(&mut self) -> Option<Slice> {
        let (time, _, is_one_pool) = self.first?;
        let peak =
            self.live.wrapping_add(if is_one_pool { self.at_pool_peak } else { self.at_kind_peak });
        *self = Self { live: self.live.wrapping_add(self.net), ..Self::default() };
        Some(Slice { time, peak, live: self.live, is_one_pool })
    }
}

impl Selection<'_> {
    /// Visits the rows of the selected processes before `end`, whatever their thread.
    fn memory_rows(&self, end: Time, mut visit: impl FnMut(&Pool, &MemoryChange)) {
        let blocks = self.profile.capture.memory.iter().filter(|block| block.first < end);
        visit_blocks(&Vec::from_iter(blocks), |rows| {
            for row in rows.iter().filter(|row| row.time < end) {
                let pool = &self.tables.pools[row.pool];
                if self.has_process(pool.process) {
                    visit(pool, row);
                }
            }
        });
    }

    /// Visits the slices of `groups` sums of pools, up to the end of the selected time.
    /// `groups_of` gives the sums that a pool is part of.
    fn slices<const N: usize>(
        &self,
        groups: usize,
        groups_of: impl Fn(PoolId, &Pool) -> [usize; N],
        mut visit: impl FnMut(usize, Slice),
    ) {
        let mut slicers: Vec<_> = (0..groups).map(|_| Slicer::default()).collect();
        self.memory_rows(self.times.end, |pool, row| {
            for group in groups_of(row.pool, pool) {
                if let Some(slice) = slicers.get_mut(group).and_then(|slicer| slicer.push(row)) {
                    visit(group, slice);
                }
            }
        });
        for (group, slicer) in slicers.iter_mut().enumerate() {
            slicer.finish().into_iter().for_each(|slice| visit(group, slice));
        }
    }

    fn run_of(&self, pool: &Pool) -> RunId {
        self.tables.processes[pool.process].run
    }

    fn peaks(&self) -> &Peaks {
        self.peaks.get_or_init(|| {
            let (pools, kinds) = (self.tables.pools.len(), PoolKind::ALL.len());
            let mut best = vec![Slice::default(); pools + kinds * self.tables.runs.len()];
            let groups_of = |id: PoolId, pool: &Pool| {
                [id.index(), pools + kinds * self.run_of(pool).index() + pool.kind as usize]
            };
            self.slices(best.len(), groups_of, |group, slice| {
                if slice.time < self.times.start {
                    // What is live as the selection begins is a peak that lies before any of its slices.
                    best[group] = Slice { time: self.times.start - 1, peak: slice.live, ..slice };
                } else if slice.peak > best[group].peak {
                    best[group] = slice;
                }
            });
            let mut peaks = Peaks::default();
            for (id, pool) in self.tables.pools.iter() {
                let [own, kind] = groups_of(id, pool).map(|group| best[group]);
                peaks.by_pool.insert(id, own);
                peaks.by_kind.insert((self.run_of(pool), pool.kind), kind);
            }
            peaks
        })
    }

    /// The slice in which `pool` by itself first reached its maximum.
    pub fn pool_peak(&self, pool: PoolId) -> Slice {
        self.peaks().by_pool[&pool]
    }

    /// The slice in which all memory of the same kind and run as `pool` did.
    pub fn kind_peak(&self, pool: PoolId) -> Slice {
        let pool = &self.tables.pools[pool];
        self.peaks().by_kind[&(self.run_of(pool), pool.kind)]
    }

    /// Visits what each selected row adds to every measure.
    pub fn memory_figures(&self, mut visit: impl FnMut(&Pool, &MemoryChange, Figures)) {
        let peaks: Vec<Slice> =
            self.tables.pools.iter().map(|(id, _)| self.kind_peak(id)).collect();
        self.memory_rows(self.times.end, |pool, row| {
            let peak = &peaks[row.pool.index()];
            let is_selected = row.time >= self.times.start;
            let at_peak = match row.time.cmp(&peak.time) {
                _ if !is_selected => row.net_bytes(),
                std::cmp::Ordering::Less => row.net_bytes(),
                std::cmp::Ordering::Equal if peak.is_one_pool => row.at_pool_peak,
                std::cmp::Ordering::Equal => row.at_kind_peak,
                std::cmp::Ordering::Greater => 0,
            };
            let counts = [
                row.bytes,
                row.allocations,
                row.temporary,
                row.releases,
                row.guessed_releases,
                row.lost_requests,
            ];
            let [a, b, c, d, e, f] = counts.map(|count| if is_selected { count as i64 } else { 0 });
            if self.has_thread(row.thread) {
                visit(pool, row, Figures([at_peak, row.growth, a, b, c, d, e, f]));
            }
        });
    }

    /// Gives `add` the parts of what each stack held of the `wanted` pools just before `time`.
    pub fn live_at(
        &self,
        time: Time,
        wanted: impl Fn(&Pool) -> bool,
        mut add: impl FnMut(ThreadId, StackId, i64),
    ) {
        self.memory_rows(time, |pool, row| {
            if wanted(pool) && self.has_thread(row.thread) && row.net_bytes() != 0 {
                add(row.thread, row.stack, row.net_bytes());
            }
        });
    }

    /// The live bytes of the `wanted` pools, which are of one kind and one run, slice by slice up to
    /// the end of the selected time.
    pub fn live_bytes(&self, wanted: impl Fn(&Pool) -> bool) -> Vec<Slice> {
        let mut slices = Vec::new();
        self.slices(1, |_, pool| [usize::from(!wanted(pool))], |_, slice| slices.push(slice));
        slices
    }

    /// The selected values of the series that are `wanted`, in order of time within each.
    pub fn points(&self, wanted: impl Fn(SeriesId) -> bool) -> impl Iterator<Item = Point> {
        let points = self.blocks(&self.profile.capture.points).flat_map(|block| block.decode());
        points.filter(move |point| self.times.contains(&point.time) && wanted(point.series))
    }
}
