"""Compiling as a critical section, which neither a fork nor Ctrl-C leaves half done.

Numba does not survive a KeyboardInterrupt at just any point: one that arrives while it reads its registries loses the
rest of them for good. So Ctrl-C waits for the next `checkpoint`.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ...hwinfo.collector import collector_paused
from ...hwinfo.once import lock as probing_lock
from .numba_internals import COMPILER_LOCK, LLVM_LOCK

_waiting: list[Callable[[], object]] = []

if hasattr(os, "register_at_fork"):  # a child must not inherit a lock from a thread that it does not have
    for _lock in (LLVM_LOCK, probing_lock, COMPILER_LOCK):  # innermost first, since they are taken in reverse
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def checkpoint() -> None:
    """Answer a Ctrl-C that is waiting."""
    while _waiting and _on_main_thread():
        _waiting.pop()()


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the compiler's lock, and hold back Ctrl-C."""
    handler = signal.getsignal(signal.SIGINT) if _on_main_thread() else None
    if callable(handler):
        signal.signal(signal.SIGINT, lambda *arguments: _waiting.append(partial(handler, *arguments)))
    try:
        with COMPILER_LOCK, collector_paused():  # collecting would take a tenth of the compilers' time
            yield
    finally:
        if callable(handler):
            signal.signal(signal.SIGINT, handler)
            checkpoint()
