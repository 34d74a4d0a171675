"""OpenVINO's ScaledDotProductAttention."""

from openvino import opset13 as ops

from ...cases.attention import Operands
from ...cases.operands import aligned
from ..setups import Setups
from ..with_openvino import _parameter, _setup
from .forms import forms, with_every_head


def attention(operands: Operands, threads: int) -> Setups:
    for form in map(with_every_head, forms(operands)):
        inputs = [(_parameter(x), x) for x in (form.q, form.k, form.v, form.mask) if x is not None]
        value = ops.scaled_dot_product_attention(*(parameter for parameter, _ in inputs), causal=form.causal)
        yield _setup(form.name, value, inputs, aligned(form.q.shape, form.q.dtype), threads)
