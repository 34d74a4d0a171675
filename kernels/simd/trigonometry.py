"""The circular functions and their inverses, for float32 and float64 vectors. They need a fused multiply-add."""

import math
from fractions import Fraction

from ..dtypes import F32, integer
from .elementary import short_series
from .value import Value

GREATEST_ANGLE = 1e5
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529")


def _sine_and_cosine(x: Value) -> tuple[Value, Value, Value]:
    """Of what is left after some quarter turns, and their number. For |x| <= GREATEST_ANGLE."""
    isa, rest = x.code.isa, _HALF_PI
    turns, r = isa.round(x * (2 / math.pi)), x
    for _ in range(3):  # each part of pi has the type's full precision
        part = float(x.element.dtype.type(float(rest)))
        r, rest = isa.multiply_add(turns, -part, r), rest - Fraction(part)
    sine = short_series(r * r, lambda k: -((-1) ** k) / math.factorial(2 * k + 3), 0.63, (3, 6))
    fall = short_series(r * r, lambda k: -((-1) ** k) / math.factorial(2 * k + 2), 0.63, (4, 7))
    cosine = isa.multiply_add(r * r, fall, 1)
    count = (turns + 1.5 * 2.0 ** (23 if x.element == F32 else 52)).view(integer(x.element.size))
    return x.equals(0).select(x, isa.multiply_add(r * r * r, sine, r)), cosine, count


def _turned(sine: Value, cosine: Value, turns: Value) -> Value:
    magnitude = (turns & 1).differs(0).select(cosine, sine)
    return (turns & 2).differs(0).select(-magnitude, magnitude)


def sin(x: Value) -> Value:
    return _turned(*_sine_and_cosine(x))


def cos(x: Value) -> Value:
    sine, cosine, turns = _sine_and_cosine(x)
    return _turned(sine, cosine, turns + 1)


def tan(x: Value) -> Value:
    sine, cosine, turns = _sine_and_cosine(x)
    is_odd = (turns & 1).differs(0)
    return is_odd.select(-cosine, sine) / is_odd.select(sine, cosine)


def _first_quadrant(rise: Value, run: Value) -> Value:
    is_steep, is_flat = rise * math.tan(math.pi / 8) > run, rise <= run * math.tan(math.pi / 8)
    # The tangent of the angle from the nearest axis or diagonal.
    t = is_flat.select(rise, is_steep.select(-run, rise - run)) / is_flat.select(run, is_steep.select(rise, rise + run))
    series = short_series(t * t, lambda k: -((-1) ** k) / (2 * k + 3), 0.172, (4, 11))
    nearest = is_flat.select(0, is_steep.select(t.like(math.pi / 2), math.pi / 4))
    return nearest + t.code.isa.multiply_add(t * t * t, series, t)


def atan(x: Value) -> Value:
    return _first_quadrant(abs(x), x.like(1)).apply("copysign", x)


def atan2(y: Value, x: Value) -> Value:
    """Where the sum of their magnitudes is finite and not zero."""
    angle = _first_quadrant(abs(y), abs(x))
    return (x < 0).select(math.pi - angle, angle).apply("copysign", y)


def _small_arcsine(x: Value) -> tuple[Value, Value]:
    """Whether |x| < 1 / 2, and then asin(|x|). Otherwise it is half of acos(|x|)."""
    is_small = abs(x) < 0.5
    square = is_small.select(x * x, 0.5 - abs(x) * 0.5)
    sine = is_small.select(abs(x), square.apply("sqrt"))
    series = short_series(square, lambda k: math.comb(2 * k + 2, k + 1) / (4 ** (k + 1) * (2 * k + 3)), 0.25, (5, 12))
    return is_small, x.code.isa.multiply_add(sine * square, series, sine)


def asin(x: Value) -> Value:
    is_small, angle = _small_arcsine(x)
    return is_small.select(angle, x.code.isa.multiply_add(angle, -2, math.pi / 2)).apply("copysign", x)


def acos(x: Value) -> Value:
    is_small, angle = _small_arcsine(x)
    signed = angle.apply("copysign", x)
    return is_small.select(math.pi / 2 - signed, (x < 0).select(x.like(math.pi), 0) + (signed + signed))
