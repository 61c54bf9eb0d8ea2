//! The few words that tell whether a frame of our own process is still the same.

use super::Interpreter;
use super::layout::{Chain, OWNED_BY_EVALUATOR};
use crate::Memory;
use crate::arch::peek;

/// Stands in for the code of a frame that belongs to the evaluator.
static NO_CODE: [u64; 32] = [0; 32];

/// One frame as it was seen.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub frame: u64,
    pub previous: u64,
    code: u64,
    position: u64,
    /// Where the code's fields are, and what tells it from a later one at the same address.
    object: u64,
    identity: u64,
}

impl Link {
    /// Equal for the same instruction of the same code.
    #[inline(always)]
    pub fn summary(&self) -> u64 {
        self.identity.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(self.position)
    }
}

#[inline(always)]
fn identity([name, file, lines]: [u64; 3]) -> u64 {
    name ^ file.rotate_left(21) ^ lines.rotate_left(42)
}

impl Interpreter {
    /// The frame at `frame`, if it can be read.
    #[inline(always)]
    pub(crate) fn link(&self, frame: u64, memory: &mut impl Memory) -> Option<Link> {
        let at = &self.layout;
        let offsets = [at.frame_previous, at.frame_code, at.frame_instruction, at.frame_entry_mark];
        let [previous, code, position, mark] =
            memory.fields(frame, offsets).filter(|_| frame.is_multiple_of(8))?;
        let is_entry = at.chain == Chain::EntryFrames
            && (mark >> (at.frame_entry_mark % 8 * 8)) as u8 >= OWNED_BY_EVALUATOR;
        let object = if is_entry { NO_CODE.as_ptr().expose_provenance() as u64 } else { code & !7 };
        let identity = identity(memory.fields(object, self.code_fields())?);
        Some(Link { frame, previous, code, position, object, identity })
    }

    /// Whether the frame is as `link` has it.
    ///
    /// # Safety
    /// The frame is in this process, and still mapped.
    #[inline(always)]
    pub(crate) unsafe fn holds(&self, link: &Link) -> bool {
        let at = &self.layout;
        // SAFETY: these are the words that `link` read, and a frame keeps its code alive.
        let word = |object: u64, offset: u64| unsafe { peek(object.wrapping_add(offset & 248)) };
        word(link.frame, at.frame_instruction) == link.position
            && word(link.frame, at.frame_previous) == link.previous
            && word(link.frame, at.frame_code) == link.code
            && identity(self.code_fields().map(|offset| word(link.object, offset))) == link.identity
    }

    #[inline(always)]
    fn code_fields(&self) -> [u64; 3] {
        [self.layout.code_name, self.layout.code_filename, self.layout.code_linetable]
    }
}
