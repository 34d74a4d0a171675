"""The outer form for quantized weights, whose rows `RowQuantizer` has packed."""

from dataclasses import dataclass
from typing import Any

from ...dtypes import F32
from ...simd.value import Value
from ...tiles.panels import SCALE_BYTES, SUM_BYTES, WHOLE_BLOCK, PanelLayout
from ...tiles.tile import Tile
from ..epilogue.access import TilePosition
from .contract import ROW_SCALE, ROW_ZERO
from .outer import OuterKernel


@dataclass(frozen=True)
class QuantizedKernel(OuterKernel):
    """Sums are exact integers within each run of depths that share a scale, and float32 across runs."""

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        code, layout = left.code, self.right
        assert isinstance(layout, PanelLayout)
        headers = self._columns(block, site, right, SUM_BYTES)
        places = [place + layout.header_bytes for place in self._columns(block, site, right, layout.column_bytes)]
        run = block.depth if layout.scale_depth == WHOLE_BLOCK else layout.scale_depth
        steps = (run + (layout.step_depth - 1)) // layout.step_depth
        data_bytes = steps * layout.step_bytes
        zeros = Tile.filled(self.rows, self.vectors, code.constant(F32, 0, self.lanes))

        def one_run(index: Value, state: list[Value]) -> list[Value]:
            offset = index * (data_bytes + SCALE_BYTES * layout.width)
            sums = self._steps(block, site, left + index * run * self.left.size, [at + offset for at in places], steps)
            scales = self._column_values([at + layout.header_bytes + offset + data_bytes for at in headers], F32)
            return sums.converted(F32).map(code.isa.multiply_add, scales, zeros.holding(state)).values

        if isinstance(run, int):
            state = code.fold(0, (block.depth + (run - 1)) // run, 1, zeros.values, one_run)
        else:
            state = one_run(code.index(0), zeros.values)
        return zeros.holding(state).map(
            lambda x, zero, total, scale: code.isa.multiply_add(-zero, total, x) * scale,
            self._row_headers(block, left, ROW_ZERO, F32),
            self._column_values(headers, F32),
            self._row_headers(block, left, ROW_SCALE, F32),
        )
