"""Every command on a small capture, that of the demo, a usual one, and one ten times larger.

Targets: 50 ms to record `true`, 100 ms for a command on the small one, and growth no faster than the input.
"""

from collections.abc import Iterator

from measure import EMBERLINE, ROOT, SCRATCH, WORKLOADS, Command, compare, output, record, table

READERS = [
    "report X",
    "flame X -o flame.svg",
    "flame X --metric gpu-time -o flame.svg",
    "flame X --metric heap-peak -o flame.svg",
    "kernels X",
    "kernels X --each --csv",
    "frames X",
    "diff X X",
    "query X --sql SELECT+count(*)+FROM+spans",
    "view X -o page.html",
    "export X --format folded",
    "export X --format pprof -o out",
    "export X --format perfetto -o out",
    "export X --format parquet -o tables",
]


def capture(name: str, copies: int) -> str:
    """Of a compiler and a Vulkan program, so many times over."""
    once = f"c++ -O1 -S {WORKLOADS}/templates.cpp; xvfb-run -a vkcube --c 300"
    output(record(name, "--heap", "--", "sh", "-c", "; ".join([once] * copies)))
    return name


def rows(captures: list[str]) -> Iterator[list[str]]:
    yield ["size", *(f"{(SCRATCH / name).stat().st_size / 1e6:.2f} MB" for name in captures)]
    for reader in READERS:
        commands: dict[str, Command] = {
            name: [
                "sh",
                "-c",
                'rm -rf tables; exec "$@"',
                "sh",
                EMBERLINE,
                *(name if word == "X" else word.replace("+", " ") for word in reader.split()),
            ]
            for name in captures
            if "heap" not in reader or name != "small.ember"
        }
        cells = {
            name: f"{cost.wall * 1e3:.0f} ms, {cost.memory / 1e6:.0f} MB"
            for name, cost in compare(commands, rounds=3).items()
        }
        yield [reader, *(cells.get(name, "") for name in captures)]


def main() -> None:
    others: dict[str, Command] = {
        "record -- true": record("true.ember", "--", "true"),
        "record --heap -- true": record("true.ember", "--heap", "--", "true"),
        "inspect": [EMBERLINE, "inspect", ROOT / "tests/fixtures/tile-zstd.fatbin"],
        "doctor": [EMBERLINE, "doctor"],
        "counters": [EMBERLINE, "counters"],
    }
    costs = compare(others, rounds=15)
    table(
        ["Command", "wall"], ([name, f"{cost.wall * 1e3:.0f} ms"] for name, cost in costs.items())
    )
    output(["xvfb-run", "-a", *record("small.ember", "--", "vkcube", "--c", "300")])
    output([EMBERLINE, "demo", "-o", "demo.ember"])
    captures = ["small.ember", "demo.ember", capture("usual.ember", 1), capture("large.ember", 10)]
    table(["Command", "small", "demo", "usual", "ten times"], rows(captures))


if __name__ == "__main__":
    main()
