"""NumPy: its plain loops, a stored path, and opt_einsum's stored expression, which calls `tensordot`."""

from math import prod

import numpy as np
from opt_einsum import contract_expression

from ...cases.contractions import Tensors
from ..setups import Setup, Setups, plain_call

_PLAIN_LOOP_TERMS = 40_000_000  # beyond this the loops are hopeless


def einsum(operands: Tensors, threads: int) -> Setups:
    case, arguments = operands.case, (operands.case.subscripts, *operands.arrays)
    if prod(length for _, length in case.lengths) <= _PLAIN_LOOP_TERMS:
        options = {} if case.allocate else {"out": operands.new_result()}
        yield Setup("einsum", plain_call(np.einsum, *arguments, **options))
    path, _ = np.einsum_path(*arguments, optimize=("optimal", 1 << 40))
    yield Setup("einsum, stored path", plain_call(np.einsum, *arguments, optimize=path))
    yield Setup("opt_einsum", plain_call(contract_expression(case.subscripts, *case.shapes[:-1]), *operands.arrays))
