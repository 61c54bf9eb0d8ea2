//! The walk from a frame to its callers, reusing the part of the previous stack that still holds.
//!
//! A walk is a function of the words that it reads. So when it reaches a frame of the previous stack
//! and every word read from there to the root is unchanged, the rest is the same. Equal stack and
//! instruction pointers alone prove nothing: two callers with equal frames can lead to both.

use crate::Rule;
use crate::arch::{FP, IP, RETURN_SLOT, Registers, SP};
use crate::pages::PageVec;
use crate::rule::Kind;

/// The most words that a walk reads. A stack of 8 MiB cannot need more.
const MOST_READS: usize = 1 << 20;

/// The largest frame that is believed of code with no unwind table.
const MOST_GUESSED_BYTES: u64 = 64 << 10;

/// Memory of which only some parts can be read.
pub trait Memory {
    /// The word at an `address` that is a multiple of 8.
    fn word(&mut self, address: u64) -> Option<u64>;

    /// The words at some offsets in a structure, all below 256.
    #[inline(always)]
    fn fields<const N: usize>(&mut self, address: u64, offsets: [u64; N]) -> Option<[u64; N]> {
        let mut words = offsets;
        words.iter_mut().try_for_each(|word| {
            self.word(address.wrapping_add(*word)).map(|value| *word = value)
        })?;
        Some(words)
    }
}

/// How a frame came to call the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Its instruction pointer is a return address, just past the call.
    Called,
    /// A signal stopped it at its instruction pointer.
    Interrupted,
}

/// A thread's stack and its process's code.
pub trait Target: Memory {
    /// The rule for the code at `address`.
    fn rule(&mut self, address: u64) -> Rule;
    /// See [`Cfi::step`](crate::Cfi::step).
    fn step(&mut self, address: u64, registers: &mut Registers) -> Option<Step>;
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NativeFrame {
    /// An address inside the current instruction, which for a caller is its call.
    pub address: u64,
    /// The lowest address of the frame's part of the stack.
    pub sp: u64,
}

/// A word that a walk depended on.
#[derive(Clone, Copy)]
pub(crate) struct Read {
    pub slot: u64,
    pub value: u64,
    /// For a return address, where the caller's frame pointer is. Otherwise [`NOT_A_FRAME`].
    fp_slot: u64,
}

#[cfg(test)]
impl Read {
    pub fn of(slot: u64, value: u64) -> Self {
        Self { slot, value, fp_slot: NOT_A_FRAME }
    }
}

/// The `fp_slot` of a frame pointer that is in a register, or nowhere.
const IN_REGISTER: u64 = 0;
/// The `fp_slot` of a frame that a complex rule found, whose `slot` was not really read.
const COMPUTED: u64 = 1;
const NOT_A_FRAME: u64 = 2;

/// Where a walk stands.
#[derive(Clone, Copy)]
struct Cursor {
    address: u64,
    sp: u64,
    /// The frame pointer is read only if a rule needs it, since most code keeps other things there.
    fp_slot: u64,
}

enum Outcome {
    Complete,
    Truncated,
    /// The rest is the previous stack's first so many reads.
    Joined(usize),
    /// The complex rule at this stack pointer needs registers that simple rules do not restore.
    NeedsRegisters(u64),
}

/// Walks the stacks of one thread.
#[derive(Default)]
pub struct Walker {
    /// The latest stack's reads, from the root inwards.
    chain: PageVec<Read>,
    /// How many of those, from the root, are plain reads that can be checked again.
    checkable: usize,
    complete: bool,
    /// The reads of the walk in progress, from the leaf outwards.
    fresh: PageVec<Read>,
    /// How many of those, from the leaf, cannot be checked again.
    uncheckable: usize,
    lacked_registers: bool,
    /// How many reads, from the root, are as they were when frames and when reads were last taken.
    unchanged: usize,
    unchanged_reads: usize,
}

impl Walker {
    /// Walks from a thread that was stopped with these `registers`.
    pub fn walk(&mut self, target: &mut impl Target, registers: &Registers) {
        let mut exact_until = 0;
        loop {
            self.begin();
            let outcome = self
                .enter(registers, Step::Interrupted)
                .map(|cursor| self.run(target, cursor, Some(*registers), exact_until));
            match outcome.flatten().unwrap_or(Outcome::Truncated) {
                Outcome::NeedsRegisters(sp) if sp > exact_until => exact_until = sp,
                outcome => return self.finish(outcome),
            }
        }
    }

