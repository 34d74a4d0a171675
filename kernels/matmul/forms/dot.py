"""The form for thin results: vectors run along the depth of both operands, and each sum is reduced at the end."""

from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any

from ...dtypes import I8, U8, Element
from ...jit.primitives import power_of_two
from ...simd import memory
from ...simd.code import Code
from ...simd.convert import convert
from ...simd.shuffles import reduce_each
from ...simd.value import Value
from ...tiles.tile import Tile
from ..epilogue.access import TilePosition
from ..packing.packer import sign_shift
from .contract import Microkernel

CHAINS = 8  # independent sums that keep the multipliers busy


@dataclass(frozen=True)
class DotKernel(Microkernel):
    """Its tile is one vector wide. Each sum is spread over `depth_lanes` lanes until the reduction."""

    right: Element
    depth_lanes: int
    live_columns: int
    is_long: bool

    @property
    def columns(self) -> int:
        return self.live_columns

    @property
    def _factor_types(self) -> tuple[Element, Element]:
        """Byte dot products take the two signednesses in either order, so only the left ever has to change."""
        left, right = self.arithmetic.left, self.arithmetic.right
        if right.size > 1 or self.right == right:
            return left, right
        return (I8 if left == U8 else U8), U8

    def live_lanes(self, code: Code, block: Any) -> Value | None:
        return code.index(self.live_columns) if self.masked else None

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        code, arithmetic, depth = left.code, self.arithmetic, left.code.index(self.depth(block))
        step = self.depth_lanes * arithmetic.group
        ways = max(1, CHAINS // (self.rows * self.live_columns)) if self.is_long else 1
        rows = [left + block.left_stride * row for row in range(self.rows)]
        columns = [right + (site.column + at) * block.right_stride for at in range(self.live_columns)]

        left_type, right_type = self._factor_types
        # Bytes of the wrong signedness are shifted by 128. A row of shifted zeros then sums what that added.
        flips = bool(sign_shift(self.left, left_type))

        def add_step(position: Value, state: list[Value], count: Value | None = None) -> list[Value]:
            def load(line: Value, stored: Element, wanted: Element) -> Value:
                return convert(memory.load(line + position * stored.size, stored, step, count), wanted)

            rights = [load(column, self.right, right_type) for column in columns]
            lefts = (load(row, self.left, left_type) for row in rows)
            if flips:
                lefts = (row ^ 0x80 for row in chain(lefts, [code.constant(left_type, 0, step)]))
            factors = ((one, other) for one in lefts for other in rights)
            return [code.isa.dot(total, *pair) for total, pair in zip(state, factors, strict=True)]

        size = (self.rows + flips) * self.live_columns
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
        lines = [state[at : at + self.live_columns] for at in range(0, size, self.live_columns)]
        if flips:
            lines = [list(map(Value.__sub__, line, lines[-1])) for line in lines[:-1]]
        padded = [total for line in lines for total in line + line[-1:] * (self.lanes - len(line))]
        reduced = reduce_each(padded + padded[-1:] * (power_of_two(len(padded)) - len(padded)))
        return Tile.build(self.rows, 1, lambda row, _: reduced.shuffle(range(row * self.lanes, (row + 1) * self.lanes)))
