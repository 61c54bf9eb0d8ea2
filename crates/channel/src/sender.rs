//! The writing end. Nothing here allocates or locks, so it may run in `malloc` or a signal handler.

use std::convert::Infallible;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::layout::{
    CLOSED, Control, FIRST_RECORD, Head, IMAGE, OWNER, PUBLISHED, SEVERAL, Word, kind,
};
use crate::{ImageId, MemoryCall, Message, Region, Ticks};

/// The most payload words in one record.
const PIECE_WORDS: usize = 64;
/// The most calls that share one reading of the clock.
const STAMP_USES: u32 = 32;

/// One stream of records.
///
/// When the region is full, sending waits for the recorder. Once the recorder is gone, sending does
/// nothing.
pub struct Sender<'a> {
    chunk: &'a [Word],
    used: usize,
    region: Region<'a>,
    image: ImageId,
    stream: u32,
    sequence: u32,
    stopped: bool,
    stamp: Ticks,
    stamp_uses_left: u32,
    /// That of the latest memory call.
    call_time: Ticks,
}

impl<'a> Sender<'a> {
    /// Opens a stream for a thread of `image`.
    pub fn new(region: Region<'a>, image: ImageId) -> Self {
        let stream = region.new_id();
        let (stamp, stamp_uses_left, call_time) = Default::default();
        Self {
            chunk: &[],
            used: 0,
            region,
            image,
            stream,
            sequence: 0,
            stopped: false,
            stamp,
            stamp_uses_left,
            call_time,
        }
    }

    /// The id by which other streams can name this one's stacks.
    pub fn stream(&self) -> u32 {
        self.stream
    }

    /// Whether records are being discarded, because nobody will read them.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// The address that the next few records will reach, for the cache to fetch.
    #[inline]
    pub fn ahead(&self) -> *const u64 {
        self.chunk.as_ptr().wrapping_add(self.used + 12).cast()
    }

    /// A time that puts a record in its true order among all that are stamped here.
    ///
    /// Reading the clock costs as much as finding a stack. A stream that alone has asked since
    /// stamps last [expired](Region::expire_stamps) has no other to keep in order with, and so reads
    /// it only now and then.
    #[inline(always)]
    pub fn stamp(&mut self, now: impl Fn() -> Ticks) -> Ticks {
        let (stamper, own) = (self.region.control(Control::Stamper), self.stream.into());
        if self.stamp_uses_left > 0 && stamper.load(Relaxed) == own {
            self.stamp_uses_left -= 1;
            return self.stamp;
        }
        // The clock is read before the word, so that a stream which is alone next has a later time.
        (self.stamp, self.stamp_uses_left) = (now(), 0);
        match stamper.load(Relaxed) {
            SEVERAL => {}
            alone if alone == own => self.stamp_uses_left = STAMP_USES - 1,
            0 if stamper.compare_exchange(0, own, Relaxed, Relaxed).is_ok() => {}
            _ => _ = stamper.swap(SEVERAL, Relaxed),
        }
        self.stamp
    }

    /// Sends one step of a memory call.
    #[inline(always)]
    pub fn memory(&mut self, time: Ticks, call: MemoryCall) {
        let previous = std::mem::replace(&mut self.call_time, time);
        if let Some(words) = Head::brief(call, time.0.wrapping_sub(previous.0)) {
            return self.write(words, &[]);
        }
        let head = Head::new(kind::CALL + call.step as u8, 4, call.pool.0, call.stack);
        self.record(head, time, &[call.address, call.size]);
    }

    /// Sends [`Message::Outstanding`] with a change of 1. That needs no order, and so no time.
    #[inline(always)]
    pub fn launch(&mut self) {
        self.record(Head::new(kind::LAUNCH, 2, 0, 0), Ticks::default(), &[]);
    }

    /// Defines stack `id` as the outermost `keep` frames of the stream's previous definition,
    /// followed inwards by `frames`.
    pub fn stack(
        &mut self,
        time: Ticks,
        id: u32,
        mut keep: usize,
        frames: impl Iterator<Item = u64>,
    ) {
        let mut frames = frames.peekable();
        let mut piece = [0; PIECE_WORDS];
        loop {
            piece[0] = keep as u64;
            let slots = piece[1..self.piece_words()].iter_mut();
            let count = slots.zip(&mut frames).map(|(slot, frame)| *slot = frame).count();
            let last = frames.peek().is_none();
            self.record(
                Head::new(kind::FRAMES, count + 3, last.into(), id),
                time,
                &piece[..=count],
            );
            if last {
                return;
            }
            keep += count;
        }
    }

