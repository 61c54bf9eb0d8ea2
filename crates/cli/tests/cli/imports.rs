//! Traces, pprof and folded stacks as inputs, clean and as people really have them.

use serde_json::json;

use crate::support::*;
use crate::traces::*;

#[test]
fn torch_kernels_hang_under_their_operators_and_python_frames() {
    let lab = Lab::new();
    let trace = lab.input("trace", torch_trace());
    let step = "python;step (train.py:3)";
    assert_eq!(
        trace.folded_lines("gpu-time"),
        [
            "backward (torch/_tensor.py:9);autograd::engine::evaluate_function: MmBackward0;cudaLaunchKernel;[gpu] gemm_grad 10000",
            "cudaMemcpyAsync;[gpu] Memcpy DtoH 5000",
            "forward (model.py:7);aten::mm;cudaLaunchKernel;[gpu] gemm<float, 8> 40000",
            "forward (model.py:7);aten::relu;cudaLaunchKernel;[gpu] relu 20000",
        ]
        .map(|line| format!("{step};{line}"))
    );
    let report = trace.report();
    assert_eq!((&report["complete"], &report["processes"]), (&json!(true), &json!(1)));
    assert_eq!(report["totals"]["wall-time"], 220_000);
    assert_eq!(report["gpu"]["devices"][0]["busy_ns"], 65_000);
    let gemm = &trace.csv(&["kernels", "--csv"])[0];
    assert_eq!((gemm.number("occupancy"), &gemm["limiter"]), (0.5, "registers"));
}

#[test]
fn slices_pair_up_in_any_order_and_keep_their_time_when_they_overlap() {
    let events = r#"[{"ph":"E","ts":9,"tid":"main"}, {"ph":"B","name":"outer","ts":-1,"tid":"main"},
        {"ph":"X","name":"across","ts":"5","dur":1e1,"tid":"main"}, {"ph":"E","ts":20,"tid":"main"},
        {"ph":"b","name":"fetch","id":"0x1","ts":2}, {"ph":"e","name":"fetch","id":"0x1","ts":30},]"#;
    let lab = Lab::new();
    let trace = lab.input("trace", events);
    assert_eq!(
        trace.folded_lines("wall-time"),
        [":0;across 6000", ":0;outer 6000", ":0;outer;across 4000"]
    );
    assert_eq!(trace.answer("SELECT count(*), sum(duration_ns) FROM spans"), "3,48000");
    assert_eq!(trace.report()["losses"]["unmatched-ends"], 1);
}

