"""How soon a capture can be read after a 3 s run of a large Rust debug build. Target: 2 s."""

import statistics
import tempfile
import time

from measure import EMBERLINE, ROOT, ROUNDS, output, record, table

RUN_SECONDS = 3


def delay(program: str) -> float:
    """With no cache of ours, up to the end of a report."""
    with tempfile.TemporaryDirectory() as cache:
        start, stop = time.monotonic(), f'timeout {RUN_SECONDS} "$0"; true'
        output(record("ready.ember", "sh", "-c", stop, program), {"XDG_CACHE_HOME": cache})
        output([EMBERLINE, "report", "ready.ember"])
        return time.monotonic() - start - RUN_SECONDS


def main() -> None:
    manifest, program = ROOT / "benches/scopes/Cargo.toml", ROOT / "target/debug/scopes"
    output(["cargo", "build", "--manifest-path", manifest, "--target-dir", ROOT / "target"])
    seconds = statistics.median(delay(str(program)) for _ in range(ROUNDS))
    size = f"{program.stat().st_size / 1e6:.0f} MB"
    table(["Debug build", "size", "ready after"], [["wgpu program", size, f"{seconds:.2f} s"]])


if __name__ == "__main__":
    main()
