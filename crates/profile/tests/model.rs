//! Call trees, busy time and frames, on profiles with known answers.

mod support;

use emberline_capture::*;
use emberline_profile::activity::{Union, activities};
use emberline_profile::frames::{Bound, Frames, Spread};
use emberline_profile::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::{Builder, map, paths};

fn sampled(stacks: &[(&str, u64)]) -> Profile {
    let mut builder = Builder::new();
    let name = builder.writer.name("cpu-clock");
    let event =
        builder.writer.add_event(Event { name, unit: Unit::Nanoseconds, role: EventRole::Cpu });
    for (&(frames, weight), time) in stacks.iter().zip(1..) {
        let (thread, stack) = (builder.thread, builder.stack(frames));
        builder.writer.sample(Sample { time, thread, event, stack, count: 1, weight });
    }
    builder.finish()
}

fn span(start: Time, end: Time, issued: Time) -> Span {
    Span { start, end, issued, ..Span::default() }
}

#[test]
fn recursion_counts_once_in_a_total() {
    let profile = sampled(&[("main;f;f;f;g", 5), ("main;f", 2), ("main;g", 1)]);
    let tree = CallTree::new(&profile.all(), &[Metric::CpuTime], TreeOptions::default());
    let spots: Vec<_> = hotspots(&tree, 0)
        .iter()
        .map(|spot| (tree.labels[spot.label].function, spot.own, spot.total))
        .collect();
    assert_eq!(spots, [("g", 6, 6), ("f", 2, 7), ("main", 0, 8)]);
}

#[test]
fn an_inverted_tree_begins_at_the_leaves() {
    let profile = sampled(&[("main;f;g", 5), ("main;g", 1)]);
    let inverted = paths(
        &profile.all(),
        Metric::CpuTime,
        TreeOptions { inverted: true, ..Default::default() },
    );
    assert_eq!(inverted, map([("g;f;main;app", 5), ("g;main;app", 1)]));
}

#[test]
fn a_coarse_inverted_tree_ends_at_narrow_nodes_and_keeps_their_weight() {
    let profile = sampled(&[("main;f;g", 80), ("main;h;g", 9), ("main;i;g", 10), ("main;j", 1)]);
    let options = TreeOptions { inverted: true, resolution: 10, ..Default::default() };
    let expected = [("g;f;main;app", 80), ("g;h", 9), ("g;i;main;app", 10), ("j", 1)];
    assert_eq!(paths(&profile.all(), Metric::CpuTime, options), map(expected));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_total_is_the_own_value_and_the_childrens_totals_however_a_tree_was_inverted(
        stacks in prop::collection::vec(("[a-c](;[a-c]){0,6}", 0..1000u64), 0..40),
        resolution in 0..20u32,
    ) {
        let stacks: Vec<_> = stacks.iter().map(|(frames, weight)| (&**frames, *weight)).collect();
        let (profile, metrics) = (sampled(&stacks), [Metric::GpuTime, Metric::CpuTime, Metric::Samples]);
        let build = |inverted| {
            CallTree::new(&profile.all(), &metrics, TreeOptions { inverted, resolution, ..Default::default() })
        };
        let trees = [build(false), build(true), build(false).inverted(resolution)];
        for tree in &trees {
            let totals = [0, 1, 2].map(|metric| tree.total(NodeId::ROOT, metric));
            prop_assert_eq!(totals, [0, stacks.iter().map(|stack| stack.1).sum(), stacks.len() as u64]);
            for (node, metric) in tree.nodes().flat_map(|node| [0, 1, 2].map(|metric| (node, metric))) {
                let below: u64 = tree.children(node).iter().map(|&child| tree.total(child, metric)).sum();
                prop_assert_eq!(tree.total(node, metric), tree.own(node, metric) + below);
            }
        }
        let [_, direct, derived] = trees.map(|tree| {
            let describe = |(node, depth)| (depth, tree.label(node).text.to_string(), tree.own(node, 1));
            Vec::from_iter(tree.depth_first(|_| true).map(describe))
        });
        prop_assert_eq!(direct, derived);
    }
}

#[test]
fn the_interpreter_shows_only_where_there_is_no_python_frame() {
    let profile = sampled(&[("c:run;c:eval;py:step;c:call;sort", 5), ("c:run;c:init", 1)]);
    let shown = |interpreter_frames| {
        paths(
            &profile.all(),
            Metric::CpuTime,
            TreeOptions { interpreter_frames, ..Default::default() },
        )
    };
    assert_eq!(shown(false), map([("step;sort", 5), ("run;init", 1)]));
    assert_eq!(shown(true), map([("run;eval;step;call;sort", 5), ("run;init", 1)]));
}

