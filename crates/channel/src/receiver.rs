//! The reading end: finds chunks, and merges their streams by time.
//!
//! A record is published before its effect can reach another thread (a release before the real
//! `free`, an allocation before `malloc` returns). So if the clock is read first and the chunks
//! afterwards, every cause of a record up to that time is visible, and no stream is waited for.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use foldhash::HashMap;

use crate::decode::{Inbox, Record};
use crate::layout::{CLOSED, Control, FIRST_RECORD, Head, IMAGE, OWNER, PUBLISHED, Word};
use crate::{Clock, ImageId, MemoryCall, Message, Region, Ticks};

/// Takes the records. Streams are numbered densely, and a number is reused after its image ends.
pub trait Handler {
    /// A stream has appeared. `id` is its [`Sender::stream`](crate::Sender::stream).
    fn stream(&mut self, stream: usize, id: u32, image: ImageId);
    /// See [`Sender::memory`](crate::Sender::memory). Calls come in batches, each with its stream.
    fn memory(&mut self, calls: &[(usize, Ticks, MemoryCall)]);
    /// See [`Sender::stack`](crate::Sender::stack). `id` comes with the definition's last piece. It
    /// may overtake memory calls, but none that names the same id.
    fn frames(&mut self, stream: usize, id: Option<u32>, keep: usize, frames: &[u64]);
    /// See [`Sender::message`](crate::Sender::message).
    fn message(&mut self, stream: usize, time: Ticks, message: Message);
    /// The last record of an ended image has been handled.
    fn ended(&mut self, image: ImageId);
}

struct Stream<'a> {
    id: u32,
    image: ImageId,
    /// Its chunks, by sequence number.
    chunks: BTreeSet<(u32, usize)>,
    /// The sequence number of the chunk being read.
    sequence: u32,
    /// How much of that chunk has been seen published, and the part of it that is still to be read.
    seen: usize,
    unread: &'a [Word],
    is_missing_chunk: bool,
    message: Vec<u8>,
    /// That of its latest memory call, from which a brief record counts.
    call_time: Ticks,
}

