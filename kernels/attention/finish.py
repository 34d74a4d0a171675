"""The end of a strip's running state, where the product that adds its last values cannot store its results."""

from dataclasses import dataclass
from typing import Any

from ..dtypes import Element
from ..simd import memory
from ..simd.code import Code, Index, State
from ..simd.elementary import exp_of_difference
from ..simd.routine import Fields
from ..simd.value import Value
from ..tiles.tile import Tile, TileView
from .softmax import inverse_of
from .strip import PEAKS, SUMS, TOTALS, Strip, StripRoutine, listed, table_of


@dataclass(frozen=True)
class Finish(StripRoutine):
    """Merges the states of a strip's parts, in their order, and stores each row's sums over its total."""

    result: Element
    is_strided: bool

    def emit(self, code: Code, *words: Value) -> None:
        strip = Fields.at(Strip, words[0])
        self._replace_peaks_by_factors(code, strip)
        code.branch(
            strip.parts.equals(1), lambda: self._store(code, strip, 1), lambda: self._store(code, strip, strip.parts)
        )

    def _replace_peaks_by_factors(self, code: Code, strip: Any) -> None:
        element, lanes = self.layout.element, self.layout.lanes
        with code.loop(0, strip.rows * element.size, code.vector_bytes) as offset:

            def place(part: Index, field: int) -> Value:
                return code.address(strip.state) + strip.part_stride * part + offset + field

            def load(part: Index, field: int) -> Value:
                return memory.load(place(part, field), element, lanes, strip.rows - offset // element.size)

            def add_total(part: Value, totals: State) -> State:
                shrink = exp_of_difference(load(part, PEAKS), peak)
                memory.store(place(part, PEAKS), shrink)
                return [code.isa.multiply_add(load(part, TOTALS), shrink, totals[0])]

            (peak,) = code.fold(
                1, strip.parts, 1, [load(0, PEAKS)], lambda part, peaks: [peaks[0].at_least(load(part, PEAKS))]
            )
            (total,) = code.fold(0, strip.parts, 1, [peak.like(0)], add_total)
            inverse = inverse_of(total)
            with code.loop(0, strip.parts) as part:
                memory.store(place(part, PEAKS), load(part, PEAKS) * inverse)

    def _store(self, code: Code, strip: Any, parts: Index) -> None:
        element, lanes = self.layout.element, self.layout.lanes
        whole, step = strip.width & -lanes, strip.out_step if self.is_strided else None
        with code.loop(0, strip.rows) as row:
            result = code.address(listed(table_of(strip, "results"), row))

            def share(part: Index, column: Value) -> Value:
                state = code.address(strip.state) + strip.part_stride * part
                sums = memory.load(state + SUMS + row * strip.sums_stride + column * element.size, element, lanes)
                return sums * memory.load(state + PEAKS + row * element.size, element)

            def store_vector(column: Value, live: Value | None) -> None:
                merged = code.fold(1, parts, 1, [share(0, column)], lambda part, sums: [sums[0] + share(part, column)])
                place = result + column * (self.result.size if step is None else step)
                TileView(place, self.result, None, step, live=live).store(Tile([merged]))

            with code.loop(0, whole, lanes) as column:
                store_vector(column, None)
            with code.when(whole < strip.width):
                store_vector(whole, strip.width - whole)
