"""Arithmetic, comparisons and functions on each element of a tile. Rows, columns and scalars broadcast."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types
from numba.core.errors import TypingError

from ..dtypes import BOOL, F32, U8, Element, integer
from ..simd import elementary, logarithms, shuffles
from ..simd.code import Code
from ..simd.convert import convert
from ..simd.division import floor_divmod
from ..simd.value import Value
from ..tiles.arithmetic import working_type
from ..tiles.reduce import greater, lesser
from ..tiles.tile import Tile
from . import checks
from .kinds import Kind, TileType
from .lowering import Lowering, TileArg, compile_operator, operation
from .scalars import checked, component, saturated
from .values import broadcast_to, common_shape

Lanewise = Callable[..., Value]
_Scalar = Callable[[Value, Element], Value]
_MASKS, _INTEGERS, _FLOATS = "b", "iu", "f"
_NUMBERS = _INTEGERS + _FLOATS


def _common_kind(name: str, accepted: str, *operands: Any) -> Kind:
    kinds = [checks.tile_argument(each) for each in operands if not checks.is_number(each)]
    first = kinds[0] if kinds else checks.tile_argument(operands[0])
    if any((kind.role, kind.element) != (first.role, first.element) for kind in kinds):
        raise TypingError(f"{name} takes tiles of one role and type, not {kinds[0]} and {kinds[-1]}; see cast")
    if first.element.kind not in accepted:
        raise TypingError(f"{name} does not take {first}; cast it first")
    for number in filter(checks.is_number, operands):
        checks.require_scalar(number, first)
    return first.resized(*common_shape(kinds))


def _spread(operand: TileArg | Value, kind: Kind, scalar: _Scalar = checked) -> Tile:
    """An operand in the kind's shape, ready for arithmetic."""
    if isinstance(operand, Value):
        return Tile.filled(kind.rows, kind.vectors, scalar(operand, working_type(kind.element)).splat(kind.lanes))
    return broadcast_to(operand.tile().converted(working_type(operand.kind.element)), operand.kind, kind)


def _lanewise(name: str, function: Lanewise, accepted: str, *operands: Any, scalar: _Scalar = checked) -> Lowering:
    kind = _common_kind(name, accepted, *operands)

    def emit(code: Code, *given: Any) -> Tile:
        first, *others = (_spread(each, kind, scalar) for each in given[: len(operands)])
        return first.map(function, *others).converted(kind.element)

    return Lowering(kind, emit)


def _function(name: str, function: Lanewise, tile: Any) -> Lowering:
    """A costly function of floats. The rows of a one-column tile are gathered, so that it is evaluated once."""
    kind = _common_kind(name, _FLOATS, tile)

    def for_column(code: Code, tile: TileArg) -> Tile:
        column = shuffles.concatenate(_spread(tile, kind).values)
        results = convert(function(shuffles.resized(column, max(kind.rows, code.lanes(F32)))), kind.element)
        return Tile([[results.shuffle([row])] for row in range(kind.rows)])

    return Lowering(kind, for_column) if kind.columns == 1 else _lanewise(name, function, _FLOATS, tile)


def _comparison(name: str, relation: Lanewise, left: Any, right: Any) -> Lowering:
    kind = _common_kind(name, _NUMBERS + _MASKS, left, right)
    element = kind.element

    def emit(code: Code, *given: TileArg | Value) -> Tile:
        number = next((each for each in given if isinstance(each, Value)), None)
        if number is None or element.is_float:
            # As in NumPy, a number is first rounded to the tile's type.
            left, right = (_spread(each, kind, lambda x, wide: convert(convert(x, element), wide)) for each in given)
            return left.map(relation, right).converted(BOOL)
        # An integer beyond the type's range compares with every element as it does with the nearest in range.
        nearest = saturated(number, element)
        beyond = relation(*(number if each is number else nearest for each in given)).splat(kind.lanes)
        left, right = (_spread(nearest if each is number else each, kind, convert) for each in given)
        within = nearest.equals(number)
        return left.map(lambda x, y: within.splat(kind.lanes).select(relation(x, y), beyond), right).converted(BOOL)

    return Lowering(kind.holding(BOOL), emit)


def _shift_left(x: Value, count: Value) -> Value:
    return (count.view(integer(x.element.size, signed=False)) < x.element.bits).select(x << count, 0)


