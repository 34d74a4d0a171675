"""The least time that a call takes."""

from collections.abc import Callable
from time import perf_counter, process_time, sleep
from timeit import Timer

_BATCH_SECONDS = 300e-6  # long beside the clock's cost, short beside the gaps between interruptions
_NAP, _MOST_NAPS = 0.01, 50


def wait_until_idle() -> None:
    """A BLAS's threads spin for a while after its last call, and would take cores from whatever is timed next."""
    for _ in range(_MOST_NAPS):
        before = process_time()
        sleep(_NAP)
        if process_time() - before < _NAP / 4:
            return


def least_time(call: Callable[[], object], seconds: float) -> float:
    """Over batches that fill `seconds`, of which there is at least one."""
    timer, count, best, deadline = Timer(call), 1, float("inf"), perf_counter() + seconds
    while True:
        best = min(best, timer.timeit(count) / count)
        if perf_counter() >= deadline:
            return best
        count = max(1, min(10 * count, int(_BATCH_SECONDS / best)))
