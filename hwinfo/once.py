"""Probes that run once a process, however many threads ask, and that a fork never catches halfway."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

lock = threading.RLock()  # probes call each other
if sys.platform != "win32":
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def once(probe: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, which would let two threads that arrive together both run the probe."""
    answers: list[T] = []

    @functools.wraps(probe)
    def ask() -> T:
        if not answers:
            with lock:
                if not answers:
                    answers.append(probe())
        return answers[0]

    return ask
