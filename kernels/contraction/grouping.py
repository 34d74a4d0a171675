"""Chooses which axes make a product's rows, columns and depth, and in what order, where there are several.

The axis that is innermost in an operand should come first in its group, so that whole vectors can be moved. Axes that
the rows and columns do not need go to the stack, which costs no tables.
"""

from typing import Annotated

from ..jit.callbacks import DONE, on_demand
from ..jit.native import native
from ..jit.primitives import copy_bytes, on_stack, quotient
from ..jit.records import Record, record, size_of
from ..matmul.scatter.tables import COLUMNS, DEPTH, MOST_LINES, ROWS, Axis, Group, Scatter
from ..matmul.scatter.tiny import is_gapless, measure_tiny
from ..matmul.slots import LEFT, RIGHT
from ..runtime.broadcasting import count_from
from ..runtime.call import MAX_AXES, OUT

SPARE_AXES = 2  # after each group's own, for axes that are split
_AXIS_BYTES = size_of(Axis)
_TINY_PRODUCT = 4096  # multiply-adds that take no longer than making tables does
_LONG_ENOUGH, _LONG_ENOUGH_BESIDE_SMALL = 256, 64  # lines, which make up for packing the other factor again
_SMALL_FACTOR, _TINY_FACTOR = 8192, 256  # elements
_LONG_RUN = 16  # matrices, which make up for the driver's steps between runs
_WANTED_LINES, _MANY_LINES = 2048, 8192
_SHORT_RUN = 64
_DEEP = 96
_HALF_A_VECTOR, _MOST_OF_TWO_VECTORS, _TWO_VECTORS = 32, 88, 128  # bytes


@record
class Views(Record):
    """The stack's axes in each slot, in NumPy's order. They end just before the places of a matrix's two."""

    ndim: int
    shapes: Annotated[list[int], 3 * MAX_AXES]
    strides: Annotated[list[int], 3 * MAX_AXES]


@record
class _Slots(Record):
    """Each one's least stride, and how many elements it has in one matrix of the `matrices`."""

    least: Annotated[list[int], 3]
    counts: Annotated[list[int], 3]
    matrices: int
    depth: int
    is_depth_plain: int


@native
def add_to_stack(views: Views, axis: Axis) -> None:
    views.ndim += 1
    for slot in range(RIGHT + 1):
        at = (slot + 1) * MAX_AXES - 2 - views.ndim
        views.shapes[at], views.strides[at] = axis.extent, axis.steps[slot]


@native
def _distance(axis: Axis, slot: int) -> int:
    """A stride of zero counts as the longest."""
    return abs(axis.steps[slot]) or 1 << 62


@native
def _move(group: Group, source: int, target: int) -> None:
    """An axis to an earlier place."""
    moved = on_stack(Axis)
    copy_bytes(moved.address, group.axes[source].address, _AXIS_BYTES)
    for at in range(source, target, -1):
        copy_bytes(group.axes[at].address, group.axes[at - 1].address, _AXIS_BYTES)
    copy_bytes(group.axes[target].address, moved.address, _AXIS_BYTES)


@native
def _nearest(group: Group, slot: int, first: int) -> int:
    """Of the axes from `first` on, the one with the least stride in a slot."""
    best = first
    for at in range(first + 1, group.count):
        best = at if _distance(group.axes[at], slot) < _distance(group.axes[best], slot) else best
    return best


@native
def sort_and_merge(group: Group, slot: int) -> None:
    """By the strides in one slot. Neighbours that every slot walks as one are joined."""
    kept = 0
    for at in range(group.count):
        _move(group, _nearest(group, slot, at), at)
        last, axis, differences = group.axes[max(kept - 1, 0)], group.axes[at], 0 if kept else 1
        for each in range(RIGHT + 1):
            differences |= axis.steps[each] ^ last.steps[each] * last.extent
        if differences:
            copy_bytes(group.axes[kept].address, axis.address, _AXIS_BYTES)
            kept += 1
        else:
            last.extent *= axis.extent
    group.count = kept


