"""NumKong: dot products against a packed matrix, with rows split over threads as its manual advises.

Its results stay in the wide type that it writes, which is to its advantage.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numkong
import numpy as np

from ..cases.case import BF16, F16, F32, F64, I8, I32, U8
from ..cases.operands import Operands
from .setups import SCALAR_LOOP_WORK, Setup, Setups, equivalent_products

RESULT_TYPES = {F64: F64, F32: F64, F16: F32, BF16: F32, I8: I32, U8: np.dtype(np.uint32)}
_pool = cache(ThreadPoolExecutor)


def _dense(matrix: np.ndarray) -> Callable[[], object]:
    """It needs contiguous rows, so other layouts are copied in the call."""
    if matrix.flags.c_contiguous:
        tensor = _tensor(matrix)
        return lambda: tensor
    copy = np.empty(matrix.shape, matrix.dtype)
    tensor = _tensor(copy)
    return lambda: np.copyto(copy, matrix) or tensor


def _tensor(array: np.ndarray) -> numkong.Tensor:
    return numkong.from_pointer(array.ctypes.data, array.shape, array.dtype.name, owner=array)


def product(operands: Operands, threads: int) -> Setups:
    case = operands.case
    dtype = case.types[0]
    if dtype not in RESULT_TYPES or dtype != case.types[1] or case.stack:
        return
    if dtype in (F32, F64) and case.work > 20 * SCALAR_LOOP_WORK:  # summed in extra precision, far slower than BLAS
        return
    for form, a, b in equivalent_products(operands):
        yield from _products(form, a, b, threads)


def _products(form: str, a: np.ndarray, b: np.ndarray, threads: int) -> Setups:
    rows, columns, pack = _dense(a), _dense(b.T), numkong.dots_pack
    out = np.empty((len(a), b.shape[1]), RESULT_TYPES[a.dtype])
    for count in {1, min(threads, len(a))}:
        yield _packed(f"dots_packed on {count}{form}", rows, lambda: pack(columns()), out, count)
    if min(out.shape) <= 8:  # too little work to pay for packing
        cdist, sums = numkong.cdist, np.zeros_like(out)
        yield Setup("cdist" + form, lambda: cdist(rows(), columns(), "dot", threads=threads, out=sums) or sums)


def _packed(name: str, rows: Callable, weights: Callable, result: np.ndarray, threads: int) -> Setup:
    multiply, out = numkong.dots_packed, _tensor(result)
    edges = [len(result) * part // threads for part in range(threads + 1)]
    result.fill(0)

    def alone() -> np.ndarray:
        multiply(rows(), weights(), out=out)
        return result

    def split() -> np.ndarray:
        a, packed, submit = rows(), weights(), _pool(threads - 1).submit
        others = [
            submit(multiply, a, packed, out=out, start_row=edges[part], end_row=edges[part + 1])
            for part in range(1, threads)
        ]
        multiply(a, packed, out=out, start_row=0, end_row=edges[1])
        for other in others:
            other.result()
        return result

    return Setup(name, alone if threads == 1 else split)


def layer(operands: Operands, threads: int) -> Setups:
    """It has no epilogue, so NumPy adds the bias and the ReLU."""
    case = operands.case
    if case.types[0] in (F16, BF16) and case.activation in (None, "relu"):
        rows, packed, bias = _dense(operands.a), numkong.dots_pack(_dense(operands.b.T)()), operands.bias.astype(F32)
        for count in {1, min(threads, case.m)}:
            sums = _packed(f"dots_packed on {count}", rows, lambda: packed, operands.new_result(F32), count)
            yield _with_epilogue(sums, bias, case.activation == "relu")


def _with_epilogue(sums: Setup, bias: np.ndarray, relu: bool) -> Setup:
    def call() -> np.ndarray:
        out = sums.call()
        out += bias
        return np.maximum(out, 0, out=out) if relu else out

    return Setup(sums.name, call)
