"""GEMM's tiles and epilogue, with each row found through a table and the depth cut into runs.

All pixels of a `Piece` have the same taps inside the image. So the padding is never read or multiplied, and the loop
along the depth tests nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any

from ...hwinfo import CpuFeatures
from ..dtypes import F32, I64
from ..jit.records import FIELDS, Record, record, size_of
from ..matmul.epilogue.access import Access, TilePosition
from ..matmul.forms.contract import Block, Microkernel
from ..matmul.slots import LEFT, PRODUCT_SLOTS
from ..simd import memory, shuffles
from ..simd.code import Code, Index, State
from ..simd.convert import convert
from ..simd.routine import Fields, Routine
from ..simd.value import Value
from ..tiles.panels import PanelLayout
from ..tiles.product import Product, load_group
from ..tiles.tile import Tile, TileView

# From the sums, an offset in the image and a place in a panel, to the next sums.
Step = Callable[[Tile, Value, Value], Tile]


@record
class Run(Record):
    """Steps of the depth that are evenly spaced in the image: the bytes from a pixel to the first of them, and from a
    panel's start to where they begin and end.
    """

    left: int
    begin: int
    end: int


RUN_BYTES = size_of(Run)


def read_run(address: Value) -> list[Value]:
    return [memory.load(address.code.address(address) + each.offset, I64) for each in FIELDS[Run].values()]


@record
class Piece(Record):
    """A `Block` whose matrices are groups, `group_columns` apart in the result, and whose depth is a list of `Run`s.

    Each of the `tables` has an operand's offset for every row. `ahead` is the next byte of the filters to prefetch,
    and moves by `pace` in each step. The sliding kernel takes its lines from the last if it `goes_up`.
    """

    block: Block
    group_columns: int
    runs: int
    runs_end: int
    ahead: int
    pace: int
    goes_up: int
    tables: Annotated[list[int], PRODUCT_SLOTS]


@dataclass(frozen=True)
class ListOffsets(Routine):
    """Fills a table for a box of pixels: along a line fastest, then over images. It may write a vector past the end."""

    arguments = 6

    features: CpuFeatures

    def emit(self, code: Code, *words: Value) -> None:
        (table, first, steps, width, lines, images), lanes = words, code.lanes(I64)
        step, line_step, image_step = (memory.load(code.address(steps) + axis * I64.size, I64) for axis in (1, 2, 3))
        ramp, leap = code.vector(I64, range(lanes)) * step, step * lanes
        with code.loop(0, lines) as line, code.loop(0, images) as image:
            start = code.address(table) + (line * images + image) * width * I64.size

            def put(index: Value, offsets: State) -> State:
                memory.store(start + index * I64.size, offsets[0])
                return [offsets[0] + leap]

            code.fold(0, width, lanes, [ramp + (first + line * line_step + image * image_step)], put)


@dataclass(frozen=True)
class _ListedRows(TileView):
    offsets: tuple[Value, ...] = ()

    def _place(self, row: int, vector: int, lanes: int) -> Value:
        return super()._place(row, vector, lanes) + self.offsets[row]


class _Pixels(TilePosition):
    piece: Any

    def offsets(self, slot: int) -> tuple[Value, ...]:
        table = self.row.code.address(self.piece.tables[slot]) + self.row * I64.size
        return tuple(memory.load(table + row * I64.size, I64) for row in range(self.rows))

    def view(self, access: Access) -> TileView:
        first = super().view(access._replace(has_rows=False))
        if not access.has_rows:
            return first
        known: dict[str, Any] = {each.name: getattr(first, each.name) for each in fields(first)} | {"row_stride": 0}
        return _ListedRows(**known, offsets=self.offsets(access.slot))


@dataclass(frozen=True)
class DenseKernel(Microkernel):
    """Each step adds one channel of each pixel times a row of the filters. `left` is the image's type.

    If it `accumulates`, the filters are large, and it prefetches their next block.
    """

    right: PanelLayout
    left_is_strided: bool

    def emit(self, code: Code, *words: Value) -> None:
        piece = Fields.at(Piece, words[0])
        block, zero = piece.block, code.index(0)
        live = self.live_lanes(code, block)
        with code.loop(0, block.matrices) as group, code.loop(block.row_begin, block.row_end, self.rows) as row:
            left = code.address(block.left) + group * block.left_gap
            with code.loop(block.column_begin, block.column_end, self.columns) as column:
                right = code.address(block.right) + group * block.right_gap
                right += self.right.column_offset(column, block.right_stride, self.right.column_bytes)
                place = column + group * piece.group_columns
                site = _Pixels(block, zero, row, place, self.rows, self.vectors, self.lanes, live)
                site.piece = piece
                self._conclude(block, site, self.product(block, site, left, right))

    def product(self, block: Any, site: Any, left: Value, right: Value) -> Tile:
        code, piece = left.code, site.piece
        steps, advance = self._steps(block, site, left)
        zeros = Tile.filled(self.rows, self._vectors_of_sums, code.constant(self.arithmetic.accumulator, 0, self.lanes))

        def one_step(step: Step, at: Value, state: State) -> State:
            offset, ahead, *sums = state
            if self.accumulates:
                memory.prefetch(ahead, level=2)
                ahead += piece.pace
            # One offset serves all rows. LLVM would give each a pointer of its own, to be set up for every run.
            return [code.unrelated(offset + advance), ahead, *step(zeros.holding(sums), offset, right + at).values]

        def one_run(run: Value, state: State) -> State:
            offset, begin, end = read_run(run)
            for step in steps:
                state = code.fold(begin, end, self._step_bytes, [offset, *state], partial(one_step, step))[1:]
            return state

        start = code.address(memory.load(piece.place_of("ahead"), I64))
        ahead, *sums = code.fold(piece.runs, piece.runs_end, RUN_BYTES, [start, *zeros.values], one_run)
        if self.accumulates:
            memory.store(piece.place_of("ahead"), ahead)
        return zeros.holding(sums)

    @property
    def _vectors_of_sums(self) -> int:
        return self.vectors

    @property
    def _step_bytes(self) -> int:
        """Of a panel."""
        return self.right.step_bytes

    def _filter_vectors(self, place: Value) -> list[list[Value]]:
        """Of one step, for each multiply-add that it takes."""
        layout, group = self.right, self.arithmetic.group
        starts = (place + at * self.lanes * layout.column_bytes for at in range(self.vectors))
        return [list(part) for part in zip(*(layout.load_step(at, self.lanes, group) for at in starts), strict=True)]

    def _steps(self, block: Any, site: Any, left: Value) -> tuple[list[Step], Index]:
        """One for each pass over a run, and by how much their offset in the image advances."""
        arithmetic, rows = self.arithmetic, [left + offset for offset in site.offsets(LEFT)]
        product = Product(arithmetic, arithmetic.left, arithmetic.right)
        channel_step = block.left_step if self.left_is_strided else self.left.size

        def load(place: Value) -> Value:
            if arithmetic.group > 1 or (left.code.isa.multiplies_by_lane and self.left == arithmetic.left):
                return load_group(place, self.left, arithmetic.group)
            value = memory.load(place, self.left)
            return value.splat(self.lanes)  # a narrower type is then converted in one instruction

        def step(sums: Tile, offset: Value, place: Value) -> Tile:
            for part, vectors in enumerate(self._filter_vectors(place)):
                here = offset + channel_step * part
                sums = product.step(sums, lambda row, here=here: load(rows[row] + here), vectors)  # type: ignore[misc]
            return sums

        return [step], channel_step * self.right.step_depth


@dataclass(frozen=True)
class FoldedKernel(DenseKernel):
    """For few columns, where each load of the image would feed too few lanes. A step takes two channels at once.

    Neighbouring lanes sum a column's even and odd channels, so its sums are `halves` vectors until they are added.
    """

    halves: int

    @property
    def _vectors_of_sums(self) -> int:
        return self.halves

    def product(self, block: Any, site: Any, left: Value, right: Value) -> Tile:
        sums, evens = super().product(block, site, left, right), range(0, 2 * self.lanes, 2)

        def added(row: int, at: int) -> Value:
            low, high = sums.rows[row][2 * at], sums.rows[row][min(2 * at + 1, self.halves - 1)]
            return low.shuffle(evens, high) + low.shuffle([lane + 1 for lane in evens], high)

        return Tile.build(self.rows, self.vectors, added)

    def _steps(self, block: Any, site: Any, left: Value) -> tuple[list[Step], Index]:
        total, stored, rows = self.arithmetic.accumulator, self.right.element, [left + at for at in site.offsets(LEFT)]
        product = Product(self.arithmetic, total, total)
        channel_step = block.left_step if self.left_is_strided else self.left.size

        def load(place: Value) -> Value:
            if self.left == total == F32 and not self.left_is_strided:
                return load_group(place, F32, 2).view(I64).splat(self.lanes // 2).view(F32)
            pair = shuffles.concatenate([memory.load(place + channel_step * at, self.left, 1) for at in range(2)])
            return pair.shuffle([0, 1] * (self.lanes // 2))

        def step(sums: Tile, offset: Value, place: Value) -> Tile:
            vectors = [
                memory.load(place + at * self.lanes * stored.size, stored, self.lanes) for at in range(self.halves)
            ]
            return product.step(sums, lambda row: load(rows[row] + offset), vectors)

        return [step], channel_step * 2


def spread(pixel: Value, channels: int, channel: int) -> Value:
    """With one of each group's `channels` in all of the group's lanes."""
    return pixel.shuffle([lane - lane % channels + channel for lane in range(pixel.lanes)])


@dataclass(frozen=True)
class DepthwiseKernel(DenseKernel):
    """Each group has as many filters as `channels`, and one vector holds several groups. A step is one tap of one
    channel, and multiplies lane by lane. A run is summed channel by channel, so that few weights are needed at once.
    """

    channels: int

    @property
    def _step_bytes(self) -> int:
        return self.channels * self.right.step_bytes

    def _steps(self, block: Any, site: Any, left: Value) -> tuple[list[Step], Index]:
        total, stride = (
            self.arithmetic.accumulator,
            block.call.operands[LEFT].steps[0] if self.left_is_strided else None,
        )
        first = left + site.column * (self.left.size if stride is None else stride)
        offsets = site.offsets(LEFT)

        def step(channel: int, sums: Tile, offset: Value, place: Value) -> Tile:
            pixels = _ListedRows(first + offset, self.left, 0, stride, live=site.live, offsets=offsets)
            factors = pixels.load(self.rows, self.vectors, self.lanes, total).map(
                lambda x: spread(x, self.channels, channel)
            )
            (stored,) = self._filter_vectors(place + channel * self.right.step_bytes)
            weights = Tile([[convert(vector, total) for vector in stored]] * self.rows)
            return factors.map(left.code.isa.multiply_add, weights, sums)

        return [partial(step, channel) for channel in range(self.channels)], block.left_step
