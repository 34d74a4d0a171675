"""The form for thin results: vectors run along the depth of both operands, and each sum is reduced at the end."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...runtime.elements import Element
from ...simd import memory
from ...simd.convert import convert
from ...simd.shuffles import reduce_each
from ...simd.value import Value
from ...subgroup.tile import Tile
from .contract import Microkernel
from .epilogue import Site

_CHAINS = 8  # independent sums that keep the multipliers busy


@dataclass(frozen=True)
class InnerKernel(Microkernel):
    """Its tile is one vector wide. Each sum is spread over `depth_lanes` lanes until the reduction."""

    right: Element
    depth_lanes: int
    is_long: bool

    def product(self, block: Any, site: Site, left: Value, right: Value) -> Tile:
        code, arithmetic, depth = left.code, self.arithmetic, block.depth
        step = self.depth_lanes * arithmetic.group
        ways = max(1, _CHAINS // (self.rows * self.lanes)) if self.is_long else 1
        rows = [left + block.left_stride * row for row in range(self.rows)]
        # Columns past the edge repeat the last one, and the epilogue drops them.
        last = block.column_end - 1
        indices = [(site.column + at).at_most(last) if self.masked else site.column + at for at in range(self.lanes)]
        columns = [right + index * block.right_stride for index in indices]

        def add_step(position: Value, state: list[Value], count: Value | None = None) -> list[Value]:
            def load(line: Value, stored: Element, wanted: Element) -> Value:
                return convert(memory.load(line + position * stored.size, stored, step, count), wanted)

            rights = [load(column, self.right, arithmetic.right) for column in columns]
            pairs = ((load(row, self.left, arithmetic.left), rights) for row in rows)
            factors = [(one, other) for one, others in pairs for other in others]
            return [code.isa.dot(total, *pair) for total, pair in zip(state, factors, strict=True)]

        size = self.rows * self.lanes
        state = [code.constant(arithmetic.accumulator, 0, self.depth_lanes)] * size
        start, whole = code.index(0), depth - depth % step
        if ways > 1:

            def add_ways(position: Value, totals: list[Value]) -> list[Value]:
                parts = (add_step(position + way * step, totals[way * size :][:size]) for way in range(ways))
                return [total for part in parts for total in part]

            start = depth - depth % (ways * step)
            totals = code.fold(0, start, ways * step, state * ways, add_ways)
            state = [reduce(Value.__add__, totals[at::size]) for at in range(size)]
        state = code.fold(start, whole, step, state, add_step)
        state = code.branch(whole < depth, lambda: add_step(whole, state, depth - whole), lambda: state)
        return Tile([[reduce_each(state[row * self.lanes :][: self.lanes])] for row in range(self.rows)])
