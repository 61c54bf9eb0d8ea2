//! When each GPU was busy, and why it was idle in between.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use emberline_capture::{DeviceId, Id, SiteId, Span, SpanKind, Time, TrackKind};
use rayon::prelude::*;

use crate::Selection;

/// How many of the longest gaps and stretches are kept.
const KEPT: usize = 3;
/// Work that starts this soon after its launch did not wait in a queue.
const PROMPT_START: u64 = 50_000;
/// A longer gap is the program doing something else, not the cost of launching.
const MOST_LAUNCH_GAP: u64 = 500_000;
const FEWEST_LAUNCHES: u64 = 16;

/// The length of the union of intervals that come in order of their start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Union {
    /// The start of the first.
    pub start: Time,
    /// The latest end.
    pub end: Time,
    /// The time that at least one covers.
    pub length: u64,
}

impl Union {
    /// Adds an interval, and gives the gap before it.
    #[inline]
    pub fn add(&mut self, start: Time, end: Time) -> u64 {
        if self.end == 0 && self.length == 0 {
            (self.start, self.end) = (start, start);
        }
        let gap = start.saturating_sub(self.end);
        self.length += end.saturating_sub(self.end.max(start));
        self.end = self.end.max(end);
        gap
    }

    /// From the first start to the latest end.
    pub fn span(&self) -> u64 {
        self.end - self.start
    }
}

/// A time in which a GPU did nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    /// When.
    pub times: Range<Time>,
    /// The work that ended it.
    pub next: SiteId,
}

/// A run of launches that the GPU finished faster than the CPU made them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stretch {
    /// When, and for how much of it the GPU worked.
    pub busy: Union,
    /// How many launches.
    pub launches: u64,
    /// The first of them.
    pub first: SiteId,
}

/// What one GPU did.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// The GPU.
    pub device: DeviceId,
    /// The union of all its work.
    pub busy: Union,
    /// Its longest gaps.
    pub gaps: Vec<Gap>,
    /// The length of all launch-bound stretches.
    pub launch_bound: u64,
    /// The longest of them.
    pub stretches: Vec<Stretch>,
    current: Stretch,
    longest_gaps: BinaryHeap<Reverse<(u64, Time, SiteId)>>,
}

/// Whether the GPU had to wait for `span` to be launched, after `gap` nanoseconds of nothing.
#[inline]
pub fn was_awaited(span: &Span, gap: u64) -> bool {
    span.issued != 0
        && span.start.saturating_sub(span.issued) < PROMPT_START
        && gap < MOST_LAUNCH_GAP
}

impl Activity {
    #[inline]
    fn add(&mut self, span: &Span, is_launch: bool) {
        let gap = self.busy.add(span.start, span.end);
        if gap > 0
            && (self.longest_gaps.len() < KEPT
                || self.longest_gaps.peek().is_some_and(|least| gap > least.0.0))
        {
            self.longest_gaps.push(Reverse((gap, span.start, span.site)));
            if self.longest_gaps.len() > KEPT {
                self.longest_gaps.pop();
            }
        }
        if !is_launch || !was_awaited(span, gap) {
            return self.end_stretch();
        }
        if self.current.launches == 0 {
            self.current.first = span.site;
        }
        self.current.launches += 1;
        self.current.busy.add(span.start, span.end);
    }

    #[inline]
    fn end_stretch(&mut self) {
        let stretch = std::mem::take(&mut self.current);
        if stretch.launches >= FEWEST_LAUNCHES && stretch.busy.length < stretch.busy.span() / 4 * 3
        {
            self.launch_bound += stretch.busy.span();
            self.stretches.push(stretch);
            self.stretches.sort_by_key(|stretch| Reverse(stretch.busy.span()));
            self.stretches.truncate(KEPT);
        }
    }
}

/// What each GPU with selected work did.
pub fn activities(selection: &Selection) -> Vec<Activity> {
    let tables = selection.tables;
    let mut all: Vec<_> = tables
        .devices
        .iter()
        .map(|(device, _)| Activity { device, ..Default::default() })
        .collect();
    let kinds: Vec<_> =
        tables.sites.rows().iter().map(|site| tables.operations[site.operation].kind).collect();
    // An imported trace draws ranges over the work that they hold, gaps and all, with no time of their own.
    let works = |span: &Span| kinds[span.site.index()] != SpanKind::Range || span.own_time() > 0;
    all.par_iter_mut().for_each(|activity| {
        let on_device = TrackKind::Gpu(activity.device);
        let spans = selection.spans_in_order(|track| track.kind == on_device);
        for (_, span) in spans.filter(|(_, span)| works(span)) {
            let is_launch = matches!(kinds[span.site.index()], SpanKind::Kernel | SpanKind::Copy);
            activity.add(&span, is_launch);
        }
    });
    all.retain(|activity| activity.busy.end != 0);
    for activity in &mut all {
        activity.end_stretch();
        let gaps = std::mem::take(&mut activity.longest_gaps).into_sorted_vec();
        activity.gaps = gaps
            .into_iter()
            .map(|Reverse((length, end, next))| Gap { times: end - length..end, next })
            .collect();
    }
    all
}
