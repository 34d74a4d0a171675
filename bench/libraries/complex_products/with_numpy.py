"""NumPy. It has no lazy conjugate, so one operand's goes to a buffer, or the other's and then the result's do."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import conjugate, matmul

from ...cases.operands import Operands
from ..setups import Setup, Setups
from ..with_numpy import blas_products


def product(operands: Operands, threads: int) -> Setups:
    case = operands.case
    if case.types[0].kind != "c":
        out = operands.new_result()
        a, b, parts = operands.a, operands.b.view(case.types[0]), out.view(case.types[0])
        yield Setup("matmul on real views", lambda: matmul(a, b, parts).view(out.dtype))
    if not any(case.conjugates):
        yield from blas_products(operands)
        return
    for name, is_conjugate in zip("ab", case.conjugates, strict=True):
        source = getattr(operands, name)
        copy = np.empty_like(source)
        for setup in blas_products(replace(operands, **{name: copy})):
            call = _with_conjugate(source, copy, setup.call, of_result=not is_conjugate)
            yield Setup(f"conjugate of {name}, {setup.name}", call)


def _with_conjugate(source: np.ndarray, copy: np.ndarray, multiply: Callable, *, of_result: bool) -> Callable:
    def call() -> np.ndarray:
        conjugate(source, copy)
        result = multiply()
        return conjugate(result, result) if of_result else result

    return call
