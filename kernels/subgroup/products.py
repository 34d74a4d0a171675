"""Products of tiles, by the same steps and dot products as the library's own microkernels."""

import operator
from contextlib import ExitStack
from functools import partial
from typing import Any

from numba.core.errors import TypingError

from ...hwinfo import CpuFeatures
from .. import registry
from ..dtypes import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, Element
from ..registry import Arithmetic
from ..simd.code import Code, Index, State
from ..simd.convert import convert
from ..simd.value import Value
from ..tiles.tile import Tile
from . import checks, forwarding, marks
from .forwarding import Source
from .kinds import Left, Result, Right, StaticType, TileType
from .lowering import Lowering, TileArg, compile_operator, operation
from .rows import Rows

# A product of more multiply-adds is a loop along the depth. Unrolled, LLVM starts all loads first and spills the sums.
_MOST_UNROLLED = 16


def can_multiply(left: Element, right: Element, result: Element) -> bool:
    """WGSL's 15 pairs, and every mixture that `gemm` multiplies without first converting it."""
    sides = {left, right}
    is_pair = len(sides) == 1 or sides in ({I8, U8}, {F32, F16}, {F32, BF16})
    if not is_pair or BOOL in (left, result) or left.is_float != result.is_float:
        return False
    return sides == {result} if result in (F16, BF16) else result.size >= max(left.size, right.size)


def default_result(left: Element, right: Element) -> Element:
    if left.is_float:
        return F64 if F64 in (left, right) else F32
    return {1: I32, 2: I64}.get(left.size, left)


def arithmetic_for(left: Element, right: Element, result: Element, depth: int, features: CpuFeatures) -> Arithmetic:
    """The fastest arithmetic that gives these sums, among those whose groups divide the depth."""
    if result.is_float:
        grouped = [registry.BFLOAT16_PAIRS] * (left == right == BF16 and result != F64)
        plain = registry.FLOAT64 if result == F64 else registry.FLOAT32
    elif result.size == 8:
        grouped, plain = [], registry.INT64
    else:
        for_bytes = [registry.MIXED_BYTES, registry.SIGNED_BYTES][:: -1 if left == right else 1] * (left.size == 1)
        grouped, plain = for_bytes + [registry.INT16_PAIRS] * (left in (I8, U8, I16)), registry.INT32
    usable = (each for each in grouped if depth % each.group == 0 and registry.best_rows("gemm", each, features))
    return next(usable, plain)


def _dot_types(arithmetic: Arithmetic, right: Element) -> tuple[Element, Element]:
    """What the dot product takes. Bytes on the right stay as they are, and the left suits the instruction."""
    if arithmetic.left.size > 1:
        return arithmetic.left, arithmetic.right
    return (right if arithmetic.left == arithmetic.right else U8 if right == I8 else I8), right


def flips_left(arithmetic: Arithmetic, left: Element, right: Element) -> bool:
    """Whether the dot product wants the left bytes in the other signedness."""
    return arithmetic.left.size == 1 and _dot_types(arithmetic, right)[0] != left


