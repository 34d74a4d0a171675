"""The plan cache, for short products of hot shapes, where planning would take longer than the arithmetic.

An entry is a copy of what the planner worked out, and serves only calls with the very same types, shapes and strides.
The table has a fixed size, and a new entry may evict an old one. Readers take no lock: they copy what they need, and
then check that the entry's version has not changed (a seqlock).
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
)
from ..jit.records import FIELDS, Record, immortal, record, size_of
from ..runtime.call import DONE, OUT, Call, Operand
from ..runtime.overlap import Span, measure
from .forms.contract import Block
from .macrokernel import run_one_block
from .planning.heat import shape_hash
from .planning.plan import Plan
from .slots import LEFT, PRODUCT_SLOTS, RIGHT

CACHE_MISS = -1
_PLACES, _WAYS, _MAX_NDIM = 1024, 4, 4
_MISSES_FOR_AN_EVICTION = 7  # so that too many shapes do not spend their time on evicting each other

# The parts of the records that `run_one_block` reads.
_DEPTH_STEP = FIELDS[Operand]["depth_step"].offset  # the other steps follow it
_PLAN_START = FIELDS[Plan]["params"].offset
_PLAN_BYTES, _BLOCK_BYTES = FIELDS[Plan]["is_one_block"].offset - _PLAN_START, FIELDS[Block]["bases"].offset


@record
class _Layout(Record):
    """An operand's. It reaches from `low` to `high` bytes past its first element. `steps` begin with the depth's."""

    ndim: int
    low: int
    high: int
    steps: Annotated[list[int], 4]
    shape: Annotated[list[int], _MAX_NDIM]
    strides: Annotated[list[int], _MAX_NDIM]


@record
class _Entry(Record):
    """`version` is odd while the entry is being written."""

    version: int
    config: int
    axis: int
    has_one_source: int
    plan: Annotated[list[int], _PLAN_BYTES // 8]
    block: Annotated[list[int], _BLOCK_BYTES // 8]
    layouts: Annotated[list[_Layout], PRODUCT_SLOTS]


@record
class _Table(Record):
    """`hashes` has that of each entry's call, or 0. An entry lies within `_WAYS` places of where its hash points."""

    hashes: Annotated[list[int], _PLACES + _WAYS]
    misses: int
    entries: Annotated[list[_Entry], _PLACES + _WAYS]


_table = shared("plan_cache", immortal(_Table.from_buffer(np.zeros(size_of(_Table), np.uint8).data)))  # untouched pages
PLAN_TABLES.append(_table().hashes)


@native
def _hash(call: Call) -> int:
    a, b = call.operands[LEFT], call.operands[RIGHT]
    sizes = a.shape[0] + (b.shape[b.ndim - 1] << 12) + (call.depth << 24) + (a.strides[0] << 33) + (b.strides[0] << 45)
    return shape_hash(shape_hash(sizes, call.config), 0) | 1  # mixed once, sizes that grow together land side by side


@native
def _has_one_source(call: Call) -> int:
    """As in `a @ a.T`, which is planned apart, so that its sums may run in another order."""
    return call.operands[LEFT].data == call.operands[RIGHT].data


@native
def _fits(known: _Entry, call: Call, block: Block) -> bool:
    """Also that no input reaches into `out`. Fills in the operands' steps and the block's addresses on the way."""
    differences = known.config ^ call.config | known.axis ^ call.axis | known.has_one_source ^ _has_one_source(call)
    low, high = call.operands[OUT].data + known.layouts[OUT].low, call.operands[OUT].data + known.layouts[OUT].high
    index = 0
    while index < call.count:
        slot = call.slots[index]
        operand, layout = call.operands[slot], known.layouts[slot]
        ndim = layout.ndim
        if operand.ndim != ndim or (slot != OUT and low - layout.high < operand.data < high - layout.low):
            return False
        axis = 0
        while axis < ndim:
            differences |= operand.shape[axis] ^ layout.shape[axis] | operand.strides[axis] ^ layout.strides[axis]
            axis += 1
        copy_bytes(operand.address + _DEPTH_STEP, address_of(layout.steps), 32)
        block.bases[slot] = operand.data
        index += 1
    return differences == 0


@native
def run_cached_plan(call: Call) -> int:
    """Gives the call's status, or CACHE_MISS if it has to be planned."""
    hashed, plan, block = _hash(call), on_stack(Plan), on_stack(Block)
    place = hashed >> 53 & _PLACES - 1
    end = place if call.is_dry_run else place + _WAYS
    while place < end:
        known = _table().entries[place]
        if _table().hashes[place] == hashed:
            version = atomic_load(known.address)
            if _fits(known, call, block):
                copy_bytes(plan.address + _PLAN_START, address_of(known.plan), _PLAN_BYTES)
                copy_bytes(block.address, address_of(known.block), _BLOCK_BYTES)
                finish_reads()
                if known.version == version & ~1:
                    plan.call = block.call = call
                    call.extents[1], block.left, block.right = (
                        plan.rows,
                        block.bases[plan.left],
                        block.bases[plan.right],
                    )
                    return run_one_block(plan, block)
        place += 1
    return CACHE_MISS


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
def remember(plan: Plan, block: Block) -> int:
    """Cache a plan that is one block, and rests on nothing but types, shapes and strides."""
    call, span = plan.call, on_stack(Span)
    for index in range(call.count):
        if call.operands[call.slots[index]].ndim > _MAX_NDIM:
            return DONE
    place = _place_for(_hash(call))
    known = _table().entries[max(place, 0)]
    version = known.version & ~1
    if place < 0 or not atomic_replace(known.address, version, version + 1):
        return DONE
    fence()  # on Arm, the writes below could otherwise be seen before the odd version
    known.config, known.axis, known.has_one_source = call.config, call.axis, _has_one_source(call)
    copy_bytes(address_of(known.plan), plan.address + _PLAN_START, _PLAN_BYTES)
    copy_bytes(address_of(known.block), block.address, _BLOCK_BYTES)
    for index in range(call.count):
        slot = call.slots[index]
        operand, layout = call.operands[slot], known.layouts[slot]
        measure(span, operand, 0)
        layout.ndim, layout.low, layout.high = operand.ndim, span.low - operand.data, span.high - operand.data
        if slot == RIGHT and call.packed:  # its memory is its own
            layout.low = layout.high = 0
        copy_bytes(address_of(layout.steps), operand.address + _DEPTH_STEP, 32)
        for axis in range(operand.ndim):
            layout.shape[axis], layout.strides[axis] = operand.shape[axis], operand.strides[axis]
    _table().hashes[place] = _hash(call)
    atomic_store(known.address, version + 2)
    return DONE
