"""Lets an idle helper fetch the weights that it will probably read next.

A model's layers come in the same order for every token, and while the caller is between two calls, memory is idle. So
each helper remembers which weights followed which, and fetches their start meanwhile. A wrong guess costs only traffic.
"""

from typing import Annotated

import numpy as np

from ..jit.native import native, shared
from ..jit.primitives import atomic_load, prefetch, shape_hash
from ..jit.records import CACHE_LINE, Record, immortal, record, size_of
from .jobs import Worker
from .limits import MAX_THREADS

_PLACES, _BURST = 8192, 512
_MOST_BYTES = 256 << 10  # well within L2
_SIZE_BITS = 10  # of a span, which is one word: its address, and below that its length in bursts


@record
class Forecast(Record):
    """A helper's. It last read the span `last`, and has yet to fetch from `next` to `end`."""

    last: int
    next: int
    end: int


@record
class _Followers(Record):
    """For each helper, the span that came after each, by the earlier one's hash."""

    spans: Annotated[list[int], MAX_THREADS * _PLACES]


_followers = shared("followers", immortal(_Followers.from_buffer(np.zeros(size_of(_Followers), np.uint8).data)))


@native
def _place(worker: Worker, span: int) -> int:
    return worker.member * _PLACES + (shape_hash(span, 0) >> 40 & _PLACES - 1)


@native
def note_reading(worker: Worker, start: int, size: int) -> None:
    """For a task that is about to read packed weights. Only its first such span counts."""
    if worker.first_span == 0:
        worker.first_span = (start & -1 << _SIZE_BITS) + min(size, _MOST_BYTES) // _BURST
        prefetch(_followers().address + 8 * _place(worker, worker.first_span))


@native
def expects_other_weights(forecast: Forecast, worker: Worker) -> bool:
    """Before the helper leaves a job. A layer that is called again and again needs no fetching."""
    return worker.first_span != forecast.last if worker.first_span else forecast.next < forecast.end


@native
def look_ahead(forecast: Forecast, worker: Worker) -> None:
    """After a job for which it `expects_other_weights`."""
    if worker.first_span:
        _followers().spans[_place(worker, forecast.last)] = worker.first_span
        forecast.last, span = worker.first_span, _followers().spans[_place(worker, worker.first_span)]
        forecast.next = span & -1 << _SIZE_BITS
        forecast.end = forecast.next + (span - forecast.next) * _BURST


@native
def fetch_while_zero(forecast: Forecast, word: int) -> None:
    """`word` is the address of the helper's state, which is zero while it is idle."""
    while forecast.next < forecast.end and atomic_load(word) == 0:
        for line in range(_BURST // CACHE_LINE):
            prefetch(forecast.next + line * CACHE_LINE)
        forecast.next += _BURST
