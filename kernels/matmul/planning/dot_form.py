"""Plans the form for thin results, in which each element is a dot product along the depth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Self

from ... import registry
from ...dtypes import I8, U8
from ...jit.primitives import power_of_two
from ...registry import Variant
from ...tiles.covering import pieces
from ..epilogue.access import Stride
from ..forms.contract import CHAINS, SharedFields
from ..forms.dot import DotKernel
from ..packing.source import Order
from .algorithm import FITS_L1, FITS_L2, IN_PLACE, REORDERED, SCATTERED, Algorithm, Packing, Prefetching, Side
from .exactness import BYTES, Sums
from .problem_key import ProblemKey
from .stack_key import StackKey
from .type_config import TypeConfig

# Vectors along the depth that one chain sums, in a matrix-vector product and in any other.
_VECTOR_STEPS, _MATRIX_STEPS = 384, 96
_FULL_TILES = ((4, 4), (4, 5), (6, 4), (4, 6), (3, 7))  # for floats in 32 registers
_FULL_COMPLEX_TILES = ((4, 4), (5, 4), (6, 3))
_WORTH_SPLITTING = 400 << 10  # bytes of the operands

_GATHERED = Packing(False, "it is read once, so the kernel gathers it beside the other operand")
_REPEATED = Packing(False, "it is one number, which stays in a register")


@lru_cache(1024)
def _covering_cycles(rows: int, columns: int, tile: tuple[int, int], steps: float, slowness: float) -> float:
    return sum(
        tall * wide * (steps * max(slowness * mr * nr / 2, (mr + nr) * 0.9) + 12 + mr * (1.5 * nr + 1))
        for tall, mr in pieces(rows, tile[0])
        for wide, nr in pieces(columns, tile[1])
    )


def _packing(side: Side, depth: int) -> Packing:
    return SCATTERED if side.scattering else IN_PLACE if side.order(Order.DEPTHS, depth) == Order.DEPTHS else REORDERED


class DotProducts(Algorithm):
    form = "inner products"
    summary = "vectors run along the depth"
    right_order = Order.DEPTHS

    @classmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        arithmetic = variants[0].arithmetic
        if config.layout or config.signature.variant or config.has_zero_points:
            return
        if arithmetic.splits_right or arithmetic.pairs_rows:
            return
        left_packing, right_packing = _packing(left, problem.depth), _packing(right, problem.depth)
        is_long = problem.depth >= (1024 if problem.matrices == 1 else 32)  # enough to repay a kernel of its own
        is_read_once = left.lines == 1 and right.lines <= 4 and is_long and arithmetic.group == 1
        if left_packing == REORDERED and is_read_once:
            left_packing = _REPEATED if left.depth_step == Stride.STILL else _GATHERED
        # The kernel corrects the sign of bytes only as the caller stored them.
        are_bytes = {left.element, right.element} <= {I8, U8} and left_packing == right_packing == IN_PLACE
        if are_bytes or arithmetic not in BYTES:
            yield cls(config, problem, sums, variants[0], left, right, left_packing, right_packing)

    @property
    def lanes(self) -> int:
        group = self.arithmetic.group if self.config.exact else 1  # floats need the lanes of their coarse key
        return self.lanes_for(-(-self.problem.depth // group))

    @property
    def splits_left(self) -> bool:
        """A matrix times a vector waits for memory, and without shuffles more of its loads are under way at once.

        Its sums are spread over the lanes, and so are short enough to be kept apart, as x86's BLAS keeps them. Neon has
        too few lanes for that.
        """
        by_vector = min(self.left.lines, self.right.lines) == 1 and not self.variant.features.neon
        return super().splits_left or (self.arithmetic.left.is_complex and by_vector)

    @cached_property
    def tile(self) -> tuple[int, int]:
        if self.generic_tile:
            return self.generic_tile
        rows, columns, registers = self.left.lines, self.right.lines, registry.vector_registers(self.variant.features)
        sums = registers * 5 // 8 // (1 + self.splits_left)
        if rows > 2 and columns > 2 and registers >= 32 and self.arithmetic in registry.COMPLEX.values():
            return min(_FULL_COMPLEX_TILES, key=self._tile_cycles)
        if rows > 2 and columns > 2 and registers >= 32 and self.arithmetic in (registry.FLOAT32, registry.FLOAT64):
            return min(_FULL_TILES, key=self._tile_cycles)
        has_short_sums = self.problem.matrices > 1 and self.problem.depth < 16 * self.lanes
        if has_short_sums and columns > 8 and rows * columns <= min(sums, 16):
            return rows, columns  # a second kernel would take longer to start than to run
        widest = 8 if rows <= sums // 8 else 5 if sums >= 20 and columns % 5 == 0 else 4
        nr = columns if columns <= min(widest + 2, 8) else widest
        return max(1, min(sums // nr, 8 if nr <= 2 else 5 if rows == 5 else 4)), nr

    @property
    def chains(self) -> int:
        mr, nr = self.tile
        is_long = self.problem.depth >= 16 * self.lanes
        return max(1, CHAINS // (min(mr, self.left.lines) * (1 + self.splits_left) * nr)) if is_long else 1

    def generic(self, chains: int) -> Self:
        rows, columns = (8, 1) if self.right.lines == 1 else (registry.vector_registers(self.variant.features) // 8, 4)
        tile = rows // (1 + self.splits_left), columns
        packing = REORDERED if self.left_packing in (_GATHERED, _REPEATED) else self.left_packing
        return replace(self, left_packing=packing, generic_tile=tile, has_run_time_chains=True)

    @property
    def edge_multiple(self) -> int:
        return self.tile[1]

    def _tile_cycles(self, tile: tuple[int, int]) -> float:
        """For the whole result. A step is bound by the multipliers, or by loads that may straddle cache lines."""
        steps: float = -(-self.problem.depth // (self.lanes * self.arithmetic.group))
        left, right, depth = self.left, self.right, self.problem.depth
        passes_by_l1 = left.bytes(depth) > FITS_L2 and right.bytes(depth) <= FITS_L1
        if min(left.lines, right.lines) > 16 and not passes_by_l1:
            steps *= 1.4  # both operands come from L2
        elif left.lines > 8 and right.bytes(depth) > FITS_L2 and left.bytes(depth) <= FITS_L1:
            steps *= 1.25  # the first row of tiles waits for each block, and the others read it again from L2
        parts = 1 + self.arithmetic.splits_left
        return _covering_cycles(left.lines * parts, right.lines, (tile[0] * parts, tile[1]), steps, self.slowness)

    @property
    def product_cycles(self) -> float:
        return 1.1 * self._tile_cycles(self.tile) + self.problem.depth * (self.left_packing == _GATHERED)

    def prefetches(self, last_level: int) -> tuple[bool, bool]:
        """An operand of many long lines that comes from main memory, and meets few tiles of the other."""
        depth, (mr, nr), stack = self.problem.depth, self.tile, StackKey.decode(self.problem.layouts)
        by_vector = min(self.left.lines, self.right.lines) == 1  # a stack of these streams faster unaided

        def is_far(side: Side) -> bool:
            in_far_stack = stack.is_from_memory and side.slot not in stack.shared and not by_vector
            most = 2 * FITS_L1 if in_far_stack else last_level // 3  # a stack's smaller matrices are prefetched whole
            return side.bytes(depth) > most and side.lines >= 8 and depth * side.element.size >= 512

        return (
            not self.packs_left and is_far(self.left) and self.right.lines <= 4 * nr,
            not self.packs_right and is_far(self.right) and self.left.lines <= 2 * mr,
        )

    @property
    def depth_limit(self) -> int:
        rows, columns, depth = self.left.lines, self.right.lines, self.problem.depth
        steps = _VECTOR_STEPS * max(1, CHAINS // (rows * columns)) if min(rows, columns) == 1 else _MATRIX_STEPS
        if min(rows, columns) > 4 and max(rows, columns) > 64:
            steps //= 2  # so that the short side stays in L1 while the long one passes
        limit = min(self.sums.options[self.arithmetic], steps * self.lanes * self.arithmetic.group)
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
            left_is_strided=self.left_packing == _GATHERED,
            left_is_repeated=self.left_packing == _REPEATED,
            fetches_left=prefetching.left,
            fetches_right=prefetching.right,
        )
