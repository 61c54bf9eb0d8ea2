"""A PyTorch step with a stack on every launch. Needs an NVIDIA GPU, PyTorch and nvcc.

Targets: half of the time that Proton adds, and a fifth of what Nsight Systems adds.
Arguments choose among the profilers.
"""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

from measure import ROOT, ROUNDS, SCRATCH, WORKLOADS, Command, output, record, table

TRAIN: Command = [sys.executable, WORKLOADS / "train.py"]


def floor() -> Command:
    """With CUPTI alone. It is the one that PyTorch brings, which comes with its headers."""
    wheels = importlib.util.find_spec("nvidia")
    assert wheels and wheels.submodule_search_locations
    cupti = next(Path(wheels.submodule_search_locations[0]).glob("*/lib/libcupti.so.*"))
    source, headers = ROOT / "benches/cupti_floor.cpp", cupti.parent.parent / "include"
    options = ["-shared", "-Xcompiler=-fPIC", f"-I{headers}", f"-Xlinker={cupti}"]
    output(["nvcc", *options, source, "-o", "floor.so"])
    return ["env", f"CUDA_INJECTION64_PATH={SCRATCH}/floor.so", *TRAIN]


def step_ms(command: Command) -> float:
    lines = output(["timeout", "-s", "KILL", "120", *command]).splitlines()
    return float(json.loads(next(line for line in lines if "step_ms" in line))["step_ms"])


def main() -> None:
    commands: dict[str, Command] = {
        "floor": floor(),
        "Emberline": record("train.ember", *TRAIN),
        "Proton": [*TRAIN, "proton-stacks"],
    }
    if shutil.which("nsys"):
        options = "-t cuda --cudabacktrace=kernel:0 --python-backtrace=cuda -f true -o train"
        commands["Nsight"] = ["nsys", "profile", *options.split(), *TRAIN]
    commands = {"bare": TRAIN} | {name: commands[name] for name in sys.argv[1:] or commands}
    rounds = [[step_ms(command) for command in commands.values()] for _ in range(ROUNDS)]
    times = dict(zip(commands, zip(*rounds, strict=True), strict=True))
    # Other work on the host only ever slows a run, and by more than the profilers do.
    bare = min(times["bare"])
    table(
        ["train.py", "ms a step", "added to the fastest"],
        (
            [name, ", ".join(f"{ms:.2f}" for ms in runs), f"{min(runs) - bare:.2f}"]
            for name, runs in times.items()
        ),
    )


if __name__ == "__main__":
    main()
