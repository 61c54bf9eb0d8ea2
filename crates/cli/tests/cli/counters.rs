//! GPU counters: of CUDA over a stand-in for CUPTI, of Vulkan on lavapipe, and of RADV with no GPU.

use crate::cuda::stand_in;
use crate::examples::built;
use crate::support::*;
use crate::vulkan::{scene, vulkan_lab, with_faults};

fn kernels(options: &[&str], work: &str) -> (Recorded, Vec<Row>) {
    let (lab, player) = stand_in("counting");
    let recorded = lab.record(&[options, &["--", &player, work]].concat());
    let rows = recorded.csv(&["kernels", "--csv"]);
    (recorded, rows)
}

fn row<'a>(rows: &'a [Row], name: &str) -> &'a Row {
    rows.iter()
        .find(|row| &row["kernel"] == name)
        .unwrap_or_else(|| panic!("{name} is not in {rows:?}"))
}

fn verdicts(rows: &[Row]) -> [&str; 3] {
    ["copy", "product", "empty"].map(|name| &row(rows, name)["verdict"])
}

#[test]
fn sampled_counters_are_shared_out_and_give_verdicts_tracks_and_a_metric() {
    let (recorded, rows) = kernels(&["--counters"], "loop");
    assert_eq!(verdicts(&rows), ["memory-bound", "compute-bound", "launch-bound"]);
    assert_near(row(&rows, "copy").number("dram-read-bytes"), 2e6, 2e4, "the bytes of a copy");
    assert!(
        !row(&rows, "copy")["estimated"].contains("dram-read")
            && row(&rows, "empty")["estimated"].contains("sm-active")
    );
    recorded.folded("dram-read-bytes").assert_share(&["main", "[gpu] copy"], 100.0, 1.0);
    assert!(
        recorded.remarks().contains("is memory-bound, at 90% of the device's peak"),
        "{}",
        recorded.remarks()
    );
    assert!(
        recorded
            .run(&["query", "--sql", "SELECT DISTINCT name FROM counters"])
            .contains("dram-read-bytes/s")
    );
}

/// The stand-in allocates nothing, so its GPU is first heard of when its kernels have run.
#[test]
fn sampled_counters_cover_the_first_kernel_and_the_last_before_a_pause() {
    let (lab, player) = stand_in("counting");
    let script = format!("{player} loop && {EMBERLINE} pause && sleep 0.1");
    let recorded = lab.record(&["--counters", "--", "sh", "-c", &script]);
    for order in ["ASC", "DESC"] {
        let sql = format!(
            "SELECT (SELECT value FROM measurements m
                     WHERE counter = 'dram-read-bytes' AND m.start_ns = k.start_ns) AS bytes,
                    (SELECT value FROM counters WHERE name = 'dram-read-bytes/s'
                     AND time <= start_ns + duration_ns / 2 ORDER BY time DESC LIMIT 1) AS rate
             FROM kernels k WHERE name = 'copy' ORDER BY start_ns {order} LIMIT 1"
        );
        let copy = &recorded.csv(&["query", "--sql", &sql])[0];
        assert_near(copy.number("bytes"), 2e6, 4e4, order);
        assert_near(copy.number("rate"), 1e9, 1e7, order);
    }
}

#[test]
fn exact_counters_come_from_repeats_or_else_from_replay() {
    for (work, count, least_sets) in [("once", 1.0, 1), ("loop", 100.0, 5)] {
        let (recorded, rows) = kernels(&["--exact"], work);
        assert_eq!(verdicts(&rows), ["memory-bound", "compute-bound", "launch-bound"]);
        assert_eq!(
            ["count", "mean_ns", "dram-read-bytes"].map(|column| row(&rows, "copy").number(column)),
            [count, 2e6, 2e6]
        );
        assert_eq!(recorded.folded("dram-read-bytes").total() as f64, count * 2e6);
        let each = recorded.csv(&["kernels", "--csv", "--each"]);
        assert!(
            each.iter()
                .filter(|row| &row["kernel"] == "copy" && !row["instructions"].is_empty())
                .count()
                >= least_sets
        );
        assert_eq!(
            (
                &recorded.report()["notes"],
                &recorded.report()["losses"]["unfinished-gpu-work"].as_u64().unwrap_or(0)
            ),
            (&serde_json::json!([]), &0)
        );
    }
}

