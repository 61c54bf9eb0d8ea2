//! Files that other tools wrote, against the totals listed beside them in `../shared/samples`.

use std::path::PathBuf;

use crate::support::*;

fn folder() -> Option<PathBuf> {
    Some(project("../shared/samples")).filter(|folder| folder.is_dir())
}

fn expected(name: &str) -> Vec<Row> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(b'\t').from_path(folder().unwrap().join(name)).unwrap();
    reader.deserialize().map(|row| Row(row.unwrap())).collect()
}

#[test]
fn perf_data_has_its_samples_periods_and_losses() {
    let folder = need!(folder(), "there is no ../shared/samples");
    for rows in expected("expected.tsv").chunk_by(|a, b| a["file"] == b["file"]) {
        let report = Capture(folder.join(&rows[0]["file"])).report();
        let events =
            report["events"].as_array().unwrap().iter().filter(|event| event["samples"] != 0);
        let found = events
            .map(|event| format!("{} {} {}", event["name"], event["samples"], event["period"]));
        let listed = rows
            .iter()
            .map(|row| format!("{:?} {} {}", &row["event"], &row["samples"], &row["period_sum"]));
        let lost: f64 = rows.iter().map(|row| row.number("lost")).sum();
        assert_eq!(
            (
                found.collect::<Vec<_>>(),
                report["losses"]["lost-samples"].as_f64(),
                report["complete"].as_bool()
            ),
            (listed.collect(), Some(lost), Some(true)),
            "{}",
            &rows[0]["file"]
        );
    }
}

#[test]
fn the_other_formats_have_their_totals() {
    let folder = need!(folder(), "there is no ../shared/samples");
    for row in expected("expected-other.tsv") {
        let file = Capture(folder.join(&row["file"]));
        let found = match &row["metric"] {
            "x_events" | "slices" => file.answer("SELECT count(*) FROM spans"),
            "kernels_with_launch" => file.answer("SELECT count(launch_ns) FROM kernels"),
            "counter_ranges" => file.answer("SELECT count(DISTINCT start_ns) FROM measurements"),
            "sample_records" => file.answer("SELECT count(*) FROM samples WHERE count > 0"),
            "stacks" => file.folded("samples").0.len().to_string(),
            "weight" => file.folded("samples").total().to_string(),
            key @ ("kernels" | "kernel_ns") => file.report()["gpu"][key].to_string(),
            sample_type => file.folded(sample_type.split('/').next().unwrap()).total().to_string(),
        };
        assert_eq!(found, row["total"], "{row:?}");
    }
}

#[test]
fn lbr_stacks_have_their_callers() {
    let file = Capture(
        need!(folder(), "there is no ../shared/samples")
            .join("perfparser-vector-gcc-lbr.perf.data"),
    );
    assert!(file.answer("SELECT max(depth) FROM stacks").parse::<u32>().unwrap() >= 4);
}

#[test]
fn a_cut_sample_never_passes_for_whole() {
    let (folder, lab) = (need!(folder(), "there is no ../shared/samples"), Lab::new());
    let rows = expected("expected.tsv").into_iter().chain(expected("expected-other.tsv"));
    // Lines that are cut off leave no trace in a plain list.
    let names = rows
        .map(|row| row["file"].to_owned())
        .filter(|name| !name.ends_with(".folded") && !name.ends_with(".csv"));
    for name in names.collect::<std::collections::BTreeSet<_>>() {
        let bytes = std::fs::read(folder.join(&name)).unwrap();
        for length in [bytes.len() / 3, bytes.len() * 9 / 10] {
            lab.input("cut", &bytes[..length | 1]);
            let output = lab.emberline(&["report", "cut"]).output().unwrap();
            let is_told = match output.status.code() {
                Some(0) => text(&output.stdout).contains("incomplete"),
                status => status == Some(2) && text(&output.stderr).lines().count() == 1,
            };
            assert!(is_told, "{name} cut at {length}: {output:?}");
        }
    }
}
