"""Plans the forms for stacks of tiny matrices, and for any number of short rows times a tiny matrix."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

from ... import registry
from ...registry import Variant
from ...runtime.call import OUT
from ..epilogue.access import Stride
from ..forms.batched_small import BatchedSmallKernel, Dense, Places, ShortRowsKernel, lane_offsets
from ..forms.contract import SharedFields
from ..packing.source import Order
from ..scatter.tables import COLUMNS, DEPTH, ROWS
from ..scatter.tiny import offsets_of
from ..slots import LEFT, RIGHT
from .across_stack_form import AcrossStack
from .algorithm import Algorithm, Prefetching, Side
from .exactness import Sums
from .outer_form import OuterProducts
from .problem_key import DENSE, SHARED_LEFT, SHARED_RIGHT, TINY, ProblemKey
from .type_config import TypeConfig

_GENERIC_SLOWNESS = 1.5  # of the outer form's generic tile on a tiny matrix, over a tile that fits
_MOST_STEPS = 48  # vectors times depths that are unrolled so that several matrices share vectors
_CLEARLY_FEWER = 0.8


class _Shuffling(Algorithm):
    """Its kernels know the matrices' sizes."""

    @classmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        variant = variants[0]
        if config.layout or config.signature.variant or config.has_zero_points or variant.arithmetic.group > 1:
            return
        if variant.arithmetic.left != variant.arithmetic.right:  # both factors are shuffled into the lanes of the sums
            return
        is_row_major = problem.columns == 1 or problem.steps(OUT)[0] == Stride.UNIT or bool(config.axes)
        has_exact_columns = right.lines <= 2 * TINY or bool(config.axes)
        if problem.layouts & DENSE and problem.depth > 0 and is_row_major and has_exact_columns:
            candidate = cls(config, problem, sums, variant, left, right)
            yield from [candidate] * candidate._fits_vectors

    @property
    def _fits_vectors(self) -> bool:
        raise NotImplementedError

    def generic(self, chains: int) -> Algorithm:
        """Two other forms sum in the same order, and need not know the sizes."""
        arguments = self.config, self.problem, self.sums, [self.variant], self.left, self.right
        outer, across = next(OuterProducts.candidates(*arguments)), next(AcrossStack.candidates(*arguments), None)
        return (across if across and across.cycles < _GENERIC_SLOWNESS * outer.cycles else outer).generic(chains)

    @property
    def depth_limit(self) -> int:
        return self.problem.depth

    @property
    def out_step(self) -> Stride:
        return Stride.UNIT

    def _dense(self, side: Side) -> Dense:
        depth = self.problem.depth
        return Dense(depth, 1) if side.order(Order.DEPTHS, depth) == Order.DEPTHS else Dense(1, side.lines)


