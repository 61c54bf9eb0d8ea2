//! The Vulkan layer, on lavapipe and under the validation layer.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::support::*;

/// A lab in which `./scenes` is built, and programs run on lavapipe.
pub fn vulkan_lab() -> Option<Lab> {
    let mut lab = Lab::new();
    let compiler = program("glslangValidator")?;
    lab.set("VK_ICD_FILENAMES", lavapipe()?)
        .set("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
    for shader in ["work.comp", "work.frag", "triangle.vert"] {
        succeed(&mut lab.command(&[
            &*compiler,
            "-V",
            &workload(&format!("vulkan/{shader}")),
            "-o",
            &format!("{shader}.spv"),
        ]));
    }
    lab.build("vulkan/scenes.c", &["-lvulkan"]);
    Some(lab)
}

/// The same with the layer of `faults.c` beneath ours, in place of validation.
fn faulty_lab(fault: &str) -> Option<Lab> {
    vulkan_lab().map(|lab| with_faults(lab, fault))
}

pub fn with_faults(mut lab: Lab, fault: &str) -> Lab {
    let library = lab.build("vulkan/faults.c", &["-shared", "-fPIC"]);
    let layer = json!({ "name": "VK_LAYER_TEST_faults", "type": "GLOBAL", "library_path": library,
        "api_version": "1.3.0", "implementation_version": "1", "description": "" });
    std::fs::write(
        lab.path("faults.json"),
        json!({ "file_format_version": "1.1.2", "layer": layer }).to_string(),
    )
    .unwrap();
    lab.set("VK_LAYER_PATH", ".")
        .set("VK_INSTANCE_LAYERS", "VK_LAYER_TEST_faults")
        .set("FAULT", fault);
    lab
}

macro_rules! lab {
    ($lab:expr) => {
        need!($lab, "lavapipe and glslangValidator are needed")
    };
}

/// Records a scene, which must work as it does alone. A message of validation would spoil its JSON.
#[track_caller]
pub fn scene(lab: &Lab, options: &[&str], name: &str) -> Recorded {
    let recorded = lab.record(&[options, &["./scenes", name]].concat());
    let plain: serde_json::Value =
        serde_json::from_str(&succeed(&mut lab.command(&["./scenes", name]))).unwrap();
    assert!(
        !text(&recorded.output.stdout).contains("Validation"),
        "{}",
        text(&recorded.output.stdout)
    );
    assert_eq!(recorded.truth()["checksum"], plain["checksum"]);
    recorded
}

/// The lines of a program's output, without the addresses that messages of validation hold.
pub fn outline(output: &str) -> BTreeSet<&str> {
    output.lines().filter_map(|line| line.split("0x").next()).collect()
}

pub fn counts(capture: &Capture) -> BTreeMap<String, u64> {
    capture
        .csv(&["kernels", "--all", "--csv"])
        .iter()
        .map(|row| (row["kernel"].into(), row.number("count") as u64))
        .collect()
}

#[test]
fn every_run_of_every_awkward_command_buffer_is_timed() {
    let cases = [
        ("reuse", "physics", 105),
        ("secondary", "physics", 200),
        ("multiview", "stereo/eyes", 100),
        ("suspended", "whole/across/rendering", 2),
        ("crowd", "vkCmdFillBuffer", 70_000),
        ("gated", "physics", 5),
        ("devices", "physics", 30),
        ("queues", "vkCmdFillBuffer", 5),
    ];
    // Lavapipe waits for all work before it gives the host a result, so the gate would stay shut.
    for (lab, left_out) in [(lab!(vulkan_lab()), ""), (lab!(faulty_lab("")), "gated")] {
        for (name, range, count) in cases.into_iter().filter(|case| case.0 != left_out) {
            let recorded = scene(&lab, &[], name);
            assert_eq!(
                counts(&recorded).get(range),
                Some(&count),
                "{name}: {:?}",
                counts(&recorded)
            );
            assert_eq!(recorded.report()["losses"]["invalid-timestamps"], 0, "{name}");
        }
    }
}

#[test]
fn ranges_nest_under_the_stack_that_recorded_them() {
    let recorded = scene(&lab!(vulkan_lab()), &["--draws"], "frames");
    let folded = recorded.folded("gpu-time");
    assert!(
        folded.under(&[
            "main",
            "record_shadows",
            "[gpu] shadows",
            "[gpu] rendering",
            "[gpu] cascade"
        ]) > 0,
        "{folded}"
    );
    assert_eq!(
        folded.under(&["record_physics", "[gpu] physics"]),
        folded.under(&["[gpu] physics"])
    );
    assert_eq!(counts(&recorded)["shadows/rendering/cascade/vkCmdDraw"], 40);
    let rows = recorded.csv(&["frames", "--csv", "--frame", "3"]);
    assert_eq!((&rows[0]["name"], &rows[0]["queue"]), ("world", "main queue"));
}

#[test]
fn slow_frames_are_found_with_their_cause() {
    let recorded = scene(&lab!(vulkan_lab()), &[], "frames");
    let frames = recorded.csv(&["frames", "--csv"]);
    assert_eq!((frames.len(), &frames[7]["bound"], &frames[13]["bound"]), (20, "cpu", "gpu"));
    assert!(frames.iter().all(|frame| frame.number("gpu_busy_ns") <= frame.number("gpu_span_ns")));
    let gpu_time = |frame: usize| frames[frame].number("gpu_busy_ns");
    assert!(
        gpu_time(13) > frames[14].number("wait_ns") / 2.0,
        "the dispatch is what was waited for"
    );
    let table = recorded.run(&["frames"]);
    assert!(
        table.lines().any(|line| line.contains("GPU-bound") && line.contains("physics")),
        "{table}"
    );
}

#[test]
fn a_window_of_frames_holds_just_those() {
    let recorded = scene(&lab!(vulkan_lab()), &["--frames", "5..8"], "frames");
    let frames = recorded.csv(&["frames", "--csv"]);
    assert_eq!(frames.iter().map(|frame| &frame["frame"]).collect::<Vec<_>>(), ["5", "6", "7"]);
    assert_eq!(counts(&recorded)["physics"], 3);
}

#[test]
fn work_lies_between_its_submit_and_its_fence_whatever_the_gpus_clock_does() {
    for fault in ["", "wrap", "drift", "late"] {
        let recorded = scene(&lab!(faulty_lab(fault)), &[], "frames");
        let frames: Vec<[u64; 2]> =
            serde_json::from_value(recorded.truth()["frames"].clone()).unwrap();
        let capture =
            emberline_capture::Capture::read(std::fs::read(&recorded.0).unwrap()).unwrap();
        let (mut ranges, tracks) = (0, &capture.tables.tracks);
        for block in &capture.spans {
            let track = &tracks[block.track];
            for span in
                block.decode().iter().filter(|_| &capture.tables.names[track.name] == "main queue")
            {
                let error = track.clock_error;
                let is_inside = |&[submit, fence]: &[u64; 2]| {
                    submit <= span.start + error && span.end <= fence + error
                };
                assert!(
                    frames.iter().any(is_inside) && error < 1_000_000,
                    "{fault}: {span:?} within {error}"
                );
                ranges += 1;
            }
        }
        assert_eq!(ranges, 20 * 7, "{fault}");
    }
}

#[test]
fn bad_timestamps_are_counted_and_never_become_times() {
    for (fault, loss) in [
        ("zero", "invalid-timestamps"),
        ("reversed", "invalid-timestamps"),
        ("none", "untimed-gpu-work"),
    ] {
        let report = scene(&lab!(faulty_lab(fault)), &[], "frames").report();
        assert!(report["losses"][loss].as_u64() >= Some(20), "{fault}: {}", report["losses"]);
        assert_eq!(report["totals"]["gpu-time"], 0, "{fault}");
    }
}

#[test]
fn unknown_structures_and_entry_points_pass_through() {
    let recorded = scene(&lab!(faulty_lab("")), &[], "future");
    assert_eq!((&recorded.truth()["newer"], &recorded.truth()["absent"]), (&42.into(), &1.into()));
    assert_eq!(counts(&recorded)["physics"], 1);
}

#[test]
fn memory_is_tracked_and_a_refusal_explained() {
    let recorded = scene(&lab!(faulty_lab("")), &[], "memory");
    assert_eq!(recorded.folded("gpu-memory-peak").under(&["memory", "take"]), 8 << 20);
    assert_eq!(recorded.folded("gpu-memory-leaked").total(), 0);
    assert_eq!(recorded.report()["failed_allocations"][0]["bytes"], 1u64 << 50);
}

#[test]
fn work_that_is_running_at_exit_is_awaited() {
    assert_eq!(counts(&scene(&lab!(vulkan_lab()), &[], "abandon"))["physics"], 1);
}

#[test]
fn vkcube_has_sixty_frames_under_its_own_stacks() {
    let lab = lab!(vulkan_lab());
    need!(program("xvfb-run").and(program("vkcube")), "Xvfb and vkcube are needed");
    let recorded = lab.record_through(&["xvfb-run", "-a"], &["vkcube", "--c", "60"]).succeeded();
    assert_eq!(
        text(&recorded.output.stdout),
        succeed(&mut lab.command(&["xvfb-run", "-a", "vkcube", "--c", "60"]))
    );
    assert_eq!(recorded.report()["gpu"]["frames"], 60);
    recorded.folded("gpu-time").assert_share(
        &["vkcube", "__libc_start_main*", "[gpu] *"],
        100.0,
        0.0,
    );
    recorded.run(&["flame", "--metric", "gpu-time", "-o", lab.path("cube.svg").to_str().unwrap()]);
    assert!(std::fs::read_to_string(lab.path("cube.svg")).unwrap().contains("[gpu] "));
}

#[test]
fn each_window_counts_its_frames_through_resizing_and_skipped_presents() {
    let lab = lab!(vulkan_lab());
    need!(program("xvfb-run"), "Xvfb is needed");
    let windows = lab.build("vulkan/windows.c", &["-lvulkan", "-lxcb"]);
    let recorded = lab.record_through(&["xvfb-run", "-a"], &[&windows]).succeeded();
    assert_eq!(
        outline(&text(&recorded.output.stdout)),
        outline(&succeed(&mut lab.command(&["xvfb-run", "-a", &windows])))
    );
    let frames = recorded.csv(&["frames", "--csv"]);
    for (swapchain, count) in [("swapchain 0", 18), ("swapchain 1", 9)] {
        let numbers = frames
            .iter()
            .filter(|frame| &frame["swapchain"] == swapchain)
            .map(|frame| frame.number("frame") as u32);
        assert!(numbers.eq(0..count), "{frames:?}");
    }
    // The work of the rounds that presented nothing belongs to the next frame.
    let dispatches =
        |frame: &str| recorded.run(&["frames", "--frame", frame]).matches("vkCmdDispatch").count();
    assert_eq!(
        (dispatches("12"), dispatches("5"), counts(&recorded)["vkCmdDispatch hash"]),
        (1, 3 + 1, 20)
    );
}

#[test]
fn glmark2_through_zink_draws_the_same_pictures() {
    let mut lab = lab!(vulkan_lab());
    need!(program("xvfb-run").and(program("glmark2")), "Xvfb and glmark2 are needed");
    lab.set("LIBGL_ALWAYS_SOFTWARE", "1")
        .set("MESA_LOADER_DRIVER_OVERRIDE", "zink")
        .set("GALLIUM_DRIVER", "zink");
    let glmark = ["glmark2", "--validate", "-b", "build", "-b", "texture", "-b", "shading"];
    let recorded = lab.record_through(&["xvfb-run", "-a"], &glmark).succeeded();
    let plain = succeed(lab.command(&["xvfb-run", "-a"]).args(glmark));
    assert_eq!(outline(&text(&recorded.output.stdout)), outline(&plain));
    assert!(recorded.folded("gpu-time").total() > 0);
}
