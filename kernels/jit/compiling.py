"""Compiling as a critical section, which neither a fork nor a signal leaves half done, on a stack that is enough."""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TypeVar

from ...hwinfo.collector import collector_paused
from ...hwinfo.once import lock as probing_lock
from .numba_internals import COMPILER_LOCK, LLVM_LOCK
from .signals import on_main_thread, signals_deferred

T = TypeVar("T")

_STACK_BYTES = 8 << 20  # what LLVM's own tools ask for

if hasattr(os, "register_at_fork"):  # a child must not inherit a lock from a thread that it does not have
    for _lock in (LLVM_LOCK, probing_lock, COMPILER_LOCK):  # innermost first, since they are taken in reverse
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the compiler's lock, and hold back signal handlers."""
    with signals_deferred(), COMPILER_LOCK, collector_paused():  # collecting would take a tenth of the compilers' time
        yield


def on_large_stack(work: Callable[[], T]) -> T:
    """Run LLVM's passes, which overflow a small thread's stack.

    `work` may run on another thread while this one keeps its locks, so it must not call Numba's compiler or import.
    """
    if on_main_thread():
        return work()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="tilejit compiler")
    with probing_lock:  # the size is a setting of the whole process
        programs_size = threading.stack_size(_STACK_BYTES)
        try:
            with suppress(RuntimeError):  # the process is at its limit of threads or memory, or is shutting down
                thread.start()
        finally:
            threading.stack_size(programs_size)
    if thread.ident:
        thread.join()
    else:
        run()
    return outcome.result()


def numba_on_large_stack(work: Callable[[], T]) -> T:
    """The same for Numba's compiler, which needs nearly all of a 64 KiB stack, where a call's record already lies.

    It stays on this thread if that holds a lock that it may need: Numba's own, or that of a module being imported.
    """
    is_importing = any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(sys._getframe()))
    return work() if is_importing or COMPILER_LOCK.is_locked() else on_large_stack(work)
