//! The summaries of the spans that begin in one stretch of a track.

use std::ops::Range;

use emberline_capture::Time;

use super::Window;
use super::lanes::{Item, Lane, Lanes, Open};

/// The most buckets in a page's finest summary. A page that is wider than this on screen is decoded,
/// so a screen of 2,000 pixels decodes a handful of pages whatever the zoom.
const FINEST_BUCKETS: u32 = 512;
/// Each summary has buckets `1 << COARSER` times as wide as the one before.
const COARSER: u32 = 3;

pub(super) struct Level {
    shift: u32,
    pub lanes: Vec<(Lane, Vec<Item>)>,
}

pub(super) struct Page {
    /// When its spans begin.
    pub times: Range<Time>,
    /// The spans of earlier pages that reach into it.
    pub entering: Vec<Open>,
    /// The spans that outlast it.
    pub leaving: Vec<Open>,
    /// From the finest.
    pub levels: Vec<Level>,
}

impl Page {
    /// The width of the buckets that the items of a page should be folded to.
    pub fn finest_shift(times: &Range<Time>) -> u32 {
        Window::new(times.clone(), FINEST_BUCKETS).shift
    }

    /// Takes the items that `lanes` has gathered.
    pub fn new(times: Range<Time>, entering: Vec<Open>, lanes: &mut Lanes) -> Self {
        let finest = Self::finest_shift(&times);
        let mut levels = vec![Level { shift: finest, lanes: lanes.take_items() }];
        let coarsest = (finest + FINEST_BUCKETS.ilog2()).min(Time::BITS - 1);
        for shift in (finest + COARSER..=coarsest).step_by(COARSER as usize) {
            let finer = &levels[levels.len() - 1];
            let coarser = finer.folded(shift);
            if 2 * coarser.len() <= finer.len() {
                levels.push(coarser);
            }
        }
        Self { leaving: lanes.open_at(times.end), times, entering, levels }
    }

    /// The smallest summary that is fine enough for `window`, if any is.
    pub fn level(&self, window: &Window) -> Option<&Level> {
        self.levels.iter().rfind(|level| level.shift <= window.shift)
    }

    /// Whether every span would have the same lane had `entering` been known.
    pub fn agrees_with(&self, entering: &[Open]) -> bool {
        let lanes = &self.levels[0].lanes;
        let leaves_room = |(lane, open): &Open| {
            let found = lanes.binary_search_by_key(lane, |(lane, _)| *lane).ok();
            found.is_none_or(|index| lanes[index].1[0].start >= open.end)
        };
        self.entering.iter().all(|known| entering.contains(known))
            && entering.iter().all(|open| self.entering.contains(open) || leaves_room(open))
    }
}

impl Level {
    fn len(&self) -> usize {
        self.lanes.iter().map(|(_, items)| items.len()).sum()
    }

    fn folded(&self, shift: u32) -> Self {
        let fold = |(lane, items): &(Lane, Vec<Item>)| {
            let mut folded = Vec::new();
            items.iter().for_each(|item| item.fold_into(&mut folded, shift));
            folded.shrink_to_fit();
            (*lane, folded)
        };
        Self { shift, lanes: self.lanes.iter().map(fold).collect() }
    }
}
