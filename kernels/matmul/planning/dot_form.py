"""Plans the form for thin results, in which each element is a dot product along the depth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from ... import registry
from ...dtypes import I8, U8
from ...jit.primitives import power_of_two
from ...registry import Variant
from ..forms.contract import CHAINS, SharedFields
from ..forms.dot import DotKernel
from ..packing.source import Order
from .algorithm import IN_PLACE, REORDERED, Algorithm, Prefetching, Side
from .exactness import BYTES, Sums
from .problem_key import ProblemKey
from .type_config import TypeConfig

# Vectors along the depth that one chain sums, in a matrix-vector product and in any other.
_VECTOR_STEPS, _MATRIX_STEPS = 256, 96
_WORTH_SPLITTING = 256 << 10  # bytes of the operands


class DotProducts(Algorithm):
    form = "inner products"
    summary = "vectors run along the depth"
    right_order = Order.DEPTHS

    @classmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        arithmetic = variants[0].arithmetic
        if config.layout or config.signature.variant or config.has_zero_points or arithmetic.splits_right:
            return
        left_packing, right_packing = (
            IN_PLACE if side.order(Order.DEPTHS, problem.depth) == Order.DEPTHS else REORDERED for side in (left, right)
        )
        # The kernel corrects the sign of bytes only as the caller stored them.
        are_bytes = {left.element, right.element} <= {I8, U8} and left_packing == right_packing == IN_PLACE
        if are_bytes or arithmetic not in BYTES:
            yield cls(config, problem, sums, variants[0], left, right, left_packing, right_packing)

    @property
    def lanes(self) -> int:
        group = self.arithmetic.group if self.config.exact else 1  # floats need the lanes of their coarse key
        return self.lanes_for(-(-self.problem.depth // group))

    @property
    def tile(self) -> tuple[int, int]:
        if self.generic_tile:
            return self.generic_tile
        rows, columns = self.left.lines, self.right.lines
        sums = registry.vector_registers(self.variant.features) * 5 // 8
        widest = 8 if rows <= sums // 8 else 5 if sums >= 20 and columns % 5 == 0 else 4
        nr = columns if columns <= min(widest + 2, 8) else widest
        return max(1, min(sums // nr, 8 if nr <= 2 else 5 if rows == 5 else 4)), nr

    @property
    def chains(self) -> int:
        mr, nr = self.tile
        is_long = self.problem.depth >= 16 * self.lanes
        return max(1, CHAINS // (min(mr, self.left.lines) * nr)) if is_long else 1

    def generic(self, chains: int) -> Self:
        tile = (8, 1) if self.right.lines == 1 else (registry.vector_registers(self.variant.features) // 8, 4)
        return replace(self, generic_tile=tile, has_run_time_chains=True)

    @property
    def edge_multiple(self) -> int:
        return self.tile[1]

    @property
    def product_cycles(self) -> float:
        mr, nr = min(self.tile[0], self.left.lines), self.tile[1]
        steps = -(-self.problem.depth // (self.lanes * self.arithmetic.group))
        one_step = max(self.slowness * mr * nr / 2, (mr + nr) * 0.9)
        one_step *= 1.4 if min(self.left.lines, self.right.lines) > 16 else 1  # both operands then come from L2
        return self.tile_count * (steps * one_step + 12 + mr * (1.5 * nr + 1))

    @property
    def depth_limit(self) -> int:
        rows, columns = self.left.lines, self.right.lines
        steps = _VECTOR_STEPS * max(1, CHAINS // (rows * columns)) if min(rows, columns) == 1 else _MATRIX_STEPS
        limit, depth = (
            min(self.sums.options[self.arithmetic], steps * self.lanes * self.arithmetic.group),
            self.problem.depth,
        )
        if self.tile_count > 1 or self.left.bytes(depth) + self.right.bytes(depth) < _WORTH_SPLITTING:
            return limit
        # Threads can share a single tile only by split-K, so a few blocks should divide evenly among them.
        blocks = max(2, power_of_two(-(-depth // limit)))
        return depth // blocks if blocks <= 8 and depth % (32 * blocks) == 0 else limit

    def kernel(self, shared: SharedFields, columns: int, prefetching: Prefetching) -> DotKernel:
        columns = self.tile[1] if self.is_generic else columns
        return DotKernel(
            **shared,
            left=self.arithmetic.left if self.packs_left else self.left.element,
            right=self.arithmetic.right if self.packs_right else self.right.element,
            vectors=1,
            lanes=power_of_two(columns),
            masked=columns != power_of_two(columns) or (self.is_generic and columns > 1),
            depth_lanes=self.lanes,
            live_columns=columns,
        )
