//! Gives each span a lane in which it overlaps no other, and folds those too narrow to tell apart.

use emberline_capture::{SiteId, Span, Time};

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
    #[inline]
    pub fn fold_into(self, items: &mut Vec<Self>, shift: u32) {
        let folds = |last: &&mut Self| {
            ((last.start ^ self.start) | last.longest | self.longest) >> shift == 0
                || self.start < last.end
        };
        let Some(last) = items.last_mut().filter(folds) else { return items.push(self) };
        last.end = last.end.max(self.end);
        last.busy = last.busy.saturating_add(self.busy);
        last.count = last.count.saturating_add(self.count);
        if self.longest > last.longest {
            (last.longest, last.site) = (self.longest, self.site);
        }
    }
}

#[derive(Default)]
struct Slot {
    /// The span that ends last.
    last: Item,
    items: Vec<Item>,
}

/// The lanes of one track, as its spans come in order.
#[derive(Default)]
pub(super) struct Lanes {
    by_depth: Vec<Vec<Slot>>,
}

impl Lanes {
    /// Goes on from a moment at which the spans of `open` had not ended.
    pub fn resume<'a>(open: impl IntoIterator<Item = &'a (Lane, Item)>) -> Self {
        let mut lanes = Self::default();
        open.into_iter().for_each(|&(lane, item)| _ = lanes.occupy(lane, item));
        lanes
    }

    /// Puts `item` in the first free lane of its depth. Gives that lane and its items so far.
    #[inline]
    pub fn place(&mut self, depth: u16, item: Item) -> (Lane, &mut Vec<Item>) {
        let slots = self.by_depth.get(usize::from(depth)).map_or(&[][..], Vec::as_slice);
        let taken = slots.iter().take_while(|slot| slot.last.end > item.start).count();
        let lane = (depth, taken.min(MOST_OVERLAPS - 1) as u8);
        (lane, self.occupy(lane, item))
    }

    #[inline]
    fn occupy(&mut self, (depth, position): Lane, item: Item) -> &mut Vec<Item> {
        let slot = grown(grown(&mut self.by_depth, depth.into()), position.into());
        if item.end > slot.last.end {
            slot.last = item;
        }
        &mut slot.items
    }

    /// The spans that have not ended by `time`.
    pub fn open_at(&mut self, time: Time) -> Vec<(Lane, Item)> {
        let open = self.slots().filter(|(_, slot)| slot.last.end > time);
        open.map(|(lane, slot)| (lane, slot.last)).collect()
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

#[inline]
fn grown<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
