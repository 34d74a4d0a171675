"""PyTorch, with a stored path where there are more than two operands."""

import torch
from opt_einsum import contract_expression, contract_path

from ...cases.contractions import Tensors
from ..setups import Setup, Setups, plain_call

torch.set_grad_enabled(False)


def einsum(operands: Tensors, threads: int) -> Setups:
    case, tensors = operands.case, [torch.from_numpy(array) for array in operands.arrays]
    path, _ = contract_path(case.subscripts, *operands.arrays)
    options = {"path": [place for pair in path for place in pair]} if len(tensors) > 2 else {}
    yield Setup("einsum", plain_call(torch._VF.einsum, case.subscripts, tensors, **options))
    expression = contract_expression(case.subscripts, *case.shapes[:-1])
    yield Setup("opt_einsum", plain_call(expression, *tensors, backend="torch"))