#[test]
fn filters_select_by_time_and_refuse_what_is_not_there() {
    let profile = sampled(&[("a", 1), ("b", 2), ("c", 4)]);
    let between =
        Filter { from: Some(1), to: Some(2), thread: Some("app".into()), ..Filter::default() };
    assert_eq!(profile.select(&between).unwrap().total(&Metric::CpuTime), 2);
    let error = profile
        .select(&Filter { process: Some("other".into()), ..Filter::default() })
        .err()
        .unwrap();
    assert_eq!(error.to_string(), r#"no process has the id or name "other"; there are 1 "app""#);
    assert!(profile.all().metric("gpu-tme").unwrap_err().to_string().contains("cpu-time, samples"));
}

#[test]
fn quick_kernels_that_wait_for_their_launch_are_launch_bound() {
    let stretch = |length: u64, queued: u64| {
        let mut builder = Builder::new();
        let track = builder.track(None);
        for start in (1_000_000..2_000_000).step_by(10_000) {
            builder.span(track, SpanKind::Kernel, "k", span(start, start + length, start - queued));
        }
        activities(&builder.finish().all())[0].launch_bound
    };
    assert_eq!([stretch(2000, 5000), stretch(9500, 5000), stretch(2000, 900_000)], [992_000, 0, 0]);
}

#[test]
fn work_belongs_to_the_frame_that_submitted_it() {
    let mut builder = Builder::new();
    let (gpu, swapchain) = (builder.track(None), builder.track(Some(TrackKind::Frames)));
    let thread = builder.track(Some(TrackKind::Thread(builder.thread)));
    for number in 0..5 {
        let start = 1000 * (number + 1);
        builder.span(
            swapchain,
            SpanKind::Frame,
            "frame",
            Span { amount: number, ..span(start, start + 1000, 0) },
        );
        builder.span(thread, SpanKind::Wait, "wait", span(start, start + 400, 0));
        builder.span(gpu, SpanKind::Pass, "shadows", span(start + 900, start + 1000, start + 500));
        let length = if number == 3 { 800 } else { 100 };
        builder.span(
            gpu,
            SpanKind::Pass,
            "lights",
            span(start + 1050, start + 1050 + length, start + 600),
        );
    }
    let profile = builder.finish();
    let frames = Frames::new(&profile.all());
    let figures: Vec<_> = frames
        .frames
        .iter()
        .map(|frame| (frame.cpu_time(), frame.gpu.span(), frame.gpu.length, frame.bound()))
        .collect();
    let usual = (600, 250, 200, Bound::Cpu);
    assert_eq!(figures, [usual, usual, usual, (600, 950, 900, Bound::Gpu), usual]);
    let growth = &frames.growth(&profile.all(), &frames.worst(1))[0];
    assert_eq!(
        growth.iter().map(|one| (one.range.as_str(), one.time, one.usual)).collect::<Vec<_>>(),
        [("lights", 800, 100)]
    );
    assert_eq!(frames.work(&profile.all(), 3).len(), 2);
}

#[test]
fn percentiles_are_by_nearest_rank() {
    assert_eq!(Spread::of(1..=200), Spread { median: 100, p95: 190, p99: 198, max: 200 });
    assert_eq!(Spread::of(std::iter::empty()), Spread::default());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn busy_time_is_a_union_and_gpu_time_a_sum(work in prop::collection::vec((1..300u64, 0..40u64, any::<[bool; 2]>()), 1..60)) {
        let mut builder = Builder::new();
        let tracks = [builder.track(None), builder.track(Some(TrackKind::Gpu(DeviceId(0))))];
        for &(start, length, [other, flush]) in &work {
            builder.span(tracks[usize::from(other)], SpanKind::Kernel, "k", span(start, start + length, 0));
            if flush {
                builder.writer.flush();
            }
        }
        let profile = builder.finish();
        let covered = (0..400).filter(|time| work.iter().any(|&(start, length, _)| (start..start + length).contains(time)));
        let (start, end) = (work.iter().map(|one| one.0).min().unwrap(), work.iter().map(|one| one.0 + one.1).max().unwrap());
        prop_assert_eq!(activities(&profile.all())[0].busy, Union { start, end, length: covered.count() as u64 });
        prop_assert_eq!(profile.all().total(&Metric::GpuTime), work.iter().map(|one| one.1).sum::<u64>());
    }
}
