"""What `compare` needs of an operation: the same call as a NumPy user would write it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Index = tuple[np.ndarray, ...]


class Reference(NamedTuple):
    """`run()` gives the whole result, and is timed.

    `exactly_at(index)` gives the result at some places, in extended precision; each place costs `terms` steps.
    `operations` counts the whole call's arithmetic.
    """

    run: Callable[[], Any]
    exactly_at: Callable[[Index], np.ndarray]
    terms: int
    operations: int


def extended(operand: Any, shape: tuple[int, ...], index: Index) -> np.ndarray:
    """Some places of an operand that is broadcast to `shape`, in extended precision."""
    return np.broadcast_to(operand, shape)[index].astype(np.longdouble)
