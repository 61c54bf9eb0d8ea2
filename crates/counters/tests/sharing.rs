//! The sharing of samples among kernels and ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use emberline_counters::sampling::Samples;
use emberline_counters::sharing::{Scaling, Sharing, Work};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const INTERVAL: u64 = 150_000;

/// By start and depth: the first metric's value, its nested part, and whether it is an estimate.
type Shares = BTreeMap<(u64, u16), (f64, f64, bool)>;

/// Gives all work, and then shares the samples out at each of `cuts`.
fn share(scaling: Scaling, samples: &Samples, work: &[(usize, Work)], cuts: &[u64]) -> Shares {
    let (mut sharing, mut shares) = (Sharing::new(vec![scaling], INTERVAL), Shares::new());
    sharing.add_samples(samples);
    work.iter().for_each(|(queue, work)| sharing.add_work(*queue, work.clone()));
    for &until in cuts.iter().chain(&[u64::MAX]) {
        sharing.share(until, |one| {
            _ = shares.insert(
                (one.work.times.start, one.work.depth),
                (one.values[0], one.nested[0], one.estimated[0]),
            )
        });
    }
    shares
}

/// What a GPU would give for work that moves so many bytes a nanosecond.
fn sample(work: &[(Range<u64>, f64)]) -> Samples {
    let mut samples = Samples::default();
    for start in (0..work.iter().map(|one| one.0.end).max().unwrap_or(0)).step_by(INTERVAL as usize)
    {
        let overlap = |times: &Range<u64>| {
            times.end.min(start + INTERVAL).saturating_sub(times.start.max(start))
        };
        samples.push(
            start..start + INTERVAL,
            &[work.iter().map(|(times, rate)| overlap(times) as f64 * rate).sum()],
        );
    }
    samples
}

fn work(site: u32, times: Range<u64>, depth: u16) -> (usize, Work) {
    (0, Work { site, times, depth })
}

fn time(word: &str) -> u64 {
    word.parse().unwrap()
}

/// The words of each sample in a fixture, and its kernels.
fn recorded(text: &str) -> (Vec<Vec<&str>>, Vec<(usize, Work)>) {
    let lines = text.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let (samples, kernels): (Vec<_>, Vec<_>) =
        lines.filter(|words| words[0] != "#").partition(|words| words[0] == "sample");
    let site =
        |name| ["copy", "fmak", "tiny"].iter().position(|&known| known == name).unwrap() as u32;
    let kernels =
        kernels.iter().map(|words| work(site(words[3]), time(words[1])..time(words[2]), 0));
    (samples, kernels.collect())
}

/// Checks real copies, which stall now and then. Work that we do not know of reads `stray` bytes at the end.
fn assert_copies_on_an_h200(cut: u64, stray: f64) {
    let (lines, kernels) = recorded(include_str!("../../../tests/fixtures/samples-h200.txt"));
    let mut samples = Samples::default();
    for words in lines {
        samples.push(time(words[1])..time(words[2]), &[words[3].parse().unwrap()]);
    }
    *samples.values.last_mut().unwrap() += stray;
    let shares = share(Scaling::Total, &samples, &kernels, &[cut]);
    let copies = kernels[4..kernels.len() - 12].iter().filter(|one| one.1.site == 0);
    let errors =
        Vec::from_iter(copies.map(|one| shares[&(one.1.times.start, 0)].0 / 268_435_456.0 - 1.0));
    assert!(errors.len() > 250 && errors.iter().all(|error| error.abs() < 0.025), "{errors:?}");
}

#[test]
fn copies_get_their_bytes_however_early_the_sharing_begins() {
    for cut in [0, 2_000_000, 10_000_000] {
        assert_copies_on_an_h200(cut, 0.0);
    }
}

#[test]
fn unknown_work_in_one_sample_spoils_no_other() {
    for stray in [5e7, 1e9] {
        assert_copies_on_an_h200(0, stray);
    }
}

#[test]
fn real_samples_give_each_copy_its_bytes_and_the_arithmetic_its_instructions() {
    let (fine, kernels) = recorded(include_str!("../../../tests/fixtures/samples-h100.txt"));
    for (column, scaling, site, truth, tolerance) in
        [(3, Scaling::Total, 0, 268_435_456.0, 0.03), (5, Scaling::Rate, 1, 91.0, 0.1)]
    {
        // They were taken every 25 µs, which one CPU cannot keep up with for long.
        let mut samples = Samples::default();
        for six in fine.as_chunks::<6>().0 {
            let sum: f64 = six.iter().map(|words| words[column].parse::<f64>().unwrap()).sum();
            samples.push(
                time(six[0][1])..time(six[5][2]),
                &[if scaling == Scaling::Total { sum } else { sum / 6.0 }],
            );
        }
        let shares = share(scaling, &samples, &kernels, &[]);
        let values: Vec<_> = kernels[2..kernels.len() - 4]
            .iter()
            .filter(|one| one.1.site == site)
            .map(|one| shares[&(one.1.times.start, 0)].0)
            .collect();
        assert!(
            values.len() > 20 && values.iter().all(|value| (value / truth - 1.0).abs() < tolerance),
            "{values:?}"
        );
    }
}

