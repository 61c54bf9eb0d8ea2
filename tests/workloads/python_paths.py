"""Allocates 1,000 bytes at the end of random call paths, and prints each path as Python sees it."""

import functools
import random
import sys

import extension

random.seed(1)
path, steps, seen = [], iter(()), []


def direct():
    step()


def twice():
    step()
    step()


def generator():
    yield step()


def from_generator():
    next(generator())


def leaf():
    bytes(1000)  # line 31
    frames, frame = [], sys._getframe(1)
    while frame:
        frames.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
        if frame.f_back and frame.f_back.f_locals.get("callee") is THROUGH_C:
            frames.append("extension_call")
        frame = frame.f_back
    seen.append(";".join(reversed(frames)))


def step():
    callee = next(steps, leaf)
    callee()


THROUGH_C = functools.partial(extension.call, direct)
WAYS = [direct, twice, from_generator, step, THROUGH_C, functools.partial(step)]

for _ in range(400):
    del path[random.randrange(len(path) + 1) if random.random() < 0.1 else -2 :]
    path += random.choices(WAYS, k=random.randrange(8))
    steps = iter(path)
    step()
print("\n".join(seen))
