//! Python frames, read from the interpreter's own structures in this process or another.
//!
//! Each call of the evaluator leaves a marker on the C stack. Its address tells which native frame
//! runs which Python frames, so the two interleave without any symbol of the interpreter.

mod layout;
mod lines;
mod link;

use layout::{Chain, Layout};
pub(crate) use link::Link;

use crate::Memory;
use crate::pages::mix;

/// The room that [`Interpreter::names`] needs. Longer names are cut.
pub const TEXT_BYTES: usize = 8192;
/// No walk goes further.
pub const MOST_FRAMES: usize = 1 << 20;
const MOST_THREADS: usize = 1 << 16;
const MOST_TABLE_BYTES: u64 = 1 << 24;

/// What identifies a CPython in its process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Runtime {
    /// The x of 3.x.
    pub minor: u32,
    /// The address of `_PyRuntime`.
    pub address: u64,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
}

/// A running Python function.
#[derive(Clone, Copy)]
pub struct PythonFrame {
    code: u64,
    /// Tells the code object from a later one at the same address.
    pub(crate) code_hash: u64,
    /// The index of the current instruction, which is -1 before the first.
    instruction: i64,
}

/// What a walk meets, from the innermost frame outwards.
#[derive(Clone, Copy)]
pub enum Item<F> {
    /// A frame.
    Frame(F),
    /// The native frame that holds this address runs the frames since the last such item.
    Entry(u64),
}

/// Reads the structures of one CPython.
#[derive(Clone, Copy)]
pub struct Interpreter {
    runtime: Runtime,
    layout: Layout,
}

impl PythonFrame {
    /// Equal for the same instruction of the same code.
    #[inline]
    pub fn hash(&self) -> u64 {
        mix(self.code_hash, self.instruction as u64)
    }
}

impl<F> Item<F> {
    /// The same item with its frame converted, unless that fails.
    pub fn try_map<T>(self, convert: impl FnOnce(F) -> Option<T>) -> Option<Item<T>> {
        match self {
            Self::Frame(frame) => convert(frame).map(Item::Frame),
            Self::Entry(address) => Some(Item::Entry(address)),
        }
    }
}

/// The value that begins at `address` and ends within its word, in the low bits.
#[inline(always)]
fn small(memory: &mut impl Memory, address: u64) -> Option<u64> {
    Some(memory.word(address & !7)? >> (address % 8 * 8))
}

#[inline(always)]
fn field(memory: &mut impl Memory, object: u64, offset: u64) -> Option<u64> {
    memory.word(object.wrapping_add(offset))
}

impl Interpreter {
    /// `None` if this version's structures are unknown.
    pub fn new(runtime: Runtime, memory: &mut impl Memory) -> Option<Self> {
        Some(Self { runtime, layout: Layout::of(runtime.minor, runtime.address, memory)? })
    }

    /// The thread states of all its interpreters.
    pub fn threads(&self, memory: &mut impl Memory) -> Vec<u64> {
        let mut list = |owner: u64, head: u64, next: u64| -> Vec<u64> {
            let first = field(memory, owner, head);
            let nodes = std::iter::successors(first, |&node| {
                (node != 0).then(|| field(memory, node, next))?
            });
            nodes.take_while(|&node| node != 0).take(MOST_THREADS).collect()
        };
        let at = &self.layout;
        let interpreters = list(self.runtime.address, at.interpreters_head, at.interpreter_next);
        let threads =
            interpreters.into_iter().flat_map(|one| list(one, at.threads_head, at.thread_next));
        threads.take(MOST_THREADS).collect()
    }

    /// Visits up to `most` frames of a thread state, as far as they can be read. Each item comes
    /// with the count of frames before its own.
    #[inline(always)]
    pub fn walk<M: Memory>(
        &self,
        thread: u64,
        most: usize,
        memory: &mut M,
        mut visit: impl FnMut(usize, Item<PythonFrame>, &mut M),
    ) -> Option<()> {
        let at = &self.layout;
        let (mut frame, mut cframe) = self.innermost(thread, memory)?;
        for index in 0..most {
            if frame == 0 {
                break;
            }
            let mark = small(memory, frame.wrapping_add(at.frame_entry_mark))? as u8;
            if at.chain == Chain::EntryFrames && mark >= layout::OWNED_BY_EVALUATOR {
                visit(index, Item::Entry(frame), memory);
            } else {
                visit(index, Item::Frame(self.frame(frame, memory)?), memory);
                if at.chain == Chain::CFramePerFrame
                    || (at.chain == Chain::CFramePerEntry && mark != 0)
                {
                    visit(index, Item::Entry(cframe), memory);
                    cframe = field(memory, cframe, at.cframe_previous).unwrap_or(cframe);
                }
            }
            frame = field(memory, frame, at.frame_previous)?;
        }
        Some(())
    }

    /// The innermost frame of a thread state, and its `CFrame` in the versions that have one.
    #[inline(always)]
    pub(crate) fn innermost(&self, thread: u64, memory: &mut impl Memory) -> Option<(u64, u64)> {
        let at = &self.layout;
        let cframe =
            if at.thread_cframe == 0 { 0 } else { field(memory, thread, at.thread_cframe)? };
        let holder = if at.frame_is_in_cframe { cframe } else { thread };
        Some((field(memory, holder, at.current_frame)?, cframe))
    }

