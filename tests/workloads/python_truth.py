"""Spends the same CPU time in each of six ways. It imports `extension`, built from extension.c."""

import asyncio
import multiprocessing
import sys
import threading
import time

SECONDS = float(sys.argv[1])


def spin():
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        for _ in range(20_000):
            pass


def plain():
    spin()  # line 20


def generator():
    yield
    spin()  # line 25


async def coroutine():
    await asyncio.sleep(0)
    spin()  # line 30


def in_thread():
    spin()  # line 34


def in_worker():
    spin()  # line 38


def called_back():
    spin()  # line 42


def hoard():
    return [bytes(100) for _ in range(10_000)], bytearray(20_000_000)  # line 46


def main():
    import extension

    worker = multiprocessing.get_context("spawn").Process(target=in_worker)
    worker.start()
    plain()
    list(generator())
    asyncio.run(coroutine())
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    extension.call(called_back)
    hoard()
    worker.join()


if __name__ == "__main__":
    main()
