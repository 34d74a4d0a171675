"""What each operation should give, from NumPy in higher precision, and how far a result may be from it."""

import math

import ml_dtypes
import numpy as np

from tilejit import kernels

from .arrays import BFLOAT16, is_float

NAMED_ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh")
_erfc = np.vectorize(math.erfc, otypes=[float])


def native(dtype):
    return dtype if dtype.isnative else dtype.newbyteorder()


def result_type(a, b):
    """The default type of a product of these types."""
    a, b = native(a), native(b)
    if is_float(a) or is_float(b) or a.kind == b.kind == "b" or max(a.itemsize, b.itemsize) > 2:
        return (np.ones(1, a) @ np.ones(1, b)).dtype
    return np.dtype(np.int32 if a.itemsize == b.itemsize == 1 else np.int64)


def _head(x):
    """The leading 16 bits, on one scale for all, so that sums of their products are exact in float64."""
    unit = 2.0 ** (math.frexp(abs(x).max(initial=0))[1] - 16)
    return np.rint(x / unit) * unit


def precise_product(a, b):
    """`a @ b` of finite float64 arrays, to about 64 bits."""
    a_head, b_head = _head(a), _head(b)
    return np.asarray(a_head @ b_head, np.longdouble) + (a_head @ (b - b_head) + (a - a_head) @ b)


def precise_complex_product(a, b):
    real = precise_product(a.real, b.real) - precise_product(a.imag, b.imag)
    return real + 1j * (precise_product(a.real, b.imag) + precise_product(a.imag, b.real))


def _normal_tail(x):
    """erfc(x / sqrt(2)) / 2, corrected for the quotient's rounding.

    erfc magnifies that by x ** 2, which is as much as the kernel may err. Windows and Apple have no wider float.
    """
    x = np.clip(x, -40, 40)
    head, factor = x.astype(np.float32).astype(float), float(np.float32(math.sqrt(0.5)))
    exact = head * factor
    rest = (x - head) * factor + x * ((0.5 - factor**2) / (math.sqrt(0.5) + factor))
    quotient = (exact + rest).astype(float)
    lost = exact - quotient + rest
    return _erfc(quotient) / 2 - lost * np.exp(-(quotient**2)) / math.sqrt(math.pi)


def activated(x, activation):
    if activation is None:
        return x
    if isinstance(activation, kernels.Clamp):
        return np.clip(x, activation.low, activation.high)
    if isinstance(activation, kernels.PReLU):
        return np.where(x < 0, x * np.asarray(activation.slope).astype(x.dtype), x)
    if not isinstance(activation, str):
        return activation.py_func(x)
    if activation == "relu":
        return np.maximum(x, 0)
    if activation in ("tanh", "exp", "sqrt"):
        return getattr(np, activation)(x)
    if activation == "gelu":
        gate = _normal_tail(-x)
    else:
        gate = 1 / (1 + np.exp(-(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3) if activation == "gelu_tanh" else x)))
    return gate if activation == "sigmoid" else np.where(x == -np.inf, 0, x * gate)


def assert_within(result, expected, slack=0):
    """`result` is `expected`, moved by at most `slack` and then rounded once. NaN matches only NaN."""
    result, expected = np.asarray(result), np.asarray(expected)
    assert result.shape == expected.shape, f"shape {result.shape}, not {expected.shape}"
    info, got = ml_dtypes.finfo(native(result.dtype)), result.astype(float)
    with np.errstate(all="ignore"):
        reach = abs(expected) + slack
        allowed = slack + reach * (float(info.eps) * 0.501) + float(info.smallest_subnormal)
        right = (abs(got - expected) <= allowed) & np.isfinite(expected)
        right |= (got == expected) | (np.isnan(got) & np.isnan(expected))
        right |= (reach > float(info.max)) & (got == np.sign(expected) * np.inf)
    _assert_all(right, got, expected)


def assert_same(result, expected):
    """Equal in type, shape and every value, the signs of zeros included. Any NaN matches any other."""
    result, expected = np.asarray(result), np.asarray(expected)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), (result.dtype, result.shape)
    if result.dtype.kind == "c":
        result, expected = (np.stack([x.real, x.imag]) for x in (result, expected))
    bits = f"u{result.itemsize}"
    with np.errstate(invalid="ignore"):
        right = (result.view(bits) == expected.view(bits)) | ((result != result) & (expected != expected))
    _assert_all(right, result, expected)


def _assert_all(right, result, expected):
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(f"{(~right).sum()} of {right.size} are wrong; at {at}, {result[at]} for {expected[at]}")


def _sizes(x):
    """The magnitude of each part, as a complex number."""
    return abs(np.real(x)) + 1j * abs(np.imag(x))


def _product_sizes(multiply, x, y):
    """For each part of a product, the sum of the magnitudes of its terms."""
    x, y = _sizes(x), _sizes(y)
    return multiply(x, y.conj()).real + 1j * multiply(x, y).imag


