"""The thread pool, after ruy's: the caller works too, and helpers spin briefly before they sleep.

Numba's threading layers abort on concurrent callers or after a fork, so they cannot serve a library. This pool takes
one job at a time; a caller that finds it busy works alone.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ...hwinfo.host import allowed_cpus
from ..jit import c_api
from ..jit.callbacks import DONE, ON_DEMAND, RAISED, callback, on_demand
from ..jit.native import export, native, shared
from ..jit.primitives import (
    DEFAULT_FLOAT_MODE,
    atomic_replace,
    atomic_store,
    call_pointer,
    on_stack,
    pointer_to,
    quotient,
    swap_float_mode,
    view,
)
from ..jit.records import CacheAligned, aligned, immortal, record
from .arenas import borrow_arena, new_arena, return_arena
from .jobs import UNKNOWN_DURATION, Job, Worker, join, let_python_run, now
from .read_ahead import Forecast, expects_other_weights, fetch_while_zero, look_ahead
from .shares import claim_and_work, deal, read_topology
from .team import (
    IDLE,
    NOTICEABLE_WAIT,
    SPIN,
    WORKING,
    Member,
    answer_signals,
    await_end,
    await_work,
    dismiss,
    invite,
    park,
    team,
)

_WORTH_WAKING = 80_000  # nanoseconds
_LONGEST_BACKOFF = 500_000_000
_LONGEST_ON_OTHER_TEAM = 100_000_000  # which cannot be parked to answer signals


@record
class Pool(CacheAligned):
    """After a job lost `loss` nanoseconds to a stalled thread, short jobs get `backoff_size` threads for
    `backoff_factor` times as long. `other_team(job)` is set by `openmp.py`, and gives whether it ran the job.
    """

    taken: int
    started: int
    last_job_end: int
    loss: int
    backoff_size: int
    backoff_factor: int
    backoff_end: int
    other_team: int


pool = shared("pool", immortal(aligned(Pool)))
_park, _answer_signals = pointer_to(park), pointer_to(answer_signals)


@native
def _serve(helper: Member) -> None:
    """A helper thread's whole life."""
    swap_float_mode(DEFAULT_FLOAT_MODE)
    worker, forecast = on_stack(Worker), on_stack(Forecast)
    forecast.last = forecast.next = forecast.end = 0
    while True:
        job = await_work(helper)
        if atomic_replace(helper.address, job, WORKING):
            join(worker, view(Job, job), helper.arena)
            worker.member, worker.pause = helper.index, _park()
            helper.units += claim_and_work(worker, team().size)
            helper.awaits_end = reads_ahead = expects_other_weights(forecast, worker)
            atomic_store(helper.address, IDLE)
            if reads_ahead:
                look_ahead(forecast, worker)
                if await_end(helper):  # any sooner, it would only take bandwidth from the others
                    fetch_while_zero(forecast, helper.address)


@contextmanager
def _unbound() -> Iterator[None]:
    """New threads inherit this one's affinity mask, which OpenMP may have narrowed to one core."""
    mask = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    is_bound = mask is not None and allowed_cpus() != mask
    try:
        if is_bound:
            os.sched_setaffinity(0, allowed_cpus())
        yield
    finally:
        if mask and is_bound:
            os.sched_setaffinity(0, mask)


@callback
def _start_helpers(count: int) -> int:
    """Start what the system allows of `count` helpers. They are not Python threads."""
    new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
        ("PyThread_acquire_lock", ctypes.pythonapi)
    )
    start = ctypes.PYFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * 2)(("PyThread_start_new_thread", ctypes.pythonapi))
    state, serve = pool(), export(_serve)
    if not state.started:
        read_topology()
    while state.started < count:
        helper = team().members[state.started + 1]
        try:
            helper.arena = helper.arena or new_arena()
        except MemoryError:
            break
        helper.index, helper.state, helper.asleep, helper.lock = state.started + 1, IDLE, 0, new_lock()
        acquire(helper.lock, 0)
        state.started += 1
        with _unbound():
            thread = start(serve, helper.address)
        if thread == -1:
            state.started -= 1
            break
    return DONE


