"""Reads `tensordot`'s axes.

Their words are `COUNT` and how many, or `LISTS` and then for each operand the length of its list and the axes in it.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..jit import c_api
from ..jit.native import native, shared
from ..jit.primitives import view, words_at
from ..jit.records import Record, immortal, record
from ..matmul.slots import LEFT, RIGHT
from ..runtime.call import NO_AXIS, Call
from .subscripts import LABELS

DEFAULT, COUNT, LISTS = range(3)
DEFAULT_COUNT = 2
_FORMS = "a whole number, or a pair with an axis or a list of axes for each operand"


@record
class _Types(Record):
    integer: int
    tuple: int
    list: int


_types = shared("axis_lists", immortal(_Types(id(int), id(tuple), id(list))))


def _axis(value: Any, axes: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"tensordot: axes must be {_FORMS}, not {axes!r}")
    if abs(operator.index(value)) >= NO_AXIS:
        raise ValueError(f"tensordot: axes is {axes!r}, which is out of range")
    return operator.index(value)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def accept(axes: Any) -> Any:
    """An int, or a pair of tuples of ints."""
    if not _is_list(axes):
        return _axis(axes, axes)
    lists = tuple(tuple(_axis(axis, axes) for axis in (side if _is_list(side) else [side])) for side in axes)
    words_of(lists)
    return lists


def words_of(axes: Any) -> list[Any]:
    if isinstance(axes, int):
        return [COUNT, axes]
    lists = [side if isinstance(side, tuple) else (side,) for side in axes]
    if len(lists) != 2 or any(len(side) > LABELS or tuple in map(type, side) for side in lists):
        raise ValueError(f"tensordot: axes must be {_FORMS}")
    return [LISTS, *(word for side in lists for word in (len(side), *side))]


def result_rank(words: Sequence[Any], ranks: Mapping[int, int]) -> int:
    """Any rank will do for a call that is refused when it runs."""
    return max(ranks[LEFT] + ranks[RIGHT] - 2 * max(int(words[1]), 0), 0)


@native
def _items(value: int) -> int:
    """The address of a tuple's or a list's items, or 0 for anything else."""
    kind = view(c_api.Object, value).type
    if kind == _types().list:
        return words_at(value + c_api.LIST_ITEMS)[0] or value  # an empty list has no array
    return value + c_api.TUPLE_ITEMS if kind == _types().tuple else 0


@native
def _take_axis(call: Call, at: int, value: int) -> bool:
    if view(c_api.Object, value).type != _types().integer:
        return False
    call.subscripts[at] = c_api.as_integer(value)
    return call.subscripts[at] != -1 or not c_api.pending_error()


@native
def take(call: Call, value: int) -> bool:
    sides, at = _items(value), 1
    call.subscripts[0] = LISTS if sides else COUNT
    if sides == 0 or view(c_api.Object, value).first != 2:
        return _take_axis(call, 1, value)
    for side in range(2):
        listed = words_at(sides)[side]
        items = _items(listed)
        call.subscripts[at] = count = view(c_api.Object, listed).first if items else 1
        for index in range(count):
            if count > LABELS or not _take_axis(call, at + 1 + index, words_at(items)[index] if items else listed):
                return False
        at += 1 + count
    return True
