"""Shares out NumPy work, which releases the GIL, among Python threads. The pool runs only compiled code."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import TypeVar

import numpy as np

from .limits import get_num_threads

T = TypeVar("T")
_MOST_THREADS = 8  # more would only wait for the GIL, and each holds temporaries


def for_each(work: Callable[[T], None], items: Sequence[T]) -> None:
    """Call `work` on all items, in any order. The first exception stops the rest, and is raised here.

    An executor would refuse work from a thread that outlives the main one. Here the caller then does it all.
    """
    tickets, errors, float_errors = count(), list[BaseException](), np.geterr()

    def serve() -> None:
        try:
            with np.errstate(**float_errors):
                while not errors and (index := next(tickets)) < len(items):
                    work(items[index])
        except BaseException as error:
            errors.append(error)

    helpers = []
    with suppress(RuntimeError):  # no thread can be started
        for _ in range(min(get_num_threads(), _MOST_THREADS, len(items)) - 1 if len(items) > 1 else 0):
            helper = threading.Thread(target=serve)
            helper.start()
            helpers.append(helper)
    serve()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
