"""Tells whether packed weights come from memory, by how many bytes of others were read since their last use.

A small layer then takes several times as long as its arithmetic, and so pays for more threads. A wrong answer costs
only time, so threads count without a lock.
"""

from ...jit.native import native, shared
from ...jit.primitives import view
from ...jit.records import CacheAligned, aligned, immortal, record
from ...runtime.call import Call, Packed
from ...threads.limits import is_alone

_CACHED_BYTES = 32 << 20  # one core reads a larger cache hardly faster than memory
_BYTES_A_NANOSECOND = 24
_LEAST_BYTES = 128 << 10  # less is read before a second thread is under way


@record
class _Traffic(CacheAligned):
    total: int


_traffic = shared("weights_traffic", immortal(aligned(_Traffic)))


@native
def _is_counted(call: Call) -> bool:
    """Only where the answer could change the number of threads."""
    is_large = call.packed != 0 and view(Packed, call.packed).size > _LEAST_BYTES
    return is_large and call.is_dry_run == 0 and not is_alone(call.threads)


@native
def count_use(call: Call) -> None:
    if _is_counted(call):
        packed, before = view(Packed, call.packed), _traffic().total
        packed.reading_time = packed.size // _BYTES_A_NANOSECOND if before - packed.last_use > _CACHED_BYTES else 0
        packed.last_use = _traffic().total = before + packed.size


@native
def reading_time(call: Call) -> int:
    """In nanoseconds, or 0 if the weights are probably in a cache."""
    return view(Packed, call.packed).reading_time if _is_counted(call) else 0
