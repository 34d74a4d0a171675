"""Products of tiles, by the same steps and dot products as the library's own microkernels."""

import operator
from contextlib import ExitStack
from functools import partial, reduce
from typing import Any

from numba.core.errors import TypingError

from ...hwinfo import CpuFeatures
from ..dtypes import BF16, BOOL, F16, F32, I8, U8, Element
from ..registry import Arithmetic, vector_bytes, vector_registers
from ..simd.code import Code, Index
from ..simd.value import Value
from ..tiles.arithmetic import arithmetics, default_result, first_available, working_type
from ..tiles.product import Product, depth_loop
from ..tiles.row_pairs import RowPairs
from ..tiles.tile import Tile
from . import checks, forwarding, marks
from .forwarding import Part, Source
from .kinds import Left, Result, Right, StaticType, TileType
from .lowering import Lowering, TileArg, compile_operator, operation
from .rows import Rows

# A product of more multiply-adds is a loop along the depth. Unrolled, LLVM starts all loads first and spills the sums.
_MOST_UNROLLED = 16
_LEAST_PAIRED_STEPS = 4


def can_multiply(left: Element, right: Element, result: Element) -> bool:
    """WGSL's 15 pairs, and every mixture that `gemm` multiplies without first converting it."""
    sides = {left, right}
    is_pair = len(sides) == 1 or sides in ({I8, U8}, {F32, F16}, {F32, BF16})
    if not is_pair or BOOL in (left, result) or left.is_float != result.is_float:
        return False
    return sides == {result} if result in (F16, BF16) else result.size >= max(left.size, right.size)


def default_sums(left: Element, right: Element) -> Element:
    """`gemm`'s default result, but a tile of sums is never rounded to 16 bits unless that is asked for."""
    return working_type(default_result(left, right))


def arithmetic_for(
    left: Element, right: Element, result: Element, depth: int, features: CpuFeatures, *, may_pair: bool
) -> Arithmetic:
    """The fastest that gives these sums, among those whose groups divide the depth.

    One that pairs rows rearranges the sums before and after each product, which only a deep one repays.
    """

    def suits(each: Arithmetic) -> bool:
        pays = may_pair and (each.left, each.right) == (left, right) and depth >= _LEAST_PAIRED_STEPS * each.group
        return depth % each.group == 0 and (pays or not each.pairs_rows)

    return first_available(filter(suits, arithmetics(left, right, result)), features)


def _even_parts(count: int, most: int) -> list[range]:
    parts = -(-count // most)
    return [range(at * count // parts, (at + 1) * count // parts) for at in range(parts)]


def accumulate(left: Source, right: Source, sums: Tile) -> Tile:
    """`sums + left @ right`. Sums that would not fit the registers are computed in strips, each with its own loop."""
    features = sums.code.features
    each = -(-sums.lanes * working_type(sums.element).size // vector_bytes(features))  # registers to a vector
    room = vector_registers(features) // each
    if (sums.height + (sums.height > 1)) * sums.vectors < room:
        return _accumulate(left, right, sums)
    rows: list[list[Value]] = [[] for _ in sums.rows]
    for vectors in _even_parts(sums.vectors, max((room - 2) // (min(sums.height, 6) + 1), 1)):
        for band in _even_parts(sums.height, max((room - 2) // len(vectors) - 1, 1)):
            strip = Tile([[sums.rows[row][at] for at in vectors] for row in band])
            done = _accumulate(Part(left, band.start), Part(right, vectors=vectors), strip)
            for row, values in zip(band, done.rows, strict=True):
                rows[row] += values
    return Tile(rows)


def _accumulate(left: Source, right: Source, sums: Tile) -> Tile:
    """`sums + left @ right`, reading each operand from memory just where it is needed."""
    depth = left.kind.columns
    sides, may_pair = (left.kind.element, right.kind.element), sums.lanes == 4 and right.group > 1
    arithmetic = arithmetic_for(*sides, sums.element, depth, sums.code.features, may_pair=may_pair)
    product = RowPairs(arithmetic, sums.height) if arithmetic.pairs_rows else Product.of(arithmetic, *sides)
    group = arithmetic.group
    stride, start = max(group, right.group), product.start(sums)

    together = product.steps_per_load(start) if isinstance(product, Product) and left.has_adjacent_depths else 1
    leap = together * group
    loads_once = together > 1 and right.live_rows is None and depth % leap == 0 and leap % stride == 0

    def several_steps(tile: Tile, first: Index) -> Tile:
        assert isinstance(product, Product)
        rights = (each for at in range(0, leap, stride) for each in right.steps(first + at, group))
        return product.steps(tile, partial(left.depths, column=first, group=group, count=together), rights)

    def one_step(tile: Tile, first: Index) -> Tile:
        for part, vectors in enumerate(right.steps(first, group)):
            tile = product.step(tile, partial(left.depths, column=first + part * group, group=group), vectors)
        return tile

    step, leap = (several_steps, leap) if loads_once else (one_step, stride)
    if right.live_rows is None and (depth <= leap or depth // group * len(start.values) <= _MOST_UNROLLED):
        totals = reduce(step, range(0, depth, leap), start)
    else:
        totals = depth_loop(start, depth if right.live_rows is None else right.live_rows, leap, step)
    return product.finish(totals).converted(sums.element)


def _product(left: TileArg, right: TileArg, sums: Tile) -> Tile:
    code = sums.code
    sizes = left.kind.rows, right.kind.columns, left.kind.columns
    marks.leave_mark(code.builder.module, "multiply", *sizes, left.kind.element, right.kind.element, sums.element)
    with ExitStack() as holding:
        known = [
            holding.enter_context(forwarding.recalled(side.context, code.builder, side.vectors))
            for side in (left, right)
        ]
        # A tile that no memory holds goes on the stack. LLVM undoes that if the product is too short to be a loop.
        sources = [
            source or Rows.on_stack(code, side.kind, side.tile())
            for source, side in zip(known, (left, right), strict=True)
        ]
        return sources[1].read(lambda right: accumulate(sources[0], right, sums))


def _result_kind(left: Any, right: Any, element: Element | None) -> Result:
    first, second = checks.tile_argument(left), checks.tile_argument(right)
    if not (isinstance(first, Left) and isinstance(second, Right)):
        raise TypingError(f"a product takes a Left and a Right, not {first} and {second}; see as_left and as_right")
    if first.columns != second.rows:
        raise TypingError(f"{first} has {first.columns} columns, but {second} has {second.rows} rows")
    element = element or default_sums(first.element, second.element)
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
