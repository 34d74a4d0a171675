"""Describes the routines of a filter: GEMM's packers and microkernel, with the sources and the sink of a search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ....hwinfo import CpuFeatures
from ... import registry
from ...dtypes import F32, F64, I8, I32, U8, Element
from ...jit.records import CACHE_LINE
from ...matmul.epilogue.access import TilePosition
from ...matmul.epilogue.pipeline import Epilogue
from ...matmul.epilogue.steps import Convert
from ...matmul.forms.outer import OuterKernel, Shift
from ...matmul.forms.prefetch import NO_PREFETCH, Prefetch
from ...matmul.packing.packer import Packer
from ...matmul.packing.source import Order, Source, Strided
from ...registry import Arithmetic, Variant
from ...simd import memory
from ...simd.code import Index
from ...simd.routine import Routine
from ...simd.value import Value
from ...tiles.arithmetic import arithmetics, first_available
from ...tiles.panels import PanelLayout
from ...tiles.product import depth_loop
from ...tiles.signs import sign_shift
from ...tiles.tile import Tile
from ..metrics import BYTES, HAMMING, SQEUCLIDEAN
from ..sources import Centred, Prefetching
from .bounds import Bounds, StoreLowerBounds, scan_of
from .candidates import Collector, Pruner
from .centre import Centre
from .runners_up import KeepLeast, WinnerCollector
from .summaries import Rounder, Summariser

_BITS = Arithmetic("bits", U8, U8, I32, 4)
_LEAD = 16 << 10  # bytes by which the points are prefetched


class _NextPoints(Prefetch):
    """With few queries, reading the points takes as long as the product. So each step fetches some that follow."""

    def next_block(
        self, block: Any, site: TilePosition, start: Value, width: int, steps: Index, stride: Index
    ) -> Callable[[Value], None]:
        scan, size = scan_of(block), 2 * CACHE_LINE  # about what memory delivers during a step
        passed = (site.row // site.rows * scan.tiles + site.column // (site.vectors * site.lanes)) * steps

        def fetch(step: Value) -> None:
            place = step.code.address((scan.ahead + (passed + step) * size).at_most(scan.ahead_end))
            for offset in range(0, size, CACHE_LINE):
                memory.prefetch(place + (_LEAD + offset), level=2)

        return fetch


class _DifferingBits(OuterKernel):
    """The outer form, with a count of the bits that differ in place of the multiplication."""

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        assert isinstance(self.right, PanelLayout)
        layout, rows = self.right, site.row_addresses(left)
        places = self._columns(block, site, right, layout.column_bytes)

        def step(sums: Tile, index: Value) -> Tile:
            rights = [memory.load(place + index * layout.step_bytes, I32, self.lanes) for place in places]
            lefts = [memory.load(row + index * I32.size, I32) for row in rows]
            return sums.map(Value.__add__, Tile([[(x ^ word).apply("ctpop") for x in rights] for word in lefts]))

        zeros = Tile.filled(self.rows, self.vectors, left.code.constant(I32, 0, self.lanes))
        return depth_loop(zeros, layout.steps(block.depth), 1, step)


def byte_arithmetic(element: Element, features: CpuFeatures) -> Arithmetic:
    """The driver's panels have words of four bytes at most, which leaves out those that pair rows."""
    return first_available((each for each in arithmetics(element, element, I32) if not each.pairs_rows), features)


