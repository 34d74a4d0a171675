"""The outer form's microkernel for a product with scattered operands. It differs only in where it finds them."""

from dataclasses import dataclass
from typing import Any

from ...dtypes import Element
from ...jit.records import CACHE_LINE
from ...runtime.call import OUT
from ...simd import memory
from ...simd.code import Index
from ...simd.convert import convert
from ...simd.value import Value
from ...tiles.tile import Tile, clamped
from ..epilogue.access import TilePosition
from ..forms.outer import OuterKernel
from .moves import Offsets, load_runs
from .runs import Cut, Runs
from .tables import DEPTH, OVERHANG

_TILES_AHEAD = 2


def _prefetch(start: Value, offsets: list[Value]) -> None:
    for offset in offsets:
        memory.prefetch(start + offset)


@dataclass(frozen=True)
class ScatteredKernel(OuterKernel):
    """A factor whose slot is given is read in place, through its tables. `right_runs` are those of its rows.

    The hardware's prefetcher cannot follow short runs, so a kernel may itself fetch the result's and the right factor's
    cache lines, a few tiles ahead.
    """

    left_slot: int | None = None
    right_slot: int | None = None
    right_runs: Runs | None = None
    fetches_out: bool = False
    fetches_right: bool = False

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        width = block.column_end - block.column_begin
        column = site.column + width.at_most(_TILES_AHEAD * self.columns)
        is_in_next_row = column >= block.column_end
        below = (width <= self.columns).select(site.row.like(self.rows * _TILES_AHEAD), self.rows)
        ahead = site._replace(
            row=site.row + is_in_next_row.select(below, 0),
            column=is_in_next_row.select(column - width, column),
        )
        if self.fetches_out and (access := self.epilogue.access(OUT)):
            view = ahead.scattered_view(access)
            offsets = self._cache_lines(view.columns, view.runs, access.element)
            for row in range(self.rows):
                _prefetch(view.address + view.rows.of(row), offsets)
        if self.fetches_right and self.right_slot and self.right_runs and isinstance(self.right, Element):
            columns = Offsets.of_group(block, self.right_slot, self.right_slot, ahead.column)
            offsets = self._cache_lines(columns, self.right_runs, self.right)
            with left.code.loop(0, (site.row.equals(block.row_begin) & ~is_in_next_row).select(block.depth, 0)) as k:
                _prefetch(site.start(self.right_slot) + self._depth_offset(site, self.right_slot, k), offsets)
        return super().product(block, site, left, right)

    def _cache_lines(self, columns: Offsets, runs: Runs, element: Element) -> list[Value]:
        """An offset in each that a row of the tile has, as far as the table's overhang reaches."""
        each = min(runs.piece, CACHE_LINE // element.size)
        ends = (0, each - 1) if runs.cut == Cut.WITHIN else (0,)
        return [columns.of(column + end) for column in range(0, min(self.columns, OVERHANG), each) for end in ends]

    def _depth_offset(self, site: TilePosition, slot: int, index: Value) -> Value:
        return Offsets.of_group(site.block, DEPTH, slot, site.block.first_depth).of(index)

    @property
    def _has_adjacent_depths(self) -> bool:
        return self.left_slot is None and super()._has_adjacent_depths

    def _left_rows(self, site: TilePosition, left: Value) -> list[Value]:
        if self.left_slot is None:
            return super()._left_rows(site, left)
        rows = Offsets.of_group(site.block, self.left_slot, self.left_slot, site.row)
        return [site.start(self.left_slot) + rows.of(clamped(row, site.last_row)) for row in range(self.rows)]

    def _left_offset(self, site: TilePosition, index: Value, step: Index) -> Value:
        if self.left_slot is None:
            return super()._left_offset(site, index, step)
        return self._depth_offset(site, self.left_slot, index)

    def _right_vectors(
        self, site: TilePosition, starts: list[Value], index: Value, step: Index, part: int
    ) -> list[Value]:
        if self.right_slot is None:
            return super()._right_vectors(site, starts, index, step, part)
        assert self.right_runs and isinstance(self.right, Element)
        start, vectors = site.start(self.right_slot) + self._depth_offset(site, self.right_slot, index), []
        for at in range(self.vectors):
            columns = Offsets.of_group(site.block, self.right_slot, self.right_slot, site.column + at * self.lanes)
            count = site.live if at == self.vectors - 1 else None
            vectors.append(load_runs(start, columns, self.right_runs, self.right, self.lanes, count))
        return [convert(vector, self.arithmetic.right) for vector in vectors]
