"""Transposes, slices, division, and products that are computed in strips or in line."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from tile_tools import beside_guard_page, sample

from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Left, Result, Right, load, small_gemm

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(
    ("dtype", "rows", "columns"),
    [("f4", 16, 16), ("f4", 3, 37), ("f8", 21, 5), ("i1", 1, 9), ("i2", 7, 1), ("?", 2, 2), ("u8", 18, 17)],
)
def test_transpose(dtype, rows, columns):
    kind, a = Left(dtype, rows, columns), sample((rows, columns), dtype)
    once, twice = njit(lambda a: (subgroup.transpose(load(kind, a, 0, 0)), load(kind, a, 0, 0).T.T))(a)
    assert_array_equal(once, a.T)
    assert_array_equal(twice, a)


def test_a_transposed_left_tile_is_a_right_one():
    kind, a = Left(np.float32, 3, 5), sample((3, 5), np.float32)
    assert_array_equal(njit(lambda a: load(kind, a, 0, 0) @ load(kind, a, 0, 0).T)(a), a @ a.T)


def test_slices():
    kind, a = Result(np.int32, 5, 37), sample((5, 37), np.int32)

    @njit
    def parts(a, i):
        t = load(kind, a, 0, 0)
        return t[1:3], t[:, 14:35], t[::-2, -3:], t[4, ::5], t[1:, 20], t[2], t[i], t[i, :], t[:, 7 * i], t[1, 2]

    expected = a[1:3], a[:, 14:35], a[::-2, -3:], a[4:, ::5], a[1:, 20:21], a[2:3], a[3:4], a[3:4], a[:, 21:22], a[1, 2]
    for part, wanted in zip(parts(a, 3), expected, strict=True):
        assert_array_equal(part, wanted, strict=False)
        assert np.shape(part) == np.shape(wanted)
    with pytest.raises(IndexError, match="outside"):
        parts(a, 5)
    with pytest.raises(IndexError, match="must be `:`"):
        njit(lambda a, i: load(kind, a, 0, 0)[i, 1:])(a, 0)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_division_and_remainder_are_numpys(dtype):
    kind, random = Result(dtype, 1, 16), np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        odd = [0, -0.0, np.inf, -np.inf, np.nan, 1e30, 1e-40, 0.1, 0.3, -0.1, 1, 3, -7]
        values = np.array([*odd, *random.standard_normal(67) * 10 ** random.uniform(-2, 4, 67)], dtype)
    else:
        odd = np.array([0, 1, -1, 2, -2, 3, 7, -7, np.iinfo(dtype).min, np.iinfo(dtype).max >> 1]).astype(dtype)
        values = np.concatenate([odd, ~odd, sample(60, dtype) >> random.integers(0, 7, 60).astype(dtype)])

    @njit
    def divided(x, y, quotient, rest):
        for i, j in np.ndindex(len(x), 5):
            one, other = load(kind, x, i, 16 * j), load(kind, y, i, 16 * j)
            subgroup.store(one // other, quotient, i, 16 * j)
            subgroup.store(one % other, rest, i, 16 * j)

    x, y = np.meshgrid(values, values)
    results = np.empty((2, *x.shape), dtype)
    divided(x, y, *results)
    with np.errstate(all="ignore"):
        expected = np.array([x // y, x % y])
    assert_array_equal(results, expected)
    assert_array_equal(np.signbit(results[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize(("dtype", "columns"), [("f4", 1), ("f4", 7), ("f4", 36), ("f8", 3), ("f8", 36)])
def test_minima_and_maxima_of_every_pair_of_special_values(dtype, columns):
    kind, values = Result(dtype, 1, columns), np.array([np.nan, -np.inf, -2, 1e-42, 1, np.inf], dtype)
    x = np.stack([np.repeat(values, 6), np.tile(values, 6)])

    @njit
    def each(x, out):
        for at in range(0, 36, columns):
            one, other = load(kind, x, 0, at), load(kind, x, 1, at)
            subgroup.store(subgroup.minimum(one, other), out, 0, at)
            subgroup.store(subgroup.maximum(one, other), out, 1, at)
            subgroup.store(subgroup.fmin(one, other), out, 2, at)
            subgroup.store(subgroup.fmax(one, other), out, 3, at)

    each(x, out := np.zeros((4, 36), dtype))
    assert_array_equal(out, [np.minimum(*x), np.maximum(*x), np.fmin(*x), np.fmax(*x)])


def test_popcount_and_log():
    floats, words = Result(np.float32, 1, 6), Result(np.uint64, 2, 9)
    x, bits = np.float32([[np.nan, 1, 0, 1e-42, np.inf, -2]]), sample(words.shape, np.uint64)

    @njit
    def each(x, bits):
        return subgroup.log(load(floats, x, 0, 0)), subgroup.popcount(load(words, bits, 0, 0))

    logarithms, counts = each(x, bits)
    with np.errstate(all="ignore"):
        assert_allclose(logarithms, np.log(x), 2e-7)
    assert counts.tolist() == [[word.bit_count() for word in row] for row in bits.tolist()]


@pytest.mark.parametrize(("dtype", "rows", "columns"), [("f4", 16, 64), ("f8", 13, 35), ("i1", 2, 200)])
def test_sums_that_exceed_the_registers(dtype, rows, columns):
    left, right = Left(dtype, rows, 12), Right(dtype, 12, columns)
    a, b = sample(left.shape, dtype), sample(right.shape, dtype, 1)
    assert_array_equal(njit(lambda a, b: load(left, a, 0, 0) @ load(right, b, 0, 0))(a, b), a.astype(float) @ b)


def stored(matrix, layout):
    if layout == "A":
        return np.repeat(matrix, 2, axis=-1)[..., ::2]
    return beside_guard_page(matrix.T, True).T if layout == "F" else beside_guard_page(matrix, True)


@pytest.mark.parametrize(
    ("dtype", "sizes", "layouts"),
    [
        ("f8", (6, 6, 6), "CCC"),
        ("f4", (3, 7, 5), "FFF"),
        ("f4", (2, 3, 19), "AAA"),
        ("f8", (16, 2, 17), "CFC"),
        ("i4", (5, 1, 3), "FCA"),
        ("i8", (1, 4, 1), "CAC"),
    ],
)
def test_small_gemm(dtype, sizes, layouts):
    m, k, n = sizes
    a, b, out = (
        stored(sample(shape, dtype, k), each) for shape, each in zip(((m, k), (k, n), (m, n)), layouts, strict=True)
    )
    expected = -2 * a @ b + out
    njit(lambda a, b, out: small_gemm((m, k, n), a, b, out, alpha=-2, residual=out))(a, b, out)
    assert_array_equal(out, expected)


def test_small_gemm_on_vectors_in_place_and_of_the_wrong_shape():
    @njit
    def products(a, x, outer):
        small_gemm((3, 3, 1), a, x, x)
        small_gemm((1, 3, 3), x, a, x)
        small_gemm((3, 1, 3), x, x, outer)
        small_gemm((3, 3, 3), a, a.T, a)

    a, x, outer = sample((3, 3), float), sample(6, float, 1)[::2], np.zeros((3, 3))
    expected = a @ a.T, a @ x @ a, np.outer(a @ x @ a, a @ x @ a)
    products(a, x, outer)
    for result, wanted in zip((a, x, outer), expected, strict=True):
        assert_array_equal(result, wanted)
    with pytest.raises(ValueError, match="need a to be 3 x 3"):
        products(np.zeros((3, 4)), x, outer)
    assert_array_equal(x, expected[1])
