"""The outer form for quantized weights, whose rows `RowQuantizer` has packed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...dtypes import F32, I32, I64, integer
from ...simd import memory
from ...simd.convert import convert
from ...simd.value import Value
from ...tiles.panels import SCALE_BYTES, SUM_BYTES, WHOLE_BLOCK, PanelLayout
from ...tiles.tile import Tile
from ..epilogue.access import TilePosition
from ..packing.row_quantizer import ROW_OUTLIERS, ROW_SCALE, ROW_ZERO, outlier_bytes, outliers_start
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
        total = self.epilogue.total
        sums = zeros.holding(state).map(
            lambda x, zero, column_sum, scale: convert(code.isa.multiply_add(-zero, column_sum, x), total) * scale,
            self._row_headers(block, left, ROW_ZERO, F32),
            self._column_values(headers, F32),
            self._row_headers(block, left, ROW_SCALE, total),
        )

        def weights_at(depth: Value) -> list[Value]:
            offset = depth // run * (data_bytes + SCALE_BYTES * layout.width) if isinstance(run, int) else 0
            step = (depth % run if isinstance(run, int) else depth) // layout.step_depth * layout.step_bytes + offset
            bits = 4 if layout.nibbles else 8
            above = convert(32 - bits - depth % layout.group * 8 - depth % layout.step_depth // layout.group * 4, I32)
            words = [memory.load(at + step, integer(layout.column_bytes, signed=False), self.lanes) for at in places]
            codes = [convert(word, I32) << above >> 32 - bits << 8 - bits for word in words]
            scales = [memory.load(at + layout.header_bytes + offset + data_bytes, F32, self.lanes) for at in headers]
            return [convert(each, F32) * scale for each, scale in zip(codes, scales, strict=True)]

        rows = [left + block.left_stride * row for row in range(self.rows)]
        has_outliers = reduce(Value.__or__, (memory.load(row + ROW_OUTLIERS, I32) for row in rows)).differs(0)

        def with_outliers() -> list[Value]:
            pairs = zip(rows, sums.rows, strict=True)
            return Tile([self._add_outliers(block, *each, weights_at) for each in pairs]).values

        return sums.holding(code.branch(has_outliers, with_outliers, lambda: sums.values, likely=False))

    def _add_outliers(
        self, block: Any, row: Value, sums: Sequence[Value], weights_at: Callable[[Value], list[Value]]
    ) -> list[Value]:
        """Each of a packed row's outliers times the weights at its depth, in floats."""
        code, total = row.code, self.epilogue.total
        entries = row + outliers_start(block.depth, self.left)

        def add(index: Value, sums: list[Value]) -> list[Value]:
            entry = entries + index * outlier_bytes(total)
            value, depth = memory.load(entry, total), convert(memory.load(entry + total.size, integer(total.size)), I64)
            pairs = zip(weights_at(depth), sums, strict=True)
            return [code.isa.multiply_add(convert(weights, total), value, each) for weights, each in pairs]

        return code.fold(0, convert(memory.load(row + ROW_OUTLIERS, I32), I64), 1, sums, add)
