"""The packer's source for a scattered factor."""

from dataclasses import dataclass

from ...simd import memory
from ...simd.value import Value
from ..packing.source import Arguments, Source
from .moves import Offsets, load_runs
from .runs import Runs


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
        line_offset = Offsets.at(block.line_stride, line).of(offset // self.element.size)
        depth_offset = Offsets.at(block.depth_stride, k.at_most(block.depth - 1)).of(0)
        memory.prefetch(block.source + line_offset + depth_offset)
