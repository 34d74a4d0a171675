"""Reductions along a tile's rows, which give a column, and down its columns, which give a row."""

import operator
from functools import reduce
from typing import Any

from numba import types
from numba.core.errors import TypingError

from ..dtypes import BOOL, I32
from ..simd import shuffles
from ..simd.code import Code
from ..simd.value import Value
from ..tiles.arithmetic import working_type
from ..tiles.reduce import MAX, MIN, SUM, Reduction, along_rows, down_columns, place_in_rows
from ..tiles.tile import Tile
from . import checks
from .kinds import Kind
from .lowering import Lowering, TileArg, operation


def _numbers(tile: Any) -> Kind:
    kind = checks.tile_argument(tile)
    if kind.element == BOOL:
        raise TypingError(f"only numbers can be reduced, not {kind}; cast it, or use any_of")
    return kind


def _widened(tile: TileArg) -> Tile:
    return tile.tile().converted(working_type(tile.kind.element))


def _of_rows(tile: Any, reduction: Reduction) -> Lowering:
    kind = _numbers(tile)
    return Lowering(
        kind.resized(kind.rows, 1),
        lambda code, tile: along_rows(_widened(tile), reduction, kind.columns).converted(kind.element),
    )


def _of_columns(tile: Any, reduction: Reduction) -> Lowering:
    kind = _numbers(tile)
    return Lowering(
        kind.resized(1, kind.columns),
        lambda code, tile: down_columns(_widened(tile), reduction).converted(kind.element),
    )


def _place_of_best(tile: Any, reduction: Reduction) -> Lowering:
    kind = _numbers(tile)

    def emit(code: Code, tile: TileArg) -> Tile:
        wide = _widened(tile)
        return place_in_rows(wide, along_rows(wide, reduction, kind.columns), kind.columns)

    return Lowering(kind.resized(kind.rows, 1).holding(I32), emit)


@operation
def row_sum(tile: Any) -> Lowering:
    """A column with the sum of each row, in the tile's type.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_indices, row_sum
    >>> njit(lambda: row_sum(column_indices(Result(np.int32, 2, 5)))[1, 0])()
    10
    """
    return _of_rows(tile, SUM)


@operation
def row_max(tile: Any) -> Lowering:
    """A column with the greatest of each row; NaN if the row has one.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_indices, row_max
    >>> njit(lambda: row_max(column_indices(Result(np.int32, 2, 5)))[1, 0])()
    4
    """
    return _of_rows(tile, MAX)


@operation
def row_min(tile: Any) -> Lowering:
    """A column with the least of each row; NaN if the row has one.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_indices, row_min
    >>> njit(lambda: row_min(-column_indices(Result(np.int32, 2, 5)))[1, 0])()
    -4
    """
    return _of_rows(tile, MIN)


@operation
def row_argmax(tile: Any) -> Lowering:
    """An int32 column with the place of each row's first greatest element, or of its first NaN.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_indices, row_argmax
    >>> njit(lambda: row_argmax(column_indices(Result(np.int32, 2, 5)) & 2)[1, 0])()
    2
    """
    return _place_of_best(tile, MAX)


@operation
def row_argmin(tile: Any) -> Lowering:
    """An int32 column with the place of each row's first least element, or of its first NaN.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_indices, row_argmin
    >>> njit(lambda: row_argmin(abs(column_indices(Result(np.int32, 2, 5)) - 3))[1, 0])()
    3
    """
    return _place_of_best(tile, MIN)


@operation
def column_sum(tile: Any) -> Lowering:
    """A row with the sum of each column, in the tile's type.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_sum, row_indices
    >>> njit(lambda: column_sum(row_indices(Result(np.int32, 4, 5)))[0, 2])()
    6
    """
    return _of_columns(tile, SUM)


@operation
def column_max(tile: Any) -> Lowering:
    """A row with the greatest of each column; NaN if the column has one.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_max, row_indices
    >>> njit(lambda: column_max(row_indices(Result(np.int32, 4, 5)))[0, 2])()
    3
    """
    return _of_columns(tile, MAX)


@operation
def column_min(tile: Any) -> Lowering:
    """A row with the least of each column; NaN if the column has one.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_min, row_indices
    >>> njit(lambda: column_min(-row_indices(Result(np.int32, 4, 5)))[0, 2])()
    -3
    """
    return _of_columns(tile, MIN)


@operation
def any_of(mask: Any) -> Lowering:
    """Whether a comparison holds anywhere in the tile, as a plain boolean for `if`.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, any_of, column_indices
    >>> njit(lambda: any_of(column_indices(Result(np.int32, 2, 5)) > 4))()
    False
    """
    kind = checks.mask_argument(mask)

    def emit(code: Code, mask: TileArg) -> Value:
        columns = zip(*mask.tile().map(lambda bits: bits.differs(0)).rows, strict=True)
        merged = (shuffles.resized(reduce(operator.or_, each), kind.live_lanes(at)) for at, each in enumerate(columns))
        return reduce(operator.or_, (bits.any() for bits in merged))

    return Lowering(types.boolean, emit)
