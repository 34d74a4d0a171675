"""Stacks of scattered matrices so tiny that a kernel can know where each element lies, and needs no tables."""

from typing import NamedTuple

from ...dtypes import SIZE_MASK
from ...jit.native import native
from ...runtime.call import OUT
from ..slots import LEFT, RIGHT
from .tables import COLUMNS, DEPTH, ROWS, Scatter, reach

STEP_BITS = 16
_MOST_ELEMENTS, _DEEPEST = 256, 32
_MOST_WORK = 256 * 64  # the result's bytes times the depth. The kernel is unrolled whole


class KnownAxis(NamedTuple):
    """`steps` are by slot, in elements."""

    kind: int
    extent: int
    steps: tuple[int, ...]


def offsets_of(axes: tuple[KnownAxis, ...], kind: int, slot: int) -> tuple[int, ...]:
    """A group's table, in elements."""
    offsets = [0]
    for axis in (axis for axis in axes if axis.kind == kind):
        offsets = [index * axis.steps[slot] + offset for index in range(axis.extent) for offset in offsets]
    return tuple(offsets)


@native
def measure_tiny(scatter: Scatter, codes: list[int]) -> bool:
    """Fill in `scatter.spans`, and say whether the matrices are tiny and the result's has no gaps."""
    groups = scatter.groups
    rows, columns, depth = groups[ROWS], groups[COLUMNS], groups[DEPTH]
    if max(rows.extent, columns.extent) > _MOST_ELEMENTS or not 0 < depth.extent <= _DEEPEST:
        return False
    for slot in range(RIGHT + 1):
        size = 1 << (codes[slot] & SIZE_MASK)
        count = reach(groups[slot or ROWS], slot, size) + reach(groups[DEPTH if slot else COLUMNS], slot, size) + 1
        if not 0 < count <= _MOST_ELEMENTS or (slot == OUT and count != rows.extent * columns.extent):
            return False
        scatter.spans[slot] = count * size
    for at in range(columns.count):
        if columns.axes[at].steps[LEFT]:
            return False
    return scatter.spans[OUT] * depth.extent <= _MOST_WORK


@native
def is_gapless(scatter: Scatter, out: int, left: int, right: int) -> bool:
    """Whether a stack with these steps has each matrix just after the last, or shares one factor."""
    spans = scatter.spans
    return out == spans[OUT] and (left == 0 or left == spans[LEFT]) and (right == 0 or right == spans[RIGHT])
