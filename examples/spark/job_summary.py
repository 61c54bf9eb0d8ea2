"""The top kernels and the stragglers of every run in a folder of Emberline's Parquet tables.

    emberline export captures/ --format parquet -o tables
    spark-submit job_summary.py tables

Prints JSON. Spark reduces the rows to one for each rank, and ranks are then judged by the rule of
`emberline report`.
"""

import argparse
import json
from itertools import groupby
from statistics import median_high, median_low
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as sql

Record = dict[str, Any]

COLLECTIVE = "^(void )?(nccl|rccl|msccl)"
# A straggler is further from the median than a tenth, and than five median deviations.
MARGIN = 10
DEVIATIONS = 5


def read(spark: SparkSession, folder: str, table: str, columns: str) -> DataFrame:
    """Some columns of a table. A table with no rows has no folder."""
    schema = f"{columns}, run STRING, rank INT"
    try:
        return spark.read.schema(schema).parquet(f"{folder}/{table}")
    except AnalysisException as error:
        if table == "processes" or "PATH_NOT_FOUND" not in str(error):
            raise
        return (
            spark.range(0).select(sql.from_json(sql.lit("{}"), schema).alias("row")).select("row.*")
        )


def top_kernels(spans: DataFrame, count: int) -> DataFrame:
    totals = (
        spans.where("kind = 'kernel'")
        .groupBy("run", "name")
        .agg(sql.count("*").alias("count"), sql.sum("duration_ns").alias("total_ns"))
    )
    place = sql.row_number().over(Window.partitionBy("run").orderBy(sql.desc("total_ns"), "name"))
    return totals.withColumn("place", place).where(f"place <= {count}").orderBy("run", "place")


def rank_totals(processes: DataFrame, spans: DataFrame, samples: DataFrame) -> DataFrame:
    keys, is_kernel = ["run", "rank"], sql.col("kind") == "kernel"
    is_collective = is_kernel & sql.col("name").rlike(COLLECTIVE)
    gpu = (
        spans.where("gpu IS NOT NULL")
        .groupBy(*keys)
        .agg(
            sql.sum("self_ns").alias("gpu_ns"),
            sql.count(sql.when(is_kernel, 1)).alias("kernels"),
            sql.sum(sql.when(is_collective, sql.col("self_ns"))).alias("collective_ns"),
        )
    )
    cpu = samples.groupBy(*keys).agg(*(sql.sum(name).alias(name) for name in ["cpu_ns", "wall_ns"]))
    ranks = processes.where("rank >= 0").groupBy(*keys).agg(sql.min("host").alias("host"))
    return ranks.join(gpu, keys, "left").join(cpu, keys, "left").fillna(0).orderBy(*keys)


def judge(ranks: list[Record]) -> None:
    """Gives each rank of one run its work, and says if it works more or waits less than the rest."""
    measures = [
        [rank["gpu_ns"] - rank["collective_ns"] for rank in ranks],
        [rank["cpu_ns"] for rank in ranks],
        [rank["wall_ns"] for rank in ranks],
    ]
    works = next(filter(any, measures), measures[0])
    waits = [rank["collective_ns"] for rank in ranks]
    usual_work, usual_wait = median_low(works), median_high(waits)
    work_noise = DEVIATIONS * median_low(abs(work - usual_work) for work in works)
    wait_noise = DEVIATIONS * median_low(abs(wait - usual_wait) for wait in waits)
    for rank, work, wait in zip(ranks, works, waits, strict=True):
        works_more = work - usual_work > max(work_noise, usual_work // MARGIN)
        least_saving = max(wait_noise, (usual_work + usual_wait) // MARGIN)
        waits_less = wait > 0 and usual_wait - wait > least_saving
        rank.update(work_ns=work, straggler=works_more or waits_less)


def summarise(spark: SparkSession, folder: str, count: int) -> dict[str, Record]:
    processes = read(spark, folder, "processes", "host STRING")
    columns = "name STRING, kind STRING, gpu LONG, duration_ns LONG, self_ns LONG"
    spans = read(spark, folder, "spans", columns)
    samples = read(spark, folder, "samples", "cpu_ns LONG, wall_ns LONG")
    runs: dict[str, Record] = {
        row.run: {"kernels": [], "stragglers": [], "ranks": []}
        for row in processes.select("run").distinct().collect()
    }
    for row in top_kernels(spans, count).collect():
        runs[row.run]["kernels"].append({key: row[key] for key in ["name", "count", "total_ns"]})
    rows = (row.asDict() for row in rank_totals(processes, spans, samples).collect())
    for run, group in groupby(rows, key=lambda rank: rank.pop("run")):
        ranks = list(group)
        judge(ranks)
        runs[run].update(
            ranks=ranks, stragglers=[rank["rank"] for rank in ranks if rank["straggler"]]
        )
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Top kernels and stragglers of Emberline's Parquet"
    )
    parser.add_argument("folder", help="what `emberline export --format parquet` wrote")
    parser.add_argument("--top", type=int, default=10, help="how many kernels to list for each run")
    arguments = parser.parse_args()
    builder = SparkSession.builder.appName("emberline-job-summary")
    # Otherwise a run called 007 would be read as the number 7.
    spark = builder.config(
        "spark.sql.sources.partitionColumnTypeInference.enabled", False
    ).getOrCreate()
    print(json.dumps(summarise(spark, arguments.folder, arguments.top), indent=2))
    spark.stop()


if __name__ == "__main__":
    main()
