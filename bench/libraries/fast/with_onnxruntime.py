"""ONNX Runtime, which has no complex numbers."""

from ...cases.operands import Operands
from .. import with_onnxruntime
from ..setups import Setups

layer = with_onnxruntime.layer


def product(operands: Operands, threads: int) -> Setups:
    if operands.a.dtype.kind != "c":
        yield from with_onnxruntime.product(operands, threads)
