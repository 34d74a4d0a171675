"""Which tiles are fastest on this CPU, and which a compiled function uses."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from numba.extending import is_jitted

from ... import hwinfo
from .. import dtypes, registry
from ..registry import Variant
from ..tiles.covering import tile_cycles
from ..tiles.product import Product
from . import marks
from .kinds import MAX_ELEMENTS, Left, Result, Right
from .products import arithmetic_for, can_multiply, default_sums

if TYPE_CHECKING:
    from ...tint_types import SubgroupMatrixInfo

_ANY_GROUP = 4  # a depth that the group of every arithmetic divides
_CLEARLY_BETTER = 1.025  # how much faster another tile must be to displace the default
_DEEP = 64  # spreads the cost of sign correction or of pairing rows, which is paid once for each product


class Kinds(NamedTuple):
    """The three kinds of one product.

    >>> left, right, result = fastest("float32")
    >>> (left.rows, right.columns) == result.shape
    True
    """

    left: Left
    right: Right
    result: Result


def _with_room_for_flips(variant: Variant) -> Variant:
    """Sign correction takes a register for its constant, and one more row of accumulators."""
    room = (registry.vector_registers(variant.features) - 2) // variant.vectors - 2
    return replace(variant, row_tile=max(1, min(variant.row_tile, room)))


def _cycles_per_row(variant: Variant, columns: int, preferred: Variant) -> float:
    """Unlike the library's kernels, a tile costs as much at an edge as inside."""
    tiles = -(-columns // variant.channel_tile)
    cycles = tiles * tile_cycles(variant, variant.row_tile, variant.channel_tile) / variant.row_tile
    return cycles if variant is preferred else cycles * _CLEARLY_BETTER


def fast_kinds(
    left: Any, right: Any = None, result: Any = None, *, depth: int | None = None, columns: int | None = None
) -> list[Kinds]:
    """The tiles that the library's own kernels use here for these types, the fastest first.

    `right` defaults to `left`, and `result` as for `multiply`. `depth` defaults to the least that runs at full speed.
    Give the number of `columns` in the whole result if it is small, so that narrower tiles can come first.

    >>> {kinds.result.dtype.name for kinds in fast_kinds("uint8", "int8")}
    {'int32'}
    """
    first = dtypes.real_from_dtype(left, "left").native_order
    second = first if right is None else dtypes.real_from_dtype(right, "right").native_order
    total = default_sums(first, second) if result is None else dtypes.real_from_dtype(result, "result").native_order
    if not can_multiply(first, second, total):
        raise TypeError(f"{first} times {second} cannot be summed in {total}")
    features = hwinfo.tile_features()
    arithmetic = arithmetic_for(first, second, total, _ANY_GROUP if depth is None else depth, features, may_pair=False)
    flips = Product.of(arithmetic, first, second).flips_left
    pairs = arithmetic_for(first, second, total, _DEEP, features, may_pair=True).pairs_rows
    shallow = 16 // arithmetic.left.size if features.neon else arithmetic.group  # Neon loads a register of each row
    deep = (_DEEP if flips or pairs else shallow) if depth is None else depth
    variants = list(registry.best_rows("gemm", arithmetic, features))
    if flips:
        variants = sorted(map(_with_room_for_flips, variants), key=lambda row: -row.row_tile * row.vectors)
    variants = [row for row in variants if row.channel_tile * deep <= MAX_ELEMENTS] or variants  # or Right refuses
    if columns is not None:
        variants.sort(key=partial(_cycles_per_row, columns=columns, preferred=variants[0]))
    shapes = [(row.row_tile, row.channel_tile) for row in variants]
    return [Kinds(Left(first, m, deep), Right(second, deep, n), Result(total, m, n)) for m, n in shapes]


def fastest(
    left: Any, right: Any = None, result: Any = None, *, depth: int | None = None, columns: int | None = None
) -> Kinds:
    """The first of `fast_kinds`.

    >>> fastest("float32", depth=8).left.columns
    8
    """
    return fast_kinds(left, right, result, depth=depth, columns=columns)[0]


def info(function: Any) -> SubgroupMatrixInfo:
    """The tiles and products in every compiled signature of an `@njit` function, and in all that it calls.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit.kernels.subgroup import Left, Right, fill, info
    >>> @njit
    ... def product():
    ...     return (fill(Left(np.int8, 8, 32), 1) @ fill(Right(np.int8, 32, 16), 1))[0, 0]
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
