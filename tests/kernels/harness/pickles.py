"""Packed matrices with known values, for pickles and files that are written in one place and read in another."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_array_equal

from tilejit import kernels

# Written by `write`, `pickle.dumps(newer_kinds())` and `save` when each format was new. Users have such files, so they
# never change.
VERSION_1, VERSION_2, FILE_VERSION_1 = (
    Path(__file__).parents[1] / "data" / name
    for name in ("packed_version_1.pickle", "packed_version_2.pickle", "weights_version_1.safetensors")
)

_CODES = np.arange(35 * 5).reshape(35, 5) * 4 % 15 - 7
_CODES[[0, 16, 32]] = -8  # each block then has a scale of exactly one at 4 bits
_TYPES = ("float32", "float16", "bfloat16", "int8", "int64")
_COMPLEX = ("complex64", "complex128")


def _matrices():
    matrices = {name: kernels.pack(_CODES, name) for name in _TYPES}
    matrices["4 bits"] = kernels.quantize(_CODES.astype(np.float32), 4, 16)
    matrices["8 bits"] = kernels.quantize(16 * _CODES.astype(np.float32))
    return matrices


def newer_kinds():
    """What version 1 cannot hold. The Q4_1 block's scale is 0.5, and its minimum is -3."""
    block = np.frombuffer(np.array([0.5, -3], "<f2").tobytes() + bytes(range(0, 256, 16)), np.uint8)
    tensor = SimpleNamespace(name="", tensor_type=SimpleNamespace(name="Q4_1"), shape=(32, 1), data=block)
    return {
        "zero points": kernels.PackedMatrix.from_codes(_CODES + 8, 2, bits=4, block=16, zero_points=np.arange(5)),
        "minima": kernels.PackedMatrix.from_gguf(tensor),
        "fast": kernels.pack(_CODES, np.float32, fast=True),
        **{name: kernels.pack(_CODES * (1 - 2j), name) for name in _COMPLEX},
    }


def check_newer_kinds(matrices):
    assert_array_equal(matrices["zero points"].unpack(), 2 * (_CODES + 8 - np.arange(5)))
    row = np.arange(35, dtype=np.float32) % 2 * 255
    np.testing.assert_allclose(row @ matrices["zero points"], row @ matrices["zero points"].unpack(), rtol=1e-6)
    assert_array_equal(matrices["minima"].unpack()[:, 0], np.r_[np.zeros(16), np.arange(16)] / 2 - 3)
    assert_array_equal(matrices["fast"].unpack(), _CODES.astype(np.float32), strict=True)
    assert matrices["fast"].fast and not matrices["minima"].fast
    for name in _COMPLEX:
        assert_array_equal(matrices[name].unpack(), (_CODES * (1 - 2j)).astype(name), strict=True)


def save(path):
    filters = kernels.pack_filters(_CODES.reshape(5, 7, 5, 1), dtype=np.float32)
    weights = _matrices() | newer_kinds() | {"array": _CODES.astype(np.int16), "filters": filters}
    kernels.save(path, weights | {"tied": weights["fast"]})


def check_saved(path):
    weights = kernels.load(path)
    _check_matrices({name: weights[name] for name in (*_TYPES, "4 bits", "8 bits")})
    check_newer_kinds(weights)
    assert_array_equal(weights["array"], _CODES.astype(np.int16), strict=True)
    assert_array_equal(weights["filters"].unpack(), _CODES.reshape(5, 7, 5, 1))
    assert weights["tied"] is weights["fast"]


def write(path):
    Path(path).write_bytes(pickle.dumps(_matrices(), protocol=4))


def check(path):
    _check_matrices(pickle.loads(Path(path).read_bytes()))


def _check_matrices(matrices):
    assert list(matrices) == [*_TYPES, "4 bits", "8 bits"]
    row = np.arange(35) % 2 * 255  # exact in bfloat16, and when rounded to 256 levels
    for name, packed in matrices.items():
        values = _CODES * (16 if name == "8 bits" else 1)
        assert_array_equal(packed.unpack(), values.astype(name if name in _TYPES else np.float32), strict=True)
        product = kernels.gemm(row.astype(np.uint8 if name == "int8" else packed.dtype), packed, dtype=np.float32)
        np.testing.assert_allclose(product, row @ values, rtol=1e-6)