@native
def _divisor(extent: int, most: int) -> int:
    """A large one up to `most`, if possible a whole number of vectors. 1 if there is none above an eighth of that."""
    best = 1
    for candidate in range(most, max(most >> 3, 1), -1):
        if quotient(extent, candidate) * candidate == extent and (best == 1 or candidate & -candidate > best & -best):
            best = candidate
            if best & 15 == 0:
                break
    return best


@native
def _split(group: Group, at: int, most: int) -> bool:
    """An axis into one of at most `most`, and one that goes to the end of the group. It may have no such divisor."""
    inner, outer = group.axes[at], group.axes[group.count]
    extent = _divisor(inner.extent, most)
    if extent > 1:
        outer.extent, inner.extent, group.count = quotient(inner.extent, extent), extent, group.count + 1
        for slot in range(RIGHT + 1):
            outer.steps[slot] = inner.steps[slot] * extent
    return extent > 1


@native
def _has_innermost(group: Group, slots: _Slots, slot: int) -> bool:
    return _distance(group.axes[_nearest(group, slot, 0)], slot) == slots.least[slot]


@native
def _order(group: Group, slots: _Slots, one: int, other: int) -> bool:
    """For the two slots that span a group, of which `one` has priority. Says whether they want different axes first.

    The other's axis then comes second, after a short first, so that a block uses the whole of each cache line.
    """
    is_larger, is_slight = slots.counts[one] >= slots.counts[other], slots.counts[one] >> 4 >= slots.counts[other]
    if not (is_slight or _has_innermost(group, slots, one)) and (_has_innermost(group, slots, other) or not is_larger):
        one, other = other, one
    sort_and_merge(group, one)
    wanted = _nearest(group, other, 0)
    if wanted == 0 or is_slight or not _has_innermost(group, slots, other):
        return False
    _move(group, wanted, 1)
    if group.axes[0].extent > 2 * _SHORT_RUN and _split(group, 0, _SHORT_RUN):
        _move(group, group.count - 1, 2)
    return True


@native
def _keep(group: Group, views: Views, count: int) -> None:
    """The first `count` axes. The others go to the stack."""
    group.extent = 1
    for at in range(group.count):
        if at < count:
            group.extent *= group.axes[at].extent
        else:
            add_to_stack(views, group.axes[at])
    group.count = min(count, group.count)


@native
def _is_long_enough(group: Group, slots: _Slots, slot: int) -> bool:
    """Whether a group's first axis alone makes good matrices, of which the other axes make a stack."""
    first, others = group.axes[0], slots.counts[LEFT + RIGHT - slot]
    if others > _SMALL_FACTOR:
        return first.extent >= _LONG_ENOUGH
    is_innermost = first.steps[OUT] == slots.least[OUT] and first.steps[slot] == slots.least[slot]
    if is_innermost and slots.matrices == 1:
        is_busy = group.axes[1].extent >= _LONG_RUN or first.extent * others >= _TINY_PRODUCT
        is_cheap = (slots.is_depth_plain != 0 and others <= _TINY_FACTOR) or first.extent * first.steps[
            OUT
        ] > _TWO_VECTORS
        if is_busy and is_cheap:
            return True
    return first.extent >= _LONG_ENOUGH_BESIDE_SMALL


@native
def _is_ragged(group: Group, slots: _Slots) -> bool:
    """Whether the result's runs are the first axis alone, and so would end within vectors if others joined it."""
    first, run = group.axes[0], group.axes[0].extent * group.axes[0].steps[OUT]
    is_run = first.steps[OUT] == slots.least[OUT] and group.axes[1].steps[OUT] != run
    return is_run and run >= _MOST_OF_TWO_VECTORS and run & _HALF_A_VECTOR - 1 != 0


