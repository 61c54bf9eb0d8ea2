//! Records arrive whole and in order, whatever the other side does.
#![cfg(not(loom))]

mod support;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use emberline_channel::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::{Log, allocation};

fn zeros(chunks: usize, chunk_words: usize) -> Vec<AtomicU64> {
    (0..Region::words(chunks, chunk_words)).map(|_| 0.into()).collect()
}

#[test]
fn a_small_region_makes_threads_wait_and_keeps_their_causal_order() {
    const EACH: u64 = 3000;
    let words = zeros(8, 128);
    let region = Region::new(&words, 8, 128, &|| false);
    let (clock, turn) = (Clock::cheapest(), Mutex::new(0));
    let (mut receiver, mut log) = (Receiver::new(region, clock), Log::default());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut sender = Sender::new(region, ImageId(1));
                for _ in 0..EACH {
                    let mut turn = turn.lock().unwrap();
                    let time = sender.stamp(|| clock.now());
                    sender.memory(time, allocation(*turn));
                    *turn += 1;
                }
            });
        }
        while (log.calls.len() as u64) < 3 * EACH {
            receiver.drain(clock.now(), &mut log);
        }
    });
    assert!(log.calls.iter().zip(0..).all(|(&(_, call), turn)| call == allocation(turn)));
}

#[test]
fn a_stream_shares_readings_of_the_clock_only_while_it_is_alone() {
    let words = zeros(2, 64);
    let region = Region::new(&words, 2, 64, &|| false);
    let mut senders = [1, 2].map(|image| Sender::new(region, ImageId(image)));
    let ticks = AtomicU64::new(0);
    let mut stamps = |order: [usize; 4]| {
        order.map(|one| senders[one].stamp(|| Ticks(ticks.fetch_add(1, Ordering::Relaxed))).0)
    };
    assert_eq!(stamps([0, 0, 0, 0]), [0, 1, 1, 1]);
    assert_eq!(stamps([1, 0, 0, 1]), [2, 3, 4, 5]);
    for first in [6, 8] {
        Receiver::new(region, Clock::Monotonic).drain(Ticks(0), &mut Log::default());
        assert_eq!(stamps([1, 1, 1, 1]), [first, first + 1, first + 1, first + 1]);
    }
}

#[test]
fn long_messages_and_deep_stacks_span_chunks() {
    let words = zeros(128, 64);
    let region = Region::new(&words, 128, 64, &|| false);
    let mut sender = Sender::new(region, ImageId(1));
    let text = "näme ".repeat(2000);
    sender.message(Ticks(1), &Message::Note(&text));
    sender.stack(Ticks(2), 1, 0, 0..1000);
    sender.stack(Ticks(3), 2, 400, 400..1500);
    let mut log = Log::default();
    Receiver::new(region, Clock::Monotonic).drain(Ticks(3), &mut log);
    assert_eq!(log.other, [&format!("{:?}", Message::Note(&text)), "stack 1", "stack 2"]);
    assert_eq!(log.stack, (0..1500).collect::<Vec<_>>());
}

#[test]
fn a_definition_overtakes_no_call_that_names_its_id() {
    let words = zeros(2, 64);
    let region = Region::new(&words, 2, 64, &|| false);
    let mut sender = Sender::new(region, ImageId(1));
    for stack in [2, 3, 4, 3, 4, 4] {
        sender.stack(Ticks(1), stack, 0, 0..1);
        sender.memory(Ticks(1), MemoryCall { stack, ..allocation(8) });
    }
    let mut log = Log::default();
    Receiver::new(region, Clock::Monotonic).drain(Ticks(1), &mut log);
    assert_eq!((log.defined_after, log.calls.len()), (vec![0, 0, 0, 3, 3, 5], 6));
}

#[test]
fn an_image_ends_right_after_its_last_record_and_gives_back_its_chunks() {
    let words = zeros(2, 64);
    let region = Region::new(&words, 2, 64, &|| false);
    let mut receiver = Receiver::new(region, Clock::Monotonic);
    let mut log = Log::default();
    Sender::new(region, ImageId(1)).memory(Ticks(10), allocation(1));
    Sender::new(region, ImageId(2)).memory(Ticks(20), allocation(2));
    receiver.end(ImageId(1));
    receiver.drain(Ticks(5), &mut log);
    assert!(log.other.is_empty());
    receiver.drain(Ticks(30), &mut log);
    assert_eq!(log.other, ["ImageId(1) ended after 1 calls"]);
    Sender::new(region, ImageId(3)).memory(Ticks(40), allocation(3));
    receiver.drain(Ticks(40), &mut log);
    assert_eq!(log.calls.len(), 3);
}

