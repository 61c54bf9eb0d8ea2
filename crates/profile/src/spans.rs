//! Reads the spans of a selection: as totals for each site, or one by one in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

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
        let mut waiting = self.span_blocks(wanted);
        waiting.sort_by_key(|block| Reverse(block.first));
        let mut open: Vec<(TrackId, std::vec::IntoIter<Span>)> = Vec::new();
        let mut heads = BinaryHeap::<Reverse<(Time, Reverse<Time>, usize)>>::new();
        let key = |spans: &[Span], index| {
            spans.first().map(|span| Reverse((span.start, Reverse(span.end), index)))
        };
        let merged = std::iter::from_fn(move || {
            while let Some(block) =
                waiting.pop_if(|block| heads.peek().is_none_or(|head| block.first <= head.0.0))
            {
                let spans = block.decode();
                heads.extend(key(&spans, open.len()));
                open.push((block.track, spans.into_iter()));
            }
            let mut head = heads.peek_mut()?;
            let (track, spans) = &mut open[head.0.2];
            let span = spans.next()?;
            match key(spans.as_slice(), head.0.2) {
                Some(next) => *head = next,
                None => (_, *spans) = (PeekMut::pop(head), Default::default()),
            }
            Some((*track, span))
        });
        merged.filter(|(_, span)| self.has_span(span))
    }
}
