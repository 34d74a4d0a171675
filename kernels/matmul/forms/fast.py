"""The microkernels of the methods in `methods.py`.

They walk down the rows of a block and then along its columns, as BLIS does. So the rows stay in L2, the block of the
right operand may be wider than L2 holds, and each operand is packed for many lines of the other.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from ...dtypes import I64, integer
from ...jit.records import CACHE_LINE
from ...registry import vector_registers
from ...runtime.call import OUT, Packed
from ...simd import memory
from ...simd.code import Code, Index, State
from ...simd.convert import from_parts
from ...simd.routine import Fields
from ...simd.value import Value
from ...tiles.panels import PanelLayout
from ...tiles.product import Product, depth_loop, load_group
from ...tiles.tile import Tile, TileView
from ..epilogue.access import Stride, TilePosition
from .contract import Block, Microkernel
from .methods import Method, signed_sum

# `Call.fast`. While CHECKING, kernels only look for lines that could not be scaled. One that finds any has DECLINED.
NOT_FAST, FAST, CHECKING, DECLINED = range(4)
ALIKE, UNLIKE = 1, 2  # `Packed.balance`: how the norms of a packed matrix's columns compare
_LEFT_LEAD = 512  # bytes
_STAGED_PRODUCTS = 56


@dataclass(frozen=True)
class WinogradKernel(Microkernel):
    """For a scheme of one product, whose sums stay in registers. The left operand's panels have `height` rows.

    `right` is the layout of the plain copy, or that of a `PackedMatrix` if it has a `balance`. Such a matrix keeps its
    values as they are, with its headers in a table of their own; if they are UNLIKE, they are scaled as they are read.
    """

    method: Method
    height: int
    right: PanelLayout
    balance: int = 0

    @property
    def _real_lanes(self) -> int:
        return self.lanes * self.method.scheme.parts

    def emit(self, code: Code, *words: Value) -> None:
        block = Fields.at(Block, words[0])
        live, shape = self.live_lanes(code, block), (self.rows, self.vectors, self.lanes)
        with self._unless_declined(block), code.loop(block.column_begin, block.column_end, self.columns) as column:
            above = (column - block.row_begin).at_least(0) // self.rows * self.rows if self.lower_only else 0
            self._column(TilePosition(block, code.index(0), block.row_begin + above, column, *shape, live))

    def _column(self, site: TilePosition) -> None:
        """The tiles from this one down."""
        with site.row.code.loop(site.row, site.block.row_end, self.rows) as row:
            last_row = (site.block.row_end - row).at_most(self.rows) - 1 if self.is_generic else None
            self._tile(site._replace(row=row, last_row=last_row))

    @contextmanager
    def _unless_declined(self, block: Any) -> Iterator[None]:
        if not self.method.is_scaled:
            yield
            return
        code = block.depth.code

        def has_nan(begin: Value, end: Value, lanes: int, header: Callable[[Any, Value], Value]) -> Value:
            def add(line: Value, sums: State) -> State:
                return [sums[0] + self._numbers(header(block, line), lanes)]

            zero = code.constant(self.method.arithmetic.accumulator, 0, lanes)
            (total,) = code.fold(begin, (block.depth > 0).select(end, 0), lanes, [zero], add)
            return total.differs(total).any()

        is_declined = has_nan(block.row_begin, block.row_end, self.height, self._row_header)
        is_declined |= has_nan(block.column_begin, block.column_end, self._real_lanes, self._column_header)
        with code.when(is_declined, likely=False):
            memory.store(block.call.place_of("fast"), code.constant(I64, DECLINED))
        with code.when(block.call.fast.equals(FAST) & ~is_declined):
            yield

    def _numbers(self, place: Value, lanes: int = 0) -> Value:
        return memory.load(place, self.method.arithmetic.accumulator, lanes)

    def _row_header(self, block: Any, row: Value, index: Index = 0) -> Value:
        """Of the panel that starts at `row`."""
        return row.code.address(block.left) + row * block.left_stride + index * (self.height * self.method.word)

    def _panel(self, block: Any, column: Value) -> Value:
        """Where a column's first number would be, if the panels had no header."""
        pitch = block.right_stride // self.method.scheme.split
        return column.code.address(block.right) + self.right.column_offset(column, pitch, self.method.word)

    def _column_header(self, block: Any, column: Value, index: Index = 0) -> Value:
        if not self.balance:
            return self._panel(block, column) + index * self.right.step_bytes
        packed = Fields.at(Packed, block.call.packed)
        line = (block.right - packed.data) // packed.block_stride * 2 + index
        return column.code.address(packed.headers) + line * packed.header_stride + column * self.method.word

    def _column_numbers(self, block: Any, first: Value, vectors: int, index: Index = 0) -> State:
        lanes = self._real_lanes
        return [self._numbers(self._column_header(block, first + at * lanes, index), lanes) for at in range(vectors)]

    def _prefetch_rows(self, site: TilePosition, count: int) -> None:
        """The partial sums and the results of so many rows. No hardware prefetcher follows a walk down the rows."""
        block, code, size, out = site.block, site.row.code, self.epilogue.total.size, self.epilogue.access(OUT)

        def fetch(start: Value, stride: Value, length: int) -> None:
            for row, offset in product(range(count), range(0, length, CACHE_LINE)):
                memory.prefetch(start + row * stride + offset, level=2)

        if self.accumulates:
            with code.when(block.partial_count.differs(0) | block.finish.equals(0)):
                start = code.address(block.partial) + site.row * block.partial_stride + site.column * size
                fetch(start, block.partial_stride, self.columns * size)
        if out and out.columns == Stride.UNIT and not out.runs:
            with code.when(block.finish.differs(0)):  # its rows need not start on a cache line
                fetch(site.view(out).address, block.call.operands[OUT].steps[1], self.columns * out.element.size + 1)

    def _tile(self, site: TilePosition) -> None:
        block, code = site.block, site.row.code
        self._prefetch_rows(site, self.rows)
        zeros = Tile.filled(self.rows, self.vectors, code.constant(self.arithmetic.accumulator, 0, self.lanes))

        def sums() -> State:
            scales = [self._row_header(block, site.row) + row * self.method.word for row in range(self.rows)]
            return self._unscaled(site, self._multiply(site, 0, self.rows, self.vectors), scales).values

        # Split-K's reduction has no depth, and no packed operands to read.
        tile = zeros.holding(code.branch(block.depth > 0, sums, lambda: zeros.values, likely=True))
        self._conclude(block, site, tile.repeating(site.last_row).converted(self.epilogue.total))

    def _unscaled(self, site: TilePosition, sums: Tile, row_scales: list[Value]) -> Tile:
        """Adding zero gives a line of zeros the sign that it has in a plain sum."""
        if not self.method.is_scaled:
            return sums
        down, along = list(map(self._numbers, row_scales)), self._column_numbers(site.block, site.column, sums.vectors)
        multiply_add = sums.code.isa.multiply_add
        return Tile.build(sums.height, sums.vectors, lambda y, x: multiply_add(sums.rows[y][x] * down[y], along[x], 0))

    def _column_steps(self, block: Any, column: Value, index: Index) -> Value:
        """Where a column of a tile's first panel has the steps of the scheme's product number `index`."""
        method, layout = self.method, self.right
        start = self._panel(block, column + index // method.scheme.slots * layout.width)
        skipped = method.slot_steps(block.depth) * (index % method.scheme.slots) * layout.step_bytes
        return start + (skipped + (0 if self.balance else method.header_bytes * layout.width))

    def _prefetcher(self, site: TilePosition, index: Index, stride: int) -> Callable[[Value], None]:
        """The first few tiles of a column fetch the next product's right factor, a line for each `stride` steps."""
        block, scheme, width = site.block, self.method.scheme, self.right.width
        steps, column = self.method.steps(block.depth), site.column - site.column % width
        size, share = steps * self.right.step_bytes, (steps + (stride - 1)) // stride * CACHE_LINE
        done = (site.row - block.row_begin) // self.rows * share + site.column % width * size // width
        is_last = site.row.code.index(index).equals(scheme.products - 1)
        following = is_last.select(site.row.like(scheme.split * scheme.slots), index + 1)
        is_wanted = (done < size) & ~(is_last & (column + scheme.split * width >= block.call.extents[0]))
        own, ahead = (self._column_steps(block, column, each) for each in (index, following))
        start = is_wanted.select(ahead + done, own)
        return lambda k: memory.prefetch(start + k * (CACHE_LINE // stride), level=2)

    def _multiply(self, site: TilePosition, index: Index, rows: int, vectors: int) -> Tile:
        """The sums of the scheme's product number `index`."""
        block, code, method, lanes = site.block, site.row.code, self.method, self._real_lanes
        arithmetic, word, count, bits = method.arithmetic, method.word, method.steps(block.depth), integer(method.word)
        panel, slot = index // method.scheme.slots, index % method.scheme.slots
        row, column = site.row + panel * self.height, site.column + panel * self.right.width
        skipped = method.slot_steps(block.depth) * slot
        first_row = self._row_header(block, row) + (skipped * word + method.header_bytes) * self.height
        if self.right.width % (vectors * lanes) == 0 or not self.balance:
            columns = [self._column_steps(block, site.column, index) + at * lanes * word for at in range(vectors)]
        else:
            columns = [self._column_steps(block, site.column + at * lanes, index) for at in range(vectors)]
        # A scale is a power of two up to one, so dividing by it adds to the exponent, which spares the multipliers.
        scales = self._column_numbers(block, column, vectors) if self.balance == UNLIKE else []
        gains = [scale.like(1).view(bits) - scale.view(bits) for scale in scales]

        def left(row: int, k: Value) -> Value:
            return self._numbers(first_row + (k * self.height + row) * word).splat(lanes).view(arithmetic.left)

        def right(k: Value) -> State:
            loaded = [self._numbers(place + k * self.right.step_bytes, lanes) for place in columns]
            loaded = [x.view(bits) + gain for x, gain in zip(loaded, gains, strict=False)] or loaded
            return [vector.view(arithmetic.right) for vector in loaded]

        def by_lane(k: Value) -> Callable[[int], Value]:
            """A step's rows are adjacent, so one load serves several."""
            group, each, start = arithmetic.group, code.vector_bytes // word, first_row + k * (self.height * word)
            loaded = [load_group(start + top * word, arithmetic.left, group, each) for top in range(0, rows, each)]
            return lambda row: code.isa.broadcast(loaded[row // each], group, row % each, lanes)

        def one_step(sums: Tile, k: Value) -> Tile:
            factor = by_lane(k) if code.isa.multiplies_by_lane else partial(left, k=k)
            return Product(arithmetic, arithmetic.left, arithmetic.right).step(sums, factor, right(k))

        def three_steps(sums: Tile, k: Value) -> Tile:
            for at in range(0, 3 * self.height * word, CACHE_LINE):
                memory.prefetch(first_row + k * (self.height * word) + (_LEFT_LEAD + at))
            return winograd_steps(sums, lambda y, at: left(y, k + at), lambda at: right(k + at))

        if not method.is_paired:
            zeros = Tile.filled(rows, vectors, code.constant(arithmetic.accumulator, 0, lanes))
            return depth_loop(zeros, count, 1, one_step, prefetch=self._prefetcher(site, index, 1))
        down, along = self._row_header(block, row, slot + 1), self._column_numbers(block, column, vectors, slot + 1)
        sums, whole = Tile.build(rows, vectors, lambda y, x: along[x] + self._numbers(down + y * word)), count // 3 * 3
        sums = depth_loop(sums, whole, 3, three_steps, prefetch=self._prefetcher(site, index, 3))
        return depth_loop(sums, count - whole, 1, lambda sums, k: one_step(sums, whole + k))


def winograd_steps(sums: Tile, left: Callable[[int, int], Value], right: Callable[[int], State]) -> Tile:
    """Three steps along the depth, the last two as a pair. `left(row, step)` is broadcast, like each `right(step)`."""
    code, plain = sums.code, right(0)

    def add_first(row: int, totals: Sequence[Value]) -> Sequence[Value]:
        a0 = left(row, 0)
        return [code.isa.dot_in_place(total, a0, b0) for total, b0 in zip(totals, plain, strict=True)]

    # With the registers for it, each row takes all three steps at once, which keeps both kinds of unit busy.
    is_interleaved = vector_registers(code.features) > 16
    rows = list(sums.rows) if is_interleaved else [add_first(*each) for each in enumerate(sums.rows)]
    first, second = right(1), right(2)
    for row, totals in enumerate(rows):
        terms = zip(add_first(row, totals) if is_interleaved else totals, first, second, strict=True)
        a1, a2 = left(row, 1), left(row, 2).view(first[0].element)
        rows[row] = [code.isa.dot_in_place(total, a1 + b2.view(a1.element), a2 + b1) for total, b1, b2 in terms]
    return Tile(rows)


class SchemeKernel(WinogradKernel):
    """For a scheme of several products. Each is done for a group of tiles at once, while its right factor is in L1.

    The products wait on the stack, and then each row of the result adds up its own.
    """

    def _column(self, site: TilePosition) -> None:
        block, code, scheme = site.block, site.row.code, self.method.scheme
        vectors = self.right.width // self._real_lanes
        tile_bytes = self.height * self.right.step_bytes
        group = max(_STAGED_PRODUCTS // scheme.products, 1)
        staged = code.stack(group * scheme.products * tile_bytes)
        with code.loop(site.row, block.row_end, group * self.rows) as top:
            bottom = (top + group * self.rows).at_most(block.row_end)

            def products_of(row: Value) -> Value:
                return staged + (row - top) // self.rows * (scheme.products * tile_bytes)

            count = (block.depth > 0).select(code.index(scheme.products), 0)
            with code.loop(0, count) as index, code.loop(top, bottom, self.rows) as row:
                share = -(-self.rows // scheme.products)
                self._prefetch_rows(site._replace(row=row + (index * share).at_most(self.rows - share)), share)
                sums = self._multiply(site._replace(row=row), index, self.height, vectors)
                TileView(products_of(row) + index * tile_bytes, sums.element, self.right.step_bytes).store(sums)
            with code.loop(top, bottom) as row:
                self._conclude_row(site._replace(row=row, rows=1), products_of(row))

    def _conclude_row(self, site: TilePosition, staged: Value) -> None:
        block, code, scheme, step_bytes = site.block, site.row.code, self.method.scheme, self.right.step_bytes
        within, vectors = site.row % self.height, self.right.width // self._real_lanes

        def sums_in(panel: int) -> State:
            sums = [list[Value]() for _ in range(scheme.parts)]
            for at in range(-(-self.vectors // scheme.parts)):
                place = staged + within * step_bytes + at % vectors * self._real_lanes * self.method.word
                places = (place + index * self.height * step_bytes for index in range(scheme.products))
                products = [self._numbers(each, self._real_lanes) for each in places]
                first = (panel * scheme.split + at // vectors) * scheme.parts
                for signs, found in zip(scheme.result[first:], sums, strict=False):
                    found.append(signed_sum(signs, products))
            scale = self._row_header(block, site.row - within) + within * self.method.word
            tile = self._unscaled(site, Tile(sums), [scale] * scheme.parts)
            if scheme.parts == 1:
                return tile.values
            halves = range(self.lanes), range(self.lanes, 2 * self.lanes)
            return [joined.shuffle(half) for joined in map(from_parts, *tile.rows) for half in halves][: self.vectors]

        zeros = [code.constant(self.arithmetic.accumulator, 0, self.lanes)] * self.vectors
        panels = [partial(sums_in, panel) for panel in range(scheme.split)]
        found = partial(code.switch, site.row // self.height % scheme.split, panels)
        values = code.branch(block.depth > 0, found, lambda: zeros, likely=True)
        self._conclude(block, site, Tile([values]).converted(self.epilogue.total))
