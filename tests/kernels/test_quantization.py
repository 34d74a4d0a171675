"""`quantize` on rows with outliers, and on finite values at the ends of their types' ranges."""

import pickle

import numpy as np
import pytest
from harness import reference
from harness.plans import variants_for_codes
from numpy.testing import assert_array_equal

from tilejit import kernels

pytestmark = pytest.mark.kernel

FORMATS = [(8, None), (8, 32), (4, 32)]
ORDINARY_ERROR = 0.011  # of rounding normally distributed rows to 256 levels


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def row_errors(result, exact):
    unit = abs(exact).max(axis=1, keepdims=True)
    return np.linalg.norm((result - exact) / unit, axis=1) / np.linalg.norm(exact / unit, axis=1)


def with_outliers(rows, depth, dtype=np.float32):
    """Row `r` has `r` outliers at places of its own, of very different sizes. Also gives the rest."""
    random, rest = np.random.default_rng(0), normal(rows, depth, dtype=dtype)
    a = rest.copy()
    for row in range(rows):
        places = random.choice(depth, row, replace=False)
        a[row, places], rest[row, places] = random.choice([-6e4, -900, -40, 40, 900, 6e4], row), 0
    return a, rest


def check_outliers_are_exact(a, rest, packed, **options):
    """The error must be what the other values alone would leave."""
    weights = packed.unpack()
    result = kernels.gemm(a, packed, **options)
    reference.check_gemm(result, a, weights, slack=reference.quantization_slack(rest, weights))
    return result


@pytest.mark.parametrize(("bits", "block"), FORMATS)
def test_outliers_cost_no_accuracy_and_stay_in_their_row(bits, block):
    (a, rest), packed = with_outliers(12, 2101), kernels.quantize(normal(2101, 64), bits, block)
    whole = check_outliers_are_exact(a, rest, packed)
    reference.assert_same(kernels.gemm(a[::-1], packed), whole[::-1])
    reference.assert_same(kernels.gemm(a[7], packed), whole[7])


@pytest.mark.parametrize("dtype", ["float16", ">f4", "float64"])
def test_outliers_in_strided_rows_of_other_types(dtype):
    a, rest = with_outliers(4, 301, dtype)
    check_outliers_are_exact(np.asfortranarray(a), rest, kernels.quantize(normal(301, 16)))


@pytest.mark.parametrize("bits", [8, 4])
def test_outliers_on_every_instruction_set_here(bits):
    (a, rest), packed = with_outliers(6, 301), kernels.quantize(normal(301, 64), bits)
    for variant in variants_for_codes():
        check_outliers_are_exact(a[-1:], rest[-1:], packed, variant=variant)


def test_a_huge_value_that_meets_zero_weights_changes_nothing():
    a, b = normal(6, 512), normal(512, 64)
    a[:, 77], b[77] = 0, 0
    packed = kernels.quantize(b)
    expected = a @ packed
    a[:, 77] = [1e3, -1e3, 1e6, -1e9, 1e15, 3e38]
    assert_array_equal(a @ packed, expected)


def test_rows_with_more_outliers_than_can_be_listed():
    random = np.random.default_rng(0)
    a = (random.choice([-1, 1], (12, 512)) * 10 ** random.uniform(-15, 15, (12, 512))).astype(np.float32)
    packed = kernels.quantize(normal(512, 64))
    assert row_errors(a @ packed, a.astype(float) @ packed.unpack()).max() < 1e-3


def test_threads_do_not_change_the_bits():
    a, packed = np.tile(with_outliers(12, 2101)[0], (20, 1)), kernels.quantize(normal(2101, 640))
    reference.assert_same(kernels.gemm(a, packed, threads=2), kernels.gemm(a, packed, threads=1))


def test_many_shallow_rows_against_a_deep_block_fit_the_scratch_memory():
    a, packed = np.ones((12000, 3), np.float32), kernels.quantize(np.ones((3, 4200), np.float32), block=2048)
    result = kernels.gemm(a, packed, dtype=np.float16, threads=1).view(np.uint16)
    assert result.min() == result.max() == np.float16(3).view(np.uint16)


@pytest.mark.parametrize(
    ("dtype", "sizes", "weight"),
    [
        ("float32", [1e-41, 1e-38, 1e-30, 1e-19, 1e-18, 1], 1e20),
        ("float32", [1, 1e28, 1e30, 1e33, 1e35, 3e36], 1e-20),
        ("float64", [1e-310, 1e-200, 1e-40, 1e39, 1e200, 1e304], 1),
    ],
)
def test_rows_of_any_magnitude(dtype, sizes, weight):
    packed = kernels.quantize(normal(512, 64) * np.float32(weight))
    for outlier in (0, 100):
        rows = normal(6, 512, dtype=float)
        rows[:, 5] = outlier
        a = (rows * np.array(sizes)[:, None]).astype(dtype)
        assert row_errors(a @ packed, a.astype(float) @ packed.unpack()).max() < ORDINARY_ERROR


def test_rows_that_span_all_of_float32():
    a = np.finfo(np.float32).max * np.sign(normal(6, 512))
    packed = kernels.quantize(normal(512, 64) * np.float32(1e-10))
    assert row_errors(a @ packed, a.astype(float) @ packed.unpack()).max() < ORDINARY_ERROR


@pytest.mark.parametrize(("bits", "block"), FORMATS)
def test_tiny_weights_keep_their_precision(bits, block):
    b = (normal(512, 64, dtype=float) * np.logspace(-44, -33, 64)).astype(np.float32)
    packed = kernels.quantize(b, bits, block)
    weights = packed.unpack().astype(float)
    assert (abs(weights - b) <= abs(b).max(axis=0).astype(float) * 1.001 / (2**bits - 2) + 2.0**-145).all()
    assert_array_equal(pickle.loads(pickle.dumps(packed)).unpack(), weights)
    a = normal(6, 512) * np.float32(1e30)
    reference.check_gemm(a @ packed, a, packed.unpack(), slack=reference.quantization_slack(a, weights))


@pytest.mark.parametrize(("bits", "block"), FORMATS)
def test_the_largest_float16_weights_stay_finite(bits, block):
    b = np.random.default_rng(0).uniform(-65504, 65504, (64, 300)).astype(np.float16)
    b[0], b[1] = 65504, -65504
    errors = kernels.quantize(b, bits, block).unpack().astype(float) - b
    assert abs(errors).max() <= 65504 / (2**bits - 2) + 16  # unpacking rounds to float16


@pytest.mark.parametrize(("size", "message"), [(1e-50, "below 2"), (1e40, "beyond 2")])
def test_float64_weights_that_a_float32_scale_cannot_reach_are_refused(size, message):
    with pytest.raises(ValueError, match=message):
        kernels.quantize(normal(40, 3, dtype=float) * [1, size, 0])
