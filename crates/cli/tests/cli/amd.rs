//! HIP programs on the real ROCr and HIP runtimes, over a stand-in for the kernel's driver.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::support::*;

fn hip_lab() -> Option<Lab> {
    let (mut lab, libraries, clang) = (Lab::new(), tool("rocm/lib")?, program("clang-19")?);
    program("ld.lld-19").and(program("clang-offload-bundler-19"))?;
    std::os::unix::fs::symlink("/usr/include/libdrm", lab.path("drm")).unwrap();
    let driver = lab.build("amd/kfd_stand_in.c", &["-shared", "-fPIC", "-w", "-I.", "-Idrm"]);
    let options = format!(
        "-O2 -g -nogpuinc -nogpulib --offload-arch=gfx90a -o hip_cases -L{libraries} -Wl,-rpath,{libraries} -lamdhip64"
    );
    succeed(lab.command(&[clang, workload("amd/hip_cases.hip")]).args(options.split(' ')));
    lab.set("LD_PRELOAD", &driver)
        .set("FAKE_TOPO", &workload("amd/topology"))
        .set("HSA_ENABLE_SDMA", "0");
    Some(lab)
}

macro_rules! lab {
    () => {
        need!(hip_lab(), "ROCm, clang-19, clang-tools-19 and lld-19 are needed")
    };
}

#[test]
fn dispatches_copies_and_memory_of_threads_and_a_child_are_recorded() {
    let lab = lab!();
    let recorded = lab.record(&["--save-modules", "modules", "sh", "-c", "./hip_cases work; true"]);
    let all = recorded.csv(&["kernels", "--each", "--csv"]);
    let named = |name: &str| all.iter().filter(|row| &row["kernel"] == name).collect::<Vec<_>>();
    let (reverse, nothing) = (named("reverse(float*)"), named("nothing()"));
    assert_eq!((reverse.len(), nothing.len()), (30, 2), "{all:?}");
    for row in &reverse {
        let cells =
            ["grid", "block", "shared_bytes", "occupancy", "limiter"].map(|column| &row[column]);
        assert_eq!(cells, ["64x1x1", "256x1x1", "32768", "0.25", "shared-memory"]);
        assert!(row.number("duration_ns") > 0.99e6, "the stand-in takes 1 ms: {row:?}");
    }
    let distinct =
        |column: &str| reverse.iter().map(|row| &row[column]).collect::<BTreeSet<_>>().len();
    assert!(distinct("thread") == 3 && distinct("queue") > 1);
    // The program's own signal has the timestamps of its dispatch.
    assert_near(
        recorded.truth()["between_events_ns"].as_f64().unwrap(),
        nothing[1].number("duration_ns"),
        2e4,
        "between events",
    );

    let folded = recorded.folded("gpu-time");
    assert_eq!(
        folded.under(&["on_own_stream", "[gpu] reverse*"]),
        folded.under(&["[gpu] reverse*"])
    );
    assert_eq!(
        folded.under(&["step", "main", "work", "[gpu] nothing*"]) as f64,
        nothing[0].number("duration_ns")
    );
    assert!(
        recorded.truth()["copied"] == 1 && folded.under(&["work", "[gpu] memcpy DtoH"]) > 0,
        "{folded}"
    );
    let peak = recorded.folded("gpu-memory-peak");
    assert_eq!(peak.under(&["briefly_holds"]), 64 << 20);
    assert_eq!(recorded.folded("gpu-memory-leaked").under(&["briefly_holds"]), 0);
    let losses = &recorded.report()["losses"];
    assert!(
        losses["invalid-timestamps"] == 0
            && losses["unfinished-gpu-work"].as_u64().unwrap_or(0) == 0,
        "{losses}"
    );

    for binary in ["modules", "hip_cases"] {
        let rows = Capture(lab.path(binary)).csv(&["inspect", "--csv"]);
        let row = rows.iter().find(|row| &row["kernel"] == "reverse(float*)").unwrap();
        assert_eq!(
            ["registers", "scalar_registers", "occupancy"]
                .map(|column| row[column] == reverse[0][column]),
            [true; 3]
        );
    }
}

