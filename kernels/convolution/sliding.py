"""The depthwise kernel of a hot shape. A tile's pixels are neighbours in a line, so each vector of the image is loaded
once for all the taps that meet it. The sums are in `DepthwiseKernel`'s order.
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
from .microkernels import RUN_BYTES, DepthwiseKernel, Piece, read_run


class Window(NamedTuple):
    """The filters' width and stride, and which of the columns under a tile lie inside the image."""

    taps: int
    stride: int
    first: int
    last: int


@dataclass(frozen=True)
class SlidingKernel(DepthwiseKernel):
    """Its block is one tile wide. The matrices are lines of the result, and the runs are rows of the filter."""

    window: Window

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
            left = code.address(block.left) + line * block.left_gap + column * self.left.size
            right = code.address(block.right)
            right += self.right.column_offset(column, block.right_stride, self.right.column_bytes)
            self.epilogue.finish(site, self._slide(piece, site, left, right))

    def _slide(self, piece: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        code, total, (taps, stride, first, last) = left.code, self.arithmetic.accumulator, self.window

        def one_row(run: Value, sums: State) -> State:
            offset, begin, _ = read_run(run)
            steps = (right + begin + at * self.right.step_bytes for at in range(taps * self.channels))
            weights = [convert(self._filter_vectors(step)[0][0], total) for step in steps]
            place = left + offset + piece.block.left_step * first
            for column in range(first, last):
                pixel = convert(memory.load(place, self.left, self.lanes, site.live), total)
                place = code.unrelated(place + piece.block.left_step)  # or every column's offset waits on the stack
                for channel, spread in enumerate(self._spread(pixel)):
                    for row in range(self.rows):
                        if 0 <= (tap := column - row * stride) < taps:
                            sums[row] = code.isa.multiply_add(spread, weights[tap * self.channels + channel], sums[row])
            return sums

        zeros = [code.constant(total, 0, self.lanes)] * self.rows
        return Tile([[vector] for vector in code.fold(piece.runs, piece.runs_end, RUN_BYTES, zeros, one_row)])
