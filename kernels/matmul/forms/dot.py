"""The form for thin results: vectors run along the depth of both operands, and each sum is reduced at the end."""

from dataclasses import dataclass
from typing import Any

from ...dtypes import Element
from ...simd import memory
from ...simd.code import Code
from ...simd.value import Value
from ...tiles.product import Product, depth_loop
from ...tiles.reduce import across_lanes
from ...tiles.tile import Tile, clamped
from ..epilogue.access import TilePosition
from .contract import Microkernel
from .prefetch import along_lines


@dataclass(frozen=True)
class DotKernel(Microkernel):
    """Its tile is one vector wide. Each sum is spread over `depth_lanes` lanes until the reduction."""

    right: Element
    depth_lanes: int
    live_columns: int
    left_is_strided: bool = False
    left_is_repeated: bool = False
    fetches_left: bool = False
    fetches_right: bool = False

    @property
    def columns(self) -> int:
        return self.live_columns

    def live_lanes(self, code: Code, block: Any) -> Value | None:
        return code.index(self.live_columns) if self.masked and not self.is_generic else super().live_lanes(code, block)

    def _totals(self, sums: list[Value]) -> Value:
        return across_lanes(sums)

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        code, arithmetic, depth = left.code, self.arithmetic, left.code.index(self.depth(block))
        step = self.depth_lanes * arithmetic.group
        rows = site.row_addresses(left)
        last = site.live - 1 if self.is_generic and site.live is not None else None
        columns = [right + (site.column + clamped(at, last)) * block.right_stride for at in range(self.live_columns)]

        product = Product.of(arithmetic, self.left, self.right)

        fetches = []
        if self.fetches_left:
            is_last = site.row + 2 * self.rows > block.call.extents[1]
            fetches.append((along_lines(rows, depth * self.left.size, block.left_stride, is_last), self.left))
        if self.fetches_right:
            is_last = site.column + 2 * self.columns > block.column_end
            fetches.append((along_lines(columns, depth * self.right.size, block.right_stride, is_last), self.right))

        def add_step(sums: Tile, position: Value, count: Value | None = None) -> Tile:
            for fetch, stored in fetches:
                fetch(position * stored.size)

            def load(line: Value, stored: Element) -> Value:
                return memory.load(line + position * stored.size, stored, step, count)

            def load_left(row: int) -> Value:
                if self.left_is_repeated:
                    return memory.load_repeated(rows[row], self.left, step, count)
                if not self.left_is_strided:
                    return load(rows[row], self.left)
                return memory.gather(rows[row] + position * block.left_step, self.left, step, block.left_step, count)

            rights = [load(column, self.right) for column in columns]
            return product.step(sums, load_left, rights)

        zeros = Tile.filled(self.rows, self.live_columns, code.constant(arithmetic.accumulator, 0, self.depth_lanes))
        whole, known = depth - depth % step, self.known_depth or 0
        is_unrolled = known > step and known % step == 0 and self.chains == 1
        sums = depth_loop(
            product.start(zeros),
            known if is_unrolled else whole,
            step,
            add_step,
            chains=self.chain_count(block),
            unrolled=is_unrolled,
        )
        state = code.branch(whole < depth, lambda: add_step(sums, whole, depth - whole).values, lambda: sums.values)
        lines = product.finish(sums.holding(state)).rows
        reduced = self._totals([total for line in lines for total in [*line, *[line[-1]] * (self.lanes - len(line))]])
        return Tile.build(self.rows, 1, lambda row, _: reduced.shuffle(range(row * self.lanes, (row + 1) * self.lanes)))
