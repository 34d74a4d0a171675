"""The kernel of a hot shape whose filters are depthwise, or have few channels.

A tile's pixels are neighbours in a line, and one row of the filter stays in registers. So each value of the image is
loaded once for all the taps that meet it. The sums are in the order of the kernels in `microkernels.py`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..matmul.epilogue.access import TilePosition
from ..simd import memory
from ..simd.code import Code, State
from ..simd.convert import convert
from ..simd.routine import Fields
from ..simd.value import Value
from ..tiles.tile import Tile
from .microkernels import RUN_BYTES, DenseKernel, Piece, read_run, spread


class Window(NamedTuple):
    """The filters' channels, width and stride, and which of the columns under a tile lie inside the image."""

    channels: int
    taps: int
    stride: int
    first: int
    last: int


@dataclass(frozen=True)
class SlidingKernel(DenseKernel):
    """Its block is one tile wide. The matrices are lines of the result, and the runs are rows of the filter."""

    window: Window
    is_depthwise: bool

    def emit(self, code: Code, *words: Value) -> None:
        piece = Fields.at(Piece, words[0])
        block = piece.block
        with (
            code.loop(0, block.matrices) as index,
            code.loop(block.column_begin, block.column_end, self.lanes) as column,
        ):
            line = piece.goes_up.differs(0).select(block.matrices - 1 - index, index)
            live = (block.column_end - column).at_most(self.lanes) if self.masked else None
            site = TilePosition(block, line, block.row_begin, column, self.rows, 1, self.lanes, live)
            left = code.address(block.left) + line * block.left_gap + column * (self.left.size * self.is_depthwise)
            right = code.address(block.right)
            right += self.right.column_offset(column, block.right_stride, self.right.column_bytes)
            self.epilogue.finish(site, self._slide(piece, site, left, right))

    def _factor(self, pixel: Value, site: TilePosition, channel: int) -> Value:
        total = self.arithmetic.accumulator
        if self.is_depthwise:
            groups = convert(memory.load(pixel, self.left, self.lanes, site.live), total)
            return spread(groups, self.window.channels, channel)
        return convert(memory.load(pixel + channel * self.left.size, self.left).splat(self.lanes), total)

    def _slide(self, piece: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        code, total, (channels, taps, stride, first, last) = left.code, self.arithmetic.accumulator, self.window
        passes = [[channel] for channel in range(channels)] if self.is_depthwise else [list(range(channels))]

        def one_row(run: Value, sums: State) -> State:
            offset, begin, _ = read_run(run)
            for some in passes:
                steps = {(tap, channel): tap * channels + channel for tap in range(taps) for channel in some}
                places = {key: right + begin + step * self.right.step_bytes for key, step in steps.items()}
                weights = {key: convert(self._filter_vectors(at)[0][0], total) for key, at in places.items()}
                place = left + offset + piece.block.left_step * first
                if some[0]:  # or LLVM keeps the first pass's pixels, for which there are no registers
                    place = code.unrelated(place + some[0]) - some[0]
                for column in range(first, last):
                    for channel in some:
                        factor = self._factor(place, site, channel)
                        for row in range(self.rows):
                            if 0 <= (tap := column - row * stride) < taps:
                                sums[row] = code.isa.multiply_add(factor, weights[tap, channel], sums[row])
                    place = code.unrelated(place + piece.block.left_step)  # or every column's offset waits on the stack
            return sums

        zeros = [code.constant(total, 0, self.lanes)] * self.rows
        return Tile([[vector] for vector in code.fold(piece.runs, piece.runs_end, RUN_BYTES, zeros, one_row)])
