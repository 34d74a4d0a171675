"""Integers are exact: the default types never wrap, the others wrap as NumPy's do, and requantizing saturates."""

import numpy as np
import pytest
from harness import reference
from harness.arrays import random_values
from numpy.testing import assert_array_equal

from tilejit import kernels

pytestmark = pytest.mark.kernel


def filled(rows, depth, columns, a, b):
    return np.full((rows, depth), a), np.full((depth, columns), b)


@pytest.mark.parametrize("size", [1, 33])
def test_byte_pairs_do_not_saturate(size):
    assert (kernels.gemm(*filled(size, 64, size, np.uint8(255), np.int8(127))) == 2072640).all()


@pytest.mark.parametrize("prepare", [np.asarray, kernels.pack])
@pytest.mark.parametrize("size", [1, 17])
def test_a_default_int32_overflows_exactly_where_the_sum_leaves_it(size, prepare):
    a, b = filled(size, 33025, size, np.uint8(255), np.uint8(255))
    assert (kernels.gemm(a, prepare(b)) == 33025 * 65025).all()
    a, b = filled(size, 33026, size, np.uint8(255), np.uint8(255))
    with pytest.raises(OverflowError, match="dtype"):
        kernels.gemm(a, prepare(b))
    assert (kernels.gemm(a, prepare(b), dtype=np.int64) == 33026 * 65025).all()
    assert (kernels.gemm(a, prepare(b), dtype=np.int32) == 33026 * 65025 - 2**32).all()


def test_a_sum_that_comes_back_into_range_is_no_overflow():
    b = np.repeat(np.int8([127, -127]), 100_000)
    assert kernels.gemm(np.full(200_000, 255, np.uint8), b, bias=5) == 5


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.int8, {"bias": 2**31 - 4}),
        (np.int8, {"bias": np.int32([2**31 - 4])}),
        (np.int8, {"residual": np.uint64([2**64 - 1])}),
        (np.int8, {"alpha": 2**29}),
        (np.int8, {"alpha": -1, "activation": kernels.PReLU(2**40)}),
        (np.int8, {"activation": kernels.Clamp(2**40, 2**41)}),
        (np.int16, {"alpha": 2**61}),
        (np.int16, {"bias": 2**63 - 4}),
        (np.int16, {"bias": np.uint64([2**63])}),
    ],
)
def test_the_epilogue_cannot_wrap_a_default_type(dtype, options):
    with pytest.raises(OverflowError):
        kernels.gemm(np.ones((1, 4), dtype), np.ones((4, 1), dtype), **options)


def test_the_greatest_values_of_the_default_types():
    assert kernels.gemm(np.ones(4, np.int8), np.ones(4, np.int8), bias=2**31 - 5) == 2**31 - 1
    assert kernels.gemm(np.ones(4, np.int16), np.ones(4, np.int16), bias=2**63 - 5) == 2**63 - 1


@pytest.mark.parametrize("bits", [7, 8, 12, 13, 15, 16, 23, 24, 26, 31, 32])
def test_wide_integers_at_the_limit_of_each_narrower_arithmetic(bits):
    for a_value, b_value in ((-(2**bits), -(2**bits)), (2**bits - 1, 2**bits - 1), (-(2**bits), 2**bits - 1)):
        a, b = filled(48, 128, 48, a_value, b_value)
        b[-1, -1] -= np.sign(b_value)
        assert_array_equal(kernels.gemm(a, b), a @ b, strict=True)


@pytest.mark.parametrize("bits", [(10, 15), (15, 10), (15, 15), (7, 15), (15, 7)], ids=str)
def test_operands_of_unlike_ranges_in_either_orientation(bits):
    a, b = filled(64, 1024, 64, np.int16(2 ** bits[0] - 1), np.int16(2 ** bits[1] - 1))
    for order in "CF":
        out = np.zeros((64, 64), np.int64, order)
        kernels.gemm(np.asarray(a, order=order), np.asarray(b, order=order), out=out)
        assert (out == 1024 * int(a[0, 0]) * int(b[0, 0])).all()


