//! The reading end: finds chunks, and merges their streams by time.
//!
//! A record is published before its effect can reach another thread (a release before the real
//! `free`, an allocation before `malloc` returns). So if the clock is read first and the chunks
//! afterwards, every cause of a record up to that time is visible, and no stream is waited for.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use foldhash::HashMap;

use crate::layout::{CLOSED, Control, FIRST_RECORD, Head, IMAGE, OWNER, PUBLISHED, Word, kind};
use crate::{Clock, ImageId, MemoryCall, Message, PoolTag, Region, Step, Ticks};

const MOST_MESSAGE_BYTES: usize = 16 << 20;

/// Takes the records. Streams are numbered densely, and a number is reused after its image ends.
pub trait Handler {
    /// A stream has appeared. `id` is its [`Sender::stream`](crate::Sender::stream).
    fn stream(&mut self, stream: usize, id: u32, image: ImageId);
    /// See [`Sender::memory`](crate::Sender::memory).
    fn memory(&mut self, stream: usize, time: Ticks, call: MemoryCall);
    /// See [`Sender::stack`](crate::Sender::stack). `id` comes with the definition's last piece.
    fn frames(&mut self, stream: usize, id: Option<u32>, keep: usize, frames: &[u64]);
    /// See [`Sender::message`](crate::Sender::message).
    fn message(&mut self, stream: usize, time: Ticks, message: Message);
    /// The last record of an ended image has been handled.
    fn ended(&mut self, image: ImageId);
}

struct Stream {
    id: u32,
    image: ImageId,
    /// Its chunks, by sequence number.
    chunks: BTreeSet<(u32, usize)>,
    /// The sequence number of the chunk being read.
    sequence: u32,
    /// The next word to read in it.
    position: usize,
    is_missing_chunk: bool,
    message: Vec<u8>,
}

/// Reads all streams of a region.
pub struct Receiver<'a> {
    region: Region<'a>,
    clock: Clock,
    known_chunks: Vec<u64>,
    streams: Vec<Option<Stream>>,
    by_id: HashMap<u32, usize>,
    unused_numbers: Vec<usize>,
    ended: Vec<ImageId>,
    frames: Vec<u64>,
    damaged: u64,
}

impl<'a> Receiver<'a> {
    /// Begins to read `region`, whose records are stamped by `clock`.
    pub fn new(region: Region<'a>, clock: Clock) -> Self {
        Self {
            region,
            clock,
            known_chunks: vec![0; region.bitmap.len()],
            streams: Vec::new(),
            by_id: HashMap::default(),
            unused_numbers: Vec::new(),
            ended: Vec::new(),
            frames: Vec::new(),
            damaged: 0,
        }
    }

    /// How many records made no sense, as when the program overwrites the region.
    pub fn damaged_records(&self) -> u64 {
        self.damaged
    }

    /// Says that `image` will write no more. [`Handler::ended`] follows its last record.
    pub fn end(&mut self, image: ImageId) {
        if !self.ended.contains(&image) {
            self.ended.push(image);
        }
    }

    /// Hands over, in order of time, every record up to `until`, which was read from the clock
    /// before this call.
    pub fn drain(&mut self, until: Ticks, handler: &mut impl Handler) {
        self.find_chunks(handler);
        // A chunk that is still missing now will never come: its header was overwritten.
        for stream in self.streams.iter_mut().flatten() {
            if std::mem::take(&mut stream.is_missing_chunk) {
                stream.sequence = stream.chunks.first().map_or(stream.sequence, |next| next.0);
            }
        }
        let mut due = BinaryHeap::new();
        let mut unread: HashMap<ImageId, usize> = self.ended.iter().map(|&id| (id, 0)).collect();
        for number in 0..self.streams.len() {
            if let Some(time) = self.read(number, None, handler) {
                due.push(Reverse((self.believable(time, until), number)));
                if let Some(streams) = self.image_of(number).and_then(|id| unread.get_mut(&id)) {
                    *streams += 1;
                }
            }
        }
        for (&image, _) in unread.iter().filter(|&(_, &streams)| streams == 0) {
            self.retire(image, handler);
        }
        while let Some(Reverse((_, number))) = due.pop().filter(|next| next.0.0 <= until) {
            let limit = due.peek().map_or(until, |next| next.0.0.min(until));
            if let Some(time) = self.read(number, Some(limit), handler) {
                due.push(Reverse((self.believable(time, until), number)));
            } else if let Some(image) = self.image_of(number)
                && let Some(streams) = unread.get_mut(&image)
            {
                *streams -= 1;
                if *streams == 0 {
                    self.retire(image, handler);
                }
            }
        }
    }

    fn image_of(&self, number: usize) -> Option<ImageId> {
        Some(self.streams[number].as_ref()?.image)
    }

    /// A stamp from the future would block its stream, and in the end the program, for ever.
    #[inline]
    fn believable(&self, time: Ticks, until: Ticks) -> Ticks {
        if time > until && time > self.clock.now() { until } else { time }
    }

    fn find_chunks(&mut self, handler: &mut impl Handler) {
        for position in 0..self.known_chunks.len() {
            let mut fresh =
                self.region.bitmap[position].load(Acquire) & !self.known_chunks[position];
            while fresh != 0 {
                let index = position * 64 + fresh.trailing_zeros() as usize;
                fresh &= fresh - 1;
                if index < self.region.chunks {
                    self.adopt(index, handler);
                }
            }
        }
    }

