//! What an agent says. Both ends come from one build, so none of this is a stable format.
//!
//! Ids belong to the process that sends them, except for stack ids, which belong to their stream.

use std::borrow::Cow;

use emberline_capture::{Launch, PoolKind, Shader, SpanKind, Time, Unit};
use serde::{Deserialize, Serialize};

use crate::Trigger;

/// One process between its start or `fork` and its end or `exec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageId(pub u32);

/// A kind of memory, and for GPU memory the process's id of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolTag(pub(crate) u16);

impl PoolTag {
    /// The heap.
    pub const HEAP: Self = Self::new(PoolKind::Heap, 0);
    /// Anonymous mappings.
    pub const MMAP: Self = Self::new(PoolKind::Mmap, 0);

    /// The pool of `kind` on `device`, which is below 1,024.
    pub const fn new(kind: PoolKind, device: u32) -> Self {
        Self((device as u16 & 0x3ff) << 2 | kind as u16)
    }

    /// Its kind.
    #[inline]
    pub fn kind(self) -> PoolKind {
        PoolKind::ALL[usize::from(self.0 & 3)]
    }

    /// Its device.
    pub fn device(self) -> u32 {
        u32::from(self.0 >> 2)
    }
}

/// What a [`MemoryCall`] does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// `size` bytes were obtained at `address`. Address 0 is a refusal.
    Allocate,
    /// The block at `address` is about to be released; for a mapping, `size` bytes from there.
    Release,
    /// The block at `address` is about to be resized, so another thread may soon obtain its address.
    MoveFrom,
    /// That block now has `size` bytes at `address`. Address 0 is a refusal, or with size 0 a release.
    MoveTo,
}

/// One step of a call that obtains or releases memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryCall {
    /// What happened.
    pub step: Step,
    /// To which memory.
    pub pool: PoolTag,
    /// The caller's stack, or 0 outside a recording window.
    pub stack: u32,
    /// The block.
    pub address: u64,
    /// Its size.
    pub size: u64,
}

/// A stack that some stream has defined. The default is no stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackRef {
    /// The stream's id.
    pub stream: u32,
    /// The stack's id there.
    pub stack: u32,
}

/// Who asked for some work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The thread.
    pub tid: u32,
    /// Its stack.
    pub stack: StackRef,
    /// The stack of a thread that waits for this one, and so stands for its callers.
    pub on_behalf_of: StackRef,
    /// The [`Message::Path`] of the CPU ranges that were open, or 0.
    pub ranges: u32,
}

/// Something that took time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// When it began.
    pub start: Time,
    /// When it ended.
    pub end: Time,
    /// Its [`Message::Path`].
    pub path: u32,
    /// Who asked for it.
    pub origin: Origin,
    /// See [`Span::nested`](emberline_capture::Span::nested).
    pub nested: u64,
    /// See [`Span::issued`](emberline_capture::Span::issued).
    pub issued: Time,
    /// See [`Span::amount`](emberline_capture::Span::amount).
    pub amount: u64,
}

/// What a counter counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    /// Its [`Message::Counter`].
    pub counter: u32,
    /// How much.
    pub value: f64,
    /// See [`Measurement::nested`](emberline_capture::Measurement::nested).
    pub nested: f64,
}

/// Where a [`Work`] ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// On a [`Message::Queue`].
    Queue(u32),
    /// On its origin's thread.
    Thread,
    /// It is a frame of this swapchain.
    Swapchain(u32),
}

/// Something that the agent knows it has missed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Loss {
    /// The vendor's tracing dropped records.
    DroppedGpuRecords,
    /// Timestamps were zero or reversed.
    InvalidTimestamps,
    /// Work ran with no way to time it.
    UntimedGpuWork,
    /// Work could have no exact counters.
    UncountedGpuWork,
}

impl Loss {
    /// Its name in a capture.
    pub fn name(self) -> &'static str {
        match self {
            Self::DroppedGpuRecords => "dropped-gpu-records",
            Self::InvalidTimestamps => "invalid-timestamps",
            Self::UntimedGpuWork => "untimed-gpu-work",
            Self::UncountedGpuWork => "uncounted-gpu-work",
        }
    }
}

/// Everything but memory calls and stacks, which have records of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum Message<'a> {
    /// The first words of an image. `pid` is as the recorder's `/proc` numbers it.
    Hello { pid: u32, name: &'a [u8], rank: Option<u32>, is_fork: bool },
    /// The stream now belongs to this thread.
    Thread { tid: u32 },
    /// Code lies at `start..end`, `bias` above the addresses in the file at `path`.
    Module { start: u64, end: u64, bias: u64, path: &'a [u8], build_id: &'a [u8] },
    /// Python frames name a function by this id.
    Code { id: u32, function: &'a str, file: &'a str },
    /// The process is Python 3.`minor`, with `_PyRuntime` and `PyCode_Type` at these addresses.
    Python { minor: u32, runtime: u64, code_type: u64 },
    /// The thread has used `cpu_time` in all, and is at the stack that the stream defined last.
    Sample { cpu_time: u64, trigger: Trigger },
    /// A thread that began in the function at `stack` is ending, having used `cpu_time` in all.
    ThreadEnd { stack: u32, cpu_time: u64, name: &'a [u8] },
    /// The GPU allocations of this stream are from now on made for that stack, which waits for them.
    OnBehalfOf(StackRef),
    /// A GPU, which is the same one for all processes that give the same `uuid`.
    Device { id: u32, name: &'a str, uuid: [u8; 16] },
    /// A queue or stream of a device. Sent again, it renames the queue.
    Queue { id: u32, device: u32, name: &'a str, clock_error: u64 },
    /// An operation, with a name that may be mangled, inside the ranges of path `parent` or 0.
    Path { id: u32, parent: u32, kind: SpanKind, name: Cow<'a, str>, launch: Option<Launch> },
    /// Finished work.
    Work { place: Place, work: Work },
    /// A counter that [`Message::Measured`] refers to.
    Counter { id: u32, device: u32, name: &'a str, unit: Unit, additive: bool },
    /// Exact values for the work on this path, from this origin, that began at `start`.
    Measured { path: u32, origin: Origin, start: Time, values: Vec<Value> },
    /// Work was handed to the GPU, or its results were sent or given up. What has not come back
    /// when the process ends is lost.
    Outstanding { change: i64 },
    /// Shader statistics.
    Shader(Shader),
    /// Missed data.
    Loss(Loss, u64),
    /// Something that the user should know.
    Note(&'a str),
}
