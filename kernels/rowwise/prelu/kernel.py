"""PReLU's microkernel: a tile of rows by channels, for each way in which the slope can meet x."""

from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any

from ....hwinfo import CpuFeatures
from ...activation.functions import prelu
from ...dtypes import BF16, F16, F32, Element
from ...jit.records import Record, Ref, record
from ...registry import Variant
from ...runtime.call import OUT, Call
from ...simd import memory
from ...simd.code import Code, Index
from ...simd.convert import convert
from ...simd.routine import Fields, Routine
from ...simd.value import Value
from .slots import SLOPE, X

MAX_PERIOD = 2048


class Slopes(Enum):
    PER_ROW = "one slope a row"
    PER_CHANNEL = "one slope a channel"
    CYCLE = "a short cycle of slopes, unrolled so that every vector is full"
    REPEATED_CYCLE = "a short cycle of repeated slopes, unrolled so that every vector is full"


@record
class Patch(Record):
    """`rows` of `columns`, along the call's second and first axes.

    With a cycle it is one row, which starts `phase` elements into a cycle of `period`. In the cycle, each of the
    slopes that lie `slope_step` bytes apart stands `repeat` times.
    """

    call: Ref[Call]
    bases: Annotated[list[int], 3]  # by slot
    rows: int
    columns: int
    phase: int
    period: int
    repeat: int
    slope_step: int


@dataclass(frozen=True)
class PReLUKernel(Routine):
    """The slope is rounded to `factor`, as NumPy would promote it, and the product to x's type.

    `strided` lists the slots whose elements are not adjacent. If `streams`, stores bypass the caches.
    """

    variant: Variant
    x: Element
    slope: Element
    out: Element
    factor: Element
    slopes: Slopes
    strided: tuple[int, ...]
    streams: bool

    @property
    def features(self) -> CpuFeatures:
        return self.variant.features

    @property
    def _product(self) -> Element:
        if self.factor == F16 and self.variant.features.fp16:
            return F16
        return F32 if self.factor in (F16, BF16) else self.factor

    def _lanes(self, code: Code) -> int:
        return min(code.lanes(self._product), self.variant.channel_tile)

    def _load_slope(self, place: Value, lanes: int, count: Value | None = None, stride: Value | None = None) -> Value:
        return convert(convert(memory.load(place, self.slope, lanes, count, stride), self.factor), self._product)

    def _unrolled_cycle(self, code: Code, patch: Any) -> Value:
        """A table of the cycle, and of enough of the next for a tile to start anywhere in it."""
        lanes, size, span = self._lanes(code), self._product.size, self.variant.channel_tile
        table, source = code.stack((2 * MAX_PERIOD + 2 * span) * size), code.address(patch.bases[SLOPE])
        period, repeat, step = patch.period, patch.repeat, patch.slope_step
        with code.loop(0, period + span, period) as start:
            length = period.at_most(period + span - start)
            if self.slopes == Slopes.CYCLE:
                with code.loop(0, length, lanes) as at:
                    stride = step if SLOPE in self.strided else None
                    memory.store(
                        table + (start + at) * size, self._load_slope(source + at * step, lanes, period - at, stride)
                    )
            else:
                with code.loop(0, (length + repeat - 1) // repeat) as index, code.loop(0, repeat, lanes) as at:
                    slopes = self._load_slope(source + index * step, 0).splat(lanes)
                    memory.store(table + (start + index * repeat + at) * size, slopes)
        return table

    def emit(self, code: Code, *words: Value) -> None:
        patch = Fields.at(Patch, words[0])
        is_cycle = self.slopes in (Slopes.CYCLE, Slopes.REPEATED_CYCLE)
        table = self._unrolled_cycle(code, patch) if is_cycle else None
        height = 1 if is_cycle else self.variant.row_tile
        whole = patch.rows - patch.rows % height
        for begin, end, rows in [(0, whole, height), (whole, patch.rows, 1)][: 1 + (height > 1)]:
            with code.loop(begin, end, rows) as row:
                self._rows(code, patch, [row + at for at in range(rows)], table)
        if self.streams:
            code.isa.finish_streaming(code)

    def _rows(self, code: Code, patch: Any, rows: list[Value], table: Value | None) -> None:
        lanes, span, columns = self._lanes(code), self.variant.channel_tile, patch.columns
        steps = {slot: patch.call.operands[slot].steps for slot in (X, SLOPE, OUT)}
        strides = {slot: steps[slot][0] if slot in self.strided else None for slot in steps}
        lines = {slot: [patch.bases[slot] + row * steps[slot][1] for row in rows] for slot in steps}
        sizes = {X: self.x.size, SLOPE: self.slope.size, OUT: self.out.size}
        if self.slopes == Slopes.PER_ROW:
            per_row = [self._load_slope(code.address(line), 0).splat(lanes) for line in lines[SLOPE]]
        period = patch.period

        def place(slot: int, row: int, column: Value) -> Value:
            stride = strides[slot]
            return code.address(lines[slot][row]) + column * (sizes[slot] if stride is None else stride)

        def vectors(column: Value, phase: Value, many: int, count: Value | None) -> None:
            results = []
            for row, at in ((row, at * lanes) for row in range(len(rows)) for at in range(many)):
                if table is not None:
                    slope = memory.load(table + (phase + at) * self._product.size, self._product, lanes)
                elif self.slopes == Slopes.PER_ROW:
                    slope = per_row[row]
                else:
                    slope = self._load_slope(place(SLOPE, row, column + at), lanes, count, strides[SLOPE])
                x = memory.load(place(X, row, column + at), self.x, lanes, count, strides[X])
                results.append((place(OUT, row, column + at), convert(prelu(convert(x, self._product), slope), self.x)))
            for target, result in results:
                if self.streams and count is None:
                    memory.stream(target, result)
                else:
                    memory.store(target, result, count, strides[OUT], swapped=self.out.swapped)

        def run(begin: Index, end: Value, many: int, phase: Value, is_edge: bool) -> Value:
            advance = code.index(many * lanes) % period

            def body(column: Value, state: list[Value]) -> list[Value]:
                vectors(column, state[0], many, end - column if is_edge else None)
                moved = state[0] + advance
                return [(moved < period).select(moved, moved - period)]

            return code.fold(begin, end, many * lanes, [phase], body)[0]

        # A short first vector aligns the stores, which then each touch one cache line.
        head = code.index(0)
        if OUT not in self.strided and len(rows) == 1:
            misfit = (-lines[OUT][0] & lanes * self.out.size - 1) // self.out.size
            head = (misfit if self.streams else (columns >= 4 * span).select(misfit, 0)).at_most(columns)
            run(0, head, 1, patch.phase, True)
        bulk_end = columns - (columns - head) % span
        phase = run(head, bulk_end, span // lanes, (patch.phase + head) % period if table is not None else head, False)
        run(bulk_end, columns, 1, phase, True)
