"""NumPy: its own products, and casts to a type that BLAS has, with every buffer made beforehand."""

import numpy as np
from numpy import copyto, dot, einsum, matmul

from ..cases.case import BF16, F32, F64
from ..cases.operands import INPUT_ZERO_POINT, Operands
from ..cases.reference import ACTIVATIONS
from .setups import SCALAR_LOOP_WORK, Setup, Setups, float_stand_in

IN_PLACE = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0, out=x),
    "relu6": lambda x: np.clip(x, 0, 6, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
}


def product(operands: Operands, threads: int) -> Setups:
    case, a, b = operands.case, operands.a, operands.b
    result_type = case.types[2]
    if result_type in (F32, F64) or result_type.kind == "c":
        yield from blas_products(operands)
        return
    yield _through_floats(operands)
    if result_type != BF16 and case.work <= SCALAR_LOOP_WORK:
        out = operands.new_result()
        yield Setup("matmul", lambda: matmul(a, b, out, dtype=result_type))
    if case.types[0] == result_type and case.is_integer and not case.magnitude:
        sums = operands.new_result()
        yield Setup("einsum", lambda: einsum("ik,kj->ij", a, b, out=sums))


def blas_products(operands: Operands) -> Setups:
    case, a, b = operands.case, operands.a, operands.b
    if case.allocate:
        yield Setup("dot", lambda: dot(a, b))
        yield Setup("@", lambda: a @ b)
        return
    out = operands.new_result()
    yield Setup("matmul", lambda: matmul(a, b, out))
    if b.ndim <= 2 and case.work < 100 * SCALAR_LOOP_WORK:  # beyond that, dot and matmul are the same BLAS call
        rows = a.reshape(-1, case.k) if case.stack else a
        flat = operands.new_result().reshape(rows.shape[:-1] + b.shape[1:])
        yield Setup("dot", lambda: dot(rows, b, flat))
    if case.stack and case.m * case.k * case.n <= 1024:
        sums = operands.new_result()
        yield Setup("einsum", lambda: einsum("...ik,...kj->...ij", a, b, out=sums))


def _through_floats(operands: Operands) -> Setup:
    a, b, dtype = operands.a, operands.b, float_stand_in(operands.case)
    wide_a, wide_b = np.empty_like(a, dtype), np.empty_like(b, dtype)
    sums, out = operands.new_result(dtype), operands.new_result()

    def call() -> np.ndarray:
        copyto(wide_a, a)
        copyto(wide_b, b)
        copyto(out, matmul(wide_a, wide_b, sums), "unsafe")
        return out

    return Setup(f"cast to {dtype}", call)


def layer(operands: Operands, threads: int) -> Setups:
    name, slope = operands.case.activation, operands.slope
    if name == "gelu":  # NumPy has no erf
        return
    activate = (lambda x: _prelu(x, slope, x)) if name == "prelu" else (ACTIVATIONS | IN_PLACE)[name]
    a, weights, sums = operands.a, operands.b.astype(F32), operands.new_result(F32)
    bias = operands.bias.astype(F32) if operands.case.bias else F32.type(0)
    yield Setup("matmul", lambda: activate(np.add(matmul(a.astype(F32, copy=False), weights, sums), bias, sums)))


def int8_layer(operands: Operands, threads: int) -> Setups:
    a, zero, out = operands.a, operands.out_zero_point, operands.new_result()
    weights, sums = operands.b * operands.scale, operands.new_result(F32)
    offset = (operands.bias * operands.scale - INPUT_ZERO_POINT * weights.sum(0, F64) + zero + 0.5).astype(F32)

    def call() -> np.ndarray:
        np.add(matmul(a.astype(F32), weights, sums), offset, sums)
        return np.clip(sums, 0, 255, out=out, casting="unsafe")

    yield Setup("cast to float32", call)


def prelu(operands: Operands, threads: int) -> Setups:
    x, slope, out = operands.a, operands.broadcast_slope, operands.new_result()
    if x.dtype == F32 or x.size <= SCALAR_LOOP_WORK:
        yield Setup("minimum and maximum", lambda: _prelu(x, slope, out))


def _prelu(x: np.ndarray, slope: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Quicker than np.where, whose branches on random signs are mispredicted."""
    negative = np.minimum(x, 0)
    negative *= slope
    return np.add(np.maximum(x, 0, out=out), negative, out)
