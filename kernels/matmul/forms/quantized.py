"""The outer form for quantized weights, whose rows `RowQuantizer` has packed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...dtypes import F32, I32, I64, integer
from ...registry import vector_registers
from ...simd import memory
from ...simd.code import Index, State
from ...simd.convert import convert
from ...simd.value import Value
from ...tiles.panels import SUM_BYTES
from ...tiles.quantized_panels import Int8Layout
from ...tiles.tile import Tile
from ..epilogue.access import TilePosition
from ..packing.row_quantizer import ROW_OUTLIERS, ROW_SCALE, ROW_ZERO, outlier_bytes, outliers_start, run_sums_start
from .contract import CHAINS
from .outer import OuterKernel

_STEPS_PER_CHAIN = 8  # shorter runs overlap with their neighbours


@dataclass(frozen=True)
class QuantizedKernel(OuterKernel):
    """Sums are exact integers within each run of depths that share a scale, and floats across runs."""

    right: Int8Layout

    def chain_count(self, block: Any) -> Index:
        """A run's sums are exact, so their chains may depend on the tile without changing any bits."""
        chains, run = CHAINS // (self.rows * self.vectors), self.right.scale_depth
        return max(1, min(chains, self.right.steps(run) // _STEPS_PER_CHAIN) if run else chains)

    @property
    def _sums_whole_blocks(self) -> bool:
        return self.right.scale_depth is None

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        code, layout, total = left.code, self.right, self.epilogue.total
        # Each vector's place in the first run, for the parts of a run that have this many bytes for each column.
        columns = {
            size: [place + layout.header_bytes for place in self._columns(block, site, right, size)]
            for size in (layout.column_bytes, layout.factor_type.size)
        }
        headers = self._columns(block, site, right, SUM_BYTES)
        self.prefetch.along_panels(headers[0], layout.header_bytes)
        sums = self._sum_runs(block, site, left, columns[layout.column_bytes], columns[layout.factor_type.size]).map(
            lambda x, zero, column_sum, scale: convert(code.isa.multiply_add(-zero, column_sum, x), total) * scale,
            self._row_headers(site, left, ROW_ZERO, F32),
            self._column_values(headers, F32),
            self._row_headers(site, left, ROW_SCALE, total),
        )

        def weights_at(depth: Value, vector: int) -> Value:
            return layout.load_row(lambda size: columns[size][vector], depth, block.depth, self.lanes)

        def with_outliers() -> State:
            pairs = zip(rows, sums.rows, strict=True)
            return Tile([self._add_outliers(block, *pair, weights_at) for pair in pairs]).values

        rows = site.row_addresses(left)
        has_outliers = reduce(Value.__or__, (memory.load(row + ROW_OUTLIERS, I32) for row in rows)).differs(0)
        return sums.holding(code.branch(has_outliers, with_outliers, lambda: sums.values, likely=False))

    def _sum_runs(self, block: Any, site: TilePosition, left: Value, steps: list[Value], scales: list[Value]) -> Tile:
        """The rows' levels times the scaled weights, in float32."""
        code, layout = left.code, self.right
        zeros = Tile.filled(self.rows, self.vectors, code.constant(F32, 0, self.lanes))
        depth = layout.scale_depth or block.depth

        def moved(places: list[Value], offset: Value, size: int) -> list[Value]:
            if not self.within_panel:
                return [place + offset for place in places]
            first = code.unrelated(places[0] + offset)  # or LLVM keeps a pointer for every load, and spills them
            return [first + at * self.lanes * size for at in range(self.vectors)]

        def one_run(index: Value) -> list[tuple[Tile, Tile]]:
            """Pairs whose products it adds: its sums and scales, and for offsets its level sums and addends."""
            start = index * layout.run_bytes(depth)
            levels = left + index * depth * self.left.size
            sums = self._steps(block, site, levels, moved(steps, start, layout.column_bytes), layout.steps(depth))
            places = moved(scales, start + layout.data_bytes(depth), layout.factor_type.size)
            self.prefetch.along_panels(places[0], layout.factor_type.size * self.columns * (1 + bool(layout.offsets)))
            terms = [(sums, Tile([[layout.load_scales(place, self.lanes) for place in places]] * self.rows))]
            if layout.offsets:
                run_sum = run_sums_start(block.depth, self.left, self.epilogue.total) + index * F32.size
                addends = Tile([[layout.load_addends(place, self.lanes) for place in places]] * self.rows)
                terms.append((self._row_headers(site, left + run_sum, 0, F32), addends))
            return terms

        def added(terms: list[tuple[Tile, Tile]], at: int, total: Value) -> Value:
            for sums, factors in terms:
                total = code.isa.multiply_add(convert(sums.values[at], F32), factors.values[at], total)
            return total

        if layout.scale_depth is None:
            terms = one_run(code.index(0))
            return zeros.holding([added(terms, at, total) for at, total in enumerate(zeros.values)])
        runs = (block.depth + (depth - 1)) // depth
        fetch = self.prefetch.next_runs(block, site, steps[0], runs, depth, layout.run_bytes(depth))

        def add_run(index: Value, earlier: State) -> State:
            fetch(index)
            terms = one_run(index)
            return [added(terms, at, total) for at, total in enumerate(earlier)]

        if (2 * self.rows + 1) * self.vectors < vector_registers(self.features):
            return zeros.holding(code.fold(0, runs, 1, zeros.values, add_run))

        # The totals do not fit the registers beside a run's sums. Left to LLVM, they are spilled in one slow burst.
        size = self.lanes * F32.size
        first = code.unrelated(code.stack(len(zeros.values) * size))
        totals = [first + at * size for at in range(len(zeros.values))]
        for place, zero in zip(totals, zeros.values, strict=True):
            memory.store(place, zero)
        with code.loop(0, runs) as index:
            fetch(index)
            terms = one_run(index)
            for at, place in enumerate(totals):
                memory.store(place, added(terms, at, memory.load(place, F32, self.lanes)))
        return zeros.holding([memory.load(place, F32, self.lanes) for place in totals])

    def _add_outliers(
        self, block: Any, row: Value, sums: Sequence[Value], weights_at: Callable[[Value, int], Value]
    ) -> State:
        """Each of a packed row's outliers times the weights at its depth, in floats."""
        code, total = row.code, self.epilogue.total
        entries = row + outliers_start(block.depth, self.left)

        def add(index: Value, sums: State) -> State:
            entry = entries + index * outlier_bytes(total)
            value, depth = memory.load(entry, total), convert(memory.load(entry + total.size, integer(total.size)), I64)
            weights = [convert(weights_at(depth, vector), total) for vector in range(self.vectors)]
            return [code.isa.multiply_add(each, value, earlier) for each, earlier in zip(weights, sums, strict=True)]

        return code.fold(0, convert(memory.load(row + ROW_OUTLIERS, I32), I64), 1, sums, add)
