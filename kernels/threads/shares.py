"""Divides a job's units among a team, by work stealing.

Each member starts on a share of its own, so a repeated call finds its data in the same core's cache. It claims that in
shrinking pieces, and then helps with the shares that follow. Neighbouring shares use the same blocks of the operands,
so threads that share a last-level cache take neighbouring shares.
"""

import ctypes
import sys
from typing import Annotated

from ... import hwinfo
from ..jit.native import native, shared
from ..jit.primitives import atomic_add, atomic_load, atomic_replace, call_pointer, part, quotient
from ..jit.records import FIELDS, CacheAligned, aligned, immortal, record
from .jobs import UNKNOWN_DURATION, Job, Worker, keep_going
from .limits import MAX_THREADS

_MAX_CPUS, _WHOLE = 4096, 1 << 16
_WORTH_STEALING = 8_000  # nanoseconds in a share


@record
class _Share(CacheAligned):
    next: int
    end: int
    is_taken: int


@record
class _Shares(CacheAligned):
    """`places` has each CPU's place in the order of the cache groups, out of _WHOLE.

    `current_cpu` is the system's function of that name, or 0 where there is none or all CPUs are in one group.
    """

    current_cpu: int
    has_unlike_cores: int
    places: Annotated[list[int], _MAX_CPUS]
    padding: Annotated[list[int], 14]
    shares: Annotated[list[_Share], MAX_THREADS]


_state = shared("shares", immortal(aligned(_Shares)))
_IS_TAKEN = FIELDS[_Share]["is_taken"].offset


def read_topology() -> None:
    groups, state = hwinfo.cpu_groups(), _state()
    cpus = [cpu for group in groups for cpu in sorted(group, key=lambda cpu: cpu.core)]
    for rank, cpu in enumerate(cpus):
        state.places[cpu.number % _MAX_CPUS] = (2 * rank + 1) * _WHOLE // (2 * len(cpus))
    state.has_unlike_cores = min(cpu.capacity for cpu in cpus) < 0.8 * max(cpu.capacity for cpu in cpus)
    if len(groups) > 1 and sys.platform in ("linux", "win32"):
        library, name = ("kernel32", "GetCurrentProcessorNumber") if sys.platform == "win32" else (None, "sched_getcpu")
        state.current_cpu = ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value


@native
def deal(job: Job, size: int) -> None:
    """Give each of `size` members an equal share."""
    each, begin, index = quotient(job.units, size), 0, 0
    multiple = job.stretch if each >> 6 >= job.stretch else 1
    while index < size:
        share = _state().shares[index]
        index += 1
        end = part(job.units, size, index)
        share.next, share.is_taken = begin, 0
        share.end = begin = end if index == size else quotient(end, multiple) * multiple


@native
def _first_share(member: int, size: int) -> int:
    if _state().current_cpu == 0:
        return member
    index = _state().places[call_pointer(_state().current_cpu) & _MAX_CPUS - 1] * size >> 16
    while not atomic_replace(_state().shares[index].address + _IS_TAKEN, 0, 1):  # there are as many as members
        index = index + 1 if index + 1 < size else 0
    return index


@native
def claim_and_work(worker: Worker, size: int) -> int:
    """Work until every unit is claimed, and return how many this thread did."""
    job, index = worker.job, _first_share(worker.member, size)
    # A piece cannot be taken back, so pieces are smaller where a core or a unit may be slow.
    shrink = 3 if job.duration == UNKNOWN_DURATION else 1 + _state().has_unlike_cores
    # A helper that looked at the others' shares would only delay the end of a short job. The caller has to.
    last = 1 if worker.member and job.duration < size * _WORTH_STEALING else size
    done = finished = 0
    atomic_add(_state().shares[index].address, 0)  # fetches the line for writing, which a read would not
    while finished < last:
        share = _state().shares[index]
        begin = atomic_load(share.address)
        if begin >= share.end:
            finished, index = finished + 1, index + 1 if index + 1 < size else 0
            continue
        if not keep_going(worker):
            break
        end = begin + max(share.end - begin >> shrink, job.grain)
        if quotient(end, job.stretch) * job.stretch > begin:
            end = quotient(end, job.stretch) * job.stretch
        count = (share.end if share.end - end < job.grain >> 1 else end) - begin
        begin = atomic_add(share.address, count)
        end = min(begin + count, share.end)
        if begin < end:
            call_pointer(job.task, worker.address, begin, end)
            done += end - begin
    return done
