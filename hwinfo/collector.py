"""Puts off garbage collection, for work that makes very many objects and little garbage.

It raises the youngest generation's threshold and leaves `gc.enable` and `gc.disable` to the program. Only a caller that
found a lower threshold puts one back, so callers may overlap in any order without a lock or a count, either of which a
fork or a signal handler could catch half updated.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_RAISED = 100_003  # not a round number, to tell it from a threshold that the program chose
_usual = _RAISED


def _restore() -> None:
    if gc.get_threshold()[0] == _RAISED:
        gc.set_threshold(_usual)


if hasattr(os, "register_at_fork"):  # the child lacks the thread that would restore it
    os.register_at_fork(after_in_child=_restore)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect only after about 100,000 new objects, until the block ends."""
    global _usual
    found = gc.get_threshold()[0]
    if not 0 < found < _RAISED:  # 0 means never
        yield
        return
    _usual = found
    try:
        gc.set_threshold(_RAISED)
        yield
    finally:
        _restore()
