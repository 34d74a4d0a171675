"""The forms for tiny matrices that lie without gaps. Several matrices, or several rows, share a vector, and shuffles
bring the factors to their lanes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from ...dtypes import Element
from ...jit.primitives import power_of_two
from ...registry import vector_registers
from ...runtime.call import OUT
from ...simd import memory
from ...simd.code import Code, Index
from ...simd.convert import convert
from ...simd.routine import Fields
from ...simd.shuffles import concatenate, transpose_tall
from ...simd.value import Value
from ...tiles.product import Product
from ...tiles.tile import Tile
from ..epilogue.access import TilePosition
from ..slots import LEFT, RIGHT
from .contract import CHAINS, Block, Microkernel
from .prefetch import next_matrices

SHUFFLED_VECTORS = 3  # a transposed matrix that fills more is cheaper to transpose in squares


class Dense(NamedTuple):
    """The steps of a factor's two axes, in elements."""

    line: int
    depth: int


@dataclass(frozen=True)
class _ShufflingKernel(Microkernel):
    """`lanes` is the number of columns. Results are contiguous."""

    right: Element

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

    def _finish(self, block: Any, matrix: Index, first: Value, sums: list[Value], live: Value | None) -> None:
        """Of the elements from `first` on."""
        code = first.code
        site = TilePosition(block, code.index(matrix), code.index(0), first, 1, len(sums), sums[0].lanes, live)
        self.epilogue.finish(site, Tile([sums]).converted(self.epilogue.total))


class Places(NamedTuple):
    """Where an operand's elements lie: the sum of an offset for each of its two axes, in steps of `matrix`.

    A factor's axes are its lines and the depth, and the result's its rows and columns.
    """

    matrix: int
    first: tuple[int, ...]
    second: tuple[int, ...]

    @property
    def span(self) -> int:
        return max(self.first) + max(self.second) + 1


Offsets = tuple[int, ...]  # one for each lane


def lane_offsets(places: Sequence[Places], count: int, lanes: int) -> list[list[tuple[Offsets, Offsets]]]:
    """For each vector of `count` results and each depth, where its two factors' lanes lie. `places` are by slot."""
    out, a, b = places
    cells = sorted(
        (at * out.matrix + row + column, at * a.matrix + left, at * b.matrix + right)
        for at in range(count)
        for row, left in zip(out.first, a.first, strict=True)
        for column, right in zip(out.second, b.first, strict=True)
    )
    lanes = min(lanes, power_of_two(len(cells)))
    cells += cells[-1:] * (-len(cells) % lanes)
    return [
        [
            (tuple(cell[LEFT] + one for cell in vector), tuple(cell[RIGHT] + other for cell in vector))
            for one, other in zip(a.second, b.second, strict=True)
        ]
        for vector in (cells[at : at + lanes] for at in range(0, len(cells), lanes))
    ]


