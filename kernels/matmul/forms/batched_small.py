"""The forms for tiny matrices that lie without gaps. Several matrices, or several rows, share a vector, and shuffles
bring the factors to their lanes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...dtypes import Element
from ...jit.primitives import power_of_two
from ...simd import memory
from ...simd.code import Code, Index
from ...simd.convert import convert
from ...simd.routine import Fields
from ...simd.shuffles import concatenate, transpose_tall
from ...simd.value import Value
from ...tiles.product import Product
from ...tiles.tile import Tile
from ..epilogue.access import TilePosition
from .contract import Block, Microkernel
from .prefetch import next_matrices

SHUFFLED_VECTORS = 3  # a transposed matrix that fills more is cheaper to transpose in squares


class Dense(NamedTuple):
    """Where element (matrix, line, depth) of an operand lies, in elements."""

    matrix: int
    line: int
    depth: int


@dataclass(frozen=True)
class _ShufflingKernel(Microkernel):
    """`lanes` is the number of columns. Results are contiguous."""

    right: Element
    right_order: Dense

    @property
    def _depth(self) -> int:
        assert self.known_depth
        return self.known_depth

    def _load(self, start: Value, stored: Element, size: int, count: Value | None = None) -> Value:
        """`size` adjacent elements as one long vector, or only the first `count` of them."""
        code, element = start.code, self.arithmetic.accumulator
        lanes, parts = min(code.lanes(element), power_of_two(size)), []
        for at in range(0, size, lanes):
            live = count - at if count is not None else code.index(size - at) if size - at < lanes else None
            parts.append(convert(memory.load(start + at * stored.size, stored, lanes, live), element))
        return concatenate(parts)

    def _sums(self, lefts: Sequence[Sequence[Value]], rights: Sequence[Value]) -> list[Value]:
        """For each of `lefts`, its sum of products with `rights`. They advance together, to hide the latency."""
        element = self.arithmetic.accumulator
        product = Product(self.arithmetic, element, element)
        sums = product.start(Tile.filled(len(lefts), 1, rights[0].like(0)))
        for column, right in zip(zip(*lefts, strict=True), rights, strict=True):
            sums = product.step(sums, column.__getitem__, [right])
        return product.finish(sums).values

    def _finish(self, block: Any, matrix: Index, first: Value, sums: list[Value], live: Value | None) -> None:
        """Of the elements from `first` on."""
        code = first.code
        site = TilePosition(block, code.index(matrix), code.index(0), first, 1, len(sums), sums[0].lanes, live)
        self.epilogue.finish(site, Tile([sums]).converted(self.epilogue.total))


@dataclass(frozen=True)
class BatchedSmallKernel(_ShufflingKernel):
    """Loads each matrix whole."""

    left_order: Dense

    def emit(self, code: Code, *words: Value) -> None:
        block = Fields.at(Block, words[0])
        largest = max(self.rows * self.lanes, self.left_order.matrix, self.right_order.matrix)
        together = max(1, code.lanes(self.arithmetic.accumulator) // largest)
        whole = block.matrices - block.matrices % together
        for first, last, count in [(code.index(0), whole, together), (whole, block.matrices, 1)][: 1 + (together > 1)]:
            with code.loop(first, last, count) as matrix:
                self._matrices(block, matrix, count)

    def _matrices(self, block: Any, first: Value, count: int) -> None:
        code, a, b = first.code, self.left_order, self.right_order

        def load(address: Value, stored: Element, order: Dense, lines: int) -> Value:
            start = code.address(address) + first * (order.matrix * stored.size)
            return self._load(start, stored, lines * self._depth + (count - 1) * order.matrix)

        lefts, rights = load(block.left, self.left, a, self.rows), load(block.right, self.right, b, self.lanes)
        cells = [(at, row, column) for at in range(count) for row in range(self.rows) for column in range(self.lanes)]
        lanes = min(code.lanes(self.arithmetic.accumulator), power_of_two(len(cells)))
        missing = -len(cells) % lanes
        sums = []
        for start in range(0, len(cells), lanes):
            part = (cells + cells[-1:] * missing)[start : start + lanes]
            depths = range(self._depth)
            ones = [lefts.shuffle([at * a.matrix + row * a.line + k * a.depth for at, row, _ in part]) for k in depths]
            others = [rights.shuffle([at * b.matrix + j * b.line + k * b.depth for at, _, j in part]) for k in depths]
            sums += self._sums([ones], others)
        live = code.index(lanes - missing) if missing else None
        self._finish(block, 0, first * (self.rows * self.lanes), sums, live)


@dataclass(frozen=True)
class ShortRowsKernel(_ShufflingKernel):
    """A vector holds `together` rows of the result, and the right matrix stays in registers for all of its rows.

    With `known_rows` there is no loop over them. Up to `at_once` vectors are computed side by side.
    """

    together: int
    left_is_transposed: bool
    known_rows: int | None
    at_once: int

    def emit(self, code: Code, *words: Value) -> None:
        block, columns, together = Fields.at(Block, words[0]), self.lanes, self.together
        size = together * columns
        cells = [divmod(min(cell, size - 1), columns) for cell in range(power_of_two(size))]
        with code.loop(0, block.matrices) as matrix:
            left = code.address(block.left) + matrix * block.left_gap
            rights = self._right_rows(code.address(block.right) + matrix * block.right_gap, [at for _, at in cells])

            def rows(first: Value, counts: Sequence[Value | None]) -> None:
                """A vector for each count of rows, which is None where they fill it."""
                if self.prefetches_stack:
                    next_matrices(block, matrix, first, together * len(counts))
                starts = [(first + at * together, count) for at, count in enumerate(counts)]
                lefts = [self._left_columns(block, left, *start, [row for row, _ in cells]) for start in starts]
                for (row, count), sums in zip(starts, self._sums(lefts, rights), strict=True):
                    live = count * columns if count is not None else code.index(size) if size < len(cells) else None
                    self._finish(block, matrix, row * columns, [sums], live)

            if self.known_rows:
                whole, rest = divmod(self.known_rows, together)
                counts = [*[None] * whole, *[code.index(rest)] * (rest > 0)]
                for at in range(0, len(counts), self.at_once):
                    rows(code.index(at * together), counts[at : at + self.at_once])
                return
            begin = block.row_begin
            for vectors in sorted({self.at_once, 1}, reverse=True):
                end = block.row_end - (block.row_end - begin) % (vectors * together)
                with code.loop(begin, end, vectors * together) as row:
                    rows(row, [None] * vectors)
                begin = end
            if together > 1:
                with code.when(begin < block.row_end):
                    rows(begin, [block.row_end - begin])

    def _left_columns(self, block: Any, left: Value, first: Value, count: Value | None, rows: list[int]) -> list[Value]:
        """For each depth, a vector with these rows from `first` on, of which there are `count` if not all."""
        depth, stored = self._depth, self.left
        start = left + first * (stored.size * (1 if self.left_is_transposed else depth))
        step = block.left_step if self.left_is_transposed else stored.size
        if self.left_is_transposed or self.together == 1:
            return [self._load(start + step * k, stored, self.together, count).shuffle(rows) for k in range(depth)]
        whole = self._load(start, stored, self.together * depth, None if count is None else count * depth)
        return [whole.shuffle([row * depth + k for row in rows]) for k in range(depth)]

    def _right_rows(self, start: Value, columns: list[int]) -> list[Value]:
        """For each depth, a vector with these columns."""
        order, stored, depth, lanes = self.right_order, self.right, self._depth, len(columns)
        if order.line == 1:
            starts = (start + k * order.depth * stored.size for k in range(depth))
            return [self._load(row, stored, self.lanes).shuffle(columns) for row in starts]
        if self.lanes * depth <= SHUFFLED_VECTORS * start.code.lanes(self.arithmetic.accumulator):
            whole = self._load(start, stored, self.lanes * depth)
            return [whole.shuffle([column * depth + k for column in columns]) for k in range(depth)]
        rows: list[Value] = []
        for k in range(0, depth, lanes):
            width = min(lanes, depth - k)
            lines = [self._load(start + (at * depth + k) * stored.size, stored, width) for at in range(self.lanes)]
            rows += transpose_tall([lines[at] for at in columns])[:width]
        return rows
