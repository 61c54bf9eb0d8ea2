"""The viewer on generated captures.

Targets, on 100 million spans: the first view in 2 s, 95% of pans and zooms answered in 50 ms, and a
page of 300 MB. A smooth flame graph of a million nodes. Opening 5 million events five times as fast
as Perfetto's trace processor.

Needs `cargo build --release --bins --examples`, and `npm ci` in viewer/. For the comparison, set
TRACE_PROCESSOR to Perfetto's `trace_processor_shell`, or PERFETTO_UI to the folder of its UI that
holds `engine_bundle.js`. Name parts to run only those: timeline, flame, perfetto.
"""

import http.client
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from measure import EMBERLINE, ROOT, ROUNDS, SCRATCH, output, run, table

Rows = Iterator[list[str]]

# The plot's width on a screen of 1920 pixels, with the margins that the page asks for.
PIXELS = 1900


def generate(kind: str, count: int) -> Path:
    capture = SCRATCH / f"{kind}-{count}.ember"
    output([Path(EMBERLINE).parent / "examples/generate", kind, str(count), capture])
    return capture


def in_browser(*arguments: str | Path) -> Any:
    command = ["node", ROOT / "viewer/bench/measure.js", *arguments]
    return json.loads(output(command, {"EMBERLINE": EMBERLINE}))


def first_view(capture: Path) -> float:
    return statistics.median(float(in_browser("open", capture)["seconds"]) for _ in range(ROUNDS))


def spread(milliseconds: Sequence[float]) -> str:
    median, tail = statistics.median(milliseconds), statistics.quantiles(milliseconds, n=20)[-1]
    return f"median {median:.1f} ms, 95% {tail:.1f} ms, worst {max(milliseconds):.0f} ms"


def ask_server(capture: Path) -> Rows:
    """Windows of every track at random places, at zooms from a microsecond to the whole."""
    command = [EMBERLINE, "view", "--no-open", str(capture)]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    assert server.stdout
    url = urlsplit(server.stdout.readline().strip())
    connection = http.client.HTTPConnection(url.netloc)

    def ask(question: str) -> tuple[float, bytes]:
        start = time.perf_counter()
        connection.request("GET", f"{url.path}api/{question}")
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body
        return 1e3 * (time.perf_counter() - start), body

    try:
        end, tracks = json.loads(ask("about")[1])["to"], json.loads(ask("tracks")[1])
        rows = ",".join(f"{number}.0.100" for number in range(len(tracks)))
        chance, times = random.Random(1), []
        for _ in range(1000):
            length = int(math.exp(chance.uniform(math.log(1000), math.log(end))))
            start = chance.randrange(end - length + 1)
            times.append(
                ask(f"window?from={start}&to={start + length}&pixels={PIXELS}&rows={rows}")[0]
            )
        yield ["1,000 random windows, from the server", spread(times)]
        for name, topic in [("kernel table", "kernels"), ("overview", "summary")]:
            yield [f"{name}, on first use", f"{ask(topic)[0] / 1e3:.1f} s"]
    finally:
        server.kill()
        server.wait()


def in_use(what: str, capture: Path, doing: str) -> Rows:
    yield ["first view", f"{first_view(capture):.2f} s"]
    session = in_browser(what, capture)
    yield [f"requests while {doing}", spread(session["requests"])]
    yield [f"time between frames while {doing}", spread(session["frames"])]
    yield ["the page's own memory, peak", f"{session['page'] / 1e6:.0f} MB"]
    yield ["the same with Chromium's shared code", f"{session['resident'] / 1e6:.0f} MB"]
    yield ["the server, peak resident with the mapped file", f"{session['server'] / 1e6:.0f} MB"]


def timeline() -> None:
    capture = generate("spans", 100_000_000)
    rows = [*in_use("timeline", capture, "zooming and panning"), *ask_server(capture)]
    table([f"100 million spans, {capture.stat().st_size / 1e6:.0f} MB", ""], rows)
    capture.unlink()


def flame() -> None:
    capture = generate("tree", 1_000_000)
    table(["a million nodes", ""], in_use("flame", capture, "zooming and searching"))


def perfetto() -> None:
    capture, trace = generate("spans", 5_000_000), SCRATCH / "trace.pftrace"
    output([EMBERLINE, "export", "--format", "perfetto", "-o", trace, capture])
    ours = first_view(capture)
    rows = [["Emberline, from the command to the drawn timeline", f"{ours:.2f} s", ""]]
    if shell := os.environ.get("TRACE_PROCESSOR"):
        (SCRATCH / "count.sql").write_text("select count(*) from slice")
        seconds = run([shell, "-q", "count.sql", trace]).wall
        rows.append(["trace_processor_shell", f"{seconds:.1f} s", f"{seconds / ours:.0f}x"])
    if folder := os.environ.get("PERFETTO_UI"):
        loaded = in_browser("perfetto", folder, trace)
        name, seconds = f"the UI's trace processor, {loaded['slices']:,} slices", loaded["seconds"]
        rows.append([name, f"{seconds:.1f} s", f"{seconds / ours:.0f}x"])
    if len(rows) == 1:
        print("\nSet TRACE_PROCESSOR or PERFETTO_UI to compare with Perfetto.")
    table(["5 million spans", "time to open", "against ours"], rows)


if __name__ == "__main__":
    for part in (timeline, flame, perfetto):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