    /// Walks from the return address at `slot`, with the caller's frame pointer in the word below.
    #[inline]
    pub(crate) fn walk_from_return(&mut self, target: &mut impl Target, slot: u64, value: u64) {
        self.begin();
        let cursor =
            Cursor { address: value.wrapping_sub(1), sp: slot + RETURN_SLOT, fp_slot: slot - 8 };
        let first = self.fresh.push(Read { slot, value, fp_slot: cursor.fp_slot });
        let outcome = first.and_then(|()| self.run(target, cursor, None, 0));
        self.finish(outcome.unwrap_or(Outcome::Truncated));
    }

    /// The frames of the latest stack, from the outermost inwards.
    #[inline]
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = NativeFrame> {
        self.frames_from(0).map(|(_, frame)| frame)
    }

    /// Those from the `first` read on, each with the number of its read.
    #[inline]
    pub(crate) fn frames_from(
        &self,
        first: usize,
    ) -> impl DoubleEndedIterator<Item = (usize, NativeFrame)> {
        let reads = (first..self.chain.len()).zip(self.chain.get(first..).unwrap_or_default());
        reads.filter(|(_, read)| read.fp_slot != NOT_A_FRAME).map(|(number, read)| {
            let (address, sp) = (read.value.wrapping_sub(1), read.slot.wrapping_add(RETURN_SLOT));
            (number, NativeFrame { address, sp })
        })
    }

    /// How many reads, from the root, all walks since the last call have left as they were.
    pub(crate) fn take_unchanged(&mut self) -> usize {
        std::mem::replace(&mut self.unchanged, self.chain.len())
    }

    /// Whether the latest stack reached its outermost frame.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Forgets the previous stack, as is needed when code has been unloaded.
    pub fn forget(&mut self) {
        self.truncate(0);
        (self.checkable, self.complete) = (0, false);
    }

    /// Whether the latest walk stopped for want of registers that [`walk`](Self::walk) would have.
    pub(crate) fn lacked_registers(&self) -> bool {
        self.lacked_registers
    }

    /// Every word that decided the latest stack, from the root, unless a complex rule had a part.
    /// With them comes the count of those that are as this last gave them.
    pub(crate) fn take_reads(&mut self) -> Option<(&[Read], usize)> {
        (self.checkable == self.chain.len())
            .then(|| (&*self.chain, std::mem::replace(&mut self.unchanged_reads, self.checkable)))
    }

    #[inline(always)]
    fn truncate(&mut self, kept: usize) {
        self.chain.truncate(kept);
        self.unchanged = self.unchanged.min(kept);
        self.unchanged_reads = self.unchanged_reads.min(kept);
    }

    fn begin(&mut self) {
        self.fresh.clear();
        self.uncheckable = 0;
    }

    /// Adds the frame that `registers` describe.
    fn enter(&mut self, registers: &Registers, step: Step) -> Option<Cursor> {
        let (ip, sp) = (registers.get(IP)?, registers.get(SP)?);
        let address = ip.wrapping_sub((step == Step::Called).into());
        let (slot, value) = (sp.wrapping_sub(RETURN_SLOT), address.wrapping_add(1));
        self.fresh.push(Read { slot, value, fp_slot: COMPUTED })?;
        self.uncheckable = self.fresh.len();
        Some(Cursor { address, sp, fp_slot: IN_REGISTER })
    }

