"""OpenVINO: a compiled model with static shapes on shared buffers, tuned for latency."""

from collections.abc import Callable

import numpy as np
import openvino
from openvino import opset13 as ops

from ..cases.case import BF16, EPS, F16, F32, U8
from ..cases.operands import INPUT_ZERO_POINT, Operands
from .setups import Setup, Setups, equivalent_products, has_gaps, product_shape, stored

CORE = openvino.Core()
TYPES = {F32: openvino.Type.f32, F16: openvino.Type.f16, BF16: openvino.Type.bf16, U8: openvino.Type.u8}


def _tensor(array: np.ndarray) -> openvino.Tensor:
    return openvino.Tensor(array.view(F16) if array.dtype == BF16 else array, list(array.shape), TYPES[array.dtype])


def _parameter(array: np.ndarray) -> openvino.Node:
    return ops.parameter(array.shape, TYPES[array.dtype])


def _constant(array: np.ndarray, dtype: np.dtype) -> openvino.Node:
    """Narrow weights stay narrow in the model, followed by a conversion, as OpenVINO's own converter leaves them."""
    constant = openvino.op.Constant(_tensor(np.ascontiguousarray(array)), shared_memory=False)
    return constant if array.dtype == dtype else ops.convert(constant, TYPES[dtype])


def _setup(name: str, output: openvino.Node, inputs: list[tuple], out: np.ndarray, threads: int) -> Setup:
    # Left to itself it computes float32 models in bfloat16, which is right only for bfloat16 operands.
    precision = "bf16" if out.dtype == BF16 else "f32"
    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    config |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
    model = openvino.Model([output], [parameter for parameter, _ in inputs])
    request = CORE.compile_model(model, "CPU", config).create_infer_request()
    for index, (_, array) in enumerate(inputs):
        request.set_input_tensor(index, _tensor(array))
    request.set_output_tensor(_tensor(out))
    # The Python wrapper spends microseconds on dictionaries of inputs and outputs, so call the binding under it.
    infer = super(openvino.InferRequest, request).infer

    def call() -> object:
        return infer({}, share_outputs=True, decode_strings=False)

    def result() -> np.ndarray:
        call()
        return out

    result.inputs = inputs  # the tensors hold only their addresses
    return Setup(name, call, result)


def product(operands: Operands, threads: int) -> Setups:
    if operands.case.types[0] not in (F32, F16, BF16) or has_gaps(operands.case):
        return
    for form, a, b in equivalent_products(operands):
        arrays, transposed = zip(stored(a), stored(b), strict=True)
        parameters = [_parameter(array) for array in arrays]
        inputs, out = list(zip(parameters, arrays, strict=True)), operands.new_result().reshape(product_shape(a, b))
        yield _setup("MatMul" + form, ops.matmul(*parameters, *transposed), inputs, out, threads)


def layer(operands: Operands, threads: int) -> Setups:
    rows, dtype = _parameter(operands.a), operands.a.dtype
    value = ops.matmul(rows, _constant(operands.b.T, dtype), False, True)
    value = activate(ops.add(value, _constant(operands.bias[None], dtype)), operands.case.activation, operands.slope)
    yield _setup("MatMul", value, [(rows, operands.a)], operands.new_result(), threads)


def activate(value: openvino.Node, activation: str | None, slope: np.ndarray | None) -> openvino.Node:
    match activation:
        case None:
            return value
        case "relu6":
            return ops.clamp(value, 0, 6)
        case "gelu":
            return ops.gelu(value, "erf")
        case "gelu_tanh":
            return ops.gelu(value, "tanh")
        case "silu":
            return ops.swish(value)
        case "prelu":
            return ops.prelu(value, slope)
        case name:
            return getattr(ops, name)(value)


def int8_layer(operands: Operands, threads: int) -> Setups:
    """In the quantize and dequantize form that its optimiser turns into one int8 operator."""
    rows, scale, zero = _parameter(operands.a), operands.scale, operands.out_zero_point
    centred = ops.subtract(ops.convert(rows, F32), ops.convert(ops.constant(U8.type(INPUT_ZERO_POINT)), F32))
    weights = ops.multiply(ops.convert(ops.constant(np.ascontiguousarray(operands.b.T)), F32), 2 * scale[:, None])
    value = ops.matmul(ops.multiply(centred, F32.type(0.5)), weights, False, True)
    value = activate(ops.add(value, (operands.bias * scale).astype(F32)[None]), operands.case.activation, None)
    value = ops.fake_quantize(value, *map(F32.type, (-zero, 255 - zero, 0, 255)), 256)
    yield _setup("quantized MatMul", ops.convert(value, U8), [(rows, operands.a)], operands.new_result(), threads)


def prelu(operands: Operands, threads: int) -> Setups:
    x = operands.a.reshape(-1, len(operands.b)) if operands.case.axis == -1 else operands.a
    parameter = _parameter(x)
    value = ops.prelu(parameter, _constant(operands.b, x.dtype))
    yield _setup("PRelu", value, [(parameter, x)], operands.new_result().reshape(x.shape), threads)


def _normalization(
    name: str, build: Callable[[openvino.Node], openvino.Node], operands: Operands, threads: int
) -> Setups:
    """Rows are also offered as a batch of one sequence, the shape for which its transformer kernels are matched."""
    if operands.a.dtype not in TYPES:
        return
    shapes = [operands.a.shape] + [(1, *operands.a.shape)] * (operands.a.ndim == 2)
    for x in map(operands.a.reshape, shapes):
        parameter, out = _parameter(x), operands.new_result().reshape(x.shape)
        yield _setup(f"{name}, {x.ndim} axes", build(parameter), [(parameter, x)], out, threads)


def softmax(operands: Operands, threads: int) -> Setups:
    axis = operands.case.axis % operands.a.ndim - operands.a.ndim
    return _normalization("Softmax", lambda x: ops.softmax(x, axis), operands, threads)


def layer_norm(operands: Operands, threads: int) -> Setups:
    def build(x: openvino.Node) -> openvino.Node:
        weight, bias = (_constant(array, array.dtype) for array in (operands.b, operands.bias))
        return ops.add(ops.multiply(ops.mvn(x, np.array([-1]), True, EPS, "inside_sqrt"), weight), bias)

    return _normalization("MVN", build, operands, threads)


def rms_norm(operands: Operands, threads: int) -> Setups:
    """In the form that its optimiser fuses into one operator."""
    dtype = operands.a.dtype

    def build(x: openvino.Node) -> openvino.Node:
        two, eps, minus_one = (_constant(np.array([number], dtype), dtype) for number in (2, EPS, -1))
        root = ops.sqrt(ops.add(ops.reduce_mean(ops.power(x, two), np.array([-1]), True), eps))
        return ops.multiply(_constant(operands.b, dtype), ops.multiply(x, ops.power(root, minus_one)))

    return _normalization("RMS", build, operands, threads)
