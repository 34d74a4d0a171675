"""A few rows, as a formula sees them. Subclasses decide how their elements meet the vectors' lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import add

import numpy as np

from ...dtypes import Element
from ...simd.code import State
from ...simd.convert import convert
from ...simd.shuffles import Combine
from ...simd.value import Value

Term = Value | tuple[Value, Value]  # a pair stands for its product, which is then added in one instruction
Terms = Callable[..., Sequence[Term]]
Measure = Callable[["Rows"], State]
Merge = Callable[[State, State], State]


@dataclass(frozen=True)
class Pass:
    """`terms(x, *statistics)` gives `count` terms for each element. Each is combined along the row."""

    terms: Terms
    count: int
    statistics: Sequence[Value]
    combine: Combine = add
    neutral: float = 0
    keeps: bool = False

    @property
    def is_sum(self) -> bool:
        return self.combine is add

    def kept(self, x: Value, terms: Sequence[Term]) -> Value:
        """What later passes get as `x`."""
        return terms[0] if self.keeps and isinstance(terms[0], Value) else x

    def step(self, totals: State, terms: Sequence[Term]) -> State:
        return [
            total.code.isa.multiply_add(*term, total) if isinstance(term, tuple) else self.combine(total, term)
            for total, term in zip(totals, terms, strict=True)
        ]

    def merge(self, ones: State, others: State) -> State:
        return list(map(self.combine, ones, others))


class Rows:
    """A statistic is a vector with a lane for each row. Functions of elements get theirs spread to match `x`.

    Everything is in the working type: float64 for float64, and otherwise float32. A row's results never depend on
    which other rows it is with. `eps` and `length` are float64 scalars. Rows that are not whole, but
    split, may have no room to `keep` terms.
    """

    element: Element
    eps: Value
    length: Value
    is_whole: bool
    keeps: bool

    def first(self) -> Value:
        """Each row's first element."""
        raise NotImplementedError

    def reduce(self, reduction: Pass) -> State:
        raise NotImplementedError

    def write(self, result: Callable[..., Value], *statistics: Value) -> None:
        """Store `result(x, *statistics) * weight + bias`. This comes last, since `out` may be x."""
        raise NotImplementedError

    def summarize(self, measure: Measure, merge: Merge) -> State:
        """`measure(self)`. Long rows are measured in parts, while each is in cache, and neighbours are merged."""
        return measure(self)

    def own_measure(self) -> State:
        """Of split rows: what the last `summarize` measured in the part at hand, before merging."""
        raise NotImplementedError

    def sums(self, terms: Terms, count: int, *statistics: Value, keep: bool = False) -> State:
        """With `keep`, the first term takes the place of `x` from now on, provided that the rows `keep`."""
        return self.reduce(Pass(terms, count, statistics, keeps=keep and self.keeps))

    def means(self, terms: Terms, count: int, *statistics: Value) -> State:
        return [total * convert(1 / self.length, total.element) for total in self.sums(terms, count, *statistics)]

    def maximum(self) -> Value:
        """It passes over NaN, and is never -inf."""
        return self.reduce(Pass(lambda x: [x], 1, (), Value.at_least, float(np.finfo(self.element.dtype).min)))[0]
