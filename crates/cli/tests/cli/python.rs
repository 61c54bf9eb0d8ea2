//! Python frames, on real interpreters.

use std::collections::BTreeMap;

use crate::support::*;

fn interpreter(lab: &Lab, version: &str) -> Option<String> {
    let headers = format!("-I{}", tool(&format!("python{version}/include/python{version}"))?);
    std::fs::rename(
        lab.build("extension.c", &["-shared", "-fPIC", &headers]),
        lab.path("extension.so"),
    )
    .unwrap();
    std::fs::copy(workload("python_truth.py"), lab.path("python_truth.py")).unwrap();
    tool(&format!("python{version}/bin/python"))
}

fn check(version: &str) {
    let lab = Lab::new();
    let python = need!(interpreter(&lab, version), "Python {version} is not installed");
    let deny = lab.build("deny_perf.c", &[]);
    let frame = |name: &str, line: u32| {
        format!("{name} ({}:{line})", lab.path("python_truth.py").display())
    };
    let ways = [
        ("plain", 20),
        ("generator", 25),
        ("coroutine", 30),
        ("in_thread", 34),
        ("in_worker", 38),
        ("called_back", 42),
    ];
    for launcher in [&[][..], &[&*deny]] {
        let folded = lab
            .record_through(launcher, &[&python, "python_truth.py", "0.2"])
            .succeeded()
            .folded("cpu-time");
        for (name, line) in ways {
            let time = folded.under(&[&frame(name, line), "spin (*"]);
            assert_near(time as f64, 2e8, 5e7, &format!("{name} in\n{folded}"));
        }
        assert!(
            folded.under(&["<module> (*", "main (*", "extension_call", "called_back (*"])
                > 150_000_000
        );
        assert_eq!(folded.under(&["spin (*", "_PyEval_EvalFrameDefault"]), 0);
    }
    let recorded = lab.record(&["--heap", &python, "python_truth.py", "0"]);
    let hoard = ["main (*", &frame("hoard", 46)];
    assert_near(recorded.folded("heap-peak").under(&hoard) as f64, 21.4e6, 1e5, "the peak");
    assert!(recorded.folded("heap-allocations").under(&hoard) > 10_000);
    check_random_paths(&lab, &python);
    check_reused_code(&lab, &python);
}

/// A frame may be just like an earlier one, and yet run another function.
fn check_reused_code(lab: &Lab, python: &str) {
    std::fs::copy(workload("python_reuse.py"), lab.path("reuse.py")).unwrap();
    let recorded = lab.record(&["--heap", "env", "PYTHONMALLOC=pymalloc", python, "reuse.py"]);
    assert!(text(&recorded.output.stdout).trim().parse::<u32>().unwrap() < 10);
    let folded = recorded.folded("heap-bytes");
    for number in 0..50 {
        assert_eq!(folded.under(&[&format!("f{number} (*")]) / 1000, 1000 + number, "{folded}");
    }
}

/// Each stack is made from the one before it, so any slip would show as a path that never ran.
fn check_random_paths(lab: &Lab, python: &str) {
    std::fs::copy(workload("python_paths.py"), lab.path("paths.py")).unwrap();
    let recorded = lab.record(&["--heap", python, "paths.py"]).succeeded();
    let (mut expected, mut found) = (BTreeMap::new(), BTreeMap::new());
    for path in text(&recorded.output.stdout).lines() {
        *expected.entry(path.to_owned()).or_insert(0) += 1;
    }
    let file = format!(" ({}", lab.path("paths.py").display());
    for (mut frames, bytes) in recorded.folded("heap-bytes").0 {
        frames.retain(|frame| frame.contains(&file) || frame == "extension_call");
        let path = frames.join(";").replace(&file, "").replace(')', "");
        if let Some(callers) = path.strip_suffix(";leaf:31") {
            *found.entry(callers.to_owned()).or_insert(0) += bytes / 1033;
        }
    }
    found.retain(|_, count| *count > 0);
    assert!(expected.len() > 500 && found == expected, "{} of {}", found.len(), expected.len());
}

#[test]
fn python_3_10() {
    check("3.10")
}

#[test]
fn python_3_11() {
    check("3.11")
}

#[test]
fn python_3_12() {
    check("3.12")
}

#[test]
fn python_3_13() {
    check("3.13")
}

#[test]
fn python_3_14() {
    check("3.14")
}

#[test]
fn code_that_cannot_be_unwound_stays_beneath_its_python_callers() {
    let lab = Lab::new();
    let python = need!(interpreter(&lab, "3.12"), "Python 3.12 is not installed");
    let script = "import extension\ndef product(): extension.bare()\nfor _ in range(3): product()";
    let folded = lab.record(&[&python, "-c", script]).folded("cpu-time");
    let in_order = folded.under(&["[truncated]", "<module> (*", "product (*", "bare_loop"]);
    assert!(in_order > folded.total() / 2, "{folded}");
    assert_eq!(folded.under(&["bare_loop", "product (*"]), 0);
}

#[test]
fn a_stripped_interpreter_gives_python_frames() {
    let python = need!(
        Some("/usr/bin/python3").filter(|path| std::fs::exists(path).unwrap()),
        "the system has no Python"
    );
    let script = "def count():\n  for _ in range(30_000_000): pass\ncount()";
    Lab::new().record(&[python, "-c", script]).folded("cpu-time").assert_share(
        &["<module> (<string>:3)", "count (<string>:2)"],
        100.0,
        15.0,
    );
}

#[test]
fn an_unknown_version_gives_native_frames_and_a_note() {
    let lab = Lab::new();
    let python = need!(interpreter(&lab, "3.9"), "Python 3.9 is not installed");
    let recorded = lab.record(&[&python, "python_truth.py", "0.05"]);
    assert!(recorded.folded("cpu-time").under(&["extension_call", "_PyEval_EvalFrameDefault"]) > 0);
    assert!(recorded.remarks().contains("Python 3.9"));
}
