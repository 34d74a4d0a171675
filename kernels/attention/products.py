"""GEMM's microkernels as attention uses them: one product gives a block's scores, and another adds up its values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

from ..dtypes import Element, integer
from ..jit.records import CACHE_LINE
from ..matmul.epilogue.access import TilePosition
from ..matmul.epilogue.evaluation import Evaluation
from ..matmul.epilogue.sinks import Sink
from ..matmul.forms.dot import DotKernel
from ..matmul.forms.prefetch import Prefetch
from ..simd import memory, shuffles
from ..simd.code import Index, State
from ..simd.value import MASK, Value
from ..tiles.product import Product
from ..tiles.reduce import SUM, down_columns
from ..tiles.tile import Tile, TileView, clamped
from .sources import scale_from
from .strip import BLOCK_PEAKS, INVERSES, SHRINKS, listed

# What the driver leaves in `Block.bases`.
FACTORS, RESULTS, SCALE_BITS = range(3)  # the address of the rows' factors, the table of their results, and the scale
HIDES, IS_FIRST, IS_LAST = range(3, 6)  # whether some weights are HIDDEN, there are no earlier sums, or no later ones
LEAP = 6  # the bytes from the end of the keys or values at hand to what is read next


def _in_scratch(site: TilePosition, sums: Tile) -> TileView:
    """`Block.partial` has room for whole vectors."""
    block = site.block
    place = sums.code.address(block.partial) + site.row * block.partial_stride + site.column * sums.element.size
    return TileView(place, sums.element, block.partial_stride, last_row=site.last_row)


class StoreScores(Sink):
    def put(self, run: Evaluation, x: Tile) -> None:
        _in_scratch(run.position, x).store(x)


@dataclass(frozen=True)
class StoreScoresAndPeaks(StoreScores):
    """For tiles whose rows are keys. The product leaves the adders idle, and softmax is spared a pass."""

    scales: bool

    def put(self, run: Evaluation, x: Tile) -> None:
        site = run.position
        if self.scales:
            scale = scale_from(site.block.bases[SCALE_BITS], site.block.depth, x.element)
            x = x.map(lambda scores: scores * scale)
        super().put(run, x)
        peaks = x.code.address(site.block.bases[FACTORS]) + BLOCK_PEAKS + site.column * x.element.size
        for at, scores in enumerate(zip(*x.rows, strict=True)):
            place = peaks + at * x.lanes * x.element.size
            earlier = site.row.equals(0).select(-math.inf, memory.load(place, x.element, x.lanes))
            memory.store(place, reduce(Value.at_least, scores, earlier))


@dataclass(frozen=True)
class AddValues(Sink):
    """Adds a block's weighted values to the rows' running sums, once those have been shrunk. The last block's go
    to the result, over their totals.

    A hidden key's weight of zero would turn a NaN or an infinity among its values into NaN. So where keys are hidden
    and a tile holds NaN, it is summed again without them, in the same order.
    """

    product: Product
    values: Element

    def put(self, run: Evaluation, x: Tile) -> None:
        site, code = run.position, x.code

        def has_nan() -> State:
            total = reduce(add, down_columns(x, SUM).values)
            return [total.differs(total).any()]

        (is_spoilt,) = code.branch(site.block.bases[HIDES].differs(0), has_nan, lambda: [code.constant(MASK, 0)])
        code.branch(is_spoilt, lambda: self._add_seen(site, x), lambda: self._add(site, x), likely=False, odds=1 << 20)

    def _add(self, site: TilePosition, sums: Tile) -> None:
        element, running = sums.element, _in_scratch(site, sums)
        code, bases, shape = sums.code, site.block.bases, (sums.height, sums.vectors, sums.lanes, element)

        def factors(kind: int) -> Tile:
            place = code.address(bases[FACTORS]) + kind + site.row * element.size
            return replace(running, address=place, row_stride=element.size, is_column=True).load(*shape)

        def with_earlier() -> State:
            return running.load(*shape).map(code.isa.multiply_add, factors(SHRINKS), sums).values

        def store_results() -> None:
            word = bases[RESULTS]
            with code.builder.goto_entry_block():
                table = code.address(word)
            for at, row in enumerate(totals.map(Value.__mul__, factors(INVERSES)).rows):
                place = code.address(listed(table, site.row + clamped(at, site.last_row))) + site.column * element.size
                TileView(place, element, None, live=site.live).store(Tile([row]))

        totals = sums.holding(code.branch(bases[IS_FIRST].differs(0), lambda: sums.values, with_earlier))
        code.branch(bases[IS_LAST].differs(0), store_results, lambda: running.store(totals))

    def _add_seen(self, site: TilePosition, model: Tile) -> None:
        """A row at a time, which keeps this rare path's code short."""
        code, block, element = model.code, site.block, model.element
        with code.loop(site.row, site.row + (site.rows if site.last_row is None else site.last_row + 1)) as row:
            zeros = Tile.filled(1, site.vectors, model.values[0].like(0))

            def add_key(key: Value, state: State) -> State:
                weight = memory.load(
                    code.address(block.left) + row * block.left_stride + key * block.left_step, element
                )
                place = code.address(block.right) + key * block.right_stride + site.column * self.values.size
                values = TileView(place, self.values, None, live=site.live).load(1, site.vectors, site.lanes, element)
                bits = weight.view(integer(element.size))
                is_hidden = bits.equals(bits.element.limits[0]).splat(site.lanes)  # only the sign is set
                seen = [is_hidden.select(0, vector) for vector in values.values]
                return self.product.step(zeros.holding(state), lambda _: weight, seen).values

            sums = zeros.holding(code.fold(0, block.depth, 1, zeros.values, add_key))
            self._add(site._replace(row=row, rows=1, last_row=None), sums)


def _ahead(site: TilePosition, key: Value, keys: Value) -> Value:
    """The offset of the line to prefetch when this one of a block's `keys` is read.

    That is `depth_ahead` lines on, where a block's keys are followed by its values, and those by the next keys. So the
    memory is never idle. Later rows of tiles read the same lines again, and have nothing to fetch.
    """
    block = site.block
    key += site.row.equals(0).select(block.depth_ahead, 0)
    return key * block.right_stride + (key >= keys).select(block.bases[LEAP], 0)


class FetchingValues(Prefetch):
    def in_place(
        self, block: Any, site: TilePosition, left: Value, right: Value, size: int
    ) -> list[Callable[[Value], None]]:
        def fetch(key: Value) -> None:
            line = right + _ahead(site, key, block.depth)
            for offset in range(0, site.vectors * site.lanes * size, CACHE_LINE):
                memory.prefetch(line + offset)

        return [fetch]


class FetchingDotKernel(DotKernel):
    """The dot form's own prefetching suits only long lines."""

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        ahead = right + _ahead(site, site.column, block.column_end)

        def fetch(offset: Index) -> None:
            for key in range(self.columns):
                memory.prefetch(ahead + block.right_stride * key + offset)

        if self.known_depth:
            for offset in range(0, self.known_depth * self.right.size, CACHE_LINE):
                fetch(offset)
        else:
            with left.code.loop(0, block.depth * self.right.size, CACHE_LINE) as place:
                fetch(place)
        return super().product(block, site, left, right)

    def _totals(self, sums: list[Value]) -> Value:
        return shuffles.add_neighbours(sums)
