"""Python's arithmetic and comparison operators on tiles."""

import operator
from functools import partial
from typing import Any

from numba import types
from numba.core.errors import TypingError

from ..dtypes import BOOL, U8, integer
from ..simd.code import Code
from ..simd.convert import convert
from ..simd.division import floor_divmod
from ..simd.value import Value
from ..tiles.tile import Tile
from .kinds import TileType
from .lanewise import FLOATS, INTEGERS, MASKS, NUMBERS, Lanewise, common_kind, lanewise, spread
from .lowering import Lowering, TileArg, compile_operator
from .scalars import saturated


def _comparison(name: str, relation: Lanewise, left: Any, right: Any) -> Lowering:
    kind = common_kind(name, NUMBERS + MASKS, left, right)
    element = kind.element

    def emit(code: Code, *given: TileArg | Value) -> Tile:
        number = next((each for each in given if isinstance(each, Value)), None)
        if number is None or element.is_float:
            # As in NumPy, a number is first rounded to the tile's type.
            left, right = (spread(each, kind, lambda x, wide: convert(convert(x, element), wide)) for each in given)
            return left.map(relation, right).converted(BOOL)
        # An integer beyond the type's range compares with every element as it does with the nearest in range.
        nearest = saturated(number, element)
        beyond = relation(*(number if each is number else nearest for each in given)).splat(kind.lanes)
        left, right = (spread(nearest if each is number else each, kind, convert) for each in given)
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
    times = exponent.literal_value if isinstance(exponent, types.IntegerLiteral) else -1
    if times < 0:
        raise TypingError("a tile's exponent must be a constant int from 0 up; else divide, or use sqrt, exp and log")

    def raised(x: Value, times: int) -> Value:
        if times <= 1:
            return x if times else x.like(1)
        return raised(x * x, times // 2) * x if times % 2 else raised(x * x, times // 2)

    return lanewise("**", partial(raised, times=times), NUMBERS, tile)


def _compile_operators() -> None:
    scalars = (types.Integer, types.Float, types.Boolean)
    pairs = [(TileType, TileType), *((TileType, each) for each in scalars), *((each, TileType) for each in scalars)]
    for symbol, name, function, accepted in (
        ("+", "add", operator.add, NUMBERS),
        ("-", "sub", operator.sub, NUMBERS),
        ("*", "mul", operator.mul, NUMBERS),
        ("/", "truediv", operator.truediv, FLOATS),
        ("//", "floordiv", lambda x, y: floor_divmod(x, y)[0], NUMBERS),
        ("%", "mod", lambda x, y: floor_divmod(x, y)[1], NUMBERS),
        ("&", "and", operator.and_, INTEGERS + MASKS),
        ("|", "or", operator.or_, INTEGERS + MASKS),
        ("^", "xor", operator.xor, INTEGERS + MASKS),
        ("<<", "lshift", _shift_left, INTEGERS),
        (">>", "rshift", _shift_right, INTEGERS),
    ):
        for spelling in (f"__{name}__", f"__i{name}__"):
            compile_operator(getattr(operator, spelling), partial(lanewise, symbol, function, accepted), *pairs)
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        relation = {"eq": Value.equals, "ne": Value.differs}.get(name, getattr(operator, name))
        compile_operator(getattr(operator, name), partial(_comparison, "a comparison", relation), *pairs)
    compile_operator(operator.neg, partial(lanewise, "-", operator.neg, NUMBERS), (TileType,))
    compile_operator(abs, partial(lanewise, "abs", abs, NUMBERS), (TileType,))
    compile_operator(operator.invert, partial(lanewise, "~", _invert, INTEGERS + MASKS), (TileType,))
    for power in operator.pow, operator.ipow:
        compile_operator(power, _power, (TileType, types.Number))


_compile_operators()
