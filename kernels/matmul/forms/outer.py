"""The main form of product: each step along the depth adds a column of the left times a row of the right."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...dtypes import I32, Element
from ...simd import memory
from ...simd.code import Index
from ...simd.convert import convert
from ...simd.value import Value
from ...tiles.panels import SUM_BYTES, PanelLayout
from ...tiles.product import Product, depth_loop, load_group
from ...tiles.row_pairs import RowPairs
from ...tiles.signs import flip_sign, sign_shift, without_left_shift, without_right_shift
from ...tiles.tile import Tile, TileView
from ..epilogue.access import TilePosition
from .contract import ROW_SUM, Microkernel
from .prefetch import NO_PREFETCH, Prefetch

# From a first step and a number of steps, to the function that loads them of one row.
LeftGroups = Callable[[Value, int], Callable[[int], Value]]


@dataclass(frozen=True)
class Shift:
    """A side's stored values exceed the true ones by `constant`, plus the zero point in `slot` if there is one."""

    constant: int = 0
    slot: int | None = None

    def __bool__(self) -> bool:
        return bool(self.constant) or self.slot is not None


@dataclass(frozen=True)
class OuterKernel(Microkernel):
    """`right` is a packed layout, or the type of a row-major operand that is read in place.

    A tile that is not always `within_panel` finds each vector's panel separately.
    """

    right: PanelLayout | Element
    within_panel: bool = True
    left_is_strided: bool = False
    left_shift: Shift = Shift()
    right_shift: Shift = Shift()
    prefetch: Prefetch = NO_PREFETCH

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        layout = self.right
        if not isinstance(layout, PanelLayout):
            places = [right + (site.column + at * self.lanes) * layout.size for at in range(self.vectors)]
            return self._steps(block, site, left, places, self.depth(block))
        headers = self._columns(block, site, right, SUM_BYTES)
        places = [place + layout.header_bytes for place in self._columns(block, site, right, layout.column_bytes)]
        self.prefetch.along_panels(headers[0], layout.header_bytes)
        sums = self._steps(block, site, left, places, layout.steps(self.depth(block)))
        if not (self.left_shift or self.right_shift):
            return sums
        # Split-K's reduction has no depth, and no packed operands to read.
        corrected = left.code.branch(
            block.depth > 0, lambda: self._unshifted(block, site, sums, left, headers).values, lambda: sums.values
        )
        return sums.holding(corrected)

    def _columns(self, block: Any, site: TilePosition, right: Value, size: int) -> list[Value]:
        """For each vector, its panel's address plus `size` bytes for each column before it there."""
        assert isinstance(self.right, PanelLayout)
        layout = self.right

        def place(column: Value) -> Value:
            return right + layout.column_offset(column, block.right_stride, size)

        if self.within_panel:
            return [place(site.column) + at * self.lanes * size for at in range(self.vectors)]
        return [place(site.column + at * self.lanes) for at in range(self.vectors)]

    def _load_right(self, site: TilePosition, place: Value, is_last: bool) -> list[Value]:
        arithmetic = self.arithmetic
        if isinstance(self.right, PanelLayout):
            loaded = self.right.load_step(place, self.lanes, arithmetic.group)
        else:
            loaded = [memory.load(place, self.right, self.lanes, site.live if is_last else None)]
        converted = [convert(vector, arithmetic.right) for vector in loaded]
        return [flip_sign(vector) for vector in converted] if self._shift_on_load else converted

    @property
    def _shift_on_load(self) -> int:
        return sign_shift(self.right.element, self.arithmetic.right) if isinstance(self.right, PanelLayout) else 0

    @property
    def _sums_whole_blocks(self) -> bool:
        """Whether `_steps` is given the whole depth of a block, and so can pace the prefetching of the next."""
        return True

    @property
    def _has_adjacent_depths(self) -> bool:
        return not self.left_is_strided

    def _left_rows(self, site: TilePosition, left: Value) -> list[Value]:
        return site.row_addresses(left)

    def _left_offset(self, site: TilePosition, index: Value, step: Index) -> Value:
        return index * step

    def _right_vectors(
        self, site: TilePosition, starts: list[Value], index: Value, step: Index, part: int
    ) -> list[Value]:
        here = [place + index * step for place in starts]
        return [self._load_right(site, place, place is here[-1])[part] for place in here]

    def _left_groups(self, block: Any, site: TilePosition, left: Value) -> LeftGroups:
        code, arithmetic = left.code, self.arithmetic
        stride = block.left_step if self.left_is_strided else arithmetic.group * self.left.size
        # On Neon, LLVM would keep a pointer for each row and advance them all, where one offset will do.
        hidden = code.unrelated if self.features.neon else lambda value: value
        rows = [hidden(row) for row in self._left_rows(site, left)]

        def groups(step: Value, count: int) -> Callable[[int], Value]:
            offset = hidden(self._left_offset(site, step, stride))
            return lambda row: load_group(rows[row] + offset, arithmetic.left, arithmetic.group, count)

        return groups

    def _steps(self, block: Any, site: TilePosition, left: Value, places: list[Value], count: Index) -> Tile:
        code, arithmetic, layout = left.code, self.arithmetic, self.right
        right_step = layout.step_bytes if isinstance(layout, PanelLayout) else block.right_stride
        left_groups = self._left_groups(block, site, left)
        vector_bytes = self.lanes * (layout.column_bytes if isinstance(layout, PanelLayout) else layout.size)
        fetch_left = self.prefetch.next_rows(block, site, left, count, arithmetic.group * self.left.size)
        prefetch = self.prefetch if self._sums_whole_blocks else NO_PREFETCH
        fetch_right = prefetch.next_block(block, site, places[0], self.vectors * vector_bytes, count, right_step)
        fetches = (
            self.prefetch.in_place(block, site, left, places[0], layout.size) if isinstance(layout, Element) else []
        )
        plain = Product(arithmetic, self.left, arithmetic.right)  # the packers have flipped the left bytes
        product = RowPairs(arithmetic, self.rows) if arithmetic.pairs_rows else plain
        zeros = product.start(
            Tile.filled(self.rows, self.vectors, code.constant(arithmetic.accumulator, 0, self.lanes))
        )

        if self.features.neon and self.within_panel:  # or LLVM keeps a pointer for each vector
            first = code.unrelated(places[0])
            places = [first + at * vector_bytes for at in range(self.vectors)]

        # A packed step may hold several of the arithmetic's. A full tile has no registers to keep them in.
        parts = [places] * (layout.step_depth // arithmetic.group if isinstance(layout, PanelLayout) else 1)
        if self.rows * self.vectors > 16 and self.within_panel:
            gap = [at * vector_bytes for at in range(self.vectors)]
            others = (code.unrelated(places[0] + part) - part for part in range(1, len(parts)))
            parts[1:] = [[start + offset for offset in gap] for start in others]

        def rights(index: Value) -> Iterator[list[Value]]:
            for fetch in (fetch_right, *fetches):
                fetch(index)
            self.prefetch.along_panels(places[0] + index * right_step, self.vectors * vector_bytes)
            for part, starts in enumerate(parts):
                yield self._right_vectors(site, starts, index, right_step, part)

        def one_step(tile: Tile, index: Value) -> Tile:
            for part, vectors in enumerate(rights(index)):
                tile = product.step(tile, left_groups(index * len(parts) + part, 1), vectors)
            return tile

        def several_steps(tile: Tile, index: Value) -> Tile:
            for at in range(together):
                fetch_left(index + at)
            vectors = (each for at in range(together) for each in rights(index + at))
            return plain.steps(tile, left_groups(index * len(parts), together * len(parts)), vectors)

        # Unrolling a long loop gains nothing, and tempts LLVM into spilling the sums.
        is_short = isinstance(count, int) and 0 < count * len(parts) * len(zeros.values) <= 160
        is_short &= not self.prefetch.panels  # LLVM would gather the prefetches into one burst
        chains, together = self.chain_count(block), plain.steps_per_load(zeros) // len(parts)
        is_plain = chains == 1 and self._has_adjacent_depths and not (is_short or self.is_generic)
        if is_plain and together * len(parts) > 1:
            whole = code.index(count) & -together
            sums = depth_loop(zeros, whole, together, several_steps)
            sums = depth_loop(sums, code.index(count) - whole, 1, lambda tile, index: one_step(tile, whole + index))
        else:
            sums = depth_loop(zeros, count, 1, one_step, chains=chains, unrolled=is_short, prefetch=fetch_left)
        return product.finish(sums)

    def _row_headers(self, site: TilePosition, left: Value, offset: int, element: Element) -> Tile:
        window = TileView(left + offset, element, site.block.left_stride, is_column=True, last_row=site.last_row)
        return window.load(self.rows, self.vectors, self.lanes, element)

    def _column_values(self, places: list[Value], element: Element) -> Tile:
        return Tile([[memory.load(place, element, self.lanes) for place in places]] * self.rows)

    def _unshifted(self, block: Any, site: TilePosition, sums: Tile, left: Value, headers: list[Value]) -> Tile:
        """Take the zero points and sign flips out of the sums, with the row and column sums that the packers left."""
        depth = convert(block.depth, I32)

        def amounts(shift: Shift) -> Tile:
            access = None if shift.slot is None else self.epilogue.access(shift.slot)
            points = site.load(access, I32) if access else sums.map(lambda x: x.like(0))
            return points.map(lambda point: point + shift.constant)

        p = amounts(self.left_shift)
        if self.left_shift:
            totals = self._column_values(headers, I32).map(lambda total: total + depth * self._shift_on_load)
            sums = without_left_shift(sums, p.map(Value.__mul__, totals))
        if self.right_shift:
            totals = self._row_headers(site, left, ROW_SUM, I32)
            sums = without_right_shift(sums, amounts(self.right_shift), totals, p, depth)
        return sums
