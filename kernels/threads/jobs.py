"""A job is a range of units that any thread may compute in any order. This is one thread's view of it.

Python never runs on a thread while workers use its stack: Python may end that thread, or a signal handler may switch
stacks or fork. So only the main thread looks for signals, and it parks its team before it does.
"""

import os
import threading
from typing import Annotated

from ..jit import c_api
from ..jit.callbacks import DONE, RAISED
from ..jit.native import native, shared
from ..jit.primitives import atomic_load, atomic_swap, call_pointer, on_stack, words_at
from ..jit.records import CacheAligned, Record, Ref, immortal, record
from ..jit.signals import on_main_thread

PAUSED = -1  # a job's status while its team is being parked
SIGNAL_INTERVAL = 60_000_000  # all times are in nanoseconds
SHARE_WORTH_A_CLAIM = 1_500
UNKNOWN_DURATION = 1 << 50
WORTH_RELEASING_GIL = 20_000
_WORTH_WATCHING = 400_000


@record
class Job(CacheAligned):
    """`task(worker, begin, end)` computes units of `plan`. `duration` estimates the whole on one thread.

    A claim has at least `grain` units, and ends on a multiple of `stretch` where it can. `arena` is the caller's.
    """

    status: int
    task: int
    plan: int
    units: int
    grain: int
    stretch: int
    duration: int
    threads: int
    arena: int


@record
class Worker(Record):
    """One thread's state within one job. `notes` start at zero, for the task to remember what its arena holds.

    In a team, `pause(worker)` parks a helper, or on the calling thread parks the helpers and runs signal handlers.
    """

    job: Ref[Job]
    arena: int
    member: int
    pause: int
    python_thread: int
    next_signal_check: int
    first_span: int  # see `read_ahead.py`
    notes: Annotated[list[int], 5]


@record
class _Word(Record):
    value: int


# After a fork that came before this import, some Pythons leave the parent's number in `native_id`.
_main_id = threading.get_native_id() if on_main_thread() else threading.main_thread().native_id
_main_thread = shared("main_thread", immortal(_Word(_main_id)))

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_main_thread(), "value", threading.get_native_id()))


@native
def now() -> int:
    reading = on_stack(_Word)
    reading.value = 0
    return c_api.read_clock(reading.address) + words_at(reading.address)[0]


@native
def forget_notes(worker: Worker) -> None:
    worker.notes[0] = worker.notes[1] = worker.notes[2] = worker.notes[3] = worker.notes[4] = 0


@native
def join(worker: Worker, job: Job, arena: int) -> None:
    worker.job, worker.arena = job, arena
    worker.member = worker.pause = worker.python_thread = worker.next_signal_check = worker.first_span = 0
    forget_notes(worker)


@native
def run_signal_handlers(worker: Worker) -> None:
    """With the GIL held. It is released afterwards."""
    interrupted = c_api.check_signals()
    c_api.release_gil()
    worker.next_signal_check = 0 if interrupted else now() + SIGNAL_INTERVAL
    if interrupted:
        atomic_swap(worker.job.address, RAISED)


@native
def keep_going(worker: Worker) -> bool:
    """Tasks call this every few milliseconds at most, and stop if it is False."""
    is_due = worker.next_signal_check != 0 and now() > worker.next_signal_check
    status = atomic_load(worker.job.address)
    while is_due or status == PAUSED:
        if worker.pause:
            call_pointer(worker.pause, worker.address)
        else:
            c_api.retake_gil(worker.python_thread)
            run_signal_handlers(worker)
        is_due, status = False, atomic_load(worker.job.address)
    return status == DONE


@native
def let_python_run(worker: Worker, duration: int) -> int:
    """Before long work, release the GIL and have `keep_going` answer signals. Gives the state to retake, or 0."""
    released = 0
    if duration > WORTH_RELEASING_GIL:
        worker.python_thread = c_api.own_thread_state()
        if worker.python_thread and worker.python_thread == c_api.thread_state_with_gil():  # `@njit` code may not
            released = c_api.release_gil()
        if worker.python_thread and duration > _WORTH_WATCHING and c_api.native_thread_id() == _main_thread().value:
            worker.next_signal_check = now() + SIGNAL_INTERVAL
    return released
