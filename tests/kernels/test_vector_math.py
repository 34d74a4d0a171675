"""The `math` functions in a user's activation, against the C library's."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilejit import hwinfo, kernels
from tilejit.kernels.activation.vector_math import FUNCTIONS

pytestmark = pytest.mark.kernel
WIDE_FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def applied(function, x):
    """Adding to -0 keeps the sign of a zero."""
    zero = np.zeros((1, 0), x.dtype)
    return kernels.gemm(zero, np.zeros((0, len(x)), x.dtype), alpha=-1, residual=x, activation=function)[0]


def arguments(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    near_one = 1 + np.outer([-1, 1], 2.0 ** -np.linspace(1, info.nmant, 300)).ravel()
    whole_range = 2.0 ** np.linspace(info.minexp - info.nmant, info.maxexp - 0.01, 6001)
    spreads = [rng.uniform(0, top, 3000) for top in (1, 4, 30, 100, 800, 2e5)]
    magnitudes = np.concatenate([*spreads, near_one, whole_range, np.arange(3000) * np.pi / 2, [1, np.inf, np.nan]])
    return np.concatenate([magnitudes, -magnitudes]).astype(dtype)


def assert_close(result, expected, epsilons):
    info = np.finfo(result.dtype)
    with np.errstate(over="ignore"):
        rounded = expected.astype(result.dtype)
    is_plain = np.isfinite(rounded) & (expected != 0)
    assert_array_equal(result[~is_plain], rounded[~is_plain])
    assert_array_equal(np.signbit(result[expected == 0]), np.signbit(rounded[expected == 0]))
    error = abs(result[is_plain] - expected[is_plain]) / np.maximum(abs(expected[is_plain]), info.smallest_normal)
    assert error.max() <= epsilons * info.eps, error.max() / info.eps


@WIDE_FLOATS
@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.arguments == 1])
def test_functions_of_one_number(name, dtype):
    function, x = np.exp2 if name == "exp2" else getattr(math, name), arguments(dtype)
    scalar = numba.njit(lambda x: function(x))
    assert_close(applied(scalar, x), np.array([scalar(each) for each in x.tolist()]), 8 if name == "erfc" else 4)


@WIDE_FLOATS
@pytest.mark.parametrize("function", [math.pow, math.atan2, math.hypot])
def test_functions_of_two_numbers(function, dtype):
    x = arguments(dtype)
    others = np.array([0, -0.0, 1, -1, 2, 3, -3, 0.5, -0.5, 1.7, -31.3, 40, 1e30, 1e-30, np.inf, np.nan, -7], dtype)

    @numba.njit
    def other(x):
        return others[np.int64(min(abs(x), 1e6) * 977 + 5 * (x > 0) if x == x else 0) % len(others)]

    plain = numba.njit(lambda x, y: function(x, y))
    for activation, order in (lambda x: function(x, other(x)), 1), (lambda x: function(other(x), x), -1):
        expected = np.array([plain(*(float(each), float(other(each)))[::order]) for each in x])
        assert_close(applied(numba.njit(activation), x), expected, 4)


@WIDE_FLOATS
def test_results_that_the_type_holds_are_exact(dtype):
    tens = np.array([10**power for power in range(11 if dtype is np.float32 else 23)], dtype)
    counts, three = np.arange(1, 200, dtype=dtype), dtype(3)
    assert_array_equal(applied(numba.njit(lambda x: math.pow(x, three)), counts), counts * counts * counts)
    assert_array_equal(applied(numba.njit(lambda x: math.pow(x, three / 2)), counts * counts), counts * counts * counts)
    assert_array_equal(applied(numba.njit(lambda x: math.pow(three, x)), counts[:15]), 3 ** np.arange(1, 16))
    assert_array_equal(applied(numba.njit(lambda x: math.log10(x)), tens), range(len(tens)))
    assert_array_equal(applied(numba.njit(lambda x: np.log2(x)), (2.0 ** np.arange(99)).astype(dtype)), range(99))


def test_a_float64_power_keeps_the_digits_that_a_float32_result_needs():
    x, counts = abs(arguments(np.float32)), np.arange(1, 200, dtype=np.float32)
    with np.errstate(all="ignore"):
        expected = np.where(x > 2, 3 * x.astype(float) ** 1.7, x.astype(float) ** -0.3)
    assert_close(applied(numba.njit(lambda x: 3 * x**1.7 if x > 2 else x**-0.3), x), expected, 0.51)
    assert_array_equal(applied(numba.njit(lambda x: x**1.5), counts * counts), counts * counts * counts)
    assert_array_equal(applied(numba.njit(lambda x: math.floor(x**1.5)), counts * counts), counts * counts * counts)
    assert_array_equal(applied(numba.njit(lambda x: 3.0**x - round(3.0**x)), counts[:30]), 0)


@pytest.mark.skipif(not hwinfo.target_features().fma, reason="reads x86's names for registers")
def test_branches_divisions_and_calls_are_vectorised():
    @numba.njit
    def mixed(x):
        return math.log1p(x) / x if x > 0 else math.tanh(x) + 0.5 * math.exp(x)

    a = np.ones((64, 64), np.float32)
    assembly = kernels.explain("gemm", a, a, activation=mixed).assembly(whole=True)
    assert "vdivps" in assembly and "log1pf" not in assembly and "$tilejit." not in assembly


def test_functions_that_cannot_be_vectorised_run_in_silence(capfd):
    @numba.njit
    def halved(x):
        while x > 1:
            x /= 2
        return math.exp(x)

    x = np.linspace(1, 50, 300, dtype=np.float32)
    for function in halved, numba.njit(lambda x: math.lgamma(x) + math.exp(-x)):
        np.testing.assert_allclose(applied(function, x), [function(each) for each in x], 1e-6)
    assert capfd.readouterr().err == ""
