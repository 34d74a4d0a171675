"""Dividing rows by a root mean square, when the squares may overflow or underflow."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...dtypes import F64
from ...simd.code import State
from ...simd.convert import convert
from ...simd.value import Value
from .rows import Pass, Rows, Term


class _Scaled(Rows):
    """Each row times a power of two."""

    def __init__(self, rows: Rows, scale: Value) -> None:
        self.rows, self.scale = rows, scale
        self.element, self.eps, self.length, self.keeps = rows.element, rows.eps, rows.length, False

    def first(self) -> Value:
        return self.rows.first() * self.scale

    def reduce(self, reduction: Pass) -> State:
        def terms(x: Value, scale: Value, *statistics: Value) -> Sequence[Term]:
            return reduction.terms(x * scale, *statistics)

        return self.rows.reduce(replace(reduction, terms=terms, statistics=(self.scale, *reduction.statistics)))

    def write(self, result: Callable[..., Value], *statistics: Value) -> None:
        self.rows.write(lambda x, scale, *others: result(x * scale, *others), self.scale, *statistics)


def divide_by_deviation(rows: Rows, measure: Callable[[Rows], State], write: Callable[..., None]) -> None:
    """`measure(rows)` gives a mean square and other statistics. `write(rows, factor, *others)` then gets
    `1 / sqrt(mean square + eps)`.

    Rows whose squares leave the working type's range are measured again at a scale where they do not.
    """
    element, code, info = rows.element, rows.eps.code, np.finfo(rows.element.dtype)

    def working(eps: Value) -> Value:
        """A positive `eps` stays positive, or a constant row would come out as NaN."""
        return (eps.like(rows.eps) > 0).select(convert(eps, element).at_least(float(info.smallest_subnormal)), 0)

    def finish(scaled: Rows, square: Value, others: State) -> None:
        write(scaled, 1 / square.apply("sqrt"), *others)

    def rescale() -> None:
        # These scales bring any row of up to 2 ** 40 elements into range. A row that starts above 1 and has too small
        # a deviation is constant, and would only overflow.
        up, down = 2.0 ** (info.maxexp // 2 + info.nmant + 13), 2.0 ** -(info.maxexp // 2 + 22)
        one = square.like(1)
        scale = is_huge.select(down, (is_tiny & (abs(rows.first()) < 1)).select(up, one))
        scaled, wide = _Scaled(rows, scale), convert(scale, F64)
        mean_square, *statistics = measure(scaled)
        finish(scaled, mean_square + working(wide * rows.eps * wide), statistics)

    mean_square, *others = measure(rows)
    square = mean_square + working(rows.eps)
    is_tiny, is_huge = square < 2.0 ** (info.minexp + 6), ~(square <= float(info.max))
    # The usual case is emitted first, since rows count their passes to place prefetches.
    code.branch(~(is_tiny | is_huge).any(), lambda: finish(rows, square, others), rescale, likely=True)
