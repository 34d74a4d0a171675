"""Filling tiles, and moving them to and from matrices, vectors and flat arrays."""

from collections.abc import Callable
from typing import Any

from numba.core.errors import TypingError

from ..dtypes import I8, I64, U8, U64
from ..simd.code import Code
from ..simd.value import Value
from ..tiles.tile import Tile
from . import checks
from .forwarding import Source
from .kinds import Kind, Left, Result, Right, StaticType
from .lowering import Array, Lowering, TileArg, compile_calls, index, operation
from .matrices import Placement
from .operands import PackedType
from .packed_tiles import PackedPlacement
from .scalars import checked, component
from .values import broadcast_to

_VECTOR, _MATRIX = range(1, 2), range(2, 3)


def _compile_constructor(role: type[Kind]) -> None:
    def plan(dtype: Any, rows: Any, columns: Any) -> Lowering:
        kind = role(checks.dtype_argument(dtype), checks.constant(rows, "rows"), checks.constant(columns, "columns"))
        return Lowering(StaticType(kind), lambda *_: None)

    compile_calls(role, plan)


for _role in (Left, Right, Result):
    _compile_constructor(_role)


@operation
def fill(kind: Any, value: Any = 0) -> Lowering:
    """A tile with `value` everywhere. As in WGSL, the value is clamped for a tile of bytes; any other must fit.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill
    >>> njit(lambda: fill(Result(np.uint8, 2, 3), 300)[1, 2])()
    255
    """
    wanted = checks.kind_argument(kind)
    checks.require_scalar(value, wanted)

    def emit(code: Code, kind: Kind, value: Value) -> Tile:
        return Tile.filled(kind.rows, kind.vectors, component(value, kind.element).splat(kind.lanes))

    return Lowering(wanted, emit)


def _padded_kind(kind: Any, fill: Any) -> Kind:
    wanted = checks.kind_argument(kind)
    if not checks.is_absent(fill):
        checks.require_scalar(fill, wanted)
    return wanted


def _padding(fill: Value | None, kind: Kind) -> Value | None:
    return None if fill is None else checked(fill, kind.element)


def _in_matrix(kind: Kind, matrix: Array, row: Value, column: Value) -> Placement:
    return Placement(
        kind, matrix.address, matrix.shape, matrix.strides[0], matrix.strides[1], index(row), index(column)
    )


@operation
def load(kind: Any, matrix: Any, row: Any, column: Any, fill: Any = None) -> Lowering:
    """The tile whose corner is at `matrix[row, column]`. What lies outside the matrix comes in as `fill`, or zero.

    `matrix` is a 2-D array of the kind's type with any strides, or a `PackedMatrix`. Negative positions do not wrap.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, load
    >>> @njit
    ... def corner(matrix):
    ...     tile = load(Result(np.int64, 2, 2), matrix, 1, 2, fill=-1)
    ...     return tile[0, 0], tile[0, 1], tile[1, 0]
    >>> corner(np.arange(6).reshape(2, 3))
    (5, -1, -1)
    """
    wanted = _padded_kind(kind, fill)
    checks.require_integers(row=row, column=column)

    def from_array(code: Code, kind: Kind, matrix: Array, row: Value, column: Value, fill: Value | None) -> Source:
        return _in_matrix(kind, matrix, row, column).load(_padding(fill, kind))

    def from_packed(code: Code, kind: Kind, fields: Any, row: Value, column: Value, fill: Value | None) -> Source:
        return PackedPlacement(code, kind, fields, index(row), index(column)).load(_padding(fill, kind))

    if not isinstance(matrix, PackedType):
        checks.require_array(matrix, wanted, _MATRIX)
        return Lowering(wanted, from_array)
    if not isinstance(wanted, Right) or wanted.element != matrix.element:
        raise TypingError(f"a PackedMatrix of {matrix.element} gives Right tiles of that type, not {wanted}")
    return Lowering(wanted, from_packed)


@operation
def store(tile: Any, matrix: Any, row: Any, column: Any) -> Lowering:
    """Write the tile with its corner at `matrix[row, column]`. What falls outside the matrix is dropped.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, store
    >>> matrix = np.zeros((2, 3), np.int64)
    >>> njit(lambda matrix: store(fill(Result(np.int64, 4, 4), 7), matrix, 1, 1))(matrix)
    >>> matrix.tolist()
    [[0, 0, 0], [0, 7, 7]]
    """
    checks.require_array(matrix, checks.tile_argument(tile), _MATRIX, writable=True)
    checks.require_integers(row=row, column=column)
    return Lowering(None, lambda code, tile, *place: _in_matrix(tile.kind, *place).store(tile.tile()))


def _as_row(kind: Kind, vector: Array, start: Value) -> Placement:
    zero, one = start.code.index(0), start.code.index(1)
    shape = [one, vector.shape[0]]
    return Placement(kind.resized(1, kind.columns), vector.address, shape, zero, vector.strides[0], zero, index(start))


def _as_column(kind: Kind, vector: Array, start: Value) -> Placement:
    zero, shape, size = start.code.index(0), [vector.shape[0], start.code.index(1)], kind.element.size
    return Placement(kind.resized(kind.rows, 1), vector.address, shape, vector.strides[0], size, index(start), zero)


def _load_vector(placed: Callable[..., Placement], kind: Any, vector: Any, start: Any, fill: Any) -> Lowering:
    wanted = _padded_kind(kind, fill)
    checks.require_array(vector, wanted, _VECTOR)
    checks.require_integers(start=start)

    def emit(code: Code, kind: Kind, vector: Array, start: Value, fill: Value | None) -> Tile:
        source = placed(kind, vector, start).load(_padding(fill, kind))
        return broadcast_to(source.tile(), source.kind, kind)

    return Lowering(wanted, emit)


