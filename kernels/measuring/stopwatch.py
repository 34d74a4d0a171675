"""The least time that a call takes."""

from collections.abc import Callable
from time import perf_counter
from timeit import Timer

_BATCH_SECONDS = 300e-6  # long beside the clock's cost, short beside the gaps between interruptions


def least_time(call: Callable[[], object], seconds: float) -> float:
    """Over batches that fill `seconds`, of which there is at least one."""
    timer, count, best, deadline = Timer(call), 1, float("inf"), perf_counter() + seconds
    while True:
        best = min(best, timer.timeit(count) / count)
        if perf_counter() >= deadline:
            return best
        count = max(1, min(10 * count, int(_BATCH_SECONDS / best)))
