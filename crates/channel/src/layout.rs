//! The shared memory, as 64-bit words.
//!
//! ```text
//! region   | control words | bitmap: one bit a chunk, set while in use | chunk 0 | chunk 1 | ...
//!
//! chunk    | stream << 32 | sequence    written last on claiming; 0 while the chunk is free
//!          | image                      the process that writes
//!          | CLOSED | words published   advanced after each record
//!          | record | record | ...
//!
//! record   | argument << 32 | detail << 20 | words << 8 | kind
//!          | ticks
//!          | payload ...
//!
//! brief    | stack << 32 | size << 8 | kind    a heap call,
//!          | ticks << 48 | address             so long after the stream's previous call
//! ```
//!
//! A sender claims the lowest free chunk, so that few pages are ever touched, and closes it when it
//! is full. The receiver frees a closed chunk when it has read it, and an open one when its process
//! has ended. The program can overwrite any of this, so the receiver trusts none of it.

#[cfg(loom)]
pub(crate) use loom::sync::atomic::AtomicU64 as Word;
#[cfg(not(loom))]
pub(crate) use std::sync::atomic::AtomicU64 as Word;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::{ImageId, MemoryCall, PoolTag, Step, Ticks};

/// The control words.
#[derive(Clone, Copy)]
pub(crate) enum Control {
    /// Nonzero once the recorder has stopped reading.
    Closed,
    /// Nonzero outside a recording window.
    Paused,
    /// Streams refused because there were too many.
    Refused,
    /// Streams that may hold a chunk.
    OpenStreams,
    /// The last stream or image id given out.
    LastId,
    /// Nonzero once `--max-kernels` has been reached.
    EnoughKernels,
    /// Nonzero once CPU samples are to be [thinned](crate::THINNING).
    Thinned,
    /// The one stream that has asked for a stamp since they expired; or 0, or [`SEVERAL`].
    Stamper,
}

const CONTROL_WORDS: usize = 8;
pub(crate) const SEVERAL: u64 = u64::MAX;

pub(crate) const OWNER: usize = 0;
pub(crate) const IMAGE: usize = 1;
pub(crate) const PUBLISHED: usize = 2;
pub(crate) const FIRST_RECORD: usize = 3;
pub(crate) const CLOSED: u64 = 1 << 63;

/// The kinds of record.
pub(crate) mod kind {
    /// A memory call. Its [`Step`](crate::Step) is added, which makes this and the next three.
    pub const CALL: u8 = 1;
    /// Frames of a stack. Detail 1 marks the last piece.
    pub const FRAMES: u8 = 5;
    /// Bytes of a message. Detail 1 marks the last piece.
    pub const MESSAGE: u8 = 6;
    /// One more piece of GPU work is outstanding.
    pub const LAUNCH: u8 = 7;
    /// A brief record. Its step is added likewise.
    pub const BRIEF: u8 = 8;
}

/// The steps, in the order in which they are added to a kind.
pub(crate) const STEPS: [Step; 4] = [Step::Allocate, Step::Release, Step::MoveFrom, Step::MoveTo];
/// Those of a brief record's address.
const ADDRESS_BITS: u32 = 48;

/// A record's first word.
#[derive(Clone, Copy)]
pub(crate) struct Head(pub u64);

impl Head {
    #[inline]
    pub fn new(kind: u8, words: usize, detail: u16, argument: u32) -> Self {
        let low = u64::from(detail & 0xfff) << 20 | (words as u64) << 8 | u64::from(kind);
        Self(u64::from(argument) << 32 | low)
    }

    /// The brief record of a `call` that came so many `ticks` after the previous, if it fits into one.
    #[inline(always)]
    pub fn brief(call: MemoryCall, ticks: u64) -> Option<[u64; 2]> {
        let excess = call.size >> 24 | call.address >> ADDRESS_BITS | ticks >> (64 - ADDRESS_BITS);
        let kind = u64::from(kind::BRIEF + call.step as u8);
        let head = u64::from(call.stack) << 32 | call.size << 8 | kind;
        (call.pool == PoolTag::HEAP && excess == 0)
            .then_some([head, ticks << ADDRESS_BITS | call.address])
    }

    #[inline(always)]
    pub fn is_brief(self) -> bool {
        self.kind() & !3 == kind::BRIEF
    }

    /// The time of a record with this `second` word, whose stream last made a call at `call_time`.
    #[inline(always)]
    pub fn time(self, second: u64, call_time: Ticks) -> Ticks {
        Ticks(if self.is_brief() {
            call_time.0.wrapping_add(second >> ADDRESS_BITS)
        } else {
            second
        })
    }

