"""A short product's second call is served by the plan cache, which must notice whatever has changed since the first."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from tilejit import kernels
from tilejit.kernels.jit.callbacks import invalidate_plans
from tilejit.kernels.runtime import plan_cache

pytestmark = pytest.mark.kernel

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def empty_table():
    invalidate_plans()


def whole_numbers(*shape):
    return RANDOM.integers(-9, 10, shape).astype(np.float32)


def gemm(*operands, **options):
    """Only a hot shape's plan is cached, and `explain` makes it hot."""
    kernels.explain("gemm", *operands, **options)
    return kernels.gemm(*operands, **options)


def test_other_values_strides_and_overlaps():
    a, b, out = whole_numbers(3, 6, 6)
    window = whole_numbers(6, 9)[:, :6]
    for left, right, target in [(a, b, out), (b, a, out), (window, b, out), (a, b, a), (a, b, b), (b, a, out)]:
        expected = left @ right
        np.testing.assert_array_equal(gemm(left, right, out=target), expected)


def test_other_numbers_and_packed_matrices():
    for alpha in (2.0, 3.0, 4.0):
        a, b = whole_numbers(2, 6, 6)
        np.testing.assert_array_equal(gemm(a, kernels.pack(b), alpha=alpha), alpha * a @ b)


def test_a_gram_matrix_has_a_plan_of_its_own():
    a, b = whole_numbers(2, 6, 6)
    for right in (b, a, b, a):
        np.testing.assert_array_equal(gemm(a, right.T), a @ right.T)
    assert np.count_nonzero(plan_cache._table().hashes) == 2


def test_more_plans_than_places_evict_each_other_under_concurrent_readers():
    """One shape in many strides: each has a plan of its own, and all share one kernel."""
    memory, b = whole_numbers(6 * 3000), whole_numbers(6, 6)
    windows = [np.lib.stride_tricks.as_strided(memory, (6, 6), (4 * step, 4)) for step in range(7, 3000, 2)]
    gemm(windows[0], b)
    multiply = numba.njit(lambda a, b: kernels.gemm(a, b), nogil=True)

    def check_all(order):
        return all((multiply(a, b) == a @ b).all() for _ in range(4) for a in windows[::order])

    with ThreadPoolExecutor(2) as executor:
        assert all(executor.map(check_all, (1, -1)))
    before = list(plan_cache._table().hashes)
    assert check_all(1) and np.count_nonzero(before) > 800 and list(plan_cache._table().hashes) != before


def test_integers_that_outgrow_the_range_of_the_first_call():
    for largest in (3, 3, 100, 30_000, 3, 1 << 40, 100):
        a, b = RANDOM.integers(-largest, largest, (2, 32, 32))
        for _ in range(2):
            np.testing.assert_array_equal(gemm(a, b), a @ b)
    assert np.count_nonzero(plan_cache._table().hashes) == 1


def test_a_zero_point_that_leaves_its_range():
    a = RANDOM.integers(0, 256, (6, 6), np.uint8)
    kernels.explain("qgemm", a, a, a_zero_point=200)
    for zero in (200, 255, 7):
        np.testing.assert_array_equal(kernels.qgemm(a, a, a_zero_point=zero), (a.astype(int) - zero) @ a)
    with pytest.raises(ValueError, match="a_zero_point"):
        kernels.qgemm(a, a, a_zero_point=256)


def test_prelu_in_place_apart_and_overlapping():
    slope = whole_numbers(6)
    for source, target, axis in 2 * [(0, 0, 1), (0, 6, 1), (0, 1, 1), (1, 0, 1), (6, 0, 0), (0, 0, 0), (2, 2, 1)]:
        memory = whole_numbers(12, 6)
        x, out = memory[source : source + 6], memory[target : target + 6]
        expected = np.where(x < 0, x * (slope if axis else slope[:, None]), x)
        np.testing.assert_array_equal(kernels.prelu(x, slope, axis=axis, out=out), expected)
    assert np.count_nonzero(plan_cache._table().hashes) >= 2