    #[inline(always)]
    fn frame(&self, frame: u64, memory: &mut impl Memory) -> Option<PythonFrame> {
        let at = &self.layout;
        // From 3.14 the low bits say how the reference is counted.
        let code = field(memory, frame, at.frame_code)? & !3;
        let position = field(memory, frame, at.frame_instruction)?;
        let instruction = match at.code_instructions {
            0 => i64::from(position as i32),
            start => position.wrapping_sub(code.wrapping_add(start)) as i64 >> 1,
        };
        let name = field(memory, code, at.code_name)?.rotate_left(21);
        let file = field(memory, code, at.code_filename)?.rotate_left(42);
        let code_hash = mix(mix(code, name ^ file), field(memory, code, at.code_linetable)?);
        Some(PythonFrame { code, code_hash, instruction })
    }

    /// The frame's line. `None` for a frame that Python itself would not show.
    pub fn line(&self, frame: PythonFrame, memory: &mut impl Memory) -> Option<u32> {
        let (at, code) = (&self.layout, frame.code);
        if field(memory, code, layout::OBJECT_TYPE)? != self.runtime.code_type {
            return None;
        }
        if let Some(offset) =
            at.code_instructions.checked_sub(layout::FIRST_TRACEABLE_BEFORE_INSTRUCTIONS)
            && frame.instruction < i64::from(small(memory, code + offset)? as i32)
        {
            return None;
        }
        let first_line = i64::from(small(memory, code + at.code_first_line)? as i32);
        let table = field(memory, code, at.code_linetable)?;
        let length = field(memory, table, layout::OBJECT_LENGTH)?.min(MOST_TABLE_BYTES);
        let bytes = bytes(memory, table + layout::BYTES_DATA, length);
        let line = match (u64::try_from(frame.instruction), at.chain) {
            (Err(_), _) => first_line,
            (Ok(index), Chain::CFramePerFrame) => lines::line_3_10(bytes, first_line, index),
            (Ok(index), _) => lines::line_3_11(bytes, first_line, index),
        };
        Some(u32::try_from(line).unwrap_or(0))
    }

    /// The frame's function and file, written into [`TEXT_BYTES`] of `room`.
    pub fn names<'a>(
        &self,
        frame: PythonFrame,
        memory: &mut impl Memory,
        room: &'a mut [u8],
    ) -> Option<(&'a str, &'a str)> {
        let (first, second) = room.split_at_mut(room.len() / 4);
        let name = field(memory, frame.code, self.layout.code_name)?;
        let file = field(memory, frame.code, self.layout.code_filename)?;
        Some((self.string(name, memory, first)?, self.string(file, memory, second)?))
    }

    fn string<'a>(
        &self,
        object: u64,
        memory: &mut impl Memory,
        room: &'a mut [u8],
    ) -> Option<&'a str> {
        let state = field(memory, object, layout::STRING_STATE)?;
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        let ascii_size = self.layout.ascii_object_size;
        // The other header adds the UTF-8 form, and before 3.12 the length of a wide form.
        let other_size = ascii_size + if self.runtime.minor < 12 { 24 } else { 16 };
        let data = match (is_compact, is_ascii) {
            (true, true) => object + ascii_size,
            (true, false) => object + other_size,
            (false, _) => field(memory, object, other_size)?,
        };
        let length =
            field(memory, object, layout::OBJECT_LENGTH).filter(|_| matches!(width, 1 | 2 | 4))?;
        let mut used = 0;
        for index in 0..length.min(room.len() as u64) {
            let unit = small(memory, data.wrapping_add(index * width))? as u32
                & u32::MAX >> (32 - 8 * width);
            let character = char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER);
            let Some(place) = room.get_mut(used..used + character.len_utf8()) else { break };
            used += character.encode_utf8(place).len();
        }
        std::str::from_utf8(&room[..used]).ok()
    }
}

fn bytes(memory: &mut impl Memory, start: u64, length: u64) -> impl Iterator<Item = u8> {
    let words =
        (start..start.saturating_add(length)).step_by(8).map_while(|address| memory.word(address));
    words.flat_map(u64::to_le_bytes).take(length as usize)
}

/// Emits `native` frames, given from the outermost with their stack pointers, and after each the
/// Python frames that it runs. `python` is in the order of [`Interpreter::walk`].
///
/// If the outer native frames are missing, `gap` stands for them, and so runs their Python frames.
#[inline]
pub fn interleave<F: Copy>(
    gap: Option<F>,
    native: impl Iterator<Item = (u64, F)>,
    mut python: &[Item<F>],
    mut emit: impl FnMut(F),
) {
    let mut emit_python_above = |sp: u64, emit: &mut dyn FnMut(F)| {
        while let Some((&last, rest)) = python.split_last() {
            match last {
                Item::Entry(address) if address < sp => break,
                Item::Entry(_) => {}
                Item::Frame(frame) => emit(frame),
            }
            python = rest;
        }
    };
    let mut native = native.peekable();
    let gap = gap.map(|gap| (native.peek().map_or(0, |&(sp, _)| sp), gap));
    for (sp, frame) in gap.into_iter().chain(native) {
        emit(frame);
        emit_python_above(sp, &mut emit);
    }
    emit_python_above(0, &mut emit);
}
