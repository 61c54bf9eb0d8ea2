//! Cuts the data into records, unpacks the compressed ones, and puts all in order of time.
//!
//! perf empties each CPU's ring in turn, and then writes a mark. A record after a mark is never
//! older than the newest record before the previous mark, so everything up to there can go.

use std::io::{self, Read};
use std::ops::Range;
use std::rc::Rc;

use emberline_capture::Time;
use zstd::stream::raw::{Decoder, Operation};

use super::description::TRACING_DATA;
use super::samples::Samples;
use crate::record::Fields;

/// Kinds from here on are written by perf, not by the kernel.
const FIRST_OF_PERF: u32 = 64;
const FINISHED_ROUND: u32 = 68;
const AUXILIARY_TRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_2: u32 = 83;
/// No kind is near this, so a header that has one is not a header.
const IMPOSSIBLE_KIND: u32 = 256;

const HEADER_BYTES: usize = 8;
const CHUNK_BYTES: usize = 256 << 10;
/// With so much waiting for a mark, the older half goes anyway.
const MOST_WAITING_BYTES: usize = 512 << 20;

/// The latest part of a stream of records.
#[derive(Default)]
struct Window {
    chunk: Rc<Vec<u8>>,
    unread: Range<usize>,
}

struct Waiting {
    time: Time,
    event: usize,
    chunk: Rc<Vec<u8>>,
    bytes: Range<usize>,
}

struct Queue<'a> {
    samples: &'a mut Samples,
    waiting: Vec<Waiting>,
    /// Chunks that records may still point into, the oldest first.
    chunks: std::collections::VecDeque<Rc<Vec<u8>>>,
    newest: Time,
    newest_at_mark: Time,
}

enum Next {
    Record(u32, Range<usize>),
    NeedsMore,
    Damaged,
}

impl Window {
    #[inline]
    fn next(&mut self) -> Next {
        let mut fields = Fields(&self.chunk[self.unread.clone()]);
        let (Some(kind), Some(misc_and_size)) = (fields.u32(), fields.u32()) else {
            return Next::NeedsMore;
        };
        let (start, size) = (self.unread.start, (misc_and_size >> 16) as usize);
        if size < HEADER_BYTES || kind == 0 || kind >= IMPOSSIBLE_KIND {
            Next::Damaged
        } else if size > self.unread.len() {
            Next::NeedsMore
        } else {
            self.unread.start += size;
            Next::Record(kind, start..start + size)
        }
    }

    /// Has `fill` add to the unread bytes, and tells how many it added.
    fn extend(
        &mut self,
        queue: &mut Queue,
        fill: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let (mut chunk, kept) = (queue.free_chunk(), self.unread.len());
        chunk[..kept].copy_from_slice(&self.chunk[self.unread.clone()]);
        let added = fill(&mut chunk[kept..])?;
        (self.chunk, self.unread) = (Rc::new(chunk), 0..kept + added);
        queue.chunks.push_back(self.chunk.clone());
        Ok(added)
    }

    /// Copies the `size` bytes that follow a record outside its stated size. Tells if all were there.
    fn trailer(&mut self, size: u64, rest: impl Read, to: &mut impl io::Write) -> io::Result<bool> {
        let copied = io::copy(&mut self.chunk[self.unread.clone()].chain(rest).take(size), to)?;
        self.unread.start += self.unread.len().min(copied as usize);
        Ok(copied == size)
    }
}

