"""Runs commands in turn, and measures each with all that it starts."""

import ctypes
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "tests/workloads"
EMBERLINE = os.environ.get("EMBERLINE", str(ROOT / "target/release/emberline"))
ROUNDS = int(os.environ.get("ROUNDS", "5"))
PR_SET_CHILD_SUBREAPER = 36

_scratch = tempfile.TemporaryDirectory(prefix="emberline-bench-")
SCRATCH = Path(_scratch.name)

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    """Seconds of wall clock and of CPU, and the greatest resident size of one process in bytes."""

    wall: float
    cpu: float
    memory: float


def run(command: Command, environment: Mapping[str, str] | None = None) -> Cost:
    """Runs `command` in the scratch folder. Processes that it leaves behind count too."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    peak = SCRATCH / "peak"
    # A child of this interpreter would begin with the interpreter's own peak.
    timed = ["/usr/bin/time", "--format=%M", f"--output={peak}", *map(str, command)]
    start = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            timed,
            cwd=SCRATCH,
            env={**os.environ, **(environment or {})},
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        try:
            while True:
                usage = os.wait3(0)[2]
                cpu += usage.ru_utime + usage.ru_stime
        except ChildProcessError:
            pass
        if child.returncode != 0:
            errors.seek(0)
            raise RuntimeError(f"{shlex.join(timed[3:])} failed:\n{errors.read()[-2000:].decode()}")
    return Cost(wall, cpu, 1024 * int(peak.read_text().split()[-1]))


def compare(
    commands: Mapping[str, Command],
    environment: Mapping[str, str] | None = None,
    rounds: int = ROUNDS,
) -> dict[str, Cost]:
    """The median cost of each command. They take turns, so that drift affects all alike."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            costs[name].append(run(command, environment))
    return {
        name: Cost(
            statistics.median(cost.wall for cost in runs),
            statistics.median(cost.cpu for cost in runs),
            statistics.median(cost.memory for cost in runs),
        )
        for name, runs in costs.items()
    }


def output(command: Command, environment: Mapping[str, str] | None = None) -> str:
    """What `command` prints."""
    return subprocess.run(
        [str(part) for part in command],
        cwd=SCRATCH,
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def build(source: Path, *flags: str) -> Path:
    """Compiles a C program into the scratch folder."""
    program = SCRATCH / source.stem
    output(["cc", "-O2", "-g", "-pthread", source, "-o", program, *flags])
    return program


def record(capture: str, *rest: str | Path) -> list[str | Path]:
    """The command that records into `capture`."""
    return [EMBERLINE, "record", "-o", capture, *rest]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a Markdown table, row by row."""
    print("\n| " + " | ".join(headings) + " |\n|" + "---|" * len(headings))
    for row in rows:
        print("| " + " | ".join(row) + " |")
        sys.stdout.flush()
