"""A matrix held in vector registers. The library's microkernels and users' kernels are both made of these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..dtypes import Element
from ..jit.primitives import power_of_two
from ..simd import memory, shuffles
from ..simd.code import Index, State
from ..simd.convert import convert
from ..simd.value import Emitter, Value


@dataclass(frozen=True)
class Tile:
    """Rows of vectors, all with the same type and lanes."""

    rows: Sequence[Sequence[Value]]

    @classmethod
    def build(cls, height: int, vectors: int, make: Callable[[int, int], Value]) -> Tile:
        """From `make(row, vector)`."""
        return cls([[make(row, vector) for vector in range(vectors)] for row in range(height)])

    @classmethod
    def filled(cls, height: int, vectors: int, value: Value) -> Tile:
        return cls([[value] * vectors] * height)

    @property
    def height(self) -> int:
        return len(self.rows)

    @property
    def vectors(self) -> int:
        return len(self.rows[0])

    @property
    def lanes(self) -> int:
        return self.rows[0][0].lanes

    @property
    def element(self) -> Element:
        return self.rows[0][0].element

    @property
    def code(self) -> Emitter:
        return self.rows[0][0].code

    @property
    def values(self) -> State:
        """The vectors row by row, to carry through a loop or a branch."""
        return [value for row in self.rows for value in row]

    def holding(self, values: Sequence[Value]) -> Tile:
        """A tile of this shape from such a list."""
        return Tile.build(self.height, self.vectors, lambda row, vector: values[row * self.vectors + vector])

    def map(self, function: Callable[..., Value], *others: Tile) -> Tile:
        """Apply a function to each vector, with the matching vector of each other tile."""
        return self.holding([function(*group) for group in zip(self.values, *(o.values for o in others), strict=True)])

    def converted(self, element: Element) -> Tile:
        return self.map(lambda value: convert(value, element))

    def repeating(self, last_row: Value | None) -> Tile:
        """With that row in place of those after it, as a `TileView` with this `last_row` stores them over it."""
        if last_row is None:
            return self
        rows = list(self.rows)
        for row in range(1, self.height):
            rows[row] = list(map((last_row < row).select, rows[row - 1], rows[row]))
        return Tile(rows)


def clamped(index: int, last: Value | None) -> Index:
    """A row or column of a tile whose edge is known only at run time."""
    return index if last is None or index == 0 else last.at_most(index)


@dataclass(frozen=True)
class TileView:
    """A tile's place in memory, for the microkernels, whose tiles never cross an edge but in their last lanes.

    Rows are `row_stride` bytes apart, or all the same row if that is None.

    Elements are adjacent, unless `column_stride` gives their distance or `is_column` says that a row is one value.
    Only the first `live` lanes of each row's last vector exist, if `live` is given. Rows past `last_row`, if that
    is given, are that row again: they load its values, and so store its results. If it
    `has_adjacent_rows`, as a transposed matrix does, each column is stored at once.
    """

    address: Value
    element: Element
    row_stride: Value | int | None
    column_stride: Value | None = None
    is_column: bool = False
    live: Value | None = None
    last_row: Value | None = None
    has_adjacent_rows: bool = False

    def _place(self, row: int, vector: int, lanes: int) -> Value:
        step = self.element.size if self.column_stride is None else self.column_stride
        return (
            self.address
            + (0 if self.row_stride is None else self.row_stride * clamped(row, self.last_row))
            + step * (vector * lanes)
        )

    def _count(self, vector: int, vectors: int) -> Value | None:
        return self.live if vector == vectors - 1 else None

    def load(self, height: int, vectors: int, lanes: int, element: Element) -> Tile:
        """Converted to `element`. A value that repeats is loaded once."""

        def load_row(row: int) -> list[Value]:
            if self.is_column:
                return [convert(memory.load(self._place(row, 0, lanes), self.element), element).splat(lanes)] * vectors
            loaded = [
                memory.load(
                    self._place(row, at, lanes), self.element, lanes, self._count(at, vectors), self.column_stride
                )
                for at in range(vectors)
            ]
            return [convert(value, element) for value in loaded]

        return Tile([load_row(0)] * height if self.row_stride is None else [load_row(row) for row in range(height)])

    def store(self, tile: Tile) -> None:
        """Converted to the view's type."""
        if self.has_adjacent_rows and tile.height > 1:
            self._store_columns(tile.converted(self.element))
            return
        for row, values in enumerate(tile.rows):
            for at, value in enumerate(values):
                place, count = self._place(row, at, tile.lanes), self._count(at, tile.vectors)
                memory.store(
                    place, convert(value, self.element), count, self.column_stride, swapped=self.element.swapped
                )

    def _store_columns(self, tile: Tile) -> None:
        """By way of a transposed copy on the stack, since unrolling every column's store would slow compiling."""
        assert self.column_stride is not None and self.last_row is None
        code, size, height = tile.code, tile.element.size, power_of_two(tile.height)
        staged = code.stack(height * tile.vectors * tile.lanes * size)
        rows = [*tile.rows, *[tile.rows[-1]] * (height - tile.height)]
        for index, vector in enumerate(v for same in zip(*rows, strict=True) for v in shuffles.zip_lanes(same)):
            memory.store(staged + index * tile.lanes * size, vector)
        columns = (tile.lanes if self.live is None else self.live) + (tile.vectors - 1) * tile.lanes
        with code.loop(0, columns) as at:
            column = memory.load(staged + at * (height * size), tile.element, tile.height)
            memory.store(self.address + at * self.column_stride, column, swapped=self.element.swapped)
