"""Rounding, special values, long sums and the floating-point mode."""

import contextlib
import ctypes
import platform

import numpy as np
import pytest
from harness import reference
from harness.arrays import BFLOAT16, FLOATS, random_values
from harness.processes import needs_linux
from numpy.testing import assert_array_equal

from tilejit import kernels
from tilejit.hwinfo.host import process_arch

pytestmark = pytest.mark.kernel
HALVES = pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)


def every_pattern(dtype):
    return np.arange(1 << 16).astype(np.uint16).view(dtype)


def through_gemm(values, dtype):
    """`values` times one, which loses only the sign of zero."""
    return kernels.gemm(np.ones((1, 1), np.float32), values[None], dtype=dtype)[0]


@HALVES
def test_every_bit_pattern_is_widened_exactly(dtype):
    values = every_pattern(dtype)
    with np.errstate(invalid="ignore"):
        expected = values.astype(np.float32)
    assert_array_equal(through_gemm(values, np.float32), expected)
    assert_array_equal(kernels.gemm(np.ones(1, np.float32), kernels.pack(values[None])), expected)


@HALVES
@pytest.mark.parametrize("source", FLOATS[:2], ids=str)
def test_every_tie_and_its_neighbours_are_narrowed_once(dtype, source):
    with np.errstate(all="ignore"):
        exact = every_pattern(dtype).astype(float)
        rising = np.unique(exact[np.isfinite(exact) & (exact >= 0)])
        ties = (rising + np.diff(rising, append=2 * rising[-1] - rising[-2]) / 2).astype(source)
        around = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, 0), [np.finfo(source).max]])
        values = np.concatenate([exact.astype(source), around, -around])
        expected = reference.rounded_once(values, dtype).astype(np.float32)
    assert_array_equal(through_gemm(values, dtype).astype(np.float32), expected)


@HALVES
def test_prelu_on_every_bit_pattern(dtype):
    for slope in (0.3, 1.5, -1, 0, 2.0**-9, np.inf, np.float32(0.3), np.float64(0.3)):
        reference.assert_same(kernels.prelu(every_pattern(dtype), slope), reference.prelu(every_pattern(dtype), slope))


def test_halves_are_summed_in_float32():
    assert kernels.gemm(np.float16([300, 300]), np.float16([300, -300])) == 0
    for dtype in FLOATS[2:]:
        for size in (1, 40):
            assert (kernels.gemm(np.ones((size, 4096), dtype), np.ones((4096, size), dtype), dtype=dtype) == 4096).all()
    assert kernels.gemm(np.ones(1024, BFLOAT16), np.ones(1024, BFLOAT16)) == 1024


def test_sums_are_as_wide_as_the_result():
    assert kernels.gemm(np.float32([2**30, 1]), np.float32([1, 1]), dtype=float) == 2**30 + 1
    assert kernels.gemm(np.float64([2**30 + 1, -(2**30)]), np.float64([1, 1]), dtype=np.float16) == 1


def test_subnormals_are_kept():
    assert through_gemm(np.float32([2.0**-127]), BFLOAT16).view(np.uint16).tolist() == [0x0040]
    assert kernels.gemm(np.array([2.0**-127], BFLOAT16), np.float32([2.0**100])) == 2.0**-27
    for dtype in FLOATS[:3]:
        least = np.finfo(dtype).smallest_subnormal
        assert (kernels.gemm(np.full((20, 30), least), np.ones((30, 20), dtype)) == 30 * least).all()
        assert kernels.prelu(np.array([-4 * least]), 0.5) == -2 * least


def test_bfloat16_subnormals_are_lost_only_in_a_hardware_dot_product():
    tiny, huge = np.array([2.0**-127], BFLOAT16), np.array([2.0**100], BFLOAT16)
    has_instruction = any(variant.arithmetic.group > 1 for variant in kernels.variants("gemm", BFLOAT16))
    assert kernels.gemm(tiny, huge) in ((2.0**-27, 0) if has_instruction else (2.0**-27,))
    assert kernels.gemm(tiny, huge, variant=kernels.variants("gemm", "float32")[0]) == 2.0**-27


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(3, 3, 3), (5, 67, 2), (19, 33, 37)], ids=str)
def test_nan_and_infinity_reach_only_what_depends_on_them(dtype, shape):
    rows, depth, columns = shape
    for special in (np.nan, np.inf):
        for at in (0, -1):
            a, b = np.ones((3, rows, depth), dtype), np.ones((3, depth, columns), dtype)
            a[1, at, at] = b[1, at, at] = special
            expected = np.full((3, rows, columns), depth, np.float32)
            expected[1, at] = expected[1, :, at] = special
            assert_array_equal(kernels.gemm(a, b), expected)
            assert_array_equal(kernels.gemm(a[1], kernels.pack(b[1])), expected[1])
    assert np.isnan(kernels.gemm(np.zeros_like(a), b)[1, :, -1]).all()


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("shape", [(64, 100, 64), (32, 3000, 64), (1, 10_000, 300), (16, 100_000, 16), (4, 10**6, 4)])
def test_no_worse_than_twice_numpys_error(dtype, shape):
    rng, (rows, depth, columns) = np.random.default_rng(0), shape
    for shift in (0, 0.5):  # sums that grow, and sums that cancel
        a, b = (rng.random(size, dtype) - dtype.type(shift) for size in ((rows, depth), (depth, columns)))
        exact = reference.precise_product(a.astype(float), b.astype(float))

        def error(result, exact=exact):
            return float(np.sqrt(np.mean((result - exact) ** 2) / np.mean(exact**2)) / np.finfo(dtype).eps)

        # An error of one rounding is as good as any, however lucky NumPy was.
        allowed = 2 * max(error(a @ b), 1)
        assert error(kernels.gemm(a, b)) <= allowed
        assert error(kernels.gemm(a, kernels.pack(b))) <= allowed


# Where glibc's fenv_t keeps the control word, and its bits for flushing subnormals and rounding toward zero.
_MODES = {"x86_64": (7, 0x8040 | 0x6000), "aarch64": (0, 1 << 24 | 3 << 22)}


@contextlib.contextmanager
def odd_float_mode():
    """Gives a function that says whether the mode is still in force."""
    libm, (index, bits) = ctypes.CDLL("libm.so.6"), _MODES[process_arch()]

    def current():
        state = (ctypes.c_uint32 * 8)()
        libm.fegetenv(state)
        return state

    before, odd = current(), current()
    odd[index] |= bits
    libm.fesetenv(odd)
    try:
        yield lambda: current()[index] & bits == bits
    finally:
        libm.fesetenv(before)


@needs_linux
@pytest.mark.skipif(process_arch() not in _MODES or platform.libc_ver()[0] != "glibc", reason="sets glibc's fenv_t")
@pytest.mark.parametrize("size", [3, 300])
def test_the_callers_float_mode_is_kept_and_changes_no_result(size):
    a = random_values(np.random.default_rng(0), (size, size), np.float32)
    tiny = a * np.float32(1e-40)

    def results():
        return [kernels.gemm(a, a, threads=3), kernels.gemm(tiny, a, threads=3), kernels.prelu(tiny, 0.3, threads=3)]

    expected = results()
    with odd_float_mode() as is_in_force:
        found = results()
        assert is_in_force()
    for one, other in zip(found, expected, strict=True):
        reference.assert_same(one, other)
    assert np.float32(1e-40) * np.float32(2) != 0