@native
def _choose_lines(group: Group, views: Views, slots: _Slots, slot: int) -> None:
    inner = _nearest(group, slot, 0)
    is_bound_by_loads = slots.depth >= _DEEP and slots.counts[slot] >> 2 >= slots.counts[OUT]
    if is_bound_by_loads and _has_innermost(group, slots, slot) and group.axes[inner].extent >= _SHORT_RUN:
        _move(group, inner, 0)  # the factor is read in its own order, and the few results are stored one by one
        _keep(group, views, 1)
        return
    needed = 1 + _order(group, slots, OUT, slot)
    extent, count = group.axes[0].extent, 1
    is_bound_by_stores = slots.counts[OUT] >> 4 >= max(slots.counts[LEFT], slots.counts[RIGHT])
    if needed == 2 or not (_is_long_enough(group, slots, slot) or (is_bound_by_stores and _is_ragged(group, slots))):
        wanted = _LONG_ENOUGH >> 1 if is_bound_by_stores else _WANTED_LINES
        while count < group.count and (extent < wanted or count < needed):
            room, length = max(quotient(4 * wanted, extent), 16), group.axes[count].extent
            if length > room and _split(group, count, room):
                count += extent * group.axes[count].extent <= MOST_LINES
                break
            if length > quotient(MOST_LINES, extent):
                break
            extent, count = extent * length, count + 1
    _keep(group, views, count)


@native
def _measure(slots: _Slots, scatter: Scatter) -> None:
    for slot in range(RIGHT + 1):
        slots.least[slot], slots.counts[slot] = 1 << 61, 1
        for kind in range(3):
            group = scatter.groups[kind]
            for at in range(group.count):
                if group.axes[at].steps[slot]:
                    slots.least[slot] = min(slots.least[slot], _distance(group.axes[at], slot))
                    slots.counts[slot] *= group.axes[at].extent


@native
def _makes_tiny_stack(scatter: Scatter, views: Views, codes: list[int]) -> bool:
    """Whether the matrices are tiny and lie side by side, or do so once the outermost of their lines is the stack."""
    groups = scatter.groups
    if measure_tiny(scatter, codes):
        for at in range(MAX_AXES - 2 - views.ndim, MAX_AXES - 2):
            out, left, right = views.strides[at], views.strides[MAX_AXES + at], views.strides[2 * MAX_AXES + at]
            if views.shapes[at] >= _LONG_RUN and is_gapless(scatter, out, left, right):
                return True
    for kind in range(ROWS, COLUMNS + 1):
        group = groups[kind]
        last = group.axes[max(group.count - 1, 0)]
        if group.count and last.extent >= _LONG_RUN:
            group.count, group.extent = group.count - 1, quotient(group.extent, last.extent)
            is_tiny = max(groups[ROWS].count, groups[COLUMNS].count, groups[DEPTH].count) > 1
            is_tiny = is_tiny and measure_tiny(scatter, codes)
            if is_tiny and is_gapless(scatter, last.steps[OUT], last.steps[LEFT], last.steps[RIGHT]):
                add_to_stack(views, last)
                return True
            group.count, group.extent = group.count + 1, group.extent * last.extent
    scatter.spans[OUT] = 0
    return False


@on_demand
def regroup(scatter: Scatter, views: Views, codes: list[int]) -> int:
    """`codes` are the slots' types. Returns a status.

    Afterwards only a group of one axis can have more than MOST_LINES.
    """
    if _makes_tiny_stack(scatter, views, codes):
        return DONE
    slots, depth = on_stack(_Slots), scatter.groups[DEPTH]
    _measure(slots, scatter)
    slots.matrices = count_from(views.shapes, MAX_AXES - 2 - views.ndim, MAX_AXES - 2)
    slots.depth, slots.is_depth_plain = depth.extent, depth.count <= 1
    if depth.count > 1:
        larger = LEFT if slots.counts[LEFT] >= slots.counts[RIGHT] else RIGHT
        _order(depth, slots, larger, LEFT + RIGHT - larger)
    is_tiny = min(slots.counts[OUT] * slots.matrices, _TINY_PRODUCT) * min(depth.extent, _TINY_PRODUCT) < _TINY_PRODUCT
    for slot in range(LEFT, RIGHT + 1):
        if is_tiny or depth.extent == 0:
            _keep(scatter.groups[slot], views, 1)
        elif scatter.groups[slot].count > 1:
            _choose_lines(scatter.groups[slot], views, slots, slot)
    if max(depth.count, scatter.groups[ROWS].count, scatter.groups[COLUMNS].count) > 1:
        for slot in range(LEFT, RIGHT + 1):  # a long table takes time to make
            group = scatter.groups[slot]
            if group.count == 1 and group.extent > _MANY_LINES and _split(group, 0, _MANY_LINES):
                _keep(group, views, 1)
    return DONE
