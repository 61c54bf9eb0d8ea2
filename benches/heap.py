"""Heap tracking beside heaptrack.

Targets: a quarter of the CPU that it adds, half of heaptrack_print's time and memory, 4 bytes an
allocation, and two threads at 1.3 times the cost of one. Arguments choose workloads by name.
"""

import importlib.util
import json
import shutil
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

ENVIRONMENT = {"PYTHONMALLOC": "malloc"}
PERL = (
    'my %h; for my $r (1..8) { %h = (); push @{$h{"k" . $_ % 50021}}, "v$_" for 1..300000;'
    " my @sorted = sort keys %h }"
)


def workloads() -> dict[str, Command]:
    churn = build(WORKLOADS / "alloc_churn.c")
    output(["c++", "-E", WORKLOADS / "templates.cpp", "-o", "templates.ii"])
    compiler = output(["c++", "-print-prog-name=cc1plus"]).strip()
    return {
        "alloc_churn": [churn, "1", "10000000", "20", "1000"],
        "alloc_churn, 2 threads": [churn, "2", "10000000", "20", "1000"],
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


def rows() -> Iterator[list[str]]:
    for name, program in workloads().items():
        if (sys.argv[1:] and name not in sys.argv[1:]) or not shutil.which(program[0]):
            continue
        if name == "import torch" and not importlib.util.find_spec("torch"):
            continue
        commands = {"bare": program, "ours": record("heap.ember", "--heap", "--", *program)}
        readers: dict[str, Command] = {"ours": [EMBERLINE, "report", "heap.ember"]}
        if heaptrack_survives(program):
            commands["peer"] = ["heaptrack", "-o", "peer", *program]
            readers["peer"] = ["heaptrack_print", "peer.zst"]
        costs, reading = compare(commands, ENVIRONMENT), compare(readers)
        summary = json.loads(output([EMBERLINE, "report", "--json", "heap.ember"]))
        count = summary["totals"]["heap-allocations"]
        added = [(costs[who].cpu - costs["bare"].cpu) / count * 1e9 for who in readers]
        yield [
            name,
            f"{count / 1e6:.1f} M",
            " / ".join(f"{nanoseconds:.0f}" for nanoseconds in added),
            f"{added[1] / added[0]:.1f}" if added[1:] else "",
            " / ".join(
                f"{cost.wall:.2f} s, {cost.memory / 1e6:.0f} MB" for cost in reading.values()
            ),
            f"{(SCRATCH / 'heap.ember').stat().st_size / count:.2f}",
        ]


if __name__ == "__main__":
    table(
        [
            "Workload",
            "Allocations",
            "ns added to each, Emberline / heaptrack",
            "Times cheaper",
            "Report, Emberline / heaptrack_print",
            "Bytes each",
        ],
        rows(),
    )
