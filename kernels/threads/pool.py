"""The thread pool, after ruy's: the caller works too, and workers spin briefly before they sleep.

Numba's threading layers abort on concurrent callers or after a fork, so they cannot serve a library. This pool takes
one job at a time; a caller that finds it busy works alone.
"""

import ctypes
import os
from typing import Annotated

from ... import hwinfo
from ..jit import c_api
from ..jit.callbacks import ON_DEMAND, callback, on_demand
from ..jit.native import export, native, shared
from ..jit.primitives import (
    DEFAULT_FLOAT_MODE,
    atomic_add,
    atomic_load,
    atomic_replace,
    atomic_swap,
    bit_length,
    call_pointer,
    on_stack,
    pause,
    quotient,
    swap_float_mode,
    view,
)
from ..jit.records import FIELDS, Record, immortal, record
from ..runtime.arguments import as_whole_number
from ..runtime.call import DONE, RAISED, Call
from .arenas import new_arena
from .jobs import SIGNAL_INTERVAL, Job, Worker, claim_and_work, join, keep_going, now

MAX_THREADS = 256
SHARE_WORTH_A_CLAIM = 1_500  # nanoseconds, as are the times below
_COST_OF_A_THREAD = 600
WORTH_TWO_THREADS = 4 * _COST_OF_A_THREAD
_WORTH_WAKING = 80_000
_WORTH_RELEASING_GIL = 20_000
_SPIN = 300_000
_NOTICEABLE_LOSS = 10_000
_LONGEST_REST = 500_000_000


@record
class Helper(Record):
    asleep: int
    lock: int
    arena: int
    index: int
    padding: Annotated[list[int], 4]


@record
class Pool(Record):
    """Workers watch `round`. While `job` is set, the first `seats` of them may enter it; `inside` counts those in."""

    round: int
    job: int
    seats: int
    inside: int
    padding: Annotated[list[int], 12]
    taken: int
    started: int
    last_job_end: int
    rest_until: int
    helpers: Annotated[list[Helper], MAX_THREADS]


@record
class Settings(Record):
    threads: int


pool = shared("pool", immortal(Pool()))
settings = shared("settings", immortal(Settings()))
_JOB, _INSIDE, _TAKEN = (FIELDS[Pool][name].offset for name in ("job", "inside", "taken"))


def checked_threads(count: object, name: str) -> int:
    """A thread count from a user, held to the most that the pool has."""
    if as_whole_number(count, name) < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return min(as_whole_number(count, name), MAX_THREADS)


def set_num_threads(count: int) -> None:
    """Set the most threads that a call uses when it is not given `threads`.

    >>> before = get_num_threads()
    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(before)
    """
    settings().threads = checked_threads(count, "the number of threads")


@callback
def get_num_threads() -> int:
    """The most threads that a call uses by default: `TILEJIT_NUM_THREADS`, or else the usable CPUs.

    >>> get_num_threads() >= 1
    True
    """
    if not settings().threads:
        text = os.environ.get("TILEJIT_NUM_THREADS", "").strip() or str(hwinfo.usable_cpus())
        if not text.isdecimal():
            raise ValueError(f"TILEJIT_NUM_THREADS must be a whole number of at least 1, not {text!r}")
        settings().threads = checked_threads(int(text), "TILEJIT_NUM_THREADS")
    return int(settings().threads)


@native
def _wake(index: int) -> None:
    if index < pool().seats:
        helper = pool().helpers[index]
        if atomic_load(helper.address) and atomic_swap(helper.address, 0):
            c_api.release_lock(helper.lock)


@native
def _serve(helper: Helper) -> None:
    """A worker thread's whole life."""
    swap_float_mode(DEFAULT_FLOAT_MODE)
    state, worker = pool(), on_stack(Worker)
    seen, bedtime, spins = 0, now() + _SPIN, 0
    while True:
        latest = atomic_load(state.address)
        if latest != seen and helper.index < state.seats:
            _wake(2 * helper.index + 1)
            _wake(2 * helper.index + 2)
            atomic_add(state.address + _INSIDE, 1)
            job = atomic_load(state.address + _JOB)
            if job and helper.index < view(Job, job).threads - 1:
                join(worker, view(Job, job), helper.arena)
                claim_and_work(worker)
            atomic_add(state.address + _INSIDE, -1)
            bedtime = now() + _SPIN
        seen = latest
        spins += 1
        pause()
        if spins & 63 == 0 and now() > bedtime - _SPIN + _NOTICEABLE_LOSS:
            c_api.yield_core()  # the system may have put this thread on the caller's own core
        if spins & 63 == 0 and now() > bedtime:
            atomic_swap(helper.address, 1)
            if atomic_load(state.address) == seen or not atomic_swap(helper.address, 0):
                c_api.acquire_lock(helper.lock, 1)