impl Queue<'_> {
    fn free_chunk(&mut self) -> Vec<u8> {
        if self.chunks.len() * CHUNK_BYTES > MOST_WAITING_BYTES {
            self.waiting.sort_by_key(|record| record.time);
            self.release(self.waiting.len().div_ceil(2));
            self.chunks.retain(|chunk| Rc::strong_count(chunk) > 1);
        }
        // Beside those that wait, each of the two windows holds one.
        let free = self.chunks.iter().take(3).position(|chunk| Rc::strong_count(chunk) == 1);
        let free = free.and_then(|index| Rc::into_inner(self.chunks.remove(index)?));
        free.unwrap_or_else(|| vec![0; CHUNK_BYTES])
    }

    #[inline]
    fn add(&mut self, kind: u32, chunk: &Rc<Vec<u8>>, bytes: Range<usize>) {
        let record = &chunk[bytes.clone()];
        if kind == FINISHED_ROUND {
            let until = std::mem::replace(&mut self.newest_at_mark, self.newest);
            self.waiting.sort_by_key(|record| record.time);
            self.release(self.waiting.partition_point(|record| record.time <= until));
        } else if kind >= FIRST_OF_PERF {
            let misc = u16::from_le_bytes([record[4], record[5]]);
            self.samples.description.record(kind, misc, &record[HEADER_BYTES..]);
        } else if let Some((event, time, can_wait)) = self.samples.place(record) {
            if can_wait {
                self.newest = self.newest.max(time);
                self.waiting.push(Waiting { time, event, chunk: chunk.clone(), bytes });
            } else {
                self.samples.add(event, time, record);
            }
        }
    }

    fn release(&mut self, count: usize) {
        for Waiting { time, event, chunk, bytes } in self.waiting.drain(..count) {
            self.samples.add(event, time, &chunk[bytes]);
        }
    }
}

/// All compressed records continue one zstd stream, in which a record may span two of them.
struct Unpacker {
    decoder: Decoder<'static>,
    window: Window,
}

impl Unpacker {
    /// Tells whether the bytes made sense.
    fn unpack(&mut self, mut packed: &[u8], queue: &mut Queue) -> bool {
        loop {
            let mut is_full = false;
            let added = self.window.extend(queue, |room| {
                let mut written = 0;
                loop {
                    let status = self.decoder.run_on_buffers(packed, &mut room[written..])?;
                    (packed, written) =
                        (&packed[status.bytes_read..], written + status.bytes_written);
                    is_full = written == room.len();
                    if is_full || packed.is_empty() {
                        return Ok(written);
                    }
                }
            });
            loop {
                match self.window.next() {
                    Next::Record(kind, bytes) => queue.add(kind, &self.window.chunk, bytes),
                    Next::NeedsMore => break,
                    Next::Damaged => return false,
                }
            }
            if added.is_err() || !is_full {
                return added.is_ok();
            }
        }
    }
}

/// Gives `samples` the records of `data`. Tells whether they went on to its very end.
pub(super) fn read(mut data: impl Read, samples: &mut Samples) -> io::Result<bool> {
    let (waiting, chunks) = Default::default();
    let mut queue = Queue { samples, waiting, chunks, newest: 0, newest_at_mark: 0 };
    let mut window = Window::default();
    let mut unpacker = Unpacker { decoder: Decoder::new()?, window: Window::default() };
    let is_whole = loop {
        let (kind, bytes) = match window.next() {
            Next::Record(kind, bytes) => (kind, bytes),
            Next::NeedsMore if window.extend(&mut queue, |room| data.read(room))? > 0 => continue,
            Next::NeedsMore => break window.unread.is_empty() && unpacker.window.unread.is_empty(),
            Next::Damaged => break false,
        };
        let mut body = Fields(&window.chunk[bytes.start + HEADER_BYTES..bytes.end]);
        let is_sound = match kind {
            COMPRESSED => unpacker.unpack(body.0, &mut queue),
            COMPRESSED_2 => {
                let packed = body.u64().and_then(|size| body.bytes(size));
                packed.is_some_and(|packed| unpacker.unpack(packed, &mut queue))
            }
            AUXILIARY_TRACE => {
                queue.samples.has_hardware_trace = true;
                let size = body.u64().unwrap_or(u64::MAX);
                window.trailer(size, &mut data, &mut io::sink())?
            }
            TRACING_DATA => {
                let (size, mut trailer) = (body.u32().unwrap_or(0).into(), Vec::new());
                let is_sound = size <= super::MOST_SECTION_BYTES
                    && window.trailer(size, &mut data, &mut trailer)?;
                queue.samples.description.record(kind, 0, &trailer);
                is_sound
            }
            _ => {
                queue.add(kind, &window.chunk, bytes);
                true
            }
        };
        if !is_sound {
            break false;
        }
    };
    queue.waiting.sort_by_key(|record| record.time);
    queue.release(queue.waiting.len());
    Ok(is_whole)
}
