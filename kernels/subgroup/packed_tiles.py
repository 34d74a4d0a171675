"""Reads a tile at any position of a `PackedMatrix`, whose layout is known only when the code runs.

`tiles/panels.py` describes the layout, and `tiles/prepacked.py` lists the storages that a number type can have. A tile
is read in place where it can be. One that is at an edge, not aligned with the vectors or quantized is first copied to
the stack. A strip is a few neighbouring columns, at most a vector's worth, that always lie within one panel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..dtypes import I64, U64
from ..simd import memory, shuffles
from ..simd.code import Code, Index, State
from ..simd.convert import convert
from ..simd.value import Value
from ..tiles import prepacked
from ..tiles.panels import ColumnAddress, PanelLayout
from ..tiles.quantized_panels import Int8Layout
from ..tiles.tile import Tile
from .forwarding import Source
from .kinds import Kind
from .rows import inside, spans

_ODDS_IN_PLACE = 2000  # so that the copying loops take no registers from the user's loop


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


@dataclass(frozen=True)
class OneOf(Source):
    """The source at place `chosen` of `options`. Integers are stored narrowed, and each width needs its own code."""

    kind: Kind
    chosen: Value
    options: Sequence[Source]

    def read(self, use: Callable[[Source], Tile]) -> Tile:
        shapes: list[Tile] = []

        def values(option: Source) -> State:
            shapes.append(use(option))
            return shapes[-1].values

        merged = self.chosen.code.switch(self.chosen, [partial(values, option) for option in self.options])
        return shapes[0].holding(merged)

    def tile(self) -> Tile:
        return self.read(lambda option: option.tile())


class PackedPlacement:
    """A tile of `kind` whose corner is at (`row`, `column`) of the packed matrix with these `fields`."""

    def __init__(self, code: Code, kind: Kind, fields: Any, row: Value, column: Value) -> None:
        def field(name: str) -> Value:
            return Value(code, getattr(fields, name), I64)

        self.code, self.kind, self.row, self.column = code, kind, row, column
        self.rows, self.columns = (Value(code, code.builder.extract_value(fields.shape, axis), I64) for axis in (0, 1))
        self.data, self.storage, self.scale_depth = code.address(field("data")), field("storage"), field("scale_depth")
        self.width, self.width_inverse, self.panel_stride = map(field, ("width", "width_inverse", "panel_stride"))
        self.depth_block, self.block_stride, self.offsets = map(field, ("depth_block", "block_stride", "offsets"))
        self.storages = prepacked.storages(kind.element)
        self.strip = min(kind.lanes, prepacked.width_multiple(kind.element))
        self.strips = -(-kind.columns // self.strip)

    def _block_of(self, storage: PanelLayout, row: Value) -> tuple[Value, Value]:
        """The offset of a row's block in its panel, and the row's place in that block."""
        zero, size = self.code.index(0), self.depth_block
        if not storage.has_sums:  # then nothing lies between the blocks
            return zero, row
        (block,) = self.code.branch(row < size, lambda: [zero], lambda: [row // size], likely=True)
        return block * self.block_stride, row - block * size

    def _panel_of(self, column: Value) -> tuple[Value, Value]:
        """The address of a column's panel, and the column's place in it. LLVM would not hoist a division from loops."""
        panel = column.view(U64).multiply_high(self.width_inverse).view(I64)
        return self.data + panel * self.panel_stride, column - panel * self.width

    def _row_reader(self, storage: PanelLayout, row: Value) -> Callable[[Value, Value], Value]:
        """A function from a panel and a place in it to one strip of this row's values, dequantized if need be."""
        block, depth = self._block_of(storage, row)
        layout, block_depth = storage.with_width(self.width), (self.rows - (row - depth)).at_most(self.depth_block)
        start = block + layout.header_bytes
        load: Callable[[ColumnAddress], Value] = partial(
            layout.load_row, depth=depth, block_depth=block_depth, lanes=self.strip
        )
        if isinstance(layout, Int8Layout):
            is_one_run = self.scale_depth.equals(0)
            runs_before = is_one_run.select(0, depth >> self.scale_depth.trailing_zeros())
            run = is_one_run.select(block_depth, self.scale_depth)
            load = layout.row_loader(depth, run, runs_before, self.offsets, self.strip)
        return lambda panel, place: load(lambda size: panel + (start + place * size))

    def _copy(self, storage: PanelLayout, staged: Value, target: PanelLayout, fill: Value) -> None:
        """Copy the whole strips that the tile touches to `staged`, with `fill` for what lies outside the matrix."""
        code, lanes, first = self.code, self.strip, self.column & -self.strip
        width = first.equals(self.column).select(code.index(self.strips * lanes), target.width)

        def padded(
            row: Value, read: Callable[[Value, Value], Value], column: Value, panel: Value, place: Value
        ) -> Value:
            def present() -> State:
                values = convert(read(panel, place), target.element)
                return [memory.first_lanes(self.columns - column, lanes).select(values, fill)]

            exists = inside(row, self.rows) & inside(column, self.columns)
            return code.branch(exists, present, lambda: [fill.splat(lanes)], likely=True)[0]

        corner = code.unrelated(self.row)  # or the user's loop gains counters that only this rare path needs
        with code.loop(0, self.kind.rows, target.group) as top:
            rows = [corner + top + part for part in range(target.group)]
            readers = [self._row_reader(storage, row) for row in rows]

            def copy_strip(at: Value, state: State) -> State:
                (panel, place), column = state, first + at
                parts = [padded(*each, column, panel, place) for each in zip(rows, readers, strict=True)]
                offset = top // target.group * target.step_bytes + at * target.column_bytes
                memory.store(staged + offset, shuffles.interleave(parts))
                place += (column >= 0).select(place.like(lanes), 0)
                is_past = place.equals(self.width)
                return [is_past.select(panel + self.panel_stride, panel), is_past.select(0, place)]

            code.fold(0, width, lanes, self._panel_of(first.at_least(0)), copy_strip)

    def _staged(self, storage: PanelLayout, fill: Value) -> State:
        """Copy the tile to the stack in this storage. Gives its height, step stride and strips' addresses there."""
        code, target = self.code, storage.with_width((self.strips + 1) * self.strip)
        staged = code.stack(target.data_bytes(self.kind.rows))
        code.switch(self.storage, [partial(self._copy, each, staged, target, fill) for each in self.storages])
        first = staged + (self.column & self.strip - 1) * target.column_bytes
        addresses = [first + at * self.strip * target.column_bytes for at in range(self.strips)]
        return [code.index(self.kind.rows), code.index(target.step_bytes), *addresses]

    def _may_end_early(self, storage: PanelLayout, fill: Value | None) -> bool:
        """Rows of integer zeros add nothing to a product, so a deep tile may simply end with the matrix."""
        return fill is None and not self.kind.element.is_float and storage.group < self.kind.rows

    def _in_place(self, storage: PanelLayout, fill: Value | None) -> State:
        """Whether the tile can be read where it lies, followed by what `_staged` gives."""
        code, kind, row = self.code, self.kind, self.row
        columns = self.columns
        if fill is None:  # the last panel is padded with zeros
            columns += (self.width - 1) - self._panel_of(columns + (self.width - 1))[1]
        is_across = spans(self.column, kind.columns, columns) & (self.column & self.strip - 1).equals(0)
        # What a loop along the depth does not change is folded into one bound, and so costs it nothing.
        rows = (is_across & self.storage.equals(self.storages.index(storage))).select(self.rows, 0)
        if self._may_end_early(storage, fill):
            is_direct, height = inside(row, rows), (self.rows - row).at_most(kind.rows)
        else:
            is_direct, height = spans(row, kind.rows, rows), code.index(kind.rows)
        block, depth = self._block_of(storage, row)
        is_direct &= (row % storage.group).equals(0)
        if storage.has_sums:
            is_direct &= depth + height <= self.depth_block
        layout = storage.with_width(self.width)
        start = block + layout.header_bytes + depth * (self.width * storage.element.size)
        strips = (self._panel_of(self.column + at * self.strip) for at in range(self.strips))
        addresses = [panel + place * storage.column_bytes + start for panel, place in strips]
        return [is_direct, height, code.index(layout.step_bytes), *addresses]

    def load(self, fill: Value | None) -> Source:
        code, kind = self.code, self.kind
        direct = [each for each in self.storages if not each.is_quantized and kind.rows % each.group == 0]
        # The copy on the stack must hold any value, and so is read like a matrix that was not narrowed.
        widest = self.storages[0] if self.storages[0] in direct else PanelLayout(kind.element, 1, 1)
        options = list(dict.fromkeys([widest, *direct]))

        def staged() -> State:
            return [code.index(0), *self._staged(widest, code.constant(kind.element, 0) if fill is None else fill)]

        def in_place(storage: PanelLayout) -> State:
            is_direct, *place = self._in_place(storage, fill)
            return [is_direct, code.index(options.index(storage)), *place]

        if direct:
            numbers = [self.storages.index(storage) for storage in direct]
            is_direct, *found = code.switch(self.storage, [partial(in_place, each) for each in direct], numbers)
            chosen, height, step_stride, *addresses = code.branch(
                is_direct, lambda: found, staged, True, _ODDS_IN_PLACE
            )
        else:
            chosen, height, step_stride, *addresses = staged()

        def strips(storage: PanelLayout) -> Strips:
            live_rows = height if storage in direct and self._may_end_early(storage, fill) else None
            return Strips(kind, storage.with_width(self.strip), addresses, step_stride, live_rows)

        return OneOf(kind, chosen, [strips(storage) for storage in options])
