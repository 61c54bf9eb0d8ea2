//! Recognises a stack that has been walked before, without walking it.
//!
//! A walk is a chain of dependent loads: return address, rule, next return address. But it is also a
//! function of the words that it reads. So the memo guesses the stack's [shape](Shapes), loads those
//! slots all at once and hashes them. If a walk has once read just those values from just those slots,
//! this is its stack. A wrong guess finds nothing.
//!
//! A compiler has hundreds of thousands of stacks, and a miss of the CPU's cache costs as much as a walk.
//! But nine times in ten a stack is followed by the same one as last time. So each names its successor,
//! which is fetched while the program runs on, and the table of all stacks is seldom asked.

use super::measure::{Measure, Ruler};
use super::shapes::Shapes;
use crate::arch::prefetch;
use crate::pages::{PageBox, PageMap, PageVec, mix};
use crate::walk::Read;

const GUESSES: usize = 1 << 15;
/// A thread that has gone so many calls without a walk is in a loop, whose stacks stay in the cache.
const CALLS_TO_SETTLE: u32 = 4096;
/// Known stacks and their shapes are dropped once they take so much. Their ids stay.
const MOST_BYTES: usize = 8 << 20;

/// A stack that has been walked.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Known {
    hash: u64,
    id: u32,
    shape: u32,
    /// The stacks that have followed it, the latest first.
    next: [Link; 2],
}

/// From the top, the position of a known stack and that of its shape, in 24 bits each, and its call's tag.
#[derive(Clone, Copy, Default)]
struct Link(u64);

impl Link {
    #[inline(always)]
    fn new(known: usize, shape: u32, call: Call) -> Self {
        Self((known as u64) << 40 | u64::from(shape) << 16 | u64::from(call.tag()))
    }

    #[inline(always)]
    fn known(self) -> usize {
        (self.0 >> 40) as usize
    }

    #[inline(always)]
    fn shape(self) -> u32 {
        (self.0 >> 16) as u32 % (1 << 24)
    }

    #[inline(always)]
    fn fits(self, call: Call) -> bool {
        self.0 as u16 == call.tag()
    }
}

/// A hash of a stack's first return address and of its slot.
#[derive(Clone, Copy)]
struct Call(u64);

