"""Keeps images channels-last from one convolution to the next, in a model that expects them contiguous.

Convolutions and pooling are much faster in that order, but a model's own code may `view` an image, which needs the
other. So such an image is marked by its class, and becomes a plain contiguous tensor as soon as anything touches it
that is not known to be indifferent. Its values are right at all times.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunctionSubclass
from torch.nn import functional
from torch.utils._pytree import tree_leaves

# None of these gives a view, or shows the strides. `group_norm` is left out because PyTorch's channels-last kernel for
# it loses accuracy on data far from zero.
_LAYERS = (
    "adaptive_avg_pool2d avg_pool2d batch_norm dropout gelu hardsigmoid hardswish hardtanh interpolate "
    "leaky_relu max_pool2d pad prelu relu relu6 silu"
)
_INDIFFERENT = {
    *(getattr(functional, name) for name in _LAYERS.split()),
    *(getattr(owner, name) for owner in (torch, Tensor) for name in ("add", "mul", "relu", "sigmoid", "tanh")),
    *(torch.cat, Tensor.add_, Tensor.mul_, Tensor.relu_, Tensor.dim, Tensor.size),
    *(getattr(Tensor, name).__get__ for name in ("device", "dtype", "ndim", "shape")),
}


class Reordered(Tensor):
    """An image that is channels-last only for speed. It needs no gradient, and no other tensor shares its memory."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        values = (*arguments, *options.values())
        is_indifferent = function in _INDIFFERENT and "out" not in options and not torch.is_grad_enabled()
        if is_indifferent and {*types} <= _CLASSES and not _has_another_order(values):
            with DisableTorchFunctionSubclass():
                result = function(*arguments, **options)
            return result if any(result is each for each in values) else marked(result)
        if restore((arguments, options)):
            return function(*arguments, **options)
        with DisableTorchFunctionSubclass():  # the image is in a container of an unknown kind
            return function(*arguments, **options)


_CLASSES = {Tensor, Reordered}


def _has_another_order(value: Any) -> bool:
    """Whether it holds a tensor that the model itself reordered, whose order a result may be expected to have."""
    if isinstance(value, tuple | list):
        return any(map(_has_another_order, value))
    return type(value) is Tensor and not value.is_contiguous()


def marked(result: Any) -> Any:
    """A new tensor, as `Reordered` unless it is contiguous."""
    if type(result) is not Tensor:
        return result
    if result.is_contiguous():  # even the stride of an axis of length 1 decides the order of later results
        return result.resize_(result.shape, memory_format=torch.contiguous_format)
    result.__class__ = Reordered
    return result


def unmarked(image: Tensor) -> Tensor:
    """A plain tensor over the same memory, for the length of one call."""
    with DisableTorchFunctionSubclass():
        return image.as_subclass(Tensor)


def restore(values: Any) -> bool:
    """Make each `Reordered` in a nest of containers what the model expects, in place. Gives whether there was one."""
    images = [each for each in tree_leaves(values) if type(each) is Reordered]
    for image in images:
        image.__class__ = Tensor
        with torch.inference_mode(image.is_inference()):
            image.data = image.contiguous()
    return bool(images)


def restore_outputs(model: Any, inputs: Any, outputs: Any) -> None:
    """A forward hook."""
    if not torch.compiler.is_compiling():
        restore(outputs)
