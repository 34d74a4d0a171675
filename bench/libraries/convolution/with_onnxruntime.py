"""ONNX Runtime with channels first, and in its own blocks of channels, as between the layers of a network."""

from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime

from tilejit import hwinfo

from ...cases.case import F32
from ...cases.convolution import Layer
from ...cases.operands import aligned
from ..setups import Setups
from ..with_onnxruntime import X86, Graph, activate
from .layouts import channels_first, with_channels_last


def _optimised(model: onnx.ModelProto) -> onnx.ModelProto:
    with TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = f"{folder}/model.onnx", 3
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def conv2d(layer: Layer, threads: int) -> Setups:
    case, graph, out = layer.case, Graph(), aligned(layer.case.result, F32)
    geometry = {"strides": [case.stride] * 2, "pads": [case.padding] * 4, "dilations": [case.dilation] * 2}
    x = graph.input(channels_first(layer.x))
    value = graph.node("Conv", x, layer.w, layer.bias, group=case.groups, **geometry)
    value = activate(graph, value, case.activation, layer.slope[:, None, None])
    yield with_channels_last(graph.setup("Conv", value, channels_first(out), threads))

    # The optimiser reorders the input and the result around its own kernel. A network pays for that only at its ends.
    optimised = _optimised(graph.model(value, channels_first(out))).graph
    first, last, block = optimised.node[0], optimised.node[-1], 16 if hwinfo.features().avx512f else 8
    if not X86 or last.op_type != "ReorderOutput":
        return
    blocked, is_reordered = Graph(), first.op_type == "ReorderInput"
    blocked.inputs = {first.output[0]: channels_first(layer.x, block)} if is_reordered else graph.inputs
    blocked.nodes, blocked.constants = optimised.node[is_reordered:-1], optimised.initializer
    setup = blocked.setup("Conv in blocks", last.input[0], channels_first(np.empty_like(out), block), threads)
    yield with_channels_last(setup, block)
