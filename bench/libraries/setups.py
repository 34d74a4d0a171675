"""What the libraries' modules share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..cases.case import F32, F64, Case
from ..cases.operands import Operands

# Multiply-adds beyond which a loop without vector code is hopeless, and is not tried.
SCALAR_LOOP_WORK = 1_000_000


class Setup(NamedTuple):
    """`call` is always a plain Python function without arguments, so every library pays the same to be called."""

    name: str
    call: Callable[[], object]
    result: Callable[[], np.ndarray] | None = None  # where the call does not return it


Setups = Iterator[Setup]


def plain_call(function: Callable[..., object], *arguments: object, **options: object) -> Callable[[], object]:
    """With each argument written out as in a user's program, since unpacking them would add much to a tiny call."""
    names = {f"argument{index}": argument for index, argument in enumerate(arguments)}
    written = ", ".join([*names, *(f"{name}={name}" for name in options)])
    return eval(f"lambda: function({written})", {"function": function, **names, **options})


def equivalent_products(operands: Operands) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Pairs of matrices, all views, whose products have the same bytes. Libraries are quicker at some than others."""
    a, b = operands.matrices
    if a.ndim > 2 and b.ndim == 2 and a.flags.c_contiguous:
        yield " as one matrix", a.reshape(-1, a.shape[-1]), b
        return
    yield "", a, b
    if a.ndim == b.ndim == 2 and b.shape[1] == 1 and a.shape[0] > 1:
        yield " swapped", b.T, a.T


def product_shape(a: np.ndarray, b: np.ndarray) -> tuple[int, ...]:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


def stored(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """A contiguous array for a graph runtime, and whether the matrix is its transpose.

    These runtimes take no strides. A window is copied for them outside the timing, which is to their advantage.
    """
    transposed = not matrix.flags.c_contiguous and matrix.swapaxes(-1, -2).flags.c_contiguous
    return (matrix.swapaxes(-1, -2), True) if transposed else (np.ascontiguousarray(matrix), False)


def has_gaps(case: Case) -> bool:
    """Whether a row's elements lie apart; gathering them is most of the job, so it is not given away."""
    return "S" in case.layout


def float_stand_in(case: Case) -> np.dtype:
    """The float type to which a user would cast for BLAS: float32 only where the types alone prove it good enough."""
    if not case.is_integer:
        return F32
    a, b = (max(-int(np.iinfo(dtype).min), np.iinfo(dtype).max) for dtype in case.types[:2])
    return F32 if a * b * case.k <= 2**24 else F64
