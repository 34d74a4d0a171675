"""One packer for both operands: it copies a block into the order, and the type, that a kernel reads.

A line is a row of the left operand or a column of the right. A word is one line's group of neighbouring depths.
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ....hwinfo import CpuFeatures
from ...registry import Arithmetic
from ...runtime.elements import I8, I32, U8, Element, integer
from ...simd import memory, shuffles
from ...simd.code import Code, Index
from ...simd.convert import convert
from ...simd.routine import Routine
from ...simd.value import Value
from ...subgroup.panels import SUM_BYTES, PanelLayout
from .contract import ROW_SUM


class Order(Enum):
    """Which neighbours of the source are adjacent in memory."""

    DEPTHS = "depths"
    LINES = "lines"
    NEITHER = "neither"


class Arguments(NamedTuple):
    """`pitch` is the target's distance between rows, or between panels."""

    source: Value
    line_stride: Value
    depth_stride: Value
    lines: Value
    depth: Value
    target: Value
    pitch: Value


def sign_shift(values: Element, wanted: Element) -> int:
    """What flipping the top bit adds to bytes, when a dot product wants the other signedness."""
    return {(I8, U8): 128, (U8, I8): -128}.get((values, wanted), 0)


@dataclass(frozen=True)
class Packer(Routine):
    """Writes `panels` if given, and otherwise rows, which are zero-filled to a whole vector unless `exact`.

    If `sums` is given, each line's sum is stored too, by way of that dot product.
    """

    arguments = len(Arguments._fields)

    features: CpuFeatures
    source: Element
    order: Order
    element: Element
    group: int
    panels: PanelLayout | None = None
    flips: bool = False
    sums: Arithmetic | None = None
    exact: bool = False

    @property
    def target(self) -> CpuFeatures:
        return self.features

    @property
    def _word(self) -> Element:
        return integer(self.group * self.element.size)

    def _lanes(self, code: Code) -> int:
        return min(16, code.lanes(self._word), self.panels.width & -self.panels.width if self.panels else 16)

    def emit(self, code: Code, *words: Value) -> None:
        block = Arguments(*words)._replace(source=code.address(words[0]), target=code.address(words[5]))
        if self.order == (Order.DEPTHS if self.panels else Order.LINES):
            self._transposing(code, block)
        elif self.panels:
            self._straight_to_panels(code, block, self.panels)
        else:
            self._straight_to_rows(code, block)
        if self.sums:
            (self._sum_panels if self.panels else self._sum_rows)(code, block, self.sums)

    def _load(self, place: Value, lanes: int, count: Value | None, stride: Value) -> Value:
        loaded = memory.load(place, self.source, lanes, count, stride if self.order == Order.NEITHER else None)
        value = convert(loaded, self.element)
        if not self.flips:
            return value
        return value ^ 0x80 if count is None else memory.first_lanes(count, lanes).select(value ^ 0x80, 0)

    def _along(self, block: Arguments, line: Value, k: Value, lanes: int, is_edge: bool) -> Value:
        """`lanes` words of one line."""
        step = block.depth_stride if self.order == Order.NEITHER else self.source.size
        count = (line < block.lines).select(block.depth - k, 0) if is_edge else None
        place = block.source + line * block.line_stride + k * step
        return self._load(place, lanes * self.group, count, block.depth_stride).view(self._word)

    def _across(self, block: Arguments, line: Value, k: Value, lanes: int, is_edge: bool) -> Value:
        """One word of each of `lanes` lines."""
        start = block.source + line * (block.line_stride if self.order == Order.NEITHER else self.source.size)
        parts = []
        for depth in (k + at for at in range(self.group)):
            count = (depth < block.depth).select(block.lines - line, 0) if is_edge else None
            parts.append(self._load(start + depth * block.depth_stride, lanes, count, block.line_stride))
        return shuffles.interleave(parts).view(self._word)

    def _place(self, block: Arguments, line: Value, k: Index) -> Value:
        if not self.panels:
            return block.target + line * block.pitch + k * self.element.size
        width, start = self.panels.width, block.target + self.panels.header_bytes
        return start + line // width * block.pitch + line % width * self._word.size + k * (width * self.element.size)

    def _straight_to_rows(self, code: Code, block: Arguments) -> None:
        lanes = self._lanes(code)
        step = lanes * self.group
        whole = block.depth - block.depth % step
        padded = block.depth + (-block.depth & 3)  # a kernel's step may be four deep
        with code.loop(0, block.lines) as line:
            for begin, end, is_edge in ((0, whole, False), (whole, padded, True)):
                with code.loop(begin, end, step) as k:
                    memory.store(self._place(block, line, k), self._along(block, line, k, lanes, is_edge))

    def _straight_to_panels(self, code: Code, block: Arguments, panels: PanelLayout) -> None:
        whole = block.lines - block.lines % panels.width
        with code.loop(0, block.depth, self.group) as k:
            plain = (k + self.group <= block.depth).select(whole, 0)
            for begin, end, is_edge in ((0, plain, False), (plain, block.lines, True)):
                with code.loop(begin, end, panels.width) as line:
                    memory.store(self._place(block, line, k), self._across(block, line, k, panels.width, is_edge))

    def _transposing(self, code: Code, block: Arguments) -> None:
        lanes = self._lanes(code)
        step, size = lanes * self.group, lanes * self._word.size
        staged = code.stack(lanes * size)
        padded = block.depth if self.panels or self.exact else block.depth + (-block.depth & 3)

        def load(line: Value, k: Value, at: Index, is_edge: bool) -> Value:
            if self.panels:
                return self._along(block, line + at, k, lanes, is_edge)
            return self._across(block, line, k + at * self.group, lanes, is_edge)

        def place(line: Value, k: Value, at: Index) -> Value:
            return self._place(block, line, k + at * self.group) if self.panels else self._place(block, line + at, k)

        def interior(line: Value, k: Value) -> None:
            for at, words in enumerate(shuffles.transpose([load(line, k, at, False) for at in range(lanes)])):
                memory.store(place(line, k, at), words)

        def edge(line: Value, k: Value) -> None:
            with code.loop(0, lanes) as at:
                memory.store(staged + at * size, load(line, k, at, True))
            square = [memory.load(staged + index * size, self._word, lanes) for index in range(lanes)]
            for index, words in enumerate(shuffles.transpose(square)):
                memory.store(staged + index * size, words)
            count = (block.depth - k + (self.group - 1)) // self.group if self.panels else block.lines - line
            with code.loop(0, count.at_most(lanes)) as at:
                words = memory.load(staged + at * size, self._word, lanes)
                memory.store(place(line, k, at), words, block.depth - k if self.exact else None)

        # The inner loop follows the source, which is what comes from far.
        ranges = [(0, block.lines, lanes), (0, padded, step)]
        with code.loop(*ranges[not self.panels]) as outer, code.loop(*ranges[bool(self.panels)]) as inner:
            line, k = (outer, inner) if self.panels else (inner, outer)
            is_whole = (line + lanes <= block.lines) & (k + step <= block.depth)
            code.branch(is_whole, lambda: interior(line, k), lambda: edge(line, k))

    def _sum_panels(self, code: Code, block: Arguments, arithmetic: Arithmetic) -> None:
        assert self.panels
        lanes, width = self._lanes(code), self.panels.width
        ones = code.constant(arithmetic.left, 1, lanes * self.group)
        with code.loop(0, block.lines, width) as line:

            def add(k: Value, totals: list[Value]) -> list[Value]:
                places = (self._place(block, line, k) + at * lanes * self._word.size for at in range(len(totals)))
                loaded = (memory.load(place, self.element, ones.lanes) for place in places)
                return [code.isa.dot(total, ones, words) for total, words in zip(totals, loaded, strict=True)]

            totals = code.fold(0, block.depth, self.group, [code.constant(I32, 0, lanes)] * (width // lanes), add)
            for at, total in enumerate(totals):
                memory.store(block.target + line // width * block.pitch + at * lanes * SUM_BYTES, total)

    def _sum_rows(self, code: Code, block: Arguments, arithmetic: Arithmetic) -> None:
        lanes = self._lanes(code)
        ones = code.constant(arithmetic.right, 1, lanes * self.group)
        with code.loop(0, block.lines) as line:

            def add(k: Value, totals: list[Value]) -> list[Value]:
                return [
                    code.isa.dot(totals[0], memory.load(self._place(block, line, k), self.element, ones.lanes), ones)
                ]

            (total,) = code.fold(0, block.depth, ones.lanes, [code.constant(I32, 0, lanes)], add)
            memory.store(self._place(block, line, 0) + ROW_SUM, shuffles.reduce(total))
