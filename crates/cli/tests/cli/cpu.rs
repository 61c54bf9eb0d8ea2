//! CPU time and wall time by stack.

use crate::support::*;

fn check_cpu_truth(recorded: &Recorded, recursion: &str, metric: &str, points: f64) {
    let (folded, truth) = (recorded.folded(metric), &recorded.truth()["cpu_seconds"]);
    let seconds: f64 =
        truth.as_object().unwrap().values().map(|share| share.as_f64().unwrap()).sum();
    let share = |name: &str| 100.0 * truth[name].as_f64().unwrap() / seconds;
    folded.assert_share(&["main"], 100.0, 1.0);
    folded.assert_share(&["main", "share_50", "inlined_burn", "burn"], share("share_50"), points);
    folded.assert_share(
        &[&["main", "share_30"], &[recursion; 200][..], &["burn"]].concat(),
        share("share_30"),
        points,
    );
    folded.assert_share(
        &["main", "share_20", "via_qsort", "compare_and_burn", "burn"],
        share("share_20") / 2.0,
        points,
    );
    folded.assert_share(
        &["main", "share_20", "via_signal", "[signal]", "on_signal", "burn"],
        share("share_20") / 2.0,
        points,
    );
    assert_near(
        recorded.folded("cpu-time").total() as f64 / 1e9,
        seconds,
        0.05 * seconds,
        "CPU seconds",
    );
}

#[test]
fn shares_are_true_through_inlining_recursion_libc_and_a_signal() {
    let lab = Lab::new();
    let recorded = lab.record(&[&lab.build("cpu_truth.c", &["-fomit-frame-pointer"]), "50"]);
    check_cpu_truth(&recorded, "recurse_deep", "samples", 3.0);
    let report = recorded.report();
    assert_eq!(
        (&report["complete"], &report["events"][0]["name"]),
        (&true.into(), &"cpu-clock".into())
    );
    assert_eq!(report["cpu"]["functions"][0]["function"], "burn");
    assert!(report["cpu"]["lines"][0]["file"].as_str().unwrap().ends_with("cpu_truth.c"));
}

#[test]
fn stacks_deeper_than_perf_copies_are_whole() {
    let lab = Lab::new();
    check_cpu_truth(
        &lab.record(&[&lab.build("cpu_truth.c", &[]), "100", "huge"]),
        "recurse_huge",
        "samples",
        3.0,
    );
}