#[test]
fn a_bad_event_costs_only_itself() {
    let event = |name: &[u8]| {
        [br#"{"ph":"X","ts":0,"dur":1,"name":""#, name, br#"","args":{"a":{}}},"#].concat()
    };
    let names: [&[u8]; 4] = [b"first", b"a \" b", b"\xff\x1b\\ud800", b"last"];
    let lab = Lab::new();
    let trace = lab.input("trace", [b"[".as_slice(), &names.map(event).concat(), b"]"].concat());
    assert_eq!(trace.answer("SELECT count(*) FROM spans"), "3");
    let report = trace.report();
    assert_eq!(
        (&report["complete"], &report["losses"]["unreadable-events"]),
        (&json!(false), &json!(1))
    );
    assert!(!trace.run(&["report"]).contains('\x1b'));
}

#[test]
fn rocprof_counters_belong_to_their_dispatch_and_agents_give_occupancy() {
    let lab = Lab::new();
    lab.input(
        "7_agent_info.csv",
        "Logical_Node_Id,Name,Product_Name\n2,gfx90a,AMD Instinct MI210\n",
    );
    let file = lab.input("7_counter_collection.csv", ROCPROF_COUNTERS);
    let report = file.report();
    assert_eq!(
        [&report["gpu"]["kernels"], &report["gpu"]["kernel_ns"], &report["totals"]["SQ_WAVES"]],
        [2, 700, 24]
    );
    let saxpy = &file.csv(&["kernels", "--csv"])[0];
    assert_eq!(
        (&saxpy["grid"], saxpy.number("VALUBusy"), saxpy.number("occupancy")),
        ("4x1x1", 12.5, 0.5)
    );
    lab.input("excel.csv", ROCPROF_COUNTERS.replace("000,", "E+15,"));
    assert!(
        lab.error(&["report", "excel.csv"]).contains("on line 2, start_timestamp is \"1E+15\"")
    );
}

#[test]
fn an_nsight_export_joins_kernels_to_calls_ranges_and_stacks() {
    let (lab, sqlite) = (Lab::new(), need!(program("sqlite3"), "there is no sqlite3"));
    // Two processes use the same correlation id.
    let script = "
        CREATE TABLE StringIds(id, value);
        INSERT INTO StringIds VALUES (1,'gemm(float*)'), (2,'cudaLaunchKernel_v7000'), (3,'main'), (4,'launch'), (5,'/bin/app');
        CREATE TABLE PROCESSES(globalPid, name);
        INSERT INTO PROCESSES VALUES (5<<24,'/bin/app'), (6<<24,'other');
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(start, end, correlationId, globalPid, demangledName);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (100,150,9,5<<24,1), (100,107,9,6<<24,1);
        CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId, callchainId);
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (20,30,(5<<24)+5,9,2,1), (40,50,(6<<24)+6,9,2,NULL);
        CREATE TABLE CUDA_CALLCHAINS(id, symbol, module, stackDepth);
        INSERT INTO CUDA_CALLCHAINS VALUES (1,4,5,0), (1,3,5,1);
        CREATE TABLE NVTX_EVENTS(start, end, eventType, text, globalTid);
        INSERT INTO NVTX_EVENTS VALUES (-5,90,59,'step',(5<<24)+5), (1,NULL,34,'mark',(5<<24)+5);";
    succeed(&mut lab.command(&[&sqlite, "report.sqlite", script]));
    succeed(&mut lab.command(&["gzip", "--keep", "report.sqlite"]));
    for name in ["report.sqlite", "report.sqlite.gz"] {
        assert_eq!(
            Capture(lab.path(name)).folded_lines("gpu-time"),
            [
                "app;step;main;launch;[gpu] gemm(float*) 50",
                "other;cudaLaunchKernel;[gpu] gemm(float*) 7"
            ]
        );
    }
    lab.input("cut.sqlite", &std::fs::read(lab.path("report.sqlite")).unwrap()[..9000]);
    assert!(lab.error(&["report", "cut.sqlite"]).contains("cut, damaged"));
    succeed(&mut lab.command(&[&sqlite, "other.db", "CREATE TABLE t(a)"]));
    assert!(lab.error(&["report", "other.db"]).contains("nsys export"));
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let lab = Lab::new();
    for (clean, metric) in
        [(FOLDED, "samples"), (ROCPROF_COUNTERS, "gpu-time"), (&torch_trace(), "gpu-time")]
    {
        let expected = lab.input("file", clean).folded_lines(metric);
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}\r\n{}\r\n", clean.replace('\n', "\r\n\r\n"));
        succeed(&mut lab.command(&["gzip", "--force", "file"]));
        let gzipped = std::fs::read(lab.path("file.gz")).unwrap();
        for bytes in [windows.into_bytes(), utf16, gzipped, clean.trim_end().into()] {
            let saved = lab.input("file", bytes);
            assert_eq!(
                (saved.folded_lines(metric), &saved.report()["complete"]),
                (expected.clone(), &json!(true))
            );
        }
    }
    assert_eq!(
        lab.input("file", FOLDED).folded_lines("samples"),
        FOLDED.lines().collect::<Vec<_>>()
    );
}

#[test]
fn a_pipe_is_an_input() {
    let lab = Lab::new();
    lab.input("stacks", FOLDED);
    let script = format!("gzip <stacks | '{EMBERLINE}' export --format folded /dev/stdin");
    assert_eq!(succeed(&mut lab.command(&["sh", "-c", &script])), FOLDED);
}

#[test]
fn every_command_says_that_a_file_is_cut() {
    let (lab, trace) = (Lab::new(), torch_trace());
    lab.input("cut", &trace[..trace.len() / 2]);
    for command in
        [&["kernels"][..], &["export", "--format", "folded"], &["query", "--sql", "SELECT 1"]]
    {
        let output = lab.emberline(command).arg("cut").output().unwrap();
        assert!(
            output.status.success() && text(&output.stderr).contains("incomplete"),
            "{output:?}"
        );
    }
}

#[test]
fn what_gives_nothing_is_refused_with_the_cause() {
    let deep = format!(
        "[{}]",
        r#"{"ph":"B","name":"f","ts":1},{"ph":"X","name":"g","ts":2,"dur":1},"#.repeat(6000)
    );
    let lab = Lab::new();
    for (content, cause) in [
        ("", "is empty"),
        ("\n\n", "none of the formats"),
        ("Dear reader,\nthis is chapter 1\nof a book.\n", "none of the formats"),
        ("{\"profiles\": []}", "no traceEvents"),
        ("{\"traceEvents\": []}", "no samples, slices or kernels"),
        ("{\"traceEvents\": [{\"ph\": \"X\", \"na", "not closed"),
        ("PERFILE2h\0\0\0", "cut or damaged"),
        ("\n\x04\x08\x01\x10\x02\x12\x20\x08", "pprof profile is cut"),
        ("PK\x03\x04", "zip archive"),
        (&deep, "limit of 10000"),
        (&format!("{} 1", "f;".repeat(100_002)), "limit of 100000 frames"),
        (&"f".repeat(17 << 20), "limit of 16 MiB"),
    ] {
        lab.input("input", content);
        let message = lab.error(&["report", "input"]);
        assert!(message.contains("input: ") && message.contains(cause), "{message} lacks {cause}");
    }
}