def _check_complex_gemm(result, a, b, alpha, beta, addends, gate):
    """Each part has a bound of its own. What depends on a NaN or an infinity need only have such a part."""
    is_double = any(x.dtype.char in "dD" or (x.itemsize >= 4 and not is_float(x.dtype)) for x in (a, b, result))
    operands = [np.asarray(x).astype(complex) for x in (a, b, gate, *addends)]
    a, b, gate, *addends = (np.where(np.isfinite(x), x, 0) for x in operands)
    bad_a, bad_b, *others = (~np.isfinite(x) * 1.0 for x in operands)
    is_spoiled = bad_a @ np.ones(b.shape) + np.ones(a.shape) @ bad_b + sum(others) > 0
    factors = [beta, *[1] * (len(addends) - 1)]
    expected = (alpha * precise_complex_product(a, b) + sum(map(np.multiply, factors, addends))) * gate
    sizes = _product_sizes(np.multiply, alpha, _product_sizes(np.matmul, a, b))
    sizes = sizes + sum(_product_sizes(np.multiply, *pair) for pair in zip(factors, addends, strict=True))
    slack = _product_sizes(np.multiply, sizes, gate) * 2.0 ** (-52 if is_double else -23) * (4 + a.shape[-1] ** 0.5 / 2)
    assert_same(~np.isfinite(result), is_spoiled)
    for part in (np.real, np.imag):
        assert_within(
            part(np.where(is_spoiled, np.zeros_like(result), result)), part(expected * ~is_spoiled), part(slack)
        )


def check_gemm(
    result, a, b, *, old_out=None, alpha=1, beta=0, bias=None, residual=None, activation=None, gate=None, slack=0
):
    """Integers must be exact, modulo their type. Floats may be off by a few roundings of the sum of magnitudes."""
    if result.dtype.kind == "c":
        addends = [old_out if beta else 0, *(x for x in (bias, residual) if x is not None)]
        return _check_complex_gemm(
            result, np.asarray(a), np.asarray(b), alpha, beta, addends, 1 if gate is None else gate
        )
    wide = np.dtype(float if is_float(result.dtype) else np.int64)
    is_double = any(x.itemsize == 8 or (x.itemsize == 4 and not is_float(x.dtype)) for x in (a, b, result))
    a, b = a.astype(wide), b.astype(wide)
    addends = [np.asarray(x).astype(wide) for x in (bias, residual) if x is not None]
    with np.errstate(all="ignore"):
        addends += [beta * old_out.astype(wide)] if beta else []
        if not is_float(wide):
            expected = activated(np.asarray(alpha * (a @ b) + sum(addends)), activation)
            return assert_same(result, np.asarray(expected).astype(result.dtype))
        finite_a, finite_b = (np.where(np.isfinite(x), x, 0) for x in (a, b))
        product = precise_product(finite_a, finite_b) if is_double else finite_a @ finite_b
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            plain = a.astype(np.longdouble) @ b.astype(np.longdouble)  # no BLAS, which may skip zeros
            product = np.where(np.isfinite(plain), product, plain)
        expected = activated(np.asarray(alpha * product + sum(addends)), activation)
        magnitude = abs(alpha) * (abs(finite_a) @ abs(finite_b)) + sum(np.nan_to_num(abs(x), posinf=0) for x in addends)
        epsilon = 2.0 ** (-52 if is_double else -23)
        slack = slack + epsilon * (4 + a.shape[-1] ** 0.5 / 2) * (magnitude + (activation is not None))
    if isinstance(activation, kernels.PReLU):
        slack = slack * np.maximum(abs(np.asarray(activation.slope).astype(float)), 1)
    if gate is not None:
        with np.errstate(all="ignore"):
            expected, slack = expected * gate.astype(float), slack * abs(gate.astype(float))
    return assert_within(result, expected, slack)


def quantization_slack(a, weights):
    """Each row of `a` is rounded to 256 levels that span its values and zero."""
    rows = np.asarray(a).astype(float)
    span = rows.max(axis=-1, initial=0) - rows.min(axis=-1, initial=0)
    return 0.51 / 255 * span[..., None] * abs(weights.astype(float)).sum(axis=0)


