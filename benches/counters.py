"""What counters cost on `launch mix`. Needs an NVIDIA GPU and nvcc.

Targets: sampling slows the program by at most 2%, and an exact set takes a tenth of Nsight Compute's time.
"""

import csv
import io
import os
import shutil
import statistics
from pathlib import Path

from measure import EMBERLINE, ROUNDS, SCRATCH, WORKLOADS, Command, output, record, table

STEPS = 1000
METRICS = [
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "sm__inst_executed.sum",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "l1tex__t_sector_hit_rate.pct",
    "lts__t_sector_hit_rate.pct",
]


def ms_a_kernel(command: Command) -> float:
    """By the program's own clock, which starts after the first launch of each kernel."""
    return float(next(line for line in output(command).splitlines() if "ms/k" in line).split()[0])


def main() -> None:
    program = Path(os.environ.get("EMBERLINE_PREBUILT", SCRATCH)) / "launch"
    if not program.exists():
        output(["nvcc", "-O2", "-arch=native", WORKLOADS / "launch.cu", "-o", program])
    mix: Command = [program, "mix", str(STEPS)]
    commands = [record("mix.ember", *mix), record("mix.ember", "--counters", "--", *mix)]
    rounds = [[ms_a_kernel(command) for command in commands] for _ in range(ROUNDS)]
    plain, sampled = map(statistics.median, zip(*rounds, strict=True))
    rows = [
        ["recorded", f"{plain:.5f}", ""],
        ["sampled", f"{sampled:.5f}", f"{sampled / plain - 1:+.1%}"],
    ]
    table(["launch mix", "ms a kernel", ""], rows)

    rows = []
    for samples in ["5", "100"]:
        added = (
            10
            * STEPS
            * (ms_a_kernel(record("mix.ember", "--exact", "--samples", samples, *mix)) - plain)
        )
        each = list(
            csv.DictReader(
                io.StringIO(output([EMBERLINE, "kernels", "--each", "--csv", "mix.ember"]))
            )
        )
        sets = sum(1 for row in each[3:] if row["instructions"])
        rows.append([f"Emberline, --samples {samples}", str(sets), f"{added / sets:.1f}"])
    if shutil.which("ncu"):
        options = ["--clock-control", "none", "--metrics", ",".join(METRICS)]
        rows.append(
            ["Nsight Compute", "10", f"{ms_a_kernel(['ncu', *options, program, 'mix', '1']):.1f}"]
        )
    table(["8 counters in 8 passes", "sets", "ms a set"], rows)


if __name__ == "__main__":
    main()
