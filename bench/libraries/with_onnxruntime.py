"""ONNX Runtime: a small graph with static shapes and bound buffers, fully optimised."""

from collections.abc import Callable

import numpy as np
import onnxruntime
from onnx import ModelProto, helper, numpy_helper
from onnxruntime.capi._pybind_state import quantize_matmul_4bits, quantize_matmul_8bits

from tilejit import hwinfo

from ..cases.case import BF16, EPS, F16, F32, I8, I16, I32, U8
from ..cases.operands import INPUT_ZERO_POINT, Operands
from .setups import Setup, Setups, equivalent_products, float_stand_in, has_gaps, product_shape, stored

CONTRIB = "com.microsoft"
X86 = hwinfo.features().arch == "x86_64"
onnx_type = helper.np_dtype_to_tensor_dtype


class Graph:
    def __init__(self, opset: int = 21) -> None:
        self.opset = opset
        self.inputs: dict[str, np.ndarray] = {}
        self.more_outputs: dict[str, np.ndarray] = {}
        self.constants: list = []
        self.nodes: list = []

    def input(self, array: np.ndarray, dtype: np.dtype | None = None) -> str:
        self.inputs[name := f"input{len(self.inputs)}"] = array
        return self.cast(name, array.dtype, dtype)

    def cast(self, value: str, source: np.dtype, target: np.dtype | None) -> str:
        return value if target is None or source == target else self.node("Cast", value, to=onnx_type(target))

    def node(self, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: object) -> str:
        """Arrays among the inputs become constants, which the runtime packs once."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [name := f"value{len(self.nodes)}"], **attributes))
        return name

    def _constant(self, array: np.ndarray | np.generic) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), name := f"constant{len(self.constants)}"))
        return name

    def model(self, output: str, out: np.ndarray) -> ModelProto:
        def describe(name: str, array: np.ndarray) -> object:
            return helper.make_tensor_value_info(name, onnx_type(array.dtype), array.shape)

        inputs = [describe(*item) for item in self.inputs.items()]
        outputs = [describe(output, out), *(describe(*item) for item in self.more_outputs.items())]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, self.constants)
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(domain, 1) for domain in (CONTRIB, f"{CONTRIB}.nchwc")),
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def setup(self, name: str, output: str, out: np.ndarray, threads: int) -> Setup:
        model, options = self.model(output, out), onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        for input_name, array in self.inputs.items():
            binding.bind_input(input_name, "cpu", 0, onnx_type(array.dtype), array.shape, array.ctypes.data)
        for output_name, array in ({output: out} | self.more_outputs).items():
            binding.bind_output(output_name, "cpu", 0, onnx_type(array.dtype), array.shape, array.ctypes.data)
        run = session.run_with_iobinding

        def result() -> np.ndarray:
            run(binding)
            return out

        result.inputs = self.inputs  # the binding holds only their addresses
        return Setup(name, lambda: run(binding), result)


Node = Callable[[Graph, str], str]  # adds a layer on the named rows, with its own copy of the weights


def product(operands: Operands, threads: int) -> Setups:
    case = operands.case
    if has_gaps(case):
        return
    a_type, _, result_type = case.types
    if a_type in (I8, U8):
        ways = [("MatMulInteger", None)]
    elif case.is_integer:
        ways = [("MatMul", float_stand_in(case))] + [("MatMul", result_type)] * (a_type != I16)
    else:
        ways = [("MatMul", F32 if a_type in (F16, BF16) else a_type)]
    for form, a, b in equivalent_products(operands):
        for kind, dtype in ways:
            graph = Graph()
            inputs = [_matrix(graph, a, dtype), _matrix(graph, b, dtype)]
            if a.dtype == I8 and X86:  # where only unsigned rows have a fast kernel; a zero point undoes the shift
                shift = U8.type(128)
                inputs = [graph.node("BitwiseXor", graph.cast(inputs[0], I8, U8), shift), inputs[1], shift]
            value = graph.node(kind, *inputs)
            value = graph.cast(value, dtype or I32, result_type)
            out = operands.new_result().reshape(product_shape(a, b))
            yield graph.setup(f"{kind} in {dtype or a_type}{form}", value, out, threads)


def _matrix(graph: Graph, matrix: np.ndarray, dtype: np.dtype | None) -> str:
    """The optimiser folds a Transpose into the product where it has a kernel for that."""
    array, transposed = stored(matrix)
    value, rank = graph.input(array, dtype), array.ndim
    return graph.node("Transpose", value, perm=[*range(rank - 2), rank - 1, rank - 2]) if transposed else value


def layer(operands: Operands, threads: int) -> Setups:
    weights, bias, activation = operands.b.astype(F32), operands.bias.astype(F32), operands.case.activation
    graph = Graph()
    value = activate(graph, graph.node("Gemm", graph.input(operands.a, F32), weights, bias), activation, operands.slope)
    yield graph.setup("Gemm", value, operands.new_result(F32), threads)
    if fused := {"gelu": "BiasGelu", "gelu_tanh": "FastGelu"}.get(activation):
        graph = Graph()
        value = graph.node(fused, graph.node("MatMul", graph.input(operands.a, F32), weights), bias, domain=CONTRIB)
        yield graph.setup(f"MatMul, {fused}", value, operands.new_result(F32), threads)


def activate(graph: Graph, value: str, activation: str | None, slope: np.ndarray | None) -> str:
    match activation:
        case None:
            return value
        case "relu6":
            return graph.node("Clip", value, F32.type(0), F32.type(6))
        case "gelu_tanh":
            return graph.node("Gelu", value, approximate="tanh")
        case "silu":
            return graph.node("Mul", value, graph.node("Sigmoid", value))
        case "prelu":
            return graph.node("PRelu", value, slope)
        case name:
            return graph.node(name.capitalize(), value)


def int8_layer(operands: Operands, threads: int) -> Setups:
    """With an output zero point of 0, saturation is the ReLU."""
    graph, one = Graph(), F32.type(1)
    rows = graph.input(operands.a), one, U8.type(INPUT_ZERO_POINT)
    weights = operands.b, operands.scale, np.zeros(operands.case.n, I8)
    value = graph.node("QGemm", *rows, *weights, operands.bias, one, U8.type(operands.out_zero_point), domain=CONTRIB)
    yield graph.setup("QGemm", value, operands.new_result(), threads)


def dynamic_quantize_node(weights: np.ndarray) -> Node:
    """8-bit weights with a scale for each column, and one scale for all of the rows."""
    scale = np.abs(weights).max(axis=0) / 127
    codes = np.rint(weights / scale).astype(I8)
    return lambda graph, rows: graph.node("DynamicQuantizeMatMul", rows, codes, scale, domain=CONTRIB)


def nbits_node(weights: np.ndarray, bits: int, block: int) -> Node:
    """Weights and rows both have a scale for each `block` depths."""
    k, n = weights.shape
    packed, scales = np.zeros((n, k // block, block * bits // 8), U8), np.zeros((n, k // block), F32)
    unused_zero_points, symmetric = np.zeros((n, k // block), U8), True
    quantize = {4: quantize_matmul_4bits, 8: quantize_matmul_8bits}[bits]
    quantize(packed, weights, scales, unused_zero_points, block, n, k, symmetric)
    options = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": 4}
    return lambda graph, rows: graph.node("MatMulNBits", rows, packed, scales, domain=CONTRIB, **options)


def _one_node(name: str, node: Node, rows: np.ndarray, out: np.ndarray, threads: int) -> Setup:
    graph = Graph()
    return graph.setup(name, node(graph, graph.input(rows)), out, threads)


def dynamic_quantize_matmul(rows: np.ndarray, weights: np.ndarray, out: np.ndarray, threads: int) -> Setup:
    return _one_node("DynamicQuantizeMatMul", dynamic_quantize_node(weights), rows, out, threads)


def matmul_nbits(rows: np.ndarray, weights: np.ndarray, out: np.ndarray, threads: int, bits: int, block: int) -> Setup:
    return _one_node("MatMulNBits, int8 arithmetic", nbits_node(weights, bits, block), rows, out, threads)


def quantized(operands: Operands, threads: int) -> Setups:
    case, common = operands.case, (operands.a, operands.b, operands.new_result(), threads)
    yield dynamic_quantize_matmul(*common) if case.bits == 8 else matmul_nbits(*common, case.bits, case.block)


def prelu(operands: Operands, threads: int) -> Setups:
    graph = Graph()
    value = graph.node("PRelu", graph.input(operands.a), operands.broadcast_slope)
    yield graph.setup("PRelu", value, operands.new_result(), threads)


def _normalization(kind: str, operands: Operands, threads: int, *constants: np.ndarray, **attributes: object) -> Setups:
    """16-bit floats are also tried through float32, which is the only way for bfloat16."""
    stored_type = operands.a.dtype
    for dtype in {F16: (F16, F32), BF16: (F32,)}.get(stored_type, (stored_type,)):
        graph = Graph(opset=23)
        inputs = [graph.input(operands.a, dtype), *(constant.astype(dtype) for constant in constants)]
        value = graph.cast(graph.node(kind, *inputs, axis=operands.case.axis, **attributes), dtype, stored_type)
        yield graph.setup(f"{kind} in {dtype}", value, operands.new_result(), threads)


def softmax(operands: Operands, threads: int) -> Setups:
    return _normalization("Softmax", operands, threads)


def layer_norm(operands: Operands, threads: int) -> Setups:
    return _normalization("LayerNormalization", operands, threads, operands.b, operands.bias, epsilon=EPS)


def rms_norm(operands: Operands, threads: int) -> Setups:
    for kind in "RMSNormalization", "SimplifiedLayerNormalization":
        yield from _normalization(kind, operands, threads, operands.b, epsilon=EPS)
