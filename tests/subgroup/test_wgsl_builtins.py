"""WGSL's built-ins, with the semantics of Dawn at 502676c465, on tiles that are not square."""

import numpy as np
import pytest
from numba import njit
from tile_tools import BFLOAT16, bits, sample

from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Left, Result, Right
from tilejit.tint_types import LEGAL_TYPE_PAIRS

pytestmark = pytest.mark.kernel

WGSL = sorted((given.dtype_name, given.dtype_name, result.dtype_name) for given, result in LEGAL_TYPE_PAIRS)
BEYOND_WGSL = [
    ("uint8", "int8", "int32"),
    ("int8", "uint8", "int32"),
    ("bfloat16", "bfloat16", "float32"),
    ("bfloat16", "bfloat16", "bfloat16"),
    ("float32", "float16", "float32"),
    ("float32", "bfloat16", "float32"),
    ("int16", "int16", "int32"),
    ("int16", "int16", "int64"),
    ("uint16", "uint16", "uint32"),
    ("int64", "int64", "int64"),
    ("float64", "float64", "float64"),
]
TWO_BY_THREE = Result(np.float32, 2, 3)


@njit
def load_by_rows(kind, array, offset, stride, out):
    subgroup.store(subgroup.load_flat(kind, array, offset, False, stride), out, 0, 0)


@njit
def load_by_columns(kind, array, offset, stride, out):
    subgroup.store(subgroup.load_flat(kind, array, offset, column_major=True, stride=stride), out, 0, 0)


