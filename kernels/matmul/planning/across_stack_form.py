"""Plans the form whose vectors run across the stack: for a stack that is innermost in memory, and for small matrices
whose rows would fill little of a vector or need transposing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Self

from ... import registry
from ...registry import Variant
from ...runtime.call import OUT
from ..epilogue.access import Stride
from ..forms.across_stack import SHORT_PIECE, AcrossStackKernel, Adjacent
from ..forms.contract import SharedFields
from ..slots import LEFT, RIGHT
from .algorithm import FITS_L1, FITS_L2, Algorithm, Packing, Prefetching, Side
from .exactness import Sums
from .problem_key import ProblemKey
from .stack_key import StackKey
from .type_config import TypeConfig

_ARITHMETICS = (registry.FLOAT32, registry.FLOAT64, *registry.COMPLEX.values())
_SLOTS = OUT, LEFT, RIGHT
_DEEPEST = 512  # one chain of sums is as accurate as the outer form's blocks up to here
_LARGEST_GROUP = 2 << 20  # bytes of scratch memory
_STREAMED_GROUPS = 8  # a stack that is innermost is read in runs of this many vectors, where they fit in L2

_PACKINGS = {
    Adjacent.MATRICES: Packing(False, "the stack is innermost in memory, so the kernel loads whole vectors"),
    Adjacent.ELEMENTS: Packing(False, "the kernel itself transposes a few matrices at a time"),
    Adjacent.NOTHING: Packing(False, "the kernel itself gathers a few matrices at a time"),
    Adjacent.SHARED: Packing(False, "one matrix serves the whole stack"),
}


class AcrossStack(Algorithm):
    form = "across the stack"
    summary = "each lane of a vector belongs to another matrix"
    needs_scratch = True

    @classmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        arithmetic = variants[0].arithmetic
        if config.layout or config.signature.variant or config.exact or left.slot != LEFT:
            return
        stack = StackKey.decode(problem.layouts)
        if any((each := config.scattering(slot)) and not (each.is_compact or slot in stack.shared) for slot in _SLOTS):
            return
        if arithmetic in _ARITHMETICS and stack.length:
            bare = cls(config, problem, sums, variants[0], left, right)
            if 0 < problem.depth <= _DEEPEST and bare._group_bytes <= _LARGEST_GROUP:
                left_packing, right_packing = (_PACKINGS[bare._adjacent(slot)] for slot in (LEFT, RIGHT))
                yield replace(bare, left_packing=left_packing, right_packing=right_packing)

    @property
    def _stack(self) -> StackKey:
        return StackKey.decode(self.problem.layouts)

    def _adjacent(self, slot: int) -> Adjacent:
        if slot in self._stack.shared:
            return Adjacent.SHARED
        if self.config.scattering(slot):
            return Adjacent.ELEMENTS
        if slot in self._stack.innermost:
            return Adjacent.MATRICES
        return Adjacent.ELEMENTS if slot in self._stack.in_lines else Adjacent.NOTHING

    @property
    def _group_bytes(self) -> int:
        copied = (self.problem.extents(slot) for slot in _SLOTS if slot not in self._stack.shared)
        elements = sum((one + 1) * (other + 1) for one, other in copied)
        return elements * self.lanes * self.arithmetic.accumulator.size

    @property
    def lanes(self) -> int:
        return self.variant.lanes

    @property
    def tile(self) -> tuple[int, int]:
        return self.left.lines, self.right.lines

    @property
    def run_length(self) -> int:
        groups = FITS_L1 // self._group_bytes
        if self._stack.innermost:
            groups = max(groups, min(_STREAMED_GROUPS, FITS_L2 // self._group_bytes))
        return max(groups, 1) * self.lanes

    def _copying_cycles(self, slot: int) -> float:
        """For one group."""
        extents, adjacent, lanes = self.problem.extents(slot), self._adjacent(slot), self.lanes
        elements = extents[0] * extents[1]
        if adjacent != Adjacent.ELEMENTS:
            each = {Adjacent.SHARED: 0, Adjacent.MATRICES: 2, Adjacent.NOTHING: lanes * (2.5 if slot == OUT else 1.2)}
            return elements * each[adjacent]
        is_one_run = slot in self._stack.gapless or self.config.scattering(slot)
        length = elements if is_one_run else extents[self.problem.steps(slot)[0] != Stride.UNIT]
        rest = length % lanes
        squares = length // lanes + (1 if rest > SHORT_PIECE else 0.5 if rest else 0)
        return elements / length * (squares * lanes * 5 + 10)

    @property
    def product_cycles(self) -> float:
        rows, columns, depth = self.problem.rows, self.problem.columns, self.problem.depth
        tall, wide = (count // 4 + (count % 4).bit_count() for count in (rows, columns))
        one_step = self.slowness * max(rows * columns, tall * columns + wide * rows) / 2 + tall * wide
        cycles = depth * one_step + 8 * tall * wide + rows * columns + sum(map(self._copying_cycles, _SLOTS))
        cycles *= 1 if self._group_bytes <= FITS_L1 else 1.3 if self._group_bytes <= FITS_L2 else 2
        if self._group_bytes * self.problem.matrices > FITS_L2 * self.lanes:  # other forms compute while they read
            apart = set(_SLOTS) - self._stack.innermost - self._stack.shared
            cycles += 3 * sum(prod(self.problem.extents(slot)) for slot in apart)
        length = self._stack.length
        return (cycles * -(-length // self.lanes) + 60) / length

    @property
    def depth_limit(self) -> int:
        return _DEEPEST

    @property
    def out_step(self) -> Stride:
        return Stride.UNIT

    @property
    def out_runs(self) -> None:
        """A scattered result is written as the range of memory that it fills."""

    def can_follow(self, model: Algorithm) -> bool:
        return model.chains == 1 and self.problem.depth <= model.depth_limit

    def generic(self, chains: int) -> Self:
        """Its one kernel serves all sizes already."""
        return replace(self, generic_tile=self.tile)

    @property
    def edge_multiple(self) -> int:
        return self.right.lines

    def kernel(self, shared: SharedFields, columns: int, prefetching: Prefetching) -> AcrossStackKernel:
        rows = 4 if registry.vector_registers(self.variant.features) >= 32 else 2
        shared = {**shared, "rows": rows, "known_depth": None, "prefetches_stack": False}
        shared["is_generic"] = shared["accumulates"] = False
        return AcrossStackKernel(
            **shared,
            left=self.left.element,
            right=self.right.element,
            vectors=4,
            lanes=self.lanes,
            left_adjacent=self._adjacent(LEFT),
            right_adjacent=self._adjacent(RIGHT),
            out_adjacent=self._adjacent(OUT),
            scattered=tuple(filter(self.config.scattering, _SLOTS)),
        )
