"""`compare`: one call beside NumPy, for time and for error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ...hwinfo.display import Table, Tabular
from ..explaining.explain import explain
from ..explaining.explanation import Explanation
from ..explaining.wording import duration
from ..runtime.arguments import as_array
from ..runtime.builtin import DISPATCHERS, converted
from ..runtime.conjugate import Conjugate
from ..runtime.operation import OPERATIONS
from ..runtime.reference import widest
from .stopwatch import least_time, wait_until_idle
from .workloads import Workload, own_call

_SAMPLES, _SAMPLED_TERMS = 4096, 1 << 21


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
    operation, given = OPERATIONS[workload.op], workload.arguments
    explanation = explain(workload.op, **given)
    wait_until_idle()
    # Each run has its own `out`, since `beta` must meet the old one in all.
    returned = own_call(workload.op, (), given).run()
    result = as_array(returned[0] if operation.indices else returned, "the result")
    own = own_call(workload.op, (), given).arguments
    arrays = {
        each.name: converted(operation, each, own[each.name]) for each in operation.parameters if each.name in own
    }
    arrays |= {name: np.asarray(value) for name, value in arrays.items() if isinstance(value, Conjugate)}
    reference = operation.reference(arrays, result)
    count = min(_SAMPLES, result.size, 1 + _SAMPLED_TERMS // max(reference.terms, 1))
    places = np.random.default_rng(0).choice(result.size, count, replace=False)
    index = np.unravel_index(places, result.shape) if result.ndim else ()

    by_position = operation.required.union(operation.factors(given))
    positional = [given[each.name] for each in operation.parameters if each.name in by_position]
    keywords = {name: value for name, value in given.items() if name not in by_position}
    ours = least_time(partial(DISPATCHERS[workload.op].builtin, *positional, **keywords), seconds)
    with threadpool_limits(arrays.get("threads")), np.errstate(all="ignore"):
        exact = reference.exactly_at(index)
        errors = [_error(widest(np.asarray(each)[index]), exact) for each in (result, reference.run())]
        theirs = least_time(reference.run, seconds)
    traffic = result.nbytes + sum(getattr(arrays[name], "nbytes", 0) for name in by_position)
    return Comparison(explanation, ours, theirs, errors[0], errors[1], reference.operations, traffic)


def compare(op: str, /, *operands: Any, **options: Any) -> Comparison:
    """Time a call of an operation, such as "gemm", on your own arrays beside NumPy, and measure the error of both.

    Errors are against a more precise result, at up to 4096 places. `threads` limits NumPy too. `out` is not written.

    >>> a = np.arange(6, dtype=np.int8).reshape(2, 3)
    >>> found = compare("gemm", a, a.T, bias=[1, 2])
    >>> found.error, found.speedup > 0
    (0.0, True)
    """
    return compare_workload(own_call(op, operands, options))