def qgemm(a, b, dtype, *, a_zero_point=0, b_zero_point=0, bias=0, scale=None, activation=None, out_zero_point=0):
    """Exact, for activations that need no approximation."""
    a_zero_point = np.asarray(a_zero_point, float)
    shifted = a - (a_zero_point[:, None] if a_zero_point.ndim == 1 else a_zero_point)
    sums = (shifted @ (b - np.asarray(b_zero_point, float))).astype(np.int64) + bias
    if scale is None and not is_float(dtype) and dtype.itemsize > 1:
        return activated(sums, activation).astype(dtype)
    with np.errstate(over="ignore"):
        values = activated(sums.astype(np.float32) * np.asarray(1 if scale is None else scale, np.float32), activation)
        if not is_float(dtype):
            values = np.clip(np.rint(values) + out_zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return values.astype(dtype)


def rounded_once(values, dtype):
    """`values.astype(dtype)`, but for ml_dtypes rounding float64 twice, by way of float32."""
    with np.errstate(all="ignore"):
        if dtype == BFLOAT16 and values.dtype == np.float64:
            unit = 2.0 ** (np.maximum(np.frexp(values)[1], -125) - 8)
            values = np.rint(values / unit) * unit
        return np.asarray(values).astype(dtype)


def prelu(x, slope):
    """Exact. A Python number takes x's type."""
    dtype = native(x.dtype)
    with np.errstate(all="ignore"):
        slope = rounded_once(np.array(slope, float), dtype) if type(slope) in (int, float) else slope
        product = x * np.reshape(slope, np.shape(slope) or (1,) * x.ndim)  # NumPy 1 ignores the type of a scalar
        return np.where(x < 0, rounded_once(np.asarray(product), dtype), x).astype(dtype)


def _standardized(x, eps, is_centred):
    """Rows are first scaled near one, so that `longdouble` need have no wider range than float64."""
    least = math.sqrt(eps) * 2.0**-500  # or `root_eps` would overflow
    exponent = np.frexp(np.where(np.isfinite(x), abs(x), 0).max(-1, keepdims=True, initial=least))[1]
    x = np.ldexp(x, -exponent)
    if is_centred:
        x = x - np.median(x, -1, keepdims=True)  # exact for a constant row, and near for one with an outlier
        x = x - x.mean(-1, keepdims=True)
    root_eps = np.ldexp(np.sqrt(np.longdouble(eps)), -exponent).clip(1e-300 if eps else 0)
    return x / np.hypot(np.sqrt(np.square(x).mean(-1, keepdims=True)), root_eps)


def check_normalization(name, result, x, weight=None, bias=None, eps=1e-5, axis=-1):
    """The slack is a few roundings in the working type, whatever the rows' length, offset and magnitude."""
    assert (result.shape, native(result.dtype)) == (x.shape, native(x.dtype))
    if not x.size:
        return
    info, x = np.finfo(np.float64 if x.itemsize == 8 else np.float32), x.astype(float).astype(np.longdouble)
    with np.errstate(all="ignore"):
        if name == "softmax":
            below = x - x.max(axis, keepdims=True)
            expected = np.exp(below) / np.exp(below).sum(axis, keepdims=True)
            size = expected * (1 - below.clip(-1000) / 8)  # the difference is rounded before its exponential is taken
        else:
            weight, bias = (
                np.asarray(given if given is not None else default).astype(float)
                for given, default in ((weight, 1), (bias, 0))
            )
            plain = _standardized(x, eps, name == "layer_norm")
            expected = plain * weight + bias
            size = (abs(plain) + (1 if name == "layer_norm" else info.smallest_normal)) * abs(weight) + abs(bias)
    assert_within(result, expected, 8 * info.eps * np.where(np.isfinite(size), size, 0) + info.smallest_subnormal)


def attention(q, k, v, mask=None, causal=False, scale=None):
    """The result in `longdouble`, and the size that its rounding errors go by. Hidden keys are never multiplied."""
    ndim = max(q.ndim, k.ndim, v.ndim)
    q, k, v = (x.astype(float).astype(np.longdouble)[(None,) * (3 - x.ndim)] for x in (q, k, v))
    k, v = (x.repeat(q.shape[-3] // max(x.shape[-3], 1), axis=-3) for x in (k, v))
    (queries, depth), keys = q.shape[-2:], k.shape[-2]
    scale = max(depth, 1) ** np.longdouble(-0.5) if scale is None else scale
    is_seen, added = np.tri(queries, keys, keys - queries if causal else keys, bool), 0
    if mask is not None:
        added = 0 if mask.dtype == bool else mask.astype(float)
        is_seen = is_seen & (mask if mask.dtype == bool else added != -np.inf)
    with np.errstate(all="ignore"):
        scores = np.where(is_seen, q @ k.swapaxes(-1, -2) * scale + added, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.finfo(float).max))
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
        finite = np.where(np.isfinite(v), v, 0)
        expected = weights @ finite
        for special in (np.nan, np.inf, -np.inf):
            is_special = np.isnan(v) if np.isnan(special) else v == special
            if is_special.any():
                expected = expected + np.where((scores != -np.inf) @ is_special, special, 0)
        reach = np.where(is_seen, abs(q) @ abs(k).swapaxes(-1, -2) * abs(scale) + abs(added), 0)
        reach = np.where(np.isfinite(reach), reach, 0).max(-1, keepdims=True, initial=0)
        size = np.nan_to_num(weights @ abs(finite) * (4 + reach))
    return (x.reshape(x.shape[x.ndim - ndim :]) for x in (expected, size))


def check_attention(result, q, k, v, **options):
    expected, size = attention(q, k, v, **options)
    epsilon = np.finfo(np.float64 if max(x.itemsize for x in (result, q, k, v)) == 8 else np.float32).eps
    assert_within(result, expected, 2 * epsilon * size)
