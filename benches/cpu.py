"""CPU sampling beside perf. Targets: half of the CPU that perf adds, and 50 bytes a sample."""

import json
import shutil

from measure import EMBERLINE, SCRATCH, WORKLOADS, Command, build, compare, output, record, table


def main() -> None:
    program = build(WORKLOADS / "cpu_truth.c", "-fomit-frame-pointer")
    commands: dict[str, Command] = {"bare": [program], "Emberline": record("cpu.ember", program)}
    if shutil.which("perf"):
        options = "-F 999 --call-graph dwarf -N -B --no-bpf-event -o cpu.data".split()
        commands["perf"] = ["perf", "record", *options, program]
    costs = compare(commands)
    samples = json.loads(output([EMBERLINE, "report", "--json", "cpu.ember"]))["totals"]["samples"]
    bare = costs.pop("bare").cpu
    table(
        [f"cpu_truth, {bare:.2f} s", "CPU added", "bytes a sample"],
        (
            [name, f"{(cost.cpu - bare) * 1e3:.0f} ms", f"{file.stat().st_size / samples:.1f}"]
            for (name, cost), file in zip(
                costs.items(), [SCRATCH / "cpu.ember", SCRATCH / "cpu.data"], strict=False
            )
        ),
    )


if __name__ == "__main__":
    main()