@callback
def _start_workers(count: int) -> int:
    """Start what the system allows of `count` workers. They are not Python threads, and never take the GIL."""
    new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
        ("PyThread_acquire_lock", ctypes.pythonapi)
    )
    start = ctypes.PYFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * 2)(("PyThread_start_new_thread", ctypes.pythonapi))
    state, serve = pool(), export(_serve)
    while state.started < count:
        helper = state.helpers[state.started]
        try:
            helper.arena = helper.arena or new_arena()
        except MemoryError:
            break
        helper.index, helper.asleep, helper.lock = state.started, 0, new_lock()
        acquire(helper.lock, 0)
        state.started += 1
        if start(serve, helper.address) == -1:
            state.started -= 1
            break
    return DONE


def _forget_workers() -> None:
    ctypes.memset(pool().address, 0, FIELDS[Pool]["helpers"].offset)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


@on_demand
def _work_together(worker: Worker) -> int:
    state, job = pool(), worker.job
    start = now()
    in_a_burst = start - state.last_job_end < _SPIN
    if (
        start < state.rest_until
        or not (in_a_burst or job.duration > _WORTH_WAKING)
        or not atomic_replace(state.address + _TAKEN, 0, 1)
    ):
        call_pointer(job.task, worker.address, 0, job.units)
    elif state.started < job.threads - 1 and _start_workers(job.threads - 1) == RAISED:
        job.status = RAISED
        atomic_swap(state.address + _TAKEN, 0)
    else:
        job.claimed = 0
        state.seats = min(job.threads - 1, state.started)
        atomic_swap(state.address + _JOB, job.address)
        atomic_add(state.address, 1)
        start = now()
        _wake(0)
        done = claim_and_work(worker)
        atomic_swap(state.address + _JOB, 0)
        own_end = now()
        while atomic_load(state.address + _INSIDE) > 0:
            keep_going(worker)
            pause()
            if now() > own_end + _NOTICEABLE_LOSS:
                c_api.yield_core()
        # A worker that lost its core, or took ours, cost time. Work alone until that loss no longer matters.
        end = now()
        alone = quotient((own_end - start) << 8, done) * job.units >> 8 if done else 4 * job.duration
        loss = end - start - (alone if 4 * done > job.units and job.duration > _SPIN else min(alone, 4 * job.duration))
        if loss > _NOTICEABLE_LOSS:
            state.rest_until = end + min(16 * loss, _LONGEST_REST)
        atomic_swap(state.address + _TAKEN, 0)
    state.last_job_end = now()
    return DONE


def compile_pool() -> None:
    """What the first threaded call would compile, and all other control code that waits until it is needed."""
    for function in (_serve, *ON_DEMAND):
        export(function)


@native
def threads_for(call: Call, duration: int) -> int:
    """How many threads pay for work of this length; 0 if Python raised."""
    if duration < WORTH_TWO_THREADS:
        return 1
    if not (call.holds_gil or c_api.own_thread_state()):  # a worker of `prange`, whose team has the cores
        return 1
    limit = call.threads or settings().threads or get_num_threads()
    square_root = 1 << (bit_length(quotient(duration, _COST_OF_A_THREAD)) - 1 >> 1)  # where one more would cost more
    return min(limit, MAX_THREADS, square_root)


@native
def let_python_run(worker: Worker, duration: int) -> int:
    """Before long work, release the GIL and have `keep_going` answer signals. Gives the state to retake, or 0."""
    released = 0
    if duration > _WORTH_RELEASING_GIL:
        worker.python_thread = c_api.own_thread_state()
        if worker.python_thread and worker.python_thread == c_api.thread_state_with_gil():  # `@njit` code may not
            released = c_api.release_gil()
        if worker.python_thread and duration > 20 * _WORTH_RELEASING_GIL:
            worker.next_signal_check = now() + SIGNAL_INTERVAL
    return released


@native
def run_job(call: Call, job: Job) -> int:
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
