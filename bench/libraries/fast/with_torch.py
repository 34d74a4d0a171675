"""PyTorch."""

from ...cases.operands import Operands
from .. import with_torch
from ..complex_products import with_torch as complex_torch
from ..setups import Setups

layer = with_torch.layer


def product(operands: Operands, threads: int) -> Setups:
    return (complex_torch if operands.a.dtype.kind == "c" else with_torch).product(operands, threads)
