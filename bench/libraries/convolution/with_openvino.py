"""OpenVINO with channels first, and with channels last, where it drops the transpositions around its kernel."""

import numpy as np
from openvino import opset13 as ops

from ...cases.case import F32
from ...cases.convolution import Layer
from ...cases.operands import aligned
from ..setups import Setups
from ..with_openvino import _setup, activate
from .layouts import CHANNELS_FIRST, CHANNELS_LAST, channels_first, with_channels_last


def conv2d(layer: Layer, threads: int) -> Setups:
    case = layer.case
    geometry = [case.stride] * 2, [case.padding] * 2, [case.padding] * 2, [case.dilation] * 2

    def apply(x: object) -> object:
        if case.groups == 1:
            value = ops.convolution(x, layer.w, *geometry)
        else:
            value = ops.group_convolution(x, layer.w.reshape(case.groups, -1, *case.w[1:]), *geometry)
        return activate(ops.add(value, layer.bias[None, :, None, None]), case.activation, layer.slope)

    x, out = ops.parameter(case.x, F32), aligned(case.result, F32)
    value = ops.transpose(apply(ops.transpose(x, np.array(CHANNELS_FIRST))), np.array(CHANNELS_LAST))
    yield _setup("Convolution, channels last", value, [(x, layer.x)], out, threads)
    planes, out = channels_first(layer.x), channels_first(out)
    x = ops.parameter(planes.shape, F32)
    yield with_channels_last(_setup("Convolution, channels first", apply(x), [(x, planes)], out, threads))
