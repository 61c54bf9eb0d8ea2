//! `diff`, and its exit status as a gate.

use serde_json::Value;

use crate::support::*;
use crate::traces::*;

fn gate(lab: &Lab, arguments: &[&str]) -> (i32, String) {
    let output = lab.emberline(&["diff", "--fail-above", "10%"]).args(arguments).output().unwrap();
    (output.status.code().unwrap(), text(&output.stdout) + &text(&output.stderr))
}

#[test]
fn equal_runs_pass_and_a_slower_function_is_named_across_a_rebuild() {
    let lab = Lab::new();
    let program = lab.build("two_halves.c", &[]);
    for _ in 0..7 {
        lab.record(&[&program, "250", "0", "clock"]);
    }
    for (old, new) in (1..=7).flat_map(|old| (old + 1..=7).map(move |new| (old, new))) {
        let (status, output) = gate(&lab, &[&format!("{old}.ember"), &format!("{new}.ember")]);
        assert_eq!(status, 0, "{output}");
    }
    std::fs::rename(lab.build("two_halves.c", &["-O1", "-no-pie"]), lab.path("rebuilt")).unwrap();
    lab.record(&["./rebuilt", "250", "40", "clock"]);
    let (status, output) = gate(&lab, &["1.ember", "8.ember", "-o", "diff.svg"]);
    let verdict = output.split_once("Regression: cpu-time").expect(&output).1;
    assert!(
        status == 1
            && verdict.contains("function changing_half")
            && !verdict.contains("steady_half"),
        "{output}"
    );
    assert!(std::fs::read_to_string(lab.path("diff.svg")).unwrap().contains("changing_half ("));
    assert_eq!(gate(&lab, &["8.ember", "1.ember"]).0, 0);
}

#[test]
fn growth_that_few_samples_cannot_prove_passes_and_says_so() {
    let lab = Lab::new();
    for (scale, status, verdict) in
        [(1, 0, "within the noise. Record for longer"), (100, 1, "function b: ")]
    {
        lab.input("old", format!("app;a {0}\napp;b {0}\n", 20 * scale));
        lab.input("new", format!("app;a {}\napp;b.constprop.0 {}\n", 20 * scale, 28 * scale));
        let (found, output) = gate(&lab, &["old", "new"]);
        assert!(found == status && output.contains(verdict), "{output}");
    }
    let json: Value = serde_json::from_str(&gate(&lab, &["old", "new", "--json"]).1).unwrap();
    let own = &json["metrics"][0]["rows"][0]["self"];
    assert_eq!([&own["old"], &own["new"], &own["noise"]], [2000, 2800, 208]);
    assert!(json["regression"] == true && json["causes"][0] == "b");
}

#[test]
fn a_small_helper_that_grew_faster_does_not_hide_the_function_with_all_the_growth() {
    let lab = Lab::new();
    for (name, [work, clock]) in [("old", [2270, 230]), ("new", [2860, 640])] {
        let steady = "app;steady;spin 2270\napp;steady;spin;clock 230";
        lab.input(name, format!("{steady}\napp;slow;spin {work}\napp;slow;spin;clock {clock}\n"));
    }
    let json: Value = serde_json::from_str(&gate(&lab, &["old", "new", "--json"]).1).unwrap();
    assert_eq!(json["causes"], serde_json::json!(["slow", "clock", "spin"]));
}

#[test]
fn a_slower_kernel_fails_though_the_cpu_is_the_same() {
    let lab = Lab::new();
    lab.input("old", torch_trace());
    lab.input("new", torch_trace().replace("\"dur\": 40", "\"dur\": 56"));
    let (status, output) = gate(&lab, &["old", "new"]);
    assert!(
        status == 1 && output.contains("kernel [gpu] gemm<float, 8>: 40.0 µs to 56.0 µs"),
        "{output}"
    );
    assert!(output.contains("Passed: wall-time"), "{output}");
}

#[test]
fn frames_are_compared_one_with_another_allowing_for_their_spread() {
    use emberline_capture::SpanKind;
    let lab = Lab::new();
    let record = |name: &str, times: &[u64]| {
        let mut job = Job::new(&lab.path(name), None);
        for (&time, frame) in times.iter().zip(1..) {
            job.frame(1000 * frame, 1000);
            job.work(SpanKind::Pass, "shadows", 1000 * frame + 1, time);
        }
        job.finish();
    };
    record("steady", &[100; 20]);
    record("longer", &[100; 40]);
    record("slower", &[120; 10]);
    record("uneven", &[20, 220].repeat(10));
    let statuses = ["longer", "slower", "uneven"].map(|new| gate(&lab, &["steady", new]).0);
    assert_eq!(statuses, [0, 1, 0]);
    record("warming", &[&[900], &[100; 19][..]].concat());
    record("warming-slower", &[&[900], &[130; 19][..]].concat());
    assert_eq!(gate(&lab, &["warming", "warming-slower"]).0, 1);
    assert!(gate(&lab, &["steady", "slower"]).1.contains("range [gpu] shadows: "));
}

#[test]
fn the_gate_refuses_what_it_cannot_judge() {
    let (lab, trace) = (Lab::new(), torch_trace());
    lab.input("trace", &trace);
    lab.input("cut", &trace[..trace.len() - 100]);
    lab.input("stacks", FOLDED);
    for (arguments, cause) in [
        (&["trace", "cut"][..], "cut is incomplete"),
        (&["trace", "stacks"], "stacks has no wall-time"),
        (&["stacks", "stacks", "--metric", "heap-peak"], "has no heap-peak"),
    ] {
        let (status, output) = gate(&lab, arguments);
        assert!(status == 2 && output.contains(cause), "{output}");
    }
}
