"""The recorder's memory over a long recording of a busy program. Target: flat.

An argument sets the minutes, which are 10.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from measure import EMBERLINE, SCRATCH, WORKLOADS, output, record, table


def anonymous_megabytes(pid: int) -> float:
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) / 1000


def rows(minutes: int) -> Iterator[list[str]]:
    capture, script = SCRATCH / "long.ember", WORKLOADS / "json_churn.py"
    command = record(str(capture), "--quiet", "--heap", "--", sys.executable, script, "1000000")
    with subprocess.Popen(command) as recorder:
        for minute in range(1, minutes + 1):
            time.sleep(60)
            sizes = [anonymous_megabytes(recorder.pid), capture.stat().st_size / 1e6]
            yield [str(minute), *(f"{size:.1f} MB" for size in sizes)]
        recorder.terminate()
    totals = json.loads(output([EMBERLINE, "report", "--json", capture]))["totals"]
    yield ["allocations", f"{totals['heap-allocations']:,}", ""]


if __name__ == "__main__":
    table(["Minute", "recorder", "capture"], rows(int(next(iter(sys.argv[1:]), 10))))
