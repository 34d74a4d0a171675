"""An `nn.Embedding` that shares its weight with an accelerated layer.

`torch.compile`'s own kernels take a writable pointer to all that they read, so the layer would be packed again in every
call. Inside a custom operator, the lookup is left to eager PyTorch, which takes none.
"""

from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn import functional

from . import operators
from .activations import NO_ACTIVATION


def _look_up(x: Tensor, weight: Tensor, bias: Any, slope: Any, name: str, constants: Any, padding: Any) -> Tensor:
    return functional.embedding(x, weight, padding)


_operator = operators.define("embedding", "int? padding_idx", _look_up, _look_up, _look_up)


class Embedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        is_plain = self.max_norm is None and not (self.sparse or self.scale_grad_by_freq)
        if is_compiling() and is_plain and self.weight.is_cpu:
            return _operator(input, self.weight, None, *NO_ACTIVATION, self.padding_idx)
        return super().forward(input)
