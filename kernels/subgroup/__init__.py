"""Subgroup matrices: tiles in vector registers, as values in your own `@njit` functions.

>>> import numpy as np
>>> from numba import njit
>>> from tilejit.kernels import subgroup
>>> LEFT, RIGHT, SUMS = subgroup.fastest(np.float32)
>>> @njit
... def corner_of_product(a, b, out):
...     sums = subgroup.fill(SUMS, 0)
...     for k in range(0, a.shape[1], LEFT.columns):
...         sums = subgroup.multiply_accumulate(subgroup.load(LEFT, a, 0, k), subgroup.load(RIGHT, b, k, 0), sums)
...     subgroup.store(sums, out, 0, 0)
>>> out = np.empty((1, 2), np.float32)
>>> corner_of_product(np.ones((1, 3), np.float32), np.ones((3, 2), np.float32), out)
>>> out.tolist()
[[3.0, 3.0]]

The limits on a tile's rows or columns, and on their product:

>>> subgroup.MAX_SIDE, subgroup.MAX_ELEMENTS
(256, 4096)
"""

from . import advice, operators  # noqa: F401  (they register with Numba)
from .access import fill, load, load_column, load_flat, load_row, store, store_column, store_flat, store_row
from .elementwise import (
    exp,
    fmax,
    fmin,
    log,
    maximum,
    minimum,
    popcount,
    rint,
    scalar_add,
    scalar_multiply,
    scalar_subtract,
    sqrt,
    where,
)
from .kinds import MAX_ELEMENTS, MAX_SIDE, Kind, Left, Result, Right
from .products import multiply, multiply_accumulate
from .queries import Kinds, fast_kinds, fastest, info
from .reductions import any_of, column_max, column_min, column_sum, row_argmax, row_argmin, row_max, row_min, row_sum
from .reshaping import as_left, as_result, as_right, broadcast, cast, column_indices, row_indices
from .sampled import load_indirect, load_sampled, store_sampled
from .slicing import transpose
from .small_gemm import small_gemm

__all__ = [
    "MAX_ELEMENTS",
    "MAX_SIDE",
    "Kind",
    "Kinds",
    "Left",
    "Result",
    "Right",
    "any_of",
    "as_left",
    "as_result",
    "as_right",
    "broadcast",
    "cast",
    "column_indices",
    "column_max",
    "column_min",
    "column_sum",
    "exp",
    "fast_kinds",
    "fastest",
    "fill",
    "fmax",
    "fmin",
    "info",
    "load",
    "load_column",
    "load_flat",
    "load_indirect",
    "load_row",
    "load_sampled",
    "log",
    "maximum",
    "minimum",
    "multiply",
    "multiply_accumulate",
    "popcount",
    "rint",
    "row_argmax",
    "row_argmin",
    "row_indices",
    "row_max",
    "row_min",
    "row_sum",
    "scalar_add",
    "scalar_multiply",
    "scalar_subtract",
    "small_gemm",
    "sqrt",
    "store",
    "store_column",
    "store_flat",
    "store_row",
    "store_sampled",
    "transpose",
    "where",
]
