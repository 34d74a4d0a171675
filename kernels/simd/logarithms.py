"""Logarithms and powers, for float32 and float64 vectors. All but `log` need a fused multiply-add."""

import math
from fractions import Fraction

from ..dtypes import F32, F64
from .convert import convert
from .elementary import LOG_2_HIGH, LOG_2_LOW, exp, polynomial, short_series
from .value import Value

_LOG_2 = Fraction("0.69314718055994530941723212145818")
_LOG10_2 = Fraction("0.30102999566398119521373889472449")
GREATEST_EXPONENT = 32  # of `power`, which loses accuracy in proportion to it


def _split(x: Value) -> tuple[Value, Value]:
    """`n` and `f` with x = 2 ** n * (1 + f). An infinite `n` or a NaN carries the logarithm's limits."""
    n, m = x.code.isa.split_exponent(x)
    return n, m - 1


def _series(s: Value) -> Value:
    """log((1 + s) / (1 - s)) / s - 2, where |s| <= 1 / 5."""
    return s * s * short_series(s * s, lambda k: 2 / (2 * k + 3), 0.04, (3, 8))


def _high_and_low(constant: Fraction) -> tuple[float, float]:
    """Both positive, so that infinity times each is of one sign. Multiples of the first are exact."""
    high = math.floor(constant * 4096) / 4096
    return high, float(constant - Fraction(high))


def _log_near_one(f: Value, addend: Value | float) -> Value:
    s = f / (f + 2)
    return f + f.code.isa.multiply_add(s, _series(s) - f, addend)


def log(x: Value, addend: Value | None = None) -> Value:
    """A small `addend` joins the sum before its last roundings."""
    fused, (n, f), (high, low) = x.code.isa.multiply_add, _split(x), _high_and_low(_LOG_2)
    return fused(n, high, _log_near_one(f, n * low if addend is None else fused(n, low, addend)))


def log2(x: Value) -> Value:
    n, f = _split(x)
    return x.code.isa.multiply_add(_log_near_one(f, -0.0), 1 / math.log(2), n)


def log10(x: Value) -> Value:
    """Exact at powers of ten, as programs that count digits expect."""
    fused, (n, f), (high, low) = x.code.isa.multiply_add, _split(x), _high_and_low(_LOG10_2)
    return fused(n, high, fused(_log_near_one(f, -0.0), 1 / math.log(10), n * low))


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected by what the rounding lost."""
    near = x + 1
    lost = (x - (near - 1)) / near
    return log(near, lost.equals(lost).select(lost, 0)).apply("copysign", x)


def _two_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The rounded sum, and its error. `large` must be zero or the larger in magnitude."""
    total = large + small
    return total, small - (total - large)


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm as the sum of two numbers, with several bits to spare."""
    fused, (n, f) = x.code.isa.multiply_add, _split(x)
    s = f / (f + 2)
    twice_error = fused(-s, f, f - (s + s)) * (1 - s)
    high, low = _two_sum(n * LOG_2_HIGH, s + s)
    high, lower = _two_sum(high, fused(s, _series(s), fused(n, LOG_2_LOW, twice_error)))
    return high, low + lower


def _long_exp(high: Value, low: Value) -> Value:
    """Of a sum of two float64, so closely that a result which float64 holds comes out exactly."""
    isa, within = high.code.isa, high.at_least(-760).at_most(760)
    n = isa.round(within * (1 / math.log(2)))
    coarse = isa.multiply_add(n, -LOG_2_HIGH, within)
    fine = isa.multiply_add(n, -LOG_2_LOW, within.equals(high).select(low, 0))
    r = coarse + fine
    error = (coarse - (r - (r - coarse))) + (fine - (r - coarse))
    one_plus_r, lost = _two_sum(r.like(1), r)
    series = polynomial(r, [1 / math.factorial(power) for power in range(2, 15)])
    rest = isa.multiply_add(r * r, series, isa.multiply_add(error, one_plus_r, lost))
    return isa.times_power_of_two(one_plus_r + rest, n)


def power(x: Value, y: Value, *, is_rough: bool = False) -> Value:
    """`x ** y` for finite x, where |y| <= GREATEST_EXPONENT. If x is zero, y must be positive.

    A float64 that `is_rough` may be wrong in its last three digits.
    """
    isa = x.code.isa
    if x.element == F32 or is_rough:
        magnitude = convert(exp(convert(y, F64) * log(convert(abs(x), F64))), x.element)
    else:
        high, low = _long_log(abs(x))
        product = y * high
        magnitude = _long_exp(product, isa.multiply_add(y, low, isa.multiply_add(y, high, -product)))
        magnitude = x.equals(0).select(0, magnitude)
    is_whole, is_even = isa.round(y).equals(y), isa.round(y * 0.5).equals(y * 0.5)
    signed = (is_whole & ~is_even).select(magnitude.apply("copysign", x), magnitude)
    return ((x < 0) & ~is_whole).select(math.nan, signed)
