//! The rules for passes, with a back end that only does arithmetic.

use gpu_timer::counters::Limits;
use gpu_timer::counters::scheduler::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn request(pipelined: u32, isolated: u32, levels: u32, samples: u32) -> Request<()> {
    Request { config: (), counters: 1, pipelined, isolated, levels, samples }
}

fn scheduler(requests: impl IntoIterator<Item = Request<()>>) -> Scheduler<()> {
    let mut scheduler = Scheduler::new(Limits::default());
    requests.into_iter().for_each(|request| _ = scheduler.enqueue(request).unwrap());
    scheduler
}

/// Submits a pass in which a letter pushes a range and a dot pops one. Gives the counted letters.
fn pass(scheduler: &mut Scheduler<()>, work: &str) -> (Option<Pass>, String) {
    let (pass, mut counted) = (scheduler.begin_pass().unwrap(), String::new());
    for step in work.chars() {
        match step {
            '.' => _ = scheduler.pop().unwrap(),
            name => counted.extend(scheduler.push(&name.to_string()).unwrap().map(|_| name)),
        }
    }
    assert_eq!(scheduler.end_pass(), Ok(pass));
    (pass, counted)
}

fn decode(scheduler: &mut Scheduler<()>, value: f64) -> Decoded {
    let fill = |_: &(), _, ranges: &mut [Measured]| {
        ranges.iter_mut().for_each(|range| range.values[0] = Some(value));
        true
    };
    scheduler.decode(fill).unwrap()
}

/// The results of the first request, after passes over each of `works`.
fn results(mut scheduler: Scheduler<()>, works: &[&str]) -> Results {
    works.iter().for_each(|work| _ = pass(&mut scheduler, work));
    loop {
        match decode(&mut scheduler, 1.0) {
            Decoded::Request(_, results) => return results,
            decoded => assert_ne!(decoded, Decoded::Waiting),
        }
    }
}

fn names(results: &Results) -> Vec<&str> {
    results.ranges.iter().map(|range| &*range.name).collect()
}

#[test]
fn a_sample_takes_the_pipelined_passes_and_the_isolated_ones_for_each_level() {
    let mut scheduler = scheduler([request(1, 2, 2, 1)]);
    let passes = [(); 6].map(|()| {
        let (pass, counted) = pass(&mut scheduler, "abc...d.");
        (pass.map(|pass| pass.index), counted)
    });
    let expected = [(0, "abd"), (1, "ad"), (2, "ad"), (1, "b"), (2, "b")];
    assert_eq!(passes[..5], expected.map(|(index, counted)| (Some(index), counted.to_owned())));
    assert_eq!(passes[5], (None, String::new()));
    assert_eq!(names(&results(scheduler, &[])), ["a", "a/b", "d"]);
}

#[test]
fn decoding_tells_of_passes_samples_and_requests_and_gives_statistics() {
    let mut scheduler = scheduler([request(0, 2, 1, 3)]);
    assert_eq!(decode(&mut scheduler, 0.0), Decoded::Waiting);
    (0..6).for_each(|_| _ = pass(&mut scheduler, "a."));
    assert_eq!(scheduler.decode(|_, _, _| false), Ok(Decoded::Waiting));
    let decoded = [0.0, 2.0, 0.0, 9.0, 0.0, 4.0].map(|value| decode(&mut scheduler, value));
    use Decoded::*;
    let [Pass, Sample(_), Pass, Sample(_), Pass, Request(_, results)] = decoded else {
        panic!("{decoded:?}")
    };
    assert_eq!(
        results.ranges[0].counters,
        [Some(Spread { count: 3, mean: 5.0, min: 2.0, max: 9.0 })]
    );
}

