//! Recognises a stack that has been walked before, without walking it.
//!
//! A walk is a chain of dependent loads: return address, rule, next return address. But it is also a
//! function of the words that it reads. So the memo guesses the stack's *shape*, which is the list of
//! slots that a walk would read, loads them all at once and hashes them. If a walk has once read
//! just those values from just those slots, this is its stack. A wrong guess finds nothing.
//!
//! A compiler has hundreds of thousands of shapes, and a miss of the CPU's cache costs as much as a
//! walk. So only recent shapes are kept, close together, each with the stack that it last stood for.

use super::measure::{KEYS, LANES, MOST_READS, Measure, Ruler, floor};
use crate::arch::{add_and_multiply, prefetch};
use crate::pages::{PageBox, PageMap, mix};
use crate::walk::Read;

const GUESSES: usize = 1 << 15;
/// Those that follow one shape lie in two lines of the cache, which are fetched before the call is known.
const NEAR_GUESSES: usize = 32;
/// A new shape overwrites those that began this many words before it.
const RING_WORDS: u32 = 1 << 16;
const MOST_SHAPE_WORDS: u32 = (HEAD_WORDS + MOST_READS / LANES) as u32;

/// A shape's words are these, and then one for each group of slots. A slot is its distance in words
/// above the caller's saved frame pointer, in 16 bits.
const SIGNATURE: usize = 0;
const LATEST_SUM: usize = 1;
const LATEST_ID: usize = 2;
const HEAD_WORDS: usize = 3;
/// Set beside the id once a second stack has had the shape.
const IS_SHARED: u64 = 1 << 32;

#[derive(Default)]
pub(crate) struct Memo {
    ruler: Ruler,
    /// From the hash of a stack's reads to its id, below its shape.
    ids: PageMap,
    recent: Option<PageBox<Recent>>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Recent {
    /// The shape that last came in some circumstance.
    guesses: [u32; GUESSES],
    /// The signature of the latest stack.
    previous: u64,
    /// A shape is known by the count of words that were written before it.
    written: u32,
    ring: [u64; (RING_WORDS + MOST_SHAPE_WORDS) as usize],
}

impl Memo {
    /// Says where the stack of the thread that now uses the memo begins, or 0 if that is unknown.
    pub fn set_top(&mut self, top: u64) {
        if self.ruler.set_top(top)
            && let Some(recent) = &mut self.recent
        {
            recent.guesses.fill(0);
        }
    }

    /// The id of the stack whose first return address, `value`, is at `slot`, and whose Python frames
    /// have this hash.
    #[inline(always)]
    pub fn find(&mut self, slot: u64, value: u64, python: u64) -> Option<u32> {
        let (depth, recent) = (self.ruler.depth(slot), self.recent.as_mut()?);
        let [after_previous, _] = recent.circumstances(slot, value);
        let guess = recent.guesses[after_previous];
        let id = recent.try_shape(guess, slot, depth, python, &self.ids);
        id.or_else(|| {
            std::hint::cold_path();
            self.find_again(slot, value, python)
        })
    }

    #[inline(never)]
    fn find_again(&mut self, slot: u64, value: u64, python: u64) -> Option<u32> {
        let (depth, recent) = (self.ruler.depth(slot), self.recent.as_mut()?);
        let [after_previous, at_all] = recent.circumstances(slot, value);
        let guess =
            Some(recent.guesses[at_all]).filter(|&it| it != recent.guesses[after_previous])?;
        let id = recent.try_shape(guess, slot, depth, python, &self.ids)?;
        recent.guesses[after_previous] = guess;
        Some(id)
    }

    /// The id of the stack that a walk has just read, from the root. A new one gets `unused`.
    /// So many `reads` are `unchanged` since the last call.
    #[inline(always)]
    pub fn learn(&mut self, reads: &[Read], unchanged: usize, python: u64, unused: u32) -> u32 {
        let Some(measure) = self.ruler.measure(reads, unchanged, python) else {
            let words = reads.iter().map(|read| read.value ^ read.slot.rotate_left(32));
            return self.id_of(words.fold(python, mix), unused);
        };
        if self.recent.is_none() {
            // SAFETY: it holds only integers.
            self.recent = unsafe { PageBox::zeroed() };
            self.recent.iter_mut().for_each(|recent| recent.written = RING_WORDS);
        }
        let Some(entry) = self.ids.entry(measure.hash(), unused.into()) else { return unused };
        let id = *entry as u32;
        if let Some(recent) = &mut self.recent {
            let shape = recent.remember(reads, measure, id, (*entry >> 32) as u32);
            *entry = u64::from(shape) << 32 | u64::from(id);
        }
        id
    }

