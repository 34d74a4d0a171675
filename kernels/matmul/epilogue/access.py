"""Where a tile lies in the result, and how it reaches the operands that are broadcast against the result."""

from enum import IntEnum
from typing import Any, NamedTuple

from ...dtypes import I64, Element
from ...simd import memory
from ...simd.value import Value
from ...tiles.tile import Tile, TileView, clamped
from ..scatter.moves import Offsets, ScatteredView
from ..scatter.runs import Runs
from ..slots import LEFT, RIGHT


class Stride(IntEnum):
    """How an operand moves along an axis."""

    STILL = 0
    UNIT = 1
    STRIDED = 2
    ALIASING = 3  # by a multiple of 1024 bytes, so that all its lines compete for a few cache sets


class Access(NamedTuple):
    """How a kernel reaches one operand that is broadcast against the result.

    A scattered result has the `runs` of the kernel's rows, and the slot of the factor that those rows come from.
    """

    slot: int
    element: Element
    has_rows: bool
    columns: Stride
    has_adjacent_rows: bool = False
    runs: Runs | None = None
    rows_slot: int = LEFT


class TilePosition(NamedTuple):
    """The tile that is being computed. `live` counts the lanes of a row's last vector, if some are missing.

    `last_row` is the last of its rows that exists, if that is known only at run time.
    """

    block: Any
    matrix: Value
    row: Value
    column: Value
    rows: int
    vectors: int
    lanes: int
    live: Value | None
    last_row: Value | None = None

    def row_addresses(self, first: Value) -> list[Value]:
        """Of the left operand's rows."""
        return [first + self.block.left_stride * clamped(row, self.last_row) for row in range(self.rows)]

    def view(self, access: Access) -> TileView:
        steps = self.block.call.operands[access.slot].steps
        address = self.start(access.slot)
        row_stride = steps[1] if access.has_rows else None
        column_stride = steps[0] if access.columns > Stride.UNIT else None
        if row_stride is not None:
            address += self.row * row_stride
        if access.columns != Stride.STILL:
            address += self.column * (access.element.size if column_stride is None else column_stride)
        is_column = access.columns == Stride.STILL
        edges = self.live, self.last_row
        return TileView(address, access.element, row_stride, column_stride, is_column, *edges, access.has_adjacent_rows)

    def start(self, slot: int) -> Value:
        """Of this matrix of an operand."""
        return self.row.code.address(self.block.bases[slot]) + self.matrix * self.block.call.operands[slot].steps[2]

    def scattered_view(self, access: Access) -> ScatteredView:
        assert access.runs
        rows = Offsets.of_group(self.block, access.rows_slot, access.slot, self.row)
        columns = Offsets.of_group(self.block, LEFT + RIGHT - access.rows_slot, access.slot, self.column)
        return ScatteredView(
            self.start(access.slot), access.element, rows, columns, access.runs, self.live, self.last_row
        )

    def store(self, access: Access, tile: Tile) -> None:
        (self.scattered_view if access.runs else self.view)(access).store(tile)

    def load(self, access: Access, element: Element) -> Tile:
        return self.view(access).load(self.rows, self.vectors, self.lanes, element)

    def fail(self, failed: Value, status: int) -> None:
        with failed.code.when(failed, likely=False):
            memory.store(failed.code.address(self.block.status), failed.code.constant(I64, status))
