"""Carries a Python exception through compiled code, which can raise only what was known when it was compiled.

A failed call sets its exception aside and raises `SetAside`, so nothing is left pending and `except` works as usual.
When Numba comes to make that exception for Python, the real one is raised instead.
"""

import sys
import threading

from ..jit import c_api
from ..jit.callbacks import callback, foreign_exceptions
from ..jit.native import native
from ..jit.primitives import on_stack
from ..jit.records import Record, record
from ..runtime.call import DONE, RAISED, Call
from ..runtime.errors import raise_for

_waiting: dict[int, BaseException] = {}


class SetAside(Exception):
    """Stands for the exception of this thread's last failed call."""

    def __new__(cls) -> "SetAside":
        thread = threading.get_ident()
        if thread in foreign_exceptions:  # Numba is about to drop it
            error = foreign_exceptions[thread]
            print(f"Exception in a prange worker: {type(error).__name__}: {error}", file=sys.stderr)
            raise foreign_exceptions.pop(thread)
        raise _waiting.pop(thread)


def set_aside(error: BaseException) -> None:
    foreign_exceptions.pop(threading.get_ident(), None)
    _waiting[threading.get_ident()] = error


@callback
def _set_object_aside(address: int) -> int:
    set_aside(c_api.object_at(address))
    return DONE


@record
class _Fetched(Record):
    kind: int
    error: int
    traceback: int


@callback
def _expect_to_catch() -> int:
    """`SetAside` then raises this thread's exception without a report, even if Python did not start the thread."""
    if error := foreign_exceptions.get(threading.get_ident()):
        set_aside(error)
    return DONE


@native
def begin_catching() -> int:
    """Take the GIL, so that an exception can be raised for `end_catching`. Gives the state to pass to that."""
    state = c_api.ensure_gil()
    _expect_to_catch()
    return state


@native
def _take_pending() -> int:
    """The pending exception, which the caller then owns, or 0."""
    fetched = on_stack(_Fetched)
    c_api.fetch_error(fetched.address, fetched.address + 8, fetched.address + 16)
    if fetched.kind:
        c_api.normalize_error(fetched.address, fetched.address + 8, fetched.address + 16)
        c_api.decrease_references(fetched.kind)
        c_api.decrease_references(fetched.traceback)
    return fetched.error


@native
def end_catching(state: int) -> int:
    error = _take_pending()
    c_api.undo_ensure_gil(state)
    return error


@native
def set_pending_aside() -> None:
    state = c_api.ensure_gil()
    error = _take_pending()
    if error:
        _set_object_aside(error)
        c_api.decrease_references(error)
    c_api.undo_ensure_gil(state)


@native
def set_failure_aside(status: int, call: Call) -> None:
    """Make the exception for a status, just as a call from Python does, and set it aside."""
    if status != RAISED:
        raise_for(status, call.address)
    set_pending_aside()
