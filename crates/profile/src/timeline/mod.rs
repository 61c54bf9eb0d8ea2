//! Answers "what is on screen between these times" with about one item for each pixel, however many
//! events there are.
//!
//! Time is cut into buckets whose width is a power of two, so that coarse summaries can be made of
//! fine ones without error, and a picture does not shimmer as it is panned.

mod curve;
mod lanes;
mod page;
mod samples;
mod spans;

use std::collections::BTreeMap;
use std::ops::Range;

pub use curve::{Curve, Step};
use emberline_capture::{PoolKind, RunId, SeriesId, Subject, ThreadId, Time, TrackId};
pub use lanes::{Item, MOST_OVERLAPS};
use rayon::prelude::*;
pub use samples::{Burst, SampleIndex};
pub use spans::SpanIndex;

use crate::Selection;

/// Some time, in whole buckets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    /// The start of its first bucket.
    pub start: Time,
    /// The end of its last.
    pub end: Time,
    /// A bucket is `1 << shift` nanoseconds wide.
    pub shift: u32,
}

impl Window {
    /// Covers `times` with the narrowest buckets of which about `pixels` or fewer are needed.
    pub fn new(times: Range<Time>, pixels: u32) -> Self {
        let width = times.end.saturating_sub(times.start).div_ceil(pixels.max(2).into());
        let shift = width.next_power_of_two().trailing_zeros();
        let mask = (1 << shift) - 1;
        let last = times.end.saturating_sub(1).max(times.start);
        Self { start: times.start & !mask, end: (last | mask).saturating_add(1), shift }
    }

    /// Whether any of `start..end` is inside. An instant is, if it lies inside.
    #[inline]
    pub fn shows(&self, start: Time, end: Time) -> bool {
        start < self.end && (end > self.start || start >= self.start)
    }

    /// The positions of the sorted `rows` that begin in each bucket that has any.
    fn buckets<R>(
        self,
        rows: &[R],
        start: impl Fn(&R) -> Time,
    ) -> impl Iterator<Item = Range<usize>> {
        let mut next = rows.partition_point(|row| start(row) < self.start);
        std::iter::from_fn(move || {
            let bucket = rows.get(next).map(&start).filter(|&time| time < self.end)? >> self.shift;
            let first = next;
            next += rows[first..].partition_point(|row| start(row) >> self.shift == bucket);
            Some(first..next)
        })
    }
}

/// Everything in a selection that has times. Nothing in it is empty.
pub struct Timeline<'a> {
    /// The spans of each track.
    pub spans: BTreeMap<TrackId, SpanIndex<'a>>,
    /// The samples of each thread.
    pub samples: BTreeMap<ThreadId, SampleIndex>,
    /// The live bytes of each kind of memory on each machine.
    pub memory: BTreeMap<(RunId, PoolKind), Curve>,
    /// The values of each counter.
    pub series: BTreeMap<SeriesId, Curve>,
}

impl<'a> Timeline<'a> {
    /// Decodes every block once.
    pub fn new(selection: &'a Selection<'a>) -> Self {
        let mut blocks = BTreeMap::<TrackId, Vec<_>>::new();
        for block in selection.span_blocks(|_| true) {
            blocks.entry(block.track).or_default().push(block);
        }
        let index = |(track, blocks)| (track, SpanIndex::new(selection, blocks));
        let (spans, (samples, memory, series)) = rayon::join(
            || blocks.into_par_iter().map(index).filter(|(_, index)| index.rows() > 0).collect(),
            || (SampleIndex::of_threads(selection), memory(selection), series(selection)),
        );
        Self { spans, samples, memory, series }
    }
}

fn memory(selection: &Selection) -> BTreeMap<(RunId, PoolKind), Curve> {
    let tables = selection.tables;
    let group = |pool: &emberline_capture::Pool| (tables.processes[pool.process].run, pool.kind);
    let groups: std::collections::BTreeSet<_> = tables.pools.rows().iter().map(group).collect();
    let curve = |wanted| {
        let slices = selection.live_bytes(|pool| group(pool) == wanted).into_iter();
        let steps = slices.map(|slice| Step {
            time: slice.time,
            high: slice.peak.max(slice.live) as f64,
            value: slice.live as f64,
        });
        Some((wanted, Curve::new(steps.collect())?))
    };
    groups.into_iter().filter_map(curve).collect()
}

fn series(selection: &Selection) -> BTreeMap<SeriesId, Curve> {
    let is_selected = |series: SeriesId| match selection.tables.series[series].subject {
        Subject::Process(process) => selection.has_process(process),
        Subject::Device(_) => true,
    };
    let mut steps = BTreeMap::<SeriesId, Vec<Step>>::new();
    for point in selection.points(is_selected).filter(|point| point.value.is_finite()) {
        let step = Step { time: point.time, high: point.value, value: point.value };
        steps.entry(point.series).or_default().push(step);
    }
    steps.into_iter().filter_map(|(series, steps)| Some((series, Curve::new(steps)?))).collect()
}
