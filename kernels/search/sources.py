"""How queries and points are read, by GEMM's packers and by the kernels here. Each of their rows is a line."""

from dataclasses import dataclass
from math import gcd
from typing import Any

from ..dtypes import Element
from ..matmul.packing.source import Arguments, Order, Source, Strided
from ..simd import memory, shuffles
from ..simd.convert import convert
from ..simd.routine import Fields
from ..simd.value import Value
from ..tiles.panels import PanelLayout
from .records import Rows

_DEPTH_MULTIPLE = 32  # of a packed matrix's blocks


def arguments_of(word: Value) -> Arguments:
    """For reading the `Rows` at this address outside a packer."""
    rows, nothing = Fields.at(Rows, word), word.like(0)
    with word.code.builder.goto_entry_block():  # where the record's fields are loaded
        address = word.code.address(word)
    return Arguments(address, rows.stride, rows.step, nothing, rows.depth, nothing, nothing)


def _rows(block: Arguments) -> Any:
    """A source here is given the address of a `Rows` record, and not that of the data."""
    return Fields(Rows, block.source)


class InArray(Source):
    def _array(self, block: Arguments) -> tuple[Strided, Arguments]:
        rows = _rows(block)
        start = block.source.code.address(rows.data) + rows.first * block.line_stride
        return Strided(self.element, self.order), block._replace(source=start)

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        array, block = self._array(block)
        if self.order == Order.LINES:
            array = Strided(self.element, Order.NEITHER)
        return array.along(block, line, k, lanes, count)

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        array, block = self._array(block)
        return array.across(block, line, k, lanes, count)

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        array, block = self._array(block)
        array.prefetch(block, line, k, offset)


@dataclass(frozen=True)
class InPanels(Source):
    """The columns of a `PackedMatrix`, with the values that `unpack` gives."""

    layout: PanelLayout

    def _load(self, block: Arguments, line: Value, k: Value, lanes: int, depth_block: Value) -> Value:
        rows, layout = _rows(block), self.layout
        packed, top = rows.packed, depth_block * rows.packed.depth_block
        start = k.code.address(packed.data) + depth_block * packed.block_stride + layout.header_bytes

        def column(size: int) -> Value:
            return start + layout.column_offset(rows.first + line, packed.panel_stride, size)

        values = layout.load_row(column, k - top, (packed.rows - top).at_most(packed.depth_block), lanes)
        return convert(values, self.element)

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        code, size = k.code, self.element.size
        staged, end = code.stack(lanes * size), code.index(lanes) if count is None else count.at_most(lanes)
        memory.store(staged, code.constant(self.element, 0, lanes))
        for first in range(0, lanes, _DEPTH_MULTIPLE):
            depth_block = (k + first) // _rows(block).packed.depth_block
            with code.loop(first, end.at_most(first + _DEPTH_MULTIPLE)) as lane:
                memory.store(staged + lane * size, self._load(block, line, k + lane, 1, depth_block))
        return memory.load(staged, self.element, lanes)

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        """In pieces that lie within one panel. A piece past the last line is that line's piece again."""
        piece, depth_block = gcd(lanes, self.layout.width), k // _rows(block).packed.depth_block
        starts = [line + at for at in range(0, lanes, piece)]
        if count is not None:
            starts = [start.at_most((block.lines - 1) & -piece) for start in starts]
        values = shuffles.concatenate([self._load(block, start, k, piece, depth_block) for start in starts])
        return values if count is None else memory.first_lanes(count, lanes).select(values, values.like(0))

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        """Panels are read in order, which the hardware follows."""


@dataclass(frozen=True)
class Centred(Source):
    """Another source less the row at `Rows.centre`, in this one's type."""

    plain: Source

    def _centre(self, block: Arguments, k: Value) -> Value:
        return k.code.address(_rows(block).centre) + k * self.element.size

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        values = convert(self.plain.along(block, line, k, lanes, count), self.element)
        return values - memory.load(self._centre(block, k), self.element, lanes, count)

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        values = convert(self.plain.across(block, line, k, lanes, count), self.element)
        values -= memory.load(self._centre(block, k), self.element)
        return values if count is None else memory.first_lanes(count, lanes).select(values, 0)

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        self.plain.prefetch(block, line, k, offset)


@dataclass(frozen=True)
class Prefetching(Source):
    """Another source, each of whose loads along a line also prefetches `lead` bytes further on."""

    plain: Source
    lead: int

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        self.plain.prefetch(block, line, k, self.lead)
        return self.plain.along(block, line, k, lanes, count)

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        return self.plain.across(block, line, k, lanes, count)

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        self.plain.prefetch(block, line, k, offset)


def source_of(element: Element, order: Order, layout: PanelLayout | None) -> Source:
    return InPanels(element, Order.LINES, layout) if layout else InArray(element, order)
