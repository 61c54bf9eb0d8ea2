//! Every interleaving of two senders and the receiver, in a region so small that chunks are reused.
//! `scripts/test` builds this with `--cfg loom`.
#![cfg(loom)]

mod support;

use emberline_channel::*;
use loom::sync::atomic::AtomicU64;
use support::{Log, allocation};

fn check(senders: u64, each: u64) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(2), 100_000);
    model.check(move || {
        let words: Vec<_> = (0..Region::words(2, 7)).map(|_| AtomicU64::new(0)).collect();
        let region = Region::new(words.leak(), 2, 7, &|| false);
        let send = move |first: u64| {
            let mut sender = Sender::new(region, ImageId(1));
            (first..first + each).for_each(|at| sender.memory(Ticks(1), allocation(at)));
        };
        let threads: Vec<_> =
            (0..senders).map(|n| loom::thread::spawn(move || send(n * each))).collect();
        let (mut receiver, mut log) = (Receiver::new(region, Clock::Monotonic), Log::default());
        while (log.calls.len() as u64) < senders * each {
            receiver.drain(Ticks(1), &mut log);
            loom::thread::yield_now();
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let mut calls: Vec<_> = log.calls.iter().map(|&(_, call)| call).collect();
        calls.sort_by_key(|call| call.address / each);
        assert_eq!(calls, (0..senders * each).map(allocation).collect::<Vec<_>>());
        assert_eq!(receiver.damaged_records(), 0);
    });
}

#[test]
fn one_sender_reuses_chunks() {
    check(1, 3);
}

#[test]
fn two_senders_race_for_chunks() {
    check(2, 1);
}
