"""XNNPACK, as LiteRT's default delegate. Operands are written into the interpreter's buffers before the timing."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from ..cases.case import F16, F32, I8, I32, U8, Shape
from ..cases.operands import INPUT_ZERO_POINT, Operands
from .setups import Setup, Setups, equivalent_products, has_gaps, product_shape, stored

FUSED = {"relu": schema.ActivationFunctionType.RELU, "relu6": schema.ActivationFunctionType.RELU6}


class Model:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])
        self.inputs: dict[int, np.ndarray] = {}

    def tensor(self, shape: Shape, dtype: np.dtype, scale: object = None, zero_point: int = 0) -> int:
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.name.upper()))
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[zero_point] * len(scales))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, array: np.ndarray, *quantization: object) -> int:
        self.inputs[index := self.tensor(array.shape, array.dtype, *quantization)] = array
        return index

    def constant(self, array: np.ndarray, *quantization: object) -> int:
        index = self.tensor(array.shape, array.dtype, *quantization)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.ascontiguousarray(array).reshape(-1).view(U8)))
        return index

    def operator(self, kind: str, inputs: list[int], output: int, options: object = None) -> int:
        code = getattr(schema.BuiltinOperator, kind)
        operator = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=[output])
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code))
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            operator.builtinOptions = options
        self.graph.operators.append(operator)
        return output

    def setup(self, name: str, output: int, threads: int) -> Setup:
        self.graph.inputs, self.graph.outputs = list(self.inputs), [output]
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        interpreter = Interpreter(
            model_content=bytes(builder.Output()),
            num_threads=threads,
            experimental_default_delegate_latest_features=True,
        )
        interpreter.allocate_tensors()
        if not any(operator["op_name"] == "DELEGATE" for operator in interpreter._get_ops_details()):
            raise NotImplementedError("LiteRT did not hand the model to XNNPACK")
        for index, array in self.inputs.items():
            interpreter.set_tensor(index, array)
        invoke = interpreter.invoke

        def result() -> np.ndarray:
            invoke()
            values = interpreter.get_tensor(output)
            return _flip_sign(values, U8) if values.dtype == I8 else values

        return Setup(name, lambda: invoke(), result)


def _flip_sign(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Between uint8 and the int8 that is 128 less."""
    return (array.view(U8) ^ 0x80).view(dtype)


def product(operands: Operands, threads: int) -> Setups:
    dtype = operands.case.types[0]
    if dtype not in (F32, F16) or has_gaps(operands.case):
        return
    for form, a, b in equivalent_products(operands):
        (left, left_transposed), (right, right_transposed) = stored(a), stored(b)
        model = Model()
        rows = model.input(left)
        if left_transposed:
            order = np.array([*range(a.ndim - 2), a.ndim - 1, a.ndim - 2], I32)
            rows = model.operator("TRANSPOSE", [rows, model.constant(order)], model.tensor(a.shape, dtype))
        options = schema.BatchMatMulOptionsT(adjY=right_transposed)
        out = model.operator(
            "BATCH_MATMUL", [rows, model.input(right)], model.tensor(product_shape(a, b), dtype), options
        )
        yield model.setup("BATCH_MATMUL" + form, out, threads)


def _fully_connected(model: Model, inputs: list[int], output: int, activation: str | None) -> int:
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=FUSED.get(activation, 0))
    return model.operator("FULLY_CONNECTED", inputs, output, options)


def layer(operands: Operands, threads: int) -> Setups:
    """It has no bfloat16 rows. float16 weights under float32 rows are offered both as they are and widened."""
    case = operands.case
    dtype = case.types[0]
    if dtype not in (F32, F16):
        return
    for weight_type in dict.fromkeys([dtype, F16 if case.types[1] == F16 else dtype]):
        model = Model()
        weights = model.constant(operands.b.T.astype(weight_type))
        if weight_type != dtype:
            weights = model.operator("DEQUANTIZE", [weights], model.tensor(case.b[::-1], dtype))
        inputs = [model.input(operands.a), weights, model.constant(operands.bias)]
        value = _fully_connected(model, inputs, model.tensor(case.result, dtype), case.activation)
        value = activate(model, value, case.activation, operands.slope, case.result, dtype)
        yield model.setup(f"FULLY_CONNECTED, {weight_type} weights", value, threads)


def activate(model: Model, value: int, name: str | None, slope: np.ndarray, shape: Shape, dtype: np.dtype) -> int:
    def apply(kind: str, *others: int, options: object = None) -> int:
        return model.operator(kind, [value, *others], model.tensor(shape, dtype), options)

    match name:
        case "gelu" | "gelu_tanh":
            return apply("GELU", options=schema.GeluOptionsT(approximate=name == "gelu_tanh"))
        case "silu":
            return apply("MUL", apply("LOGISTIC"), options=schema.MulOptionsT())
        case "sigmoid":
            return apply("LOGISTIC")
        case "tanh":
            return apply("TANH")
        case "prelu":
            return apply("PRELU", model.constant(slope))
    return value


def int8_layer(operands: Operands, threads: int) -> Setups:
    """Its per-channel kernels are signed, so it gets the same layer with every activation 128 less."""
    model, scale = Model(), operands.scale
    rows = model.input(_flip_sign(operands.a, I8), 1.0, INPUT_ZERO_POINT - 128)
    inputs = [rows, model.constant(operands.b.T, scale), model.constant(operands.bias, scale)]
    out = model.tensor(operands.case.result, I8, 1.0, operands.out_zero_point - 128)
    yield model.setup("FULLY_CONNECTED", _fully_connected(model, inputs, out, operands.case.activation), threads)


def prelu(operands: Operands, threads: int) -> Setups:
    model, x = Model(), operands.a
    inputs = [model.input(x), model.constant(operands.broadcast_slope)]
    yield model.setup("PRELU", model.operator("PRELU", inputs, model.tensor(x.shape, x.dtype)), threads)


def softmax(operands: Operands, threads: int) -> Setups:
    """Only along the last axis."""
    model, x = Model(), operands.a
    if x.dtype in (F32, F16) and operands.case.axis == -1:
        value = model.operator("SOFTMAX", [model.input(x)], model.tensor(x.shape, x.dtype), schema.SoftmaxOptionsT(1.0))
        yield model.setup("SOFTMAX", value, threads)
