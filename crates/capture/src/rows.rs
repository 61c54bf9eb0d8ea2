//! The events that come in millions, and how each maps to columns of small integers.

use crate::columns::{Columns, Row, difference, undo_difference};
use crate::{Time, ids::*};

/// A frame called from another stack. A parent's id is always lower than its children's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The callers.
    pub parent: StackId,
    /// The innermost frame.
    pub frame: FrameId,
}

/// Where a thread was at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// When.
    pub time: Time,
    /// Which thread.
    pub thread: ThreadId,
    /// What was measured.
    pub event: EventId,
    /// Where it was.
    pub stack: StackId,
    /// How many observations the row holds. 0 is weight that was measured but not sampled.
    pub count: u64,
    /// How much of the event it stands for.
    pub weight: u64,
}

/// Something that took time on a [`Track`](crate::Track).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    /// When it began.
    pub start: Time,
    /// When it ended, never before `start`.
    pub end: Time,
    /// What it was and who asked for it.
    pub site: SiteId,
    /// The part of its time that its children cover.
    pub nested: u64,
    /// When the CPU launched or submitted it, or 0 if unknown.
    pub issued: Time,
    /// The bytes of a copy, or the number of a frame or a submit, counted from 0.
    pub amount: u64,
}

/// What one stack of one thread did to one pool during a slice of time.
///
/// The rows of a slice share their `time`, and slices are in order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryChange {
    /// When the slice began.
    pub time: Time,
    /// Which memory.
    pub pool: PoolId,
    /// Which thread.
    pub thread: ThreadId,
    /// Which stack.
    pub stack: StackId,
    /// Blocks that it obtained.
    pub allocations: u64,
    /// Their size.
    pub bytes: u64,
    /// The bytes that it obtained, less those of its blocks that anyone released.
    pub growth: i64,
    /// Bytes that it still held when its process ended.
    pub abandoned_bytes: u64,
    /// Its blocks that the thread's very next call released.
    pub temporary: u64,
    /// Releases that it made.
    pub releases: u64,
    /// Releases that it must have made, or made of an unknown block.
    pub guessed_releases: u64,
    /// Blocks that it obtained with no request seen.
    pub lost_requests: u64,
    /// The change in its live bytes up to the slice's peak over all pools of this kind.
    pub at_kind_peak: i64,
    /// The change in its live bytes up to the slice's peak of this pool alone.
    pub at_pool_peak: i64,
}

/// A value of a [`Series`](crate::Series), which holds until the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    /// When.
    pub time: Time,
    /// Of what.
    pub series: SeriesId,
    /// How much.
    pub value: f64,
}

/// A counter's value for the span with the same `site` and `start`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measurement {
    /// The span's start.
    pub start: Time,
    /// The span's site.
    pub site: SiteId,
    /// Which counter.
    pub series: SeriesId,
    /// How much.
    pub value: f64,
    /// For an additive counter, the part of `value` that the span's children have too.
    pub nested: f64,
    /// Whether the span was too short, or too crowded by other work, for an exact value.
    pub estimated: bool,
}

impl Span {
    /// Its length.
    #[inline]
    pub fn duration(&self) -> u64 {
        self.end - self.start
    }

    /// Its length less that of its children.
    #[inline]
    pub fn own_time(&self) -> u64 {
        self.duration().saturating_sub(self.nested)
    }
}

impl MemoryChange {
    /// The change in live bytes over the whole slice.
    #[inline]
    pub fn net_bytes(&self) -> i64 {
        self.growth.wrapping_sub_unsigned(self.abandoned_bytes)
    }
}

impl Row for Stack {
    const TAG: u8 = 2;
    const COLUMNS: usize = 2;

    #[inline]
    fn split(&self, before: &Self) -> Columns {
        let parent = difference(self.parent.0.into(), before.parent.0.into());
        Columns::of([parent, self.frame.0.into()])
    }

    #[inline]
    fn join(column: impl Fn(usize) -> u64, before: &Self) -> Self {
        let parent = StackId(undo_difference(column(0), before.parent.0.into()) as u32);
        Self { parent, frame: FrameId(column(1) as u32) }
    }

    fn times(&self) -> (Time, Time) {
        (0, 0)
    }
}

impl Row for Sample {
    const TAG: u8 = 3;
    const COLUMNS: usize = 6;

    #[inline]
    fn split(&self, before: &Self) -> Columns {
        let [thread, event, stack] = [self.thread.0, self.event.0, self.stack.0].map(u64::from);
        let time = difference(self.time, before.time);
        Columns::of([time, thread, event, stack, self.count, self.weight])
    }

