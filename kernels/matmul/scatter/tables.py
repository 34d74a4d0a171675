"""The axes of a product's rows, columns and depth, and the tables of offsets that are made from them."""

from typing import Annotated

from ...jit import c_api
from ...jit.native import native
from ...jit.primitives import quotient, words_at
from ...jit.records import Record, Ref, record
from ...runtime.call import OUT
from ..slots import LEFT, RIGHT
from .runs import COMPACT_SHIFT, CROSSED_CODE, RUNS_BITS, runs_code

ROWS, COLUMNS, DEPTH = LEFT, RIGHT, 0  # a group of lines has the number of its factor's slot
MOST_LINES = 1 << 18  # of a scattered operand, so that the four tables of lines take 8 MB at most
MOST_DEPTH = 1024  # of a block, whose table lies on the stack
WHOLE_DEPTH = 1 << 15  # up to here one table serves all blocks
LONGEST_CROSSED, _SHORTEST_CROSSED = 128, 4  # first axes
OVERHANG = 64  # entries past a table's end, for the last vector. They start again at the first, so all can be read


@record
class Axis(Record):
    """`steps` has its stride in each slot: the result's and the two factors'."""

    extent: int
    steps: Annotated[list[int], 3]


@record
class Group(Record):
    """Axes that count as one of `extent`. The first varies fastest. `tables` has addresses by slot, or 0."""

    axes: Ref[list[Axis]]
    count: int
    extent: int
    tables: Annotated[list[int], 3]


@record
class Scatter(Record):
    """`key` has a bit for each slot that is scattered, two `runs_code`s for each, and a bit if it is compact.

    `pack` is the address of `pack_scattered`, which plain products need not compile. `memory` holds the tables.
    In a stack of tiny matrices, `spans` has by slot the bytes that one of them covers. Otherwise the result's is 0.
    """

    key: int
    pack: int
    memory: int
    spans: Annotated[list[int], 3]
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
def even_extent(group: Group, slot: int, first: int) -> int:
    """Over the axes from `first` on: how many of the first places lie one stride apart."""
    extent, axis = 1, first
    while axis < group.count and group.axes[axis].steps[slot] == extent * group.axes[first].steps[slot]:
        extent, axis = extent * group.axes[axis].extent, axis + 1
    return extent


@native
def _runs(group: Group, slot: int, size: int) -> int:
    if group.count != 0 and group.axes[0].steps[slot] == size:
        return runs_code(even_extent(group, slot, 0), group.extent)
    if slot != OUT and group.count > 1 and group.axes[1].steps[slot] == size:
        length, run = group.axes[0].extent, even_extent(group, slot, 1)
        if _SHORTEST_CROSSED <= length <= LONGEST_CROSSED and run >= _SHORTEST_CROSSED and length * run >= 64:
            return CROSSED_CODE
    return runs_code(1, group.extent)


@native
def reach(group: Group, slot: int, size: int) -> int:
    """From its first place to its last, in elements. Negative unless every step is a positive number of them."""
    total = 0
    for axis in range(group.count):
        step = group.axes[axis].steps[slot]
        if step <= 0 or step & size - 1:
            return -1 << 61
        total += (group.axes[axis].extent - 1) * quotient(step, size)
    return total


@native
def slot_key(scatter: Scatter, slot: int, size: int) -> int:
    """A slot's part of the key, which is 0 if two strides describe it."""
    first, second = scatter.groups[slot or ROWS], scatter.groups[DEPTH if slot else COLUMNS]
    if even_extent(first, slot, 0) == first.extent and even_extent(second, slot, 0) == second.extent:
        return 0
    runs = _runs(first, slot, size) | _runs(second, slot, size) << RUNS_BITS
    is_compact = reach(first, slot, size) + reach(second, slot, size) + 1 == first.extent * second.extent
    return (1 | is_compact << COMPACT_SHIFT) << slot | runs << 3 + 2 * RUNS_BITS * slot


@native
def _needs_table(scatter: Scatter, kind: int, slot: int) -> bool:
    if not scatter.key >> slot & 1:
        return False
    return slot != OUT and scatter.groups[kind].extent <= WHOLE_DEPTH if kind == DEPTH else slot != LEFT + RIGHT - kind


@native
def make_tables(scatter: Scatter) -> bool:
    """Those that all threads share. Without memory it gives False; otherwise free `scatter.memory`."""
    groups = scatter.groups
    entries = groups[ROWS].extent + groups[COLUMNS].extent + min(groups[DEPTH].extent, WHOLE_DEPTH) + 3 * OVERHANG
    scatter.memory = address = c_api.allocate(2 * 8 * entries)
    for kind in range(3 if address else 0):
        for slot in range(RIGHT + 1):
            groups[kind].tables[slot] = address if _needs_table(scatter, kind, slot) else 0
            if groups[kind].tables[slot]:
                fill_table(words_at(address), groups[kind], slot, 0, groups[kind].extent)
                address += 8 * (groups[kind].extent + OVERHANG)
    return scatter.memory != 0
