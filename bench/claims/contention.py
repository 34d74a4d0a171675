"""Two threads against one where the second cannot help: never over 1.2x slower.

These are mean times, since the best of many calls would hide the stalls that matter here.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from time import perf_counter

import numpy as np

from tilejit import kernels

from ..tables import duration, table, times

SIZES = (64, 128, 256, 512, 1024)
ROUNDS, TURN_SECONDS = 5, 0.1
SPIN = "import os; parent = os.getppid()\nwhile os.getppid() == parent: pass"  # ends even if this process is killed


@contextmanager
def busy_core(cpu: int) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", SPIN]) as spinner:
        try:
            os.sched_setaffinity(spinner.pid, {cpu})
            yield
        finally:
            spinner.kill()


def mean_time(call: Callable[[], object], between: Callable[[], object]) -> float:
    spent, calls, deadline = 0.0, 0, perf_counter() + TURN_SECONDS
    while perf_counter() < deadline:
        between()
        start = perf_counter()
        call()
        spent, calls = spent + perf_counter() - start, calls + 1
    return spent / calls


def compare(situation: str, size: int, between: Callable[[], object] = lambda: None) -> dict[str, str]:
    a, b, out = np.random.default_rng(0).standard_normal((3, size, size), np.float32)
    calls = [lambda threads=threads: kernels.gemm(a, b, out=out, threads=threads) for threads in (1, 2)]
    np.testing.assert_array_equal(calls[0]().copy(), calls[1]())
    rounds = [[mean_time(call, between) for call in calls] for _ in range(ROUNDS)]
    one, two = map(median, zip(*rounds, strict=True))
    row = {"situation": situation, "size": str(size), "one thread": duration(one), "two threads": duration(two)}
    return row | {"two over one": times(two / one)}


def main() -> None:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) != 2:
        raise SystemExit("this needs exactly two CPUs: run it under `taskset -c 0,1`")
    rows = [compare("both cores free", size) for size in SIZES]
    with busy_core(cpus[1]):
        rows += [compare("other core busy", size) for size in SIZES]
    x, y = np.ones((2, 300, 300), np.float32)
    rows += [compare("after each NumPy product", size, lambda: x @ y) for size in SIZES]
    print(table(rows))


if __name__ == "__main__":
    main()
