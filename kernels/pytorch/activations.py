"""The activation modules that a layer's kernel can apply, in a form that a custom operator takes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from ..activation.catalogue import Clamp, PReLU

_NAMES = {nn.ReLU: "relu", nn.SiLU: "silu", nn.Sigmoid: "sigmoid", nn.Tanh: "tanh"}
_IN_PYTORCH: dict[str, Callable[..., torch.Tensor]] = {
    "": lambda x: x,
    "relu": torch.relu,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "clamp": functional.hardtanh,
    "leaky_relu": functional.leaky_relu,
}


class Activation(NamedTuple):
    """`slope` is PReLU's, and runs along the second axis."""

    slope: torch.Tensor | None
    name: str
    constants: list[float]

    def for_kernels(self, axis: int) -> Any:
        """Where PyTorch's second axis is `axis`."""
        if self.slope is not None:
            return PReLU(self.slope.item()) if self.slope.numel() == 1 else PReLU(self.slope.clone(), axis)
        if self.constants:
            return Clamp(*self.constants) if self.name == "clamp" else PReLU(self.constants[0])
        return self.name or None

    def in_pytorch(self, x: torch.Tensor) -> torch.Tensor:
        return _IN_PYTORCH[self.name](x, *self.constants) if self.slope is None else functional.prelu(x, self.slope)


NO_ACTIVATION = Activation(None, "", [])


def activation_of(module: Any) -> Activation | None:
    kind = type(module)
    if kind in _NAMES:
        return Activation(None, _NAMES[kind], [])
    if kind is nn.GELU and module.approximate in ("none", "tanh"):
        return Activation(None, "gelu" if module.approximate == "none" else "gelu_tanh", [])
    if kind is nn.Hardtanh or kind is nn.ReLU6:
        return Activation(None, "clamp", [float(module.min_val), float(module.max_val)])
    if kind is nn.LeakyReLU:
        return Activation(None, "leaky_relu", [float(module.negative_slope)])
    return Activation(module.weight, "prelu", []) if kind is nn.PReLU else None
