//! Where CPython keeps what we read, in each version on a 64-bit machine.

use crate::Memory;

/// How a thread's frames are linked, and tied to the C stack.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Chain {
    /// 3.10: every frame is a call of the evaluator, which links a `CFrame` on the C stack.
    CFramePerFrame,
    /// 3.11: a frame that has `is_entry` set is a call of the evaluator, with its `CFrame`.
    CFramePerEntry,
    /// From 3.12: each call of the evaluator links a frame of its own that lies on the C stack.
    EntryFrames,
}

/// Byte offsets of fields, named as in CPython's headers.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub chain: Chain,
    pub interpreters_head: u64,
    pub interpreter_next: u64,
    pub threads_head: u64,
    pub thread_next: u64,
    /// 0 where there is none.
    pub thread_cframe: u64,
    pub cframe_previous: u64,
    /// In the thread state; in 3.11 and 3.12, in its `CFrame`.
    pub current_frame: u64,
    pub frame_is_in_cframe: bool,
    pub frame_previous: u64,
    pub frame_code: u64,
    /// `f_lasti` in 3.10, then a pointer to the instruction.
    pub frame_instruction: u64,
    /// `is_entry` in 3.11, then `owner`.
    pub frame_entry_mark: u64,
    pub code_name: u64,
    pub code_filename: u64,
    pub code_linetable: u64,
    pub code_first_line: u64,
    /// `co_code_adaptive`, or 0 in 3.10.
    pub code_instructions: u64,
    pub ascii_object_size: u64,
}

/// The least `owner` of a frame that belongs to the evaluator rather than to a function.
pub(super) const OWNED_BY_EVALUATOR: u8 = 3;
pub(super) const OBJECT_TYPE: u64 = 8;
/// `ob_size` of bytes, and `length` of a string.
pub(super) const OBJECT_LENGTH: u64 = 16;
pub(super) const BYTES_DATA: u64 = 32;
pub(super) const STRING_STATE: u64 = 32;
/// `_co_firsttraceable` lies this far before `co_code_adaptive`.
pub(super) const FIRST_TRACEABLE_BEFORE_INSTRUCTIONS: u64 = 16;

const V3_10: Layout = Layout {
    chain: Chain::CFramePerFrame,
    interpreters_head: 32,
    interpreter_next: 0,
    threads_head: 8,
    thread_next: 8,
    thread_cframe: 48,
    cframe_previous: 8,
    current_frame: 24,
    frame_is_in_cframe: false,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_entry_mark: 0,
    code_name: 112,
    code_filename: 104,
    code_linetable: 120,
    code_first_line: 40,
    code_instructions: 0,
    ascii_object_size: 48,
};

const V3_11: Layout = Layout {
    chain: Chain::CFramePerEntry,
    interpreters_head: 40,
    threads_head: 16,
    thread_cframe: 56,
    cframe_previous: 16,
    current_frame: 8,
    frame_is_in_cframe: true,
    frame_previous: 48,
    frame_instruction: 56,
    frame_entry_mark: 68,
    code_name: 120,
    code_filename: 112,
    code_linetable: 136,
    code_first_line: 72,
    code_instructions: 184,
    ..V3_10
};

const V3_12: Layout = Layout {
    chain: Chain::EntryFrames,
    threads_head: 72,
    current_frame: 0,
    frame_previous: 8,
    frame_code: 0,
    frame_entry_mark: 70,
    code_first_line: 68,
    code_instructions: 192,
    ascii_object_size: 40,
    ..V3_11
};

/// Where `_Py_DebugOffsets` has its parts for threads, frames, code objects and strings, counted
/// to the first field of each that we read.
struct Published {
    thread: u64,
    frame: u64,
    code: u64,
    ascii_object_size: u64,
}

impl Layout {
    /// The layout of CPython 3.`minor`, whose `_PyRuntime` is at `runtime`.
    pub fn of(minor: u32, runtime: u64, memory: &mut impl Memory) -> Option<Self> {
        let at = match minor {
            10 => return Some(V3_10),
            11 => return Some(V3_11),
            12 => return Some(V3_12),
            13 => Published { thread: 168, frame: 232, code: 280, ascii_object_size: 560 },
            14 => Published { thread: 192, frame: 256, code: 320, ascii_object_size: 640 },
            _ => return None,
        };
        let mut published = |offset| memory.word(runtime + offset);
        let is_free_threaded = published(16)? != 0;
        if published(0)?.to_le_bytes() != *b"xdebugpy" || is_free_threaded {
            return None;
        }
        let mut field = |offset| published(offset).filter(|&value| value < 1 << 20);
        Some(Self {
            chain: Chain::EntryFrames,
            interpreters_head: field(40)?,
            interpreter_next: field(64)?,
            threads_head: field(72)?,
            thread_next: field(at.thread)?,
            thread_cframe: 0,
            cframe_previous: 0,
            current_frame: field(at.thread + 16)?,
            frame_is_in_cframe: false,
            frame_previous: field(at.frame)?,
            frame_code: field(at.frame + 8)?,
            frame_instruction: field(at.frame + 16)?,
            frame_entry_mark: field(at.frame + 32)?,
            code_filename: field(at.code)?,
            code_name: field(at.code + 8)?,
            code_linetable: field(at.code + 24)?,
            code_first_line: field(at.code + 32)?,
            code_instructions: field(at.code + 64)?,
            ascii_object_size: field(at.ascii_object_size)?,
        })
    }
}
