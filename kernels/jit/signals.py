"""Defers Python's signal handlers while we compile.

Numba does not survive an exception at just any point: one that arrives while it reads its registries loses the rest of
them for good. Any handler may raise, as Ctrl-C's and a timeout's do, so all of them wait for the next `checkpoint`.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it, at ten times the cost
import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any

_SIGNALS = sorted(_signal.valid_signals())
_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *_: 0
_SIGACTION_BYTES = 512  # more than any system's `struct sigaction`


class _State(threading.local):
    """While this thread defers, `arrived` has a handler and a frame for each signal that waits."""

    arrived: dict[int, tuple[Callable[..., Any], Any]] | None = None


_state = _State()


@dataclass(frozen=True)
class _Deferring:
    """Stands in for a handler. It passes signals straight on outside `signals_deferred`, so a stray one is harmless."""

    handler: Callable[..., Any]

    def __call__(self, number: int, frame: Any) -> None:
        if _state.arrived is None:
            self.handler(number, frame)
        else:
            _state.arrived[number] = self.handler, frame


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _replace_handler(number: int, handler: Callable[..., Any]) -> None:
    """Only on Python's side. `signal.signal` alone would undo `siginterrupt`, and drop a handler installed from C."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


def _python_handlers() -> Iterator[tuple[int, Callable[..., Any]]]:
    handlers = list(map(_signal.getsignal, _SIGNALS))
    return compress(zip(_SIGNALS, handlers, strict=True), map(callable, handlers))


def _start_deferring() -> None:
    for number, handler in _python_handlers():
        if not isinstance(handler, _Deferring):
            _replace_handler(number, _Deferring(handler))
    _state.arrived = {}


def _stop_deferring() -> None:
    with ExitStack() as waiting:  # runs them all, whichever of them raise
        arrived, _state.arrived = _state.arrived or {}, None
        for number, (handler, frame) in reversed(arrived.items()):
            waiting.callback(handler, number, frame)
        for number, stand_in in _python_handlers():
            if isinstance(stand_in, _Deferring):
                _replace_handler(number, stand_in.handler)


def checkpoint() -> None:
    """Run the handlers that are waiting. Call it only where an exception does no harm."""
    if _state.arrived:
        try:
            _stop_deferring()  # a handler may install another, or compile
        finally:
            _start_deferring()


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Hold back signal handlers until a `checkpoint` or the end of the outermost such block. Also a decorator."""
    if _state.arrived is not None or not on_main_thread():  # handlers run only on the main thread
        yield
        return
    try:
        _start_deferring()
        yield
    finally:
        _stop_deferring()
