"""The fused activations' error bounds, users' functions, and `prelu`'s rules."""

import math

import numba
import numpy as np
import pytest
from harness import reference
from harness.arrays import ALL_TYPES, FLOATS, placed, random_values, take_result
from harness.processes import run
from numpy.testing import assert_array_equal

from tilejit import kernels
from tilejit.hwinfo import CpuFeatures

pytestmark = pytest.mark.kernel
WIDE_FLOATS = pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)


def applied(activation, x):
    return kernels.gemm(np.ones((1, 1), x.dtype), x[None], activation=activation)[0]


def relative_bound(name, x):
    """In units of the type's epsilon. In GELU's left tail, the rounding of the exponent's argument dominates."""
    tail = np.clip(x, -40, 0)
    return {"relu": 0, "gelu": 16 + tail**2, "gelu_tanh": 4 + 4 * abs(tail) + abs(tail) ** 3 / 5}.get(name, 4)


@WIDE_FLOATS
@pytest.mark.parametrize("name", [*reference.NAMED_ACTIVATIONS, "exp", "sqrt"])
def test_error_bounds(name, dtype):
    info = np.finfo(dtype)
    magnitudes = np.concatenate([np.linspace(0, 12, 20_001), np.linspace(12, 800, 4001), [info.max]])
    magnitudes = np.concatenate([magnitudes, 2.0 ** np.linspace(info.minexp - 9, info.maxexp - 1, 4001)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = reference.activated(x.astype(np.longdouble), name)
    slack = relative_bound(name, x.astype(float)) * info.eps * abs(expected) + float(info.smallest_normal) ** 0.95
    reference.assert_within(applied(name, x), expected, slack)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("activation", "low", "high"),
    [
        *((name, 0, np.inf) for name in ("relu", "gelu", "gelu_tanh", "silu")),
        ("sigmoid", 0, 1),
        ("tanh", -1, 1),
        ("exp", 0, np.inf),
        ("sqrt", np.nan, np.inf),
        (kernels.Clamp(-2, 6), -2, 6),
        (kernels.PReLU(0.5), -np.inf, np.inf),
    ],
    ids=str,
)
def test_nan_stays_and_infinities_give_the_limits(activation, low, high, dtype):
    result = applied(activation, np.array([np.nan, -np.nan, -np.inf, np.inf], dtype))
    assert_array_equal(result.astype(float), [np.nan, np.nan, low, high])


@numba.njit
def softplus(x):
    return math.log1p(math.exp(x))


@numba.njit
def sum_of_copies(x):
    return np.full(3, x).sum()


@numba.njit("float64(float64)")
def doubled(x):
    return 2 * x


@WIDE_FLOATS
def test_users_functions(dtype):
    x = np.linspace(-3, 3, 37, dtype=dtype)
    np.testing.assert_allclose(applied(softplus, x), np.log1p(np.exp(x)), rtol=8 * np.finfo(dtype).eps)
    assert_array_equal(applied(sum_of_copies, x), x + x + x)
    assert_array_equal(applied(doubled, x), 2 * x)
    assert_array_equal(applied(numba.njit(lambda x: x > 0), x), x > 0)


@numba.njit
def halved_until_small(x):
    return x if x < 1 else halved_until_small(x / 2)


@numba.njit
def by_way_of_python(x):
    with numba.objmode(y="float64"):
        y = float(round(x, 1))
    return y


def call_unusual_functions():
    x = np.array([0.25, 3, 40])
    assert applied(halved_until_small, x).tolist() == [0.25, 0.75, 0.625]
    assert applied(numba.njit(lambda x, factor=2: x * factor), x).tolist() == [0.5, 6, 80]
    assert applied(numba.njit(lambda x: 1), x).tolist() == [1, 1, 1]
    assert applied(by_way_of_python, x).tolist() == [0.2, 3, 40]
    for size in [48, 64] * 5:  # work that would be short, were it not for Python
        a = np.ones((size, size))
        assert (kernels.gemm(a, a, activation=by_way_of_python, threads=3) == size).all()


def test_users_functions_that_recurse_have_defaults_or_call_python():
    run(call_unusual_functions)


def test_two_functions_of_one_name_stay_apart():
    def adding(number):
        return numba.njit(lambda x: x + number)

    assert [applied(adding(number), np.zeros(1)).item() for number in (1, 2, 3)] == [1, 2, 3]


class OutOfRangeError(Exception):
    pass


@numba.njit
def fussy(x):
    if x > 1e6:
        raise OutOfRangeError("too large")
    return 1 / x


@pytest.mark.parametrize("size", [3, 301])
def test_an_exception_in_a_users_function_is_raised_in_the_caller(size):
    a = np.ones((size, size), np.float32)
    for value, error in ((1e9, OutOfRangeError), (0, ZeroDivisionError)):
        b = a.copy()
        b[:, -1] = value
        with pytest.raises(error):
            kernels.gemm(a, b, activation=fussy, threads=3)
    # The zeros that pad a tile are never shown to the function.
    assert (kernels.gemm(a, a, activation=fussy, threads=3) == np.float32(1 / size)).all()


def test_the_slopes_axis_is_never_guessed():
    x, slope = np.full((1, 3, 1, 3), -1.0), np.array([1.0, 2, 3])
    assert kernels.prelu(x, slope)[0, :, 0].tolist() == [[-1, -2, -3]] * 3
    assert kernels.prelu(x, slope, axis=1)[0, :, 0].T.tolist() == [[-1, -2, -3]] * 3
    with pytest.raises(ValueError, match="slope"):
        kernels.prelu(x[..., :2], slope)
    square, identity = -np.ones((3, 3)), np.eye(3)
    assert kernels.gemm(square, identity, activation=kernels.PReLU(slope)).tolist() == [[-1, -2, -3]] * 3
    assert kernels.gemm(square, identity, activation=kernels.PReLU(slope, 0)).T.tolist() == [[-1, -2, -3]] * 3


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("x", "slope", "expected"),
    [([np.inf, -np.inf], 0.5, [np.inf, -np.inf]), ([2, -2], np.inf, [2, -np.inf]), ([2, -2], np.nan, [2, np.nan])],
)
def test_prelu_selects_and_does_not_blend(dtype, x, slope, expected):
    x = np.array(x, dtype)
    assert_array_equal(kernels.prelu(x, slope).astype(float), expected)
    assert_array_equal(applied(kernels.PReLU(slope), x).astype(float), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_prelu_keeps_the_type_of_x_with_any_slope(dtype):
    rng = np.random.default_rng(0)
    x = random_values(rng, 19, dtype)
    for slope in (random_values(rng, 19, slope_type, 7) for slope_type in ALL_TYPES):
        reference.assert_same(kernels.prelu(x, slope), reference.prelu(x, slope))
    assert kernels.prelu(dtype.type(-2), 2) == -4


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(9000, 3, 1), (3001, 10, 1), (41, 28, 49), (9, 2047, 1), (5, 8, 255), (3, 5, 9001)])
def test_prelu_on_few_channels_first_or_last(shape, dtype):
    rng = np.random.default_rng(0)
    x, slope = placed(random_values(rng, shape, dtype)), placed(random_values(rng, shape[1], dtype))
    for threads in (1, 3):
        out = placed(np.zeros_like(x))
        kernels.prelu(x, slope, axis=1, out=out, threads=threads)
        reference.assert_same(take_result(out), reference.prelu(x, slope[:, None]))


