"""`softmax`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..simd.code import State
from ..simd.elementary import exp_of_difference
from .normalization.kernel import Formula
from .normalization.operation import normalization
from .normalization.rows import Rows


def _measure(rows: Rows) -> State:
    """The peak is finite even where all is -inf, so a masked part of a row adds zero and not NaN."""
    peak = rows.maximum()
    return [peak, *rows.sums(lambda x, peak: [exp_of_difference(x, peak)], 1, peak, keep=True)]


def _merge(one: State, other: State) -> State:
    peak = one[0].at_least(other[0])
    return [peak, one[1] * exp_of_difference(one[0], peak) + other[1] * exp_of_difference(other[0], peak)]


@dataclass(frozen=True)
class Softmax(Formula):
    operations, cost, long_row, keeps = 5, 16, 256, True

    def emit(self, rows: Rows) -> None:
        peak, total = rows.summarize(_measure, _merge)
        factor = 1 / total
        if not rows.is_whole:  # a part's powers are relative to its own peak
            own_peak, _ = rows.own_measure()
            peak, factor = own_peak, exp_of_difference(own_peak, peak) * factor
        if rows.keeps:
            rows.write(lambda power, factor: power * factor, factor)
        else:
            rows.write(lambda x, peak, factor: exp_of_difference(x, peak) * factor, peak, factor)

    def in_numpy(self, x: np.ndarray, axis: int, eps: float) -> Any:
        powers = np.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)


@normalization(Softmax())
def softmax(x: Any, axis: int = -1, *, out: Any = None, threads: int | None = None) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`, in x's float type. `out` may be `x` itself.

    It never overflows, and -inf masks an element. A row that holds NaN or +inf, or nothing but -inf, comes out as NaN.

    >>> softmax([[1000.0, 1000.0], [0.0, float("-inf")]]).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
