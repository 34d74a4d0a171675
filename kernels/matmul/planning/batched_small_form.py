"""Plans the form for stacks of tiny matrices, and for a tall matrix times a tiny one."""

from collections.abc import Iterator, Sequence
from typing import Self

from ...registry import Variant
from ...runtime.call import OUT
from ..epilogue.access import Stride
from ..forms.batched_small import BatchedSmallKernel, Dense
from ..forms.contract import SharedFields
from ..packing.source import Order
from ..slots import LEFT
from .algorithm import Algorithm, Prefetching, Side
from .exactness import Sums
from .problem_key import DENSE, SHARED_LEFT, SHARED_RIGHT, TINY, ProblemKey
from .type_config import TypeConfig


def _fits_vectors(problem: ProblemKey, lanes: int) -> bool:
    """Whether each item, a matrix or one row of a tall one, is contiguous and fills no more than two vectors."""
    rows, columns, depth = problem.rows, problem.columns, problem.depth
    if not problem.layouts & DENSE or depth == 0 or (columns > 1 and problem.steps(OUT)[0] != Stride.UNIT):
        return False
    if rows > TINY:
        return (depth == 1 or problem.steps(LEFT)[0] == Stride.UNIT) and 2 * max(depth, columns) <= lanes + 2
    return max(rows * depth, depth * columns, rows * columns) <= 2 * lanes


class BatchedSmall(Algorithm):
    form = "whole matrices in vectors"
    summary = "the matrices are tiny and lie without gaps"

    @classmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        variant = variants[0]
        if config.layout or config.signature.variant or config.has_zero_points or variant.arithmetic.group > 1:
            return
        if left.slot == LEFT and _fits_vectors(problem, variant.lanes):
            yield cls(config, problem, sums, variant, left, right)

    @property
    def _by_rows(self) -> bool:
        return self.left.lines > TINY

    @property
    def tile(self) -> tuple[int, int]:
        return 1 if self._by_rows else self.left.lines, self.right.lines

    @property
    def product_cycles(self) -> float:
        multiply_adds = self.left.lines * self.right.lines * self.problem.depth
        return multiply_adds / self.variant.lanes * (0.6 if self._by_rows else 1)

    @property
    def depth_limit(self) -> int:
        return self.problem.depth

    @property
    def out_step(self) -> Stride:
        return Stride.UNIT

    def _dense(self, side: Side, lines: int, is_shared: bool) -> Dense:
        depth = self.problem.depth
        item = 0 if is_shared else lines * depth
        return Dense(item, depth, 1) if side.order(Order.DEPTHS, depth) == Order.DEPTHS else Dense(item, 1, lines)

    def kernel(self, shared: SharedFields, columns: int, prefetching: Prefetching) -> BatchedSmallKernel:
        layouts, by_rows = self.problem.layouts, self._by_rows
        shared = {**shared, "known_depth": self.problem.depth}
        return BatchedSmallKernel(
            **shared,
            left=self.left.element,
            right=self.right.element,
            vectors=1,
            lanes=columns,
            masked=False,
            left_order=self._dense(self.left, shared["rows"], not by_rows and bool(layouts & SHARED_LEFT)),
            right_order=self._dense(self.right, columns, by_rows or bool(layouts & SHARED_RIGHT)),
            by_rows=by_rows,
        )
