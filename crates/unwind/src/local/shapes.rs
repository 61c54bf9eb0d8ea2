//! The *shape* of a stack is the list of slots that a walk of it reads.

use super::measure::{KEYS, LANES, Measure, floor};
use crate::arch::{add_and_multiply, prefetch};
use crate::pages::PageVec;
use crate::walk::Read;

/// Shapes of one thread's stack, in the order of their coming. Each is known by its position.
#[derive(Default)]
pub(super) struct Shapes {
    /// Each one's signature, and then a word for each group of slots. A slot is its distance in words
    /// above the caller's saved frame pointer, in 16 bits.
    words: PageVec<u64>,
}

impl Shapes {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    pub fn clear(&mut self) {
        self.words.clear();
    }

    pub fn signature(&self, shape: u32) -> Option<u64> {
        self.words.get(shape as usize).copied()
    }

    pub fn add(&mut self, signature: u64, reads: &[Read]) -> Option<u32> {
        let (shape, floor) = (self.words.len() as u32, floor(reads.last()?.slot));
        let groups = reads.chunks(LANES).map(|group| {
            let distance = |lane| group.get(lane).map_or(1, |read: &Read| (read.slot - floor) / 8);
            (0..LANES).fold(0, |all, lane| all | distance(lane) << (16 * lane))
        });
        self.words.push(signature)?;
        self.words.extend(groups).map(|()| shape)
    }

    /// Has the cache fetch as much of `shape` as is usual.
    #[inline(always)]
    pub fn fetch(&self, shape: u32) {
        for word in [0, 8, 16] {
            prefetch(self.words.as_ptr().wrapping_add(shape as usize + word));
        }
    }

    /// Measures the stack whose first return address is at `slot`, as if it had this `shape`. That is
    /// `None` if their depths differ.
    ///
    /// # Safety
    /// `shape` is one that [`add`](Self::add) gave since the last clearing, or 0. All are of the current
    /// thread's stack, in which `slot` has this `depth`.
    #[inline(always)]
    pub unsafe fn measure(
        &self,
        shape: u32,
        slot: u64,
        depth: u64,
        python: u64,
    ) -> Option<Measure> {
        let (&signature, rest) = self.words.get(shape as usize..)?.split_first()?;
        if signature & 0xffff != depth {
            return None;
        }
        let mut sums = [0; LANES];
        for group in rest.get(..=usize::from((signature >> 16) as u8))?.iter().rev() {
            // SAFETY: four halfwords are as large as a word, and less aligned.
            let group = unsafe { &*std::ptr::from_ref(group).cast::<[u16; LANES]>() };
            // SAFETY: the slots lie on this thread's own stack, between the caller and the root.
            unsafe { add_and_multiply(&mut sums, floor(slot), group, &KEYS.as_chunks().0[0]) };
        }
        Some(Measure { signature, sum: sums.into_iter().fold(python, u64::wrapping_add) })
    }
}
