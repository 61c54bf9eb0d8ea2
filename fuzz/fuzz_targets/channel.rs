//! Writes the input over a region that holds some records, and drains it.
#![no_main]

#[path = "../../crates/channel/tests/support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicU64, Ordering};

use emberline_channel::{Clock, ImageId, MemoryCall, Message, Receiver, Region, Sender, Ticks};

libfuzzer_sys::fuzz_target!(|changes: &[u8]| {
    let words: Vec<_> = (0..Region::words(8, 32)).map(|_| AtomicU64::new(0)).collect();
    let region = Region::new(&words, 8, 32, &|| false);
    for image in 1..3 {
        let mut sender = Sender::new(region, ImageId(image));
        sender.message(Ticks(1), &Message::Note(&"a long note ".repeat(9)));
        sender.stack(Ticks(2), 2, 0, 1..9);
        (9..18).for_each(|at| {
            sender.memory(Ticks(at / 3), MemoryCall { size: at, ..support::allocation(at) })
        });
    }
    for &[low, high, ref value @ ..] in changes.as_chunks::<10>().0 {
        let at = usize::from(u16::from_le_bytes([low, high])) % words.len();
        words[at].fetch_xor(u64::from_le_bytes(*value), Ordering::Relaxed);
    }
    let (mut receiver, mut log) =
        (Receiver::new(region, Clock::Monotonic), support::Log::default());
    receiver.end(ImageId(1));
    (0..3).for_each(|_| receiver.drain(Clock::Monotonic.now(), &mut log));
});
