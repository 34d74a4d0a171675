"""The axes of a product's rows, columns and depth, and the tables of offsets that are made from them."""

from typing import Annotated

from ...jit import c_api
from ...jit.native import native
from ...jit.primitives import quotient, words_at
from ...jit.records import Record, Ref, record
from ...runtime.call import OUT
from ..slots import LEFT, RIGHT
from .runs import RUNS_BITS, runs_code

ROWS, COLUMNS, DEPTH = LEFT, RIGHT, 0  # a group of lines has the number of its factor's slot
MOST_LINES = 1 << 18  # of a scattered operand, so that the four tables of lines take 8 MB at most
MOST_DEPTH = 1024  # of a block, whose table lies on the stack
OVERHANG = 64  # entries past a table's end, for the last vector. They start again at the first, so all can be read


@record
class Axis(Record):
    """`steps` has its stride in each slot: the result's and the two factors'."""

    extent: int
    steps: Annotated[list[int], 3]


@record
class Group(Record):
    """Axes that count as one of `extent`. The first varies fastest. A group of lines has two tables' addresses."""

    axes: Ref[list[Axis]]
    count: int
    extent: int
    factor_table: int
    out_table: int


@record
class Scatter(Record):
    """`key` has a bit for each slot that is scattered, and then two `runs_code`s for each.

    `pack` is the address of `pack_scattered`, which plain products need not compile. `memory` holds the tables.
    """

    key: int
    pack: int
    memory: int
    groups: Annotated[list[Group], 3]


@record
class DepthTable(Record):
    offsets: Annotated[list[int], MOST_DEPTH + OVERHANG]


@native
def fill_table(table: list[int], group: Group, slot: int, first: int, count: int) -> None:
    """The offsets in one slot of the `count` places from `first` on, and of the overhang."""
    at, end = 0, count + OVERHANG
    extent, step = (group.axes[0].extent, group.axes[0].steps[slot]) if group.count else (1, 0)
    run = quotient(first, extent)
    index = first - run * extent
    while at < end:
        offset, rest, axis = index * step, run, 1
        while rest and axis < group.count:
            outer = quotient(rest, group.axes[axis].extent)
            offset += (rest - outer * group.axes[axis].extent) * group.axes[axis].steps[slot]
            rest, axis = outer, axis + 1
        stop = min(at + extent - index, end)
        while at < stop:
            table[at] = offset
            at, offset = at + 1, offset + step
        run, index = run + 1, 0
        if at >= group.extent and group.extent < end:  # it has gone round, and copying is quicker than dividing
            while at < end:
                table[at] = table[at - group.extent]
                at += 1


@native
def _even_extent(group: Group, slot: int) -> int:
    """How many of a group's first places lie one stride apart."""
    extent, axis = 1, 0
    while axis < group.count and group.axes[axis].steps[slot] == extent * group.axes[0].steps[slot]:
        extent, axis = extent * group.axes[axis].extent, axis + 1
    return extent


@native
def _runs(group: Group, slot: int, size: int) -> int:
    is_adjacent = group.count != 0 and group.axes[0].steps[slot] == size
    return runs_code(_even_extent(group, slot) if is_adjacent else 1, group.extent)


@native
def slot_key(scatter: Scatter, slot: int, size: int) -> int:
    """A slot's part of the key, which is 0 if two strides describe it."""
    first, second = scatter.groups[slot or ROWS], scatter.groups[DEPTH if slot else COLUMNS]
    if _even_extent(first, slot) == first.extent and _even_extent(second, slot) == second.extent:
        return 0
    return 1 << slot | (_runs(first, slot, size) | _runs(second, slot, size) << RUNS_BITS) << 3 + 2 * RUNS_BITS * slot


@native
def make_tables(scatter: Scatter) -> bool:
    """Those of the lines, which all threads share. Without memory it gives False; otherwise free `scatter.memory`."""
    lines = scatter.groups[ROWS].extent + scatter.groups[COLUMNS].extent
    scatter.memory = address = c_api.allocate(16 * (lines + 2 * OVERHANG))
    for slot in range(LEFT, RIGHT + 1 if address else LEFT):
        group = scatter.groups[slot]
        size = 8 * (group.extent + OVERHANG)
        group.factor_table, group.out_table, address = address, address + size, address + 2 * size
        if scatter.key >> slot & 1:
            fill_table(words_at(group.factor_table), group, slot, 0, group.extent)
        if scatter.key >> OUT & 1:
            fill_table(words_at(group.out_table), group, OUT, 0, group.extent)
    return scatter.memory != 0
