"""What an operation asks of its arguments' Numba types. Each refusal names what was given and what was wanted."""

from typing import Any

from numba import types
from numba.core.errors import TypingError

from .. import dtypes
from ..dtypes import BF16, BOOL, F16, U16, Element
from .kinds import Kind, StaticType, TileType
from .operands import HalfArrayType


def kind_argument(given: Any) -> Kind:
    if not (isinstance(given, StaticType) and isinstance(given.value, Kind)):
        raise TypingError(f"expected a kind made by Left, Right or Result, not {given}")
    return given.value


def tile_argument(given: Any) -> Kind:
    """The kind of a tile."""
    if not isinstance(given, TileType):
        raise TypingError(f"expected a tile, such as one from load or fill, not {given}")
    return given.kind


def mask_argument(given: Any) -> Kind:
    if tile_argument(given).element != BOOL:
        raise TypingError(f"expected a mask, such as tile > 0, not {given}")
    return given.kind


def dtype_argument(given: Any) -> Element:
    name = given.literal_value if isinstance(given, types.StringLiteral) else None
    name = str(given.dtype) if isinstance(given, types.DTypeSpec) else name
    if name not in dtypes.REAL_BY_NAME:
        raise TypingError(f"expected a type such as np.float32 or 'bfloat16', not {given}")
    return dtypes.REAL_BY_NAME[name]


def is_absent(given: Any) -> bool:
    return isinstance(given, types.NoneType)


def is_number(given: Any) -> bool:
    return isinstance(given, types.Integer | types.Float | types.Boolean)


def number_element(given: Any) -> Element:
    return dtypes.REAL_BY_NAME[str(types.unliteral(given))]


def require_scalar(given: Any, kind: Kind) -> None:
    """A number that a tile of this kind can take in."""
    if not is_number(given):
        raise TypingError(f"expected a real number to go with {kind}, not {given}")
    if isinstance(given, types.Float) and not kind.element.is_float:
        raise TypingError(f"{kind} would truncate a {given} number; cast the tile or the number")


def require_integers(**named: Any) -> None:
    for name, given in named.items():
        if not isinstance(given, types.Integer):
            raise TypingError(f"{name} must be an integer, not {given}")


def constant(given: Any, name: str) -> int:
    if not isinstance(given, types.IntegerLiteral | types.BooleanLiteral):
        raise TypingError(f"{name} must be a constant, but this {given} is known only when the function runs")
    return given.literal_value


def array_of(given: Any) -> Any:
    """The array's own type, also behind `as_float16`."""
    return given.array if isinstance(given, HalfArrayType) else given


def require_array(given: Any, kind: Kind, ndims: range, *, writable: bool = False) -> None:
    """An array that holds the kind's type. A uint16 array may hold either 16-bit float."""
    array = array_of(given)
    if not isinstance(array, types.Array) or array.ndim not in ndims:
        wanted = f"{ndims[0]}-D" if len(ndims) == 1 else f"{ndims[0]}-D to {ndims[-1]}-D"
        is_vector = isinstance(array, types.Array) and array.ndim == 1
        remedy = "; load_row, load_column, store_row and store_column take a 1-D one" * is_vector
        raise TypingError(f"expected a {wanted} array for {kind}, not {given}{remedy}")
    held = given.element if isinstance(given, HalfArrayType) else dtypes.REAL_BY_NAME.get(str(array.dtype))
    if held != kind.element and not (held == U16 and kind.element in (F16, BF16)):
        raise TypingError(f"{kind} does not match {given}; use a kind of the array's type, and cast the tile")
    if writable and not array.mutable:
        raise TypingError(f"cannot store {kind} in a {array}")
