"""The exponential and its relatives, for float32 and float64 vectors. Each keeps NaN."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ..runtime.elements import F32, Element
from .value import Value

_LOG_2_HIGH = 0.693359375  # few bits, so that its multiples are exact
_LOG_2_LOW = -2.1219444005469057e-4
_TAIL_KNEE = 4.0


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.code.isa.multiply_add(total, x, coefficient)
    return total


def _split_exponential(x: Value) -> tuple[Value, Value]:
    """`n` and `p` with exp(x) = 2 ** n * (1 + p)."""
    isa, is_single = x.code.isa, x.element == F32
    limit = 110 if is_single else 760  # beyond this the result is zero or infinite anyway
    x = x.at_least(-limit).at_most(limit)
    n = isa.round(x * (1 / math.log(2)))
    r = isa.multiply_add(n, -_LOG_2_LOW, isa.multiply_add(n, -_LOG_2_HIGH, x))
    series = [1 / math.factorial(power) for power in range(1, 8 if is_single else 14)]
    return n, polynomial(r, series) * r


def exp(x: Value) -> Value:
    n, p = _split_exponential(x)
    return x.code.isa.times_power_of_two(p + 1, n)


def expm1(x: Value) -> Value:
    """exp(x) - 1 for x <= 0, accurate near zero."""
    n, p = _split_exponential(x)
    power = x.code.isa.times_power_of_two(x.like(1), n)
    return x.code.isa.multiply_add(power, p, power - 1)


@cache
def _tail_fit(element: Element) -> tuple[float, list[float]]:
    """The range to cover, and a polynomial in u = (a - knee) / (a + knee) for (a + knee) * Q(a) * exp(a * a / 2)."""
    reach, degree = (15.0, 9) if element == F32 else (37.0, 24)
    top = (reach - _TAIL_KNEE) / (reach + _TAIL_KNEE)
    nodes = (np.cos(np.linspace(0, np.pi, 400)) + 1) / 2 * (top + 1) - 1
    z = (_TAIL_KNEE * (1 + nodes) / (1 - nodes) / math.sqrt(2)).astype(np.float32).astype(float)  # exact squares
    a = z * math.sqrt(2)
    values = (a + _TAIL_KNEE) * [math.erfc(point) * math.exp(point * point) / 2 for point in z]
    fit = np.polynomial.Chebyshev.fit((a - _TAIL_KNEE) / (a + _TAIL_KNEE), values, degree)
    return reach, [float(term) for term in fit.convert(kind=np.polynomial.Polynomial).coef]


def normal_tail(a: Value) -> Value:
    """Q(a), the chance that a standard normal variable exceeds `a`, for a >= 0."""
    reach, coefficients = _tail_fit(a.element)
    within = a.at_most(reach)
    inverse = 1 / (within + _TAIL_KNEE)
    return polynomial((within - _TAIL_KNEE) * inverse, coefficients) * inverse * exp(a * a * -0.5)
