"""The exponential and its relatives, for float32 and float64 vectors. Each keeps NaN."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from ..dtypes import F32, Element, integer
from ..jit.compiling import on_large_stack
from .value import Value

LOG_2_HIGH = 0.693359375  # few bits, so that its multiples are exact
LOG_2_LOW = -2.1219444005469057e-4
_TAIL_KNEE = 4.0


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.code.isa.multiply_add(total, x, coefficient)
    return total


def short_series(z: Value, term: Callable[[int], float], high: float, counts: tuple[int, int]) -> Value:
    """A power series for 0 <= z <= `high`, economised to so many terms in float32 and in float64."""
    terms = np.array([term(power) for power in range(32)], float)
    while len(terms) > counts[z.element != F32]:  # Chebyshev's polynomials are the smallest with a given last term
        ripple = _chebyshev(len(terms) - 1) / high ** np.arange(len(terms))
        terms = (terms - ripple * (terms[-1] / ripple[-1]))[:-1]
    return polynomial(z, terms.tolist())


@cache
def _chebyshev(degree: int) -> np.ndarray:
    return np.polynomial.Chebyshev.basis(degree, (0, 1)).convert(kind=np.polynomial.Polynomial).coef


def _fit(points: np.ndarray, values: np.ndarray, degree: int) -> list[float]:
    """Fits twice, the second time to what the first missed: LAPACK's own error is up to tens of epsilons."""
    fitted = np.polynomial.Polynomial([0])
    for _ in range(2):
        fit = partial(np.polynomial.Chebyshev.fit, points, values - fitted(points), degree)
        fitted += on_large_stack(fit).convert(kind=np.polynomial.Polynomial)  # LAPACK, like LLVM, overflows a small one
    return [float(term) for term in fitted.coef]


def _nodes(low: float, high: float) -> np.ndarray:
    """Chebyshev's, at which a least-squares fit is close to the best uniform one."""
    return low + (high - low) * (np.cos(np.linspace(0, np.pi, 400)) + 1) / 2


@cache
def _expm1_series(element: Element) -> list[float]:
    """A polynomial for (exp(r) - 1) / r, where |r| <= log(2) / 2."""
    if element != F32:
        return [1 / math.factorial(power) for power in range(1, 14)]
    r = _nodes(-0.35, 0.35)
    return _fit(r, np.expm1(r) / r, 5)


def _limit(x: Value) -> int:
    """Beyond this the exponential is zero or infinite anyway."""
    return 110 if x.element == F32 else 760


def _reduced(x: Value) -> tuple[Value, Value]:
    """`n` and `r` with x = n * log(2) + r."""
    isa, x = x.code.isa, x.at_least(-_limit(x))
    n = isa.round(x * (1 / math.log(2)))
    return n, isa.multiply_add(n, -LOG_2_LOW, isa.multiply_add(n, -LOG_2_HIGH, x))


def exp_of_negative(x: Value) -> Value:
    """exp(x) where x cannot be large."""
    n, r = _reduced(x)
    return x.code.isa.times_power_of_two(polynomial(r, [1, *_expm1_series(x.element)]), n)


def exp(x: Value) -> Value:
    return exp_of_negative(x.at_most(_limit(x)))


@cache
def _exp2_series(element: Element) -> list[float]:
    """A polynomial for 2 ** r, where |r| <= 1 / 2."""
    if element != F32:
        return [math.log(2) ** power / math.factorial(power) for power in range(14)]
    r = _nodes(-0.5, 0.5)
    fit = partial(np.linalg.lstsq, r[:, None] ** np.arange(1, 6) / 2 ** r[:, None], 1 - 2**-r, rcond=None)
    return [1, *on_large_stack(fit)[0].tolist()]


def exp2(x: Value) -> Value:
    x = x.at_least(-2 * _limit(x)).at_most(2 * _limit(x))
    n = x.code.isa.round(x)
    return x.code.isa.times_power_of_two(polynomial((x - n) * math.log(2), [1, *_expm1_series(x.element)]), n)