#[test]
fn an_offset_between_the_two_clocks_is_found() {
    for offset in [-6_000i64, 4_000] {
        let starts = (0..500).map(|step| 100_000 + step * 161_003);
        let kernels = starts.flat_map(|at| {
            [
                work(0, at..at + 100_000, 0),
                work(1, at + 101_000..at + 157_000, 0),
                work(2, at + 158_000..at + 160_000, 0),
            ]
        });
        let kernels: Vec<_> = kernels.collect();
        let moved = |times: &Range<u64>| {
            times.start.wrapping_add_signed(offset)..times.end.wrapping_add_signed(offset)
        };
        let samples = sample(&Vec::from_iter(
            kernels.iter().map(|(_, one)| (moved(&one.times), f64::from(one.site == 0))),
        ));
        let shares = share(Scaling::Total, &samples, &kernels, &[]);
        assert!(
            shares.values().step_by(3).all(|share| (share.0 / 100_000.0 - 1.0).abs() < 0.005),
            "{offset}: {shares:?}"
        );
    }
}

/// The shares of the copies in a loop that takes `period`, as parts of the truth, and whether each is
/// an estimate. A copy moves the same bytes each time, in a time that varies a little.
fn copies_in_a_loop(period: u64, steps: u64) -> Vec<(f64, bool)> {
    const BYTES: f64 = 1e8;
    let (mut now, mut random, mut truth, mut kernels) = (100_000, 1u64, Vec::new(), Vec::new());
    for _ in 0..steps {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let copy = period - 58_000 - 1_750 + (random >> 40) % 3_500;
        truth.push((now..now + copy, BYTES / copy as f64));
        for (site, length) in [(0, copy), (1, 53_000), (2, 1_000)] {
            kernels.push(work(site, now..now + length, 0));
            now += length + 1_333;
        }
    }
    let cuts: Vec<_> = (0..now).step_by(400_000_000).collect();
    let shares = share(Scaling::Total, &sample(&truth), &kernels, &cuts);
    shares.values().step_by(3).map(|share| (share.0 / BYTES, share.2)).collect()
}

#[test]
fn a_loop_about_as_long_as_a_sample_still_gives_its_copies_their_bytes() {
    for difference in [-4_000, -1_000, 0, 500, 2_000, 4_000, 20_000i64] {
        for (share, is_estimate) in copies_in_a_loop(INTERVAL.wrapping_add_signed(difference), 6000)
        {
            assert_eq!(is_estimate, difference.abs() < 2_000, "{difference}");
            assert!(
                (share - 1.0).abs() < if is_estimate { 0.1 } else { 0.03 },
                "{difference}: {share}"
            );
        }
    }
}

#[test]
fn short_crowded_and_unsampled_work_is_marked_or_left_empty() {
    let times = [
        1_000_000..1_100_000,
        2_000_000..2_010_000,
        3_000_000..4_000_000,
        3_500_000..4_500_000,
        9_000_000..9_500_000,
    ];
    let samples = sample(&times.clone().map(|times| (times, 2.0))[..4]);
    let kernels: Vec<_> = times
        .iter()
        .zip(0..)
        .map(|(times, site)| (site as usize / 3, work(site, times.clone(), 0).1))
        .collect();
    let shares = share(Scaling::Total, &samples, &kernels, &[]);
    assert_eq!(shares.values().map(|share| share.2).collect::<Vec<_>>(), [false, true, true, true]);
    assert!((shares[&(1_000_000, 0)].0 / 200_000.0 - 1.0).abs() < 0.01, "{shares:?}");
}

#[test]
fn a_range_has_its_own_share_and_those_of_the_ranges_inside_it() {
    let samples = sample(&[(0..900_000_000, 1.0), (300_000_000..600_000_000, 4.0)]);
    let ranges = [
        work(0, 0..900_000_000, 0),
        work(1, 300_000_000..600_000_000, 1),
        work(2, 300_000_000..450_000_000, 2),
    ];
    let shares = share(Scaling::Total, &samples, &ranges, &[400_000_000]);
    let rounded: Vec<_> = shares.values().map(|share| (share.0.round(), share.1.round())).collect();
    assert_eq!(rounded, [(21e8, 15e8), (15e8, 7.5e8), (7.5e8, 0.0)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn shares_add_up_and_those_that_are_no_estimates_are_right(
        sites in prop::collection::vec((2_000..600_000u64, prop_oneof![Just(0.0), 0.1..3.0f64]), 1..6),
        launches in prop::collection::vec((0..6usize, prop_oneof![1_000..3_000u64, 0..400_000u64], prop_oneof![Just(1), 1..4u64]), 1..800),
        cut in 0..300_000_000u64,
    ) {
        let (mut now, mut truth, mut kernels) = (0, Vec::new(), Vec::new());
        for (site, gap, repeats) in launches {
            let site = site % sites.len();
            let times = now + gap..now + gap + repeats * sites[site].0;
            now = times.end;
            truth.push((times.clone(), sites[site].1));
            kernels.push(work(site as u32, times, 0));
        }
        let samples = sample(&truth);
        let shares = share(Scaling::Total, &samples, &kernels, &[cut]);
        let (shared, all) = (shares.values().map(|share| share.0).sum::<f64>(), samples.values.iter().sum::<f64>());
        prop_assert!(shares.len() == truth.len() && shared <= all * 1.000_001 && shared >= all * 0.9, "{shared} of {all}");
        for (times, rate) in truth {
            let ((value, _, is_estimate), bytes) = (shares[&(times.start, 0)], rate * (times.end - times.start) as f64);
            prop_assert!(is_estimate || (value - bytes).abs() <= 0.1 * bytes + 1.0, "{value} for {bytes} in {times:?}");
        }
    }
}
