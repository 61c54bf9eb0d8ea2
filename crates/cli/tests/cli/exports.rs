//! Exports, as the tools that they are for read them; and SQL.

use serde_json::{Value, json};

use crate::support::*;
use crate::traces::*;

/// A recording with samples, a heap and resident memory.
fn recording(lab: &Lab) -> Recorded {
    lab.record(&["--heap", &lab.build("alloc_churn.c", &[]), "1", "200000", "20", "1000"])
}

fn export(input: &Capture, lab: &Lab, format: &str, name: &str) -> Capture {
    input.run(&["export", "--format", format, "-o", lab.path(name).to_str().unwrap()]);
    Capture(lab.path(name))
}

#[test]
fn go_and_we_read_equal_totals_from_pprof() {
    let lab = Lab::new();
    let inputs = [
        (recording(&lab).capture, ["cpu-time", "samples", "heap-peak"]),
        (lab.input("trace", torch_trace()), ["gpu-time", "wall-time", "gpu-time"]),
    ];
    for (input, metrics) in &inputs {
        let exported = export(input, &lab, "pprof", "profile.pb.gz");
        for metric in metrics {
            assert_eq!(exported.folded_lines(metric), input.folded_lines(metric), "{metric}");
        }
    }
    let go = need!(program("go"), "there is no go, whose pprof is to read the export");
    for (input, metrics) in &inputs {
        export(input, &lab, "pprof", "profile.pb.gz");
        for metric in metrics {
            let unit = if metric.ends_with("time") {
                "-unit=ns"
            } else if *metric == "samples" {
                "-unit="
            } else {
                "-unit=B"
            };
            let index = format!("-sample_index={metric}");
            let top = succeed(&mut lab.command(&[
                &go,
                "tool",
                "pprof",
                "-top",
                "-symbolize=none",
                unit,
                &index,
                "profile.pb.gz",
            ]));
            let total = top.split(" total\n").next().unwrap().rsplit(' ').next().unwrap();
            assert_eq!(
                total.trim_end_matches(char::is_alphabetic),
                input.report()["totals"][metric].to_string(),
                "{top}"
            );
            assert!(top.contains("[gpu] gemm<float, 8>") || *metric != "gpu-time", "{top}");
        }
    }
}

#[test]
fn perfettos_definitions_read_equal_slices_flows_counters_and_samples() {
    let (lab, python) = (Lab::new(), need!(tool("venv/bin/python"), "run scripts/install-tools"));
    let read = |input: &Capture| -> Value {
        export(input, &lab, "perfetto", "trace.pftrace");
        let reader = project("tests/consumers/read_perfetto.py");
        serde_json::from_str(&succeed(&mut lab.command(&[
            &python,
            reader.to_str().unwrap(),
            "trace.pftrace",
        ])))
        .unwrap()
    };
    let trace = read(&lab.input("trace", torch_trace()));
    assert_eq!(
        [&trace["slices"]["kernel"], &trace["times"]["kernel"], &trace["flows"]],
        [3, 70_000, 4]
    );
    assert_eq!(
        [&trace["lengths"]["gemm<float, 8>"], &trace["lengths"]["relu"]],
        [&json!([40_000]), &json!([20_000])]
    );
    assert_eq!(
        (&trace["slices"]["range"], &trace["counters"]["queue length"]),
        (&json!(11), &json!(3.0))
    );
    let recorded = recording(&lab);
    let (trace, totals) = (read(&recorded), &recorded.report()["totals"]);
    assert_eq!(trace["samples"], totals["samples"]);
    assert_eq!(trace["counters"]["heap"].as_f64(), totals["heap-peak"].as_f64());
    lab.input("stacks", FOLDED);
    assert!(lab.error(&["export", "--format", "perfetto", "stacks"]).contains("no times"));
}

/// Questions whose answers are in the report, under these keys.
const TOTALS: [(&str, &str); 7] = [
    ("/totals/samples", "SELECT sum(count) FROM samples JOIN stacks USING (stack_id)"),
    ("/totals/cpu-time", "SELECT sum(cpu_ns) FROM samples"),
    ("/totals/wall-time", "SELECT sum(wall_ns) FROM samples"),
    ("/totals/gpu-time", "SELECT sum(self_ns) FROM spans WHERE gpu IS NOT NULL"),
    ("/gpu/kernel_ns", "SELECT sum(duration_ns) FROM kernels"),
    ("/totals/heap-peak", "SELECT sum(peak) FROM memory WHERE pool = 'heap'"),
    ("/totals/heap-allocations", "SELECT sum(allocations) FROM memory WHERE pool = 'heap'"),
];

