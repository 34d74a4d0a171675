"""Which tiles are fastest on this CPU, and which a compiled function uses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from numba.extending import is_jitted

from ... import hwinfo
from .. import registry
from ..runtime import elements
from . import marks
from .kinds import MAX_ELEMENTS, Left, Result, Right
from .products import arithmetic_for, can_multiply, default_result, flips_left

if TYPE_CHECKING:
    from ...tint_types import SubgroupMatrixInfo

_ANY_GROUP = 4
_DEPTH_WITH_FLIPS = 64  # spreads the cost of taking the flips out of every sum


class Kinds(NamedTuple):
    """The three kinds of one product.

    >>> left, right, result = fastest("float32")
    >>> (left.rows, right.columns) == result.shape
    True
    """

    left: Left
    right: Right
    result: Result


def fast_kinds(left: Any, right: Any = None, result: Any = None, *, depth: int | None = None) -> list[Kinds]:
    """The tiles that the library's own kernels use here for these types, the best for large matrices first.

    `right` defaults to `left`, and `result` as for `multiply`. `depth` defaults to the least that runs at full speed.

    >>> {kinds.result.dtype.name for kinds in fast_kinds("uint8", "int8")}
    {'int32'}
    """
    first = elements.from_dtype(left, "left").native
    second = first if right is None else elements.from_dtype(right, "right").native
    total = default_result(first, second) if result is None else elements.from_dtype(result, "result").native
    if not can_multiply(first, second, total):
        raise TypeError(f"{first} times {second} cannot be summed in {total}")
    features = hwinfo.target_features()
    arithmetic = arithmetic_for(first, second, total, _ANY_GROUP if depth is None else depth, features)
    if depth is None:
        depth = _DEPTH_WITH_FLIPS if flips_left(arithmetic, first, second) else arithmetic.group
    shapes = [(row.row_tile, row.channel_tile) for row in registry.best_rows("gemm", arithmetic, features)]
    shapes = [(m, n) for m, n in shapes if n * depth <= MAX_ELEMENTS] or shapes  # if none fits, Right says why
    return [Kinds(Left(first, m, depth), Right(second, depth, n), Result(total, m, n)) for m, n in shapes]


def fastest(left: Any, right: Any = None, result: Any = None, *, depth: int | None = None) -> Kinds:
    """The first of `fast_kinds`.

    >>> fastest("float32", depth=8).left.columns
    8
    """
    return fast_kinds(left, right, result, depth=depth)[0]


def info(function: Any) -> SubgroupMatrixInfo:
    """The tiles and products in every compiled signature of an `@njit` function, and in all that it calls.

    >>> @njit
    ... def product():
    ...     return (subgroup.fill(Left(np.int8, 8, 32), 1) @ subgroup.fill(Right(np.int8, 32, 16), 1))[0, 0]
    >>> product()
    32
    >>> print(*info(product).multiplies)
    8x16x32 (MxNxK) int8 x int8 -> int32
    """
    from ...tint_types import SubgroupMatrixDirection, SubgroupMatrixInfo  # only this query needs them

    if not is_jitted(function):
        raise TypeError(f"info takes an @njit function, not {function!r}")
    if not function.overloads:
        raise ValueError(f"{function.__name__} is not compiled yet; call it first, or give @njit a signature")
    found = SubgroupMatrixInfo()
    for compiled in function.overloads.values():
        for mark in marks.marks_in(compiled):
            match mark:
                case ["multiply", m, n, k, left, right, result]:
                    found.add_multiply(int(m), int(n), int(k), left, right, result)
                case ["tile", role, element, rows, columns]:
                    direction = SubgroupMatrixDirection["RESULT" if role == "Result" else "INPUT"]
                    found.add_config(int(columns), int(rows), element, direction)
    return found
