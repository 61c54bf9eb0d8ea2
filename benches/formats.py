"""Imports beside hotspot-perfparser. Targets: three times its speed in no more memory, stacks that
agree with `perf script`, 300 MB/s for a Chrome trace, and a gate that equal runs pass.

The inputs take a minute to make. With INPUTS=FOLDER they are kept there for the next run.
"""

import csv
import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from measure import EMBERLINE, SCRATCH, WORKLOADS, Command, build, compare, output, record, table

INPUTS = Path(os.environ.get("INPUTS", SCRATCH)).resolve()
PERFPARSER = shutil.which(
    "hotspot-perfparser", path="/usr/lib/x86_64-linux-gnu/libexec:/usr/libexec"
)
TRACE_BYTES = 10**9

NODE_WORKLOAD = """
const rows = Array.from({length: 20000}, (_, i) => ({id: i, name: `row ${i}`, tags: [i % 7, "x"]}));
for (const end = Date.now() + 22000; Date.now() < end; ) {
  const copy = JSON.parse(JSON.stringify(rows)).sort((a, b) => a.name.localeCompare(b.name));
  new Map(copy.map((row) => [row.name.replace(/\\d+/g, (n) => n * 2), row]));
}
"""


def recording(name: str, options: str, program: Command) -> Path:
    path = INPUTS / name
    if not path.exists():
        fixed = ["perf", "record", "-e", "cpu-clock", "-N", "--no-bpf-event", "-o", str(path)]
        output([*fixed, *options.split(), "--", *program])
    return path


def step_events(step: int, generator: random.Random) -> Iterator[str]:
    """One training step, laid out as torch.profiler writes it."""

    def event(category: str, name: str, start: float, length: float, arguments: str) -> str:
        place = '"pid": 0, "tid": 7' if category == "kernel" else '"pid": 4242, "tid": 4242'
        return (
            f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", {place},\n'
            f'    "ts": {start:.3f}, "dur": {length:.3f},\n    "args": {{\n      {arguments}\n    }}\n  }},\n'
        )

    for layer in range(500):
        number = 500 * step + layer
        start, ids = 4458676522690.0 + 100 * number, f'"External id": {number}'
        frame = f"model.py({layer % 97}): forward"
        yield event(
            "python_function", frame, start, 90, f'"Python id": {number}, "Ev Idx": {number}'
        )
        for depth in range(3):
            more = f'{ids}, "Record function id": 0, "Sequence number": {layer}, "Ev Idx": {number}'
            name = f"aten::op{(layer + depth) % 61}"
            yield event(
                "cpu_op", name, start + 5 * depth + 1, 80 - 12 * depth - generator.random(), more
            )
        ids += f', "correlation": {number}'
        yield event(
            "cuda_runtime",
            "cudaLaunchKernel",
            start + 20,
            4 + generator.random(),
            f'{ids}, "cbid": 211',
        )
        kernel = f"void at::native::elementwise_kernel<{layer % 40}, at::native::Functor<float> >(int, float*)"
        shape = '"registers per thread": 40, "shared memory": 0, "grid": [512, 1, 1], "block": [128, 1, 1]'
        yield event(
            "kernel",
            kernel,
            start + 30,
            50 * generator.random(),
            f'{ids}, "device": 0, "stream": 7, {shape}',
        )
        for phase in "sf":
            yield (
                f'  {{\n    "ph": "{phase}", "id": {number}, "pid": 0, "tid": 7, "ts": {start + 30:.3f},\n'
                '    "cat": "ac2g", "name": "ac2g"\n  },\n'
            )


def chrome_trace() -> Path:
    path, generator = INPUTS / "trace.json", random.Random(1)
    if not path.exists():
        with path.open("w") as file:
            file.write('{"schemaVersion": 1, "traceEvents": [\n')
            step = 0
            while file.tell() < TRACE_BYTES:
                file.writelines(step_events(step, generator))
                step += 1
            file.write('{"ph": "i", "name": "Record Window End", "ts": 0}]}\n')
    return path