def _store_vector(placed: Callable[..., Placement], axis: int, tile: Any, vector: Any, start: Any) -> Lowering:
    kind = checks.tile_argument(tile)
    if kind.shape[axis] != 1:
        raise TypingError(f"only a tile of one {('row', 'column')[axis]} fits in {vector}, not {kind}")
    checks.require_array(vector, kind, _VECTOR, writable=True)
    checks.require_integers(start=start)
    return Lowering(None, lambda code, tile, *place: placed(kind, *place).store(tile.tile()))


@operation
def load_row(kind: Any, vector: Any, start: Any, fill: Any = None) -> Lowering:
    """A tile whose every row is the 1-D array from `start` on, such as a bias. Safe at both ends, like `load`.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, load_row
    >>> njit(lambda bias: load_row(Result(np.int64, 4, 2), bias, 1)[3, 1])(np.array([5, 6, 7]))
    7
    """
    return _load_vector(_as_row, kind, vector, start, fill)


@operation
def load_column(kind: Any, vector: Any, start: Any, fill: Any = None) -> Lowering:
    """A tile whose every column is the 1-D array from `start` on. Safe at both ends, like `load`.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, load_column
    >>> njit(lambda scale: load_column(Result(np.int64, 4, 2), scale, 1, -1)[2, 1])(np.array([5, 6, 7]))
    -1
    """
    return _load_vector(_as_column, kind, vector, start, fill)


@operation
def store_row(tile: Any, vector: Any, start: Any) -> Lowering:
    """Write a tile of one row into a 1-D array, from `start` on and as far as the array goes.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, store_row
    >>> vector = np.zeros(3, np.int64)
    >>> njit(lambda vector: store_row(fill(Result(np.int64, 1, 8), 7), vector, 1))(vector)
    >>> vector.tolist()
    [0, 7, 7]
    """
    return _store_vector(_as_row, 0, tile, vector, start)


@operation
def store_column(tile: Any, vector: Any, start: Any) -> Lowering:
    """Write a tile of one column, such as a `row_sum`, into a 1-D array, from `start` on and as far as the array goes.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, store_column
    >>> vector = np.zeros(3, np.int64)
    >>> njit(lambda vector: store_column(fill(Result(np.int64, 2, 1), 7), vector, 0))(vector)
    >>> vector.tolist()
    [7, 7, 0]
    """
    return _store_vector(_as_column, 1, tile, vector, start)


def _flat(
    kind: Kind, array: Any, offset: Any, column_major: Any, stride: Any, *, writable: bool
) -> Callable[..., Placement]:
    """Checks the arguments of a flat access.

    The function that it returns places the tile in a matrix of its own shape, or in an empty one if out of bounds.
    """
    held = str(getattr(array, "dtype", None))
    in_words = kind.element in (I8, U8) and held in ("int32", "uint32")
    checks.require_array(array, kind.holding(held) if in_words else kind, _VECTOR, writable=writable)
    if in_words and array.layout == "A":
        raise TypingError(f"the bytes of {kind} can be packed only in a contiguous array, not in {array}")
    checks.require_integers(offset=offset, stride=stride)
    is_column_major = checks.constant(column_major, "column_major")
    lines, line_length = kind.shape[:: -1 if is_column_major else 1]

    def placed(array: Array, offset: Value, stride: Value) -> Placement:
        code, offset = offset.code, index(offset)
        stride = index(stride.at_most(I64.limits[1]) if stride.element == U64 else stride).at_least(line_length)
        length, step = array.shape[0], array.strides[0]
        if in_words:
            offset, stride, length, step = offset & -4, stride & -4, length * 4, 1
        fits = (offset >= 0) & (offset <= length - line_length - stride.at_most(length) * (lines - 1))
        shape = [fits.select(code.index(extent), 0) for extent in kind.shape]
        down, across = (step, stride * step) if is_column_major else (stride * step, step)
        return Placement(kind, array.address + offset * step, shape, down, across, code.index(0), code.index(0))

    return placed


@operation
def load_flat(kind: Any, array: Any, offset: Any, column_major: Any, stride: Any) -> Lowering:
    """WGSL's `subgroupMatrixLoad`: lines that start `stride` components apart, from `offset` in a 1-D array.

    The lines are rows, or columns if the constant `column_major` is true. A stride shorter than a line is raised to
    that. If any part is out of bounds, the whole tile is zero. Bytes may also sit four to a word in a 32-bit array;
    then offset and stride are rounded down to whole words.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, load_flat
    >>> njit(lambda array: load_flat(Result(np.int64, 2, 3), array, 1, True, 4)[1, 2])(np.arange(16))
    10
    """
    wanted = checks.kind_argument(kind)
    placed = _flat(wanted, array, offset, column_major, stride, writable=False)
    return Lowering(wanted, lambda code, kind, array, offset, _, stride: placed(array, offset, stride).load(None))


@operation
def store_flat(tile: Any, array: Any, offset: Any, column_major: Any, stride: Any) -> Lowering:
    """WGSL's `subgroupMatrixStore`, laid out as for `load_flat`. If any part is out of bounds, nothing is written.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, store_flat
    >>> array = np.zeros(5, np.int64)
    >>> njit(lambda array: store_flat(fill(Result(np.int64, 2, 2), 7), array, 0, False, 3))(array)
    >>> array.tolist()
    [7, 7, 0, 7, 7]
    """
    placed = _flat(checks.tile_argument(tile), array, offset, column_major, stride, writable=True)

    def emit(code: Code, tile: TileArg, array: Array, offset: Value, _: Value, stride: Value) -> None:
        placed(array, offset, stride).store(tile.tile())

    return Lowering(None, emit)
