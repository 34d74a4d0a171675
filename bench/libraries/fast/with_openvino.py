"""OpenVINO, which has no complex numbers."""

from ...cases.operands import Operands
from .. import with_openvino
from ..setups import Setups

layer = with_openvino.layer


def product(operands: Operands, threads: int) -> Setups:
    if operands.a.dtype.kind != "c":
        yield from with_openvino.product(operands, threads)
