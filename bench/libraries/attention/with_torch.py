"""PyTorch's fused attention."""

from torch.nn.functional import scaled_dot_product_attention

from ...cases.attention import Operands
from ..setups import Setup, Setups
from ..with_torch import _setup, _tensor
from .forms import Form, forms


def _fused(form: Form) -> Setup:
    q, k, v, mask = (None if x is None else _tensor(x) for x in (form.q, form.k, form.v, form.mask))
    causal, has_groups = form.causal, q.shape[1] != k.shape[1]
    return _setup(form.name, lambda: scaled_dot_product_attention(q, k, v, mask, 0, causal, enable_gqa=has_groups))


def attention(operands: Operands, threads: int) -> Setups:
    return map(_fused, forms(operands))
