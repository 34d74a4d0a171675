"""Elementwise operations, broadcasts, casts and reductions, against NumPy."""

import numpy as np
import pytest
from numba import njit
from tile_tools import BFLOAT16, bits, sample

from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Result

pytestmark = pytest.mark.kernel

SHAPE = (3, 19)


def check(function, reference, operands, dtype=None, rtol=0):
    """`function(x, y)` gives a tuple of tiles of one kind, and `reference` the same from arrays."""
    with np.errstate(all="ignore"):
        expected = np.array(reference(*operands))
    compiled, (first, second) = njit(function), (Result(each.dtype, *each.shape) for each in operands)

    @njit
    def run(x, y, out):
        for at, tile in enumerate(compiled(subgroup.load(first, x, 0, 0), subgroup.load(second, y, 0, 0))):
            subgroup.store(tile, out[at], 0, 0)

    out = np.empty(expected.shape, dtype or expected.dtype)
    run(*map(bits, operands), bits(out))
    if rtol:
        np.testing.assert_allclose(out, expected, rtol=rtol)
    else:
        np.testing.assert_array_equal(
            *(each.astype(float) if out.dtype == BFLOAT16 else each for each in (out, expected))
        )


def floats(shape, dtype, seed):
    values = (np.random.default_rng(seed).standard_normal(shape) * 4).astype(dtype)
    if values.size > 20:
        values[1, 4 + seed], values[2, 2:5] = np.nan, (np.inf, -np.inf, -0.0)
    return values


@pytest.mark.parametrize(
    ("dtype", "other"), [(np.float32, SHAPE), (np.float64, (3, 1)), (np.float16, (1, 19)), (BFLOAT16, (1, 1))]
)
def test_float_operators(dtype, other):
    def operators(x, y):
        return x + y, y - x, x * y, x / y, -x, abs(x), 2 - x, x * 0.5, 3 / x, x**2

    check(operators, operators, (floats(SHAPE, dtype, 0), floats(other, dtype, 1)), dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32])
def test_integer_operators_wrap(dtype):
    def operators(x, y):
        return x + y, x - y, x * y, -x, abs(x), ~x, x & y, x | y, x ^ 5, x << 3, x >> (y & 63), x << (y & 63), x**3

    check(operators, operators, (sample(SHAPE, dtype), sample(SHAPE, dtype, 1)))


def test_operators_in_place_make_a_new_tile():
    def in_place(x, y):
        before = x
        x += y
        x *= 2
        return before, x

    check(in_place, lambda x, y: (x, (x + y) * 2), (sample(SHAPE, np.int32), sample(SHAPE, np.int32, 1)))


@pytest.mark.parametrize(
    "make", [lambda seed: floats(SHAPE, np.float32, seed), lambda seed: sample(SHAPE, np.uint8, seed)]
)
def test_comparisons(make):
    def comparisons(x, y):
        return x < y, x <= x, x > y, x >= 100, x == y, x != x, x < 300, x <= -1, x == 256, ~(x > 1) | (y > 1) & (x < 99)

    check(comparisons, comparisons, (make(0), make(1)))


def test_selections():
    check(
        lambda x, y: (
            subgroup.maximum(x, y),
            subgroup.minimum(x, y),
            subgroup.maximum(0, x),
            subgroup.where(x > y, x, -1),
        ),
        lambda x, y: (np.maximum(x, y), np.minimum(x, y), np.maximum(0, x), np.where(x > y, x, -1)),
        (floats(SHAPE, np.float32, 0), floats(SHAPE, np.float32, 1)),
    )


@pytest.mark.parametrize(("dtype", "shape"), [(np.float32, SHAPE), (np.float64, SHAPE), (np.float32, (7, 1))])
def test_functions(dtype, shape):
    check(
        lambda x, y: (subgroup.exp(x), subgroup.exp(y * 8), subgroup.sqrt(x), subgroup.log(x), subgroup.rint(x)),
        lambda x, y: (np.exp(x), np.exp(y * 8), np.sqrt(x), np.log(x), np.rint(x)),
        (floats(shape, dtype, 0), floats(shape, dtype, 1)),
        rtol=4 * np.finfo(dtype).eps,
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64])
def test_floats_saturate_when_cast_to_integers(dtype):
    x = np.array([[np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, 127.9, -2.9, 255.5]], np.float32)
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    expected = [min(max(int(value), low), high) for value in np.nan_to_num(x[0])]
    check(lambda x, y: (subgroup.cast(x, dtype),), lambda x, y: np.array([[expected]], dtype), (x, x))


def test_casts_round_and_wrap():
    check(
        lambda x, y: (
            subgroup.cast(subgroup.cast(x, np.float16), np.float64),
            subgroup.cast(subgroup.cast(y, np.int8), np.float64),
            subgroup.cast(x > 0, np.float64),
        ),
        lambda x, y: (x.astype(np.float16).astype(float), y.astype(np.int8), x > 0),
        (floats(SHAPE, np.float64, 0), sample(SHAPE, np.int32)),
    )


@pytest.mark.parametrize(
    "x",
    [
        floats(SHAPE, np.float32, 0).round(),
        -abs(sample((5, 3), np.float16)) - 1,
        sample((2, 70), np.uint8) // 8,
        sample((9, 1), np.int64),
    ],
    ids=lambda x: x.dtype.name,
)
def test_reductions(x):
    def along(axis):
        return lambda x, y: [reduce(axis, keepdims=True).astype(x.dtype) for reduce in (x.sum, x.max, x.min)]

    check(lambda x, y: (subgroup.row_sum(x), subgroup.row_max(x), subgroup.row_min(x)), along(1), (x, x))
    check(lambda x, y: (subgroup.column_sum(x), subgroup.column_max(x), subgroup.column_min(x)), along(0), (x, x))
    check(
        lambda x, y: (subgroup.row_argmax(x), subgroup.row_argmin(x)),
        lambda x, y: (x.argmax(1, keepdims=True), x.argmin(1, keepdims=True)),
        (x, x),
        np.int32,
    )


def test_lanes_past_the_last_column_never_count():
    @njit
    def any_above(limit):
        return subgroup.any_of(subgroup.column_indices(Result(np.int32, 2, 19)) > limit)

    assert (any_above(17), any_above(18)) == (True, False)


def test_results_become_operands():
    def chained(x, y):
        numbers = subgroup.broadcast(y.kind, subgroup.row_indices(Result(np.int32, 19, 1)))
        return subgroup.as_left(x * 2) @ subgroup.as_right(y), subgroup.as_left(x) @ subgroup.as_right(numbers)

    numbers = np.arange(19, dtype=np.int32)[:, None].repeat(5, 1)
    check(chained, lambda x, y: (x * 2 @ y, x @ numbers), (sample(SHAPE, np.int32), sample((19, 5), np.int32, 1)))


def test_an_index_outside_the_tile_raises():
    with pytest.raises(IndexError, match=r"outside Result\(int32, 2, 3\)"):
        njit(lambda column: subgroup.fill(Result(np.int32, 2, 3), 1)[0, column])(3)