@dataclass(frozen=True)
class FilterRoutines:
    """Both sides are packed into panels, which give their summaries, and the queries into rows too.

    If it `is_rounded`, both are first staged as float32 rows, which are summarised and rounded to int8 for the packers.
    If it `is_transposed`, the points go into rows instead, and the product is unrolled for a `short_depth`.
    A tile has at most `most_rows`, and if it `is_narrow`, as few columns as can be.
    """

    available: CpuFeatures
    metric: int
    queries: Source
    points: Source
    most_rows: int
    is_rounded: bool
    is_narrow: bool
    wants_one: bool
    prefetches: bool
    is_transposed: bool
    has_teams: bool
    short_depth: int

    @property
    def is_exact(self) -> bool:
        """Whether both sides are the same bytes, which are multiplied as they are."""
        return self.queries.element == self.points.element and self.queries.element in BYTES

    @cached_property
    def arithmetic(self) -> Arithmetic:
        if self.metric == HAMMING:
            return _BITS
        return byte_arithmetic(self._factors, self.available) if self._factors in BYTES else registry.FLOAT32

    @property
    def _factors(self) -> Element:
        return self.queries.element if self.is_exact else I8 if self.is_rounded else F32

    @cached_property
    def variant(self) -> Variant:
        arithmetic = registry.INT32 if self.metric == HAMMING else self.arithmetic
        variants = registry.best_rows("gemm", arithmetic, self.available)
        return min(variants, key=lambda row: row.vectors) if self.is_narrow else variants[0]

    @property
    def features(self) -> CpuFeatures:
        """A variant names only what its product needs, which leaves out the population count."""
        is_as_wide = registry.vector_bytes(self.available) == registry.vector_bytes(self.variant.features)
        return self.available if is_as_wide else self.variant.features

    @property
    def tile(self) -> tuple[int, int]:
        return min(self.variant.row_tile, self.most_rows), self.variant.channel_tile

    @property
    def _team(self) -> int:
        return self.tile[0] if self.has_teams else 1

    @property
    def _bounds(self) -> Bounds:
        return Bounds(self.metric, self.is_rounded)

    @property
    def _shifts(self) -> tuple[int, int]:
        return sign_shift(self._factors, self.arithmetic.left), sign_shift(self._factors, self.arithmetic.right)

    @property
    def panels(self) -> PanelLayout:
        return PanelLayout(self.arithmetic.right, self.arithmetic.group, self.tile[1], has_sums=bool(self._shifts[0]))

    @property
    def centre(self) -> Centre | None:
        if self.metric != SQEUCLIDEAN or self.is_exact:
            return None
        has_doubles = F64 in (self.queries.element.native_order, self.points.element.native_order)
        return Centre(self.features, self.queries, F64 if has_doubles else F32)

    def _centred(self, source: Source) -> Source:
        return Centred(self.centre.element, source.order, source) if self.centre else source

    def _packer(self, source: Source, side: int) -> Packer:
        """For the product's rows if `side` is 0, and for its panels if it is 1."""
        arithmetic, shifts = self.arithmetic, self._shifts
        return Packer(
            self.features,
            source,
            (arithmetic.left, arithmetic.right)[side],
            arithmetic.group,
            self.panels if side else None,
            flips=bool(shifts[side]),
            sums=arithmetic if shifts[1 - side] else None,
        )

    def _stager(self, source: Source, prefetches: bool) -> Packer:
        source = self._centred(Prefetching(source.element, source.order, source, _LEAD) if prefetches else source)
        packer = Packer(self.features, source, F32, 1) if self.is_rounded else self._packer(source, 1)
        return replace(packer, prefetches=source.order == Order.DEPTHS and not prefetches)

    @property
    def product(self) -> OuterKernel | KeepLeast:
        total, lanes = self.arithmetic.accumulator, self.variant.lanes
        kernel = (_DifferingBits if self.metric == HAMMING else OuterKernel)(
            features=self.features,
            arithmetic=self.arithmetic,
            epilogue=Epilogue(total, F32, (Convert(total),), StoreLowerBounds(self._bounds)),
            left=self.arithmetic.left,
            right=self.panels,
            rows=self.tile[0],
            vectors=self.variant.vectors,
            lanes=lanes,
            known_depth=self.short_depth or None,
            left_shift=Shift(self._shifts[0]),
            right_shift=Shift(self._shifts[1]),
            prefetch=_NextPoints() if self.prefetches else NO_PREFETCH,
        )
        return KeepLeast(kernel, self._bounds, self._team) if self.is_transposed else kernel

    def routines(self) -> dict[str, Routine | None]:
        """By their names in `select.Filter`."""
        levels, rows = Strided(I8, Order.DEPTHS), self.points if self.is_transposed else self.queries
        collector = Collector(self.features, self._bounds, self.tile[1], self.wants_one)
        summariser = Summariser(self.features, self._bounds, self.panels, self._shifts[1])
        return {
            "centre": self.centre,
            "stage_queries": self._stager(self.queries, prefetches=False),
            "stage_points": self._stager(self.points, self.prefetches and not self.is_rounded),
            "summarise": Rounder(self.features, self._bounds) if self.is_rounded else summariser,
            "pack_rows": self._packer(levels if self.is_rounded else self._centred(rows), 0),
            "pack_levels": self._packer(levels, 1) if self.is_rounded else None,
            "product": self.product,
            "collect": WinnerCollector(self.features, self._bounds, self._team) if self.is_transposed else collector,
            "prune": Pruner(self.features),
        }
