//! The spans of one track at any zoom.
//!
//! The track is cut into [`Page`]s of about a block each. A page keeps summaries for when it is
//! narrow on screen, and the state of the lanes at its start, from which its spans are decoded and
//! laid out again when it is wide.

use std::ops::Range;

use emberline_capture::{Block, Span, Time};
use rayon::prelude::*;

use super::Window;
use super::lanes::{Item, Lane, Lanes, MOST_OVERLAPS, Open};
use super::page::Page;
use crate::Selection;
use crate::spans::Merge;

/// Small blocks share a page until it has this many spans.
const FEWEST_SPANS: usize = 16_384;
/// The pages that one thread lays out in one go.
const BATCH: usize = 32;

/// The selected spans of one track, in rows in which none overlap.
pub struct SpanIndex<'a> {
    selection: &'a Selection<'a>,
    blocks: Vec<&'a Block<Span>>,
    pages: Vec<Page>,
    /// The lane of each row.
    lanes: Vec<Lane>,
}

impl<'a> SpanIndex<'a> {
    /// The index of `blocks`, which are of one track.
    pub fn new(selection: &'a Selection<'a>, blocks: Vec<&'a Block<Span>>) -> Self {
        Self::with_pages(selection, blocks, FEWEST_SPANS, BATCH)
    }

    /// Likewise, with pages of at least `fewest` spans that are laid out `batch` at a time.
    pub fn with_pages(
        selection: &'a Selection<'a>,
        mut blocks: Vec<&'a Block<Span>>,
        fewest: usize,
        batch: usize,
    ) -> Self {
        blocks.sort_by_key(|block| block.first);
        let stretches = stretches(&blocks, fewest);
        let mut index = Self { selection, blocks, pages: Vec::new(), lanes: Vec::new() };
        // Each batch supposes that nothing reaches into it. Where that mattered, pages are made
        // again; lanes forget their past quickly, so that is seldom more than one.
        let batches = stretches.par_chunks(batch);
        let mut pages: Vec<Page> = batches.flat_map_iter(|some| index.lay_out(some, &[])).collect();
        let mut entering = Vec::new();
        for page in &mut pages {
            if !page.agrees_with(&entering) {
                *page = index.lay_out(std::slice::from_ref(&page.times), &entering).remove(0);
            }
            let open = Lanes::resume(entering.iter().chain(&page.leaving)).open_at(page.times.end);
            page.entering = std::mem::replace(&mut entering, open);
        }
        let lanes = pages.iter().flat_map(|page| &page.levels[0].lanes).map(|(lane, _)| *lane);
        index.lanes = Vec::from_iter(lanes.collect::<std::collections::BTreeSet<_>>());
        index.pages = pages;
        index
    }

    /// How many rows it needs.
    pub fn rows(&self) -> usize {
        self.lanes.len()
    }

    /// Whether so many spans overlap that some may share a row.
    pub fn is_crowded(&self) -> bool {
        self.lanes.iter().any(|lane| usize::from(lane.1) == MOST_OVERLAPS - 1)
    }

    /// What each of `rows` shows in `window`, in order of time.
    pub fn items(&self, window: &Window, rows: Range<usize>) -> Vec<Vec<Item>> {
        let lanes = self.lanes.get(rows.start..rows.end.min(self.rows())).unwrap_or_default();
        let mut shown = vec![Vec::new(); lanes.len()];
        let mut show = |lane: &Lane, items: &[Item]| {
            if let Ok(row) = lanes.binary_search(lane) {
                let items = items.iter().filter(|item| window.shows(item.start, item.end));
                items.for_each(|item| item.fold_into(&mut shown[row], window.shift));
            }
        };
        let pages = self.pages_in(window.start..window.end);
        pages.iter().take(1).flat_map(|page| &page.entering).for_each(|(lane, item)| {
            show(lane, &[*item]);
        });
        for alike in pages.chunk_by(|a, b| a.level(window).is_none() && b.level(window).is_none()) {
            if let Some(level) = alike[0].level(window) {
                level.lanes.iter().for_each(|(lane, items)| show(lane, items));
                continue;
            }
            let mut replay = Lanes::resume(&alike[0].entering);
            let end = alike[alike.len() - 1].times.end.min(window.end);
            self.visit(alike[0].times.start..end, |spans| {
                replay.gather(self.selection, spans, window.shift);
            });
            replay.take_items().iter().for_each(|(lane, items)| show(lane, items));
        }
        shown
    }