    /// The id of a stack that has no shape, and so is only known by a `hash`.
    pub fn id_of(&mut self, hash: u64, unused: u32) -> u32 {
        self.ids.entry(hash, unused.into()).map_or(unused, |entry| *entry as u32)
    }

    pub fn is_full(&self) -> bool {
        self.ids.len() >= super::MOST_STACKS
            || self.recent.as_ref().is_some_and(|recent| recent.written >= u32::MAX / 2)
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.recent = None;
    }
}

/// The top bits of `hash`, as one of so many `places`.
#[inline(always)]
fn place(hash: u64, places: usize) -> usize {
    (hash >> (64 - places.ilog2())) as usize
}

impl Recent {
    /// The same call from the same depth: after the same shape as once before, and at all.
    #[inline(always)]
    fn circumstances(&self, slot: u64, value: u64) -> [usize; 2] {
        let call = (slot ^ value.rotate_left(17)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        [place(self.previous, GUESSES) ^ place(call, NEAR_GUESSES), place(call, GUESSES)]
    }

    #[inline(always)]
    fn set_previous(&mut self, signature: u64) {
        self.previous = signature;
        for near in [0, NEAR_GUESSES / 2] {
            prefetch(&self.guesses[place(signature, GUESSES) ^ near]);
        }
    }

    /// The words from the start of a shape, unless it has been overwritten.
    #[inline(always)]
    fn words(&mut self, shape: u32) -> Option<&mut [u64; MOST_SHAPE_WORDS as usize]> {
        let is_kept = self.written.wrapping_sub(shape) < RING_WORDS;
        self.ring[(shape % RING_WORDS) as usize..].first_chunk_mut().filter(|_| is_kept)
    }

    #[inline(always)]
    fn try_shape(
        &mut self,
        shape: u32,
        slot: u64,
        depth: u64,
        python: u64,
        ids: &PageMap,
    ) -> Option<u32> {
        let words = self.words(shape)?;
        let (signature, floor) = (words[SIGNATURE], floor(slot));
        if signature & 0xffff != depth {
            return None;
        }
        let mut sums = [0; LANES];
        for group in words[HEAD_WORDS..][..usize::from((signature >> 16) as u8) + 1].iter().rev() {
            // SAFETY: four halfwords are as large as a word, and less aligned.
            let group = unsafe { &*std::ptr::from_ref(group).cast::<[u16; LANES]>() };
            // SAFETY: the slots lie on this thread's own stack, between the caller and the root.
            unsafe { add_and_multiply(&mut sums, floor, group, &KEYS.as_chunks().0[0]) };
        }
        let sum = sums.into_iter().fold(python, u64::wrapping_add);
        let id = match words[LATEST_ID] {
            latest if sum == words[LATEST_SUM] => latest,
            latest if latest & IS_SHARED == 0 => return None,
            _ => ids.get(Measure { signature, sum }.hash())?,
        };
        self.set_previous(signature);
        Some(id as u32)
    }

    /// Guesses the shape of `reads` from now on, and gives it. It may still be there as `before`.
    fn remember(&mut self, reads: &[Read], measure: Measure, id: u32, before: u32) -> u32 {
        let (Measure { signature, sum }, innermost) = (measure, reads[reads.len() - 1]);
        let circumstances = self.circumstances(innermost.slot, innermost.value);
        let candidates = [before, self.guesses[circumstances[0]], self.guesses[circumstances[1]]];
        let known = candidates.into_iter().find_map(|shape| {
            let words = self.words(shape).filter(|words| words[SIGNATURE] == signature)?;
            if words[LATEST_ID] as u32 != id {
                (words[LATEST_SUM], words[LATEST_ID]) = (sum, IS_SHARED | u64::from(id));
            }
            Some(shape)
        });
        let shape = known.unwrap_or_else(|| self.add([signature, sum, id.into()], reads));
        circumstances.into_iter().for_each(|circumstance| self.guesses[circumstance] = shape);
        self.set_previous(signature);
        shape
    }

    fn add(&mut self, head: [u64; HEAD_WORDS], reads: &[Read]) -> u32 {
        let (shape, floor) = (self.written, floor(reads[reads.len() - 1].slot));
        let room = &mut self.ring[(shape % RING_WORDS) as usize..];
        room[..HEAD_WORDS].copy_from_slice(&head);
        for (word, group) in room[HEAD_WORDS..].iter_mut().zip(reads.chunks(LANES)) {
            let distance = |lane| group.get(lane).map_or(1, |read: &Read| (read.slot - floor) / 8);
            *word = (0..LANES).fold(0, |all, lane| all | distance(lane) << (16 * lane));
        }
        self.written += (HEAD_WORDS + reads.len().div_ceil(LANES)) as u32;
        shape
    }
}
