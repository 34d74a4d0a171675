"""What `compare` needs of an operation: the same call as a NumPy user would write it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Index = tuple[np.ndarray, ...]


class Reference(NamedTuple):
    """`run()` gives the whole result, and is timed.

    `exactly_at(index)` gives the result at some places, in the `widest` type; each place costs `terms` steps.
    `operations` counts the whole call's arithmetic.
    """

    run: Callable[[], Any]
    exactly_at: Callable[[Index], np.ndarray]
    terms: int
    operations: int


def widest(values: np.ndarray) -> np.ndarray:
    """As `np.longdouble`, or its complex type. On some systems that is float64."""
    return values.astype(np.clongdouble if values.dtype.kind == "c" else np.longdouble)


def extended(operand: Any, shape: tuple[int, ...], index: Index) -> np.ndarray:
    """Some places of an operand that is broadcast to `shape`, in the widest type."""
    return widest(np.broadcast_to(operand, shape)[index])


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two parts that add up to `x`, short enough for their products to be exact (Veltkamp's split)."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def precise_dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Sums of products along the last axis, in about twice float64's precision, and then rounded to `np.longdouble`.

    A plain sum will not do: on Windows and Apple silicon that type is float64, and would err as much as a kernel does.
    """
    if "c" in (left.dtype.kind, right.dtype.kind):
        left, right = left.astype(complex), right.astype(complex)
        parts = np.concatenate([left.real, left.imag], axis=-1)
        real = precise_dot(parts, np.concatenate([right.real, -right.imag], axis=-1))
        imaginary = precise_dot(parts, np.concatenate([right.imag, right.real], axis=-1))
        return np.stack([real, imaginary], axis=-1).view(np.clongdouble)[..., 0]
    plain = (left.astype(np.longdouble) * right.astype(np.longdouble)).sum(axis=-1)
    left, right = left.astype(float), right.astype(float)
    products, (left_high, left_low), (right_high, right_low) = left * right, _halves(left), _halves(right)
    lost = left_high * right_high - products + left_high * right_low + left_low * right_high + left_low * right_low
    # Adding and removing a large power of two rounds all products to one grid, on which their sum is exact.
    large = np.ldexp(4.0, np.frexp(np.abs(products).sum(axis=-1, keepdims=True))[1])
    heads = (products + large) - large
    sums = heads.sum(axis=-1).astype(np.longdouble) + (products - heads + lost).sum(axis=-1)
    return np.where(np.isfinite(sums), sums, plain)
