"""Python programs beside py-spy and memray, both with native frames.

Targets: a quarter of the CPU that py-spy adds at 999 Hz, and half of what memray adds.
"""

import importlib.util
import shutil
import sys

from measure import WORKLOADS, Command, compare, record, table

SCRIPT: Command = [WORKLOADS / "json_churn.py", "8"]


def main() -> None:
    program = [sys.executable, *SCRIPT]
    commands: dict[str, Command] = {"bare": program, "Emberline": record("cpu.ember", *program)}
    if shutil.which("py-spy"):
        # It fails now and then if its child ends first.
        spy = 'py-spy record --native --rate 999 --format raw -o spy.txt -- "$@"; test -s spy.txt'
        commands["py-spy"] = ["sh", "-c", spy, "sh", *program]
    commands["Emberline --heap"] = record("heap.ember", "--heap", *program)
    if importlib.util.find_spec("memray"):
        options = "-m memray run --native --force --quiet -o memray.bin".split()
        commands["memray"] = [sys.executable, *options, *SCRIPT]
    costs = compare(commands, {"PYTHONMALLOC": "malloc"})
    bare = costs.pop("bare").cpu
    table(
        [f"json_churn.py, {bare:.2f} s", "CPU added"],
        ([name, f"{cost.cpu - bare:.2f} s"] for name, cost in costs.items()),
    )


if __name__ == "__main__":
    main()
