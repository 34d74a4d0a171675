"""The threads that work on one job: how they are invited, woken, parked and dismissed.

Member 0 is the caller, and the others are the pool's helper threads. Each helper spins on a word of its own, so handing
out a job and waiting for its end contend for no cache line.
"""

from typing import Annotated

from ..jit import c_api
from ..jit.callbacks import DONE, RAISED, callback
from ..jit.native import native, shared
from ..jit.primitives import atomic_add, atomic_load, atomic_replace, atomic_store, atomic_swap, fence, pause
from ..jit.records import FIELDS, CacheAligned, aligned, immortal, record
from .jobs import PAUSED, Job, Worker, keep_going, now, run_signal_handlers
from .limits import MAX_THREADS

# A helper's state is one of these, or the address of a job that it is invited to. HELD is an invitation put on hold.
IDLE, HELD, PARKED, WORKING = range(4)

SPIN = 300_000  # nanoseconds before an idle helper sleeps
NOTICEABLE_WAIT = 10_000
_LONGEST_WAIT_WITH_GIL = 1_000_000
_LONGEST_DEAFNESS = 1_000_000_000


@record
class Member(CacheAligned):
    """`state` changes with each job and `asleep` seldom, so they lie in different lines. `units` counts for tests.

    A helper sets `awaits_end` to learn when the whole team has left the job, and the caller then clears it.
    """

    state: int
    units: int
    awaits_end: int
    padding: Annotated[list[int], 5]
    asleep: int
    lock: int
    arena: int
    index: int


@record
class Team(CacheAligned):
    """`size` counts the caller. Sleeping helpers from `next_to_wake` on are woken by those that wake first."""

    size: int
    padding: Annotated[list[int], 15]
    job: int
    next_to_wake: int
    more_padding: Annotated[list[int], 14]
    members: Annotated[list[Member], MAX_THREADS]


team = shared("team", immortal(aligned(Team)))
_ASLEEP, _NEXT_TO_WAKE = FIELDS[Member]["asleep"].offset, FIELDS[Team]["next_to_wake"].offset
_AWAITS_END = FIELDS[Member]["awaits_end"].offset


@native
def _wake(helper: Member) -> int:
    """1 if it was asleep."""
    was_asleep = atomic_load(helper.address + _ASLEEP) and atomic_swap(helper.address + _ASLEEP, 0)
    if was_asleep:
        c_api.release_lock(helper.lock)
    return was_asleep


@native
def _wake_sleepers() -> None:
    """A system call each is too slow for the caller, so it wakes two, and either of them can wake all the rest."""
    fence()
    index, woken = 1, 0
    while index < team().size and woken < 2:
        if atomic_load(team().members[index].address + _ASLEEP):
            atomic_store(team().address + _NEXT_TO_WAKE, index + 1)
            woken += _wake(team().members[index])
        index += 1


@native
def await_work(helper: Member) -> int:
    """Spin and then sleep, until the helper is invited or unparked. Gives its state."""
    start, spins, state = now(), 0, atomic_load(helper.address)
    while state < WORKING:
        pause()
        spins += 1
        waited = 0 if spins & 63 else now() - start
        if waited > SPIN:
            atomic_swap(helper.address + _ASLEEP, 1)
            if atomic_load(helper.address) < WORKING or not atomic_swap(helper.address + _ASLEEP, 0):
                c_api.acquire_lock(helper.lock, 1)
                index = atomic_add(team().address + _NEXT_TO_WAKE, 1)
                while index < team().size:
                    _wake(team().members[index])
                    index = atomic_add(team().address + _NEXT_TO_WAKE, 1)
            start = now()
        elif waited > NOTICEABLE_WAIT:
            c_api.yield_core()  # the system may have put this thread on the caller's own core
        state = atomic_load(helper.address)
    return state


@native
def invite(job: Job) -> None:
    index, team().job = 1, job.address
    while index < team().size:
        atomic_store(team().members[index].address, job.address)
        index += 1
    _wake_sleepers()


@native
def _withdraw_invitations(job: Job, state: int) -> None:
    index = 1
    while index < team().size:
        if atomic_load(team().members[index].address) == job.address:
            atomic_replace(team().members[index].address, job.address, state)
        index += 1


@native
def dismiss(caller: Worker) -> None:
    """Wait until no helper is in the job."""
    _withdraw_invitations(caller.job, IDLE)
    index, start = 1, now()
    while index < team().size:
        if atomic_load(team().members[index].address) == IDLE:
            index += 1
        else:
            keep_going(caller)
            pause()
            if now() > start + NOTICEABLE_WAIT:
                c_api.yield_core()
    for member in range(1, team().size):
        if team().members[member].awaits_end:
            atomic_store(team().members[member].address + _AWAITS_END, 0)


@native
def await_end(helper: Member) -> bool:
    """Spin briefly. Gives whether the job has ended."""
    start = now()
    while atomic_load(helper.address + _AWAITS_END):
        if atomic_load(helper.address) != IDLE or now() > start + NOTICEABLE_WAIT:
            return False
        pause()
    return True


@native
def park(worker: Worker) -> None:
    """A helper's `Worker.pause`. It touches nothing of the job until it is unparked."""
    helper = team().members[worker.member]
    atomic_store(helper.address, PARKED)
    await_work(helper)


@native
def _all_stop(deadline: int) -> bool:
    index = 1
    while index < team().size:
        if atomic_load(team().members[index].address) != WORKING:
            index += 1
        elif deadline and now() > deadline:
            return False
        else:
            c_api.yield_core()
    return True


@callback
def _refuse_to_continue() -> int:
    raise RuntimeError("a signal handler forked during this call, whose threads exist only in the parent")


@native
def answer_signals(caller: Worker) -> None:
    """The caller's `Worker.pause`."""
    job = caller.job
    c_api.retake_gil(caller.python_thread)  # first, so that the helpers go on if another thread holds it
    start = now()
    atomic_replace(job.address, DONE, PAUSED)
    _withdraw_invitations(job, HELD)
    if not _all_stop(start + _LONGEST_WAIT_WITH_GIL):  # a user's function may be waiting for it
        c_api.release_gil()
        _all_stop(0)
        c_api.retake_gil(caller.python_thread)
    waited = now() - start
    run_signal_handlers(caller)
    if caller.next_signal_check:  # long units make parking costly, so it is then done less often
        caller.next_signal_check += min(16 * waited, _LONGEST_DEAFNESS)
    if team().job != job.address and job.status != RAISED:
        job.status = _refuse_to_continue()
    atomic_replace(job.address, PAUSED, DONE)
    index = 1
    while index < team().size:
        helper = team().members[index]
        if helper.state != IDLE:
            atomic_store(helper.address, job.address if helper.state == HELD else WORKING)
        index += 1
    _wake_sleepers()