    fn adopt(&mut self, index: usize, handler: &mut impl Handler) {
        let chunk = self.region.chunk(index);
        let owner = chunk[OWNER].load(Acquire);
        if owner == 0 {
            return;
        }
        let id = (owner >> 32) as u32;
        let number = *self.by_id.entry(id).or_insert_with(|| {
            let number = self.unused_numbers.pop().unwrap_or(self.streams.len());
            self.streams.resize_with(self.streams.len().max(number + 1), || None);
            let image = ImageId(chunk[IMAGE].load(Relaxed) as u32);
            let (chunks, is_missing_chunk, message) = Default::default();
            self.streams[number] = Some(Stream {
                id,
                image,
                chunks,
                sequence: 1,
                position: FIRST_RECORD,
                is_missing_chunk,
                message,
            });
            handler.stream(number, id, image);
            number
        });
        if let Some(stream) = &mut self.streams[number] {
            stream.chunks.insert((owner as u32, index));
            self.known_chunks[index / 64] |= 1 << (index % 64);
        }
    }

    /// Handles the stream's first record and those after it up to `limit`, or none without a
    /// limit. Returns the time of the next.
    fn read(
        &mut self,
        number: usize,
        limit: Option<Ticks>,
        to: &mut impl Handler,
    ) -> Option<Ticks> {
        let stream = self.streams[number].as_mut()?;
        let mut is_due = limit.is_some();
        loop {
            // A search can pass over a chunk just before it is claimed, and yet find its successor.
            let (sequence, index) = *stream.chunks.first()?;
            if sequence != stream.sequence {
                stream.is_missing_chunk = true;
                return None;
            }
            let chunk = self.region.chunk(index);
            let published = chunk[PUBLISHED].load(Acquire);
            let chunk = &chunk[..chunk.len().min((published & !CLOSED) as usize)];
            while let Some([head, time, rest @ ..]) = chunk.get(stream.position..) {
                let (head, time) = (Head(head.load(Relaxed)), Ticks(time.load(Relaxed)));
                if !std::mem::take(&mut is_due) && Some(time) > limit {
                    return Some(time);
                }
                let Some(payload) = rest.get(..head.words().wrapping_sub(2)) else {
                    self.damaged += 1;
                    stream.position = chunk.len();
                    break;
                };
                stream.position += head.words();
                let record = Record { stream: number, head, time, payload };
                if record.deliver(&mut stream.message, &mut self.frames, to).is_none() {
                    self.damaged += 1;
                }
            }
            if published & CLOSED == 0 {
                return None;
            }
            stream.chunks.pop_first();
            stream.sequence = stream.sequence.wrapping_add(1);
            stream.position = FIRST_RECORD;
            self.known_chunks[index / 64] &= !(1 << (index % 64));
            self.region.free(index);
        }
    }

    fn retire(&mut self, image: ImageId, handler: &mut impl Handler) {
        self.ended.retain(|&other| other != image);
        handler.ended(image);
        for (number, slot) in self.streams.iter_mut().enumerate() {
            let Some(stream) = slot.take_if(|stream| stream.image == image) else { continue };
            for (_, index) in stream.chunks {
                self.known_chunks[index / 64] &= !(1 << (index % 64));
                self.region.free(index);
            }
            self.region.control(Control::OpenStreams).fetch_sub(1, Relaxed);
            self.by_id.remove(&stream.id);
            self.unused_numbers.push(number);
        }
    }
}

struct Record<'a> {
    stream: usize,
    head: Head,
    time: Ticks,
    payload: &'a [Word],
}

impl Record<'_> {
    #[inline(always)]
    fn deliver(
        &self,
        bytes: &mut Vec<u8>,
        frames: &mut Vec<u64>,
        to: &mut impl Handler,
    ) -> Option<()> {
        let step = match self.head.kind() {
            kind::ALLOCATE => Step::Allocate,
            kind::RELEASE => Step::Release,
            kind::MOVE_FROM => Step::MoveFrom,
            kind::MOVE_TO => Step::MoveTo,
            kind::FRAMES => return self.deliver_frames(frames, to),
            kind::MESSAGE => return self.deliver_message(bytes, to),
            _ => return None,
        };
        let address = self.payload.first()?.load(Relaxed);
        let size = self.payload.get(1).map_or(0, |size| size.load(Relaxed));
        let (pool, stack) = (PoolTag(self.head.detail()), self.head.argument());
        to.memory(self.stream, self.time, MemoryCall { step, pool, stack, address, size });
        Some(())
    }

    fn deliver_frames(&self, frames: &mut Vec<u64>, to: &mut impl Handler) -> Option<()> {
        let (keep, words) = self.payload.split_first()?;
        frames.clear();
        frames.extend(words.iter().map(|word| word.load(Relaxed)));
        let id = (self.head.detail() == 1).then_some(self.head.argument());
        to.frames(self.stream, id, keep.load(Relaxed) as usize, frames);
        Some(())
    }

    fn deliver_message(&self, bytes: &mut Vec<u8>, to: &mut impl Handler) -> Option<()> {
        let length = bytes.len() + self.head.argument() as usize;
        bytes.extend(self.payload.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()));
        bytes.truncate(length);
        if self.head.detail() == 0 && length <= MOST_MESSAGE_BYTES {
            return Some(());
        }
        let delivered = postcard::from_bytes(bytes).map(|m| to.message(self.stream, self.time, m));
        bytes.clear();
        delivered.ok()
    }
}
