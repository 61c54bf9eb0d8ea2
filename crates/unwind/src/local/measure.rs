//! Hashes the words that a walk read, and the slots that they were in.
//!
//! Both hashes are sums of products, from the root inwards. So the products need not wait for one
//! another, and the part that a stack shares with the one before need not be hashed again.

use crate::pages::{PageVec, mix};
use crate::walk::Read;

/// Deeper stacks are left to the walker.
pub(super) const MOST_READS: usize = 1024;
/// Slots are hashed this many at a time. A shape repeats its last slot to fill the last group.
pub(super) const LANES: usize = 4;
/// The outermost frame of a thread lies this close to where the thread began.
const ROOT_DISTANCE: u64 = 2048;

/// The multiplier for each position. A lane has the powers of one random number, so that a guess can
/// be hashed by Horner's rule. Those that are 5 modulo 8 have the longest period.
pub(super) static KEYS: [u64; MOST_READS] = {
    let (mut keys, mut index) = ([0; MOST_READS], 0);
    while index < MOST_READS {
        let base = mix(mix(0, (index % LANES) as u64), 0) & !7 | 5;
        keys[index] = base.wrapping_pow(1 + (index / LANES) as u32);
        index += 1;
    }
    keys
};

/// What a walk read, in brief.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    /// A hash of the slots, above the number of the last group and the [`depth`](Ruler::depth).
    pub signature: u64,
    /// A hash of the words, and of the Python frames.
    pub sum: u64,
}

impl Measure {
    #[inline(always)]
    pub fn hash(self) -> u64 {
        mix(self.sum, self.signature)
    }
}

/// The figures of all reads from the root to some read.
#[derive(Clone, Copy)]
struct Totals {
    slots: u64,
    values: u64,
    /// The lowest slot, or 0 if one is unaligned or above the root's.
    lowest: u64,
}

/// Measures the stacks of one thread.
#[derive(Default)]
pub(super) struct Ruler {
    /// Where the thread's own stack begins. Only that stack is sure to stay mapped, so only its
    /// shapes are measured.
    top: u64,
    totals: PageVec<Totals>,
}

/// The frame pointer that the entry point saved lies just below the innermost return address.
#[inline(always)]
pub(super) fn floor(innermost_slot: u64) -> u64 {
    innermost_slot.wrapping_sub(8)
}

impl Ruler {
    /// Tells whether the top has changed.
    pub fn set_top(&mut self, top: u64) -> bool {
        self.totals.clear();
        std::mem::replace(&mut self.top, top) != top
    }

    /// The words from `slot` up to a little past the top of the thread's stack.
    #[inline(always)]
    pub fn depth(&self, slot: u64) -> u64 {
        self.top.wrapping_add(ROOT_DISTANCE).wrapping_sub(slot) / 8
    }

    /// `None` if `reads` have no shape that may be guessed. So many are `unchanged` since the last call.
    #[inline(always)]
    pub fn measure(&mut self, reads: &[Read], unchanged: usize, python: u64) -> Option<Measure> {
        self.totals.truncate(unchanged);
        let (root, innermost) = (reads.first()?.slot, reads.last()?);
        let (depth, known) = (self.depth(innermost.slot), self.totals.len());
        if root.abs_diff(self.top) >= ROOT_DISTANCE
            || reads.len() > MOST_READS
            || depth >= u16::MAX.into()
        {
            return None;
        }
        let mut all = *self.totals.last().unwrap_or(&Totals { slots: 0, values: 0, lowest: root });
        self.totals.extend(reads[known..].iter().zip(&KEYS[known..]).map(|(read, key)| {
            let is_sound = read.slot <= root && read.slot.is_multiple_of(8);
            all = Totals {
                slots: all.slots.wrapping_add(self.top.wrapping_sub(read.slot).wrapping_mul(*key)),
                values: all.values.wrapping_add(read.value.wrapping_mul(*key)),
                lowest: if is_sound { all.lowest.min(read.slot) } else { 0 },
            };
            all
        }))?;
        let groups = reads.len().div_ceil(LANES);
        let filling = KEYS[reads.len()..groups * LANES].iter().copied().fold(0, u64::wrapping_add);
        (all.lowest >= floor(innermost.slot)).then(|| Measure {
            signature: mix(all.slots, 0) << 25 | (groups as u64 - 1) << 16 | depth,
            sum: all
                .values
                .wrapping_add(innermost.value.wrapping_mul(filling))
                .wrapping_add(python),
        })
    }
}
