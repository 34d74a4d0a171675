"""Of random shapes, stacks and layouts, at most 1% are under 0.9x NumPy's speed, and none is under 0.8x."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from math import inf, prod
from statistics import geometric_mean
from typing import TypeVar

import numpy as np

from tilejit import kernels

from ..cases.case import Shape
from ..cases.operands import PERIOD, aligned
from ..tables import duration, table, times
from ..timing.stopwatch import best_time
from ..timing.threads import let_pools_rest, spread_out
from ..timing.worker import environment

MOST_WORK, MOST_ELEMENTS = 3e8, 6e6  # multiply-adds, and elements of one array with its gaps
BATCH, TURN_SECONDS, RETRIES, SUSPECT = 100, 0.002, 3, 0.95
T = TypeVar("T")

# Letters for a matrix or vector: row-major, column-major, and either as a window, with steps, or reversed.
MATRIX_LAYOUTS = {"C": 8, "T": 6, "W": 1.5, "TW": 1, "S": 1, "TS": 0.5, "R": 0.5, "TR": 0.5}
# For a stack: also Fortran order, the stack's axes innermost, and the stack's axes between rows and columns.
STACK_LAYOUTS = MATRIX_LAYOUTS | {"F": 2, "I": 2, "H": 1.5}


@dataclass(frozen=True)
class Array:
    shape: Shape
    layout: str = "C"
    start: int = 0  # bytes past a cache line, as the allocator would leave it

    @property
    def parent_shape(self) -> Shape:
        """Of the contiguous array that this is a view of."""
        *outer, inner = (self.shape[axis] for axis in self.order)
        return *outer, 2 * inner if "S" in self.layout else inner + inner // 2 + 3 if "W" in self.layout else inner

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, outermost first."""
        axes = list(range(len(self.shape)))
        stack, matrix = axes[:-2], axes[-2:]
        special = {"F": axes[::-1], "I": matrix + stack, "H": matrix[:1] + stack + matrix[1:]}
        return special.get(self.layout, stack + (matrix[::-1] if "T" in self.layout else matrix))

    def view(self, pool: np.ndarray) -> np.ndarray:
        parent = pool[self.start // pool.itemsize :][: prod(self.parent_shape)].reshape(self.parent_shape)
        step = 2 if "S" in self.layout else -1 if "R" in self.layout else 1
        return parent[..., ::step][..., : self.shape[self.order[-1]]].transpose(np.argsort(self.order))

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} {self.layout}"


@dataclass(frozen=True)
class Case:
    dtype: np.dtype
    a: Array
    b: Array
    out: Array | None

    def __str__(self) -> str:
        kind = "stack" if max(len(self.a.shape), len(self.b.shape)) > 2 else "single"
        return f"{kind} {self.dtype} {self.a} @ {self.b} -> {self.out.layout if self.out else 'new'}"


def draw_cases(seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)

    def size(low: int, high: int) -> int:
        return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))

    def pick(weights: dict[T, float]) -> T:
        return list(weights)[rng.choice(len(weights), p=np.array(list(weights.values())) / sum(weights.values()))]

    def array(shape: Shape, is_out: bool = False) -> Array:
        layouts = STACK_LAYOUTS if len(shape) > 2 else MATRIX_LAYOUTS
        layout = "C" if is_out and rng.random() < 0.7 else pick(layouts)
        return Array(shape, layout if len(shape) > 1 else layout.lstrip("T") or "C", 16 * int(rng.integers(4)))

    while True:
        is_stack = rng.random() < 0.4
        sizes = [size(1, 256 if is_stack else 2500) for _ in range(3)]
        if not is_stack and rng.random() < 0.35:  # one long axis beside two short ones
            sizes = [size(1, 64) for _ in range(3)]
            sizes[pick({0: 1, 1: 2, 2: 1})] = size(1000, 1_000_000)
        m, k, n = sizes
        a_stack = b_stack = ()
        if is_stack:
            stack = (size(2, 20_000),) if rng.random() < 0.75 else (size(2, 100), size(2, 100))
            crossed = (*stack[:-1], 1), stack[-1:]
            a_stack, b_stack = pick({(stack, stack): 6, (stack, ()): 1.5, ((), stack): 1.5, crossed: 1})
        vectors = pick({"": 16, "a": 2, "b": 2, "ab": 0.5})
        rows, columns = ((1,) * bool(s) if v in vectors else (x,) for v, x, s in (("a", m, a_stack), ("b", n, b_stack)))
        result = (*np.broadcast_shapes(a_stack, b_stack), *rows, *columns)
        a, b = array((*a_stack, *rows, k)), array((*b_stack, k, *columns))
        out = array(result, is_out=True) if result and rng.random() < 0.5 else None
        largest = max(prod(result), *(prod(x.parent_shape) for x in (a, b, out) if x))
        if largest <= MOST_ELEMENTS and prod(result) * k <= MOST_WORK:
            yield Case(np.dtype(pick({"float32": 1, "float64": 1})), a, b, out)


