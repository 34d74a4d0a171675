"""Rearranging a tile's elements: its transpose, its parts, and single elements."""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, signature
from numba.extending import lower_builtin

from ..dtypes import BOOL
from ..jit import numba_internals
from ..simd import memory, shuffles
from ..simd.code import Code
from ..simd.convert import convert
from ..simd.value import Value
from ..tiles.arithmetic import working_type
from ..tiles.tile import Tile
from . import checks
from .kinds import Kind, Left, Right, TileType
from .lowering import Lowering, TileArg, compile_operator, index, lowering_of, operation
from .rows import Rows, inside


def transposed_kind(kind: Kind) -> Kind:
    role = {Left: Right, Right: Left}.get(type(kind), type(kind))
    return role(kind.element, kind.columns, kind.rows)


def transposed(tile: Tile, kind: Kind) -> Tile:
    """Of a tile of this kind, a block of vectors at a time."""
    lanes = transposed_kind(kind).lanes
    rows = [*tile.rows, *[tile.rows[-1]] * (-kind.rows % lanes)]

    def columns_of(block: list[Value]) -> list[Value]:
        if lanes >= kind.lanes:
            return shuffles.transpose_tall(block)
        zipped = shuffles.zip_lanes(block)
        return [each.shuffle(range(at, at + lanes)) for each in zipped for at in range(0, kind.lanes, lanes)]

    stripes = [
        [column for block in zip(*rows[top : top + lanes], strict=True) for column in columns_of(list(block))]
        for top in range(0, len(rows), lanes)
    ]
    return Tile(list(zip(*stripes, strict=True))[: kind.columns])


def _transpose(tile: Any) -> Lowering:
    kind = checks.tile_argument(tile)
    return Lowering(transposed_kind(kind), lambda code, tile: transposed(tile.tile(), kind))


@operation
def transpose(tile: Any) -> Lowering:
    """Rows become columns, as they do in `tile.T`. A `Left` becomes a `Right`, and the reverse.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, column_indices, transpose
    >>> njit(lambda: transpose(column_indices(Result(np.int32, 2, 3))))().tolist()
    [[0, 0], [1, 1], [2, 2]]
    """
    return _transpose(tile)


@numba_internals.infer_getattr
class _Transposed(AttributeTemplate):
    key = TileType

    def resolve_T(self, tile: TileType) -> TileType:
        return TileType(transposed_kind(tile.kind))


@numba_internals.lower_getattr(TileType, "T")
def _lower_transposed(context: Any, builder: ir.IRBuilder, tile: TileType, value: ir.Value) -> ir.Value:
    return lowering_of(_transpose)(context, builder, signature(TileType(transposed_kind(tile.kind)), tile), [value])


def _picked(kind: Kind, position: Any) -> list[range] | None:
    """The rows and the columns that a constant index picks, unless it picks one element or is no index."""
    parts = [*position] if isinstance(position, tuple) else [position, slice(None)]
    if len(parts) != 2 or not all(isinstance(part, slice | int) for part in parts) or {*map(type, parts)} == {int}:
        return None
    whole = [range(side) for side in kind.shape]
    picked = [
        side[part] if isinstance(part, slice) else side[part : part + 1] if part >= 0 else range(0)
        for side, part in zip(whole, parts, strict=True)
    ]
    if not all(picked):
        raise TypingError(f"the index {position} picks nothing of {kind}; rows and columns count up from 0")
    return picked


def _part(kind: Kind, rows: range, columns: range) -> Lowering:
    part = kind.resized(len(rows), len(columns))
    padded = [*columns, *[columns[-1]] * part.lanes]

    def emit(code: Code, tile: TileArg) -> Tile:
        lines = [shuffles.concatenate(line) for line in map(tile.tile().rows.__getitem__, rows)]
        return Tile.build(
            part.rows, part.vectors, lambda row, at: lines[row].shuffle(padded[at * part.lanes :][: part.lanes])
        )

    return Lowering(part, emit)


@numba_internals.infer
class _ConstantIndex(AbstractTemplate):
    key = "static_getitem"

    def generic(self, given: Any, keywords: Any) -> Any:
        picked = isinstance(given[0], TileType) and _picked(given[0].kind, given[1])
        return signature(TileType(_part(given[0].kind, *picked).result), *given) if picked else None


@lower_builtin("static_getitem", TileType, types.Any)
def _lower_constant_index(context: Any, builder: ir.IRBuilder, typed: Any, values: Any) -> ir.Value:
    picked = _picked(typed.args[0].kind, values[1])
    if not picked:
        raise NotImplementedError  # Numba then takes it for an index that is not constant
    lower = lowering_of(lambda tile: _part(tile.kind, *picked))
    return lower(context, builder, signature(typed.return_type, typed.args[0]), values[:1])


def _indexed(tile: Any, position: Any) -> Lowering:
    """An element, a row or a column, at a place that may be known only when the function runs."""
    kind, parts = tile.kind, list(position) if isinstance(position, types.BaseTuple) else [position, None]
    are_whole = [part is None or isinstance(part, types.SliceType) for part in parts]
    if len(parts) != 2 or all(are_whole):
        advice = "an index is [row, column], [row], [:, column], or slices whose bounds are constants"
        raise TypingError(f"{tile} cannot be indexed by {position}; {advice}")
    checks.require_integers(
        **{name: part for name, part, is_whole in zip(("row", "column"), parts, are_whole, strict=True) if not is_whole}
    )
    part = kind.resized(*(side if is_whole else 1 for side, is_whole in zip(kind.shape, are_whole, strict=True)))

    def start(code: Code, given: Any, side: int) -> Value:
        if isinstance(given, Value):
            code.fail_if(~inside(index(given), code.index(side)), IndexError, f"the index is outside {kind}")
            return index(given)
        if given:
            is_whole = given.start.equals(0) & (given.stop >= side) & given.step.equals(1)
            code.fail_if(~is_whole, IndexError, "beside a tile's index that is not a constant, a slice must be `:`")
        return code.index(0)

    def emit(code: Code, tile: TileArg, position: Any) -> Tile | Value:
        places = position if isinstance(position, list) else [position, None]
        row, column = (start(code, *each) for each in zip(places, kind.shape, strict=True))
        corner = Rows.on_stack(code, kind, tile.tile()).place(row, column)
        if any(are_whole):
            return Rows.strided(part, corner, kind.row_bytes).tile()
        value = memory.load(corner, kind.element)
        return value.differs(0) if kind.element == BOOL else convert(value, working_type(kind.element))

    return Lowering(part if any(are_whole) else numba.from_dtype(working_type(kind.element).dtype), emit)


compile_operator(operator.getitem, _indexed, (TileType, types.Type))
