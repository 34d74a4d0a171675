"""`layer_norm`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..simd.code import State
from ..simd.value import Value
from .normalization.checks import DEFAULT_EPS
from .normalization.deviation import divide_by_deviation
from .normalization.kernel import Formula
from .normalization.operation import normalization
from .normalization.rows import Rows, Term


def _moments(x: Value, centre: Value) -> list[Term]:
    offset = x - centre
    return [offset, (offset, offset)]


def _measure(rows: Rows) -> State:
    """The variance, and the mean in two pieces: far from zero, one float cannot hold it as finely as the result needs.

    This is the corrected two-pass algorithm of Chan, Golub and LeVeque. Summing from the first element makes the centre
    of a constant row exact.
    """
    first = rows.first()
    centre = first + rows.means(lambda x, first: [x - first], 1, first)[0]
    rest, square = rows.means(_moments, 2, centre)
    return [(square - rest * rest).at_least(0), centre, rest]


def _write(rows: Rows, factor: Value, centre: Value, rest: Value) -> None:
    multiply_add = factor.code.isa.multiply_add
    rows.write(
        lambda x, centre, factor, shift: multiply_add(x - centre, factor, shift), centre, factor, 0 - rest * factor
    )


@dataclass(frozen=True)
class LayerNorm(Formula):
    operations, cost, long_row = 7, 14, 512

    def emit(self, rows: Rows) -> None:
        divide_by_deviation(rows, _measure, _write)

    def in_numpy(self, x: np.ndarray, axis: int, eps: float) -> Any:
        centred = x - x.mean(axis, keepdims=True)
        return centred / np.sqrt(np.square(centred).mean(axis, keepdims=True) + eps)


@normalization(LayerNorm())
def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = DEFAULT_EPS,
    *,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis, in x's float type.

    `weight` and `bias` are 1-D, as long as that axis, and of any float type. `out` may be `x` itself.

    >>> layer_norm([[1.0, 3.0], [1e15, 1e15 - 1]], [2.0, 2.0], [0.0, 10.0], eps=0).tolist()
    [[-2.0, 12.0], [2.0, 8.0]]
    """