@pytest.mark.parametrize(
    ("dtype", "isa", "expected"),
    [
        ("float32", "avx512", ("avx512f", 2, 16)),
        ("float32", "avx2", ("avx", 2, 16)),
        ("float32", "sse41", ("sse41", 2, 8)),
        ("float32", "sse2", ("sse2", 2, 8)),
        ("float32", "neon", ("neon", 2, 8)),
        ("float32", "portable", ("scalar", 2, 4)),
        ("float16", "avx2", ("f16c", 2, 16)),
        ("float16", "neon+fp16", ("neonfp16arith", 2, 16)),
        ("float16", "avx", ("scalar", 2, 4)),
        ("float64", "avx512", ("scalar", 2, 4)),
    ],
)
def test_prelu_config_follows_xnnpacks_ladder(dtype, isa, expected):
    config = kernels.prelu_config(dtype, CpuFeatures.from_isa(isa))
    assert (config.ukernel.isa, config.row_tile, config.channel_tile) == expected


def test_this_cpus_prelu_config_runs():
    assert kernels.prelu(np.float32([-2, 2]), 0.5, variant=kernels.prelu_config("float32").ukernel).tolist() == [-1, 2]


@pytest.mark.parametrize("store", [np.asarray, kernels.quantize])
def test_a_gate_multiplies_the_activated_result_and_may_be_out(store):
    x, w, up = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((7, 64), (64, 37), (7, 37)))
    w = store(w)
    expected = kernels.gemm(x, w, activation="silu") * up
    assert np.array_equal(kernels.gemm(x, w, activation="silu", gate=up, out=up), expected)