#[test]
fn kernels_that_wait_or_are_filtered_out_never_run_alone() {
    let (recorded, rows) = kernels(&["--counters", "memory", "--exact"], "meet");
    assert_eq!(
        (&row(&rows, "waiter")["dram-read-bytes"], row(&rows, "copy").number("dram-read-bytes")),
        ("", 2e6)
    );
    assert!(recorded.remarks().contains("never run alone"));
    let (_, rows) = kernels(&["--exact", "--kernel", "^product"], "loop");
    assert_eq!((rows.len(), &rows[0]["verdict"]), (1, "compute-bound"));
}

#[test]
fn denied_counters_give_one_note_and_the_rest_is_recorded() {
    for option in ["--counters", "--exact"] {
        let (mut lab, player) = stand_in("counting");
        let report = lab.set("DENY", "1").record(&[option, "--", &player, "loop"]).report();
        assert_eq!(
            (report["notes"].as_array().unwrap().len(), &report["gpu"]["kernels"]),
            (1, &300.into())
        );
        assert!(report["notes"].to_string().contains("NVreg_RestrictProfilingToAdminUsers=0"));
    }
}

#[test]
fn a_cupti_that_counts_no_kernel_is_named_as_the_cause() {
    for work in ["once", "loop"] {
        let (mut lab, player) = stand_in("counting");
        let report = lab.set("BLIND", "1").record(&["--exact", "--", &player, work]).report();
        let notes = report["notes"].as_array().unwrap();
        assert!(notes.len() == 1 && notes[0].to_string().contains("CUPTI gave no"), "{notes:?}");
    }
}

#[test]
fn a_counter_file_is_read_as_typed_and_an_unknown_name_is_refused_before_the_start() {
    let (lab, player) = stand_in("counting");
    std::fs::write(
        lab.path("good.txt"),
        "\u{feff}# mine\r\n\r\n dram-read-bytes # first\r\ninstructions\r\n",
    )
    .unwrap();
    let rows = lab
        .record(&["--counters", "@good.txt", "--exact", "--", &player, "once"])
        .csv(&["kernels", "--csv"]);
    assert!(rows[0].0.contains_key("instructions") && !rows[0].0.contains_key("l1-hit-rate"));
    let error = Lab::new().error(&[
        "record",
        "--counters",
        "instructions,dram-raed-bytes",
        "--",
        "touch",
        lab.path("ran").to_str().unwrap(),
    ]);
    assert!(
        error.contains("nearest are dram-read-bytes, ") && !lab.path("ran").exists(),
        "{error}"
    );
    assert!(
        lab.error(&["record", "--counters", "@absent.txt", "--", "true"]).contains("absent.txt")
    );
}

#[test]
fn the_real_cupti_lists_counters_and_counts_passes_for_each_chip() {
    let mut lab = Lab::new();
    lab.set("VIRTUAL_ENV", &need!(tool("venv"), "CUPTI is needed, from scripts/install-tools"));
    let counters = |arguments: &[&str]| succeed(lab.emberline(&["counters"]).args(arguments));
    assert!(counters(&["--chip", "GH100", "--passes", "default"]).contains(": 8 passes"));
    for chip in ["GA100", "GA102", "AD102", "GH100", "GB100"] {
        assert!(
            counters(&["--chip", chip, "--passes", "sampled"]).contains("all can be sampled"),
            "{chip}"
        );
    }
    assert!(
        counters(&["--chip", "GB202", "--passes", "memory,lts__t_sectors"])
            .contains("all can be sampled")
    );
    assert!(
        counters(&["--chip", "GH100", "bank conflicts"])
            .contains("l1tex__data_bank_conflicts_pipe_lsu.sum")
    );
    assert!(
        lab.error(&["counters", "--chip", "GH100", "--passes", "dram__bytes_raed.sum"])
            .contains("are dram__bytes_read.sum")
    );
}

#[test]
fn a_cupti_that_needs_a_driver_is_not_called_without_one() {
    let mut lab = Lab::new();
    let libraries = succeed(&mut lab.command(&["/sbin/ldconfig", "-p"]));
    need!((!libraries.contains("libcuda.so.1")).then_some(()), "this machine has NVIDIA's driver");
    let cupti = lab.build("cupti/needs_driver.c", &["-shared", "-fPIC"]);
    lab.set("EMBERLINE_CUPTI", &cupti);
    let error = lab.error(&["counters", "--chip", "GH100"]);
    assert!(error.contains("need NVIDIA's driver") && error.contains("cupti<13.2"), "{error}");
}

