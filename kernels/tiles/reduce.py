"""Reductions of a tile: along its rows, which gives a column, or down its columns, which gives a row.

A column is a tile with one single-lane vector in each row. `columns`, where given, says how many of a row's lanes hold
elements; it must reach into the last vector, whose other lanes may hold anything.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

from ..dtypes import I32, Element
from ..jit.primitives import power_of_two
from ..simd import memory, shuffles
from ..simd.code import Index
from ..simd.value import Emitter, Value
from .tile import Tile


def greater(x: Value, y: Value, keeps_nan: bool = True) -> Value:
    return x.code.isa.extreme(x, y, greatest=True, keeps_nan=keeps_nan) if x.element.is_float else x.at_least(y)


def lesser(x: Value, y: Value, keeps_nan: bool = True) -> Value:
    return x.code.isa.extreme(x, y, greatest=False, keeps_nan=keeps_nan) if x.element.is_float else x.at_most(y)


class Reduction(NamedTuple):
    """`identity(element)` is the value of that type which `combine` ignores."""

    combine: shuffles.Combine
    identity: Callable[[Element], float]


SUM = Reduction(add, lambda element: 0)
MAX = Reduction(greater, lambda element: -math.inf if element.is_float else element.limits[0])
MIN = Reduction(lesser, lambda element: math.inf if element.is_float else element.limits[1])


def across_lanes(vectors: list[Value], reduction: Reduction = SUM) -> Value:
    """A vector whose lane i is the reduction of `vectors[i]`. Any further lanes repeat the last."""
    padding = vectors[-1:] * (power_of_two(len(vectors)) - len(vectors))
    return shuffles.reduce_each(vectors + padding, reduction.combine)


def along_rows(tile: Tile, reduction: Reduction, columns: Index | None = None) -> Tile:
    """A column with the reduction of each row."""
    rows = tile.rows
    if columns is not None:
        is_live = memory.first_lanes(tile.code.index(columns - (tile.vectors - 1) * tile.lanes), tile.lanes)
        rows = [[*row[:-1], is_live.select(row[-1], reduction.identity(tile.element))] for row in rows]
    totals = across_lanes([reduce(reduction.combine, row) for row in rows], reduction)
    return Tile([[totals.shuffle([row])] for row in range(tile.height)])


def down_columns(tile: Tile, reduction: Reduction) -> Tile:
    """A row with the reduction of each column."""
    return Tile([[reduce(reduction.combine, column) for column in zip(*tile.rows, strict=True)]])


def column_numbers(code: Emitter, vectors: int, lanes: int) -> list[Value]:
    """A row of int32 in which each lane holds its column's number."""
    return [code.vector(I32, range(at * lanes, (at + 1) * lanes)) for at in range(vectors)]


def place_in_rows(tile: Tile, best: Tile, columns: Index | None = None) -> Tile:
    """An int32 column with the first place in each row of a NaN, or of that row's value in the column `best`.

    With `best` from `along_rows`, this is argmax or argmin.
    """
    numbers, nowhere = column_numbers(tile.code, tile.vectors, tile.lanes), tile.vectors * tile.lanes
    wanted = [value.splat(tile.lanes) for value in best.values]

    def number_if_best(row: int, at: int) -> Value:
        x = tile.rows[row][at]
        return (x.equals(wanted[row]) | x.differs(x)).select(numbers[at], nowhere)

    return along_rows(Tile.build(tile.height, tile.vectors, number_if_best), MIN, columns)