def exp_of_difference(x: Value, greater: Value, *, flushes: bool = False) -> Value:
    """exp(x - greater). The difference is already rounded, so this saves the steps of an exact reduction.

    If it `flushes`, results within 2 ** 16 of the subnormals are zero, since many CPUs multiply those very slowly.
    """
    isa, info, lift = x.code.isa, np.finfo(x.element.dtype), -16 if flushes else 64
    # The power of two is made 2 ** lift too large and the polynomial as much too small, to set where it underflows.
    bias = info.maxexp - 1 + lift
    difference = (x - greater).at_least(-bias * math.log(2))  # where the power's bits are all zero
    rounder = 1.5 * 2.0**info.nmant + bias
    biased = isa.multiply_add(difference, 1 / math.log(2), rounder)
    r = isa.multiply_add(difference, 1 / math.log(2), rounder - biased)
    power = (biased.view(integer(x.element.size)) << info.nmant).view(x.element)
    return polynomial(r, [term / 2**lift for term in _exp2_series(x.element)]) * power


def expm1(x: Value) -> Value:
    """exp(x) - 1, accurate near zero. x must be well short of overflow."""
    n, r = _reduced(x)
    power = x.code.isa.times_power_of_two(x.like(1), n)
    return x.code.isa.multiply_add(power, polynomial(r, _expm1_series(x.element)) * r, power - 1)


@cache
def _tail_fit(element: Element) -> list[float]:
    """A polynomial in u = (a - knee) / (a + knee) for (a + knee) * Q(a) * exp(a * a / 2)."""
    reach, degree = (13.5, 8) if element == F32 else (37.0, 24)
    nodes = _nodes(-1, (reach - _TAIL_KNEE) / (reach + _TAIL_KNEE))
    z = (_TAIL_KNEE * (1 + nodes) / (1 - nodes) / math.sqrt(2)).astype(np.float32).astype(float)  # exact squares
    a = z * math.sqrt(2)
    values = (a + _TAIL_KNEE) * [math.erfc(point) * math.exp(point * point) / 2 for point in z]
    return _fit((a - _TAIL_KNEE) / (a + _TAIL_KNEE), values, degree)


def _scaled_tail(a: Value) -> tuple[Value, Value]:
    """Two factors of Q(a) * exp(a * a / 2)."""
    inverse = 1 / (a + _TAIL_KNEE)
    return polynomial(a.code.isa.multiply_add(inverse, -2 * _TAIL_KNEE, 1), _tail_fit(a.element)), inverse


def times_normal_tail(a: Value) -> Value:
    """a * Q(a) for a >= 0, where Q(a) is the chance that a standard normal variable exceeds a."""
    isa, a = a.code.isa, a.at_most(math.sqrt(2 * _limit(a)))
    ratio, inverse = _scaled_tail(a)
    # The square is already rounded, so an exact reduction of the exponent would gain nothing.
    exponent = a * (a * (-0.5 / math.log(2)))
    whole = isa.round(exponent)
    series = [term * math.log(2) ** power for power, term in enumerate([1, *_expm1_series(a.element)])]
    return isa.times_power_of_two(polynomial(exponent - whole, series), whole) * (ratio * (inverse * a))


def _erfc_of_magnitude(x: Value) -> Value:
    fused, a = x.code.isa.multiply_add, abs(x).at_most(math.sqrt(_limit(x)))
    ratio, inverse = _scaled_tail(a * math.sqrt(2))
    factor = ratio * (inverse + inverse)
    return exp_of_negative(-(a * a)) * fused(factor, fused(-a, a, a * a), factor)  # with the square's rounding error


def _erf_near_zero(x: Value) -> Value:
    """For |x| < 1."""
    factor = 2 / math.sqrt(math.pi)
    return x * short_series(x * x, lambda k: (-1) ** k * factor / (math.factorial(k) * (2 * k + 1)), 1, (7, 13))


def erf(x: Value) -> Value:
    return (abs(x) < 1).select(_erf_near_zero(x), (1 - _erfc_of_magnitude(x)).apply("copysign", x))


def erfc(x: Value) -> Value:
    tail = _erfc_of_magnitude(x)
    return (abs(x) < 0.5).select(1 - _erf_near_zero(x), (x < 0).select(2 - tail, tail))
