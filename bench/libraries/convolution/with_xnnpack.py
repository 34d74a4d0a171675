"""XNNPACK folds an explicit padding into the convolution that follows it."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...cases.case import F32, I32
from ...cases.convolution import Layer
from ..setups import Setups
from ..with_xnnpack import FUSED, Model, activate


def conv2d(layer: Layer, threads: int) -> Setups:
    case, model = layer.case, Model()
    x, is_same = model.input(layer.x), case.is_padded and case.stride == 1
    if case.padding and not is_same:
        sides = np.array([0, case.padding, case.padding, 0], I32)
        widths = model.constant(np.column_stack([sides, sides]))
        x = model.operator("PAD", [x, widths], model.tensor((case.x + 2 * sides).tolist(), F32))
    fields = {
        "padding": schema.Padding.SAME if is_same else schema.Padding.VALID,
        "fusedActivationFunction": FUSED.get(case.activation, 0),
        **dict.fromkeys(("strideW", "strideH"), case.stride),
        **dict.fromkeys(("dilationWFactor", "dilationHFactor"), case.dilation),
    }
    if case.groups == case.channels:
        kind, order, options = (
            "DEPTHWISE_CONV_2D",
            (1, 2, 3, 0),
            schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **fields),
        )
    else:
        kind, order, options = "CONV_2D", (0, 2, 3, 1), schema.Conv2DOptionsT(**fields)
    inputs = [x, model.constant(layer.w.transpose(order)), model.constant(layer.bias)]
    value = model.operator(kind, inputs, model.tensor(case.result, F32), options)
    yield model.setup(kind, activate(model, value, case.activation, layer.slope, case.result, F32), threads)
