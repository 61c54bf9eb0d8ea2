//! The program behaves as it would alone, and all its processes are recorded.

use std::os::unix::process::ExitStatusExt;

use crate::support::*;

#[test]
fn children_are_recorded_however_they_are_started() {
    let lab = Lab::new();
    let recorded = lab.record(&["--heap", &lab.build("process_cases.c", &[]), "children"]);
    assert_eq!(recorded.folded("heap-leaked").under(&["work"]), 9 * 1000);
    assert_near(
        recorded.folded("cpu-time").under(&["main", "work"]) as f64,
        45e7,
        5e7,
        "nine times 50 ms",
    );
}

#[test]
fn every_end_keeps_its_status_and_its_last_allocation() {
    let lab = Lab::new();
    let program = lab.build("process_cases.c", &[]);
    for end in ["exit", "_exit", "segfault", "signal 2", "signal 6", "signal 9", "signal 15"] {
        let words: Vec<_> = [&*program].into_iter().chain(end.split(' ')).collect();
        let plain = lab.command(&words).status().unwrap();
        let recorded = lab.try_record(&[&["--heap"], &words[..]].concat());
        let status = recorded.output.status;
        assert_eq!((status.code(), status.signal()), (plain.code(), plain.signal()), "{end}");
        assert_eq!(recorded.folded("heap-leaked").under(&["main", "work"]), 1000, "{end}");
        assert_eq!(recorded.report()["complete"], true);
    }
}

#[test]
fn scripts_pipes_input_and_signal_masks_are_as_before() {
    let lab = Lab::new();
    let script = "#!/bin/sh\nread line\necho $line | tr a-z A-Z | sort\ngrep -E 'SigBlk|SigIgn' /proc/self/status\numask; ulimit -n\necho oops >&2\nexit 7\n";
    std::fs::write(lab.path("script"), script).unwrap();
    let run = |prefix: &str| {
        lab.command(&[
            "sh",
            "-c",
            &format!("chmod +x script; trap '' HUP; echo hello | {prefix} ./script"),
        ])
        .output()
        .unwrap()
    };
    let plain = run("");
    assert_eq!(plain.status.code(), Some(7));
    assert_eq!(run(&format!("{EMBERLINE} record --quiet --heap --")), plain);
}

#[test]
fn no_descriptor_is_taken_and_dlopen_sees_its_real_caller() {
    let lab = Lab::new();
    lab.build("plugin.c", &["-shared", "-fPIC", "-DNAME=name"]);
    let program = lab.build("process_cases.c", &["-Wl,--enable-new-dtags,-rpath,$ORIGIN"]);
    lab.record(&["--heap", &program, "dlopen"]);
    assert_eq!(
        text(&lab.record(&["--heap", &program, "descriptors"]).output.stdout),
        succeed(&mut lab.command(&[&*program, "descriptors"]))
    );
}

#[test]
fn a_static_program_gets_cpu_samples_and_a_note() {
    let lab = Lab::new();
    let recorded = lab.record(&["--heap", &lab.build("names.cpp", &["-static"])]);
    recorded.folded("cpu-time").assert_share(&["main"], 100.0, 5.0);
    assert!(recorded.remarks().contains("statically linked"));
}