#[test]
fn a_request_can_be_queued_behind_one_that_is_submitted_and_not_decoded() {
    let mut scheduler = scheduler([request(2, 0, 1, 2)]);
    let mut configures: Vec<_> =
        (0..5).map(|_| pass(&mut scheduler, "a.").0.map(|pass| pass.configures)).collect();
    assert_eq!(scheduler.enqueue(request(1, 0, 1, 1)), Ok(2));
    configures.push(pass(&mut scheduler, "b.").0.map(|pass| pass.configures));
    assert_eq!(configures, [Some(true), Some(false), Some(false), Some(false), None, Some(true)]);
    let done = (0..5).filter_map(|_| match decode(&mut scheduler, 1.0) {
        Decoded::Request(_, results) => Some((results.request, results.ranges[0].name.clone())),
        _ => None,
    });
    assert_eq!(done.collect::<Vec<_>>(), [(1, "a".into()), (2, "b".into())]);
}

#[test]
fn each_misuse_has_its_own_error() {
    let mut scheduler = scheduler([]);
    assert_eq!(scheduler.decode(|_, _, _| true), Err(Misuse::NothingQueued));
    for empty in [request(0, 0, 1, 1), request(1, 0, 1, 0), request(0, 1, 0, 1)] {
        assert_eq!(scheduler.enqueue(empty), Err(Misuse::EmptyRequest));
    }
    assert_eq!(pass(&mut scheduler, "ab.."), (None, String::new()));
    scheduler.enqueue(request(1, 0, 1, 1)).unwrap();
    assert_eq!(
        (scheduler.end_pass(), scheduler.push("a")),
        (Err(Misuse::NotInPass), Err(Misuse::NotInPass))
    );
    scheduler.begin_pass().unwrap();
    assert_eq!(
        (scheduler.begin_pass(), scheduler.pop()),
        (Err(Misuse::InPass), Err(Misuse::NoRange))
    );
    scheduler.push("a").unwrap();
    assert_eq!(scheduler.end_pass(), Err(Misuse::RangeOpen));
}

#[test]
fn a_reset_works_in_the_middle_of_a_range() {
    let mut scheduler = scheduler([request(3, 0, 1, 1)]);
    pass(&mut scheduler, "a.");
    scheduler.begin_pass().unwrap();
    scheduler.push("a").unwrap();
    scheduler.reset();
    assert!(scheduler.is_idle());
    scheduler.enqueue(request(1, 0, 1, 1)).unwrap();
    assert_eq!(names(&results(scheduler, &["b."])), ["b"]);
}

#[test]
fn ranges_from_the_first_difference_on_are_left_out_and_the_sample_is_marked() {
    for (second, kept) in
        [("a.bc.d..", 4), ("a.bc.e..", 2), ("a.bc..d.", 2), ("a.", 1), ("a.bc.d..e.", 4), ("b.", 0)]
    {
        let results = results(scheduler([request(2, 0, 2, 1)]), &["a.bc.d..", second]);
        let expected = [&[][..], &["a"], &["a", "b/c"], &[], &["a", "b", "b/c", "b/d"]][kept];
        assert_eq!(
            (&names(&results)[..], results.uneven_samples),
            (expected, u32::from(second != "a.bc.d..")),
            "{second}"
        );
    }
}

#[test]
fn overflow_of_ranges_and_of_passes_is_counted() {
    let mut scheduler = Scheduler::new(Limits { ranges: 2, passes_in_flight: 2 });
    scheduler.enqueue(request(3, 0, 2, 1)).unwrap();
    let counted = [(); 4].map(|()| pass(&mut scheduler, "abc..d..").1);
    assert_eq!(counted, ["ab", "ab", "", ""]);
    decode(&mut scheduler, 1.0);
    let results = results(scheduler, &["abc..d.."]);
    assert_eq!((results.dropped_ranges, results.skipped_passes, results.uneven_samples), (1, 2, 0));
}

#[derive(Clone, Debug)]
enum Call {
    Enqueue(u32, u32, u32, u32),
    Begin,
    Push(u8),
    Pop,
    End,
    Decode(bool),
    Reset,
}