    /// The longest span of `row` that begins at `start`.
    pub fn span(&self, row: usize, start: Time) -> Option<Span> {
        let (lane, times) = (*self.lanes.get(row)?, start..start.saturating_add(1));
        let page = self.pages_in(times.clone()).first()?;
        let (mut replay, mut found) = (Lanes::resume(&page.entering), None);
        self.visit(page.times.start..times.end, |spans| {
            for span in spans.iter().filter(|span| self.selection.has_span(span)) {
                let depth = self.selection.tables.sites[span.site].depth;
                if replay.place(depth, span) == lane && span.start == start {
                    found.get_or_insert(*span);
                }
            }
        });
        found
    }

    fn pages_in(&self, times: Range<Time>) -> &[Page] {
        let later = &self.pages[self.pages.partition_point(|page| page.times.end <= times.start)..];
        &later[..later.partition_point(|page| page.times.start < times.end)]
    }

    /// Visits the spans that begin in `times` and in the selected time, in order.
    fn visit(&self, times: Range<Time>, mut visit: impl FnMut(&[Span])) {
        let blocks = self.blocks.iter().take_while(|block| block.first < times.end);
        let mut merge =
            Merge::new(blocks.filter(|block| block.last >= times.start).copied().collect());
        let selected = &self.selection.times;
        let times = times.start.max(selected.start)..times.end.min(selected.end);
        while let Some(mut run) = merge.next_run().filter(|run| run[0].start < times.end) {
            take_before(&mut run, times.start);
            visit(take_before(&mut run, times.end));
        }
    }

    /// The pages of adjoining `stretches`, given the spans that reach into the first.
    fn lay_out(&self, stretches: &[Range<Time>], entering: &[Open]) -> Vec<Page> {
        let (mut lanes, mut pages) = (Lanes::resume(entering), Vec::<Page>::new());
        let finish = |pages: &mut Vec<Page>, lanes: &mut Lanes| {
            let entering = pages.last().map_or(entering, |page| &page.leaving).to_vec();
            pages.push(Page::new(stretches[pages.len()].clone(), entering, lanes));
        };
        self.visit(stretches[0].start..stretches[stretches.len() - 1].end, |mut spans| {
            while !spans.is_empty() {
                let times = &stretches[pages.len()];
                let inside = take_before(&mut spans, times.end);
                lanes.gather(self.selection, inside, Page::finest_shift(times));
                if !spans.is_empty() {
                    finish(&mut pages, &mut lanes);
                }
            }
        });
        while pages.len() < stretches.len() {
            finish(&mut pages, &mut lanes);
        }
        pages
    }
}

/// Splits off those of the sorted `spans` that begin before `time`.
fn take_before<'s>(spans: &mut &'s [Span], time: Time) -> &'s [Span] {
    let before;
    (before, *spans) = spans.split_at(spans.partition_point(|span| span.start < time));
    before
}

/// Cuts the time of sorted `blocks` where one of them begins, after at least `fewest` spans.
fn stretches(blocks: &[&Block<Span>], fewest: usize) -> Vec<Range<Time>> {
    let (mut cuts, mut spans) = (Vec::new(), fewest);
    for block in blocks {
        if spans >= fewest && cuts.last() != Some(&block.first) {
            cuts.push(block.first);
            spans = 0;
        }
        spans += block.rows;
    }
    cuts.extend(blocks.iter().map(|block| block.last.saturating_add(1)).max());
    cuts.array_windows().map(|&[start, end]| start..end).collect()
}