def _accumulate(left: Source, right: Source, sums: Tile) -> Tile:
    code, depth, result = sums.code, left.kind.columns, sums.element
    arithmetic = arithmetic_for(left.kind.element, right.kind.element, result, depth, code.features)
    group, stride = arithmetic.group, max(arithmetic.group, right.group)
    left_type, right_type = _dot_types(arithmetic, right.kind.element)
    # Flipping the top bit of a byte adds the value 0x80 of its new type. A row of zeros sums up what that adds.
    flips = flips_left(arithmetic, left.kind.element, right.kind.element)
    sums = sums.converted(arithmetic.accumulator)
    if flips:
        sums = Tile([*sums.rows, [value.like(0) for value in sums.rows[0]]])

    def depths(column: Index, row: int) -> Value:
        if row == left.kind.rows:
            return code.constant(left_type, 0, group)
        return convert(left.depths(row, column, group), left_type)

    def advance(first: Index, state: State) -> State:
        tile = sums.holding(state)
        for part, vectors in enumerate(right.steps(first, group)):
            columns = [convert(vector, right_type) for vector in vectors]
            tile = tile.multiply_accumulate(partial(depths, first + part * group), columns, flips)
        return tile.values

    state = sums.values
    if right.live_rows is not None or (depth > stride and depth // group * len(state) > _MOST_UNROLLED):
        state = code.fold(0, depth if right.live_rows is None else right.live_rows, stride, state, advance)
    else:
        for first in range(0, depth, stride):
            state = advance(first, state)
    sums = sums.holding(state)
    if flips:
        *rows, excess = sums.rows
        sums = Tile(rows).map(operator.sub, Tile([excess] * len(rows)))
    return sums.converted(result)


def _product(left: TileArg, right: TileArg, sums: Tile) -> Tile:
    code = sums.code
    sizes = left.kind.rows, right.kind.columns, left.kind.columns
    marks.leave_mark(code.builder.module, "multiply", *sizes, left.kind.element, right.kind.element, sums.element)
    with ExitStack() as holding:
        known = [
            holding.enter_context(forwarding.recalled(side.context, code.builder, side.vectors))
            for side in (left, right)
        ]
        # LLVM keeps a tile in its registers if the product is too short to be a loop.
        sources = [
            source or Rows.on_stack(code, side.kind, side.tile())
            for source, side in zip(known, (left, right), strict=True)
        ]
        return _accumulate(sources[0], sources[1], sums)


def _result_kind(left: Any, right: Any, element: Element | None) -> Result:
    first, second = checks.tile_argument(left), checks.tile_argument(right)
    if not (isinstance(first, Left) and isinstance(second, Right)):
        raise TypingError(f"a product takes a Left and a Right, not {first} and {second}; see as_left and as_right")
    if first.columns != second.rows:
        raise TypingError(f"{first} has {first.columns} columns, but {second} has {second.rows} rows")
    element = element or default_result(first.element, second.element)
    if not can_multiply(first.element, second.element, element):
        raise TypingError(f"{first} times {second} cannot be summed in {element}; cast the tiles, or the result")
    return Result(element, first.rows, second.columns)


def _require_result(left: Any, right: Any, kind: Any) -> None:
    if kind != (expected := _result_kind(left, right, kind.element)):
        raise TypingError(f"{left} times {right} is a {expected}, not a {kind}")


@operation
def multiply_accumulate(left: Any, right: Any, result: Any) -> Lowering:
    """`left @ right + result`, as a new tile of the result's kind. Integers wrap; 16-bit floats are rounded once.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Left, Result, Right, fill, load, multiply_accumulate
    >>> @njit
    ... def corner(a):
    ...     left, right = load(Left(np.int8, 2, 4), a, 0, 0), load(Right(np.int8, 4, 2), a.T, 0, 0)
    ...     return multiply_accumulate(left, right, fill(Result(np.int32, 2, 2), 1))[0, 0]
    >>> corner(np.full((2, 4), 100, np.int8))
    40001
    """
    kind = checks.tile_argument(result)
    _require_result(left, right, kind)
    return Lowering(kind, lambda code, left, right, result: _product(left, right, result.tile()))


def _multiply(left: Any, right: Any, element: Element | None = None) -> Lowering:
    kind = _result_kind(left, right, element)

    def emit(code: Code, left: TileArg, right: TileArg, *_: Any) -> Tile:
        return _product(left, right, Tile.filled(kind.rows, kind.vectors, code.constant(kind.element, 0, kind.lanes)))

    return Lowering(kind, emit)


@operation
def multiply(left: Any, right: Any, dtype: Any = None) -> Lowering:
    """`left @ right`, summed in `dtype`, which may be given as the result's kind.

    The default is float32 for narrower floats, int32 for bytes, int64 for 16-bit integers, and else the operands' type.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Left, Right, fill, multiply
    >>> @njit
    ... def wrapped():
    ...     left, right = fill(Left(np.uint8, 1, 2), 200), fill(Right(np.uint8, 2, 1), 2)
    ...     return (left @ right)[0, 0], multiply(left, right, np.uint8)[0, 0]
    >>> wrapped()
    (800, 32)
    """
    if isinstance(dtype, StaticType):
        _require_result(left, right, checks.kind_argument(dtype))
        return _multiply(left, right, dtype.value.element)
    return _multiply(left, right, None if checks.is_absent(dtype) else checks.dtype_argument(dtype))


compile_operator(operator.matmul, _multiply, (TileType, TileType))
