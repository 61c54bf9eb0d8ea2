//! Reads the spans of a selection: as totals for each site, or one by one in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use emberline_capture::{Block, Id, SiteId, Span, Time, Track, TrackId};
use rayon::prelude::*;

use crate::Selection;

/// The lengths of some spans.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Durations {
    /// How many there are.
    pub count: u64,
    /// Their sum.
    pub total: u64,
    /// Their sum less that of their children.
    pub own: u64,
    /// The shortest.
    pub min: u64,
    /// The longest.
    pub max: u64,
    /// The sum of their [`Span::amount`]s.
    pub amount: u64,
    /// The first track that one of them is on.
    pub track: TrackId,
    squares: f64,
}

impl Durations {
    /// Those of one span.
    #[inline]
    pub fn of(track: TrackId, span: &Span) -> Self {
        let (total, own) = (span.duration(), span.own_time());
        let squares = (total as i64 as f64).powi(2);
        Self { count: 1, total, own, min: total, max: total, amount: span.amount, track, squares }
    }

    /// Takes in `other`.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        if self.count == 0 {
            *self = *other;
        } else if other.count > 0 {
            self.count += other.count;
            self.total = self.total.saturating_add(other.total);
            self.own = self.own.saturating_add(other.own);
            self.amount = self.amount.saturating_add(other.amount);
            (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
            self.track = self.track.min(other.track);
            self.squares += other.squares;
        }
    }

    /// Their mean.
    pub fn mean(&self) -> u64 {
        self.total / self.count.max(1)
    }

    /// Their standard deviation.
    pub fn deviation(&self) -> u64 {
        let count = self.count.max(1) as f64;
        (self.squares / count - (self.total as f64 / count).powi(2)).max(0.0).sqrt() as u64
    }
}

impl<'a> Selection<'a> {
    /// Whether `span` begins in the selected time and a selected thread asked for it.
    #[inline]
    pub fn has_span(&self, span: &Span) -> bool {
        self.times.contains(&span.start) && self.has_thread(self.tables.sites[span.site].thread)
    }

    /// The blocks of spans that may be selected, on the tracks that are `wanted`.
    pub fn span_blocks(&self, wanted: impl Fn(&Track) -> bool) -> Vec<&'a Block<Span>> {
        self.blocks(&self.profile.capture.spans)
            .filter(|block| wanted(&self.tables.tracks[block.track]))
            .collect()
    }

    /// The totals of each site that has selected spans.
    pub fn sites(&self) -> impl Iterator<Item = (SiteId, &Durations)> {
        let all = self.site_durations.get_or_init(|| self.add_up_sites()).iter().enumerate();
        let sites = all.map(|(index, durations)| (SiteId::from_index(index), durations));
        sites.filter(|&(site, durations)| {
            durations.count > 0 && self.has_thread(self.tables.sites[site].thread)
        })
    }

    fn add_up_sites(&self) -> Vec<Durations> {
        /// Below this many blocks, starting threads takes longer than it saves.
        const FEW: usize = 8;
        let add_up = |blocks: &[&Block<Span>]| {
            let (mut sites, mut spans) =
                (vec![Durations::default(); self.tables.sites.len()], Vec::new());
            for block in blocks {
                block.decode_into(&mut spans);
                for span in spans.iter().filter(|span| self.times.contains(&span.start)) {
                    sites[span.site.index()].add(&Durations::of(block.track, span));
                }
            }
            sites
        };
        let blocks = self.span_blocks(|_| true);
        if blocks.len() < FEW {
            return add_up(&blocks);
        }
        let parts =
            blocks.par_chunks(blocks.len().div_ceil(rayon::current_num_threads()).max(FEW / 2));
        let joined = parts.map(add_up).reduce_with(|mut sites, more| {
            sites.iter_mut().zip(&more).for_each(|(site, more)| site.add(more));
            sites
        });
        joined.unwrap_or_default()
    }

    /// The selected spans on the tracks that are `wanted`, by their start, enclosing ones first.
    /// Only the blocks that overlap the current one are in memory.
    pub fn spans_in_order(
        &self,
        wanted: impl Fn(&Track) -> bool,
    ) -> impl Iterator<Item = (TrackId, Span)> {
        let (mut merge, mut run) = (Merge::new(self.span_blocks(wanted)), (0, 0..0));
        let merged = std::iter::from_fn(move || {
            if run.1.is_empty() {
                run = merge.advance()?;
            }
            let block = &merge.open[run.0];
            Some((block.track, block.spans[run.1.next()?]))
        });
        merged.filter(|(_, span)| self.has_span(span))
    }
}

/// Merges sorted blocks a run at a time, since those of one track hardly overlap.
pub(crate) struct Merge<'a> {
    waiting: Vec<&'a Block<Span>>,
    open: Vec<OpenBlock>,
    /// The next span of each open block. That of the last run is kept apart, to be swapped in.
    heads: BinaryHeap<Head>,
    resumed: Option<Head>,
    /// The block that gave its last run, and the memory of those before it.
    spent: Option<usize>,
    spare: Vec<Span>,
}

type Head = Reverse<(Time, Reverse<Time>, usize)>;

struct OpenBlock {
    track: TrackId,
    spans: Vec<Span>,
    next: usize,
}

impl<'a> Merge<'a> {
    pub fn new(mut waiting: Vec<&'a Block<Span>>) -> Self {
        waiting.sort_by_key(|block| Reverse(block.first));
        let (open, heads, resumed, spent, spare) = Default::default();
        Self { waiting, open, heads, resumed, spent, spare }
    }

    /// The next spans in order, all of one block.
    pub fn next_run(&mut self) -> Option<&[Span]> {
        let (index, rows) = self.advance()?;
        Some(&self.open[index].spans[rows])
    }

    #[inline]
    fn advance(&mut self) -> Option<(usize, Range<usize>)> {
        let key = |span: &Span, index| (span.start, Reverse(span.end), index);
        if let Some(index) = self.spent.take() {
            self.spare = std::mem::take(&mut self.open[index].spans);
        }
        while let Some(block) = self.waiting.pop_if(|block| {
            self.heads.peek().into_iter().chain(&self.resumed).all(|head| block.first <= head.0.0)
        }) {
            let mut spans = std::mem::take(&mut self.spare);
            block.decode_into(&mut spans);
            self.heads.extend(spans.first().map(|span| Reverse(key(span, self.open.len()))));
            self.open.push(OpenBlock { track: block.track, spans, next: 0 });
        }
        let Reverse((.., index)) = match self.resumed.take() {
            None => self.heads.pop()?,
            Some(resumed) => match self.heads.peek_mut() {
                Some(mut head) if *head > resumed => std::mem::replace(&mut *head, resumed),
                _ => resumed,
            },
        };
        let unopened = self.waiting.last().map_or(Time::MAX, |block| block.first);
        let limit = self.heads.peek().map_or(unopened, |head| head.0.0.min(unopened));
        let block = &mut self.open[index];
        let first = block.next;
        let (rest, is_next) = (&block.spans[first + 1..], |span: &Span| span.start < limit);
        // Runs are either a few spans, where tracks interleave, or most of a block.
        block.next += 1 + match rest.get(16) {
            Some(far) if is_next(far) => rest.partition_point(is_next),
            _ => rest.iter().take_while(|span| is_next(span)).count(),
        };
        match block.spans.get(block.next) {
            Some(span) => self.resumed = Some(Reverse(key(span, index))),
            None => self.spent = Some(index),
        }
        Some((index, first..block.next))
    }
}