    /// The call of a brief record.
    #[inline(always)]
    pub fn call(self, second: u64) -> MemoryCall {
        // Unlike an index into `STEPS`, this needs no load.
        let step = match self.kind() & 3 {
            0 => STEPS[0],
            1 => STEPS[1],
            2 => STEPS[2],
            _ => STEPS[3],
        };
        let (address, size) = (second % (1 << ADDRESS_BITS), u64::from(self.0 as u32 >> 8));
        MemoryCall { step, pool: PoolTag::HEAP, stack: self.argument(), address, size }
    }

    #[inline]
    pub fn kind(self) -> u8 {
        self.0 as u8
    }

    #[inline]
    pub fn words(self) -> usize {
        (self.0 >> 8) as usize & 0xfff
    }

    #[inline]
    pub fn detail(self) -> u16 {
        (self.0 >> 20) as u16 & 0xfff
    }

    #[inline]
    pub fn argument(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// One side's view of the shared memory.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    control: &'a [Word],
    pub(crate) bitmap: &'a [Word],
    chunk_area: &'a [Word],
    pub(crate) chunks: usize,
    pub(crate) chunk_words: usize,
    /// Tells a waiting sender whether there is still a recorder to wait for.
    pub(crate) recorder_died: &'a (dyn Fn() -> bool + Sync),
}

impl<'a> Region<'a> {
    /// The words that a region of this shape needs.
    pub const fn words(chunks: usize, chunk_words: usize) -> usize {
        CONTROL_WORDS + chunks.div_ceil(64) + chunks * chunk_words
    }

    /// Lays a region over [`words`](Self::words) words that began as zeros.
    pub fn new(
        words: &'a [Word],
        chunks: usize,
        chunk_words: usize,
        recorder_died: &'a (dyn Fn() -> bool + Sync),
    ) -> Self {
        let (control, rest) = words.split_at(CONTROL_WORDS);
        let (bitmap, chunk_area) = rest.split_at(chunks.div_ceil(64));
        Self { control, bitmap, chunk_area, chunks, chunk_words, recorder_died }
    }

    /// Whether the recording is outside its windows.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.control(Control::Paused).load(Relaxed) != 0
    }

    /// Ends or begins a window, for every process.
    pub fn set_paused(&self, paused: bool) {
        self.control(Control::Paused).store(paused.into(), Relaxed);
    }

    /// Whether nothing more will be read.
    pub fn is_closed(&self) -> bool {
        self.control(Control::Closed).load(Relaxed) != 0 || (self.recorder_died)()
    }

    /// Tells senders that nothing more will be read.
    pub fn close(&self) {
        self.set_paused(true);
        self.control(Control::Closed).store(1, Relaxed);
    }

    /// A fresh id for a process.
    pub fn new_image(&self) -> ImageId {
        ImageId(self.new_id())
    }

    /// Whether no more kernels are wanted.
    #[inline]
    pub fn has_enough_kernels(&self) -> bool {
        self.control(Control::EnoughKernels).load(Relaxed) != 0
    }

    /// Says that no more kernels are wanted.
    pub fn set_enough_kernels(&self) {
        self.control(Control::EnoughKernels).store(1, Relaxed);
    }

    /// Whether CPU samples are to be [thinned](crate::THINNING).
    pub fn is_thinned(&self) -> bool {
        self.control(Control::Thinned).load(Relaxed) != 0
    }

    /// Says that they are, from now on.
    pub fn set_thinned(&self) {
        self.control(Control::Thinned).store(1, Relaxed);
    }

    /// Has every stream read the clock for its next [stamp](crate::Sender::stamp).
    pub fn expire_stamps(&self) {
        self.control(Control::Stamper).store(0, Relaxed);
    }

    /// How many threads could not send, because too many others did.
    pub fn refused_streams(&self) -> u64 {
        self.control(Control::Refused).load(Relaxed)
    }

    #[inline]
    pub(crate) fn control(&self, word: Control) -> &'a Word {
        &self.control[word as usize]
    }

    pub(crate) fn new_id(&self) -> u32 {
        self.control(Control::LastId).fetch_add(1, Relaxed).wrapping_add(1) as u32
    }

    pub(crate) fn chunk(&self, index: usize) -> &'a [Word] {
        &self.chunk_area[index * self.chunk_words..][..self.chunk_words]
    }

    /// Takes the lowest free chunk.
    pub(crate) fn claim(&self) -> Option<&'a [Word]> {
        for (position, word) in self.bitmap.iter().enumerate() {
            let mut used = word.load(Relaxed);
            while used != u64::MAX {
                let index = position * 64 + used.trailing_ones() as usize;
                if index >= self.chunks {
                    return None;
                }
                let bit = 1 << (index % 64);
                used = word.fetch_or(bit, Acquire);
                if used & bit == 0 {
                    return Some(self.chunk(index));
                }
            }
        }
        None
    }

    pub(crate) fn free(&self, index: usize) {
        self.chunk(index)[OWNER].store(0, Relaxed);
        self.bitmap[index / 64].fetch_and(!(1 << (index % 64)), Release);
    }
}
