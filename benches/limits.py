"""Inputs just inside and past each stated limit, under a cap of 2 GiB and 60 s of CPU.

Target: what is inside opens, and what is past gets status 2 and a message.
"""

import gzip
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator

from measure import EMBERLINE, SCRATCH, table

MIB = 1 << 20
CAPS = ["prlimit", f"--data={2 << 30}", "--cpu=60"]
COMMANDS = ["report", "flame -o out.svg", "export --format pprof -o out", "view -o out.html"]
SLICE = b'{"ph":"X","name":"a","pid":1,"tid":1,"ts":%d,"dur":%d}'

Pieces = Iterable[bytes]


def folded_line(size: int) -> Pieces:
    return [b"app;", b"f" * (size - 7), b" 1\n"]


def folded_stack(frames: int) -> Pieces:
    return [b"app", *(b";f%d" % frame for frame in range(frames)), b" 1\n"]


def trace(*value: bytes) -> Pieces:
    return [b'{"traceEvents":[', SLICE[:-1] % (0, 9), b',"args":{"x":', *value, b"}}]}"]


def nested_slices(depth: int) -> Pieces:
    return [b"[", b",".join(SLICE % (at, 2 * (depth - at)) for at in range(depth)), b"]"]


def field(number: int, value: bytes) -> bytes:
    length, prefix = len(value), bytearray([number << 3 | 2])
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + value


def pprof(frames: int = 1, samples: int = 1, types: int = 1) -> Pieces:
    yield field(1, b"\x08\x01\x10\x01") * types + field(6, b"") + field(6, b"a")
    yield field(4, b"\x08\x01\x22\x02\x08\x01") + field(5, b"\x08\x01\x10\x01")
    yield from [field(2, field(1, b"\x01" * frames) + field(2, b"\x01" * types))] * samples


# Each gives the input for a size, and then a size inside its limit and one past it.
CASES: dict[str, tuple[Callable[[int], Pieces], int, int | None]] = {
    "bytes in a line": (folded_line, 15 * MIB, 17 * MIB),
    "frames in a folded stack": (folded_stack, 99_999, 100_001),
    "MiB in an event": (lambda size: trace(b'"', *[b"x" * MIB] * size, b'"'), 250, 2000),
    "levels of JSON": (lambda depth: trace(b"[" * depth, b"]" * depth), 10_000_000, None),
    "nested slices": (nested_slices, 10_000, 10_002),
    "frames in a pprof stack": (pprof, 100_000, 100_001),
    "sample types": (lambda types: pprof(types=types), 1000, 1001),
    "kB of pprof": (lambda samples: pprof(frames=990, samples=samples), 500_000, 3_000_000),
}


def attempt(command: str) -> str:
    start = time.perf_counter()
    result = subprocess.run(
        [*CAPS, EMBERLINE, *command.split(), "input.gz"], cwd=SCRATCH, capture_output=True
    )
    outcome = {0: "opens", 2: "refused"}.get(result.returncode, f"FAILS with {result.returncode}")
    return f"{outcome}, {time.perf_counter() - start:.1f} s"


def rows() -> Iterator[list[str]]:
    for name, (pieces, *sizes) in CASES.items():
        for size in filter(None, sizes):
            with gzip.open(SCRATCH / "input.gz", "wb", compresslevel=1) as file:
                file.writelines(pieces(size))
            yield [f"{size:,} {name}", *map(attempt, COMMANDS)]


if __name__ == "__main__":
    table(["Input", *(command.split()[0] for command in COMMANDS)], rows())
