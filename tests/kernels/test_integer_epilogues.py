"""The rule for integer epilogues in docs/gemm.md, against Python's unbounded integers at the ends of every type."""

import random

import numpy as np
import pytest
from numba import njit

from tilejit import kernels
from tilejit.kernels import Clamp, PReLU

pytestmark = pytest.mark.kernel

TYPES = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"]


def limits(dtype):
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def unbounded(x):
    return np.asarray(x).astype(object)


def wrapped(x, dtype):
    low, high = limits(dtype)
    return (x - low) % (high - low + 1) + low


def activated(x, activation):
    if isinstance(activation, Clamp):
        return np.minimum(np.maximum(x, unbounded(activation.low)), unbounded(activation.high))
    if isinstance(activation, PReLU):
        return np.where(x < 0, x * unbounded(activation.slope), x)
    return np.maximum(x, 0) if activation else x


def by_the_rule(a, b, *, dtype=None, out=None, activation=None, a_zero_point=0, b_zero_point=0, **terms):
    """The result's type, and its values or OverflowError."""
    is_small, is_named = max(a.itemsize, b.itemsize) <= 2, dtype is not None or out is not None
    default = np.dtype("i4" if a.itemsize == b.itemsize == 1 else "i8") if is_small else np.result_type(a, b)
    result = np.dtype(dtype if dtype is not None else default if out is None else out.dtype)
    low, high = limits(result)
    terms = {name: unbounded(term) for name, term in terms.items()}

    x = (unbounded(a) - a_zero_point) @ (unbounded(b) - b_zero_point)
    if not is_small:
        is_signed = "i" in (a.dtype.kind, b.dtype.kind)
        sum_type = np.dtype(f"{'i' if is_signed else 'u'}{max(default.itemsize, result.itemsize)}")
        x = wrapped(x, sum_type)
    x = terms.get("alpha", 1) * x + terms.get("bias", 0) + terms.get("residual", 0)
    x = x + terms["beta"] * unbounded(out) if "beta" in terms else x
    if not is_small:
        x = np.where(is_signed or x >= 0, wrapped(x, sum_type), x)
    x = activated(x, activation)

    if is_small:
        fits = low <= x.min() and x.max() <= high
    else:
        held = [*terms.values(), unbounded(getattr(activation, "slope", 0))]
        fits = all(-(2 ** (8 * result.itemsize - 1)) <= term.min() and term.max() <= high for term in held)
        fits &= getattr(activation, "low", 0) <= high and getattr(activation, "high", 0) >= low
    return result, wrapped(x, result).tolist() if is_named or fits else OverflowError


def check(function, a, b, operand=None, **options):
    """Gives whether there was a result."""
    dtype, expected = by_the_rule(a, b, **options)
    if expected is OverflowError:
        with pytest.raises(OverflowError):
            function(a, b if operand is None else operand, **options)
        return False
    result = function(a, b if operand is None else operand, **options)
    assert (result.dtype, result.tolist()) == (dtype, expected), (a, b, options)
    return True


def values(rng, dtype, shape, extremes):
    """Small numbers, with a share of `extremes` from the ends of this type and the narrower ones."""
    low, high = limits(dtype)
    ends = [end + step for each in TYPES for end in limits(each) for step in (-1, 0, 1) if low <= end + step <= high]
    ends += [low, high] * 4

    def one():
        return rng.choice(ends) if rng.random() < extremes else rng.randint(max(low, -4), 4)

    return np.array([one() for _ in range(np.prod(shape, dtype=int))], dtype).reshape(shape)


# Shapes of a and b that get each form of product, with edges.
SHAPES = [((3, 2), (2, 19)), ((3, 70), (70, 2)), ((5, 2, 2), (5, 2, 2)), ((9, 3), (3, 5))]


def check_a_random_kind(seed, a_type, dtype):
    """One set of types and steps, so one set of kernels, on values from tame to wild."""
    rng = random.Random(seed)
    b_type = rng.choice([a_type] * 10 + [each for each in TYPES if dtype or np.result_type(a_type, each).kind != "f"])
    a_shape, b_shape = rng.choice(SHAPES)
    shape, order = (*a_shape[:-1], b_shape[-1]), rng.choice("CCF")
    kinds = {"alpha": (), "bias": rng.choice([(), shape[-1:]]), "residual": shape} | ({"beta": ()} if dtype else {})
    kinds = {name: (rng.choice(TYPES), kind) for name, kind in kinds.items() if rng.random() < 0.5}
    activation, parameter_type = rng.choice([None, "relu", PReLU, Clamp]), rng.choice(TYPES)
    results = 0
    for extremes in (0, 0.02, 0.1, 0.5, 1) * 3:
        options = {name: values(rng, *kind, extremes) for name, kind in kinds.items()}
        options = {name: term if term.ndim else int(term) for name, term in options.items()}
        options["activation"] = activation
        if activation is PReLU:
            options["activation"] = PReLU(values(rng, parameter_type, shape[-1:], extremes))
        elif activation is Clamp:
            bounds = (int(values(rng, each, (), 0.7)) for each in (np.int64, parameter_type))
            options["activation"] = Clamp(*sorted(bounds))
        if dtype:
            options["out"] = values(rng, dtype, shape, extremes).copy(order)
        a, b = values(rng, a_type, a_shape, extremes), values(rng, b_type, b_shape, extremes)
        results += check(kernels.gemm, a, b, **options)
    assert results


