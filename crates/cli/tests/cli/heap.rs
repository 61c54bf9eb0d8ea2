//! `record --heap`.

use crate::support::*;

#[test]
fn every_figure_of_heap_truth_is_exact() {
    let lab = Lab::new();
    let recorded = lab.record(&["--heap", &lab.build("heap_truth.c", &["-fno-builtin", "-w"])]);
    let truth = recorded.truth();
    for (key, measure) in [
        ("allocations", "allocations"),
        ("bytes", "bytes"),
        ("at_peak", "peak"),
        ("leaked", "leaked"),
    ] {
        let folded = recorded.folded(&format!("heap-{measure}"));
        for (function, figures) in truth["functions"].as_object().unwrap() {
            assert_eq!(folded.under(&[function]), figures[key], "{key} of {function}");
        }
        assert_eq!(folded.total() - folded.under(&["*pthread_create*"]), truth["total"][key]);
    }
    assert_eq!(recorded.folded("heap-temporary").under(&["temporary_churn"]), 10_000);
    let top = &recorded.report()["memory"][0]["at_peak"][0];
    assert_eq!((&top["function"], &top["line"]), (&"peak_spike".into(), &156.into()));
}

#[test]
fn a_real_programs_allocation_count_equals_valgrinds() {
    let (valgrind, sqlite) =
        need!(program("valgrind").zip(program("sqlite3")), "valgrind and sqlite3 are needed");
    let lab = Lab::new();
    let job = "create table t as select value, hex(value) from generate_series(1, 5000); select count(*) from t order by 1;";
    let summary =
        text(&lab.command(&[&*valgrind, &sqlite, ":memory:", job]).output().unwrap().stderr);
    let count = summary
        .split("total heap usage: ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .replace(',', "");
    let report = lab.record(&["--heap", &sqlite, ":memory:", job]).report();
    assert_eq!(report["totals"]["heap-allocations"].to_string(), count);
}

fn check_every_way(lab: &Lab, flags: &[&str], launcher: &[&str]) -> Recorded {
    let program = lab.build("heap_cases.cpp", &[&["-w"], flags].concat());
    let recorded = lab.record(&[&["--heap"], launcher, &[&program]].concat());
    let (leaked, count) = (recorded.folded("heap-leaked"), recorded.folded("heap-allocations"));
    let sizes = [
        ("by_new", 8),
        ("by_new_array", 101),
        ("by_nothrow_new", 102),
        ("by_aligned_new", 512),
        ("by_memalign", 103),
        ("by_valloc", 104),
        ("by_reallocarray", 105),
        ("before_main", 106),
        ("in_tls_destructor", 107),
        ("after_fork", 1080),
        ("after_main", 109),
        ("deletes", 0),
        ("exchanges", 48),
    ];
    for (function, bytes) in sizes {
        assert_eq!(leaked.under(&[function]), bytes, "{function} in\n{leaked}");
    }
    assert_eq!(leaked.under(&["__libc_start_main*", "main", "realigned"]), 330);
    assert_eq!((count.under(&["deletes"]), count.under(&["exchanges"])), (3, 300_000));
    assert_eq!(recorded.folded("heap-guessed-releases").under(&["exchanges"]), 0);
    recorded
}

#[test]
fn every_way_and_moment_of_allocating_is_seen() {
    let recorded = check_every_way(&Lab::new(), &[], &[]);
    assert_eq!(recorded.folded("mmap-leaked").under(&["maps"]), 9 << 12);
    let failure = &recorded.report()["failed_allocations"][0];
    assert!(failure["bytes"].as_u64().unwrap() >= 1 << 60 && failure["from"]["function"] == "main");
}

#[test]
fn linked_and_preloaded_allocators_are_seen() {
    let library = |name| {
        Some(format!("/usr/lib/x86_64-linux-gnu/{name}"))
            .filter(|path| std::fs::exists(path).unwrap())
    };
    let (jemalloc, mimalloc) = need!(
        library("libjemalloc.so.2").zip(library("libmimalloc.so.2")),
        "jemalloc and mimalloc are needed"
    );
    check_every_way(&Lab::new(), &[&jemalloc], &[]);
    check_every_way(&Lab::new(), &[], &["env", &format!("LD_PRELOAD={jemalloc}")]);
    check_every_way(Lab::new().set("LD_PRELOAD", &jemalloc), &[], &[]);
    // It aborts where `new` should throw, so the program that ends with that cannot use it.
    let lab = Lab::new();
    let recorded =
        lab.record(&["--heap", &lab.build("process_cases.c", &["-Wl,--no-as-needed", &mimalloc])]);
    assert_eq!(recorded.folded("heap-leaked").under(&["work"]), 1000);
}

#[test]
fn what_a_forked_child_inherits_is_not_called_unexplained() {
    let script = "import os, time\nheld = b'x' * (200 << 20)\nif os.fork(): os.wait()\nelse:\n time.sleep(1)\n more = b'y' * (1 << 20)\n time.sleep(0.5)";
    let python = need!(program("python3"), "there is no Python");
    let recorded = Lab::new().record(&["--heap", &python, "-c", script]);
    let remarks = recorded.remarks();
    assert!(remarks.contains("of heap is held") && !remarks.contains("explains only"), "{remarks}");
    let late = recorded.run(&["report", "--from", "0.9s"]);
    assert!(!late.contains("explains only"), "{late}");
}

#[test]
fn memory_that_the_heap_does_not_explain_is_pointed_out() {
    let script = "import mmap, time\nm = mmap.mmap(-1, 300 << 20, flags=mmap.MAP_PRIVATE)\nfor i in range(0, len(m), 4096): m[i] = 1\ntime.sleep(0.3)";
    let remarks = Lab::new()
        .record(&["--heap", &need!(program("python3"), "there is no Python"), "-c", script])
        .remarks();
    assert!(remarks.contains("explains only") && remarks.contains("see mmap-peak"), "{remarks}");
}

#[test]
fn cpu_samples_are_thinned_after_many_heap_calls() {
    let lab = Lab::new();
    let churn = lab.build("alloc_churn.c", &[]);
    for (options, count, is_thinned) in [
        (&["--heap"][..], "3000000", true),
        (&["--heap"], "100000", false),
        (&["--heap", "--frequency", "999"], "3000000", false),
    ] {
        let recorded = lab.record(&[options, &[&churn, "1", count, "20", "100"]].concat());
        assert_eq!(recorded.remarks().contains("not to slow the many heap calls"), is_thinned);
        assert_eq!(recorded.folded("heap-allocations").under(&["churn_once"]).to_string(), count);
        let totals = &recorded.report()["totals"];
        let period = totals["cpu-time"].as_f64().unwrap() / totals["samples"].as_f64().unwrap();
        assert_eq!(period > 1.5e6, is_thinned, "{period} ns a sample with {options:?}");
    }
    let unrecorded = lab.record(&["--heap", "--paused", &churn, "1", "3000000", "20", "100"]);
    assert!(!unrecorded.remarks().contains("heap calls"));
}
