//! Every interleaving of two senders and the receiver, in a region so small that chunks are reused.
//! `scripts/test` builds this with `--cfg loom`.
#![cfg(loom)]

mod support;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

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
fn shared_stamps_keep_the_order_of_cause_and_effect() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let words: Vec<_> = (0..Region::words(2, 7)).map(|_| AtomicU64::new(0)).collect();
        let region = Region::new(words.leak(), 2, 7, &|| false);
        let clock: &AtomicU64 = Box::leak(Box::new(AtomicU64::new(1)));
        let now = || Ticks(clock.fetch_add(1, AcqRel));
        let cause: &AtomicU64 = Box::leak(Box::new(AtomicU64::new(0)));
        let [mut first, mut second] = [1, 2].map(|image| Sender::new(region, ImageId(image)));
        second.stamp(now);
        let thread = loom::thread::spawn(move || cause.store(first.stamp(now).0, Release));
        second.stamp(now);
        Receiver::new(region, Clock::Monotonic).drain(Ticks(0), &mut Log::default());
        for _ in 0..3 {
            let seen = cause.load(Acquire);
            assert!(second.stamp(now).0 > seen);
        }
        thread.join().unwrap();
    });
}

#[test]
fn two_senders_race_for_chunks() {
    check(2, 1);
}
