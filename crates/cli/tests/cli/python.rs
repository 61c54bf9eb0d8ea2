//! Python frames, on real interpreters.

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
            assert_near(time as f64, 2e8, 3e7, &format!("{name} in\n{folded}"));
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
