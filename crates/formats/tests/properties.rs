//! What must hold for any trace and any list of stacks, whole or cut.

use std::collections::BTreeMap;
use std::io::Write;

use emberline_formats::export::{folded, pprof};
use emberline_profile::{CallTree, Metric, Profile, TreeOptions, hotspots};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn open(bytes: &[u8]) -> Option<Profile> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    emberline_formats::open(&[file.path().into()]).ok()
}

fn tree(profile: &Profile, metric: Metric) -> CallTree<'_> {
    CallTree::new(&profile.all(), &[metric], TreeOptions::default())
}

fn spans(profile: &Profile) -> Vec<u64> {
    let mut lengths: Vec<_> =
        profile.all().spans_in_order(|_| true).map(|(_, span)| span.duration()).collect();
    lengths.sort();
    lengths
}

/// Slices of one thread with a name each, from their starts and lengths.
fn trace(slices: &[(u64, u64)], padding: usize) -> String {
    let event = |(number, (start, length))| {
        format!(r#"{{"ph":"X","name":"é{number}","ts":{start}.0,"dur":{length},"x":-1.5}}"#)
    };
    let events: Vec<_> = slices.iter().copied().enumerate().map(event).collect();
    format!(
        r#"{{"padding":"{}","number":12345,"traceEvents":[{}]}}"#,
        " ".repeat(padding),
        events.join(",\n")
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(9), ..Default::default() })]

    #[test]
    fn slices_keep_their_time_and_add_up_to_their_union(slices in vec((0..40u64, 0..20u64), 1..14)) {
        let profile = open(trace(&slices, 0).as_bytes()).unwrap();
        let union = (0..60).filter(|at| slices.iter().any(|&(start, length)| (start..start + length).contains(at)));
        prop_assert_eq!(profile.all().total(&Metric::WallTime), 1000 * union.count() as u64);
        let tree = tree(&profile, Metric::WallTime);
        let totals: BTreeMap<_, _> = hotspots(&tree, 0).iter().map(|spot| (tree.labels[spot.label].text.to_string(), spot.total)).collect();
        let lengths = slices.iter().enumerate().filter(|(_, slice)| slice.1 > 0);
        prop_assert_eq!(totals, lengths.map(|(number, slice)| (format!("é{number}"), 1000 * slice.1)).collect());
    }

    #[test]
    fn the_end_of_a_block_of_text_may_fall_anywhere(slices in vec((0..40u64, 0..20u64), 3), before in 0..200usize) {
        let padded = open(trace(&slices, (256 << 10) - before).as_bytes()).unwrap();
        prop_assert!(padded.capture.is_complete());
        prop_assert_eq!(spans(&padded), spans(&open(trace(&slices, 0).as_bytes()).unwrap()));
    }

    #[test]
    fn a_cut_trace_has_its_whole_events_and_is_incomplete(slices in vec((0..40u64, 0..20u64), 1..6), cut: prop::sample::Index) {
        let text = trace(&slices, 0).into_bytes();
        let text = &text[..cut.index(text.len())];
        let whole = text.windows(2).filter(|pair| pair == b"5}").count();
        let found = open(text).map(|profile| (spans(&profile).len(), profile.capture.is_complete()));
        prop_assert_eq!(found, (whole > 0).then_some((whole, false)));
    }

    #[test]
    fn stacks_survive_folded_text_and_pprof(lines in vec((vec("[a-c]( ?[<é>\\[])?", 1..5), 1..1000u64), 1..12)) {
        let mut expected = BTreeMap::<String, u64>::new();
        lines.iter().for_each(|(frames, weight)| *expected.entry(frames.join(";")).or_default() += weight);
        let text: String = lines.iter().map(|(frames, weight)| format!("{} {weight}\n", frames.join(";"))).collect();
        let (profile, mut packed, mut text) = (open(text.as_bytes()).unwrap(), Vec::new(), Vec::new());
        pprof::write(&profile.all(), &tree(&profile, Metric::Samples), &[Metric::Samples], &mut packed).unwrap();
        folded::write(&tree(&open(&packed).unwrap(), Metric::Samples), &mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        let found = text.lines().filter_map(|line| line.rsplit_once(' '));
        prop_assert_eq!(expected, found.map(|(stack, weight)| (stack.into(), weight.parse().unwrap())).collect());
    }
}
