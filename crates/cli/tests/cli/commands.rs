//! What the commands do with good, old and bad input.

use crate::support::*;

#[test]
fn bad_input_gets_one_clear_error() {
    let lab = Lab::new();
    let mut newer = std::fs::read(project("tests/fixtures/pytorch.ember")).unwrap();
    newer[8] = 99;
    std::fs::write(lab.path("newer"), newer).unwrap();
    std::fs::write(lab.path("junk"), b"\x01\x02 no profile").unwrap();
    for (input, cause) in
        [("newer", "newer"), ("junk", "none of the formats"), ("absent", "No such file")]
    {
        let message = lab.error(&["report", input]);
        assert!(
            message.contains(input) && message.replacen(input, "", 1).contains(cause),
            "{message}"
        );
    }
    assert!(
        lab.error(&["record", "-o", "absent/out.ember", "touch", "ran"])
            .contains("absent/out.ember")
    );
    let missing = lab.try_record(&["no-such-program"]);
    assert_eq!(
        (missing.output.status.code(), text(&missing.output.stderr).lines().count()),
        (Some(127), 1)
    );
    assert!(!lab.path("ran").exists() && !missing.0.exists());
}

#[test]
fn a_range_past_the_end_says_why_it_is_empty() {
    let lab = Lab::new();
    let capture = lab.record(&["true"]).0.clone();
    let output =
        lab.command(&[EMBERLINE, "report", "--from", "99s"]).arg(capture).output().unwrap();
    assert!(output.status.success() && text(&output.stderr).contains("past the end"));
}

#[test]
fn the_default_name_never_overwrites_a_capture() {
    let lab = Lab::new();
    for _ in 0..2 {
        succeed(&mut lab.emberline(&["record", "true"]));
    }
    assert!(lab.path("true.ember").exists() && lab.path("").read_dir().unwrap().count() == 2);
}

/// It is of `tests/workloads/frameworks.py transformer` on an H100, in format version 1.
#[test]
fn a_capture_of_the_first_format_opens_whole() {
    let capture = Capture(project("tests/fixtures/pytorch.ember"));
    let report = capture.report();
    assert_eq!((&report["complete"], &report["gpu"]["kernels"]), (&true.into(), &8220.into()));
    assert_eq!(report["totals"]["tensor-peak"], 187_901_952);
    capture.folded("gpu-time").assert_share(&["train_step (*"], 100.0, 1.0);
    assert!(capture.remarks().contains("launch-bound"));
    assert_eq!(report["gpu"]["work"][0]["from"]["function"], "train_step");
}

#[test]
fn the_demo_works_with_and_without_a_gpu_driver() {
    let mut lab = Lab::new();
    let with_driver = succeed(&mut lab.emberline(&["demo"]));
    assert!(with_driver.contains("GPU work by own time") || lavapipe().is_none(), "{with_driver}");
    let without = succeed(&mut lab.set("VK_ICD_FILENAMES", "/nonexistent").emberline(&["demo"]));
    assert!(
        without.contains("Peak of heap") && !without.contains("GPU work by own time"),
        "{without}"
    );
    assert!(succeed(&mut lab.emberline(&["doctor"])).contains("Vulkan"));
}
