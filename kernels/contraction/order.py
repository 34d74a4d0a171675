"""The order in which three or more operands meet. opt_einsum finds it, and a table of fixed size remembers it.

It is found for rounded lengths, so that one search serves similar shapes, and never depends on which came first.
"""

from functools import reduce
from typing import Annotated

from ..jit.callbacks import DONE, callback
from ..jit.native import native, shared
from ..jit.primitives import shape_hash, view
from ..jit.records import Record, immortal, record
from ..matmul.planning.problem_key import largest_in_class, size_class
from ..runtime.call import SLOTS
from .subscripts import LABELS

_PLACES, _WAYS, _MERGES_IN_A_WORD = 4096, 4, 7


@record
class Order(Record):
    """For `count` operands, with their `labels` by slot and each label's class of length.

    The two words of `merges` have a byte for each product: the slots of its terms, of which the first gets the result.
    """

    merges: Annotated[list[int], 2]
    count: int
    labels: Annotated[list[int], SLOTS]
    ndim: int
    classes: Annotated[list[int], LABELS]


@record
class _Entry(Record):
    """`check` is a hash of the key and the merges, so a reader needs no lock to tell an entry that is half written."""

    check: int
    merges: Annotated[list[int], 2]


@record
class _Table(Record):
    turn: int
    entries: Annotated[list[_Entry], _PLACES + _WAYS]


_table = shared("orders", immortal(_Table()))


def pairs_for(terms: list[set[int]], result: set[int], lengths: dict[int, int]) -> list[tuple[int, int]]:
    """For each product, the places in `terms` of its factors. Its result takes the place of the first."""
    from opt_einsum.paths import auto  # only now, since most programs never need it

    places, pairs = list(range(len(terms))), []

    def merge(first: int, second: int) -> int:
        pairs.append((first, second))
        return first

    for chosen in auto(list(map(frozenset, terms)), frozenset(result), lengths):
        places.append(reduce(merge, sorted(places.pop(at) for at in sorted(chosen, reverse=True))))
    return pairs


@native
def _check(key: int, low: int, high: int) -> int:
    return shape_hash(shape_hash(shape_hash(key, 0), low), high) | 1


@native
def _first_place(key: int) -> int:
    return key >> 8 & _PLACES - 1


@callback
def _search(address: int) -> int:
    order = view(Order, address)
    result, *terms = (
        {at for at in range(order.ndim) if labels >> at & 1} for labels in order.labels[: order.count + 1]
    )
    lengths = {label: max(largest_in_class(order.classes[label]), 1) for label in range(order.ndim)}
    order.merges[0] = order.merges[1] = 0
    for index, (first, second) in enumerate(pairs_for(terms, result, lengths)):
        word, byte = divmod(index, _MERGES_IN_A_WORD)
        order.merges[word] |= (first + 1 | second + 1 << 4) << 8 * byte
    return DONE


@native
def merge_at(order: Order, index: int) -> int:
    word = index >= _MERGES_IN_A_WORD
    return order.merges[word] >> 8 * (index - word * _MERGES_IN_A_WORD) & 255


@native
def find_order(order: Order, extents: list[int]) -> int:
    """Fill in the merges, from the count, the labels and `ndim`. Returns a status."""
    key, table = 0, _table()
    for slot in range(order.count + 1):
        key = shape_hash(shape_hash(key, slot), order.labels[slot])
    for label in range(order.ndim):
        order.classes[label] = size_class(extents[label])
        key = shape_hash(key, order.classes[label])
    key = key << 4 | order.count  # any order for as many operands gives the right result
    for way in range(_WAYS):
        entry = table.entries[_first_place(key) + way]
        order.merges[0], order.merges[1] = entry.merges[0], entry.merges[1]
        if entry.check == _check(key, order.merges[0], order.merges[1]):
            return DONE
    status = _search(order.address)
    if status == DONE:
        table.turn += 1
        entry = table.entries[_first_place(key) + (table.turn & _WAYS - 1)]
        for way in range(_WAYS):
            if table.entries[_first_place(key) + way].check == 0:
                entry = table.entries[_first_place(key) + way]
        entry.merges[0], entry.merges[1] = order.merges[0], order.merges[1]
        entry.check = _check(key, order.merges[0], order.merges[1])
    return status
