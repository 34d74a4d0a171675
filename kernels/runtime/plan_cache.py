"""The plan cache, for short calls that repeat, where planning would take longer than the arithmetic.

An entry is a copy of what an operation's planner worked out, and serves only calls with the very same types, shapes and
strides. The table has a fixed size, and a new entry may evict an old one. Readers take no lock: they `find` an entry,
copy what they need, and then ask whether it `is_intact` (a seqlock).
"""

from typing import Annotated

import numpy as np

from ..jit.callbacks import PLAN_TABLES, on_demand
from ..jit.native import native, shared
from ..jit.primitives import (
    address_of,
    atomic_load,
    atomic_replace,
    atomic_store,
    copy_bytes,
    fence,
    finish_reads,
    on_stack,
    shape_hash,
)
from ..jit.records import FIELDS, Record, Ref, immortal, record, size_of
from .call import DONE, OUT, SLOTS, Call, Operand, is_packed
from .overlap import Span, is_in_place, measure

PLAN_BYTES = 1024
_PLACES, _WAYS, _MAX_NDIM = 1024, 4, 4
_MISSES_FOR_AN_EVICTION = 7  # so that too many shapes do not spend their time on evicting each other
_DEPTH_STEP = FIELDS[Operand]["depth_step"].offset  # the other steps follow it


@record
class _Layout(Record):
    """An operand's. It reaches from `low` to `high` bytes past its first element. `steps` begin with the depth's."""

    ndim: int
    low: int
    high: int
    is_in_place: int
    steps: Annotated[list[int], 4]
    shape: Annotated[list[int], _MAX_NDIM]
    strides: Annotated[list[int], _MAX_NDIM]


@record
class Entry(Record):
    """`version` is odd while the entry is being written. `plan` is the operation's own, and so is `mode`:
    whatever the plan rests on beside `Call.config`, the axis and the layouts.
    """

    version: int
    operation: int
    config: int
    axis: int
    mode: int
    plan: Annotated[list[int], PLAN_BYTES // 8]
    layouts: Annotated[list[_Layout], SLOTS]


@record
class Lookup(Record):
    """An entry that was found, and its place and version at that time."""

    place: int
    entry: Ref[Entry]
    version: int


@record
class _Table(Record):
    """`hashes` has that of each entry's call, or 0. An entry lies within `_WAYS` places of where its hash points."""

    hashes: Annotated[list[int], _PLACES + _WAYS]
    misses: int
    entries: Annotated[list[Entry], _PLACES + _WAYS]


_table = shared("plan_cache", immortal(_Table.from_buffer(np.zeros(size_of(_Table), np.uint8).data)))  # untouched pages
PLAN_TABLES.append(_table().hashes)


@native
def _hash(call: Call, sizes: int, mode: int) -> int:
    """Mixed only once, sizes that grow together would land side by side."""
    return shape_hash(shape_hash(sizes, call.config), mode) | 1


@native
def _fits(known: Entry, call: Call, mode: int, bases: list[int]) -> bool:
    """Also that no input reaches into `out`, unless it is `out` as it was before."""
    differences = known.config ^ call.config | known.axis ^ call.axis | known.mode ^ mode
    differences |= known.operation ^ call.operation.address
    out = call.operands[OUT].data
    low, high, index = out + known.layouts[OUT].low, out + known.layouts[OUT].high, 0
    while index < call.count:
        slot = call.slots[index]
        operand, layout = call.operands[slot], known.layouts[slot]
        ndim = layout.ndim
        if operand.ndim != ndim:
            return False
        if low - layout.high < operand.data < high - layout.low and not (layout.is_in_place and operand.data == out):
            return False
        axis = 0
        while axis < ndim:
            differences |= operand.shape[axis] ^ layout.shape[axis] | operand.strides[axis] ^ layout.strides[axis]
            axis += 1
        copy_bytes(operand.address + _DEPTH_STEP, address_of(layout.steps), 32)
        bases[slot] = operand.data
        index += 1
    return differences == 0


@native
def find(lookup: Lookup, call: Call, sizes: int, mode: int, bases: list[int]) -> bool:
    """Look for a call's entry. `sizes` is any word that tells most shapes apart.

    On the way it restores the operands' steps along three axes, and puts their addresses in `bases`, by slot.
    """
    hashed = _hash(call, sizes, mode)
    place = hashed >> 53 & _PLACES - 1
    end = place if call.is_dry_run else place + _WAYS
    while place < end:
        if _table().hashes[place] == hashed:
            known = lookup.entry = _table().entries[place]
            lookup.place, lookup.version = place, atomic_load(known.address)
            if _fits(known, call, mode, bases):
                return True
        place += 1
    return False


@native
def is_intact(lookup: Lookup) -> bool:
    """Whether what has been read of the entry was not being written meanwhile."""
    finish_reads()
    return lookup.entry.version == lookup.version & ~1


@native
def forget(lookup: Lookup) -> None:
    """Free the place of an entry that was found, but has proved out of date."""
    _table().hashes[lookup.place] = 0


@native
def _place_for(hashed: int) -> int:
    """A free place, or now and then one to evict, or else -1."""
    table, first = _table(), hashed >> 53 & _PLACES - 1
    for way in range(_WAYS):
        if table.hashes[first + way] == 0:
            return first + way
    table.misses += 1
    return first + (table.misses & _WAYS - 1) if table.misses % _MISSES_FOR_AN_EVICTION == 0 else -1


@on_demand
def remember(call: Call, sizes: int, mode: int, plan: int, size: int) -> int:
    """After a miss, keep the `size` bytes at `plan`. No operand may have been copied. Returns a status."""
    span, hashed = on_stack(Span), _hash(call, sizes, mode)
    for index in range(call.count):
        if call.operands[call.slots[index]].ndim > _MAX_NDIM:
            return DONE
    place = _place_for(hashed)
    known = _table().entries[max(place, 0)]
    version = known.version & ~1
    if place < 0 or not atomic_replace(known.address, version, version + 1):
        return DONE
    fence()  # on Arm, the writes below could otherwise be seen before the odd version
    known.operation, known.config, known.axis, known.mode = call.operation.address, call.config, call.axis, mode
    copy_bytes(address_of(known.plan), plan, size)
    for index in range(call.count):
        slot = call.slots[index]
        operand, layout = call.operands[slot], known.layouts[slot]
        span.low = span.high = operand.data
        if not is_packed(call, operand):  # whose memory is its own
            measure(span, operand, 0)
        layout.ndim, layout.low, layout.high = operand.ndim, span.low - operand.data, span.high - operand.data
        layout.is_in_place = slot == OUT or is_in_place(call, slot)
        copy_bytes(address_of(layout.steps), operand.address + _DEPTH_STEP, 32)
        for axis in range(operand.ndim):
            layout.shape[axis], layout.strides[axis] = operand.shape[axis], operand.strides[axis]
    _table().hashes[place] = hashed
    atomic_store(known.address, version + 2)
    return DONE