/// A folder of a recording and a trace is both at once, with something in every total.
fn both(lab: &Lab) -> ([String; 2], Value) {
    let paths = [recording(lab).capture, lab.input("trace", torch_trace())]
        .map(|input| input.0.to_str().unwrap().to_owned());
    let report = succeed(&mut lab.emberline(&["report", "--json", &paths[0], &paths[1]]));
    (paths, serde_json::from_str(&report).unwrap())
}

#[test]
fn sql_and_duckdb_give_the_reports_totals() {
    let lab = Lab::new();
    let ([first, second], report) = both(&lab);
    let expected = TOTALS
        .map(|(key, _)| report.pointer(key).filter(|total| **total != 0).expect(key).to_string());
    let ask = |sql| succeed(&mut lab.emberline(&["query", &first, &second, "--sql", sql]));
    assert_eq!(TOTALS.map(|(_, sql)| ask(sql).lines().nth(1).unwrap().to_owned()), expected);
    let python = need!(tool("venv/bin/python"), "run scripts/install-tools");
    // Exporting again must replace the files, and not add to them.
    for _ in 0..2 {
        succeed(&mut lab.emberline(&[
            "export", &first, &second, "--format", "parquet", "-o", "out", "--run", "a/b 1",
        ]));
    }
    let script = "import duckdb, os, sys
for table in os.listdir('out'):
    duckdb.sql(f\"CREATE VIEW {table} AS FROM read_parquet('out/{table}/*/*/*.parquet', hive_partitioning = true)\")
for sql in sys.argv[1:]:
    print(duckdb.sql(sql).fetchall()[0][0])";
    let mut duckdb = lab.command(&[&python, "-c", script, "SELECT min(run) FROM kernels"]);
    let answers = succeed(duckdb.args(TOTALS.map(|(_, sql)| sql)));
    assert_eq!(answers, format!("a/b 1\n{}\n", expected.join("\n")));
}

#[test]
fn the_manual_has_every_column_and_its_queries_run() {
    let (lab, manual) = (Lab::new(), std::fs::read_to_string(project("docs/sql.md")).unwrap());
    for word in succeed(&mut lab.emberline(&["query", "--schema"])).split([' ', '(']) {
        let is_name = word.starts_with(char::is_lowercase);
        assert!(!is_name || manual.contains(&format!("`{word}`")), "docs/sql.md lacks {word}");
    }
    let ([first, second], _) = both(&lab);
    let queries = manual.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let answers =
        queries.map(|sql| succeed(&mut lab.emberline(&["query", &first, &second, "--sql", sql])));
    assert!(answers.filter(|answer| answer.lines().count() > 1).count() >= 6);
}

#[test]
fn names_stay_text_and_a_query_changes_nothing() {
    let lab = Lab::new();
    let stacks = lab.input(
        "stacks",
        "app;=cmd('a\x1b') 2\napp;x'); DROP TABLE samples --<script> 1\n".replace("); ", ") "),
    );
    let answer = stacks.run(&[
        "query",
        "--sql",
        "SELECT function, -count n, NULL z FROM samples ORDER BY 2",
    ]);
    assert_eq!(
        answer,
        "function,n,z\n'=cmd('a\\u{1b}'),-2,\nx') DROP TABLE samples --<script>,-1,\n"
    );
    assert!(!stacks.run(&["diff", "-o", "-", stacks.0.to_str().unwrap()]).contains("--<script>"));
    for (sql, cause) in [
        ("SELECT nope FROM samples", "no such column: nope"),
        ("DELETE FROM samples", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("VACUUM INTO 'made'", "one SELECT"),
        ("ATTACH 'made' AS other", "not authorized"),
        ("SELECT abs(-9223372036854775807 - count) FROM samples WHERE count = 1", "overflow"),
    ] {
        assert!(lab.error(&["query", "stacks", "--sql", sql]).contains(cause), "{sql}");
    }
    assert!(!lab.path("made").exists());
}
