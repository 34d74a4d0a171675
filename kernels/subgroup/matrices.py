"""Reads and writes a tile at any position of a strided matrix, touching nothing outside it.

A tile that lies inside, with adjacent columns, is moved directly. Any other is staged: it goes through the stack.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..simd import memory, shuffles
from ..simd.code import Index
from ..simd.value import Value
from ..tiles.tile import Tile
from .kinds import Kind, Left
from .rows import Rows, fill_rows, has_masks, inside, is_adjacent, overlap, read_run, spans, write_run


@dataclass(frozen=True)
class Placement:
    """A tile of `kind` whose corner is at (`row`, `column`) of a matrix. A stride that is an `int` is one element."""

    kind: Kind
    address: Value
    shape: Sequence[Value]
    row_stride: Index
    column_stride: Index
    row: Value
    column: Value

    @property
    def _corner(self) -> Value:
        return self.address + self.row * self.row_stride + self.column * self.column_stride

    @property
    def _is_interior(self) -> Value:
        return spans(self.row, self.kind.rows, self.shape[0]) & spans(self.column, self.kind.columns, self.shape[1])

    @property
    def _is_direct(self) -> Value:
        """Whether the tile's rows can be moved as whole vectors."""
        if self.kind.columns == 1:
            return self._is_interior
        return self._is_interior & is_adjacent(self.address.code, self.column_stride, self.kind.element)

    def _copy(self, staged: Rows, run: Callable[..., None]) -> None:
        """Move the part that lies inside the matrix, row by row, with `read_run` or `write_run`."""
        above, height = overlap(self.row, self.kind.rows, self.shape[0])
        before, width = overlap(self.column, self.kind.columns, self.shape[1])
        first = self._corner + before * self.column_stride
        with self.address.code.loop(above, above + height) as row:
            run(self.kind, staged.place(row, before), first + row * self.row_stride, self.column_stride, width)

    def _transpose(self, staged: Rows) -> None:
        code, kind, side = self.address.code, self.kind, self.kind.lanes
        with code.loop(0, kind.columns, side) as left, code.loop(0, kind.rows, side) as top:
            first = self._corner + top * self.row_stride + left * self.column_stride
            square = [memory.load(first + self.column_stride * at, kind.element, side) for at in range(side)]
            for at, vector in enumerate(shuffles.transpose(square)):
                memory.store(staged.place(top + at, left), vector)

    def _pad(self, staged: Rows, fill: Value) -> None:
        """Stage the tile, with `fill` for what lies outside the matrix."""
        code, kind, lanes = self.address.code, self.kind, self.kind.lanes
        if not (isinstance(self.column_stride, int) and lanes > 1 and has_masks(code, kind.element)):
            fill_rows(staged, fill)
            self._copy(staged, read_run)
            return
        before, width = overlap(self.column, kind.columns, self.shape[1])
        starts = range(0, kind.columns, lanes)
        masks = [
            memory.first_lanes(before + width - at, lanes) & ~memory.first_lanes(before - at, lanes) for at in starts
        ]
        with code.loop(0, kind.rows) as row:
            first = self._corner + row * self.row_stride
            places = [first + at * kind.element.size for at in starts]
            vectors = code.branch(
                inside(self.row + row, self.shape[0]),
                lambda: [memory.load_where(*each, fill.splat(lanes)) for each in zip(places, masks, strict=True)],
                lambda: [fill.splat(lanes)] * kind.vectors,
                likely=True,
            )
            for at, vector in zip(starts, vectors, strict=True):
                memory.store(staged.place(row, at), vector)

    def load(self, fill: Value | None) -> Rows:
        code, kind = self.address.code, self.kind
        staged = Rows.on_stack(code, kind)
        # A product broadcasts such elements one at a time, so they need not be adjacent.
        is_strided = isinstance(kind, Left) and kind.element.size >= 4 and not isinstance(self.column_stride, int)
        is_transposed = isinstance(self.row_stride, int) and not isinstance(self.column_stride, int)

        def pad() -> None:
            self._pad(staged, code.constant(kind.element, 0) if fill is None else fill)

        def stage() -> list[Value]:
            if (
                is_transposed
                and not is_strided
                and kind.lanes > 1
                and kind.rows % kind.lanes == 0 == kind.columns % kind.lanes
            ):
                code.branch(self._is_interior, lambda: self._transpose(staged), pad)
            else:
                pad()
            return [staged.start(0), code.index(kind.row_bytes), code.index(kind.element.size)]

        address, row_stride, column_stride = code.branch(
            self._is_interior if is_strided else self._is_direct,
            lambda: [self._corner, code.index(self.row_stride), code.index(self.column_stride)],
            stage,
            likely=True,
        )
        return Rows.strided(kind, address, row_stride, column_stride if is_strided else None)

    def store(self, tile: Tile) -> None:
        tile.code.branch(
            self._is_direct,
            lambda: Rows.strided(self.kind, self._corner, self.row_stride).write(tile),
            lambda: self._copy(Rows.on_stack(tile.code, self.kind, tile), write_run),
            likely=True,
        )