@pytest.mark.parametrize(
    ("loader", "offset", "stride", "expected"),
    [
        (load_by_rows, 1, 4, [[1, 2, 3], [5, 6, 7]]),
        (load_by_columns, 1, 4, [[1, 5, 9], [2, 6, 10]]),
        (load_by_rows, 1, 2, [[1, 2, 3], [4, 5, 6]]),
        (load_by_columns, 1, -7, [[1, 3, 5], [2, 4, 6]]),
        (load_by_rows, 9, 4, [[9, 10, 11], [13, 14, 15]]),
        (load_by_rows, 10, 4, np.zeros((2, 3))),
        (load_by_rows, -1, 4, np.zeros((2, 3))),
        (load_by_rows, 2**63 - 1, 4, np.zeros((2, 3))),
        (load_by_columns, 0, 2**63 - 1, np.zeros((2, 3))),
    ],
)
def test_flat_loads(loader, offset, stride, expected):
    out = np.full((2, 3), np.nan, np.float32)
    loader(TWO_BY_THREE, np.arange(16, dtype=np.float32), offset, stride, out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("offset", [4, 6])
def test_bytes_in_words_round_the_offset_down(offset):
    out = np.empty((2, 4), np.uint8)
    load_by_rows(Left(np.uint8, 2, 4), np.arange(16, dtype=np.uint8).view(np.uint32), offset, 8, out)
    assert out.tolist() == [[4, 5, 6, 7], [12, 13, 14, 15]]


def test_flat_stores_write_all_or_nothing():
    @njit
    def store(tile, by_rows, by_columns, offset, stride):
        loaded = subgroup.load(TWO_BY_THREE, tile, 0, 0)
        subgroup.store_flat(loaded, by_rows, offset, False, stride)
        subgroup.store_flat(loaded, by_columns, offset, True, stride)

    tile, stored = np.array([[1, 2, 3], [4, 5, 6]], np.float32), np.zeros((2, 9), np.float32)
    store(tile, *stored, 2, 4)
    assert stored.tolist() == [[0, 0, 1, 2, 3, 0, 4, 5, 6], [0] * 9]
    stored[:] = 0
    store(tile, *stored, 3, 1)
    assert stored.tolist() == [[0, 0, 0, 1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 4, 2, 5, 3, 6]]


@njit
def product_plus(left, right, result, a, b, c):
    sums = subgroup.load(result, c, 0, 0)
    subgroup.store(
        subgroup.multiply_accumulate(subgroup.load(left, a, 0, 0), subgroup.load(right, b, 0, 0), sums), c, 0, 0
    )


def check_product(types, rows, columns, depth):
    shapes = (rows, depth), (depth, columns), (rows, columns)
    a, b, c = (sample(shape, dtype, seed) for seed, (shape, dtype) in enumerate(zip(shapes, types, strict=True)))
    wide = np.int64 if c.dtype.kind in "iu" else np.float64
    expected = (a.astype(wide) @ b.astype(wide) + c.astype(wide)).astype(c.dtype)
    product_plus(
        Left(a.dtype, *a.shape), Right(b.dtype, *b.shape), Result(c.dtype, *c.shape), bits(a), bits(b), bits(c)
    )
    np.testing.assert_array_equal(c.astype(wide), expected.astype(wide))


@pytest.mark.parametrize("types", WGSL + BEYOND_WGSL, ids=" ".join)
def test_every_type_pair(types):
    check_product(types, 3, 20, 12)


@pytest.mark.parametrize(
    ("dtype", "result", "shape"),
    [
        (np.int8, np.int32, (1, 1, 1)),
        (np.int8, np.int32, (2, 5, 6)),
        (np.uint8, np.uint32, (3, 2, 7)),
        (np.uint8, np.uint32, (2, 7, 4)),
        (BFLOAT16, np.float32, (2, 9, 3)),
        (BFLOAT16, np.float32, (2, 3, 2)),
        (np.float32, np.float32, (2, 3, 256)),
        (np.float32, np.float32, (16, 32, 32)),
    ],
)
def test_any_shape(dtype, result, shape):
    check_product((dtype, dtype, result), *shape)


@njit
def three_ways(left, right, a, b):
    first, second = subgroup.load(left, a, 0, 0), subgroup.load(right, b, 0, 0)
    return (
        subgroup.multiply(first, second, np.uint32)[0, 0],
        subgroup.multiply(first, second, Result(np.int32, 1, 1))[0, 0],
        subgroup.multiply(first, second, np.uint8)[0, 0],
        subgroup.multiply(first, second, dtype="int8")[0, 0],
    )


@pytest.mark.parametrize(
    ("dtype", "a", "b", "expected"),
    [
        (np.uint8, [200, 100], [2, 3], (700, 700, 188, -68)),
        (np.int8, [-128, 127], [127, 127], (4294967169, -127, 129, -127)),
    ],
)
def test_integer_products_wrap(dtype, a, b, expected):
    assert (
        three_ways(Left(dtype, 1, 2), Right(dtype, 2, 1), np.array([a], dtype), np.array([b], dtype).T.copy())
        == expected
    )


def test_float16_sums_are_rounded_once():
    a, b, c = np.ones((1, 4), np.float16), np.ones((4, 2), np.float16), np.full((1, 2), 2048, np.float16)
    product_plus(Left(np.float16, 1, 4), Right(np.float16, 4, 2), Result(np.float16, 1, 2), bits(a), bits(b), bits(c))
    assert c.tolist() == [[2052, 2052]]


def test_scalars_are_clamped_for_bytes_and_the_result_wraps():
    @njit
    def scalars(large):
        unsigned, signed = subgroup.fill(Left(np.uint8, 2, 3), 100), subgroup.fill(Right(np.int8, 3, 2), 100)
        return (
            subgroup.scalar_add(unsigned, large)[1, 2],
            subgroup.scalar_multiply(unsigned, 3)[1, 2],
            subgroup.scalar_subtract(signed, 200)[2, 1],
            subgroup.fill(unsigned.kind, large)[1, 2],
            subgroup.fill(unsigned.kind, -large)[1, 2],
            subgroup.fill(Result(np.int32, 2, 3))[1, 2],
            subgroup.scalar_add(subgroup.fill(Result(np.uint32, 2, 3), 2**32 - 1), large)[1, 2],
            subgroup.scalar_multiply(subgroup.fill(Result(np.float16, 2, 3), 1.5), 0.5)[1, 2],
        )

    assert scalars(300) == (99, 44, -27, 255, 0, 0, 299, 0.75)