class BatchedSmall(_Shuffling):
    form = "whole matrices in vectors"
    summary = "the matrices are tiny and lie without gaps"

    @property
    def _fits_vectors(self) -> bool:
        rows, columns, depth = self.problem.rows, self.problem.columns, self.problem.depth
        is_tiny = rows <= TINY and max(rows * depth, depth * columns, rows * columns) <= 2 * self.variant.lanes
        has_gaps = columns == 1 and depth > 1 and self.right.depth_step != Stride.UNIT
        return not self.swapped and ((is_tiny and not has_gaps) or bool(self.config.axes))

    def _offsets(self, kind: int, slot: int) -> tuple[int, ...]:
        if self.config.axes:
            return offsets_of(self.config.axes, kind, slot)
        problem = self.problem
        if slot == OUT:
            step = problem.columns if kind == ROWS else 1
        else:
            step = self._dense(self.left if slot == LEFT else self.right)[kind == DEPTH]
        return tuple(at * step for at in range({ROWS: problem.rows, COLUMNS: problem.columns}.get(kind, problem.depth)))

    @cached_property
    def _places(self) -> tuple[Places, ...]:
        """By slot."""
        found = []
        for slot, first, second, shared in (
            (OUT, ROWS, COLUMNS, 0),
            (LEFT, ROWS, DEPTH, SHARED_LEFT),
            (RIGHT, COLUMNS, DEPTH, SHARED_RIGHT),
        ):
            places = Places(0, self._offsets(first, slot), self._offsets(second, slot))
            found.append(places if self.problem.layouts & shared else places._replace(matrix=places.span))
        return tuple(found)

    @property
    def tile(self) -> tuple[int, int]:
        if self.config.axes:  # the key's sizes may be rounded
            return len(self._places[OUT].first), len(self._places[OUT].second)
        return self.left.lines, self.right.lines

    @property
    def out_runs(self) -> None:
        """A scattered result is written as the range of memory that it fills."""

    def can_follow(self, model: Algorithm) -> bool:
        return model.chains == 1 or not self.config.axes

    @property
    def product_cycles(self) -> float:
        depth = len(self._places[LEFT].second) if self.config.axes else self.problem.depth
        products = self.tile[0] * self.tile[1] * depth * self.arithmetic.left.parts
        return (0.75 if self.config.axes else 1.5) * products / self.variant.lanes

    def _instructions(self, together: int) -> float:
        """For each matrix, if this many share vectors."""
        lanes, features = self.variant.lanes, self.variant.features
        vectors = lane_offsets(self._places, together, lanes)
        count = len(vectors) * (2 + len(vectors[0]) * self.arithmetic.left.parts)
        for slot in (slot for slot in (LEFT, RIGHT) if self._places[slot].matrix):
            count += -(-together * self._places[slot].matrix // lanes)
            for offsets in {step[slot - LEFT] for steps in vectors for step in steps}:
                sources = len({offset // lanes for offset in offsets})
                count += max(1, sources - 1) if features.avx512f else 2 * sources - 1
        return count / together

    @property
    def _together(self) -> int:
        """As many matrices as one vector holds of each operand, unless more take clearly fewer instructions."""
        lanes, out, depth = self.variant.lanes, self._places[OUT], len(self._places[LEFT].second)
        best = max(1, lanes // max(places.matrix for places in self._places))
        for count in (1 << bit for bit in range(lanes.bit_length())):
            is_possible = (
                best < count <= self.problem.matrices // 8 and count * out.matrix * depth <= _MOST_STEPS * lanes
            )
            if is_possible and self._instructions(count) < _CLEARLY_FEWER * self._instructions(best):
                best = count
        return best

    def kernel(self, shared: SharedFields, columns: int, prefetching: Prefetching) -> BatchedSmallKernel:
        shared = {**shared, "known_depth": len(self._places[LEFT].second), "prefetches_stack": False}
        return BatchedSmallKernel(
            **shared,
            left=self.left.element,
            right=self.right.element,
            vectors=1,
            lanes=columns,
            places=self._places,
            together=self._together,
        )


class ShortRows(_Shuffling):
    form = "short rows"
    summary = "the right matrix stays in registers, and a vector holds as many rows as fit"

    @property
    def _together(self) -> int:
        """Their results fill one vector, and their left factors as many as one shuffle can read."""
        lanes, features = self.variant.lanes, self.variant.features
        sources = 2 if features.avx512f or features.neon else 1
        most = lanes if self._left_is_transposed else max(1, sources * lanes // self.problem.depth)
        return min(lanes // self.right.lines, most)

    @property
    def _fits_vectors(self) -> bool:
        if self.swapped and (self.right.lines > 1 or self._left_is_transposed):  # only for a row times short columns
            return False
        return self._together > 0 and self.problem.depth <= self._registers // 2 and not self.config.axes

    @property
    def _registers(self) -> int:
        return registry.vector_registers(self.variant.features)

    @property
    def _spare_registers(self) -> int:
        """Each depth holds a row of the right matrix, and where rows share a vector a shuffle's pattern too."""
        held = (
            self.problem.depth
            * self.arithmetic.left.parts
            * (1 if self._together == 1 or self._left_is_transposed else 2)
        )
        return self._registers - 3 - held

    @property
    def _left_is_transposed(self) -> bool:
        return self.left.order(Order.DEPTHS, self.problem.depth) != Order.DEPTHS

    @property
    def tile(self) -> tuple[int, int]:
        return self._known_rows or 1, self.right.lines

    @property
    def _known_rows(self) -> int | None:
        """Sizes up to 16 are exact in a hot key."""
        return self.left.lines if self.left.lines <= 16 else None

    @property
    def product_cycles(self) -> float:
        depth, columns, lanes = self.problem.depth, self.right.lines, self.variant.lanes
        sources = 1 if self.right.order(Order.LINES, depth) == Order.LINES else min(-(-columns * depth // lanes), 5)
        steps = depth * self.arithmetic.left.parts
        one_vector = 2 + steps * (0.5 if self._together == 1 else 0.9)
        one_vector *= 1 if self._spare_registers > 0 or self._together == 1 else 2
        return 3 + 0.6 * depth * sources + -(-self.left.lines // self._together) * one_vector

    def kernel(self, shared: SharedFields, columns: int, prefetching: Prefetching) -> ShortRowsKernel:
        shared = {**shared, "known_depth": self.problem.depth}
        spare = self._spare_registers // self.arithmetic.left.parts
        return ShortRowsKernel(
            **shared,
            left=self.left.element,
            right=self.right.element,
            vectors=1,
            lanes=columns,
            right_order=self._dense(self.right),
            together=self._together,
            known_rows=self._known_rows,
            at_once=max(1, min(spare, 8 if self._known_rows else 4 if self.left.lines > 64 else 1)),
            left_is_transposed=self._left_is_transposed,
        )
