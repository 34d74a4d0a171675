"""`accelerate`: gives a model's layers subclasses of their own classes, so that all else about the model stays."""

import sys
from typing import Any, TypeVar

import torch
from torch import nn

from ..matmul.weights.encoding import check_quantization
from ..runtime import accepted
from ..runtime.arguments import as_whole_number
from ..runtime.settings import Setting
from ..threads.openmp import share_threads_with
from .channels_last import restore_outputs
from .conv2d import Conv2d
from .embedding import Embedding
from .layer import Layer, Packing
from .linear import Linear
from .sequential import Sequential
from .watching import make_watchable

Model = TypeVar("Model", bound=nn.Module)


def _replacements() -> dict[type, type[Layer]]:
    """Of exactly these classes, since a subclass may compute something else."""
    classes: list[type[Layer]] = [Linear, Conv2d]
    if "transformers.pytorch_utils" in sys.modules:
        from .conv1d import Conv1D

        classes.append(Conv1D)
    return {kind: each for each in classes for kind in (each, each.original)}


def accelerate(model: Model, bits: int | None = None, fast: bool = False) -> Model:
    """Run the model's `Linear`, `Conv2d` and GPT-2 `Conv1D` layers on tilejit. It is changed in place, and returned.

    With `bits`, 8 or 4, the weights of `Linear` and `Conv1D` are quantized as by `quantize`. All others are packed
    with `fast` as given.

    >>> model = accelerate(nn.Sequential(nn.Linear(4, 8), nn.ReLU()))
    >>> model(torch.ones(2, 4)).shape
    torch.Size([2, 8])
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"model must be an unscripted instance of torch.nn.Module, not {type(model).__name__}")
    if bits is not None:
        check_quantization(bits := as_whole_number(bits, "bits"), None)
    packing, replacements = Packing(bits or 0, Setting(0, is_flag=True).expanded(fast, "fast")), _replacements()
    layers = {name: each for name, each in model.named_modules() if type(each) in replacements}
    prepared: dict[str, Any] = {}
    for name, layer in layers.items():  # first all that can fail, in the order of use
        weight, kind = layer._parameters.get("weight"), replacements[type(layer)]
        if kind.takes(weight) and make_watchable(weight):
            try:
                prepared[name] = kind.snapshot(layer, weight, packing)
            except ValueError as error:
                raise ValueError(f"cannot quantize the weight of layer {name!r}: {error}") from None
    for name, layer in layers.items():
        layer.__class__ = replacements[type(layer)]
        vars(layer).update(_packing=packing, _snapshot=prepared.get(name))
    convolutions = [layer for layer in layers.values() if isinstance(layer, Conv2d)]
    if len(convolutions) > 1:
        for layer in convolutions:
            layer._reorders = True
        if restore_outputs not in model._forward_hooks.values():
            model.register_forward_hook(restore_outputs, prepend=True)
    weights = {id(layer._parameters.get("weight")) for layer in layers.values()}
    for each in model.modules():
        if type(each) is nn.Sequential and any(isinstance(child, Layer) for child in each):
            each.__class__ = Sequential
        elif isinstance(each, nn.TransformerEncoderLayer):
            each.activation_relu_or_gelu = 0  # turns off PyTorch's fused path, which would not call its layers
        elif type(each) is nn.Embedding and id(each.weight) in weights:
            each.__class__ = Embedding
        elif isinstance(each, torch.fx.GraphModule):  # an exported program, whose weights may lie in its file
            for weight in filter(Layer.takes, each.parameters()):
                make_watchable(weight)
    accepted.accept_tensors(torch)
    share_threads_with(torch._C.__file__)
    return model
