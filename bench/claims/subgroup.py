"""A ten-line GEMM on `kernels.subgroup` against `gemm`, on one thread."""

from time import perf_counter

import numpy as np
from numba import njit
from threadpoolctl import threadpool_limits

from tilejit import kernels
from tilejit.kernels import subgroup

from ..tables import duration, table, times
from ..timing.stopwatch import best_time

ROUNDS, TURN_SECONDS = 5, 0.02
SIZES = 64, 100, 128, 192, 200, 256
LEFT, RIGHT, SUMS = subgroup.fastest(np.float32)
RANDOM = np.random.default_rng(0)


@njit
def ten_line_gemm(a, b, out):
    for j in range(0, out.shape[1], SUMS.columns):
        for i in range(0, out.shape[0], SUMS.rows):
            sums = subgroup.fill(SUMS, 0)
            for k in range(0, a.shape[1], LEFT.columns):
                sums = subgroup.multiply_accumulate(subgroup.load(LEFT, a, i, k), subgroup.load(RIGHT, b, k, j), sums)
            subgroup.store(sums, out, i, j)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def contest(size):
    a, b, out = normal(3, size, size)
    ten_line_gemm(a, b, out)
    np.testing.assert_allclose(out, a @ b, atol=1e-3)
    calls = lambda: ten_line_gemm(a, b, out), lambda: kernels.gemm(a, b, out=out, threads=1)
    rounds = [[best_time(call, TURN_SECONDS) for call in calls] for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return {"case": f"{size} cubed", "ours": duration(ours), "gemm": duration(theirs), "ratio": times(theirs / ours)}


def compile_time():
    fresh, (a, b, out) = njit(ten_line_gemm.py_func), normal(3, 8, 8)
    start = perf_counter()
    fresh(a, b, out)
    seconds = perf_counter() - start
    np.testing.assert_allclose(out, a @ b, atol=1e-4)
    return {"case": "compiling", "ours": duration(seconds)}


def main():
    with threadpool_limits(1):
        print(table([compile_time(), *map(contest, SIZES)]))


if __name__ == "__main__":
    main()
