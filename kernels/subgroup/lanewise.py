"""How a function of vectors is applied to whole tiles. Rows, columns and scalars broadcast."""

from collections.abc import Callable
from typing import Any

from numba.core.errors import TypingError

from ..dtypes import Element
from ..simd.code import Code
from ..simd.value import Value
from ..tiles.arithmetic import working_type
from ..tiles.tile import Tile
from . import checks
from .kinds import Kind
from .lowering import Lowering, TileArg
from .scalars import checked
from .values import broadcast_to, common_shape

Lanewise = Callable[..., Value]
_Scalar = Callable[[Value, Element], Value]
MASKS, INTEGERS, FLOATS = "b", "iu", "f"
NUMBERS = INTEGERS + FLOATS


def common_kind(name: str, accepted: str, *operands: Any) -> Kind:
    kinds = [checks.tile_argument(each) for each in operands if not checks.is_number(each)]
    if not kinds:
        raise TypingError(f"{name} needs a tile among its values, to give their type; make one with fill")
    first = kinds[0]
    if any((kind.role, kind.element) != (first.role, first.element) for kind in kinds):
        remedy = "cast" if all(kind.role == first.role for kind in kinds) else "as_left, as_right and as_result"
        raise TypingError(f"{name} takes tiles of one role and type, not {kinds[0]} and {kinds[-1]}; see {remedy}")
    if first.element.kind not in accepted:
        raise TypingError(f"{name} does not take {first}; cast it first")
    for number in filter(checks.is_number, operands):
        checks.require_scalar(number, first)
    return first.resized(*common_shape(kinds))


def spread(operand: TileArg | Value, kind: Kind, scalar: _Scalar = checked) -> Tile:
    """An operand in the kind's shape, ready for arithmetic."""
    if isinstance(operand, Value):
        return Tile.filled(kind.rows, kind.vectors, scalar(operand, working_type(kind.element)).splat(kind.lanes))
    return broadcast_to(operand.tile().converted(working_type(operand.kind.element)), operand.kind, kind)


def lanewise(name: str, function: Lanewise, accepted: str, *operands: Any, scalar: _Scalar = checked) -> Lowering:
    kind = common_kind(name, accepted, *operands)

    def emit(code: Code, *given: Any) -> Tile:
        first, *others = (spread(each, kind, scalar) for each in given[: len(operands)])
        return first.map(function, *others).converted(kind.element)

    return Lowering(kind, emit)
