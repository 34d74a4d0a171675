"""PyTorch: eager calls, and the oneDNN and MKL operators with packed weights that its compiler uses."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from ..cases.case import BF16, EPS, F16, F32, F64, I8, I16
from ..cases.operands import INPUT_ZERO_POINT, Operands
from .setups import SCALAR_LOOP_WORK, Setup, Setups, equivalent_products, float_stand_in, product_shape

torch.set_grad_enabled(False)

IN_PLACE = {
    None: lambda x: x,
    "relu": torch.relu_,
    "relu6": lambda x: x.clamp_(0, 6),
    "gelu": torch._C._nn.gelu_,
    "gelu_tanh": lambda x: torch._C._nn.gelu_(x, approximate="tanh"),
    "silu": torch._C._nn.silu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
}
ONEDNN_POST_OPS = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "relu6": ("hardtanh", [0.0, 6.0], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_tanh": ("gelu", [], "tanh"),
    "silu": ("swish", [], ""),
    "sigmoid": ("sigmoid", [], ""),
    "tanh": ("tanh", [], ""),
}


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.view(I16)).view(torch.bfloat16) if array.dtype == BF16 else torch.from_numpy(array)


def _setup(name: str, call: Callable[[], torch.Tensor]) -> Setup:
    """NumPy cannot take a bfloat16 tensor directly."""

    def result() -> np.ndarray:
        tensor = call()
        return tensor.view(torch.int16).numpy().view(BF16) if tensor.dtype == torch.bfloat16 else tensor.numpy()

    return Setup(name, call, result)


def _has_fast_path(dtype: np.dtype) -> bool:
    if dtype == F16:
        return torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() if dtype == BF16 else dtype in (F32, F64)


def product(operands: Operands, threads: int) -> Setups:
    case = operands.case
    a_type, b_type, result_type = case.types
    a, b = _tensor(operands.a), _tensor(operands.b)
    if case.allocate:
        yield _setup("@", lambda: a @ b)
        return
    if a_type == result_type and (
        _has_fast_path(a_type) or case.is_integer or case.m <= 32 or case.work <= SCALAR_LOOP_WORK
    ):
        for form, left, right in equivalent_products(operands):
            yield _matmul(form, left, right, operands.new_result())
    if result_type == F32 and not case.stack and case.work > SCALAR_LOOP_WORK:
        rows, weights = (_tensor(matrix) for matrix in operands.matrices)
        linear, weights = torch.ops.mkldnn._linear_pointwise.default, weights.T
        yield _setup("oneDNN linear", lambda: linear(rows, weights, None, "none", [], ""))
    if b_type == I8:
        out = _tensor(operands.new_result())
        yield _setup("_int_mm", lambda: torch._int_mm(a, b, out=out))
    elif result_type not in (F32, F64) and not _has_fast_path(result_type):
        yield _through_floats(operands)


def _matmul(form: str, left: np.ndarray, right: np.ndarray, result: np.ndarray) -> Setup:
    a, b, out = _tensor(left), _tensor(right), _tensor(result.reshape(product_shape(left, right)))
    multiply = {(2, 2): torch.mm, (3, 3): torch.bmm}.get((a.ndim, b.ndim), torch.matmul)
    return _setup(multiply.__name__ + form, lambda: multiply(a, b, out=out))


def _through_floats(operands: Operands) -> Setup:
    dtype = float_stand_in(operands.case)
    a, b, out = _tensor(operands.a), _tensor(operands.b), _tensor(operands.new_result())
    sums = _tensor(operands.new_result(dtype))
    wide_a, wide_b = (torch.empty_like(x, dtype=sums.dtype) for x in (a, b))
    return _setup(f"cast to {dtype}", lambda: out.copy_(torch.mm(wide_a.copy_(a), wide_b.copy_(b), out=sums)))


def layer(operands: Operands, threads: int) -> Setups:
    case = operands.case
    if _has_fast_path(case.types[0]) or case.m <= 32:
        yield from _layer_in(case.types[0], operands)
    if case.types[0] != F32:
        yield from _layer_in(F32, operands)


def _layer_in(dtype: np.dtype, operands: Operands) -> Setups:
    """Weights are converted beforehand; rows of another type are converted in the call."""
    case, x = operands.case, _tensor(operands.a)
    weights, bias = _tensor(np.ascontiguousarray(operands.b.T, dtype)), _tensor(operands.bias.astype(dtype))
    out = _tensor(operands.new_result(dtype))
    slope = _tensor(operands.slope) if case.activation == "prelu" else None
    activate = IN_PLACE[case.activation] if slope is None else lambda y: functional.prelu(y, slope)

    def on_rows(name: str, run: Callable[[torch.Tensor], torch.Tensor]) -> Setup:
        return _setup(f"{name} in {dtype}", (lambda: run(x)) if x.dtype == out.dtype else lambda: run(x.to(out.dtype)))

    columns = weights.T
    yield on_rows("addmm", lambda rows: activate(torch.addmm(bias, rows, columns, out=out)))
    if _has_fast_path(dtype):
        linear = torch.ops.mkldnn._linear_pointwise.default
        packed = torch.ops.mkldnn._reorder_linear_weight(weights, case.m)
        if slope is None:
            post_op = ONEDNN_POST_OPS[case.activation]
            yield on_rows("packed oneDNN linear", lambda rows: linear(rows, packed, bias, *post_op))
        else:
            yield on_rows("packed oneDNN linear", lambda rows: activate(linear(rows, packed, bias, "none", [], "")))
    if dtype == F32 and torch.backends.mkl.is_available():
        mkl, m = torch.ops.mkl._mkl_linear.default, case.m
        for_mkl = torch.ops.mkl._mkl_reorder_linear_weight(weights, m)
        yield on_rows("packed MKL linear", lambda rows: activate(mkl(rows, for_mkl, weights, bias, m)))


def int8_layer(operands: Operands, threads: int) -> Setups:
    case, x, scale = operands.case, _tensor(operands.a), _tensor(operands.scale)
    packed = torch.ops.onednn.qlinear_prepack(_tensor(np.ascontiguousarray(operands.b.T)), list(case.a))
    bias, zeros = _tensor(operands.bias) * scale, torch.zeros(case.n, dtype=torch.int64)
    arguments = (x, 1.0, INPUT_ZERO_POINT, packed, scale, zeros, bias, 1.0, operands.out_zero_point, None)
    linear, arguments = torch.ops.onednn.qlinear_pointwise.default, arguments + ONEDNN_POST_OPS[case.activation]
    yield _setup("packed oneDNN qlinear", lambda: linear(*arguments))


def prelu(operands: Operands, threads: int) -> Setups:
    x, slope, run = _tensor(operands.a), _tensor(operands.b), torch.prelu
    if operands.case.axis == -1:
        x = x.view(-1, len(slope))
    yield _setup("prelu", lambda: run(x, slope))


def softmax(operands: Operands, threads: int) -> Setups:
    x, axis, out = _tensor(operands.a), operands.case.axis, _tensor(operands.new_result())
    run, into = torch.softmax, torch._softmax
    yield _setup("softmax", lambda: run(x, axis))
    yield _setup("_softmax", lambda: into(x, axis, False, out=out))


def layer_norm(operands: Operands, threads: int) -> Setups:
    x, weight, bias = map(_tensor, (operands.a, operands.b, operands.bias))
    shape, run, native = operands.case.b, torch.layer_norm, torch.native_layer_norm
    yield _setup("layer_norm", lambda: run(x, shape, weight, bias, EPS))
    yield _setup("native_layer_norm", lambda: native(x, shape, weight, bias, EPS)[0])


def rms_norm(operands: Operands, threads: int) -> Setups:
    """Its own is a chain of elementwise operators with temporaries, which a chain into `out` can beat."""
    x, weight, out = map(_tensor, (operands.a, operands.b, operands.new_result()))
    shape, run, norm = operands.case.b, torch.rms_norm, torch.linalg.vector_norm
    yield _setup("rms_norm", lambda: run(x, shape, weight, EPS))

    def chain() -> torch.Tensor:
        scale = norm(x, dim=-1, keepdim=True).square_().div_(shape[0]).add_(EPS).rsqrt_()
        return torch.mul(x, scale, out=out).mul_(weight)

    yield _setup("vector_norm and products", chain)