    /// Walks on from `at`. Frames below the stack pointer `exact_until` restore every register.
    #[inline(always)]
    fn run(
        &mut self,
        target: &mut impl Target,
        mut at: Cursor,
        mut registers: Option<Registers>,
        exact_until: u64,
    ) -> Option<Outcome> {
        let mut candidates = if self.complete { self.checkable } else { 0 };
        let mut guessed = false;
        while self.fresh.len() < MOST_READS {
            let rule = target.rule(at.address);
            if rule.is(Kind::Outermost) {
                return Some(Outcome::Complete);
            }
            if rule.is(Kind::Complex) || (at.sp < exact_until && !rule.is(Kind::Guess)) {
                match self.step_exactly(target, at, &mut registers) {
                    Some(next) => at = next,
                    None => return Some(Outcome::NeedsRegisters(at.sp)),
                }
                continue;
            }
            let mut base = at.sp;
            if !rule.is(Kind::FromSp) {
                base = self.frame_pointer(target, at, &registers)?;
                if rule.is(Kind::Guess) && base.wrapping_sub(at.sp) > MOST_GUESSED_BYTES {
                    // Runtimes with no unwind tables, such as Go's, end their chain with a zero.
                    return (guessed && base == 0).then_some(Outcome::Complete);
                }
            }
            guessed = rule.is(Kind::Guess);
            let mut cfa = base.wrapping_add(rule.offset());
            let mut saved_fp = cfa.wrapping_sub(rule.saved_fp());
            if rule.is(Kind::Realigned) {
                let slot = base.wrapping_sub(rule.offset());
                (cfa, saved_fp) = (target.word(slot)?, base);
                self.fresh.push(Read { slot, value: cfa, fp_slot: NOT_A_FRAME })?;
            }
            let slot = cfa.wrapping_sub(RETURN_SLOT);
            if cfa <= at.sp {
                return None;
            }
            // In an epilogue the slot is already below the stack pointer, and the register restored.
            let fp_slot = if (at.sp..cfa).contains(&saved_fp) { saved_fp } else { at.fp_slot };
            let value = target.word(slot)?;
            if value == 0 {
                self.fresh.push(Read { slot, value, fp_slot: NOT_A_FRAME })?;
                return (!guessed).then_some(Outcome::Complete);
            }
            let read = Read { slot, value, fp_slot };
            if self.joins(target, read, &mut candidates) {
                return Some(Outcome::Joined(candidates));
            }
            self.fresh.push(read)?;
            at = Cursor { address: value - 1, sp: cfa, fp_slot };
        }
        None
    }

    #[inline(always)]
    fn frame_pointer(
        &mut self,
        memory: &mut impl Memory,
        at: Cursor,
        registers: &Option<Registers>,
    ) -> Option<u64> {
        if at.fp_slot == IN_REGISTER {
            self.uncheckable = self.fresh.len();
            return registers.as_ref()?.get(FP);
        }
        let value = memory.word(at.fp_slot)?;
        self.fresh.push(Read { slot: at.fp_slot, value, fp_slot: NOT_A_FRAME })?;
        Some(value)
    }

    /// Whether `read` is one of the first `candidates` reads of the previous stack and all those
    /// before it still hold. Leaves `candidates` just past it, or past what may yet match.
    #[inline(always)]
    fn joins(&self, memory: &mut impl Memory, read: Read, candidates: &mut usize) -> bool {
        while let Some((old, outer)) = self.chain[..*candidates].split_last() {
            if old.fp_slot != NOT_A_FRAME && old.slot >= read.slot {
                if (old.slot, old.value, old.fp_slot) != (read.slot, read.value, read.fp_slot) {
                    return false;
                }
                // Checking outwards reads just what a walk would, and so never a stack that is gone.
                match outer.iter().rposition(|old| memory.word(old.slot) != Some(old.value)) {
                    Some(changed) => *candidates = changed,
                    None => return true,
                }
                return false;
            }
            *candidates -= 1;
        }
        false
    }

    #[cold]
    fn step_exactly(
        &mut self,
        target: &mut impl Target,
        at: Cursor,
        known: &mut Option<Registers>,
    ) -> Option<Cursor> {
        let is_current = |registers: &Registers| registers.get(SP) == Some(at.sp);
        let mut registers = known.filter(is_current).unwrap_or_else(|| {
            let mut registers = Registers::at(at.address.wrapping_add(1), at.sp);
            let saved = (at.fp_slot != IN_REGISTER).then(|| target.word(at.fp_slot));
            registers.set(FP, saved.unwrap_or_else(|| known.as_ref()?.get(FP)));
            registers
        });
        self.uncheckable = self.fresh.len();
        let step = target.step(at.address, &mut registers)?;
        if registers.get(SP) == Some(at.sp) && registers.get(IP) == Some(at.address.wrapping_add(1))
        {
            return None;
        }
        self.enter(known.insert(registers), step)
    }

    #[inline]
    fn finish(&mut self, outcome: Outcome) {
        let kept = if let Outcome::Joined(kept) = outcome { kept } else { 0 };
        self.truncate(kept);
        let stored = self.chain.extend(self.fresh.iter().rev().copied()).is_some();
        self.checkable = self.chain.len().saturating_sub(self.uncheckable);
        self.complete = stored && matches!(outcome, Outcome::Complete | Outcome::Joined(_));
        self.lacked_registers = matches!(outcome, Outcome::NeedsRegisters(_));
    }
}
