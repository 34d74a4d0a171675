"""Runs the body of a user's loop on the pool."""

from ..jit import c_api
from ..jit.callbacks import DONE, RAISED, callback
from ..jit.native import native
from ..jit.primitives import atomic_replace, atomic_swap, call_pointer, copy_bytes, pointer_to, view
from ..jit.records import CACHE_ALIGNMENT, CacheAligned, record, size_of
from .jobs import UNKNOWN_DURATION, Job, Worker, keep_going, now
from .limits import threads_for
from .pool import run_job

_FAILED = 2
_SHORT_STRETCH, _LONG_STRETCH = 100_000, 2_000_000  # nanoseconds between two looks at signals and exceptions
_MOST_INDICES = 1 << 14  # in a stretch, since cheap indices may be followed by costly ones


@record
class _Loop(CacheAligned):
    """`body(arguments, begin, end)` gives 0, or an exception. `error` is the first. The arguments follow the record.

    It lies on the heap, since a body may run Python on the calling thread.
    """

    error: int
    body: int
    takes_gil: int
    job: Job


_LOOP_BYTES = size_of(_Loop)


@native
def _drop(value: int) -> None:
    state = c_api.ensure_gil()
    c_api.decrease_references(value)
    c_api.undo_ensure_gil(state)


@native
def _run_indices(worker: Worker, begin: int, end: int) -> None:
    loop, state, saved, count = view(_Loop, worker.job.plan), 0, 0, 1
    if loop.takes_gil:  # a helper needs a thread state that lasts, or what Python raises in the body would be lost
        state = c_api.ensure_gil()
        saved = c_api.release_gil()
    while begin < end and keep_going(worker):
        start, stop = now(), min(begin + count, end)
        error = call_pointer(loop.body, loop.address + _LOOP_BYTES, begin, stop)
        if error:
            atomic_swap(worker.job.address, _FAILED)
            if not atomic_replace(loop.address, 0, error):
                _drop(error)
        taken = now() - start
        if taken < _SHORT_STRETCH:  # cheap bodies run in long stretches, which LLVM can vectorise
            count = min(8 * (stop - begin), _MOST_INDICES)
        elif taken > _LONG_STRETCH:
            count = 1
        begin = stop
    if loop.takes_gil:
        c_api.retake_gil(saved)
        c_api.undo_ensure_gil(state)


_task = pointer_to(_run_indices)


@callback
def _raise(error: int) -> int:
    raise c_api.object_at(error) if error else MemoryError("no memory for parallel_for's arguments")


@native
def run_loop(body: int, takes_gil: int, arguments: int, size: int, count: int, threads: int) -> int:
    """`size` bytes of `arguments` are copied for the body. Gives DONE or RAISED."""
    memory = c_api.allocate(_LOOP_BYTES + size + CACHE_ALIGNMENT)
    if memory == 0:
        return _raise(0)
    loop = view(_Loop, memory + CACHE_ALIGNMENT & -CACHE_ALIGNMENT)
    copy_bytes(loop.address + _LOOP_BYTES, arguments, size)
    job, loop.error, loop.body, loop.takes_gil = loop.job, 0, body, takes_gil
    job.task, job.plan, job.arena, job.units, job.grain, job.stretch = (
        _task(),
        loop.address,
        0,
        count,
        1 + (count >> 12),
        1,
    )
    job.duration, job.threads = UNKNOWN_DURATION, threads_for(threads, UNKNOWN_DURATION)
    status = run_job(job) if job.threads else RAISED
    if loop.error:
        _raise(loop.error)  # unless a signal handler's exception is pending
        _drop(loop.error)
    c_api.free(memory)
    return DONE if status == DONE else RAISED
