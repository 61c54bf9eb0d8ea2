//! Recordings that end badly still leave a capture, and the program runs on.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// A recording of a program that allocates for each byte of its input, and its next lines of output.
fn serve(lab: &Lab) -> (Child, impl FnMut() -> String + use<>) {
    let record = [
        "record",
        "-q",
        "--heap",
        "-o",
        "served.ember",
        &lab.build("process_cases.c", &[]),
        "serve",
    ];
    let mut child =
        lab.emberline(&record).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "serving");
    (child, move || lines.next().unwrap_or_default())
}

#[test]
fn the_program_outlives_a_killed_recorder_whose_capture_opens() {
    let lab = Lab::new();
    let (mut recorder, mut next_line) = serve(&lab);
    let mut input = recorder.stdin.take().unwrap();
    std::thread::sleep(Duration::from_secs(2));
    recorder.kill().and_then(|()| recorder.wait()).unwrap();
    // This is more than the channel holds.
    input.write_all(b"12345678").unwrap();
    drop(input);
    assert_eq!(next_line(), "served");
    let capture = Capture(lab.path("served.ember"));
    assert_eq!(capture.report()["complete"], false);
    assert_eq!(capture.folded("heap-leaked").under(&["work"]), 1000);
}

#[test]
fn a_signal_to_the_recorder_reaches_the_program_and_the_capture_is_whole() {
    let lab = Lab::new();
    let (mut recorder, mut next_line) = serve(&lab);
    let _input = recorder.stdin.take();
    kill_process(Pid::from_child(&recorder), Signal::TERM).unwrap();
    assert!(!recorder.wait().unwrap().success() && next_line().is_empty());
    assert_eq!(Capture(lab.path("served.ember")).report()["complete"], true);
    assert_eq!(lab.path("served.ember").metadata().unwrap().permissions().mode() & 0o77, 0);
}

#[test]
fn a_full_disk_is_reported_and_the_program_runs_on() {
    let lab = Lab::new();
    let unshare = need!(shell_with_own_mounts(), "namespaces cannot be made here");
    let program = lab.build("cpu_truth.c", &[]);
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=4k none small; {EMBERLINE} record -o small/full.ember {program}; cp small/* ."
    );
    let output = lab.command(&unshare).arg(script).output().unwrap();
    assert!(
        text(&output.stdout).contains("cpu_seconds")
            && text(&output.stderr).contains("No space left")
    );
    assert_eq!(Capture(lab.path("full.ember")).report()["complete"], false);
}

#[test]
fn a_program_that_scribbles_on_the_shared_memory_leaves_a_capture_that_opens() {
    let lab = Lab::new();
    let program = lab.build("process_cases.c", &[]);
    let damaged = (1..=8).map(|seed| {
        let recorded = lab.record(&["--heap", &program, "scribble", &seed.to_string()]);
        assert_eq!(text(&recorded.output.stdout).trim(), "scribbled");
        recorded.report()["losses"]["damaged-agent-records"].as_u64().unwrap_or(0)
    });
    assert!(damaged.sum::<u64>() > 0);
}

#[test]
fn nothing_is_left_behind_but_the_capture_and_a_private_cache() {
    let mut lab = Lab::new();
    for variable in ["TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "HOME"] {
        let folder = lab.path("").display().to_string();
        lab.set(variable, &folder);
    }
    lab.record(&["--heap", "sh", "-c", "ls | cat"]).report();
    let entries = lab.path("").read_dir().unwrap().map(Result::unwrap);
    let mut left: Vec<_> = entries
        .map(|entry| (entry.file_name(), entry.metadata().unwrap().permissions().mode() & 0o77))
        .collect();
    left.sort();
    assert_eq!(left, [("1.ember".into(), 0), ("emberline".into(), 0)]);
}
