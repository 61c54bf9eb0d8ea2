//! Gives each span a lane in which it overlaps no other, and folds those too narrow to tell apart.

use std::hint::select_unpredictable;

use emberline_capture::{SiteId, Span, Time};

use crate::Selection;

/// The most lanes for spans of one depth. The last holds all that find no other, folded together.
pub const MOST_OVERLAPS: usize = 256;

/// A depth of nesting, and a position among the spans that overlap there.
pub(super) type Lane = (u16, u8);

/// One span, or several that begin in one bucket and are each narrower than it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Item {
    /// The start of the first.
    pub start: Time,
    /// The latest end.
    pub end: Time,
    /// The sum of their lengths.
    pub busy: u64,
    /// The length of the longest.
    pub longest: u64,
    /// How many there are.
    pub count: u32,
    /// The site of the longest.
    pub site: SiteId,
}

impl Item {
    /// That of one span.
    #[inline]
    pub fn of(span: &Span) -> Self {
        let (busy, Span { start, end, site, .. }) = (span.duration(), *span);
        Self { start, end, busy, longest: busy, count: 1, site }
    }

    /// Adds this to the `items` of a lane, which begin no later, with buckets of `1 << shift`.
    #[inline(always)]
    pub fn fold_into(self, items: &mut Vec<Self>, shift: u32) {
        match items.last_mut() {
            Some(last) if last.shares_bucket(&self, shift) || self.start < last.end => {
                last.absorb(&self)
            }
            _ => items.push(self),
        }
    }

    #[inline(always)]
    fn shares_bucket(&self, other: &Self, shift: u32) -> bool {
        ((self.start ^ other.start) | self.longest | other.longest) >> shift == 0
    }

    #[inline(always)]
    fn absorb(&mut self, later: &Self) {
        self.end = self.end.max(later.end);
        self.busy = self.busy.saturating_add(later.busy);
        self.count = self.count.saturating_add(later.count);
        self.site = select_unpredictable(later.longest > self.longest, later.site, self.site);
        self.longest = self.longest.max(later.longest);
    }
}

/// A span that has not ended, by its lane.
pub(super) type Open = (Lane, Item);

#[derive(Default)]
struct Slot {
    /// The span that ends last.
    start: Time,
    end: Time,
    site: SiteId,
    items: Vec<Item>,
}

impl Slot {
    #[inline(always)]
    fn occupy(&mut self, start: Time, end: Time, site: SiteId) {
        if end > self.end {
            (self.start, self.end, self.site) = (start, end, site);
        }
    }
}

/// The lanes of one track, as its spans come in order.
#[derive(Default)]
pub(super) struct Lanes {
    by_depth: Vec<Vec<Slot>>,
}

impl Lanes {
    /// Goes on from a moment at which the spans of `open` had not ended.
    pub fn resume<'a>(open: impl IntoIterator<Item = &'a Open>) -> Self {
        let mut lanes = Self::default();
        for &((depth, position), Item { start, end, site, .. }) in open {
            grown(grown(&mut lanes.by_depth, depth.into()), position.into())
                .occupy(start, end, site);
        }
        lanes
    }

    /// Puts `span` in the first free lane of its depth.
    #[inline(always)]
    pub fn place(&mut self, depth: u16, span: &Span) -> Lane {
        let slots = grown(&mut self.by_depth, depth.into());
        let taken = slots.iter().take_while(|slot| slot.end > span.start).count();
        let position = taken.min(MOST_OVERLAPS - 1);
        grown(slots, position).occupy(span.start, span.end, span.site);
        (depth, position as u8)
    }

    /// Places those of `spans` that a selected thread asked for, and adds them to their lanes' items.
    pub fn gather(&mut self, selection: &Selection, mut spans: &[Span], shift: u32) {
        let sites = selection.tables.sites.rows();
        let kin = |span: &Span| {
            let site = &sites[span.site.0 as usize];
            (site.depth, site.thread)
        };
        while let Some(first) = spans.split_off_first() {
            let (depth, thread) = kin(first);
            if !selection.has_thread(thread) {
                continue;
            }
            let (_, position) = self.place(depth, first);
            let slot = &mut self.by_depth[usize::from(depth)][usize::from(position)];
            let (mut item, mut count) = (Item::of(first), 0);
            // Nearly every span follows the one before it in the first lane and in its bucket. Those
            // are added up in registers, which halves the time of the whole layout.
            for span in if position == 0 { spans } else { &[] } {
                let next = Item::of(span);
                let follows =
                    next.start >= item.end && next.busy > 0 && kin(span) == (depth, thread);
                if !follows || !item.shares_bucket(&next, shift) {
                    break;
                }
                item.absorb(&next);
                count += 1;
            }
            if let Some(last) = spans[..count].last() {
                slot.occupy(last.start, last.end, last.site);
            }
            item.fold_into(&mut slot.items, shift);
            spans = &spans[count..];
        }
    }

    /// The spans that have not ended by `time`.
    pub fn open_at(&mut self, time: Time) -> Vec<Open> {
        let open = |(lane, &mut Slot { start, end, site, .. })| {
            (end > time).then(|| (lane, Item::of(&Span { start, end, site, ..Span::default() })))
        };
        self.slots().filter_map(open).collect()
    }

    /// Takes the items of each lane that has any, in the order of the lanes.
    pub fn take_items(&mut self) -> Vec<(Lane, Vec<Item>)> {
        let filled = self.slots().filter(|(_, slot)| !slot.items.is_empty());
        // A copy has no room to spare, and the slot keeps its memory for the next page.
        filled.map(|(lane, slot)| (lane, slot.items.split_off(0))).collect()
    }

    fn slots(&mut self) -> impl Iterator<Item = (Lane, &mut Slot)> {
        self.by_depth.iter_mut().zip(0..=u16::MAX).flat_map(|(slots, depth)| {
            (0..=u8::MAX).zip(slots).map(move |(position, slot)| ((depth, position), slot))
        })
    }
}

#[inline(always)]
fn grown<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(list: &mut Vec<T>, length: usize) {
        list.resize_with(length, T::default);
    }
    if index >= list.len() {
        grow(list, index + 1);
    }
    &mut list[index]
}
