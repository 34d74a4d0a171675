"""What the tests of `kernels.subgroup` share."""

import ml_dtypes
import numpy as np
from harness.arrays import placed

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def bits(array):
    """The array as Numba can take it."""
    return array.view(np.uint16) if array.dtype in (np.float16, BFLOAT16) else array


def sample(shape, dtype, seed=0):
    """Integers over their whole range, and floats that are small whole numbers, so that their sums are exact."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.integers(-8, 9, shape).astype(dtype)


def window(matrix, shape, row, column, fill=0):
    """What a safe load gives."""
    expected = np.full(shape, fill, matrix.dtype)
    for r, c in np.ndindex(shape):
        if 0 <= row + r < matrix.shape[0] and 0 <= column + c < matrix.shape[1]:
            expected[r, c] = matrix[row + r, column + c]
    return expected


def beside_guard_page(array, at_end):
    """A copy whose last byte, or first, touches a page that may be neither read nor written."""
    return placed(array, at_end=at_end)
