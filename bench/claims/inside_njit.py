"""Small square products inside @njit, against Numba's np.dot (SciPy's BLAS) and plain loops of constant size."""

from collections.abc import Callable

import numpy as np
from numba import njit

from tilejit import kernels
from tilejit.kernels.subgroup import small_gemm

from ..cases.case import F32, F64, Case, product
from ..cases.operands import make_operands
from ..cases.reference import Reference
from ..results import mean
from ..tables import duration, table, times
from ..timing.stopwatch import best_time

SIZES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)
# Each call has matrices of its own, so that the compiler cannot move work out of the loop.
MATRICES, REPEATS, ROUNDS = 4, 256, 8
RATIOS = ("np.dot", "gemm"), ("np.dot", "small_gemm"), ("loops", "small_gemm")


def repeated(multiply: Callable) -> Callable:
    multiply = njit(inline="always", fastmath=True)(multiply)

    @njit(fastmath=True)
    def loop(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
        for _ in range(REPEATS):
            for at in range(len(a)):
                multiply(a[at], b[at], c[at])

    return loop


ANY_SIZE = {
    "gemm": repeated(lambda a, b, c: kernels.gemm(a, b, out=c)),
    "np.dot": repeated(lambda a, b, c: np.dot(a, b, c)),
}


def of_size(size: int) -> dict[str, list[Callable]]:
    """Each way's set-ups. Which order of plain loops LLVM vectorises best depends on the size."""

    def by_dots(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
        for i in range(size):
            for j in range(size):
                total = a[i, 0] * b[0, j]
                for k in range(1, size):
                    total += a[i, k] * b[k, j]
                c[i, j] = total

    def by_rows(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
        for i in range(size):
            for j in range(size):
                c[i, j] = 0
            for k in range(size):
                factor = a[i, k]
                for j in range(size):
                    c[i, j] += factor * b[k, j]

    return {name: [loop] for name, loop in ANY_SIZE.items()} | {
        "small_gemm": [repeated(lambda a, b, c: small_gemm((size, size, size), a, b, c))],
        "loops": [repeated(by_dots), repeated(by_rows)],
    }


def checked(loop: Callable, case: Case) -> Callable[[], None]:
    operands = make_operands(case)
    a, b, c = operands.a, operands.b, operands.new_result()
    loop(a, b, c)
    Reference(operands).error(c)
    return lambda: loop(a, b, c)


def main() -> None:
    rows, results = [], []
    for size in SIZES:
        ways = of_size(size)
        for case in (product(size, size, size, dtype, stack=(MATRICES,)) for dtype in (F32, F64)):
            calls = [(name, checked(loop, case)) for name, loops in ways.items() for loop in loops]
            seconds = dict.fromkeys(ways, np.inf)
            for name, call in calls * ROUNDS:
                seconds[name] = min(seconds[name], best_time(call, 0.004) / (MATRICES * REPEATS))
            results.append({f"{peer} / {ours}": seconds[peer] / seconds[ours] for peer, ours in RATIOS})
            cells = {name: duration(each) for name, each in seconds.items()}
            rows.append({"case": case.name} | cells | {name: times(each) for name, each in results[-1].items()})
    means = {name: times(mean([each[name] for each in results])) for name in results[0]}
    print(table([*rows, {"case": "geometric mean"} | means]))


if __name__ == "__main__":
    main()
