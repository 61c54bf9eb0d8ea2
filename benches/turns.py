"""Compares CPU times on a host whose speed changes from one second to the next.

All the commands start together and take turns. Each has the machine to itself in its turn, and
about as many turns as the others, so that all meet the same speeds at the same stage.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping

from measure import ROUNDS, SCRATCH, Command, run

SHORTEST_TURN = 0.04


class Group:
    """A command with all that it starts, stopped between its turns."""

    def __init__(self, command: Command, environment: Mapping[str, str]) -> None:
        self.words = [str(word) for word in command]
        self.leader = subprocess.Popen(
            self.words,
            cwd=SCRATCH,
            env={**os.environ, **environment},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.cpu = 0.0
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.leader.pid, number)

    def take_turn(self, seconds: float) -> bool:
        """Tells whether any of its processes is left."""
        self.send(signal.SIGCONT)
        time.sleep(seconds)
        self.send(signal.SIGSTOP)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.wait4(-self.leader.pid, os.WNOHANG))[0]:
                pid, status, usage = ended
                self.cpu += usage.ru_utime + usage.ru_stime
                if pid == self.leader.pid:
                    self.leader.returncode = status
            return True
        if self.leader.returncode != 0:
            raise RuntimeError(f"{shlex.join(self.words)} failed")
        return False


def cpu_times(
    commands: Mapping[str, Command], environment: Mapping[str, str]
) -> list[dict[str, float]]:
    """The CPU seconds of each command, in each of the rounds."""
    lengths = {name: run(command, environment).wall for name, command in commands.items()}
    share = SHORTEST_TURN / min(lengths.values())
    rounds = []
    for _ in range(ROUNDS):
        groups = {name: Group(command, environment) for name, command in commands.items()}
        left = list(groups)
        try:
            while left:
                left = [name for name in left if groups[name].take_turn(share * lengths[name])]
        finally:
            for name in left:
                groups[name].send(signal.SIGKILL)
        rounds.append({name: group.cpu for name, group in groups.items()})
    return rounds
