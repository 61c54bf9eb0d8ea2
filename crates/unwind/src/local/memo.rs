//! Recognises a stack that has been walked before, without walking it.
//!
//! A walk is a chain of dependent loads: return address, rule, next return address. But it is also a
//! function of the words that it reads. So the memo guesses the stack's *shape*, which is the list of
//! slots that a walk would read, loads them all at once and hashes them. If a walk has once read
//! just those values from just those slots, this is its stack. A wrong guess finds nothing.

use crate::arch::peek;
use crate::pages::{PageMap, PageVec, mix};
use crate::walk::Read;

/// The memo is emptied when its shapes hold this many slots, which take 4 bytes each.
const MOST_SLOTS: usize = 1 << 22;
/// Deeper stacks are left to the walker.
const MOST_READS: usize = 1024;
/// Slots are hashed this many at a time. A shape repeats its last slot to fill the last group.
const LANES: usize = 4;
const GUESSES: usize = 1 << 13;
/// The outermost frame of a thread lies this close to where the thread began.
const ROOT_DISTANCE: u64 = 2048;

/// A random odd multiplier for each position, so that the products add up without waiting.
static KEYS: [u64; MOST_READS] = {
    let (mut keys, mut index) = ([0; MOST_READS], 0);
    while index < MOST_READS {
        keys[index] = mix(mix(0, index as u64), 0) | 1;
        index += 1;
    }
    keys
};

#[derive(Default)]
pub(crate) struct Memo {
    /// Where the thread's own stack begins. Only that stack is sure to stay mapped, so only its
    /// shapes are guessed.
    top: u64,
    /// Shapes, one after another: the innermost slot, the number of groups, then the slots. A slot is
    /// its distance below `base`.
    shapes: PageVec<u32>,
    by_slots: PageMap,
    /// From the hash of a shape and its values to the stack's id.
    ids: PageMap,
    /// The position of the shape that last came in some circumstance, plus one.
    guesses: PageVec<u32>,
    previous: u32,
}

/// A stack that has just been walked.
pub(crate) struct Walked {
    hash: u64,
    pub id: Option<u32>,
}

impl Memo {
    /// Says where the stack of the thread that now uses the memo begins, or 0 if that is unknown.
    pub fn set_top(&mut self, top: u64) {
        if std::mem::replace(&mut self.top, top) != top {
            self.guesses.fill(0);
        }
    }

    /// The id of the stack whose first return address, `value`, is at `slot`.
    #[inline(always)]
    pub fn find(&mut self, slot: u64, value: u64) -> Option<u32> {
        let [after_previous, at_all] = self.circumstances(slot, value);
        let first = *self.guesses.get(after_previous)?;
        if let Some(id) = self.try_shape(first, slot) {
            self.previous = first;
            return Some(id);
        }
        let second = Some(self.guesses[at_all]).filter(|&second| second != first)?;
        let id = self.try_shape(second, slot)?;
        (self.guesses[after_previous], self.previous) = (second, second);
        Some(id)
    }

    /// Looks up the stack that a walk has just read, from the root, and guesses its shape next time.
    pub fn learn(&mut self, reads: &[Read]) -> Option<Walked> {
        let (outermost, innermost) = (reads.first()?, reads.last()?);
        let shape = (outermost.slot.abs_diff(self.top) < ROOT_DISTANCE)
            .then(|| self.shape(reads))
            .flatten();
        let hash = match shape {
            Some(shape) => {
                for circumstance in self.circumstances(innermost.slot, innermost.value) {
                    self.guesses[circumstance] = shape;
                }
                self.previous = shape;
                let values =
                    reads.iter().map(|read| read.value).chain(std::iter::repeat(innermost.value));
                let products = values
                    .zip(&KEYS[..reads.len().next_multiple_of(LANES)])
                    .map(|(value, key)| value.wrapping_mul(*key));
                mix(products.fold(0, u64::wrapping_add), shape.into())
            }
            None => {
                reads.iter().fold(0, |hash, read| mix(hash, read.value ^ read.slot.rotate_left(32)))
            }
        };
        Some(Walked { hash, id: self.ids.get(hash).map(|id| id as u32) })
    }

    /// Gives an id to a stack that had none.
    pub fn insert(&mut self, walked: &Walked, id: u32) {
        self.ids.insert(walked.hash, id.into());
    }

    pub fn is_full(&self) -> bool {
        self.shapes.len() >= MOST_SLOTS || self.ids.len() >= super::MOST_STACKS
    }

    pub fn clear(&mut self) {
        self.shapes.clear();
        self.by_slots.clear();
        self.ids.clear();
        self.guesses.fill(0);
    }

    #[inline(always)]
    fn base(&self) -> u64 {
        self.top.wrapping_add(ROOT_DISTANCE)
    }

    /// The same call from the same depth: after the same shape as once before, and at all.
    #[inline(always)]
    fn circumstances(&self, slot: u64, value: u64) -> [usize; 2] {
        let call = (slot ^ value.rotate_left(17)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        [call ^ u64::from(self.previous).wrapping_mul(0x85eb_ca6b) >> 11, call]
            .map(|hash| hash as usize % GUESSES)
    }

    #[inline(always)]
    fn try_shape(&self, shape: u32, slot: u64) -> Option<u32> {
        let base = self.base();
        let [innermost, groups, slots @ ..] =
            self.shapes.get((shape as usize).wrapping_sub(1)..)?
        else {
            return None;
        };
        if base.wrapping_sub((*innermost).into()) != slot {
            return None;
        }
        let mut sums = [0u64; LANES];
        for (group, keys) in slots
            .as_chunks::<LANES>()
            .0
            .iter()
            .zip(&KEYS.as_chunks::<LANES>().0[..*groups as usize])
        {
            for lane in 0..LANES {
                // SAFETY: the slot lies on this thread's own stack, between the caller and the root.
                let value = unsafe { peek(base.wrapping_sub(group[lane].into())) };
                sums[lane] = sums[lane].wrapping_add(value.wrapping_mul(keys[lane]));
            }
        }
        self.ids
            .get(mix(sums.into_iter().fold(0, u64::wrapping_add), shape.into()))
            .map(|id| id as u32)
    }

    /// The position, plus one, of the shape that `reads` have.
    fn shape(&mut self, reads: &[Read]) -> Option<u32> {
        let base = self.base();
        let innermost = u32::try_from(base.wrapping_sub(reads.last()?.slot))
            .ok()
            .filter(|_| reads.len() <= MOST_READS)?;
        let distances = reads.iter().map(|read| base.wrapping_sub(read.slot));
        let hash = mix(
            distances
                .clone()
                .zip(&KEYS)
                .map(|(distance, key)| distance.wrapping_mul(*key))
                .fold(0, u64::wrapping_add),
            0,
        );
        if let Some(known) = self.by_slots.get(hash) {
            return Some(known as u32);
        }
        // The frame pointer that the entry point saved lies just below the innermost return address.
        if distances.clone().any(|distance| distance > u64::from(innermost) + 8) {
            return None;
        }
        self.guesses.extend(std::iter::repeat_n(0, GUESSES - self.guesses.len()))?;
        let (start, groups) = (self.shapes.len(), reads.len().div_ceil(LANES));
        self.shapes.extend(std::iter::repeat_n(innermost, 2 + groups * LANES))?;
        self.shapes[start + 1] = groups as u32;
        self.shapes[start + 2..]
            .iter_mut()
            .zip(distances)
            .for_each(|(slot, distance)| *slot = distance as u32);
        self.by_slots.insert(hash, start as u64 + 1);
        Some(start as u32 + 1)
    }
}
