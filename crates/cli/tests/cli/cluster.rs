//! Jobs of many ranks: the names of their captures, the table of ranks, and the Spark job.

use emberline_capture::SpanKind;
use serde_json::{Value, json};

use crate::support::*;
use crate::traces::*;

fn stragglers(report: &Value) -> Vec<u64> {
    let slow = report["ranks"].as_array().unwrap().iter().filter(|rank| rank["straggler"] == true);
    slow.map(|rank| rank["rank"].as_u64().unwrap()).collect()
}

#[test]
fn ranks_with_one_output_name_do_not_collide_and_the_slow_one_is_named() {
    let lab = Lab::new();
    let program = lab.build("two_halves.c", &[]);
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for (folder, rank_variable, size_variable) in [
        ("torchrun", "RANK", "WORLD_SIZE"),
        ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("srun", "SLURM_PROCID", "SLURM_NTASKS"),
    ] {
        std::fs::create_dir(lab.path(folder)).unwrap();
        let ranks = [0, 1, 2].map(|rank| {
            let (output, slower) =
                (format!("{folder}/job.ember"), if rank == 1 { "100" } else { "0" });
            let mut record = lab
                .emberline(&["record", "--quiet", "-o", &output, &program, "80", slower, "clock"]);
            (
                rank,
                record
                    .env(rank_variable, rank.to_string())
                    .env(size_variable, "3")
                    .spawn()
                    .unwrap(),
            )
        });
        for (rank, mut recorder) in ranks {
            assert!(recorder.wait().unwrap().success());
            let name = format!("{folder}/job-{}-rank{rank}-{}.ember", host.trim(), recorder.id());
            assert!(lab.path(&name).exists(), "there is no {name}");
        }
        let job = Capture(lab.path(folder));
        assert_eq!(stragglers(&job.report()), [1], "{}", job.run(&["report"]));
        assert!(job.remarks().contains(&format!("Rank 1 on {} is a straggler", host.trim())));
    }
}

#[test]
fn a_folder_of_torch_traces_is_a_job() {
    let lab = Lab::new();
    for (rank, length) in [(0, 40), (1, 90)] {
        let trace = torch_trace().replace("\"dur\": 40", &format!("\"dur\": {length}"));
        lab.input(
            &format!("{rank}.json"),
            trace.replacen('{', &format!("{{\"distributedInfo\": {{\"rank\": {rank}}},"), 1),
        );
    }
    assert_eq!(stragglers(&Capture(lab.path("")).report()), [1]);
}

#[test]
fn the_spark_job_agrees_with_the_report_on_64_ranks() {
    let lab = Lab::new();
    std::fs::create_dir(lab.path("job")).unwrap();
    // Rank 13 computes slowly and rank 40 starts each step late. All leave the collective together.
    for rank in 0..64 {
        let mut job = Job::new(&lab.path(&format!("job/{rank}.ember")), Some(rank));
        for step in 1..=20 {
            let mut now = 100_000 * step + if rank == 40 { 25_000 } else { 0 };
            for kernel in 0..12 {
                let length = (1000 + 400 * kernel + (u64::from(rank) * 37 + step * kernel) % 50)
                    * if rank == 13 { 3 } else { 2 }
                    / 2;
                job.work(SpanKind::Kernel, &format!("layer<{kernel}, float>"), now, length);
                now += length;
            }
            job.work(
                SpanKind::Kernel,
                "ncclDevKernel_AllReduce",
                now,
                100_000 * step + 70_000 - now,
            );
        }
        job.finish();
    }
    let job = Capture(lab.path("job"));
    let report = job.report();
    assert_eq!(stragglers(&report), [13, 40]);
    assert_eq!(
        job.run(&["report"]).lines().filter(|line| line.ends_with("  straggler")).count(),
        2
    );
    succeed(&mut lab.emberline(&["export", "job", "--format", "parquet", "-o", "tables"]));
    succeed(&mut lab.emberline(&[
        "export",
        "job/5.ember",
        "--format",
        "parquet",
        "-o",
        "tables",
        "--run",
        "007",
    ]));
    assert!(lab.path("tables/kernels/run=job/rank=63").is_dir());

    let python = need!(
        tool("venv/bin/python").filter(|_| program("java").is_some()),
        "run scripts/install-tools"
    );
    let mut spark = lab.command(&[
        &python,
        project("examples/spark/job_summary.py").to_str().unwrap(),
        "tables",
    ]);
    let options = "--master local[2] --conf spark.ui.enabled=false --conf spark.sql.shuffle.partitions=2 \
                   --conf spark.driver.host=127.0.0.1 pyspark-shell";
    spark
        .env("PYSPARK_SUBMIT_ARGS", options)
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("PYSPARK_PYTHON", &python);
    let runs: Value = serde_json::from_str(&succeed(&mut spark)).unwrap();
    let columns = |rows: &Value, keys: &[&str]| -> Vec<Vec<Value>> {
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| keys.iter().map(|&key| row[key].clone()).collect())
            .collect()
    };
    let keys = ["name", "count", "total_ns"];
    assert_eq!(columns(&runs["job"]["kernels"], &keys), columns(&report["gpu"]["work"], &keys));
    let keys =
        ["rank", "host", "cpu_ns", "gpu_ns", "kernels", "collective_ns", "work_ns", "straggler"];
    assert_eq!(columns(&runs["job"]["ranks"], &keys), columns(&report["ranks"], &keys));
    assert_eq!(
        [&runs["job"]["stragglers"], &runs["007"]["stragglers"]],
        [&json!([13, 40]), &json!([])]
    );
}
