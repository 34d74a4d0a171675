"""The routines around the products: the transforms of the filters, the pixels and the sums, and a check of the pixels.

Vectors run along the channels. Transformed filters are GEMM's panels: for each panel, each position's matrix.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ....hwinfo import CpuFeatures
from ...dtypes import F32, I64, Element
from ...jit.records import Record, record
from ...matmul.epilogue.access import TilePosition
from ...matmul.epilogue.pipeline import Epilogue
from ...matmul.forms.contract import Block
from ...matmul.packing.source import Arguments, Order, Strided
from ...matmul.slots import LEFT
from ...simd import memory
from ...simd.code import Code, State
from ...simd.convert import convert
from ...simd.routine import Fields, Routine
from ...simd.value import Value
from ...tiles.tile import Tile
from .algebra import TAPS, Filtering


@record
class Patch(Record):
    """One tile, whose first pixel is at `row` and `column` of an image of the result.

    `pixels` is where the image's padding starts, `top` and `left` of its first pixel. The transformed pixels go to
    `target`, with the positions `pitch` bytes apart. The block has the addresses of the image, and a panel's columns.
    """

    block: Block
    row: int
    column: int
    pixels: int
    top: int
    left: int
    target: int
    pitch: int
    sums: int


@dataclass(frozen=True)
class _InTotal(Routine):
    features: CpuFeatures
    total: Element

    def is_irregular(self, magnitudes: Value) -> Value:
        """Whether sums of magnitudes show a NaN, or values whose transforms could overflow or become subnormal."""
        least, most = (2.0**-100, 2.0**45) if self.total == F32 else (2.0**-990, 2.0**450)
        return convert((~(magnitudes < most) | ((magnitudes > 0) & (magnitudes < least))).any(), I64)

    def transform_in_place(self, places: Sequence[Value], transform: Callable[[State], State]) -> None:
        lanes = places[0].code.lanes(self.total)
        for place, value in zip(places, transform([memory.load(at, self.total, lanes) for at in places]), strict=False):
            memory.store(place, value)


@dataclass(frozen=True)
class TransformFilters(_InTotal):
    """Fills one panel from `count` filters with these four strides. Returns 1 if they are irregular."""

    arguments = 5

    element: Element
    filtering: Filtering
    width: int

    def emit(self, code: Code, *words: Value) -> Value:
        (start, strides, count, channels, target), span = words, self.filtering.span
        lanes, size, source = code.lanes(self.total), self.total.size, Strided(self.element, Order.NEITHER)
        between, along, down, across = (memory.load(code.address(strides) + 8 * axis, I64) for axis in range(4))
        staged, vector = code.stack(TAPS * span * lanes * size), lanes * size

        def one_vector(channel: Value, first: Value, magnitudes: State) -> State:
            def gather(tap: Value, magnitudes: State) -> State:
                row, column = tap // TAPS, tap % TAPS
                tap_start = code.address(start) + row * down + column * across
                block = Arguments(tap_start, between, along, count, channels, target, pitch=code.index(0))
                taps = convert(source.across(block, first, channel, lanes, count - first), self.total)
                memory.store(staged + (row * span + column) * vector, taps)
                return [magnitudes[0] + abs(taps)]

            magnitudes = code.fold(0, TAPS * TAPS, 1, magnitudes, gather)
            for row in range(TAPS):
                places = [staged + (row * span + at) * vector for at in range(span)]
                self.transform_in_place(places, lambda taps: self.filtering.of_taps(taps[:TAPS]))
            with code.loop(0, span) as column:
                taps = [memory.load(staged + (column + row * span) * vector, self.total, lanes) for row in range(TAPS)]
                for row, value in enumerate(self.filtering.of_taps(taps)):
                    line = (column + row * span) * channels + channel
                    memory.store(code.address(target) + (line * self.width + first) * size, value)
            return magnitudes

        def one_channel(channel: Value, magnitudes: State) -> State:
            return code.fold(
                0, count, lanes, magnitudes, lambda first, magnitudes: one_vector(channel, first, magnitudes)
            )

        return self.is_irregular(code.fold(0, channels, 1, [code.constant(self.total, 0, lanes)], one_channel)[0])


@dataclass(frozen=True)
class _ReadsPixels(_InTotal):
    element: Element
    is_strided: bool

    def along_channels(
        self, x: Any, state: State, body: Callable[[Value, Callable[[Value], Value], State], State]
    ) -> State:
        """`state = body(channel, load, state)` for each vector of channels, where `load` takes a pixel's address."""
        code, channels = x.size.code, x.shape[3]
        lanes, stride = code.lanes(self.total), x.steps[0] if self.is_strided else None
        whole = code.index(0) if self.is_strided else channels & -lanes

        def one(channel: Value, state: State, count: Value | None = None) -> State:
            offset = channel * (self.element.size if stride is None else stride)

            def load(pixel: Value) -> Value:
                return convert(memory.load(pixel + offset, self.element, lanes, count, stride), self.total)

            return body(channel, load, state)

        state = state if self.is_strided else code.fold(0, whole, lanes, state, one)
        return code.fold(whole, channels, lanes, state, lambda channel, state: one(channel, state, channels - channel))


