//! The timeline's index against the obvious, slow way of drawing the same picture.

mod support;

use std::collections::BTreeMap;

use emberline_capture::*;
use emberline_profile::timeline::*;
use emberline_profile::{Filter, Profile};
use proptest::prelude::*;
use support::Builder;

/// A start, a length, a depth, and whether a block ends after it.
type Plan = (u64, u64, u16, bool);

fn profile_of(plans: &[Plan]) -> Profile {
    let mut builder = Builder::new();
    let (track, thread) = (builder.track(None), builder.thread);
    for &(start, length, depth, ends_block) in plans {
        let name = builder.writer.name(&format!("kernel {}", length % 3));
        let operation =
            builder.writer.operation(&Operation { kind: SpanKind::Kernel, name, launch: None });
        let site = builder.writer.site(Site { operation, thread, stack: StackId::ROOT, depth });
        builder.writer.span(track, Span { start, end: start + length, site, ..Span::default() });
        if ends_block {
            builder.writer.flush();
        }
    }
    builder.finish()
}

/// Mostly in order and mostly short, as real tracks are, but not always.
fn plans() -> impl Strategy<Value = Vec<Plan>> {
    let length = prop_oneof![10 => 0..300u64, 3 => 0..3_000u64, 1 => 0..90_000u64];
    let delay = prop_oneof![20 => Just(0u64), 1 => 0..20_000u64];
    let steps = (0..400u64, delay, length, 0..3u16, prop::bool::weighted(0.05));
    prop::collection::vec(steps, 1..400).prop_map(|steps| {
        let mut now = 20_001;
        let plan = |(gap, delay, length, depth, ends_block)| {
            now += gap;
            (now - delay, length, depth, ends_block)
        };
        steps.into_iter().map(plan).collect()
    })
}

/// Every span in the first row of its depth that is free.
fn rows_by_hand(profile: &Profile) -> Vec<Vec<Span>> {
    let (all, mut depths) = (profile.all(), BTreeMap::<u16, Vec<Vec<Span>>>::new());
    for (_, span) in all.spans_in_order(|_| true) {
        let rows = depths.entry(all.tables.sites[span.site].depth).or_default();
        match rows.iter_mut().find(|row| row.iter().all(|other| other.end <= span.start)) {
            Some(row) => row.push(span),
            None => rows.push(vec![span]),
        }
    }
    depths.into_values().flatten().collect()
}

proptest! {
    #[test]
    fn blocks_merge_into_the_order_of_a_sort(plans in plans()) {
        let profile = profile_of(&plans);
        let merged: Vec<_> =
            profile.all().spans_in_order(|_| true).map(|(_, span)| (span.start, span.end)).collect();
        let mut sorted: Vec<_> = plans.iter().map(|plan| (plan.0, plan.0 + plan.1)).collect();
        sorted.sort_by_key(|&(start, end)| (start, u64::MAX - end));
        prop_assert_eq!(merged, sorted);
    }

    #[test]
    fn any_window_shows_what_folding_every_span_would(
        plans in plans(),
        (fewest, batch) in (1..60usize, 1..5usize),
        start in 0..120_000u64,
        length in prop_oneof![1..2_000u64, 1..400_000u64],
        pixels in 1..2_000u32,
    ) {
        let profile = profile_of(&plans);
        let all = profile.all();
        let index = SpanIndex::with_pages(&all, all.span_blocks(|_| true), fewest, batch);
        let (window, rows) = (Window::new(start..start + length, pixels), rows_by_hand(&profile));
        prop_assert_eq!(index.rows(), rows.len());
        for (row, (items, spans)) in index.items(&window, 0..usize::MAX).iter().zip(&rows).enumerate() {
            let mut expected = Vec::new();
            for span in spans.iter().filter(|span| (window.start..window.end).contains(&span.start)) {
                Item::of(span).fold_into(&mut expected, window.shift);
            }
            let (entering, inside) = items.split_at(items.partition_point(|item| item.start < window.start));
            prop_assert_eq!(inside, &expected);
            let reaching = spans.iter().find(|span| span.start < window.start && span.end > window.start);
            prop_assert_eq!(entering.last().map(|item| item.end), reaching.map(|span| span.end));
            prop_assert!(items.len() <= 2 * (pixels as usize + 3));
            for item in items.iter().filter(|item| item.count == 1 && item.busy > 0).take(2) {
                prop_assert_eq!(index.span(row, item.start).map(|span| Item::of(&span)), Some(*item));
            }
        }
    }

    #[test]
    fn the_whole_track_accounts_for_every_span(plans in plans(), pixels in 1..300u32) {
        let profile = profile_of(&plans);
        let all = profile.all();
        let index = SpanIndex::with_pages(&all, all.span_blocks(|_| true), 10, 2);
        let window = Window::new(0..profile.end + 1, pixels);
        let items = index.items(&window, 0..index.rows()).concat();
        prop_assert_eq!(items.iter().map(|item| item.count as usize).sum::<usize>(), plans.len());
        prop_assert_eq!(items.iter().map(|item| item.busy).sum::<u64>(), plans.iter().map(|plan| plan.1).sum::<u64>());
        prop_assert!(items.iter().all(|item| item.count == 1 || item.longest < 1 << window.shift));
    }

    #[test]
    fn a_curve_keeps_the_peak_and_the_last_value_of_each_bucket(
        values in prop::collection::vec(-1000..1000i32, 1..900),
        start in 0..2_000u64,
        length in 1..4_000u64,
        pixels in 1..40u32,
    ) {
        let step = |(index, &value)| Step { time: 3 * index as u64, high: f64::from(value) + 0.5, value: f64::from(value) };
        let steps: Vec<Step> = values.iter().enumerate().map(step).collect();
        let window = Window::new(start..start + length, pixels);
        let mut expected = Vec::from_iter(
            steps.iter().rfind(|step| step.time < window.start).map(|step| Step { high: step.value, ..*step }),
        );
        let inside: Vec<_> = steps.iter().filter(|step| (window.start..window.end).contains(&step.time)).collect();
        expected.extend(inside.chunk_by(|a, b| a.time >> window.shift == b.time >> window.shift).map(|bucket| Step {
            time: bucket[0].time,
            high: bucket.iter().map(|step| step.high).fold(f64::MIN, f64::max),
            value: bucket[bucket.len() - 1].value,
        }));
        prop_assert_eq!(Curve::new(steps).unwrap().steps(&window), expected);
    }
}

