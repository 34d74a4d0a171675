"""Changing a tile's type, role or shape, and numbering its elements."""

from typing import Any

import numpy as np
from numba.core.errors import TypingError

from ..dtypes import BOOL, I32, Element
from ..simd.code import Code
from ..simd.convert import convert
from ..simd.value import Value
from ..tiles.arithmetic import working_type
from ..tiles.reduce import column_numbers
from ..tiles.tile import Tile
from . import checks
from .kinds import Kind, Left, Result, Right, StaticType
from .lowering import Lowering, operation
from .values import broadcast_to, common_shape


def _cast(value: Value, element: Element) -> Value:
    if not value.element.is_float or element.kind not in "iu":
        return convert(convert(value, working_type(value.element)) if element == BOOL else value, element)
    # LLVM's conversion is undefined out of range.
    x, (low, high) = convert(value, working_type(value.element)), element.limits
    real = x.element.dtype.type
    below_top = float(np.nextafter(real(high + 1), real(0)))
    whole = convert(x.differs(x).select(0, x).at_least(low).at_most(below_top), element)
    return whole if below_top >= high else (x > below_top).select(high, whole)


@operation
def cast(tile: Any, dtype: Any) -> Lowering:
    """The tile in another type, or in another kind of the same shape.

    Floats are rounded to nearest-even and integers wrap. A float becomes an integer by truncation, and saturates; NaN
    gives 0.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, cast, fill
    >>> njit(lambda: cast(fill(Result(np.float32, 2, 3), 1e6), np.int8)[0, 0])()
    127
    """
    own = checks.tile_argument(tile)
    kind = checks.kind_argument(dtype) if isinstance(dtype, StaticType) else own.holding(checks.dtype_argument(dtype))
    if kind.shape != own.shape:
        raise TypingError(f"cannot cast {own} to {kind}, whose shape differs")
    return Lowering(kind, lambda code, tile, _: tile.tile().map(lambda value: _cast(value, kind.element)))


def _in_role(role: type[Kind], tile: Any) -> Lowering:
    kind = checks.tile_argument(tile)
    return Lowering(role(kind.element, *kind.shape), lambda code, tile: tile.tile())


@operation
def as_left(tile: Any) -> Lowering:
    """The same elements as the left operand of a product.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, Right, as_left, fill
    >>> @njit
    ... def chained():
    ...     result = fill(Result(np.float32, 2, 3), 2)
    ...     return (as_left(result) @ fill(Right(np.float32, 3, 5), 1))[0, 0]
    >>> chained()
    6.0
    """
    return _in_role(Left, tile)


@operation
def as_right(tile: Any) -> Lowering:
    """The same elements as the right operand of a product.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Left, Result, as_right, fill
    >>> @njit
    ... def chained():
    ...     result = fill(Result(np.float32, 2, 3), 2)
    ...     return (fill(Left(np.float32, 5, 2), 1) @ as_right(result))[0, 0]
    >>> chained()
    4.0
    """
    return _in_role(Right, tile)


@operation
def as_result(tile: Any) -> Lowering:
    """The same elements as a result.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Left, Result, as_result, fill
    >>> njit(lambda: (as_result(fill(Left(np.int32, 2, 3), 2)) + fill(Result(np.int32, 2, 3), 1))[0, 0])()
    3
    """
    return _in_role(Result, tile)


@operation
def broadcast(kind: Any, tile: Any) -> Lowering:
    """A tile of `kind`, from one row or one column of its type. Arithmetic does this by itself.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, broadcast, row_indices
    >>> njit(lambda: broadcast(Result(np.int32, 4, 8), row_indices(Result(np.int32, 4, 1)))[3, 7])()
    3
    """
    wanted, own = checks.kind_argument(kind), checks.tile_argument(tile)
    if own.element != wanted.element or common_shape([own, wanted]) != wanted.shape:
        raise TypingError(f"cannot broadcast {own} to {wanted}")
    return Lowering(wanted, lambda code, kind, tile: broadcast_to(tile.tile(), own, wanted))


@operation
def column_indices(kind: Any) -> Lowering:
    """An int32 tile of the kind's role and shape, in which each element is its column's number.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_indices
    >>> njit(lambda: column_indices(Result(np.float32, 2, 8))[1, 5])()
    5
    """

    def emit(code: Code, kind: Kind) -> Tile:
        return Tile([column_numbers(code, kind.vectors, kind.lanes)] * kind.rows)

    return Lowering(checks.kind_argument(kind).holding(I32), emit)


@operation
def row_indices(kind: Any) -> Lowering:
    """An int32 tile of the kind's role and shape, in which each element is its row's number.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, row_indices
    >>> njit(lambda: row_indices(Result(np.float32, 2, 8))[1, 5])()
    1
    """

    def emit(code: Code, kind: Kind) -> Tile:
        return Tile.build(kind.rows, kind.vectors, lambda row, _: code.constant(I32, row, kind.lanes))

    return Lowering(checks.kind_argument(kind).holding(I32), emit)
