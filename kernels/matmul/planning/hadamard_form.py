"""Plans the form for elementwise products and their sums, where both factors have the result's innermost axis."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from ...registry import Variant
from ..forms.hadamard import HadamardKernel
from ..forms.outer import OuterKernel
from ..slots import LEFT
from .algorithm import Packing, Side
from .exactness import Sums
from .outer_form import OuterProducts
from .problem_key import ProblemKey
from .type_config import TypeConfig

_READ_ONCE = Packing(False, "each of its elements is used once")


class ElementwiseProducts(OuterProducts):
    form = "elementwise products"
    summary = "vectors run along an axis that both factors have"
    is_tunable = False

    @classmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        arithmetic = variants[0].arithmetic
        if left.slot == LEFT and arithmetic.group == 1 and arithmetic.left == arithmetic.right:
            yield from super().candidates(config, problem, sums, variants, left, right)

    def _pack_left(self) -> Packing:
        return _READ_ONCE

    def generic(self, chains: int) -> Self:
        generic = super().generic(chains)
        return replace(generic, generic_tile=(1, generic.tile[1]))

    def _scattered_kernel(self, kind: Callable[..., OuterKernel]) -> Callable[..., OuterKernel]:
        return super()._scattered_kernel(partial(HadamardKernel, stored_left=self.left.element))