class CheckPixels(_ReadsPixels):
    """Returns 1 if the line of an image that starts at an address is irregular."""

    arguments = 2

    def emit(self, code: Code, *words: Value) -> Value:
        x, together = Fields.at(Block, words[0]).call.operands[LEFT], 4

        def some_pixels(first: Value, magnitudes: State) -> State:
            columns = ((first + at).at_most(x.shape[2] - 1) for at in range(together))
            pixels = [code.address(words[1]) + column * x.strides[2] for column in columns]

            def add(_: Value, load: Callable[[Value], Value], magnitudes: State) -> State:
                return [total + abs(value) for value, total in zip(map(load, pixels), magnitudes, strict=True)]

            return self.along_channels(x, magnitudes, add)

        zeros = [code.constant(self.total, 0, code.lanes(self.total))] * together
        first, *others = code.fold(0, x.shape[2], together, zeros, some_pixels)
        return self.is_irregular(sum(others, first))


@dataclass(frozen=True)
class TransformPixels(_ReadsPixels):
    """Of a `Patch`: along its lines, and then down its columns in place. Pixels outside the image are zeros."""

    filtering: Filtering

    def emit(self, code: Code, *words: Value) -> None:
        patch, span, size = Fields.at(Patch, words[0]), self.filtering.span, self.total.size
        x, target = patch.block.call.operands[LEFT], code.address(patch.target)

        def nearest_inside(place: Value, padding: Value, axis: int) -> tuple[Value, Value]:
            inside = place.at_least(padding).at_most(padding + x.shape[axis] - 1)
            return inside * x.strides[axis], inside.equals(place)

        columns = [nearest_inside(patch.column + at, patch.left, 2) for at in range(span)]
        with code.loop(0, span) as row:
            line, is_line_inside = nearest_inside(patch.row + row, patch.top, 1)

            def along_line(channel: Value, load: Callable[[Value], Value], state: State) -> State:
                pixels = [
                    (is_inside & is_line_inside).select(load(code.address(patch.pixels) + line + offset), 0)
                    for offset, is_inside in columns
                ]
                for at, value in enumerate(self.filtering.of_pixels(pixels)):
                    memory.store(target + (row * span + at) * patch.pitch + channel * size, value)
                return state

            self.along_channels(x, [], along_line)
        with code.loop(0, span) as column, code.loop(0, x.shape[3], code.lanes(self.total)) as channel:
            places = [target + (column + row * span) * patch.pitch + channel * size for row in range(span)]
            self.transform_in_place(places, self.filtering.of_pixels)


@dataclass(frozen=True)
class TransformSums(_InTotal):
    """Gives a `Patch`'s pixels to the epilogue, for the columns of one panel. It has `width` sums for each position."""

    epilogue: Epilogue
    filtering: Filtering
    width: int
    masked: bool

    @property
    def has_user_code(self) -> bool:
        return self.epilogue.has_user_code

    def emit(self, code: Code, *words: Value) -> None:
        patch, (side, span) = Fields.at(Patch, words[0]), (self.filtering.side, self.filtering.span)
        block, lanes, size = patch.block, code.lanes(self.total), self.total.size
        last = (block.call.extents[1] - patch.column).at_most(side) - 1

        def place(row: Value | int, column: Value | int, first: Value) -> Value:
            return code.address(patch.sums) + ((row * span + column) * self.width + first - block.column_begin) * size

        with code.loop(0, span) as column, code.loop(block.column_begin, block.column_end, lanes) as first:
            self.transform_in_place([place(row, column, first) for row in range(span)], self.filtering.of_products)
        rows = (block.call.extents[2] - patch.row).at_most(side)
        with code.loop(0, rows) as row, code.loop(block.column_begin, block.column_end, lanes) as first:
            pixels = self.filtering.of_products(
                [memory.load(place(row, at, first), self.total, lanes) for at in range(span)]
            )
            live = (block.column_end - first).at_most(lanes) if self.masked else None
            site = TilePosition(block, patch.row + row, patch.column, first, side, 1, lanes, live, last)
            self.epilogue.finish(site, Tile([[pixel] for pixel in pixels]).repeating(last))