#[test]
fn spans_past_the_most_overlaps_are_counted_in_the_last_row() {
    let plans: Vec<Plan> = (0..1000).map(|index| (10 + index, 5000, 0, index % 300 == 0)).collect();
    let profile = profile_of(&plans);
    let all = profile.all();
    let index = SpanIndex::with_pages(&all, all.span_blocks(|_| true), 1, 1);
    let rows = index.items(&Window::new(0..8000, 8000), 0..index.rows());
    assert!(index.is_crowded());
    assert_eq!(rows.len(), MOST_OVERLAPS);
    assert_eq!(rows.concat().iter().map(|item| item.count).sum::<u32>(), 1000);
}

#[test]
fn a_filter_leaves_out_spans_and_the_rows_that_only_they_need() {
    let profile = profile_of(&[(11, 50, 0, false), (21, 50, 0, false), (101, 5, 0, false)]);
    let late = profile.select(&Filter { from: Some(50), ..Filter::default() }).unwrap();
    let timeline = Timeline::new(&late);
    let rows = timeline.spans[&TrackId(0)].items(&Window::new(0..200, 200), 0..9);
    assert_eq!(rows.iter().map(|row| (row.len(), row[0].start)).collect::<Vec<_>>(), [(1, 101)]);
}

#[test]
fn samples_keep_their_count_and_their_time_at_any_zoom() {
    let mut builder = Builder::new();
    let (name, stack, thread) = (builder.writer.name("cpu"), builder.stack("main"), builder.thread);
    let event =
        builder.writer.add_event(Event { name, unit: Unit::Nanoseconds, role: EventRole::Cpu });
    for time in (1..=500).rev().map(|index| index * 170) {
        builder.writer.sample(Sample { time, thread, event, stack, count: 1, weight: 100 });
    }
    let profile = builder.finish();
    let all = profile.all();
    let samples = &Timeline::new(&all).samples[&thread];
    for pixels in [2, 30, 100_000] {
        let bursts = samples.bursts(&Window::new(0..100_000, pixels));
        assert!(bursts.len() <= pixels as usize + 1);
        assert!(bursts.is_sorted_by(|a, b| a.end <= b.start));
        let sums = bursts.iter().fold((0, 0), |sum, one| (sum.0 + one.count, sum.1 + one.busy));
        assert_eq!(sums, (500, 50_000));
    }
    let inside_one = samples.bursts(&Window::new(300..310, 10));
    assert_eq!(inside_one, [Burst { start: 240, end: 340, busy: 100, count: 1, stack }]);
}