impl Call {
    #[inline(always)]
    fn new(slot: u64, value: u64) -> Self {
        Self((slot ^ value.rotate_left(17)).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[inline(always)]
    fn tag(self) -> u16 {
        (self.0 >> 32) as u16
    }

    fn guess(self) -> usize {
        (self.0 >> (64 - GUESSES.ilog2())) as usize
    }
}

#[derive(Default)]
pub(crate) struct Memo {
    ruler: Ruler,
    /// From the hash of a stack's reads to its id, below the position that it last had in `known`.
    ids: PageMap,
    known: PageVec<Known>,
    shapes: Shapes,
    /// The position of the latest stack.
    previous: usize,
    /// For so many more calls, successors are fetched ahead.
    unsettled: u32,
    /// The stack that was last walked from each call, for when it is no successor. It may have been dropped.
    guesses: Option<PageBox<[Link; GUESSES]>>,
}

impl Memo {
    /// Says where the stack of the thread that now uses the memo begins, or 0 if that is unknown.
    pub fn set_top(&mut self, top: u64) {
        if self.ruler.set_top(top) {
            self.drop_shapes();
        }
    }

    /// The id of the stack whose first return address, `value`, is at `slot`, and whose Python frames
    /// have this hash.
    #[inline(always)]
    pub fn find(&mut self, slot: u64, value: u64, python: u64) -> Option<u32> {
        let (call, next) = (Call::new(slot, value), &mut self.known.get_mut(self.previous)?.next);
        let mut link = next[0];
        if !link.fits(call) {
            if !next[1].fits(call) {
                std::hint::cold_path();
                return self.guess(call, slot, python);
            }
            (link, next[1]) = (next[1], link);
            next[0] = link;
        }
        let hash = self.measure(link.shape(), slot, python)?.hash();
        if self.known.get(link.known())?.hash != hash {
            return self.look_up(call, hash);
        }
        Some(self.enter(link.known()))
    }

    #[inline(never)]
    fn guess(&mut self, call: Call, slot: u64, python: u64) -> Option<u32> {
        let guess = &self.guesses.as_ref()?[call.guess()];
        // What follows a new stack is mostly new too.
        if self.known[self.previous].next[0].0 == 0 {
            prefetch(guess);
            return None;
        }
        let link = Some(*guess).filter(|link| link.fits(call))?;
        self.fetch(link);
        let known = self.known.get(link.known())?;
        match self.measure(known.shape, slot, python)?.hash() {
            hash if hash == known.hash => Some(self.follow(call, link.known())),
            hash => self.look_up(call, hash),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, call: Call, hash: u64) -> Option<u32> {
        let position = (self.ids.get(hash)? >> 32) as usize;
        (self.known.get(position)?.hash == hash).then(|| self.follow(call, position))
    }

    #[inline(always)]
    fn measure(&self, shape: u32, slot: u64, python: u64) -> Option<Measure> {
        // SAFETY: links and known stacks are dropped with their shapes, as is all when the top moves.
        unsafe { self.shapes.measure(shape, slot, self.ruler.depth(slot), python) }
    }

    /// Enters the stack at `position`, as the successor of the previous one.
    #[inline(always)]
    fn follow(&mut self, call: Call, position: usize) -> u32 {
        let link = Link::new(position, self.known[position].shape, call);
        if let Some(Known { next, .. }) = self.known.get_mut(self.previous) {
            *next = [link, next[usize::from(next[0].fits(call))]];
        }
        self.enter(position)
    }

    /// Makes the stack at `position` the previous one, and gives its id.
    #[inline(always)]
    fn enter(&mut self, position: usize) -> u32 {
        let known = &self.known[position];
        self.previous = position;
        if self.unsettled > 0 {
            self.unsettled -= 1;
            known.next.iter().for_each(|&link| self.fetch(link));
        }
        known.id
    }

    #[inline(always)]
    fn fetch(&self, link: Link) {
        prefetch(self.known.as_ptr().wrapping_add(link.known()));
        self.shapes.fetch(link.shape());
    }

    /// The id of the stack that a walk has just read, from the root. A new one gets `unused`.
    /// So many `reads` are `unchanged` since the last call.
    #[inline(always)]
    pub fn learn(&mut self, reads: &[Read], unchanged: usize, python: u64, unused: u32) -> u32 {
        let Some(measure) = self.ruler.measure(reads, unchanged, python) else {
            let words = reads.iter().map(|read| read.value ^ read.slot.rotate_left(32));
            return self.id_of(words.fold(python, mix), unused);
        };
        if self.shapes.bytes() + size_of_val(&*self.known) >= MOST_BYTES {
            self.drop_shapes();
        }
        let (hash, innermost) = (measure.hash(), reads[reads.len() - 1]);
        let call = Call::new(innermost.slot, innermost.value);
        // A new stack is compared with the guess, which can come while the id does.
        self.guesses.iter().for_each(|guesses| self.fetch(guesses[call.guess()]));
        let Some(entry) = self.ids.entry(hash, unused.into()) else { return unused };
        let (id, mut position) = (*entry as u32, (*entry >> 32) as usize);
        if self.known.get(position).is_none_or(|known| known.hash != hash) {
            position = self.known.len();
            *entry = (position as u64) << 32 | u64::from(id);
        }
        self.remember(reads, call, measure, id, position);
        id
    }

    /// Guesses the stack of `reads` from now on. It is at `position`, or is to be added there.
    fn remember(
        &mut self,
        reads: &[Read],
        call: Call,
        measure: Measure,
        id: u32,
        position: usize,
    ) -> Option<()> {
        if self.guesses.is_none() {
            // SAFETY: it holds only integers.
            self.guesses = unsafe { PageBox::zeroed() };
        }
        let guess = &mut self.guesses.as_mut()?[call.guess()];
        if position == self.known.len() {
            let links = self.known.get(self.previous).into_iter().flat_map(|known| known.next);
            let like = links.chain([*guess]).filter(|link| link.fits(call));
            let shape = (like.filter_map(|link| Some(self.known.get(link.known())?.shape)))
                .find(|&shape| self.shapes.signature(shape) == Some(measure.signature))
                .or_else(|| self.shapes.add(measure.signature, reads))?;
            self.known.push(Known { hash: measure.hash(), id, shape, next: Default::default() })?;
        }
        *guess = Link::new(position, self.known[position].shape, call);
        self.unsettled = CALLS_TO_SETTLE;
        self.follow(call, position);
        Some(())
    }

    /// The id of a stack that has no shape, and so is only known by a `hash`.
    pub fn id_of(&mut self, hash: u64, unused: u32) -> u32 {
        self.ids.entry(hash, unused.into()).map_or(unused, |entry| *entry as u32)
    }

    pub fn is_full(&self) -> bool {
        self.ids.len() >= super::MOST_STACKS
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.drop_shapes();
    }

    fn drop_shapes(&mut self) {
        self.known.clear();
        self.shapes.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// A memo of made-up stacks, in which a return address is also the size of its callee's frame.
    struct Thread {
        memo: Memo,
        stack: Vec<u64>,
        ids: HashMap<(Vec<u64>, u64), u32>,
        walks: usize,
    }

    impl Thread {
        fn new() -> Self {
            let mut thread =
                Self { memo: Memo::default(), stack: Vec::new(), ids: HashMap::new(), walks: 0 };
            thread.move_stack();
            thread
        }

        fn move_stack(&mut self) {
            self.stack = vec![0; 8192];
            self.memo.set_top(self.stack.as_ptr_range().end.addr() as u64);
        }

        /// Checks the id that the stack of `frames`, from the root, gets.
        fn call(&mut self, frames: &[u64], python: u64) {
            let mut index = self.stack.len() - 1;
            let reads = frames.iter().map(|&value| {
                self.stack[index] = value;
                let slot = (&raw const self.stack[index]).expose_provenance() as u64;
                index -= 1 + value as usize % 4;
                Read::of(slot, value)
            });
            let reads: Vec<_> = reads.collect();
            let (innermost, unused) = (reads[reads.len() - 1], self.ids.len() as u32 + 1);
            let id = self.memo.find(innermost.slot, innermost.value, python).unwrap_or_else(|| {
                self.walks += 1;
                self.memo.learn(&reads, 0, python, unused)
            });
            assert_eq!(id, *self.ids.entry((frames.into(), python)).or_insert(unused));
        }
    }

    fn below() -> impl FnMut(u64) -> u64 {
        let mut random = 1u64;
        move |bound| {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (random >> 33) % bound
        }
    }

    #[test]
    fn a_long_sequence_that_repeats_needs_no_walk() {
        let (mut thread, mut below) = (Thread::new(), below());
        let stacks: Vec<Vec<_>> =
            (0..20_000).map(|_| (0..20 + below(5)).map(|_| 1 + below(8)).collect()).collect();
        for _ in 0..2 {
            stacks.iter().for_each(|frames| thread.call(frames, 0));
        }
        // The step from the last stack to the first was new too.
        assert!(thread.walks <= stacks.len() + 1, "{} walks", thread.walks);
    }

    #[test]
    fn ids_agree_with_a_map_while_shapes_are_dropped_and_the_stack_moves() {
        let (mut thread, mut below) = (Thread::new(), below());
        let (mut drops, mut known) = (0, 0);
        for step in 0..300_000 {
            let depth = if step % 30 == 0 { 900 } else { 1 + below(4) };
            let frames: Vec<_> = (0..depth).map(|_| 1 + below(6)).collect();
            thread.call(&frames, below(2));
            drops += usize::from(thread.memo.known.len() < known);
            if step % 200_000 == 1000 {
                thread.move_stack();
            }
            known = thread.memo.known.len();
        }
        assert!(drops > 0 && thread.walks < 200_000, "{drops} drops, {} walks", thread.walks);
    }
}
