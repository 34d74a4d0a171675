"""A whole product of constant sizes, as one tile in the user's own function."""

from typing import Any

from numba import types
from numba.core.errors import TypingError

from .. import dtypes
from ..dtypes import F32, F64, I32, I64
from ..simd.code import Code
from ..simd.value import Value
from ..tiles.tile import Tile, TileView
from . import checks
from .kinds import Kind, Left, Result, Right
from .lowering import Array, Lowering, operation
from .products import accumulate
from .rows import Rows
from .scalars import checked
from .slicing import transposed, transposed_kind

_LARGEST = 32


def _kinds(sizes: Any, a: Any) -> tuple[Left, Right, Result]:
    are_constants = isinstance(sizes, types.BaseTuple) and all(isinstance(each, types.IntegerLiteral) for each in sizes)
    if not (are_constants and len(sizes) == 3 and all(0 < each.literal_value <= _LARGEST for each in sizes)):
        raise TypingError(
            f"small_gemm's sizes are (rows, depth, columns), three constants from 1 to {_LARGEST}, not {sizes}; "
            "kernels.gemm takes any sizes"
        )
    element = dtypes.REAL_BY_NAME.get(str(a.dtype)) if isinstance(a, types.Array) else None
    if element not in (F32, F64, I32, I64):
        raise TypingError(f"small_gemm takes arrays of float32, float64, int32 or int64, not {a}")
    rows, depth, columns = (each.literal_value for each in sizes)
    return Left(element, rows, depth), Right(element, depth, columns), Result(element, rows, columns)


def _strides(code: Code, name: str, array: Array, kind: Kind) -> list[Value | int]:
    """Between the rows and between the columns, once the shape is checked. A vector stands for a side of one."""
    sides = kind.shape if len(array.shape) == 2 else [kind.rows * kind.columns]
    for extent, side in zip(array.shape, sides, strict=True):
        code.fail_if(
            extent.differs(side), ValueError, f"small_gemm's sizes need {name} to be {' x '.join(map(str, sides))}"
        )
    strides = array.strides * (2 // len(array.shape))
    return [strides[0], kind.element.size if kind.columns == 1 else strides[1]]


def _rows(code: Code, name: str, array: Array, kind: Kind) -> Rows:
    down, across = _strides(code, name, array, kind)
    if isinstance(across, int):
        return Rows.strided(kind, array.address, down)
    if isinstance(down, int) and not isinstance(kind, Left):  # whose elements are read one by one anyway
        stored = Rows.strided(transposed_kind(kind), array.address, across)
        return Rows.on_stack(code, kind, transposed(stored.tile(), stored.kind))
    strided = Rows.strided(kind, array.address, down, across)
    return strided if isinstance(kind, Left) else Rows.on_stack(code, kind, strided.tile())


def _store(code: Code, tile: Tile, out: Array, kind: Kind) -> None:
    down, across = _strides(code, "out", out, kind)
    if isinstance(across, int):
        Rows.strided(kind, out.address, down).write(tile)
    elif isinstance(down, int):
        Rows.strided(transposed_kind(kind), out.address, across).write(transposed(tile, kind))
    else:
        live = code.index(kind.live_lanes(kind.vectors - 1))
        TileView(out.address, kind.element, down, across, live=live).store(tile)


@operation
def small_gemm(sizes: Any, a: Any, b: Any, out: Any, alpha: Any = None, residual: Any = None) -> Lowering:
    """`out[:] = alpha * a @ b + residual`, compiled in line for the constants `sizes = (rows, depth, columns)`.

    All arrays have one type. A vector may stand for a matrix of one row or one column, and any of them may be `out`.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import small_gemm
    >>> @njit
    ... def step(matrix, state):
    ...     small_gemm((2, 2, 1), matrix, state, state, alpha=0.5, residual=state)
    >>> state = np.array([1.0, 2.0])
    >>> step(np.array([[0.0, 1.0], [-1.0, 0.0]]), state)
    >>> state.tolist()
    [2.0, 1.5]
    """
    left, right, kind = _kinds(sizes, a)
    for array, each in ((a, left), (b, right), (out, kind), *[(residual, kind)] * (not checks.is_absent(residual))):
        checks.require_array(array, each, range(1 if 1 in each.shape else 2, 3))
    checks.require_array(out, kind, range(1, 3), writable=True)
    if not checks.is_absent(alpha):
        checks.require_scalar(alpha, kind)

    def emit(
        code: Code, sizes: Any, a: Array, b: Array, out: Array, alpha: Value | None, residual: Array | None
    ) -> None:
        zeros = Tile.filled(kind.rows, kind.vectors, code.constant(kind.element, 0, kind.lanes))
        sums = accumulate(_rows(code, "a", a, left), _rows(code, "b", b, right), zeros)
        if alpha is not None:
            factor = checked(alpha, kind.element)
            sums = sums.map(lambda x: x * factor)
        if residual:
            sums = sums.map(Value.__add__, _rows(code, "residual", residual, kind).tile())
        _store(code, sums, out, kind)

    return Lowering(None, emit)
