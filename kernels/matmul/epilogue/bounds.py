"""Interval arithmetic, by which the planner proves that an integer step cannot overflow."""

from __future__ import annotations

from dataclasses import dataclass

from ...dtypes import Element

# No array has these types. The first holds any sum of 16-bit products, and the second any value in an epilogue: the
# largest is a product of three 64-bit numbers, from `alpha`, a sum and a slope.
I128, I256 = Element("int128", "i", 16), Element("int256", "i", 32)


@dataclass(frozen=True)
class Bounds:
    """The least and the greatest value that something can take."""

    low: int
    high: int

    @classmethod
    def of(cls, element: Element) -> Bounds:
        return cls(*element.limits)

    def within(self, other: Bounds) -> bool:
        return other.low <= self.low and self.high <= other.high

    def fits(self, element: Element) -> bool:
        return self.within(Bounds.of(element))

    def __add__(self, other: Bounds) -> Bounds:
        return Bounds(self.low + other.low, self.high + other.high)

    def __mul__(self, other: Bounds) -> Bounds:
        corners = [x * y for x in (self.low, self.high) for y in (other.low, other.high)]
        return Bounds(min(corners), max(corners))

    def at_least(self, other: Bounds) -> Bounds:
        return Bounds(max(self.low, other.low), max(self.high, other.high))

    def at_most(self, other: Bounds) -> Bounds:
        return Bounds(min(self.low, other.low), min(self.high, other.high))


ANY, ZERO = Bounds.of(I256), Bounds(0, 0)