    /// Sends a message of any length.
    pub fn message(&mut self, time: Ticks, message: &Message) {
        let pieces = Pieces { sender: self, time, words: [0; PIECE_WORDS], length: 0 };
        // The flavour never fails, and messages hold nothing that postcard refuses.
        let _ = postcard::serialize_with_flavor(message, pieces);
    }

    fn piece_words(&self) -> usize {
        PIECE_WORDS.min(self.region.chunk_words - FIRST_RECORD - 2)
    }

    #[inline(always)]
    fn record(&mut self, head: Head, time: Ticks, payload: &[u64]) {
        self.write([head.0, time.0], payload);
    }

    #[inline(always)]
    fn write(&mut self, [first, second]: [u64; 2], payload: &[u64]) {
        let words = payload.len() + 2;
        if self.used + words > self.chunk.len() && !self.next_chunk() {
            return;
        }
        let (chunk, end) = (self.chunk, self.used + words);
        let (record, published) = (&chunk[self.used..end], &chunk[PUBLISHED]);
        self.used = end;
        record[0].store(first, Relaxed);
        record[1].store(second, Relaxed);
        record[2..].iter().zip(payload).for_each(|(word, &value)| word.store(value, Relaxed));
        published.store(end as u64, Release);
    }

    #[cold]
    fn next_chunk(&mut self) -> bool {
        if let Some(published) = std::mem::take(&mut self.chunk).get(PUBLISHED) {
            published.store(CLOSED | self.used as u64, Release);
        }
        self.stopped = self.stopped || (self.sequence == 0 && !self.admit());
        while !self.stopped {
            if self.region.is_closed() {
                self.stopped = true;
            } else if let Some(chunk) = self.region.claim() {
                self.sequence = self.sequence.wrapping_add(1);
                (self.chunk, self.used) = (chunk, FIRST_RECORD);
                chunk[IMAGE].store(self.image.0.into(), Relaxed);
                chunk[PUBLISHED].store(FIRST_RECORD as u64, Relaxed);
                chunk[OWNER]
                    .store(u64::from(self.stream) << 32 | u64::from(self.sequence), Release);
                return true;
            } else {
                pause();
            }
        }
        false
    }

    /// Idle streams keep their chunks, so some must stay free for the busy ones to make progress.
    fn admit(&self) -> bool {
        let open = self.region.control(Control::OpenStreams);
        let most = self.region.chunks - self.region.chunks / 64;
        let admitted = open.fetch_add(1, Relaxed) < most as u64;
        if !admitted {
            open.fetch_sub(1, Relaxed);
            self.region.control(Control::Refused).fetch_add(1, Relaxed);
        }
        admitted
    }
}

/// Sleeps by a raw system call, which neither sets `errno` nor is a cancellation point.
fn pause() {
    #[cfg(loom)]
    loom::thread::yield_now();
    #[cfg(not(loom))]
    let _ = rustix::thread::nanosleep(&rustix::time::Timespec { tv_sec: 0, tv_nsec: 500_000 });
}

/// Cuts a message's bytes into records.
struct Pieces<'s, 'a> {
    sender: &'s mut Sender<'a>,
    time: Ticks,
    words: [u64; PIECE_WORDS],
    length: usize,
}

impl Pieces<'_, '_> {
    fn send(&mut self, last: bool) {
        let words = &mut self.words[..self.length.div_ceil(8)];
        let head = Head::new(kind::MESSAGE, words.len() + 2, last.into(), self.length as u32);
        self.sender.record(head, self.time, words);
        words.fill(0);
        self.length = 0;
    }
}

impl postcard::ser_flavors::Flavor for Pieces<'_, '_> {
    type Output = ();
    type PushError = Infallible;
    type FinalizeError = Infallible;

    #[inline]
    fn try_push(&mut self, byte: u8) -> Result<(), Infallible> {
        if self.length == 8 * self.sender.piece_words() {
            self.send(false);
        }
        self.words[self.length / 8] |= u64::from(byte) << (self.length % 8 * 8);
        self.length += 1;
        Ok(())
    }

    fn finalize(mut self) -> Result<(), Infallible> {
        self.send(true);
        Ok(())
    }
}
