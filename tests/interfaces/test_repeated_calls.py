"""A short product's second call is served by the plan cache, which must notice whatever has changed since the first."""

import numpy as np
import pytest

from tilejit import kernels
from tilejit.kernels.jit.callbacks import invalidate_plans
from tilejit.kernels.matmul import plan_cache

pytestmark = pytest.mark.kernel

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def empty_table():
    invalidate_plans()


def whole_numbers(*shape):
    return RANDOM.integers(-9, 10, shape).astype(np.float32)


def test_other_values_strides_and_overlaps():
    a, b, out = whole_numbers(3, 6, 6)
    window = whole_numbers(6, 9)[:, :6]
    for left, right, target in [(a, b, out), (b, a, out), (window, b, out), (a, b, a), (a, b, b), (b, a, out)]:
        expected = left @ right
        np.testing.assert_array_equal(kernels.gemm(left, right, out=target), expected)


def test_other_numbers_and_packed_matrices():
    for alpha in (2.0, 3.0, 4.0):
        a, b = whole_numbers(2, 6, 6)
        np.testing.assert_array_equal(kernels.gemm(a, kernels.pack(b), alpha=alpha), alpha * a @ b)


def test_a_gram_matrix_has_a_plan_of_its_own():
    a, b = whole_numbers(2, 6, 6)
    for right in (b, a, b, a):
        np.testing.assert_array_equal(kernels.gemm(a, right.T), a @ right.T)
    assert np.count_nonzero(plan_cache._table().places) == 2
