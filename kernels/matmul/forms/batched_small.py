"""The form for runs of tiny matrices: each is loaded whole, several to a vector, and multiplied by shuffles."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...dtypes import Element
from ...jit.primitives import power_of_two
from ...simd import memory
from ...simd.code import Code
from ...simd.convert import convert
from ...simd.routine import Fields
from ...simd.shuffles import concatenate
from ...simd.value import Value
from ...tiles.tile import Tile
from ..epilogue.access import TilePosition
from .contract import Block, Microkernel


class Dense(NamedTuple):
    """Where element (item, line, depth) of an operand lies, in elements."""

    item: int
    line: int
    depth: int


@dataclass(frozen=True)
class BatchedSmallKernel(Microkernel):
    """An item is a matrix of the stack, or if `by_rows` one row of a tall matrix. Results are contiguous."""

    right: Element
    left_order: Dense
    right_order: Dense
    by_rows: bool

    @property
    def _depth(self) -> int:
        assert self.known_depth
        return self.known_depth

    def emit(self, code: Code, *words: Value) -> None:
        block = Fields.at(Block, words[0])
        largest = max(self.rows * self.lanes, self.left_order.item, self.right_order.item)
        width = code.lanes(self.arithmetic.accumulator)
        together = max(1, width // largest)
        if self.right_order.item == 0 and largest <= width:  # with one shuffle to a product, full vectors pay
            together = max(range(1, width + 1), key=lambda items: items / -(-items * largest // width) - items / 100)
        with code.loop(0, block.matrices if self.by_rows else 1) as matrix:
            left = code.address(block.left) + matrix * block.left_gap
            right = code.address(block.right) + matrix * block.right_gap
            begin, end = (block.row_begin, block.row_end) if self.by_rows else (code.index(0), block.matrices)
            whole = end - (end - begin) % together
            for first, last, items in [(begin, whole, together), (whole, end, 1)][: 1 + (together > 1)]:
                with code.loop(first, last, items) as item:
                    self._items(block, matrix, item, items, left, right)

    def _load(self, start: Value, stored: Element, order: Dense, lines: int, item: Value, items: int) -> Value:
        code, width = start.code, start.code.lanes(self.arithmetic.accumulator)
        size = lines * self._depth + (items - 1) * order.item
        start += item * (order.item * stored.size)
        lanes = min(width, power_of_two(size))
        parts = [
            memory.load(start + at * stored.size, stored, lanes, code.index(size - at) if size - at < lanes else None)
            for at in range(0, size, lanes)
        ]
        return concatenate([convert(part, self.arithmetic.accumulator) for part in parts])

    def _items(self, block: Any, matrix: Value, item: Value, items: int, left: Value, right: Value) -> None:
        code, a, b = left.code, self.left_order, self.right_order
        lefts = self._load(left, self.left, a, self.rows, item, items)
        rights = self._load(right, self.right, b, self.lanes, item, items)
        cells = [(at, row, column) for at in range(items) for row in range(self.rows) for column in range(self.lanes)]
        lanes = min(code.lanes(self.arithmetic.accumulator), power_of_two(len(cells)))
        missing = -len(cells) % lanes
        sums = []
        for start in range(0, len(cells), lanes):
            part = (cells + cells[-1:] * missing)[start : start + lanes]
            total = code.constant(self.arithmetic.accumulator, 0, lanes)
            for k in range(self._depth):
                one = lefts.shuffle([at * a.item + row * a.line + k * a.depth for at, row, _ in part])
                other = rights.shuffle([at * b.item + column * b.line + k * b.depth for at, _, column in part])
                total = code.isa.dot(total, one, other)
            sums.append(total)
        live = code.index(lanes - missing) if missing else None
        site = TilePosition(block, matrix, code.index(0), item * (self.rows * self.lanes), 1, len(sums), lanes, live)
        self.epilogue.finish(site, Tile([sums]).converted(self.epilogue.total))
