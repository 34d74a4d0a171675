"""`kernels.gemm(a, b, out=c)` inside @njit, against Numba's np.dot (SciPy's BLAS), on small square matrices."""

from collections.abc import Callable

import numpy as np
from numba import njit

from tilejit import kernels

from ..cases.case import F32, F64, Case, product
from ..cases.operands import make_operands
from ..cases.reference import Reference
from ..results import mean
from ..tables import duration, table, times
from ..timing.stopwatch import best_time

SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
CALLS, ROUNDS = 1000, 8


@njit
def with_gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    for _ in range(CALLS):
        kernels.gemm(a, b, out=c)


@njit
def with_dot(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    for _ in range(CALLS):
        np.dot(a, b, c)


def checked(loop: Callable, case: Case) -> Callable[[], None]:
    operands = make_operands(case)
    a, b, c = operands.a, operands.b, operands.new_result()
    loop(a, b, c)
    Reference(operands).error(c)
    return lambda: loop(a, b, c)


def main() -> None:
    rows, ratios = [], []
    for case in (product(size, size, size, dtype) for dtype in (F32, F64) for size in SIZES):
        calls = [checked(loop, case) for loop in (with_gemm, with_dot)]
        rounds = [[best_time(call, 0.01) / CALLS for call in calls] for _ in range(ROUNDS)]
        ours, dot = map(min, zip(*rounds, strict=True))
        ratios.append(dot / ours)
        rows.append({"case": case.name, "gemm": duration(ours), "np.dot": duration(dot), "ratio": times(dot / ours)})
    print(table([*rows, {"case": "geometric mean", "ratio": times(mean(ratios))}]))


if __name__ == "__main__":
    main()
