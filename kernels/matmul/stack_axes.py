"""Puts a stack's axes in the order that runs fastest, and folds those along which one factor is shared into the other's
rows or columns."""

from ..jit.callbacks import on_demand
from ..jit.native import native
from ..runtime.broadcasting import follows, merge_axes, sort_axes, swap_axes
from ..runtime.call import DONE, OUT, Call, has
from .slots import LEFT, LEFT_ZERO, RIGHT, RIGHT_ZERO

_COLUMNS, _ROWS, _FIRST = range(3)
_FEW_LINES = 6  # fewer do not fill a tile
_TINY_MATRIX = 16  # elements. A stack of vectors against such a matrix has forms of its own
_LARGE_MATRIX = 1024
_DEEP = 512  # from here on, a scattered result costs little beside its sums
_SHORT_RUN = 8192  # multiply-adds that take no longer than the driver needs to start them


@native
def _fold(call: Call, lines: int, own: int, shared: int) -> None:
    """Join to the `lines` of the factor `own` the axes along which the other stays the same."""
    steps, is_large = call.operands[own].steps, call.extents[1 - lines] * call.depth >= _LARGE_MATRIX
    may_exchange = is_large and (lines == _ROWS or call.depth > _DEEP)
    for axis in range(_FIRST, call.ndim):
        if call.operands[shared].steps[axis] == 0 and call.extents[axis] > 1:
            if call.extents[lines] == 1 or follows(call, axis, lines):
                swap_axes(call, lines, axis)
            if call.extents[axis] == 1 or follows(call, lines, axis):
                call.extents[lines] *= call.extents[axis]
                call.extents[axis] = 1
            elif may_exchange and call.extents[axis] > call.extents[lines]:
                is_inner = abs(steps[axis]) < abs(steps[lines])
                if is_inner or call.extents[lines] < _FEW_LINES:  # a few long products, in place of many short ones
                    swap_axes(call, lines, axis)


@native
def _merit(call: Call, axis: int) -> int:
    """Of an axis as the one that kernels walk: it should be innermost in memory, or else give long runs."""
    extent, merit = call.extents[axis], 0
    for slot in range(RIGHT + 1):
        merit += _SHORT_RUN * (call.operands[slot].steps[axis] == call.operands[slot].size and extent > 2)
    work = min(call.extents[_COLUMNS] * call.extents[_ROWS], _SHORT_RUN) * min(call.depth, _SHORT_RUN)
    return merit + min(min(extent, 32) * work, _SHORT_RUN)


@on_demand
def arrange_stack(call: Call) -> int:
    """Returns a status."""
    sort_axes(call, OUT, _FIRST)  # which makes neighbours of any axes that can be joined
    merge_axes(call, _FIRST)
    if not call.scatter:  # its tables fix the rows and the columns
        _fold(call, _ROWS, LEFT, RIGHT)
    has_fixed_columns = call.packed | call.scatter != 0 or has(call, LEFT_ZERO) or has(call, RIGHT_ZERO)
    if not has_fixed_columns and call.extents[_ROWS] * call.depth > _TINY_MATRIX:
        _fold(call, _COLUMNS, RIGHT, LEFT)
    merge_axes(call, _FIRST)
    call.ndim -= call.extents[_FIRST] == 1  # all of it was folded
    for axis in range(_FIRST + 1, call.ndim):
        if _merit(call, axis) > _merit(call, _FIRST):
            swap_axes(call, _FIRST, axis)
    return DONE
