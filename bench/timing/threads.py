"""Keeps the scheduler and idle pools from spoiling a timing on several threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import get_native_id
from time import process_time, sleep

CAN_PIN = hasattr(os, "sched_setaffinity")
NAP_SECONDS, MOST_NAPS = 0.005, 10


@contextmanager
def spread_out() -> Iterator[None]:
    """Gives this thread a CPU to itself, and the process's other threads the rest.

    On waking, a pool's threads often land on one core and stay there for milliseconds, each spinning for the other.
    """
    if not CAN_PIN:
        yield
        return
    cpus = sorted(os.sched_getaffinity(0))
    _pin(cpus[:1], cpus[1:] or cpus)
    try:
        yield
    finally:
        _pin(cpus, cpus)


def _pin(mine: list[int], others: list[int]) -> None:
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):  # it has just ended
            os.sched_setaffinity(thread, mine if thread == get_native_id() else others)


def let_pools_rest() -> None:
    """Waits a little for spinning threads to sleep, since the next set-up may bring a pool of its own."""
    for _ in range(MOST_NAPS):
        before = process_time()
        sleep(NAP_SECONDS)
        if process_time() - before < NAP_SECONDS / 4:
            return
