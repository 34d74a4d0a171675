"""The packer's source for a scattered factor."""

from dataclasses import dataclass

from ...jit.records import CACHE_LINE
from ...simd import memory
from ...simd.value import Value
from ..packing.source import Arguments, Order, Source, Strided
from .moves import Offsets, load_runs
from .runs import Cut, Runs


@dataclass(frozen=True)
class Scattered(Source):
    """In place of its two strides, it is given the tables of the block's lines and depths."""

    lines: Runs
    depths: Runs

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        start = block.source + Offsets.at(block.line_stride, line).of(0)
        return load_runs(start, Offsets.at(block.depth_stride, k), self.depths, self.element, lanes, count)

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        start = block.source + Offsets.at(block.depth_stride, k).of(0)
        return load_runs(start, Offsets.at(block.line_stride, line), self.lines, self.element, lanes, count)

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        start = block.source + Offsets.at(block.depth_stride, k.at_most(block.depth - 1)).of(0)
        is_cut = self.order == Order.LINES and self.lines.cut == Cut.WITHIN  # its runs end anywhere in a cache line
        for end in (0, CACHE_LINE // 2, CACHE_LINE - 1) if is_cut else (0,):
            index = (line + (offset + end) // self.element.size).at_most(block.lines - 1)
            memory.prefetch(start + Offsets.at(block.line_stride, index).of(0))


class Crossed(Strided):
    """One depth of columns that `Cut.CROSSED` describes. Its lines are adjacent, and in place of their stride it is
    given the distance to the next depth, which it fetches as it reads.
    """

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        for end in (0, lanes * self.element.size - 1):  # a vector may lie in two cache lines
            memory.prefetch(self._address(block, line, k) + block.line_stride + end, level=2)
        return super().across(block, line, k, lanes, count)
