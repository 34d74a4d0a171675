"""tilejit. `explain` has the case's kernels specialised at once, as a hundredth of a second of calls would."""

from tilejit import kernels

from ...cases.contractions import Tensors
from ..setups import Setup, Setups, plain_call


def einsum(operands: Tensors, threads: int) -> Setups:
    arguments = operands.case.subscripts, *operands.arrays
    options = {} if operands.case.allocate else {"out": operands.new_result()}
    kernels.explain("einsum", *arguments, **options)
    yield Setup("einsum", plain_call(kernels.einsum, *arguments, **options))
