"""A row among the queries, to subtract from both sides. Distances stay, and the product's error shrinks."""

import math
from dataclasses import dataclass

from ....hwinfo import CpuFeatures
from ...dtypes import Element
from ...matmul.packing.source import Source
from ...simd import memory
from ...simd.code import Code, State
from ...simd.convert import convert
from ...simd.routine import Routine
from ...simd.value import Value
from ..sources import arguments_of

_SAMPLES = 18


@dataclass(frozen=True)
class Centre(Routine):
    """The mean of some evenly spaced rows. Each coordinate leaves out its two extremes, which may be outliers.

    Any finite row would be correct, so what is not finite counts as zero.
    """

    arguments = 3

    features: CpuFeatures
    queries: Source
    element: Element

    def emit(self, code: Code, *words: Value) -> None:
        rows, count, lanes = arguments_of(words[0]), words[1], code.lanes(self.element)
        with code.loop(0, rows.depth, lanes) as k:

            def sample(index: Value) -> Value:
                x = convert(self.queries.along(rows, index * count // _SAMPLES, k, lanes, rows.depth - k), self.element)
                return (abs(x) < math.inf).select(x, 0)

            def add(index: Value, state: State) -> State:
                (total, low, high), x = state, sample(index)
                return [total + x.at_most(high).at_least(low) * (1 / (_SAMPLES - 2)), low.at_most(x), high.at_least(x)]

            one, other = sample(code.index(0)), sample(code.index(1))
            mean, _, _ = code.fold(2, _SAMPLES, 1, [one.like(0), one.at_most(other), one.at_least(other)], add)
            memory.store(code.address(words[2]) + k * self.element.size, mean)
