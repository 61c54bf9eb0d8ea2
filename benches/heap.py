"""Heap tracking beside heaptrack.

Targets: a quarter of the CPU that it adds, half of heaptrack_print's time and memory, 4 bytes an
allocation, and two threads at 1.3 times the cost of one. Arguments choose workloads by name.
"""

import importlib.util
import json
import shutil
import statistics
import sys
from collections.abc import Iterator

from measure import (
    EMBERLINE,
    SCRATCH,
    WORKLOADS,
    Command,
    build,
    compare,
    output,
    record,
    run,
    table,
)
from turns import cpu_times

ENVIRONMENT = {"PYTHONMALLOC": "malloc"}
ONE_THREAD, TWO_THREADS = "alloc_churn", "alloc_churn, 2 threads"
PERL = (
    'my %h; for my $r (1..8) { %h = (); push @{$h{"k" . $_ % 50021}}, "v$_" for 1..300000;'
    " my @sorted = sort keys %h }"
)


def workloads() -> dict[str, Command]:
    churn = build(WORKLOADS / "alloc_churn.c")
    output(["c++", "-E", WORKLOADS / "templates.cpp", "-o", "templates.ii"])
    compiler = output(["c++", "-print-prog-name=cc1plus"]).strip()
    return {
        ONE_THREAD: [churn, "1", "10000000", "20", "1000"],
        TWO_THREADS: [churn, "2", "10000000", "20", "1000"],
        "json_churn.py": [sys.executable, WORKLOADS / "json_churn.py", "8"],
        "job.sql": ["sqlite3", ":memory:", f".read {WORKLOADS / 'job.sql'}"],
        "cc1plus": [compiler, "-quiet", "-O1", "templates.ii", "-o", "/dev/null"],
        "import torch": [sys.executable, "-c", "import torch, torch._dynamo"],
        "perl": ["perl", "-e", PERL],
        "clang": ["clang++-19", "-fintegrated-cc1", "-O1", "-S", WORKLOADS / "templates.cpp"],
    }


def heaptrack_survives(program: Command) -> bool:
    """Some of its releases run out of memory on these."""
    try:
        run(["heaptrack", "-o", "peer", *program], ENVIRONMENT)
        run(["heaptrack_print", "peer.zst"])
    except RuntimeError:
        return False
    return True


def two_threads(programs: dict[str, Command]) -> float:
    """What an allocation costs on two threads, against one."""
    commands = {}
    for name in ONE_THREAD, TWO_THREADS:
        commands[name] = programs[name]
        commands[f"{name}!"] = record(f"{len(commands)}.ember", "--heap", "--", *programs[name])
    return statistics.median(
        (cpu[f"{TWO_THREADS}!"] - cpu[TWO_THREADS]) / (cpu[f"{ONE_THREAD}!"] - cpu[ONE_THREAD])
        for cpu in cpu_times(commands, ENVIRONMENT)
    )


def rows(programs: dict[str, Command]) -> Iterator[list[str]]:
    for name, program in programs.items():
        if (sys.argv[1:] and name not in sys.argv[1:]) or not shutil.which(program[0]):
            continue
        if name == "import torch" and not importlib.util.find_spec("torch"):
            continue
        commands = {"bare": program, "ours": record("heap.ember", "--heap", "--", *program)}
        readers: dict[str, Command] = {"ours": [EMBERLINE, "report", "heap.ember"]}
        if heaptrack_survives(program):
            commands["peer"] = ["heaptrack", "-o", "peer", *program]
            readers["peer"] = ["heaptrack_print", "peer.zst"]
        # Turns stretch a recording, so the readers get that of a plain run.
        run(commands["ours"], ENVIRONMENT)
        reading, size = compare(readers), (SCRATCH / "heap.ember").stat().st_size
        summary = json.loads(output([EMBERLINE, "report", "--json", "heap.ember"]))
        count = summary["totals"]["heap-allocations"]
        rounds = cpu_times(commands, ENVIRONMENT)
        added = [[(cpu[who] - cpu["bare"]) / count * 1e9 for cpu in rounds] for who in readers]
        ratios = [ours / peer for ours, peer in zip(*added, strict=True)] if added[1:] else []
        yield [
            name,
            f"{count / 1e6:.1f} M",
            " / ".join(f"{statistics.median(nanoseconds):.0f}" for nanoseconds in added),
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            if ratios
            else "",
            " / ".join(
                f"{cost.wall:.2f} s, {cost.memory / 1e6:.0f} MB" for cost in reading.values()
            ),
            f"{size / count:.2f}",
        ]


def main() -> None:
    programs = workloads()
    table(
        [
            "Workload",
            "Allocations",
            "ns added to each, Emberline / heaptrack",
            "Ratio",
            "Report, Emberline / heaptrack_print",
            "Bytes each",
        ],
        rows(programs),
    )
    if TWO_THREADS in (sys.argv[1:] or programs):
        print(f"\nTwo threads cost {two_threads(programs):.2f} times what one does.")


if __name__ == "__main__":
    main()
