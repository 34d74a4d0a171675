"""The one timing loop."""

from collections.abc import Callable
from functools import cache
from time import perf_counter
from timeit import Timer

BATCH_SECONDS = 300e-6  # long beside the clock's cost, short beside the gaps between interruptions


def best_time(call: Callable[[], object], seconds: float) -> float:
    """The least time a call took over batches that fill `seconds`, less the cost of calling an empty function."""
    return _best_batch(call, seconds) - _empty_call()


def _best_batch(call: Callable[[], object], seconds: float) -> float:
    timer, count, best, deadline = Timer(call), 1, float("inf"), perf_counter() + seconds
    while True:
        best = min(best, timer.timeit(count) / count)
        if perf_counter() >= deadline:
            return best
        count = max(1, min(10 * count, int(BATCH_SECONDS / best)))


@cache
def _empty_call() -> float:
    return _best_batch(lambda: None, 0.01)
