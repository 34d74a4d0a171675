"""Reads a tile at any position of a `PackedMatrix`. `panels.py` describes the layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..dtypes import I64
from ..simd import memory, shuffles
from ..simd.code import Code, Index
from ..simd.convert import convert
from ..simd.value import Value
from ..tiles.panels import PanelLayout
from ..tiles.tile import Tile
from .forwarding import Source
from .kinds import Kind
from .rows import inside, spans


@dataclass(frozen=True)
class Strips(Source):
    """A tile cut into strips of `layout.width` columns, each with its own address and within one panel."""

    kind: Kind
    layout: PanelLayout
    addresses: Sequence[Value]
    step_stride: Value
    live_rows: Value | None = None

    @property
    def group(self) -> int:  # type: ignore[override]
        return self.layout.group

    def steps(self, row: Index, group: int) -> list[list[Value]]:
        if group > self.group:
            rows = [step for at in range(0, group, self.group) for step in self.steps(row + at, 1)]
            return [[shuffles.interleave(column) for column in zip(*rows, strict=True)]]
        kind, width, offset = self.kind, self.layout.width, self.step_stride * (row // self.group)
        strips = [self.layout.load_step(address + offset, width, group) for address in self.addresses]
        per_vector = kind.lanes // width

        def vector(part: Sequence[Value], at: int) -> Value:
            joined = shuffles.concatenate(part[at * per_vector : (at + 1) * per_vector])
            return convert(shuffles.resized(joined, kind.lanes * group), kind.element)

        return [[vector(part, at) for at in range(kind.vectors)] for part in zip(*strips, strict=True)]

    def tile(self) -> Tile:
        def rows_from(row: int) -> list[list[Value]]:
            if self.live_rows is None:
                return self.steps(row, 1)
            exists = self.live_rows > row
            steps = self.steps(exists.select(exists.code.index(row), 0), 1)
            return [[exists.splat(vector.lanes).select(vector, 0) for vector in step] for step in steps]

        return Tile([step for row in range(0, self.kind.rows, self.group) for step in rows_from(row)])


class PackedPlacement:
    """A tile of `kind` whose corner is at (`row`, `column`) of the packed matrix with these fields."""

    def __init__(self, code: Code, kind: Kind, layout: PanelLayout, fields: Any, row: Value, column: Value) -> None:
        self.code, self.kind, self.layout, self.row, self.column = code, kind, layout, row, column
        self.rows, self.columns = (Value(code, code.builder.extract_value(fields.shape, axis), I64) for axis in (0, 1))
        self.data = code.address(Value(code, fields.data, I64))
        self.depth_block, self.block_stride, self.panel_stride = (
            Value(code, field, I64) for field in (fields.depth_block, fields.block_stride, fields.panel_stride)
        )
        self.strip = math.gcd(kind.lanes, layout.width)
        self.strips = -(-kind.columns // self.strip)

    def _block_of(self, row: Value) -> tuple[Value, Value]:
        """The offset of a row's block in its panel, and the row's place in that block."""
        zero, size = self.code.index(0), self.depth_block
        if not self.layout.has_sums:  # then nothing lies between the blocks
            return zero, row
        (block,) = self.code.branch(row < size, lambda: [zero], lambda: [row // size], likely=True)
        return block * self.block_stride, row - block * size

    def _in_panel(self, column: Value, size: int) -> Value:
        return self.data + (self.layout.column_offset(column, self.panel_stride, size) + self.layout.header_bytes)

    def _read(self, row: Value, column: Value, lanes: int) -> Value:
        """The values of `lanes` columns in one row and one panel."""
        offset, depth = self._block_of(row)
        block_depth = (self.rows - (row - depth)).at_most(self.depth_block)
        return self.layout.load_row(lambda size: self._in_panel(column, size) + offset, depth, block_depth, lanes)

    def _stage(self, staged: Value, target: PanelLayout, fill: Value, lanes: int) -> None:
        code, width = self.code, self.strips * self.strip

        def padded(row: Value, column: Value) -> Value:
            def read() -> list[Value]:
                values = convert(self._read(row, column, lanes), target.element)
                return [memory.first_lanes(self.columns - column, lanes).select(values, fill)]

            exists = inside(row, self.rows) & inside(column, self.columns)
            return code.branch(exists, read, lambda: [fill.splat(lanes)])[0]

        with code.loop(0, self.kind.rows, target.group) as top, code.loop(0, width, lanes) as at:
            parts = [padded(self.row + top + part, self.column + at) for part in range(target.group)]
            memory.store(staged + (top * width + at * target.group) * target.element.size, shuffles.interleave(parts))

    def _is_direct(self, depth: Value, height: Value, is_zero_padded: bool) -> Value:
        kind, layout = self.kind, self.layout
        columns = (self.columns + (layout.width - 1)) // layout.width * layout.width if is_zero_padded else self.columns
        is_aligned = (self.row % layout.group).equals(0) & (self.column % self.strip).equals(0)
        is_direct = is_aligned & inside(self.row, self.rows) & (height <= self.rows - self.row)
        is_direct = is_direct & spans(self.column, kind.columns, columns)
        return is_direct & (depth + height <= self.depth_block) if layout.has_sums else is_direct

    def load(self, fill: Value | None) -> Strips:
        code, kind, layout = self.code, self.kind, self.layout
        holds_fill = fill is None or layout.element == kind.element
        can_be_direct = holds_fill and not layout.is_quantized and kind.rows % layout.group == 0
        target = PanelLayout(*((layout.element, layout.group) if can_be_direct else (kind.element, 1)), self.strip)
        staged = code.stack(kind.rows * self.strips * self.strip * target.element.size)

        def stage() -> list[Value]:
            padding = code.constant(target.element, 0) if fill is None else fill
            code.branch(
                (self.column % self.strip).equals(0),
                lambda: self._stage(staged, target, padding, self.strip),
                lambda: self._stage(staged, target, padding, 1),
            )
            places = [staged + at * target.step_bytes for at in range(self.strips)]
            return [code.index(kind.rows), code.index(self.strips * target.step_bytes), *places]

        if not can_be_direct:
            _, step_stride, *addresses = stage()
            return Strips(kind, target, addresses, step_stride)
        offset, depth = self._block_of(self.row)
        # Rows of integer zeros add nothing to a product, so a deep tile may simply end with the matrix.
        may_end_early = fill is None and not kind.element.is_float and layout.group < kind.rows
        height = (self.rows - self.row).at_most(kind.rows) if may_end_early else code.index(kind.rows)

        def in_place() -> list[Value]:
            start = offset + depth * (layout.width * layout.element.size)
            columns = [self.column + at * self.strip for at in range(self.strips)]
            places = [self._in_panel(column, layout.column_bytes) + start for column in columns]
            return [height, code.index(layout.step_bytes), *places]

        is_direct = self._is_direct(depth, height, fill is None)
        live_rows, step_stride, *addresses = code.branch(is_direct, in_place, stage, likely=True)
        return Strips(kind, target, addresses, step_stride, live_rows if may_end_early else None)
