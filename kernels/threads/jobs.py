"""A job is a range of units that any thread may compute in any order. This is one thread's side of it."""

from typing import Annotated

from ..jit import c_api
from ..jit.native import native
from ..jit.primitives import atomic_load, atomic_replace, atomic_swap, call_pointer, on_stack, quotient, words_at
from ..jit.records import FIELDS, Record, Ref, record
from ..runtime.call import DONE, RAISED

SIGNAL_INTERVAL = 60_000_000  # all times are in nanoseconds
# Whole shares repeat the least packing, and a repeated call finds them still in cache. But among many threads one may
# be on a slow core, so a long job is then claimed in half shares.
_SHORT_JOB = 4_000_000


@record
class Job(Record):
    """`task(worker, begin, end)` computes units of `plan`. `duration` estimates the whole on one thread.

    A claim has at least `grain` units, and ends on a multiple of `stretch` where it can.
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
    padding: Annotated[list[int], 7]
    claimed: int


@record
class Worker(Record):
    """One thread's state within one job. `notes` start at zero, for the task to remember what its arena holds."""

    job: Ref[Job]
    arena: int
    python_thread: int
    next_signal_check: int
    notes: Annotated[list[int], 5]


@record
class _Reading(Record):
    nanoseconds: int


_CLAIMED = FIELDS[Job]["claimed"].offset


@native
def now() -> int:
    reading = on_stack(_Reading)
    reading.nanoseconds = 0
    return c_api.read_clock(reading.address) + words_at(reading.address)[0]


@native
def join(worker: Worker, job: Job, arena: int) -> None:
    worker.job, worker.arena = job, arena
    worker.python_thread = worker.next_signal_check = 0
    worker.notes[0] = worker.notes[1] = worker.notes[2] = worker.notes[3] = worker.notes[4] = 0


@native
def keep_going(worker: Worker) -> bool:
    """Tasks call this every few milliseconds at most. The calling thread answers Ctrl-C here."""
    if worker.next_signal_check and now() > worker.next_signal_check:
        c_api.retake_gil(worker.python_thread)
        interrupted = c_api.check_signals()
        c_api.release_gil()
        worker.next_signal_check = 0 if interrupted else now() + SIGNAL_INTERVAL
        if interrupted:
            atomic_swap(worker.job.address, RAISED)
    return atomic_load(worker.job.address) == DONE


@native
def claim_and_work(worker: Worker) -> int:
    """Work until every unit is claimed, and return how many this thread did.

    Claims shrink as the job nears its end, so few are needed and threads finish together.
    """
    job = worker.job
    done = 0
    while keep_going(worker):
        begin = atomic_load(job.address + _CLAIMED)
        if begin >= job.units:
            break
        share = quotient(job.units - begin, job.threads)
        end = begin + max(share >> (job.threads > 2 and job.duration > _SHORT_JOB), job.grain)
        if quotient(end, job.stretch) * job.stretch > begin:
            end = quotient(end, job.stretch) * job.stretch
        if job.units - end < job.grain >> 1:
            end = job.units
        end = min(end, job.units)
        if atomic_replace(job.address + _CLAIMED, begin, end):
            call_pointer(job.task, worker.address, begin, end)
            done += end - begin
    return done
