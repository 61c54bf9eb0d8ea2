//! The few words that tell whether a frame of our own process is still the same.

use super::Interpreter;
use super::layout::{Chain, OWNED_BY_EVALUATOR};
use crate::Memory;
use crate::arch::peek_above;

/// One frame as it was seen.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub frame: u64,
    pub previous: u64,
    code: u64,
    position: u64,
}

impl Interpreter {
    /// The frame at `frame`, if it can be read, and a number that is equal for the same instruction of
    /// the same code. A later code object at the same address gives another.
    #[inline(always)]
    pub(crate) fn link(&self, frame: u64, memory: &mut impl Memory) -> Option<(Link, u64)> {
        let at = &self.layout;
        let offsets = [at.frame_previous, at.frame_code, at.frame_instruction, at.frame_entry_mark];
        let [previous, code, position, mark] =
            memory.fields(frame, offsets).filter(|_| frame.is_multiple_of(8))?;
        let is_entry = at.chain == Chain::EntryFrames
            && (mark >> (at.frame_entry_mark % 8 * 8)) as u8 >= OWNED_BY_EVALUATOR;
        let [name, file, lines] = match is_entry {
            true => [0; 3],
            false => memory.fields(code, [at.code_name, at.code_filename, at.code_linetable])?,
        };
        let identity = name ^ file.rotate_left(21) ^ lines.rotate_left(42);
        let summary = identity.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(position);
        Some((Link { frame, previous, code, position }, summary))
    }

    /// Whether the frame is as `link` has it, provided that no code object has been freed since.
    ///
    /// # Safety
    /// The frame is in this process, and still mapped.
    #[inline(always)]
    pub(crate) unsafe fn holds(&self, link: &Link) -> bool {
        let at = &self.layout;
        // SAFETY: these are the words that `link` read.
        let word = |offset: u64| unsafe { peek_above(link.frame, offset / 8 % 32) };
        (word(at.frame_instruction) ^ link.position)
            | (word(at.frame_previous) ^ link.previous)
            | (word(at.frame_code) ^ link.code)
            == 0
    }
}
