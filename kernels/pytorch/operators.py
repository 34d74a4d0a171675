"""Custom operators, through which `torch.compile`, `torch.export` and autograd see the kernels.

Each takes a layer's own weight, and finds its packed copy through `watching.py`. So a graph holds nothing that could
become stale, and an exported program needs only this package to be imported.
"""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("tilejit", "DEF")
_SHARED_ARGUMENTS = "Tensor x, Tensor weight, Tensor? bias, Tensor? slope, str activation, float[] constants"
_TENSORS = 4


def define(
    name: str,
    options: str,
    run: Callable[..., torch.Tensor],
    empty_result: Callable[..., torch.Tensor],
    in_pytorch: Callable[..., torch.Tensor],
) -> Any:
    """All three functions take the shared arguments and then the `options`. Gradients are those of `in_pytorch`."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs[:_TENSORS])
        ctx.others = inputs[_TENSORS:]

    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        tensors = dict(enumerate(ctx.saved_tensors))
        with torch.enable_grad():  # of views, so that the tensors' own hooks do not run twice
            varied = {at: tensor.view_as(tensor) for at, tensor in tensors.items() if ctx.needs_input_grad[at]}
            result = in_pytorch(*(tensors | varied).values(), *ctx.others)
        found = torch.autograd.grad(result, [*varied.values()], gradient, create_graph=torch.is_grad_enabled())
        gradients = dict(zip(varied, found, strict=True))
        return tuple(gradients.get(at) for at in range(_TENSORS + len(ctx.others)))

    _library.define(f"{name}({_SHARED_ARGUMENTS}, {options}) -> Tensor")
    _library.impl(name, run, "CPU")
    torch.library.register_fake(f"tilejit::{name}", empty_result, lib=_library)
    torch.library.register_autograd(f"tilejit::{name}", backward, setup_context=remember, lib=_library)
    return getattr(torch.ops.tilejit, name).default