#[test]
fn filters_and_the_programs_own_window_choose_dispatches() {
    let lab = lab!();
    let kernels = |arguments: &[&str]| lab.record(arguments).report()["gpu"]["kernels"].clone();
    assert_eq!(kernels(&["--paused", "./hip_cases", "window"]), 2);
    assert_eq!(kernels(&["--kernel", "reverse", "--max-kernels", "12", "./hip_cases", "work"]), 12);
}

/// Puts a double of rocprofiler-sdk where it is found, and gives what to preload for it.
fn add_sdk(lab: &mut Lab) -> String {
    let rocm = tool("rocm").unwrap();
    let options = format!("-shared -fPIC -w -I{rocm}/include -Wl,-soname,librocprofiler-sdk.so.1");
    let built = lab.build("amd/sdk_double.c", &options.split(' ').collect::<Vec<_>>());
    let sdk = lab.path("lib/librocprofiler-sdk.so.1");
    std::fs::create_dir(lab.path("lib")).and_then(|()| std::fs::rename(built, &sdk)).unwrap();
    let root = lab.path("").display().to_string();
    lab.set("ROCM_PATH", &root);
    format!("LD_PRELOAD={}:$LD_PRELOAD", sdk.display())
}

#[test]
fn sets_of_counters_rotate_over_a_kernels_dispatches() {
    let mut lab = lab!();
    let program = format!("{} ./hip_cases work", add_sdk(&mut lab));
    let wanted =
        "dram-read-bytes,dram-write-bytes,compute-throughput,SQ_WAVES,l2-hit-rate,l1-hit-rate";
    let recorded = lab.record(&["--counters", wanted, "sh", "-c", &program]);
    let all = recorded.csv(&["kernels", "--each", "--csv"]);
    let reverse: Vec<_> = all.iter().filter(|row| &row["kernel"] == "reverse(float*)").collect();
    assert!(
        reverse.len() == 30 && reverse.iter().all(|row| row.number("duration_ns") == 250e3),
        "{all:?}"
    );
    for (counter, value) in wanted.split(',').zip([65536.0, 32768.0, 80.0, 256.0, 25.0]) {
        let counted = reverse.iter().filter(|row| !row[counter].is_empty());
        assert_eq!(
            counted.map(|row| row.number(counter)).collect::<Vec<_>>(),
            [value; 10],
            "{counter}"
        );
    }
    assert_eq!(&recorded.csv(&["kernels", "--csv"])[0]["verdict"], "compute-bound");
    assert_eq!(
        recorded.folded("dram-read-bytes").under(&["on_own_stream", "[gpu] reverse*"]),
        30 * 65536
    );
    let report = recorded.report();
    assert!(report["notes"].to_string().contains("cannot count l1-hit-rate"), "{report}");
    assert!(
        !report["notes"].to_string().contains("NVIDIA")
            && report["losses"]["unfinished-gpu-work"].as_u64().unwrap_or(0) == 0,
        "{report}"
    );

    let listed = succeed(lab.emberline(&["counters", "--passes", wanted]).env_remove("LD_PRELOAD"));
    assert!(
        listed.contains("gfx90a, through rocprofiler-sdk: 3 passes, without l1-hit-rate"),
        "{listed}"
    );
}

#[test]
fn without_the_sdk_dispatches_are_timed_and_the_report_says_what_counters_need() {
    let report = lab!().record(&["--counters", "--", "./hip_cases", "work"]).report();
    assert!(
        report["gpu"]["kernels"] == 32
            && report["notes"].to_string().contains("with rocprofiler-sdk"),
        "{report}"
    );
}

#[test]
fn a_queue_that_never_finishes_is_given_up_and_reported() {
    let (lab, start) = (lab!(), Instant::now());
    let report = lab.record(&["./hip_cases", "hang"]).report();
    assert!(
        report["losses"]["unfinished-gpu-work"] == 1 && start.elapsed() < Duration::from_secs(60),
        "{report}"
    );
}
