"""`rms_norm`."""

from dataclasses import dataclass
from operator import mul
from typing import Any

import numpy as np

from .normalization.checks import DEFAULT_EPS
from .normalization.deviation import divide_by_deviation
from .normalization.kernel import Formula
from .normalization.operation import normalization
from .normalization.rows import Rows


@dataclass(frozen=True)
class RMSNorm(Formula):
    operations, cost, long_row = 4, 8, 48

    def emit(self, rows: Rows) -> None:
        divide_by_deviation(
            rows, lambda rows: rows.means(lambda x: [(x, x)], 1), lambda rows, factor: rows.write(mul, factor)
        )

    def in_numpy(self, x: np.ndarray, axis: int, eps: float) -> Any:
        return x / np.sqrt(np.square(x).mean(axis, keepdims=True) + eps)


@normalization(RMSNorm())
def rms_norm(
    x: Any, weight: Any = None, eps: float = DEFAULT_EPS, *, out: Any = None, threads: int | None = None
) -> Any:
    """`x / sqrt(mean(x ** 2) + eps) * weight` over the last axis, in x's float type.

    `weight` is 1-D, as long as that axis, and of any float type. `out` may be `x` itself.

    >>> rms_norm([[2.0, -2.0], [2.0**1000, 2.0**1000]], [1.0, 3.0], eps=0).tolist()
    [[1.0, -3.0], [1.0, 3.0]]
    """