fn call() -> impl Strategy<Value = Call> {
    prop_oneof![
        3 => (0..2u32, 0..3u32, 1..3u32, 1..3u32).prop_map(|(a, b, c, d)| Call::Enqueue(a, b, c, d)),
        20 => Just(Call::Begin),
        10 => (0..2u8).prop_map(Call::Push),
        20 => Just(Call::Pop),
        20 => Just(Call::End),
        20 => any::<bool>().prop_map(Call::Decode),
        1 => Just(Call::Reset),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// The model keeps what each pass counted, by slot, and checks every sample against that.
    #[test]
    fn any_order_of_calls_gives_only_ranges_that_every_pass_counted(calls in prop::collection::vec(call(), 0..600)) {
        let mut scheduler = Scheduler::<Request<()>>::new(Limits { ranges: 3, passes_in_flight: 4 });
        let (mut queued, mut in_flight) = (std::collections::VecDeque::new(), std::collections::VecDeque::new());
        let (mut open, mut path, mut counted, mut sample) = (None, Vec::<String>::new(), Vec::new(), Vec::new());
        for call in calls {
            match call {
                Call::Enqueue(pipelined, isolated, levels, samples) => {
                    let config = request(pipelined, isolated, levels, samples);
                    let number = scheduler.enqueue(Request { config: config.clone(), counters: 1, pipelined, isolated, levels, samples });
                    prop_assert_eq!(number.is_ok(), pipelined + isolated > 0);
                    queued.extend(number.ok().map(|number| (number, config, 0)));
                }
                Call::Begin => match scheduler.begin_pass() {
                    Ok(pass) => prop_assert!(open.replace(pass).is_none() && (pass.is_none() || in_flight.len() < 4)),
                    Err(error) => prop_assert!(error == Misuse::InPass && open.is_some()),
                },
                Call::Push(name) => {
                    let slot = scheduler.push(&name.to_string());
                    prop_assert_eq!(slot.is_ok(), open.is_some());
                    path.extend(slot.ok().map(|_| name.to_string()));
                    counted.extend(slot.ok().flatten().map(|slot| (slot, path.join("/"))));
                }
                Call::Pop => prop_assert_eq!(scheduler.pop().is_ok(), path.pop().is_some()),
                Call::End => match scheduler.end_pass() {
                    Ok(pass) => {
                        prop_assert_eq!(open.take(), Some(pass));
                        in_flight.extend(pass.map(|pass| (pass, std::mem::take(&mut counted))));
                    }
                    Err(_) => prop_assert!(open.is_none() || !path.is_empty()),
                },
                Call::Decode(is_ready) => {
                    let mut read = None;
                    let decoded = scheduler.decode(|_, pass, _| (read = Some(pass), is_ready).1);
                    prop_assert_eq!((decoded.is_ok(), read), (!queued.is_empty(), in_flight.front().map(|oldest| oldest.0)));
                    let (done, results) = match decoded {
                        Ok(Decoded::Waiting) | Err(_) => continue,
                        Ok(Decoded::Pass) => (None, None),
                        Ok(Decoded::Sample(done)) => (Some(done), None),
                        Ok(Decoded::Request(done, results)) => (Some(done), Some(results)),
                    };
                    sample.extend(in_flight.pop_front().unwrap().1);
                    queued[0].2 += 1;
                    let (number, config, passes) = queued[0].clone();
                    prop_assert_eq!(done.is_some(), passes % config.passes() == 0);
                    prop_assert_eq!(results.map(|results| results.request), (passes == config.passes() * config.samples).then(|| (queued.pop_front(), number).1));
                    for range in done.iter().flat_map(|done| &done.ranges) {
                        let times = sample.iter().filter(|counted| **counted == (range.slot, range.name.clone())).count();
                        prop_assert_eq!(times as u32, config.pipelined + config.isolated);
                    }
                    sample.retain(|_| done.is_none());
                }
                Call::Reset => {
                    scheduler.reset();
                    (queued, in_flight, open, path, counted, sample) = Default::default();
                }
            }
        }
    }
}
