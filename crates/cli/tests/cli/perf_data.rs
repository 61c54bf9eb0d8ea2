//! perf.data from the perf on this machine, and from a recording with uprobes.

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::*;

/// Records `two_halves` with perf, if that is allowed here.
fn perf_record(lab: &Lab, options: &str) -> Option<Capture> {
    let binary = lab.build("two_halves.c", &["-fno-omit-frame-pointer"]);
    // Into a pipe, perf writes another layout.
    let pipe = if options.contains("-o -") { "| cat >perf.data" } else { "" };
    let script = format!(
        "{} record -N --no-bpf-event -o perf.data {options} -- {binary} 60 0 {pipe}",
        program("perf")?
    );

    let may_record = lab
        .command(&["perf", "record", "-N", "-e", "cpu-clock:u", "-o", "trial", "true"])
        .output()
        .ok()?;
    may_record.status.success().then(|| succeed(&mut lab.command(&["sh", "-c", &script])))?;
    Some(Capture(lab.path("perf.data")))
}

/// The number of samples for each event and path of the program's own functions.
fn own_paths<'a>(
    samples: impl Iterator<Item = (&'a str, Vec<&'a str>, u64)>,
) -> BTreeMap<String, u64> {
    let mut paths = BTreeMap::new();
    for (event, mut functions, count) in samples {
        functions.retain(|name| ["main", "steady_half", "changing_half", "spin"].contains(name));
        *paths.entry(format!("{event} {}", functions.join(";"))).or_default() += count;
    }
    paths
}

#[test]
fn stacks_agree_with_perf_script_however_they_were_recorded() {
    for options in [
        "-e cpu-clock:u -g",
        "-e cpu-clock:u --call-graph dwarf",
        "-e cpu-clock:u -e task-clock:u --call-graph dwarf -z",
        "-e cpu-clock:u -e page-faults:u -g -z -o -",
        "-e '{cpu-clock,task-clock}:uS' -g",
    ] {
        let lab = Lab::new();
        let file = need!(perf_record(&lab, options), "perf is missing, or may not record here");
        let script = succeed(&mut lab.command(&[
            "perf",
            "script",
            "-i",
            "perf.data",
            "--no-inline",
            "-F",
            "event,ip,sym",
        ]));
        let theirs = script.split_terminator("\n\n").map(|sample| {
            let mut lines = sample.trim().lines();
            let event = lines.next().unwrap().trim().trim_end_matches(':');
            (event, lines.rev().filter_map(|line| line.split_whitespace().nth(1)).collect(), 1)
        });
        let sql = "SELECT event, stack, count(*) n FROM samples JOIN stacks USING (stack_id) GROUP BY 1, 2";
        let rows = file.csv(&["query", "--sql", sql]);
        let ours =
            own_paths(rows.iter().map(|row| {
                (&row["event"], row["stack"].split(';').collect(), row.number("n") as u64)
            }));
        assert_eq!(ours, own_paths(theirs), "{options}");
        assert!(
            ours.keys().any(|path| path.ends_with("main;changing_half;spin")),
            "{options}: {ours:?}"
        );
        assert_eq!(file.report()["complete"], true, "{options}");
    }
}

#[test]
fn a_cut_file_and_that_of_a_killed_perf_give_their_samples_and_say_so() {
    let lab = Lab::new();
    let file = need!(
        perf_record(&lab, "-e cpu-clock:u --call-graph dwarf"),
        "perf is missing, or may not record here"
    );
    let (whole, mut bytes) = (file.folded("samples").total(), std::fs::read(&file.0).unwrap());
    let cut = lab.input("cut", &bytes[..bytes.len() / 2]);
    assert_near(
        cut.folded("samples").under(&["main"]) as f64,
        whole as f64 / 2.0,
        whole as f64 / 8.0,
        "samples",
    );
    let [start, length] =
        [40, 48].map(|at| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()));
    bytes.truncate((start + length) as usize);
    bytes[48..56].fill(0);
    let killed = lab.input("killed", bytes);
    assert_eq!(killed.folded("samples").total(), whole);
    assert_eq!([cut, killed].map(|file| file.report()["complete"].clone()), [false; 2]);
}

#[test]
fn no_name_comes_from_a_rebuilt_binary_and_no_stack_from_another_architectures_rules() {
    let lab = Lab::new();
    let file = need!(
        perf_record(&lab, "-e cpu-clock:u --call-graph dwarf"),
        "perf is missing, or may not record here"
    );
    let mut bytes = std::fs::read(&file.0).unwrap();
    let place = bytes.windows(11).rposition(|text| text == b"@\0\0\0x86_64\0").unwrap();
    bytes[place + 4..place + 10].copy_from_slice(b"s390x\0");
    let foreign = lab.input("foreign", bytes);
    assert_eq!(foreign.folded("samples").under(&["main", "spin"]), 0);
    assert_eq!(foreign.report()["losses"]["truncated-stacks"], file.report()["totals"]["samples"]);
    lab.build("two_halves.c", &["-O0"]);
    assert_eq!(file.folded("samples").under(&["spin"]), 0);
    assert!(file.remarks().contains("another build"));
}

#[test]
fn uprobes_on_an_allocator_feed_the_ledger() {
    let report = Capture(project("tests/fixtures/heap-probes.perf.data.gz")).report();
    let measures =
        ["allocations", "bytes", "releases", "lost-requests", "guessed-releases", "peak", "leaked"];
    let totals = measures.map(|measure| report["totals"][format!("heap-{measure}")].clone());
    assert_eq!(totals, [105, 70_800, 105, 1, 1, 61_600, 5_000]);
    assert_eq!(
        (&report["losses"]["invalid-sizes"], &report["complete"]),
        (&json!(1), &json!(true))
    );
}
