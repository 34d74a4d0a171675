"""Counts the time that each shape has taken, to tell when kernels of its own would repay their compiling.

A cold shape runs on a small closed set of generic kernels, and a hot one on specialised kernels that give the same
bits. So a wrong count costs only time, and threads update the table without a lock.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from ...jit.native import native, shared
from ...jit.primitives import shape_hash
from ...jit.records import Record, immortal, record
from ...runtime.call import Call

_HOT = 10_000_000  # nanoseconds: about a third of one kernel's compiling
_CALL_NANOSECONDS = 150
_SETS, _WAYS = 2048, 4


@record
class _Counter(Record):
    shape: int
    nanoseconds: int


@record
class _Table(Record):
    stays_cold: int
    counters: Annotated[list[_Counter], _SETS * _WAYS]


_table = shared("heat", immortal(_Table()))


@contextmanager
def all_cold() -> Iterator[None]:
    """Plan every call, and every dry run, for the generic kernels."""
    _table().stays_cold += 1
    try:
        yield
    finally:
        _table().stays_cold -= 1


@native
def is_hot(call: Call, layouts: int, matrices: int) -> bool:
    """Count this call. A dry run makes its shape hot at once."""
    if _table().stays_cold:
        return False
    n, m, k = min(call.extents[0], 1 << 20), min(call.extents[1], 1 << 20), min(call.depth, 1 << 20)
    cost = _CALL_NANOSECONDS + min((m * n * k >> 7) + (m * k + k * n + m * n >> 4) + 10, _HOT) * min(matrices, _HOT)
    if cost >= _HOT:
        return True
    shape = shape_hash(shape_hash(call.config, layouts), shape_hash(n + (m << 20) + (k << 40), matrices << 13))
    first = (shape & _SETS - 1) * _WAYS
    index, counter = first, _table().counters[first]
    while index < first + _WAYS and counter.shape != shape:
        other = _table().counters[index]
        if other.shape == shape or other.nanoseconds < counter.nanoseconds:
            counter = other
        index += 1
    if counter.shape != shape:  # the coldest gives way, once newcomers have cost as much as it did
        counter.nanoseconds -= _HOT if call.is_dry_run else cost
        if counter.nanoseconds > 0:
            return False
        counter.shape, counter.nanoseconds = shape, 0
    if counter.nanoseconds < _HOT:
        counter.nanoseconds = _HOT if call.is_dry_run else min(counter.nanoseconds + cost, _HOT)
    return counter.nanoseconds >= _HOT