def agreement(path: Path) -> float:
    """The share of samples whose functions, inlined ones apart, are those that `perf script` gives.

    A frame that either cannot name counts as unknown, and C++ parameters are left out.
    """

    def plain(name: str) -> str:
        is_unknown = name.startswith("[") or "+0x" in name or name.endswith("@plt")
        return "?" if is_unknown else name.split("(")[0].split("@")[0].split("<")[0].split(" ")[-1]

    script = output(["perf", "script", "-i", path, "--no-inline", "-F", "ip,sym"])
    theirs = Counter(
        tuple(plain(line.strip().split(" ", 1)[1]) for line in reversed(block.strip().splitlines()))
        for block in script.split("\n\n")
        if block.strip()
    )
    sql = """SELECT n, (SELECT json_group_array(function ORDER BY depth) FROM stack_frames f
                        WHERE f.stack_id = s.stack_id AND NOT inlined AND kind != 'marker')
             FROM (SELECT stack_id, count(*) n FROM samples GROUP BY 1) s"""
    ours: Counter[tuple[str, ...]] = Counter()
    for count, names in list(
        csv.reader(output([EMBERLINE, "query", path, "--sql", sql]).splitlines())
    )[1:]:
        ours[tuple(map(plain, json.loads(names)))] += int(count)
    return (ours & theirs).total() / ours.total()


def perf_rows() -> Iterator[list[str]]:
    python = [sys.executable, str(WORKLOADS / "json_churn.py"), "100"]
    files = {"DWARF, Python": recording("dwarf.data", "-F 4999 --call-graph dwarf", python)}
    if shutil.which("node"):
        files["frame pointers, Node"] = recording(
            "fp.data", "-F 25000 -g", ["node", "-e", NODE_WORKLOAD]
        )
    for name, path in files.items():
        commands: dict[str, Command] = {"ours": [EMBERLINE, "flame", path, "-o", "flame.svg"]}
        if PERFPARSER:
            commands["peer"] = [PERFPARSER, "--input", path, "--output", "/dev/null"]
        costs = compare(commands)
        samples = json.loads(output([EMBERLINE, "report", "--json", path]))["totals"]["samples"]
        cells = [f"{cost.wall:.2f} s, {cost.memory / 1e6:.0f} MB" for cost in costs.values()]
        cells += [f"{costs['peer'].wall / costs['ours'].wall:.1f}"] if PERFPARSER else ["", ""]
        size = f"{samples:,} samples, {path.stat().st_size / 1e6:.0f} MB"
        yield [name, size, *cells, f"{agreement(path):.2%}"]


def gate() -> None:
    """Pairs of runs of a fixed amount of work: equal ones, and ones with a half that is 40% slower."""
    program, rows = build(WORKLOADS / "two_halves.c"), []
    for name, slower, pairs in [("equal", "0", 20), ("one half 40% slower", "40", 5)]:
        failures = named = 0
        for _ in range(pairs):
            output(record("old.ember", program, "500", "0"))
            output(record("new.ember", program, "500", slower))
            command = [EMBERLINE, "diff", "old.ember", "new.ember", "--fail-above", "10%", "--json"]
            verdict = json.loads(subprocess.run(command, cwd=SCRATCH, capture_output=True).stdout)
            failures += verdict["regression"]
            named += "changing_half" in verdict["causes"]
        rows.append([name, str(pairs), str(failures), str(named)])
    table(["gate at 10%", "pairs", "failed", "named the function"], rows)


def main() -> None:
    INPUTS.mkdir(parents=True, exist_ok=True)
    if shutil.which("perf"):
        headings = [
            "perf.data",
            "size",
            "flame",
            "hotspot-perfparser",
            "times as fast",
            "same stacks",
        ]
        table(headings, perf_rows())
    trace = chrome_trace()
    size = trace.stat().st_size / 1e6
    costs = compare({name: [EMBERLINE, name, trace] for name in ["kernels", "report"]}, rounds=3)
    table(
        [f"Chrome trace, {size:.0f} MB", "wall", "MB/s", "memory"],
        (
            [name, f"{cost.wall:.2f} s", f"{size / cost.wall:.0f}", f"{cost.memory / 1e6:.0f} MB"]
            for name, cost in costs.items()
        ),
    )
    gate()


if __name__ == "__main__":
    main()