class Pools:
    """Every case's arrays are views of these, so both libraries meet the same memory, and none is drawn twice."""

    def __init__(self) -> None:
        rng, count = np.random.default_rng(0), int(MOST_ELEMENTS) + 64
        self.pools = {np.dtype(t): [aligned((count,), np.dtype(t)) for _ in range(3)] for t in (np.float32, np.float64)}
        for pools in self.pools.values():
            for pool in pools:
                pool[:] = np.resize(rng.standard_normal(PERIOD), count)

    def arrays(self, case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        a, b, out = self.pools[case.dtype]
        return case.a.view(a), case.b.view(b), case.out.view(out) if case.out else None

    def ours(self, case: Case) -> Callable[[], np.ndarray]:
        (a, b, out), gemm = self.arrays(case), kernels.gemm
        return (lambda: gemm(a, b)) if out is None else lambda: gemm(a, b, out=out)

    def numpys(self, case: Case) -> Callable[[], np.ndarray]:
        (a, b, out), matmul = self.arrays(case), np.matmul
        return (lambda: a @ b) if out is None else lambda: matmul(a, b, out=out)


def check(case: Case, pools: Pools) -> None:
    """The values are standard normal, so a missing or misplaced term is far beyond this tolerance."""
    a, b, out = pools.arrays(case)
    if out is not None:
        out[...] = np.nan
    result, expected = pools.ours(case)(), np.asarray(a, np.float64) @ np.asarray(b, np.float64)
    tolerance = 30 * np.finfo(case.dtype).eps * (a.shape[-1] + 8)
    if np.shape(result) != np.shape(expected) or not np.abs(result - expected).max() <= min(tolerance, 0.5):
        raise SystemExit(f"wrong result: {case}")


def time_cases(cases: list[Case], pools: Pools, threads: int) -> dict[Case, list[float]]:
    """Each library runs a batch while the other's threads sleep. Both run again, for longer, where we seem to lose."""
    best = {case: [inf, inf] for case in cases}
    for attempt in range(1 + RETRIES):
        for start in range(0, len(cases), BATCH):
            for side, prepare in enumerate((pools.ours, pools.numpys)):
                for _ in range(4 * (threads > 1)):  # OpenBLAS's threads spin for longer than one rest
                    let_pools_rest()
                with spread_out() if threads > 1 and attempt % 2 == 0 else nullcontext():
                    for case in cases[start : start + BATCH]:
                        (call := prepare(case))()
                        best[case][side] = min(best[case][side], best_time(call, TURN_SECONDS * (1 + attempt)))
        cases = [case for case in cases if best[case][1] < SUSPECT * best[case][0]]
    return best


def report(best: dict[Case, list[float]], worst: int) -> None:
    ratios = {case: theirs / ours for case, (ours, theirs) in best.items()}
    rows = [
        {"case": str(case), "tilejit": duration(best[case][0]), "NumPy": duration(best[case][1])}
        | {"ratio": times(ratios[case])}
        for case in sorted(ratios, key=ratios.get)[:worst]
    ]
    print(table(rows))
    print(f"{len(ratios)} cases, geometric mean {times(geometric_mean(ratios.values()))}")
    for bound in (0.9, 0.8):
        count = sum(ratio < bound for ratio in ratios.values())
        print(f"under {bound}x: {count} ({count / len(ratios):.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000, help="how many cases are drawn, before --only")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names, such as ^stack")
    parser.add_argument("--worst", type=int, default=25, help="how many cases are listed")
    parser.add_argument("--compile-only", action="store_true", help="fill the disk cache and check the results")
    arguments = parser.parse_args()
    if (wanted := environment(arguments.threads)) != dict(os.environ):  # OpenBLAS has read its variables by now
        os.execve(sys.executable, sys.orig_argv, wanted)
    drawn = (case for _, case in zip(range(arguments.count), draw_cases(arguments.seed), strict=False))
    cases, pools = [case for case in drawn if re.search(arguments.only, str(case))], Pools()
    if not cases:
        raise SystemExit(f"no case's name matches {arguments.only!r}")
    for case in cases:
        a, b, out = pools.arrays(case)
        kernels.warmup("gemm", a, b, out=out, progress=False)
    for case in cases:
        check(case, pools)
    if arguments.compile_only:
        print(f"{len(cases)} cases are compiled and right")
    else:
        report(time_cases(cases, pools, arguments.threads), arguments.worst)


if __name__ == "__main__":
    main()