#[test]
fn streams_past_the_limit_are_refused_and_counted() {
    let words = zeros(2, 64);
    let region = Region::new(&words, 2, 64, &|| false);
    (0..5).for_each(|_| Sender::new(region, ImageId(1)).memory(Ticks(1), allocation(1)));
    assert_eq!(region.refused_streams(), 3);
}

#[test]
fn a_sender_stops_waiting_when_the_recorder_dies() {
    // The kernel marks a robust mutex when its thread ends, as it does when its process is killed.
    let (address, owner) = std::thread::spawn(|| {
        let owner = Owner::create().unwrap();
        owner.publish(&Settings::default()).unwrap();
        let (region, _) = attach(&owner.address()).unwrap();
        assert!(!region.is_closed());
        (owner.address(), owner)
    })
    .join()
    .unwrap();
    let mut sender = Sender::new(owner.region(), ImageId(1));
    sender.memory(Ticks(1), allocation(1));
    assert!(sender.is_stopped());
    assert!(attach(&address).is_none());
}

#[test]
fn our_part_of_a_list_goes_first_once() {
    let variable = Variable {
        name: "P".into(),
        value: b"/a".to_vec(),
        join: Join::Before(b':'),
        otherwise: b":/d".to_vec(),
    };
    let joined = |current: Option<&[u8]>| variable.joined(current).map(|parts| parts.concat());
    assert_eq!(joined(None).unwrap(), b"/a:/d");
    assert_eq!(joined(Some(b"/ab")).unwrap(), b"/a:/ab");
    assert_eq!(joined(Some(b"/a:/b")), None);
}

/// Numbers that are small, or about the first that so many `bits` cannot hold.
fn near(bits: u32) -> impl Strategy<Value = u64> {
    prop_oneof![3 => 0..4u64, 1 => (1u64 << bits) - 2..(1 << bits) + 2]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn calls_arrive_as_they_were_sent_on_both_sides_of_each_limit_of_a_brief_record(
        calls in prop::collection::vec((0..6u8, 0..6usize, 0..5u8, any::<u32>(), near(48), near(24), near(16)), 0..200),
    ) {
        use Step::*;
        let words = zeros(64, 32);
        let region = Region::new(&words, 64, 32, &|| false);
        let mut senders = [1, 2].map(|image| Sender::new(region, ImageId(image)));
        let (mut receiver, mut log) = (Receiver::new(region, Clock::Monotonic), Log::default());
        let (mut time, mut sender, mut sent) = (Ticks(0), 0, Vec::new());
        for (between, step, pool, stack, address, size, wait) in calls {
            match between {
                0 => (time.0, sender) = (time.0 + wait.max(1), stack as usize % 2),
                1 => senders[sender].launch(),
                2 => receiver.drain(time, &mut log),
                _ => {}
            }
            let step = [Allocate, Allocate, Release, Release, MoveFrom, MoveTo][step];
            let pool = if pool == 0 { PoolTag::MMAP } else { PoolTag::HEAP };
            let call = MemoryCall { step, pool, stack, address, size };
            senders[sender].memory(time, call);
            sent.push((time, call));
        }
        receiver.drain(time, &mut log);
        prop_assert_eq!((log.calls, receiver.damaged_records()), (sent, 0));
    }

    #[test]
    fn scribbles_neither_crash_nor_hang_the_receiver(
        scribbles in prop::collection::vec((0..Region::words(16, 32), any::<u64>(), 0..64u32), 1..20),
    ) {
        let words = zeros(16, 32);
        let region = Region::new(&words, 16, 32, &|| false);
        for image in 1..3 {
            let mut sender = Sender::new(region, ImageId(image));
            (0..20).for_each(|at| sender.memory(Ticks(at / 3), MemoryCall { size: at, ..allocation(at) }));
            sender.message(Ticks(20), &Message::Note("a note"));
        }
        for (at, value, shift) in scribbles {
            words[at].store(value >> shift, Ordering::Relaxed);
        }
        let (mut receiver, mut log) = (Receiver::new(region, Clock::Monotonic), Log::default());
        receiver.end(ImageId(1));
        (0..3).for_each(|_| receiver.drain(Clock::Monotonic.now(), &mut log));
        prop_assert_eq!(log.other.iter().filter(|line| line.contains("ended")).count(), 1);
    }
}
