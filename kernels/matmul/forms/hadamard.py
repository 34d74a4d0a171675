"""The form in which the left factor varies along the columns too: `out[i, j]` sums `a[i, k, j] * b[k, j]` over `k`."""

from dataclasses import dataclass
from typing import Any

from ...dtypes import Element
from ...simd import memory
from ...simd.code import Index
from ...simd.value import Value
from ...tiles.panels import PanelLayout
from ...tiles.product import Product, depth_loop
from ...tiles.tile import Tile
from ..epilogue.access import TilePosition
from ..scatter.kernel import ScatteredKernel


@dataclass(frozen=True, kw_only=True)
class HadamardKernel(ScatteredKernel):
    """It loads a vector of the left factor where the outer form broadcasts a number. Those columns are adjacent."""

    stored_left: Element

    def _steps(self, block: Any, site: TilePosition, left: Value, places: list[Value], count: Index) -> Tile:
        code, arithmetic, stored = left.code, self.arithmetic, self.stored_left
        product = Product(arithmetic, arithmetic.left, arithmetic.right)
        rows = [row + site.column * stored.size for row in self._left_rows(site, left)]
        right_step = self.right.step_bytes if isinstance(self.right, PanelLayout) else block.right_stride

        def add(sums: list[Value], at: int, offset: Value, right: Value) -> list[Value]:
            """To the tile's column of vectors `at`."""
            live, offset = site.live if at == self.vectors - 1 else None, offset + at * self.lanes * stored.size
            column = Tile([[vector] for vector in sums])
            return product.step(
                column, lambda row: memory.load(rows[row] + offset, stored, self.lanes, live), [right]
            ).values

        def one_step(sums: Tile, index: Value) -> Tile:
            rights = self._right_vectors(site, places, index, right_step, 0)
            offset = self._left_offset(site, index, block.left_step)
            columns = [add([row[at] for row in sums.rows], at, offset, right) for at, right in enumerate(rights)]
            return Tile(list(zip(*columns, strict=True)))

        zeros = Tile.filled(self.rows, self.vectors, code.constant(arithmetic.accumulator, 0, self.lanes))
        return product.finish(depth_loop(product.start(zeros), count, 1, one_step, chains=self.chain_count(block)))
