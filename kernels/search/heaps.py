"""Each query's k best neighbours so far, as a heap with the worst on top. Equal keys go by the points' indices.

A short heap is kept wholly in order, worst first: moving its entries costs less than the branches of a binary one.
"""

from ..jit.native import native
from ..jit.primitives import view, words_at
from ..threads.jobs import Worker, keep_going
from .records import CANDIDATE_BYTES, NEIGHBOUR_BYTES, NO_KEY, QUERY_MASK, Candidate, Neighbour

_MOST_IN_ORDER = 160


@native
def _at(heap: int, index: int) -> Neighbour:
    return view(Neighbour, heap + index * NEIGHBOUR_BYTES)


@native
def _is_worse(one: Neighbour, key: int, point: int) -> bool:
    """Without a branch, which would be mispredicted half of the time."""
    return one.key > key - (one.point > point)


@native
def clear(heaps: int, count: int) -> None:
    """Fill `count` places with neighbours that any other beats."""
    for index in range(count):
        _at(heaps, index).key = _at(heaps, index).point = NO_KEY


@native
def _replace_top(heap: int, size: int, key: int, point: int) -> None:
    place, child = 0, 1
    while child < size:
        left = _at(heap, child)
        child += _is_worse(_at(heap, min(child + 1, size - 1)), left.key, left.point)
        worse = _at(heap, child)
        if not _is_worse(worse, key, point):
            break
        _at(heap, place).key, _at(heap, place).point = worse.key, worse.point
        place, child = child, 2 * child + 1
    _at(heap, place).key, _at(heap, place).point = key, point


@native
def _replace_first(heap: int, size: int, key: int, point: int) -> None:
    place, last = view(Neighbour, heap), heap + (size - 1) * NEIGHBOUR_BYTES
    while place.address < last and _is_worse(_at(place.address, 1), key, point):
        following = _at(place.address, 1)
        place.key, place.point, place = following.key, following.point, following
    place.key, place.point = key, point


@native
def offer(heap: int, k: int, key: int, point: int) -> None:
    if not _is_worse(_at(heap, 0), key, point):
        return
    if k <= _MOST_IN_ORDER:
        _replace_first(heap, k, key, point)
    else:
        _replace_top(heap, k, key, point)


@native
def offer_all(heaps: int, k: int, candidates: int, keys: int, count: int) -> None:
    """Each scored candidate, to its query's heap."""
    for index in range(count):
        candidate = view(Candidate, candidates + index * CANDIDATE_BYTES)
        offer(heaps + (candidate.query & QUERY_MASK) * k * NEIGHBOUR_BYTES, k, words_at(keys)[index], candidate.point)


@native
def merge(worker: Worker, heap: int, other: int, k: int) -> None:
    for index in range(k):
        offer(heap, k, _at(other, index).key, _at(other, index).point)
        if index & 4095 == 4095 and not keep_going(worker):
            break


@native
def sort(worker: Worker, heap: int, size: int) -> None:
    """In place, best first."""
    if size <= _MOST_IN_ORDER:
        for index in range(size >> 1):
            one, other = _at(heap, index), _at(heap, size - 1 - index)
            one.key, one.point, other.key, other.point = other.key, other.point, one.key, one.point
        return
    while size > 1 and (size & 4095 or keep_going(worker)):
        size -= 1
        last = _at(heap, size)
        key, point, last.key, last.point = last.key, last.point, _at(heap, 0).key, _at(heap, 0).point
        _replace_top(heap, size, key, point)
