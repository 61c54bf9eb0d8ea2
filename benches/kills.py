"""Kills the program or the recorder at a random moment, 1,000 times.

Targets: no hang, no unreadable capture, and at most the last second lost. An argument sets the count.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import EMBERLINE, SCRATCH, WORKLOADS, build, output, record, table

HANG = 30
AT_ONCE = 12


def trial(program: Path, seed: int) -> tuple[str, float]:
    """Who was killed, and the seconds of the program's allocations that the capture lacks."""
    chance, capture = random.Random(seed), SCRATCH / f"{seed}.ember"
    victim = chance.choice(["program", "recorder"])
    command = record(str(capture), "--quiet", "--heap", "--", program, "tick")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        assert recorder.stdin and recorder.stdout
        # A quarter of the moments fall in the recorder's start.
        time.sleep(chance.uniform(0, 0.05 if seed % 4 == 0 else 2.5))
        pid = int(recorder.stdout.readline()) if victim == "program" else recorder.pid
        os.kill(pid, signal.SIGKILL)
        killed = time.monotonic()
        # The end of its input ends a program that has outlived the recorder.
        printed = recorder.communicate(timeout=HANG)[0].split()
    ticks = [float(tick) for tick in printed if b"." in tick and float(tick) <= killed]
    if not ticks and not capture.exists():
        return victim, 0
    totals = json.loads(output([EMBERLINE, "report", "--json", capture]))["totals"]
    capture.unlink()
    missing = ticks[int(totals.get("heap-leaked", 0)) >> 16 :]
    return victim, killed - missing[0] if missing else 0


def main() -> None:
    program, count = build(WORKLOADS / "process_cases.c"), int(next(iter(sys.argv[1:]), 1000))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        trials = list(pool.map(trial, [program] * count, range(count)))
    losses = {who: [lost for victim, lost in trials if victim == who] for who, _ in trials}
    table(
        ["Killed", "runs, all readable", "most lost"],
        ([who, str(len(lost)), f"{max(lost):.2f} s"] for who, lost in sorted(losses.items())),
    )


if __name__ == "__main__":
    main()
