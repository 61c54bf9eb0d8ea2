"""A PyTorch step with a stack on every launch. Needs an NVIDIA GPU, PyTorch and nvcc.

Targets: half of the time that Proton adds, and a fifth of what Nsight Systems adds.
Arguments choose among the profilers.

A shared host changes speed from one second to the next, and from core to core, by more than the
profilers cost. So all the programs run at once, and take turns of a few steps on the same cores.
"""

import importlib.util
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from measure import ROOT, ROUNDS, SCRATCH, WORKLOADS, Command, output, record, table

TRAIN: Command = [sys.executable, WORKLOADS / "train.py"]
BARE: Command = [*TRAIN, "bare", "turns"]
# Two runs of one command also differ, for as long as they live.
COPIES, TURNS = ROUNDS, 20


def floor() -> Command:
    """With CUPTI alone. It is the one that PyTorch brings, which comes with its headers."""
    wheels = importlib.util.find_spec("nvidia")
    assert wheels and wheels.submodule_search_locations
    cupti = next(Path(wheels.submodule_search_locations[0]).glob("*/lib/libcupti.so.*"))
    source, headers = ROOT / "benches/cupti_floor.cpp", cupti.parent.parent / "include"
    options = ["-shared", "-Xcompiler=-fPIC", f"-I{headers}", f"-Xlinker={cupti}"]
    output(["nvcc", *options, source, "-o", "floor.so"])
    return ["env", f"CUDA_INJECTION64_PATH={SCRATCH}/floor.so", *BARE]


class Trainer:
    """A run of train.py that waits for its turn."""

    def __init__(self, command: Command) -> None:
        self.child = subprocess.Popen(
            ["timeout", "-s", "KILL", str(60 + 60 * COPIES), *map(str, command)],
            cwd=SCRATCH,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.threads: list[int] = []

    def read(self, key: str) -> float:
        assert self.child.stdout
        return float(json.loads(next(line for line in self.child.stdout if key in line))[key])

    def find_threads(self) -> None:
        """Waits for the warm-up. Then the forward and the backward pass each have a thread."""
        pid = int(self.read("pid"))
        names = Path(f"/proc/{pid}/task").glob("*/comm")
        backward = next(name for name in names if name.read_text().startswith("pt_autograd"))
        self.threads = [pid, int(backward.parent.name)]

    def step_ms(self, cores: list[int]) -> float:
        assert self.child.stdin
        for thread, core in zip(self.threads, cores, strict=True):
            os.sched_setaffinity(thread, {core})
        print(file=self.child.stdin, flush=True)
        return self.read("step_ms")


def main() -> None:
    commands: dict[str, Command] = {
        "floor": floor(),
        "Emberline": record(".", *BARE),
        "999Hz": record(".", "--frequency", "999", *BARE),
        "Proton": [*TRAIN, "proton-stacks", "turns"],
    }
    if shutil.which("nsys"):
        options = "-t cuda --cudabacktrace=kernel:0 --python-backtrace=cuda -f true -o train%p"
        commands["Nsight"] = ["nsys", "profile", *options.split(), *BARE]
    commands = {"bare": BARE} | {name: commands[name] for name in sys.argv[1:] or commands}
    trainers = [(name, Trainer(commands[name])) for name in commands for _ in range(COPIES)]
    for _, trainer in trainers:
        trainer.find_threads()
    chance, turns = random.Random(0), []
    for _ in range(TURNS):
        cores, times = (
            chance.sample(sorted(os.sched_getaffinity(0)), 2),
            dict.fromkeys(commands, 0.0),
        )
        for name, trainer in chance.sample(trainers, len(trainers)):
            times[name] += trainer.step_ms(cores) / COPIES
        turns.append(times)
    rows = []
    for name in commands:
        low, middle, high = statistics.quantiles([turn[name] - turn["bare"] for turn in turns])
        step = statistics.median(turn[name] for turn in turns)
        rows.append([name, f"{step:.2f}", f"{middle:.2f}", f"{low:.2f} to {high:.2f}"])
    table(["train.py", "ms a step", "added, median of turns", "quartiles"], rows)
    for _, trainer in trainers:
        trainer.child.communicate()


if __name__ == "__main__":
    main()