@dataclass(frozen=True)
class BatchedSmallKernel(_ShufflingKernel):
    """Loads `together` matrices whole, and fills vectors with their results. `places` are by slot."""

    places: tuple[Places, ...]
    together: int

    def emit(self, code: Code, *words: Value) -> None:
        block, together = Fields.at(Block, words[0]), self.together
        whole = block.matrices - block.matrices % together
        for first, last, count in [(code.index(0), whole, together), (whole, block.matrices, 1)][: 1 + (together > 1)]:
            vectors = lane_offsets(self.places, count, code.lanes(self.arithmetic.accumulator))
            with code.when(first < last):
                shared = {
                    slot: self._shared_reader(block, slot, first, [step[slot - LEFT] for step in chain(*vectors)])
                    for slot in (LEFT, RIGHT)
                    if not self.places[slot].matrix
                }
                with code.loop(first, last, count) as matrix:
                    for at in range(0, len(vectors), CHAINS):
                        readers = [
                            shared.get(slot) or self._reader(block, slot, matrix, count) for slot in (LEFT, RIGHT)
                        ]
                        sums = self._vectors(vectors[at : at + CHAINS], *readers)
                        lanes, size = sums[0].lanes, self.places[OUT].matrix
                        missing = (at + len(sums)) * lanes - count * size
                        live = code.index(lanes - missing) if missing > 0 else None
                        self._finish(block, 0, matrix * size + at * lanes, sums, live)

    def _reader(self, block: Any, slot: int, first: Value, count: int) -> Callable[[Offsets], Value]:
        """Gives any elements of a factor's `count` matrices from `first` on, as a vector."""
        code, places, element = first.code, self.places[slot], self.arithmetic.accumulator
        address, stored = (block.left, self.left) if slot == LEFT else (block.right, self.right)
        start = code.address(address) + first * (places.matrix * stored.size)
        lanes, size = code.lanes(element), places.span + (count - 1) * places.matrix

        @cache
        def vector(offset: int) -> Value:
            return self._load(start + offset * stored.size, stored, min(lanes, size - offset))

        @cache
        def read(offsets: Offsets) -> Value:
            if len(set(offsets)) == 1:
                return convert(memory.load(start + offsets[0] * stored.size, stored), element).splat(len(offsets))
            if places.span > 2 * lanes and max(offsets) - min(offsets) < lanes:  # all depths then share one pattern
                low = min(offsets)
                return vector(low).shuffle([offset - low for offset in offsets])
            sources = sorted({offset // lanes for offset in offsets})
            whole = concatenate([vector(index * lanes) for index in sources])
            return whole.shuffle([sources.index(offset // lanes) * lanes + offset % lanes for offset in offsets])

        return read

    def _shared_reader(self, block: Any, slot: int, first: Value, wanted: list[Offsets]) -> Callable[[Offsets], Value]:
        """It shuffles once for the whole stack. Many vectors wait in memory that is aligned, as spills may not be."""
        code, read, element = first.code, self._reader(block, slot, first, 1), self.arithmetic.accumulator
        vectors = {offsets: read(offsets) for offsets in wanted}
        if len(vectors) <= vector_registers(code.features) // 2:
            return vectors.__getitem__
        size = len(wanted[0]) * element.size
        start = code.unrelated(code.stack(len(vectors) * size))
        places = {offsets: start + at * size for at, offsets in enumerate(vectors)}
        for offsets, vector in vectors.items():
            memory.store(places[offsets], vector)
        return lambda offsets: memory.load(places[offsets], element, len(offsets))

    def _vectors(
        self,
        vectors: list[list[tuple[Offsets, Offsets]]],
        left: Callable[[Offsets], Value],
        right: Callable[[Offsets], Value],
    ) -> list[Value]:
        """They advance together, to hide the latency."""
        element = self.arithmetic.accumulator
        multiplier = Product(self.arithmetic, element, element)
        sums = [multiplier.start(Tile([[right(vectors[0][0][1]).like(0)]]))] * len(vectors)
        for steps in zip(*vectors, strict=True):
            for at, (one, other) in enumerate(steps):
                sums[at] = multiplier.step(sums[at], [left(one)].__getitem__, [right(other)])
        return [multiplier.finish(each).values[0] for each in sums]


@dataclass(frozen=True)
class ShortRowsKernel(_ShufflingKernel):
    """A vector holds `together` rows of the result, and the right matrix stays in registers for all of its rows.

    With `known_rows` there is no loop over them. Up to `at_once` vectors are computed side by side.
    """

    right_order: Dense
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
            rights = self._right_rows(
                block, code.address(block.right) + matrix * block.right_gap, [at for _, at in cells]
            )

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

    def _sums(self, lefts: Sequence[Sequence[Value]], rights: Sequence[Value]) -> list[Value]:
        """For each of `lefts`, its sum of products with `rights`. They advance together, to hide the latency."""
        element = self.arithmetic.accumulator
        multiplier = Product(self.arithmetic, element, element)
        sums = multiplier.start(Tile.filled(len(lefts), 1, rights[0].like(0)))
        for column, right in zip(zip(*lefts, strict=True), rights, strict=True):
            sums = multiplier.step(sums, column.__getitem__, [right])
        return multiplier.finish(sums).values

    def _left_columns(self, block: Any, left: Value, first: Value, count: Value | None, rows: list[int]) -> list[Value]:
        """For each depth, a vector with these rows from `first` on, of which there are `count` if not all."""
        depth, stored = self._depth, self.left
        start = left + first * (stored.size * (1 if self.left_is_transposed else depth))
        step = block.left_step if self.left_is_transposed else stored.size
        if self.left_is_transposed or self.together == 1:
            return [self._load(start + step * k, stored, self.together, count).shuffle(rows) for k in range(depth)]
        whole = self._load(start, stored, self.together * depth, None if count is None else count * depth)
        return [whole.shuffle([row * depth + k for row in rows]) for k in range(depth)]

    def _right_rows(self, block: Any, start: Value, columns: list[int]) -> list[Value]:
        """For each depth, a vector with these columns."""
        order, stored, depth, lanes = self.right_order, self.right, self._depth, len(columns)
        if order.line == 1:
            step = block.right_stride if self.lanes == 1 else order.depth * stored.size
            starts = (start + step * k for k in range(depth))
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