def _shift_right(x: Value, count: Value) -> Value:
    is_short = count.view(integer(x.element.size, signed=False)) < x.element.bits
    return is_short.select(x >> count, x >> x.element.bits - 1 if x.element.is_signed else 0)


def _invert(x: Value) -> Value:
    return (x.view(U8) ^ 1).view(BOOL) if x.element == BOOL else ~x


def _power(tile: Any, exponent: Any) -> Lowering:
    times = checks.constant(exponent, "a tile's exponent")
    if times < 0:
        raise TypingError(f"a tile's exponent cannot be negative, but it is {times}; divide instead")

    def raised(x: Value, times: int) -> Value:
        if times <= 1:
            return x if times else x.like(1)
        return raised(x * x, times // 2) * x if times % 2 else raised(x * x, times // 2)

    return _lanewise("**", partial(raised, times=times), _NUMBERS, tile)


def _compile_operators() -> None:
    scalars = (types.Integer, types.Float, types.Boolean)
    pairs = [(TileType, TileType), *((TileType, each) for each in scalars), *((each, TileType) for each in scalars)]
    for symbol, name, function, accepted in (
        ("+", "add", operator.add, _NUMBERS),
        ("-", "sub", operator.sub, _NUMBERS),
        ("*", "mul", operator.mul, _NUMBERS),
        ("/", "truediv", operator.truediv, _FLOATS),
        ("//", "floordiv", lambda x, y: floor_divmod(x, y)[0], _NUMBERS),
        ("%", "mod", lambda x, y: floor_divmod(x, y)[1], _NUMBERS),
        ("&", "and", operator.and_, _INTEGERS + _MASKS),
        ("|", "or", operator.or_, _INTEGERS + _MASKS),
        ("^", "xor", operator.xor, _INTEGERS + _MASKS),
        ("<<", "lshift", _shift_left, _INTEGERS),
        (">>", "rshift", _shift_right, _INTEGERS),
    ):
        for spelling in (f"__{name}__", f"__i{name}__"):
            compile_operator(getattr(operator, spelling), partial(_lanewise, symbol, function, accepted), *pairs)
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        relation = {"eq": Value.equals, "ne": Value.differs}.get(name, getattr(operator, name))
        compile_operator(getattr(operator, name), partial(_comparison, "a comparison", relation), *pairs)
    compile_operator(operator.neg, partial(_lanewise, "-", operator.neg, _NUMBERS), (TileType,))
    compile_operator(abs, partial(_lanewise, "abs", abs, _NUMBERS), (TileType,))
    compile_operator(operator.invert, partial(_lanewise, "~", _invert, _INTEGERS + _MASKS), (TileType,))
    compile_operator(operator.pow, _power, (TileType, types.Number))


_compile_operators()


def _with_scalar(name: str, function: Lanewise, tile: Any, scalar: Any) -> Lowering:
    kind = checks.tile_argument(tile)
    checks.require_scalar(scalar, kind)
    return _lanewise(
        name, function, _NUMBERS, tile, scalar, scalar=lambda x, wide: convert(component(x, kind.element), wide)
    )


@operation
def scalar_add(tile: Any, scalar: Any) -> Lowering:
    """WGSL's `subgroupMatrixScalarAdd`. For bytes it clamps a scalar that `+` would refuse. The sum wraps.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, scalar_add
    >>> njit(lambda: scalar_add(fill(Result(np.uint8, 2, 3), 100), 300)[0, 0])()
    99
    """
    return _with_scalar("scalar_add", operator.add, tile, scalar)


@operation
def scalar_subtract(tile: Any, scalar: Any) -> Lowering:
    """WGSL's `subgroupMatrixScalarSubtract`; see `scalar_add`.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Left, fill, scalar_subtract
    >>> njit(lambda: scalar_subtract(fill(Left(np.int8, 2, 3), 100), 200)[0, 0])()
    -27
    """
    return _with_scalar("scalar_subtract", operator.sub, tile, scalar)


@operation
def scalar_multiply(tile: Any, scalar: Any) -> Lowering:
    """WGSL's `subgroupMatrixScalarMultiply`; see `scalar_add`.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Right, fill, scalar_multiply
    >>> njit(lambda: scalar_multiply(fill(Right(np.uint8, 2, 3), 100), 3)[0, 0])()
    44
    """
    return _with_scalar("scalar_multiply", operator.mul, tile, scalar)


@operation
def maximum(first: Any, second: Any) -> Lowering:
    """The greater of two tiles, or of a tile and a number, element by element. NaN wins, as in NumPy.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, maximum
    >>> njit(lambda: maximum(fill(Result(np.float32, 2, 3), -4), 0)[0, 0])()
    0.0
    """
    return _lanewise("maximum", greater, _NUMBERS, first, second, scalar=partial(checked, raised=True))


@operation
def minimum(first: Any, second: Any) -> Lowering:
    """The lesser of two tiles, or of a tile and a number, element by element. NaN wins, as in NumPy.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, minimum
    >>> njit(lambda: minimum(fill(Result(np.int8, 2, 3), 100), 1000)[0, 0])()
    100
    """
    return _lanewise("minimum", lesser, _NUMBERS, first, second, scalar=partial(checked, lowered=True))


@operation
def fmax(first: Any, second: Any) -> Lowering:
    """As `maximum`, but a number wins over NaN.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, fmax
    >>> njit(lambda: fmax(fill(Result(np.float32, 2, 3), np.nan), -1)[0, 0])()
    -1.0
    """
    return _lanewise(
        "fmax", partial(greater, keeps_nan=False), _NUMBERS, first, second, scalar=partial(checked, raised=True)
    )


@operation
def fmin(first: Any, second: Any) -> Lowering:
    """As `minimum`, but a number wins over NaN.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, fmin
    >>> njit(lambda: fmin(fill(Result(np.float32, 2, 3), np.nan), 1)[0, 0])()
    1.0
    """
    return _lanewise(
        "fmin", partial(lesser, keeps_nan=False), _NUMBERS, first, second, scalar=partial(checked, lowered=True)
    )


@operation
def popcount(tile: Any) -> Lowering:
    """How many bits of each integer are set, in its own type.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, popcount
    >>> njit(lambda: popcount(fill(Result(np.int8, 2, 3), -2))[0, 0])()
    7
    """
    return _lanewise("popcount", lambda x: x.apply("ctpop"), _INTEGERS, tile)


@operation
def where(mask: Any, chosen: Any, otherwise: Any) -> Lowering:
    """`chosen` where the mask from a comparison is true, else `otherwise`. One of the two may be a number.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, where
    >>> @njit
    ... def leaky(x):
    ...     tile = fill(Result(np.float32, 2, 3), x)
    ...     return where(tile < 0, tile * 0.5, tile)[0, 0]
    >>> leaky(-3.0), leaky(3.0)
    (-1.5, 3.0)
    """
    kind, mask_kind = _common_kind("where", _NUMBERS + _MASKS, chosen, otherwise), checks.mask_argument(mask)
    kind = kind.resized(*common_shape([mask_kind, kind]))

    def emit(code: Code, *given: TileArg | Value) -> Tile:
        mask, chosen, otherwise = (_spread(each, kind) for each in given)
        return mask.map(lambda bits, x, y: bits.differs(0).select(x, y), chosen, otherwise).converted(kind.element)

    return Lowering(kind, emit)


@operation
def exp(tile: Any) -> Lowering:
    """The exponential of each element, within a few units in the last place.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, exp, fill
    >>> round(njit(lambda: exp(fill(Result(np.float32, 2, 3), 1))[0, 0])(), 5)
    2.71828
    """
    return _function("exp", elementary.exp, tile)


@operation
def log(tile: Any) -> Lowering:
    """The natural logarithm of each element, within a few units in the last place.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, log
    >>> njit(lambda: log(fill(Result(np.float32, 2, 1), 1))[0, 0])()
    0.0
    """
    return _function("log", logarithms.log, tile)


@operation
def sqrt(tile: Any) -> Lowering:
    """The square root of each element.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, sqrt
    >>> njit(lambda: sqrt(fill(Result(np.float32, 2, 3), 9))[0, 0])()
    3.0
    """
    return _function("sqrt", lambda x: x.apply("sqrt"), tile)


@operation
def rint(tile: Any) -> Lowering:
    """Each element rounded to a whole number, with ties to even.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Result, fill, rint
    >>> njit(lambda: rint(fill(Result(np.float32, 2, 3), 2.5))[0, 0])()
    2.0
    """
    return _lanewise("rint", lambda x: x.apply("rint"), _FLOATS, tile)
