"""Tells whether packed weights are far, in main memory, by how many bytes of others were read since their last use.

A small layer then takes several times as long as its arithmetic, and so pays for more threads. It also gains from
prefetching, which would slow it down otherwise. A wrong answer costs only time, so threads count without a lock.
"""

from ...jit import c_api
from ...jit.native import native, shared
from ...jit.primitives import view
from ...jit.records import CacheAligned, aligned, immortal, record
from ...runtime.call import Call, Packed
from ...threads.limits import is_alone

CACHED_BYTES = 24 << 20  # one core reads a larger cache hardly faster than memory
_BYTES_A_NANOSECOND = 24
_LEAST_BYTES = 128 << 10  # less is read before a second thread is under way
_MOST_ROWS = 256  # more hardly wait for memory


@record
class _Traffic(CacheAligned):
    total: int


_traffic = shared("weights_traffic", immortal(aligned(_Traffic)))


@native
def _is_large(call: Call) -> bool:
    return call.packed != 0 and view(Packed, call.packed).size > _LEAST_BYTES


@native
def count_use(call: Call) -> None:
    """The workers of a parallel loop do not count, since they would all contend for these words."""
    if _is_large(call) and not call.is_dry_run and c_api.own_thread_state():
        packed, before = view(Packed, call.packed), _traffic().total
        packed.is_far = before - packed.last_use > CACHED_BYTES
        packed.last_use = _traffic().total = before + packed.size


@native
def _is_far(call: Call) -> bool:
    return call.packed != 0 and view(Packed, call.packed).is_far != 0 and call.is_dry_run == 0


@native
def reading_time(call: Call) -> int:
    """In nanoseconds. It is 0 if the weights are near, or no more threads are to be had."""
    return view(Packed, call.packed).size // _BYTES_A_NANOSECOND if _is_far(call) and not is_alone(call.threads) else 0


@native
def has_far_kernels(call: Call) -> bool:
    return _is_large(call) and call.extents[1] <= _MOST_ROWS


@native
def takes_far_kernels(call: Call) -> bool:
    return _is_far(call) and has_far_kernels(call)
