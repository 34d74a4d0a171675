"""Runs jobs on the threads of another library's OpenMP runtime, in place of the pool's own.

Those spin for milliseconds after each of that library's operations, and so would hold the cores that the pool needs.
"""

import ctypes
from typing import Annotated

from ..jit.callbacks import DONE, RAISED, callback
from ..jit.native import export, native, shared
from ..jit.primitives import DEFAULT_FLOAT_MODE, call_pointer, on_stack, pointer_to, swap_float_mode
from ..jit.records import Record, Ref, immortal, record
from .arenas import new_arena
from .jobs import Job, Worker, join
from .limits import MAX_THREADS
from .pool import pool
from .shares import claim_and_work, deal, read_topology

# GCC's interface, which LLVM's and Intel's runtimes have too, except on Windows.
_FUNCTIONS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_max_threads")


@record
class _Runtime(Record):
    """The addresses of `_FUNCTIONS`, and of the first `arena_count` helpers' arenas."""

    parallel: int
    thread_number: int
    most_threads: int
    arena_count: int
    arenas: Annotated[list[int], MAX_THREADS]


@record
class _Region(Record):
    job: Ref[Job]
    size: int


_runtime = shared("openmp", immortal(_Runtime()))


@callback
def _add_arenas(count: int) -> int:
    runtime = _runtime()
    while runtime.arena_count < count:
        runtime.arenas[runtime.arena_count] = new_arena()
        runtime.arena_count += 1
    return DONE


@native
def _take_part(region: _Region) -> None:
    """Member 0 is the caller, which also does the shares of any threads that OpenMP did not give."""
    member = call_pointer(_runtime().thread_number) << 32 >> 32  # a C int
    if member < region.size:
        worker, mode = on_stack(Worker), swap_float_mode(DEFAULT_FLOAT_MODE)
        join(worker, region.job, _runtime().arenas[member - 1] if member else region.job.arena)
        worker.member = member
        claim_and_work(worker, region.size)
        swap_float_mode(mode)


_member_task = pointer_to(_take_part)


@native
def _run_on_team(job: Job) -> bool:
    """False if OpenMP has one thread, since then none spins."""
    runtime, region = _runtime(), on_stack(_Region)
    region.job, region.size = job, min(min(job.threads, job.units), call_pointer(runtime.most_threads) << 32 >> 32)
    if region.size < 2:
        return False
    if runtime.arena_count < region.size - 1 and _add_arenas(region.size - 1) == RAISED:
        job.status = RAISED
        return True
    deal(job, region.size)
    call_pointer(runtime.parallel, _member_task(), region.address, 0, 0)  # all threads, or GCC's would end the others
    return True


def share_threads_with(path: str) -> None:
    """Use the OpenMP runtime that the loaded library at `path` is linked to, if it has one. A fork ends that."""
    library = ctypes.CDLL(path)
    if all(hasattr(library, name) for name in _FUNCTIONS) and not pool().other_team:
        runtime, addresses = _runtime(), (ctypes.cast(library[name], ctypes.c_void_p).value for name in _FUNCTIONS)
        runtime.parallel, runtime.thread_number, runtime.most_threads = addresses
        read_topology()
        pool().other_team = export(_run_on_team)
