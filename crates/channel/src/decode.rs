//! Turns records into calls of a [`Handler`].

use std::sync::atomic::Ordering::Relaxed;

use crate::layout::{Head, STEPS, Word, kind};
use crate::{Handler, MemoryCall, Message, PoolTag, Ticks};

const MOST_MESSAGE_BYTES: usize = 16 << 20;
const BATCH: usize = 256;

pub(crate) struct Record<'a> {
    pub stream: usize,
    pub head: Head,
    pub time: Ticks,
    pub payload: &'a [Word],
}

/// Memory calls that wait to be handed over together.
#[derive(Default)]
pub(crate) struct Inbox {
    calls: Vec<(usize, Ticks, MemoryCall)>,
    /// The highest id that they name.
    highest_stack: u32,
    frames: Vec<u64>,
}

impl Inbox {
    /// `message` is what its stream has sent so far of a message, and `call_time` when it made its latest
    /// memory call. `None` if the record makes no sense.
    #[inline(always)]
    pub fn take(
        &mut self,
        record: Record,
        message: &mut Vec<u8>,
        call_time: &mut Ticks,
        to: &mut impl Handler,
    ) -> Option<()> {
        let Some(&step) = STEPS.get(usize::from(record.head.kind().wrapping_sub(kind::CALL)))
        else {
            return self.take_other(record, message, to);
        };
        let [address, size] = record.payload.as_array()?.each_ref().map(|word| word.load(Relaxed));
        let (pool, stack) = (PoolTag(record.head.detail()), record.head.argument());
        *call_time = record.time;
        self.take_call(
            record.stream,
            record.time,
            MemoryCall { step, pool, stack, address, size },
            to,
        );
        Some(())
    }

    #[inline(always)]
    pub fn take_call(
        &mut self,
        stream: usize,
        time: Ticks,
        call: MemoryCall,
        to: &mut impl Handler,
    ) {
        self.calls.push((stream, time, call));
        self.highest_stack = self.highest_stack.max(call.stack);
        if self.calls.len() >= BATCH {
            self.hand_over(to);
        }
    }

    #[inline(never)]
    pub fn hand_over(&mut self, to: &mut impl Handler) {
        if !self.calls.is_empty() {
            to.memory(&self.calls);
            self.calls.clear();
            self.highest_stack = 0;
        }
    }

    #[inline(never)]
    fn take_other(
        &mut self,
        record: Record,
        message: &mut Vec<u8>,
        to: &mut impl Handler,
    ) -> Option<()> {
        let (head, mut words) = (record.head, record.payload.iter().map(|word| word.load(Relaxed)));
        // A stack that no waiting call names may be defined before them, which keeps batches long.
        if head.kind() != kind::FRAMES || head.argument() <= self.highest_stack {
            self.hand_over(to);
        }
        let is_last_piece = head.detail() == 1;
        if head.kind() == kind::LAUNCH {
            to.message(record.stream, record.time, Message::Outstanding { change: 1 });
            return Some(());
        }
        if head.kind() == kind::FRAMES {
            let keep = words.next()? as usize;
            self.frames.clear();
            self.frames.extend(words);
            to.frames(record.stream, is_last_piece.then_some(head.argument()), keep, &self.frames);
            return Some(());
        }
        let length =
            message.len() + (head.kind() == kind::MESSAGE).then_some(head.argument() as usize)?;
        words.for_each(|word| message.extend(word.to_le_bytes()));
        message.truncate(length);
        if !is_last_piece && length <= MOST_MESSAGE_BYTES {
            return Some(());
        }
        let delivered = postcard::from_bytes(message)
            .map(|whole| to.message(record.stream, record.time, whole));
        message.clear();
        delivered.ok()
    }
}
