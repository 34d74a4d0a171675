"""Loads and stores through tables of offsets."""

from typing import Any, NamedTuple

from ...dtypes import I64, Element
from ...simd import memory, shuffles
from ...simd.code import Index
from ...simd.routine import Fields
from ...simd.value import Value
from ...tiles.tile import Tile, TileView, clamped
from .runs import Cut, Runs
from .tables import Scatter


class Offsets(NamedTuple):
    """A table, from some entry on."""

    address: Value

    @classmethod
    def at(cls, table: Value, first: Value) -> "Offsets":
        """`table` is an integer."""
        return cls(table.code.address(table) + first * I64.size)

    @classmethod
    def of_group(cls, block: Any, kind: int, slot: int, first: Value) -> "Offsets":
        """The table that all threads share, in a microkernel."""
        return cls.at(Fields.at(Scatter, block.call.scatter).groups[kind].tables[slot], first)

    def of(self, index: Index) -> Value:
        return memory.load(self.address + index * I64.size, I64)

    def halves(self, index: Index, lanes: int, size: int) -> tuple[Value, Value, Value]:
        """For a piece that two runs may share: where it would start in each, and the mask of the first run's lanes."""
        first, second = self.of(index), self.of(index + (lanes - 1)) - (lanes - 1) * size
        adjacent = first.code.vector(I64, range(0, lanes * size, size)) + first
        return first, second, memory.load(self.address + index * I64.size, I64, lanes).equals(adjacent)


def load_runs(start: Value, offsets: Offsets, runs: Runs, element: Element, lanes: int, count: Value | None) -> Value:
    """As `memory.load`. Lanes from `count` on may be read, at the offsets of the table's overhang."""
    if runs.cut == Cut.NEVER:
        return memory.load(start + offsets.of(0), element, lanes, count)
    piece = min(runs.piece, lanes)

    def load_piece(index: int) -> Value:
        if runs.cut == Cut.BETWEEN:
            return memory.load(start + offsets.of(index), element, piece)
        first, second, is_first = offsets.halves(index, piece, element.size)
        head = memory.load_where(start + first, is_first, start.code.constant(element.native_order, 0, piece))
        return memory.decoded(memory.load_where(start + second, ~is_first, head), element)

    if piece == 1:
        whole = memory.gather_from([start + offsets.of(lane) for lane in range(lanes)], element)
    else:
        whole = shuffles.concatenate([load_piece(index) for index in range(0, lanes, piece)])
    return whole if count is None else memory.first_lanes(count, lanes).select(whole, whole.like(0))


class ScatteredView(NamedTuple):
    """A tile's place in a scattered result, with the edges of a `TileView`. `runs` are those of its rows."""

    address: Value
    element: Element
    rows: Offsets
    columns: Offsets
    runs: Runs
    live: Value | None
    last_row: Value | None

    def store(self, tile: Tile) -> None:
        """Converted to the view's type."""
        tile = tile.converted(self.element)
        starts = [self.address + self.rows.of(clamped(row, self.last_row)) for row in range(tile.height)]
        pieces = max(1, tile.lanes // self.runs.piece)
        if self.runs.cut == Cut.NEVER or (self.runs.cut == Cut.BETWEEN and pieces <= 4):
            self._store_from_registers(tile, starts, 1 if self.runs.cut == Cut.NEVER else pieces)
        else:
            self._store_from_stack(tile, starts)

    def _put(self, place: Value, value: Value, count: Value | None = None) -> None:
        memory.store(place, value, count, swapped=self.element.swapped)

    def _store_from_registers(self, tile: Tile, starts: list[Value], pieces: int) -> None:
        piece = tile.lanes // pieces
        offsets = [self.columns.of(column) for column in range(0, tile.vectors * tile.lanes, piece)]
        for start, row in zip(starts, tile.rows, strict=True):
            for index, offset in enumerate(offsets):
                vector, first = divmod(index * piece, tile.lanes)
                count = self.live - first if self.live is not None and vector == tile.vectors - 1 else None
                self._put(start + offset, row[vector].shuffle(range(first, first + piece)), count)

    def _store_from_stack(self, tile: Tile, starts: list[Value]) -> None:
        """In a loop over the pieces, since unrolling so many stores would slow compiling."""
        code, element, width = tile.code, tile.element, tile.vectors * tile.lanes
        piece, staged = min(self.runs.piece, tile.lanes), code.stack(tile.height * width * element.size)
        TileView(staged, element, width * element.size).store(tile)
        columns = code.index(width) if self.live is None else self.live + (width - tile.lanes)
        with code.loop(0, columns, piece) as column:
            places = (staged + (column + row * width) * element.size for row in range(tile.height))
            pairs = [(start, memory.load(place, element, piece)) for start, place in zip(starts, places, strict=True)]
            if self.runs.cut == Cut.WITHIN and piece > 1:
                self._store_across_runs(pairs, column, columns - column)
            else:
                self._store_pieces(pairs, self.columns.of(column))

    def _store_pieces(self, pairs: list[tuple[Value, Value]], offset: Value) -> None:
        for start, value in pairs:
            self._put(start + offset, value)

    def _store_across_runs(self, pairs: list[tuple[Value, Value]], column: Value, count: Value) -> None:
        piece = pairs[0][1].lanes
        first, second, is_first = self.columns.halves(column, piece, self.element.size)

        def in_halves() -> None:
            exists = memory.first_lanes(count, piece)
            for start, value in pairs:
                for offset, mask in ((first, is_first & exists), (second, ~is_first & exists)):
                    memory.store_where(start + offset, mask, value, swapped=self.element.swapped)

        is_whole = (count >= piece) & ~(~is_first).any()
        column.code.branch(is_whole, lambda: self._store_pieces(pairs, first), in_halves)
