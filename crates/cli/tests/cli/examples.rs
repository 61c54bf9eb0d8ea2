//! The examples of the timer library, alone and recorded, and a program that uses wgpu.

use std::process::Command;

use crate::support::*;
use crate::vulkan::{counts, outline, vulkan_lab};

/// Builds the libraries and the examples, and gives the path of `file`.
pub fn built(file: &str) -> String {
    // A single package would have other features, and so build its libraries again.
    let options =
        ["build", "--workspace", "--lib", "--examples", "--locked", "--message-format=json"];
    let messages = succeed(Command::new(env!("CARGO")).current_dir(project("")).args(options));
    messages.split('"').find(|word| word.starts_with('/') && word.ends_with(file)).unwrap().into()
}

#[test]
fn the_rust_and_c_examples_work_alone_and_land_in_a_capture() {
    let lab = need!(vulkan_lab(), "lavapipe and glslangValidator are needed");
    let rust = built("/examples/frames");
    let (library, headers) = (built("/libgpu_timer_c.a"), project("crates/gpu-timer-c/include"));
    let c = lab.build(
        "../../examples/c/frames.c",
        &["-I", headers.to_str().unwrap(), &library, "-lvulkan", "-lm"],
    );
    for example in [rust, c] {
        let tables = succeed(&mut lab.command(&[&example]));
        assert!(
            tables.matches("  cleared").count() == 3
                && tables.contains("frame 2: span")
                && !tables.contains("Validation"),
            "{tables}"
        );
        assert!(
            Capture(lab.path("frames.json"))
                .run(&["query", "--sql", "SELECT name FROM spans"])
                .contains("frame 2")
        );
        let recorded = lab.record(&[&example]);
        assert!(!text(&recorded.output.stdout).contains("Validation"));
        assert_eq!(
            (counts(&recorded).get("cleared/clear"), &recorded.report()["gpu"]["frames"]),
            (Some(&3), &3.into())
        );
    }
}

#[test]
fn a_wgpu_program_gives_the_same_result_with_its_passes_under_its_lines() {
    let (mut lab, python) =
        need!(vulkan_lab().zip(tool("venv/bin/python")), "lavapipe and wgpu are needed");
    let (lab, script) = (
        lab.set("WGPU_BACKEND_TYPE", "Vulkan"),
        project("examples/wgpu/life.py").display().to_string(),
    );
    let recorded = lab.record(&[&python, &script]);
    assert_eq!(
        outline(&text(&recorded.output.stdout)),
        outline(&succeed(&mut lab.command(&[&python, &script])))
    );
    let dispatches: u64 = counts(&recorded)
        .iter()
        .filter(|(name, _)| name.contains("vkCmdDispatch"))
        .map(|(_, count)| count)
        .sum();
    assert_eq!(dispatches, 30, "{:?}", counts(&recorded));
    assert!(recorded.folded("gpu-time").share(&["main (*", "[gpu] *"]) > 90.0);
}
