"""PyTorch's eager convolution in both layouts, and the oneDNN operator with packed weights that its compiler uses."""

from collections.abc import Callable

import torch
from torch.nn import functional

from ...cases.convolution import Layer
from ..setups import Setup, Setups
from ..with_torch import IN_PLACE, ONEDNN_POST_OPS
from .layouts import CHANNELS_FIRST, CHANNELS_LAST


def conv2d(layer: Layer, threads: int) -> Setups:
    case = layer.case
    x, w, bias, slope = map(torch.from_numpy, (layer.x, layer.w, layer.bias, layer.slope))
    x, is_prelu = x.permute(CHANNELS_FIRST), case.activation == "prelu"
    stride, padding, dilation = [case.stride] * 2, [case.padding] * 2, [case.dilation] * 2
    activate = (lambda y: functional.prelu(y, slope)) if is_prelu else IN_PLACE[case.activation]

    def setup(name: str, call: Callable[[], torch.Tensor]) -> Setup:
        return Setup(name, call, lambda: call().permute(CHANNELS_LAST).numpy())

    def eager(layout: torch.memory_format) -> Callable[[], torch.Tensor]:
        images, filters = x.contiguous(memory_format=layout), w.contiguous(memory_format=layout)
        return lambda: activate(torch.conv2d(images, filters, bias, stride, padding, dilation, case.groups))

    yield setup("conv2d, channels last", eager(torch.channels_last))
    yield setup("conv2d, channels first", eager(torch.contiguous_format))
    if torch.backends.mkldnn.is_available():
        geometry, fused = (padding, stride, dilation, case.groups), torch.ops.mkldnn._convolution_pointwise.default
        filters = w.contiguous(memory_format=torch.channels_last)
        packed = torch.ops.mkldnn._reorder_convolution_weight(filters, *geometry, list(x.shape))
        arguments = x, packed, bias, *geometry, *ONEDNN_POST_OPS[None if is_prelu else case.activation]
        yield setup("oneDNN, packed", (lambda: activate(fused(*arguments))) if is_prelu else lambda: fused(*arguments))
