"""Each query's k best neighbours so far, as a heap with the worst on top. Equal keys go by the points' indices.

A short heap is kept wholly in order, worst first: moving its entries costs less than the branches of a binary one.
A heap fills from its end, and is put in order once it is full. Until then its top has NO_KEY and the next free place.
"""

from ..jit.native import native
from ..jit.primitives import call_pointer, view, words_at
from ..threads.jobs import Worker, keep_going
from .memory import MAX_RANKED
from .records import CANDIDATE_BYTES, NEIGHBOUR_BYTES, NO_KEY, QUERY_MASK, Candidate, Heaps, Neighbour

_MOST_IN_ORDER = 160


@native
def _at(heap: int, index: int) -> Neighbour:
    return view(Neighbour, heap + index * NEIGHBOUR_BYTES)


@native
def _is_worse(one: Neighbour, key: int, point: int) -> bool:
    """Without a branch, which would be mispredicted half of the time."""
    return one.key > key - (one.point > point)


@native
def _heap(heaps: Heaps, query: int) -> int:
    return heaps.start + query * heaps.k * NEIGHBOUR_BYTES


@native
def clear(heaps: Heaps, count: int) -> None:
    for query in range(count):
        top = _at(_heap(heaps, query), 0)
        top.key, top.point = NO_KEY, heaps.k - 1


@native
def _sift_down(heap: int, size: int, place: int, key: int, point: int) -> None:
    child = 2 * place + 1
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
def _put_worst_first(heaps: Heaps, heap: int) -> None:
    call_pointer(heaps.rank, heap, heaps.k, heaps.scratch)
    for size in range(2, heaps.k + 1):
        first = _at(heap, heaps.k - size)
        _replace_first(first.address, size, first.key, first.point)


@native
def _arrange(heaps: Heaps, heap: int) -> None:
    if heaps.k <= _MOST_IN_ORDER:
        _put_worst_first(heaps, heap)
        return
    place = heaps.k >> 1
    while place:
        place -= 1
        _sift_down(heap, heaps.k, place, _at(heap, place).key, _at(heap, place).point)


@native
def _offer(heaps: Heaps, query: int, key: int, point: int) -> None:
    heap = _heap(heaps, query)
    top = _at(heap, 0)
    if top.key == NO_KEY:
        free = top.point
        top.point = free - 1
        _at(heap, free).key, _at(heap, free).point = key, point
        if free == 0 and heaps.k > 1:
            _arrange(heaps, heap)
    elif _is_worse(top, key, point):
        if heaps.k <= _MOST_IN_ORDER:
            _replace_first(heap, heaps.k, key, point)
        else:
            _sift_down(heap, heaps.k, 0, key, point)


@native
def offer_all(heaps: Heaps, candidates: int, keys: int, count: int) -> None:
    """Each scored candidate, to its query's heap."""
    for index in range(count):
        candidate = view(Candidate, candidates + index * CANDIDATE_BYTES)
        _offer(heaps, candidate.query & QUERY_MASK, words_at(keys)[index], candidate.point)


@native
def merge(worker: Worker, heaps: Heaps, later: int) -> None:
    """Into the first heap, the one that is so many `later`."""
    other = _heap(heaps, later)
    for index in range(_at(other, 0).point + 1 if _at(other, 0).key == NO_KEY else 0, heaps.k):
        _offer(heaps, 0, _at(other, index).key, _at(other, index).point)
        if index & 4095 == 4095 and not keep_going(worker):
            break


@native
def sort(worker: Worker, heaps: Heaps, query: int) -> None:
    """A full heap in place, best first."""
    heap, size = _heap(heaps, query), heaps.k
    if size <= MAX_RANKED:
        if size > _MOST_IN_ORDER:
            _put_worst_first(heaps, heap)
        for index in range(size >> 1):
            one, other = _at(heap, index), _at(heap, size - 1 - index)
            one.key, one.point, other.key, other.point = other.key, other.point, one.key, one.point
        return
    while size > 1 and (size & 4095 or keep_going(worker)):
        size -= 1
        last = _at(heap, size)
        key, point, last.key, last.point = last.key, last.point, _at(heap, 0).key, _at(heap, 0).point
        _sift_down(heap, size, 0, key, point)