#[test]
fn nested_vulkan_ranges_get_exact_invocation_counts() {
    let lab = need!(vulkan_lab(), "lavapipe and glslangValidator are needed");
    let recorded = scene(&lab, &["--exact", "--draws"], "frames");
    let rows = recorded.csv(&["kernels", "--csv"]);
    let counts = |name| {
        ["compute-invocations", "vertex-invocations", "fragment-invocations"]
            .map(|column| row(&rows, name).number(column))
    };
    // Pixels on the edge between two triangles may be shaded for both.
    let pixels = counts("shadows/rendering/cascade/vkCmdDraw")[2];
    assert_near(pixels, 256.0 * 256.0, 1024.0, "the fragments of a draw");
    assert_eq!(counts("physics"), [1024.0, 0.0, 0.0]);
    assert_eq!(counts("shadows/rendering/cascade/vkCmdDraw"), [0.0, 3.0, pixels]);
    assert_eq!(
        [counts("shadows/rendering/cascade"), counts("shadows")],
        [[0.0, 6.0, 2.0 * pixels]; 2]
    );
    assert_eq!(counts("world"), [1024.0, 6.0, 2.0 * pixels]);
    assert_eq!(
        recorded.folded("vertex-invocations").under(&["record_shadows", "[gpu] cascade"]),
        120
    );
    assert_eq!(recorded.report()["totals"]["compute-invocations"], 20 * 1024);
    assert!(
        recorded
            .csv(&["frames", "--csv"])
            .iter()
            .all(|frame| frame.number("compute-invocations") == 1024.0)
    );
}

#[test]
fn awkward_command_buffers_are_counted_right_or_left_empty() {
    let lab = need!(vulkan_lab(), "lavapipe and glslangValidator are needed");
    for (name, range, counter, value) in [
        ("reuse", "physics", "compute-invocations", "1024"),
        ("secondary", "command buffer", "compute-invocations", ""),
        ("multiview", "stereo", "compute-invocations", "0"),
        ("suspended", "whole/across/rendering", "vertex-invocations", "3"),
        ("gated", "physics", "compute-invocations", "1024"),
        ("devices", "physics", "compute-invocations", "1024"),
    ] {
        let rows =
            scene(&lab, &["--counters", "pipeline", "--exact"], name).csv(&["kernels", "--csv"]);
        assert_eq!(&row(&rows, range)[counter], value, "{name}");
    }
    let unbound = lab.record(&["--exact", "./scenes", "frames", "1"]);
    assert_eq!(&row(&unbound.csv(&["kernels", "--csv"]), "physics")["compute-invocations"], "");
    assert!(unbound.report()["losses"]["uncounted-gpu-work"].as_u64() >= Some(20));
}

#[test]
fn the_library_counts_each_level_in_a_pass_of_its_own() {
    let lab = need!(vulkan_lab(), "lavapipe and glslangValidator are needed");
    let (library, headers) = (built("/libgpu_timer_c.a"), project("crates/gpu-timer-c/include"));
    let program = lab
        .build("vulkan/counted.c", &["-I", headers.to_str().unwrap(), &library, "-lvulkan", "-lm"]);
    let expected =
        "frame 320 256 384\nframe/first 128 64 192\nframe/second 192 192 192\n4 frames\n";
    assert_eq!(succeed(&mut lab.command(&[program])), expected);
}

#[test]
fn a_set_of_two_passes_completes_on_radv() {
    let shim = tool("drm-shim/usr/lib/x86_64-linux-gnu/libamdgpu_noop_drm_shim.so");
    let (mut lab, shim) = need!(vulkan_lab().zip(shim), "Mesa's drm-shim is needed");
    lab.set("LD_PRELOAD", &shim)
        .set("AMDGPU_GPU_ID", "navi21")
        .set("VK_ICD_FILENAMES", &lavapipe().unwrap().replace("lvp_", "radeon_"));
    assert!(
        succeed(&mut lab.emberline(&[
            "counters",
            "--passes",
            "GPU active cycles,Waves,VRAM read size,L1 cache hit ratio"
        ]))
        .contains("performance queries: ")
    );
    let printed = succeed(&mut lab.command(&[built("/examples/counters")]));
    assert!(
        printed.starts_with("12 frames\n") && printed.contains("frame/clear: Waves: Some(0.0)"),
        "{printed}"
    );
    // Nothing runs there, so the timestamps have to be made up.
    let recorded = with_faults(lab, "invent").record(&["--exact", "./scenes", "frames"]);
    let counted = recorded
        .csv(&["kernels", "--csv", "--each"])
        .iter()
        .filter(|row| &row["kernel"] == "physics" && &row["Waves"] == "0")
        .count();
    assert_eq!(counted, 10, "{}", recorded.remarks());
}
