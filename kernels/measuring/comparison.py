"""`compare`: one call beside NumPy, for time and for error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ...hwinfo.display import Table, Tabular
from ..explaining.explain import explain
from ..explaining.wording import duration
from ..runtime.arguments import as_array
from ..runtime.builtin import DOORS
from ..runtime.explanation import Explanation
from .in_numpy import InNumPy
from .stopwatch import least_time, wait_until_idle
from .workloads import Workload, own_call

_SAMPLES, _SAMPLED_PRODUCTS = 4096, 1 << 21


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    """Times are the least seen. An error is the largest over sampled results, as a share of the largest exact one.

    `operations` counts multiplications and additions, and `traffic` the bytes of the operands and the result.

    >>> compare("prelu", np.ones(8), 0.5).traffic
    128
    """

    explanation: Explanation
    seconds: float
    numpy_seconds: float
    error: float
    numpy_error: float
    operations: int
    traffic: int

    @property
    def speedup(self) -> float:
        return self.numpy_seconds / self.seconds

    def tables(self) -> list[Table]:
        rows = [
            (name, duration(seconds), f"{self.operations / seconds / 1e9:.1f}", f"{error:.1e}" if error else "0", speed)
            for name, seconds, error, speed in (
                ("tilejit", self.seconds, self.error, f"{self.speedup:.2f}x"),
                ("NumPy", self.numpy_seconds, self.numpy_error, "1.00x"),
            )
        ]
        return [Table(self.explanation.call, ("", "time", "Gop/s", "error", "speed"), rows)]

    def __repr__(self) -> str:
        return str(self)


def summary(comparisons: Sequence[Comparison]) -> Table:
    """A line for each."""
    rows = [
        (
            *(each.explanation.call, each.explanation.variant, each.explanation.threads),
            *(duration(each.seconds), duration(each.numpy_seconds), f"{each.speedup:.1f}x", f"{each.error:.0e}"),
        )
        for each in comparisons
    ]
    return Table("Against NumPy", ("call", "variant", "threads", "time", "NumPy", "speed", "error"), rows)


def _error(found: np.ndarray, exact: np.ndarray) -> float:
    """Where the exact result is not finite, any other is infinitely wrong."""
    is_same = (found == exact) | (np.isnan(found) & np.isnan(exact))
    worst = np.nan_to_num(np.where(is_same, 0, np.abs(found - exact)), nan=np.inf, posinf=np.inf).max(initial=0)
    return float(worst / (np.abs(np.where(np.isfinite(exact), exact, 0)).max(initial=0) or 1))


def compare_workload(workload: Workload, seconds: float = 0.15) -> Comparison:
    explanation = explain(workload.op, *workload.operands, **workload.options)
    wait_until_idle()
    fresh = own_call(workload.op, workload.operands, workload.options)  # `beta` must meet the old `out` in both
    result = as_array(fresh.run(), "the result")
    in_numpy = InNumPy(workload, result.shape, result.dtype)
    depth = 1 if workload.op == "prelu" else in_numpy.a.shape[-1]
    count = min(_SAMPLES, result.size, 1 + _SAMPLED_PRODUCTS // max(depth, 1))
    places = np.random.default_rng(0).choice(result.size, count, replace=False)
    index = np.unravel_index(places, result.shape) if result.ndim else ()

    ours = least_time(partial(DOORS[workload.op].builtin, *workload.operands, **workload.options), seconds)
    is_bare = workload.op == "gemm" and not in_numpy.terms and in_numpy.activation is None
    is_bare = is_bare and in_numpy.a.dtype == in_numpy.b.dtype == result.dtype
    with threadpool_limits(workload.options.get("threads")), np.errstate(all="ignore"):
        exact = in_numpy.exactly_at(index)
        errors = [_error(np.asarray(each)[index].astype(np.longdouble), exact) for each in (result, in_numpy())]
        theirs = least_time(partial(np.matmul, in_numpy.a, in_numpy.b) if is_bare else in_numpy, seconds)
    traffic = result.nbytes + sum(getattr(operand, "nbytes", 0) for operand in (in_numpy.a, workload.operands[1]))
    operations = result.size * (1 if workload.op == "prelu" else 2 * depth)
    return Comparison(explanation, ours, theirs, errors[0], errors[1], operations, traffic)


def compare(op: str, /, *operands: Any, **options: Any) -> Comparison:
    """Time a call of "gemm", "qgemm" or "prelu" on your own arrays beside NumPy, and measure the error of both.

    Errors are against extended precision, at up to 4096 places. `threads` limits NumPy too. `out` is not written.

    >>> a = np.arange(6, dtype=np.int8).reshape(2, 3)
    >>> found = compare("gemm", a, a.T, bias=[1, 2])
    >>> found.error, found.speedup > 0
    (0.0, True)
    """
    return compare_workload(own_call(op, operands, options))
