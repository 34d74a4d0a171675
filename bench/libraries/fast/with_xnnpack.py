"""XNNPACK, which has no complex numbers."""

from ...cases.operands import Operands
from .. import with_xnnpack
from ..setups import Setups

layer = with_xnnpack.layer


def product(operands: Operands, threads: int) -> Setups:
    if operands.a.dtype.kind != "c":
        yield from with_xnnpack.product(operands, threads)