def _forget_helpers() -> None:
    ctypes.memset(pool().address, 0, ctypes.sizeof(Pool))
    team().size = team().job = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


@native
def team_size(wanted: int, duration: int, time: int) -> int:
    """How many of the `wanted` threads a job gets at this time."""
    state = pool()
    if time - state.last_job_end > SPIN and duration < _WORTH_WAKING:  # the helpers are asleep
        return 1
    return min(wanted, state.backoff_size) if time < state.backoff_end and duration < 4 * state.loss else wanted


@native
def note_loss(loss: int, size: int, time: int) -> None:
    """A helper that lost its core, or took the caller's, made a job slower than one thread would have been.

    A lone stall, as from an interrupt, costs less than a long back-off would. So that grows only while stalls return
    before the threads have made up for them.
    """
    state = pool()
    if loss > NOTICEABLE_WAIT:
        has_returned = time - state.backoff_end < 8 * loss
        state.backoff_factor = min(max(4 * state.backoff_factor, 1), 16) if has_returned else 1
        state.loss, state.backoff_size = loss, max(size >> 1, 1)
        state.backoff_end = time + min(state.backoff_factor * loss, _LONGEST_BACKOFF)


@native
def _lead_team(worker: Worker, size: int) -> None:
    job = worker.job
    if team().size != size:  # so that the line stays in the helpers' caches
        team().size = size
    deal(job, size)
    start, worker.pause = now(), _answer_signals()
    invite(job)
    done = claim_and_work(worker, size)
    own_time = now() - start
    dismiss(worker)
    end = now()
    if job.duration != UNKNOWN_DURATION:
        alone = quotient(own_time << 8, done) * job.units >> 8 if done else 4 * job.duration
        if 2 * size * done <= job.units or job.duration <= SPIN:  # the caller may have stalled, so its pace says little
            alone = min(alone, 4 * job.duration)
        note_loss(end - start - alone, size, end)


@on_demand
def _work_together(worker: Worker) -> int:
    state, job = pool(), worker.job
    if state.other_team and job.duration < _LONGEST_ON_OTHER_TEAM and atomic_replace(state.address, 0, 1):
        has_run = call_pointer(state.other_team, job.address)
        atomic_store(state.address, 0)
        if has_run:
            return DONE
    size = team_size(min(job.threads, job.units), job.duration, now())
    if size == 1 or not atomic_replace(state.address, 0, 1):
        call_pointer(job.task, worker.address, 0, job.units)
    else:
        if state.started < size - 1 and _start_helpers(size - 1) == RAISED:
            job.status = RAISED
        else:
            _lead_team(worker, min(size, state.started + 1))
        atomic_store(state.address, 0)
    state.last_job_end = now()
    return DONE


def compile_pool() -> None:
    """What the first threaded call would compile, and all other control code that waits until it is needed."""
    for function in (_serve, *ON_DEMAND):
        export(function)


@native
def run_job(job: Job) -> int:
    """Compute all of a job, on `job.threads` threads if they are free. Returns a status."""
    worker = on_stack(Worker)
    join(worker, job, job.arena)
    job.status = DONE
    released = let_python_run(worker, job.duration)
    mode = swap_float_mode(DEFAULT_FLOAT_MODE)
    if min(job.threads, job.units) == 1:
        call_pointer(job.task, worker.address, 0, job.units)
    elif _work_together(worker) == RAISED:
        job.status = RAISED
    if mode != DEFAULT_FLOAT_MODE:
        swap_float_mode(mode)
    if released:
        c_api.retake_gil(released)
    return job.status


@native
def run_with_arena(job: Job, task: int, plan: int) -> int:
    """The same for a task that needs working memory."""
    job.task, job.plan, job.arena = task, plan, borrow_arena()
    status = run_job(job) if job.arena else RAISED
    return_arena(job.arena)
    return status