def test_one_large_value_anywhere_is_noticed():
    small = random_values(np.random.default_rng(0), (2, 2, 49, 49), np.int64, 3)
    for side in (0, 1):
        for place in ((0, 0, 0), (1, 48, 48), (1, 0, 48), (0, 48, 0), (1, 20, 33)):
            operands = small.copy()
            operands[side][place] = -(2**55) - 1
            a, b = operands
            for left, right in ((a, b), (a[0], b), (a, b[1]), (a.swapaxes(-1, -2), b[:, ::-1])):
                assert_array_equal(kernels.gemm(left, right), left @ right)


@pytest.mark.parametrize("prepare", [np.asarray, kernels.pack])
def test_zero_points_are_not_subtracted_in_bytes(prepare):
    def product(depth, **options):
        a, b = filled(1, depth, 1, np.uint8(0), np.int8(127))
        return kernels.qgemm(a, prepare(b), a_zero_point=255, b_zero_point=-128, **options).item()

    assert (product(1), product(33025)) == (-65025, -65025 * 33025)
    with pytest.raises(OverflowError):
        product(33026)
    assert product(33026, dtype=np.int64) == -65025 * 33026
    assert product(33026, scale=1.0) == np.float32(-65025 * 33026)


def requantized(sums, **options):
    nothing = np.zeros((1, 1), np.int8), np.zeros((1, len(sums)), np.int8)
    return kernels.qgemm(*nothing, bias=np.int32(sums), **options)[0].tolist()


@pytest.mark.parametrize("scale", [1.0, 1e10, np.inf])
def test_requantizing_saturates(scale):
    assert requantized([-300, 300], scale=scale, dtype=np.int8) == [-128, 127]
    assert requantized([-300, 300], scale=scale, dtype=np.uint8, out_zero_point=200) == [0, 255]


def test_requantizing_rounds_ties_to_even_before_the_zero_point():
    assert requantized([1, 3, 5, -1], scale=0.5, dtype=np.int8) == [0, 2, 2, 0]
    assert requantized([1, 3, 5, -1], scale=0.5, dtype=np.int8, out_zero_point=1) == [1, 3, 3, 1]


def test_the_bias_joins_the_sum_before_any_rounding():
    a, b = filled(1, 1025, 1, np.uint8(255), np.uint8(255))
    assert kernels.qgemm(a, b, bias=1 - 1025 * 65025, scale=1.0).item() == 1


@pytest.mark.parametrize("bias", [2**63 - 1, 2**64 - 1, -(2**63)])
def test_a_huge_bias_does_not_wrap_before_the_scale(bias):
    a, b = filled(1, 2, 1, np.int8(1), np.int8(1 if bias > 0 else -1))
    assert kernels.qgemm(a, b, bias=bias, scale=1.0).item() == float(bias)


def test_zero_points_of_a_stack_and_of_vectors():
    rng = np.random.default_rng(0)
    a, b = random_values(rng, (3, 5, 9), np.uint8), random_values(rng, (3, 9, 5), np.int8)
    points = {"a_zero_point": a[:, :, :1], "b_zero_point": b[:, :1]}
    for left, right in ((a, b), (a, b[0]), (a[0], b)):
        assert_array_equal(kernels.qgemm(left, right, **points), reference.qgemm(left, right, np.dtype("i4"), **points))
    wide_a, wide_b = a[0].astype(int), b[0].astype(int)
    assert_array_equal(
        kernels.qgemm(a[0], b[0, :, 0], a_zero_point=a[0, :, 0]), (wide_a - wide_a[:, :1]) @ wide_b[:, 0]
    )
    assert_array_equal(kernels.qgemm(a[0, 0], b[0], b_zero_point=b[0, 0]), wide_a[0] @ (wide_b - wide_b[0]))


@pytest.mark.parametrize("value", [2**27 - 1, 2**31 - 1, -(2**40) - 3])
@pytest.mark.parametrize("side", [5, 300])
def test_single_products_beyond_float64_are_exact(side, value):
    a = np.full((side, 1), value, np.int64)
    for b in a.T.copy(), kernels.pack(a.T):
        assert (kernels.gemm(a, b) == a * a).all()
        kernels.explain("gemm", a, b)
        assert (kernels.gemm(a, b) == a * a).all()
