//! CUDA without a GPU: what CUPTI said of `cuda_cases steps 10` on an H100 is played to the agent.

use crate::support::*;

/// A lab whose driver and CUPTI are the stand-in with this name, and the program that drives it.
pub fn stand_in(name: &str) -> (Lab, String) {
    let (mut lab, source) = (Lab::new(), format!("cupti/{name}.c"));
    let library = lab.path("libcuda.so.1").display().to_string();
    std::fs::rename(
        lab.build(&source, &["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]),
        &library,
    )
    .unwrap();
    let player = lab.build(&source, &["-DPLAYER", &library]);
    lab.set("EMBERLINE_CUPTI", &library).set("LD_LIBRARY_PATH", ".");
    (lab, player)
}

fn replay(options: &[&str], end: &[&str]) -> Recorded {
    let ((lab, player), tape) = (stand_in("replay"), project("tests/fixtures/cupti-h100.tape"));
    lab.try_record(&[options, &[&player, tape.to_str().unwrap()], end].concat())
}

#[test]
fn real_records_give_kernels_copies_waits_and_occupancy() {
    let recorded = replay(&[], &[]);
    let gpu = &recorded.report()["gpu"];
    assert_eq!((&gpu["kernels"], &gpu["copies"]), (&34.into(), &11.into()));
    assert!(
        gpu["waits"]
            .as_array()
            .unwrap()
            .iter()
            .any(|wait| wait["name"] == "cuMemcpyDtoH" && wait["count"] == 10)
    );
    recorded.folded("gpu-time").assert_share(&["main", "play", "make_call", "[gpu] *"], 100.0, 0.0);
    let rows = recorded.csv(&["kernels", "--csv"]);
    let cells = |row: &Row| {
        ["kernel", "count", "grid", "block", "registers", "limiter"]
            .map(|column| &row[column])
            .join("|")
    };
    assert_eq!(
        cells(&rows[0]),
        "copyk(float4 const*, float4*, unsigned long)|11|65536x1x1|256x1x1|16|waves"
    );
    assert_eq!(cells(&rows[3]), "empty()|1|1x1x1|32x1x1|16|groups");
    assert_eq!((rows[0].number("occupancy"), rows[3].number("occupancy")), (1.0, 0.5));
    assert_near(rows[0].number("mean_ns"), 177e3, 3e3, "a copy of 256 MiB");
}

#[test]
fn kernels_and_tensors_of_a_backward_pass_hang_under_the_call_that_asked_for_it() {
    let ((lab, _), tape) = (stand_in("replay"), project("tests/fixtures/cupti-h100.tape"));
    std::fs::rename(lab.build("cupti/torch.c", &["-shared", "-fPIC"]), lab.path("libtorch.so"))
        .unwrap();
    let program = lab.build("cupti/torch.c", &["-DPLAYER", "./libtorch.so", "./libcuda.so.1"]);
    let recorded = lab.record(&[&program, tape.to_str().unwrap()]);
    let kernels = recorded.folded("gpu-time");
    kernels.assert_share(&["main", "first_backward", "launch", "[gpu] *"], 100.0, 0.0);
    let bytes = recorded.folded("tensor-bytes");
    let under = [
        &["main", "activation"][..],
        &["main", "plain_backward", "gradient"],
        &["main", "nested_backward", "checkpoint", "gradient"],
        &["loader", "gradient"],
        &["main", "loader"],
    ];
    assert_eq!(under.map(|frames| bytes.under(frames)), [1000, 10_000, 20_000, 1000, 0], "{bytes}");
    assert_eq!((bytes.total(), recorded.folded("tensor-peak").total()), (32_000, 1100));
}

#[test]
fn a_filter_and_a_limit_choose_kernels() {
    let recorded = replay(&["--kernel", "^fmak", "--max-kernels", "7"], &[]);
    let rows = recorded.csv(&["kernels", "--csv", "--each"]);
    assert!(
        rows.len() == 7 && rows.iter().all(|row| &row["kernel"] == "fmak(float*, int)"),
        "{rows:?}"
    );
    assert_eq!(replay(&["--paused"], &[]).report()["gpu"]["kernels"], 0);
}

#[test]
fn the_recorder_never_undoes_the_programs_start_or_stop() {
    assert_eq!(replay(&["--paused"], &["windows"]).truth()["undone"], 0);
}

#[test]
fn kernels_that_a_crash_loses_are_counted() {
    let recorded = replay(&[], &["crash"]);
    assert_eq!(recorded.report()["losses"]["unfinished-gpu-work"], 34);
}

#[test]
fn cpu_samples_thin_out_after_many_launches_and_times_stay_true() {
    let python = need!(tool("python3.12/bin/python"), "Python 3.12 is not installed");
    let ((lab, player), tape) = (stand_in("replay"), project("tests/fixtures/cupti-h100.tape"));
    let (deny, tape) = (lab.build("deny_perf.c", &[]), tape.to_str().unwrap());
    let script = format!(
        "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); cuda.play(b'{tape}', 0); cuda.hurry()"
    );
    for (launcher, words, is_thinned) in [
        (&[][..], &[&player, tape, "hurry"][..], true),
        (&[], &[&python, "-c", &script], true),
        (&[&*deny], &[&player, tape, "hurry"], true),
        (&[], &["--frequency", "999", &player, tape, "hurry"], false),
    ] {
        let recorded = lab.record_through(launcher, words).succeeded();
        let (time, samples) = (recorded.folded("cpu-time"), recorded.folded("samples"));
        assert_near(time.under(&["before_launches"]) as f64, 3e8, 4e7, &format!("{time}"));
        assert_near(time.under(&["after_launches"]) as f64, 6e8, 6e7, &format!("{time}"));
        let expected = if is_thinned { 60.0 } else { 600.0 };
        let count = samples.under(&["after_launches"]) as f64;
        assert_near(count, expected, expected / 4.0, &format!("{words:?}"));
        assert_eq!(recorded.remarks().contains("sampled 100 times a second"), is_thinned);
    }
}