/// Reads all streams of a region.
pub struct Receiver<'a> {
    region: Region<'a>,
    clock: Clock,
    known_chunks: Vec<u64>,
    streams: Vec<Option<Stream<'a>>>,
    by_id: HashMap<u32, usize>,
    unused_numbers: Vec<usize>,
    ended: Vec<ImageId>,
    inbox: Inbox,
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
            inbox: Inbox::default(),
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
        self.region.expire_stamps();
        self.find_chunks(handler);
        let mut due = BinaryHeap::new();
        let mut unread: HashMap<ImageId, usize> = self.ended.iter().map(|&id| (id, 0)).collect();
        for number in 0..self.streams.len() {
            let Some(stream) = &mut self.streams[number] else { continue };
            // A chunk that is still missing now will never come: its header was overwritten.
            if std::mem::take(&mut stream.is_missing_chunk) {
                stream.sequence = stream.chunks.first().map_or(stream.sequence, |next| next.0);
            }
            let image = stream.image;
            if let Some(time) = self.next_time(number, until) {
                due.push(Reverse((time, number)));
                unread.entry(image).and_modify(|streams| *streams += 1);
            }
        }
        for (&image, _) in unread.iter().filter(|&(_, &streams)| streams == 0) {
            self.retire(image, handler);
        }
        let mut current = due.pop().map(|next| next.0);
        while let Some((_, number)) = current.filter(|next| next.0 <= until) {
            let rival = due.peek_mut();
            self.read(number, rival.as_ref().map_or(until, |rival| rival.0.0.min(until)), handler);
            current = match (self.next_time(number, until), rival) {
                (Some(time), Some(mut rival)) if rival.0.0 < time => {
                    Some(std::mem::replace(&mut rival.0, (time, number)))
                }
                (Some(time), _) => Some((time, number)),
                (None, rival) => {
                    if let Some(image) = self.streams[number].as_ref().map(|stream| stream.image)
                        && let Some(streams) = unread.get_mut(&image)
                    {
                        *streams -= 1;
                        if *streams == 0 {
                            self.retire(image, handler);
                        }
                    }
                    rival.map(|rival| PeekMut::pop(rival).0)
                }
            };
        }
        self.inbox.hand_over(handler);
    }

    /// The time of the stream's next record, if it has published one.
    #[inline(always)]
    fn next_time(&mut self, number: usize, until: Ticks) -> Option<Ticks> {
        if self.streams[number].as_ref()?.unread.len() < 2 {
            self.refill(number)?;
        }
        let stream = self.streams[number].as_ref()?;
        let [head, second] = stream.unread.first_chunk()?.each_ref().map(|word| word.load(Relaxed));
        let time = Head(head).time(second, stream.call_time);
        // A stamp from the future would block its stream, and in the end the program, for ever.
        Some(if time > until && time > self.clock.now() { until } else { time })
    }

    /// Looks for more in the stream's chunk, or moves on to its next.
    #[inline(never)]
    fn refill(&mut self, number: usize) -> Option<()> {
        let stream = self.streams[number].as_mut()?;
        loop {
            // A search can pass over a chunk just before it is claimed, and yet find its successor.
            let (sequence, index) = *stream.chunks.first()?;
            if sequence != stream.sequence {
                stream.is_missing_chunk = true;
                return None;
            }
            let chunk = self.region.chunk(index);
            let published = chunk[PUBLISHED].load(Acquire);
            let end = chunk.len().min((published & !CLOSED) as usize);
            if let Some(fresh @ [_, _, ..]) = chunk.get(stream.seen..end) {
                // Another core wrote them. In so short a loop, the misses of the cache overlap.
                let lines = fresh.iter().step_by(8);
                std::hint::black_box(lines.fold(0, |all, word| all ^ word.load(Relaxed)));
                (stream.unread, stream.seen) = (fresh, end);
                return Some(());
            }
            if published & CLOSED == 0 {
                return None;
            }
            stream.chunks.pop_first();
            (stream.sequence, stream.seen) = (stream.sequence.wrapping_add(1), FIRST_RECORD);
            self.known_chunks[index / 64] &= !(1 << (index % 64));
            self.region.free(index);
        }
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
            let (chunks, is_missing_chunk, message, call_time) = Default::default();
            self.streams[number] = Some(Stream {
                id,
                image,
                chunks,
                sequence: 1,
                seen: FIRST_RECORD,
                unread: &[],
                is_missing_chunk,
                message,
                call_time,
            });
            handler.stream(number, id, image);
            number
        });
        if let Some(stream) = &mut self.streams[number] {
            stream.chunks.insert((owner as u32, index));
            self.known_chunks[index / 64] |= 1 << (index % 64);
        }
    }

    /// Handles the stream's next record, and those that follow it in its chunk up to `limit`.
    #[inline(always)]
    fn read(&mut self, number: usize, limit: Ticks, handler: &mut impl Handler) {
        let Some(stream) = &mut self.streams[number] else { return };
        let (mut unread, mut call_time) = (stream.unread, stream.call_time);
        while let [head, second, rest @ ..] = unread {
            let (head, second) = (Head(head.load(Relaxed)), second.load(Relaxed));
            let time = head.time(second, call_time);
            if time > limit && unread.len() < stream.unread.len() {
                break;
            }
            if head.is_brief() {
                self.inbox.take_call(number, time, head.call(second), handler);
                (unread, call_time) = (rest, time);
                continue;
            }
            std::hint::cold_path();
            let parts = rest.split_at_checked(head.words().wrapping_sub(2));
            let record = parts.map(|(payload, _)| Record { stream: number, head, time, payload });
            if record
                .and_then(|record| {
                    self.inbox.take(record, &mut stream.message, &mut call_time, handler)
                })
                .is_none()
            {
                self.damaged += 1;
            }
            unread = parts.map_or(&[], |(_, after)| after);
        }
        (stream.unread, stream.call_time) = (unread, call_time);
    }

    fn retire(&mut self, image: ImageId, handler: &mut impl Handler) {
        self.ended.retain(|&other| other != image);
        self.inbox.hand_over(handler);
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
