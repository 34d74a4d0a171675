"""Packed matrices with known values, for pickles that are written in one place and read in another."""

import pickle
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

from tilejit import kernels

# Written by `write` when the format was at version 1. Users have such files, so it is never written again.
VERSION_1 = Path(__file__).parents[1] / "data" / "packed_version_1.pickle"

_CODES = np.arange(35 * 5).reshape(35, 5) * 4 % 15 - 7
_CODES[[0, 16, 32]] = -8  # each block then has a scale of exactly one at 4 bits
_TYPES = ("float32", "float16", "bfloat16", "int8", "int64")


def write(path):
    matrices = {name: kernels.pack(_CODES, name) for name in _TYPES}
    matrices["4 bits"] = kernels.quantize(_CODES.astype(np.float32), 4, 16)
    matrices["8 bits"] = kernels.quantize(16 * _CODES.astype(np.float32))
    Path(path).write_bytes(pickle.dumps(matrices, protocol=4))


def check(path):
    matrices = pickle.loads(Path(path).read_bytes())
    assert list(matrices) == [*_TYPES, "4 bits", "8 bits"]
    row = np.arange(35) % 2 * 255  # exact in bfloat16, and when rounded to 256 levels
    for name, packed in matrices.items():
        values = _CODES * (16 if name == "8 bits" else 1)
        assert_array_equal(packed.unpack(), values.astype(name if name in _TYPES else np.float32), strict=True)
        product = kernels.gemm(row.astype(np.uint8 if name == "int8" else packed.dtype), packed, dtype=np.float32)
        np.testing.assert_allclose(product, row @ values, rtol=1e-6)