@pytest.mark.parametrize("a_type", TYPES, ids=str)
@pytest.mark.parametrize("dtype", [None, *TYPES], ids=str)
def test_random_steps_at_the_ends_of_every_type(a_type, dtype):
    check_a_random_kind(f"{a_type} {dtype}", a_type, dtype)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_the_activation_sees_a_negative_sum_whatever_the_result_holds(dtype):
    for operands in ("int8", "int32", "int64"):
        a, b = np.array([[-3]], operands), np.array([[1]], operands)
        assert kernels.gemm(a, b, activation="relu", dtype=dtype) == 0
    a, b = np.int8([[-3]]), np.int8([[1]])
    assert kernels.gemm(a, b, activation=Clamp(0, 255), dtype=dtype) == 0
    assert kernels.qgemm(a, b, activation="relu", dtype=dtype) == 0
    assert kernels.gemm(np.array([[2]], dtype), np.array([[1]], dtype), bias=-5, activation="relu") == 0


def test_wide_operands_wrap_as_numpy_does():
    a, b, bias = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 7, 7), np.int32)
    result = kernels.gemm(a, b, alpha=3, bias=bias, activation="relu")
    np.testing.assert_array_equal(result, np.maximum(3 * (a @ b) + bias, 0), strict=True)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"bias": 2**40}, "bias"),
        ({"residual": np.array([2**31])}, "residual"),
        ({"alpha": 2**32}, "alpha"),
        ({"activation": PReLU(-(2**31) - 1)}, "parameter"),
        ({"activation": Clamp(2**40, 2**41)}, "parameter"),
    ],
)
def test_an_operand_that_a_wrapping_default_cannot_hold_is_named(options, name):
    one = np.int32([[1]])
    with pytest.raises(OverflowError, match=f"{name} does not fit"):
        kernels.gemm(one, one, **options)


def test_only_the_last_value_has_to_fit():
    a, b = np.int16([[-(2**15), 3]]), np.int16([[2**15 - 1, 0], [0, 1]])
    assert kernels.gemm(a, b, alpha=2**61, activation="relu").tolist() == [[0, 3 * 2**61]]
    assert kernels.gemm(a, b, alpha=2**63 - 1, activation=Clamp(-5, 5)).tolist() == [[-5, 5]]


@pytest.mark.parametrize("dtype", [None, "int16", "uint32", "uint64"])
def test_zero_points_and_deep_sums(dtype):
    a, b = np.uint8([[0], [255]]).repeat(33100, axis=1), np.int8([[127, -128, 0]]).repeat(33100, axis=0)
    options = {"a_zero_point": 255, "b_zero_point": -128, "dtype": dtype, "bias": np.int64([7, -1, 2**31])}
    assert check(kernels.qgemm, a, b, kernels.pack(b), activation=Clamp(-9, 2**30), **options)
    assert check(kernels.qgemm, a, b, activation=PReLU(-1), **options) == bool(dtype)


def test_products_on_either_side_of_the_end_of_int64():
    b = np.int16([[1]])
    for x in (-(2**15), -3, -2, -1, 1, 2, 3, 2**15 - 1):
        for alpha in (sign * (2**63 // abs(x) + step) for sign in (-1, 1) for step in (-1, 0, 1)):
            check(kernels.gemm, np.int16([[x]]), b, alpha=max(alpha, -(2**63)))


def test_a_total_beyond_int64():
    long = np.broadcast_to(np.uint16(65535), (2**31 + 2**20,))
    with pytest.raises(OverflowError):
        kernels.gemm(long, long)


def test_python_integers_of_any_size_that_the_arithmetic_holds():
    one, big = np.uint64([[1]]), 2**63 + 5
    for options in ({"alpha": big}, {"bias": big}, {"activation": Clamp(big, big + 1)}):
        assert check(kernels.gemm, one, one, **options)
    assert check(kernels.gemm, one, one, beta=big, out=one.copy())
    assert Clamp(0, big).high == big

    one = np.float32([[1]])
    for huge in (2**63, 2**100, -(2**100)):
        assert kernels.gemm(one, one, alpha=huge) == kernels.gemm(0 * one, one, bias=huge) == float(huge)
        assert kernels.gemm(one, one, beta=huge, out=one.copy()) == float(huge)
        assert kernels.gemm(one, one, activation=Clamp(huge, huge)) == float(huge)
        assert kernels.gemm(-one, one, activation=PReLU(huge)) == kernels.prelu(-one, huge) == -float(huge)
    with pytest.raises(OverflowError, match="alpha"):
        kernels.gemm(one, one, alpha=10**400)
    with pytest.raises(TypeError, match=r"bias .* beyond 64 bits"):
        kernels.gemm([[1]], [[1]], bias=2**64)


def test_the_same_inside_njit():
    @njit
    def layer(a, b, alpha, beta, bias, low, high, out):
        return kernels.gemm(a, b, alpha=alpha, beta=beta, bias=bias, activation=Clamp(low, high), out=out)

    def call(a, b, alpha, beta, bias, activation, out):
        numbers = map(np.uint64, (activation.low, activation.high))
        return layer(a, b, np.uint64(alpha), np.uint64(beta), bias, *numbers, out)

    a, b = np.int8([[-3], [1], [127]]), np.int8([[1]])
    for alpha, beta in ((1, 0), (2**63 + 1, 2**64 - 1)):
        options = {"alpha": alpha, "beta": beta, "bias": -2, "activation": Clamp(0, 2**64 - 2)}
        assert check(call, a, b, out=np.uint64([[1], [0], [2]]), **options)
    with pytest.raises(ValueError, match="low <= high"):
        layer(a, b, *np.uint64([1, 0]), 0, *np.uint64([2**62 + 1, 2**62]), np.uint64([[0]] * 3))
