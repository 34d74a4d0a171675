"""The three transforms along one axis. They evaluate polynomials at some points and interpolate, as Toom-Cook does."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from numpy.polynomial.polynomial import polyfromroots

from ...simd.value import Value

TAPS = 3


def _weighted(weights: Sequence[float], values: Sequence[Value]) -> Value:
    """A term whose weight is one goes first, so that it needs no multiplication."""
    terms = [(float(weight), value) for weight, value in zip(weights, values, strict=True) if weight]
    (weight, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total * weight
    for weight, value in others:
        total = total.code.isa.multiply_add(value, weight, total)
    return total


def _both_signs(weights: Sequence[float], values: Sequence[Value]) -> list[Value]:
    """The weighted sum, and the same with every second weight negated."""
    even, odd = (_weighted(weights[first::2], values[first::2]) for first in (0, 1))
    return [even + odd, even - odd]


@dataclass(frozen=True)
class Filtering:
    """Its points are zero, each of `pairs` with both signs, and infinity, in that order."""

    pairs: tuple[float, ...]

    @property
    def side(self) -> int:
        """Of a tile of the result."""
        return 2 * len(self.pairs)

    @property
    def span(self) -> int:
        """Of the pixels under a tile, and of its positions."""
        return self.side + TAPS - 1

    def _others(self, point: float | None) -> list[float]:
        return [each for each in (0, *self.pairs, *(-pair for pair in self.pairs)) if each != point]

    def of_pixels(self, pixels: Sequence[Value]) -> list[Value]:
        found = [_weighted(list(polyfromroots(self._others(0))), pixels[:-1])]
        for point in self.pairs:
            found += _both_signs(list(polyfromroots(self._others(point))), pixels[:-1])
        return [*found, _weighted(list(polyfromroots(self._others(None))), pixels)]

    def of_taps(self, taps: Sequence[Value]) -> list[Value]:
        def scale(point: float) -> float:
            return 1 / prod(point - other for other in self._others(point))

        found = [taps[0] * scale(0)]
        for point in self.pairs:
            found += _both_signs([scale(point) * point**power for power in range(TAPS)], taps)
        return [*found, taps[-1]]

    def of_products(self, products: Sequence[Value]) -> list[Value]:
        first, *middle, last = products
        pairs = list(zip(middle[::2], middle[1::2], strict=True))
        parts = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
        found = [_weighted([point**power for point in self.pairs], parts[power % 2]) for power in range(self.side)]
        return [found[0] + first, *found[1:-1], found[-1] + last]


# By the side of a tile. Points near one, and not the usual 1 and 2, halve the larger tile's error.
FILTERINGS = {2: Filtering((1,)), 4: Filtering((0.625, 1.5))}
