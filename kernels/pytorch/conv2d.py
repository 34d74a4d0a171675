"""`nn.Conv2d` on `conv2d`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..convolution.filters import PackedFilters, pack_filters
from ..convolution.operation import conv2d
from . import operators
from .activations import Activation
from .channels_last import Reordered, marked, unmarked
from .layer import Layer, Packing, is_eager, threads
from .watching import Snapshot, readable, snapshot_of


def _pair(sizes: Any) -> tuple[int, int]:
    return (sizes, sizes) if isinstance(sizes, int) else (sizes[0], sizes[-1])


def _is_channels_last(tensor: Tensor) -> bool:
    """By PyTorch's rule: each axis in that order steps over the one before, and one number is not enough to tell."""
    (_, channels, height, width), (image, channel, row, pixel) = tensor.shape, tensor.stride()
    is_nested = channel > 0 and pixel >= channel * channels and row >= pixel * width and image >= row * height
    return is_nested and row * height != channel


def _is_channels_first(tensor: Tensor) -> bool:
    return (
        tensor.ndim == 4 and tensor.layout is torch.strided and not tensor.is_nested and not _is_channels_last(tensor)
    )


class _Geometry(NamedTuple):
    """`padding` is (left, right, top, bottom), as `functional.pad` takes it."""

    stride: Any
    padding: Any
    dilation: Any
    groups: int

    def empty_result(self, x: Tensor, weight: Tensor) -> Tensor:
        """In the memory format that PyTorch would give, on which a model's later `view`s may rely."""
        left, right, top, bottom = self.padding
        padded = x.shape[2] + top + bottom, x.shape[3] + left + right
        axes = zip(padded, weight.shape[2:], self.dilation, self.stride, strict=True)
        sizes = [(size - dilation * (taps - 1) - 1) // stride + 1 for size, taps, dilation, stride in axes]
        order = torch.channels_last if _is_channels_last(x) or _is_channels_last(weight) else torch.contiguous_format
        return torch.empty((x.shape[0], weight.shape[0], *sizes), dtype=x.dtype, device=x.device, memory_format=order)

    def convolve(self, x: Tensor, weight: Tensor, filters: Any, bias: Tensor | None, activation: Activation) -> Tensor:
        result, (left, right, top, bottom) = self.empty_result(x, weight), self.padding
        if self.groups > 1 or (x.dtype is torch.bfloat16 and x.shape[1] % 2 == 0):
            x = x.contiguous(memory_format=torch.channels_last)  # these kernels load several channels at once
        conv2d(
            x.permute(0, 2, 3, 1),
            filters,
            bias=readable(bias),
            activation=activation.for_kernels(-1),
            stride=tuple(self.stride),
            padding=((top, bottom), (left, right)),
            dilation=tuple(self.dilation),
            groups=self.groups,
            out=result.permute(0, 2, 3, 1),
            threads=threads(),
        )
        return result


def _packed(weight: Tensor, groups: int, fast: bool) -> PackedFilters:
    return pack_filters(weight, groups, fast=fast)


def _run(x: Tensor, weight: Tensor, bias: Any, slope: Any, name: str, constants: Any, *options: Any) -> Tensor:
    geometry = _Geometry(*options[:-1])
    snapshot = snapshot_of(weight, _packed, geometry.groups, options[-1])
    filters = snapshot.packed if snapshot else weight
    return geometry.convolve(x, weight, filters, bias, Activation(slope, name, constants))


def _empty(x: Tensor, weight: Tensor, bias: Any, slope: Any, name: str, constants: Any, *options: Any) -> Tensor:
    return _Geometry(*options[:-1]).empty_result(x, weight)


def _in_pytorch(x: Tensor, weight: Tensor, bias: Any, slope: Any, name: str, constants: Any, *options: Any) -> Tensor:
    stride, padding, dilation, groups, _ = options
    result = functional.conv2d(functional.pad(x, padding), weight, bias, stride, 0, dilation, groups)
    return Activation(slope, name, constants).in_pytorch(result)


_operator = operators.define(
    "conv2d", "int[] stride, int[] padding, int[] dilation, int groups, bool fast", _run, _empty, _in_pytorch
)


class Conv2d(Layer, nn.Conv2d):
    """It `_reorders` its images to channels-last if its model has other convolutions to gain from that."""

    original = nn.Conv2d
    _reorders = False

    def forward(self, input: Any, following: nn.Module | None = None) -> Any:
        weight = self._parameters.get("weight")
        may_reorder = self._reorders and is_eager() and not torch.is_grad_enabled() and self.takes(weight)
        if may_reorder and not _is_channels_last(weight):
            if type(input) is Reordered:
                return marked(super().forward(unmarked(input), following))
            if type(input) is Tensor and input.is_cpu and _is_channels_first(input):
                return marked(super().forward(input.contiguous(memory_format=torch.channels_last), following))
        return super().forward(input, following)

    @classmethod
    def snapshot(cls, layer: Any, weight: Tensor, packing: Packing) -> Snapshot | None:
        return snapshot_of(weight, _packed, layer.groups, packing.fast)

    def _suits(self, x: Tensor, activation: Activation) -> bool:
        return x.ndim == 4

    def _prepared(self, x: Tensor) -> tuple[Tensor, _Geometry]:
        """From the attributes that PyTorch would read, since any may have been set after the layer was made."""
        dilation, padding = _pair(self.dilation), [0] * 4
        if self.padding_mode != "zeros":
            x = functional.pad(x, self._reversed_padding_repeated_twice, self.padding_mode)
        elif not isinstance(self.padding, str):
            height, width = _pair(self.padding)
            padding = [width, width, height, height]
        elif self.padding == "same":
            height, width = (step * (taps - 1) for step, taps in zip(dilation, self.weight.shape[2:], strict=True))
            padding = [width // 2, width - width // 2, height // 2, height - height // 2]
        return x, _Geometry(_pair(self.stride), padding, dilation, self.groups)

    def _run(self, x: Tensor, packed: Any, bias: Tensor | None, activation: Activation) -> Tensor:
        x, geometry = self._prepared(x)
        return geometry.convolve(x, self.weight, packed, bias, activation)

    def _call_operator(self, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
        x, geometry = self._prepared(x)
        return _operator(x, weight, bias, *activation, *geometry, self._packing.fast)