    #[inline]
    fn join(column: impl Fn(usize) -> u64, before: &Self) -> Self {
        Self {
            time: undo_difference(column(0), before.time),
            thread: ThreadId(column(1) as u32),
            event: EventId(column(2) as u32),
            stack: StackId(column(3) as u32),
            count: column(4),
            weight: column(5),
        }
    }

    fn times(&self) -> (Time, Time) {
        (self.time, self.time)
    }
}

impl Row for Span {
    const TAG: u8 = 4;
    const COLUMNS: usize = 6;

    #[inline]
    fn split(&self, before: &Self) -> Columns {
        Columns::of([
            difference(self.start, before.end),
            self.duration(),
            self.site.0.into(),
            self.nested,
            difference(self.issued, before.issued),
            self.amount,
        ])
    }

    #[inline]
    fn join(column: impl Fn(usize) -> u64, before: &Self) -> Self {
        let start = undo_difference(column(0), before.end);
        Self {
            start,
            end: start.saturating_add(column(1)),
            site: SiteId(column(2) as u32),
            nested: column(3),
            issued: undo_difference(column(4), before.issued),
            amount: column(5),
        }
    }

    fn times(&self) -> (Time, Time) {
        (self.start, self.end)
    }
}

impl Row for MemoryChange {
    const TAG: u8 = 5;
    const COLUMNS: usize = 14;

    #[inline]
    fn split(&self, before: &Self) -> Columns {
        Columns::of([
            difference(self.time, before.time),
            self.pool.0.into(),
            self.thread.0.into(),
            difference(self.stack.0.into(), before.stack.0.into()),
            self.allocations,
            self.bytes,
            difference(self.growth as u64, 0),
            self.abandoned_bytes,
            self.temporary,
            self.releases,
            self.guessed_releases,
            self.lost_requests,
            difference(self.at_kind_peak as u64, self.net_bytes() as u64),
            difference(self.at_pool_peak as u64, self.at_kind_peak as u64),
        ])
    }

    #[inline]
    fn join(column: impl Fn(usize) -> u64, before: &Self) -> Self {
        let mut row = Self {
            time: undo_difference(column(0), before.time),
            pool: PoolId(column(1) as u32),
            thread: ThreadId(column(2) as u32),
            stack: StackId(undo_difference(column(3), before.stack.0.into()) as u32),
            allocations: column(4),
            bytes: column(5),
            growth: undo_difference(column(6), 0) as i64,
            abandoned_bytes: column(7),
            temporary: column(8),
            releases: column(9),
            guessed_releases: column(10),
            lost_requests: column(11),
            at_kind_peak: 0,
            at_pool_peak: 0,
        };
        row.at_kind_peak = undo_difference(column(12), row.net_bytes() as u64) as i64;
        row.at_pool_peak = undo_difference(column(13), row.at_kind_peak as u64) as i64;
        row
    }

    fn times(&self) -> (Time, Time) {
        (self.time, self.time)
    }
}

impl Row for Point {
    const TAG: u8 = 6;
    const COLUMNS: usize = 3;

    #[inline]
    fn split(&self, before: &Self) -> Columns {
        Columns::of([
            difference(self.time, before.time),
            self.series.0.into(),
            self.value.to_bits(),
        ])
    }

    #[inline]
    fn join(column: impl Fn(usize) -> u64, before: &Self) -> Self {
        Self {
            time: undo_difference(column(0), before.time),
            series: SeriesId(column(1) as u32),
            value: f64::from_bits(column(2)),
        }
    }

    fn times(&self) -> (Time, Time) {
        (self.time, self.time)
    }
}

impl Row for Measurement {
    const TAG: u8 = 7;
    const COLUMNS: usize = 6;

    #[inline]
    fn split(&self, before: &Self) -> Columns {
        let [site, series] = [self.site.0, self.series.0].map(u64::from);
        let start = difference(self.start, before.start);
        Columns::of([
            start,
            site,
            series,
            self.value.to_bits(),
            self.nested.to_bits(),
            self.estimated.into(),
        ])
    }

    #[inline]
    fn join(column: impl Fn(usize) -> u64, before: &Self) -> Self {
        Self {
            start: undo_difference(column(0), before.start),
            site: SiteId(column(1) as u32),
            series: SeriesId(column(2) as u32),
            value: f64::from_bits(column(3)),
            nested: f64::from_bits(column(4)),
            estimated: column(5) != 0,
        }
    }

    fn times(&self) -> (Time, Time) {
        (self.start, self.start)
    }
}
