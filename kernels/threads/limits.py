"""How many threads a call gets: no more than its work pays for, than was asked for, or than can run at once."""

import operator
import os

import threadpoolctl

from ... import hwinfo
from ..jit import c_api
from ..jit.callbacks import DONE, callback
from ..jit.native import native, shared
from ..jit.records import Record, immortal, record
from .jobs import WORTH_RELEASING_GIL

MAX_THREADS = 256
_LEAST_SHARE = 1_200  # nanoseconds of work for each thread, as are the times below
WORTH_TWO_THREADS = 2 * _LEAST_SHARE
_COST_OF_A_THREAD = 100  # to the caller, who invites each and waits for each
_WORTH_A_SLOW_CORE = 50_000
_OTHERS_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")  # joblib sets both in its workers


@record
class Limits(Record):
    """Each is 0 until it is first needed. `fast_cpus` leaves out efficiency cores and a core's second thread."""

    default: int
    cpus: int
    fast_cpus: int


limits = shared("limits", immortal(Limits()))
_chosen: dict[str, int] = {}  # by set_num_threads and by threadpoolctl


def checked_threads(count: object, name: str) -> int:
    """A thread count from a user, held to the most that the pool has."""
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {count!r}")
    if not 1 <= operator.index(count) < 1 << 62:
        raise ValueError(f"{name} must be at least 1, and within reason, not {count}")
    return min(operator.index(count), MAX_THREADS)


def _forget() -> None:
    limits().default = limits().cpus = 0


if hasattr(os, "register_at_fork"):  # a child often sets its own affinity
    os.register_at_fork(after_in_child=_forget)


def set_num_threads(count: int) -> None:
    """Set the most threads that a call uses when it is not given `threads`.

    >>> before = get_num_threads()
    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(before)
    """
    _chosen["own"] = checked_threads(count, "the number of threads")
    _forget()


def _from_own_variable() -> int | None:
    text = os.environ.get("TILEJIT_NUM_THREADS", "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"TILEJIT_NUM_THREADS must be a whole number of at least 1, not {text!r}")
    return checked_threads(int(text), "TILEJIT_NUM_THREADS") if text else None


def _from_others_variables() -> list[int]:
    """OpenMP's may list a count for each level of nesting. A bad value is for its owner to report."""
    texts = (os.environ.get(name, "").partition(",")[0].strip() for name in _OTHERS_VARIABLES)
    return [int(text) for text in texts if text.isdecimal() and int(text)]


@callback
def get_num_threads() -> int:
    """The most threads that a call uses by default.

    That is the first that is set of `set_num_threads`, `TILEJIT_NUM_THREADS` and threadpoolctl's limit. Otherwise it is
    the least of `OMP_NUM_THREADS`, `NUMBA_NUM_THREADS` and the usable CPUs.

    >>> get_num_threads() >= 1
    True
    """
    count = limits().default or _chosen.get("own") or _from_own_variable() or _chosen.get("threadpoolctl")
    limits().default = count = count or min([hwinfo.usable_cpus(), MAX_THREADS, *_from_others_variables()])
    return count


class _Controller(threadpoolctl.LibController):
    """threadpoolctl finds its pools by their shared libraries. Our code is loaded by llvmlite's, so that stands in."""

    user_api, internal_api = "blas", "tilejit"
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _chosen.pop("threadpoolctl", None)
        limits().default = 0
        if num_threads != get_num_threads():  # otherwise threadpoolctl is undoing its limit
            _chosen["threadpoolctl"], limits().default = min(max(num_threads, 1), MAX_THREADS), 0

    def get_version(self) -> str | None:
        return None


threadpoolctl.register(_Controller)


@callback
def _count_cpus() -> int:
    cpus = [cpu for group in hwinfo.cpu_groups() for cpu in group]
    best = max(cpu.capacity for cpu in cpus)
    fast_cores = len({cpu.core for cpu in cpus if cpu.capacity > 0.8 * best})
    usable = min(hwinfo.usable_cpus(), MAX_THREADS)
    limits().fast_cpus = fast_cores if fast_cores < len(cpus) else usable
    limits().cpus = usable
    return DONE


@native
def is_alone(asked: int) -> bool:
    """Whether a call that asked for so many threads, or for the default with 0, is known to get only one."""
    return (asked or limits().default) == 1


@native
def is_short(asked: int, duration: int) -> bool:
    """Whether work needs no job: it gets one thread, and may keep the GIL."""
    return duration < (WORTH_RELEASING_GIL if is_alone(asked) else WORTH_TWO_THREADS)


@native
def least_duration(threads: int) -> int:
    """With less work than this, the last of so many threads would cost more than it saves."""
    return threads * max(_LEAST_SHARE, (threads - 1) * _COST_OF_A_THREAD)


@native
def threads_for(asked: int, duration: int) -> int:
    """How many threads pay for work of this many nanoseconds; 0 if Python raised. `asked` is 0 for the default."""
    if duration < WORTH_TWO_THREADS or asked == 1 or not c_api.own_thread_state():  # a worker's team has the cores
        return 1
    count = asked or limits().default or get_num_threads()
    if count and not limits().cpus and not _count_cpus():
        return 0
    count = min(count, max(limits().cpus, 1))
    if duration < count * _WORTH_A_SLOW_CORE:
        count = min(count, max(limits().fast_cpus, 2))
    while duration < least_duration(count):
        count -= 1
    return count
