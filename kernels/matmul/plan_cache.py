"""The plan cache, for short products, where planning would take longer than the arithmetic.

An entry is a copy of what the planner worked out, and serves only calls with the very same types, shapes and strides.
It is never changed or freed, so readers take no lock. Only `invalidate_plans` empties a place in the table, so memory
is bounded.
"""

from typing import Annotated

from ..activation.functions import BUILTINS
from ..jit import c_api
from ..jit.callbacks import PLAN_TABLES, on_demand
from ..jit.native import native, shared
from ..jit.primitives import atomic_load, atomic_replace, copy_bytes, on_stack, view
from ..jit.records import FIELDS, Record, immortal, record, size_of
from ..runtime.call import ACTIVATION_SHIFT, DONE, OUT, Call, Operand
from ..runtime.overlap import Span, measure
from .forms.contract import Block
from .macrokernel import run_one_block
from .planning.kernel_params import Types
from .planning.plan import Plan
from .slots import LEFT, LEFT_ZERO, PRODUCT_SLOTS, RIGHT

CACHE_MISS = -1
_PLACES, _TRIES, _MAX_NDIM = 1024, 4, 4
_MIXER = 0x2545F4914F6CDD1D  # once is not enough: sizes that grow together land side by side
_LAST_BUILTIN = len(BUILTINS)


@record
class _Layout(Record):
    """An operand's. It reaches from `low` to `high` bytes past its first element."""

    slot: int
    ndim: int
    low: int
    high: int
    shape: Annotated[list[int], _MAX_NDIM]
    strides: Annotated[list[int], _MAX_NDIM]


@record
class _CachedPlan(Record):
    """`layouts` starts with that of `out`. `call` is cut off after the last operand in use."""

    layouts: Annotated[list[_Layout], PRODUCT_SLOTS]
    plan: Plan
    block: Block
    call: Call


@record
class _Table(Record):
    places: Annotated[list[int], _PLACES + _TRIES]


_table = shared("plan_cache", immortal(_Table()))
PLAN_TABLES.append(_table().places)
_PLAN_BYTES, _OPERAND_BYTES = size_of(Plan), size_of(Operand)
_BLOCK_HEAD_BYTES = FIELDS[Block]["bases"].offset
_CALL_START, _CALL_HEAD_BYTES = FIELDS[_CachedPlan]["call"].offset, FIELDS[Call]["operands"].offset


@native
def _first_place(call: Call) -> int:
    """An entry lies in the first of `_TRIES` neighbouring places that was free."""
    a, b = call.operands[LEFT], call.operands[RIGHT]
    sizes = a.shape[0] + (b.shape[b.ndim - 1] << 12) + (call.depth << 24) + (a.strides[0] << 33) + (b.strides[0] << 45)
    mixed = (sizes + call.config) * _MIXER
    return _table().address + 8 * ((mixed ^ mixed >> 32) * _MIXER >> 54 & _PLACES - 1)


@native
def _has_one_source(call: Call) -> bool:
    """As in `a @ a.T`, which is planned apart, so that its sums may run in another order."""
    return call.operands[LEFT].data == call.operands[RIGHT].data


@native
def _fits(known: _CachedPlan, call: Call, block: Block) -> bool:
    """Also that no input reaches into `out`. Fills in the block's addresses on the way."""
    if known.call.config != call.config or known.call.axis != call.axis or call.is_dry_run:
        return False
    if _has_one_source(known.call) != _has_one_source(call):
        return False
    low, high = call.operands[OUT].data + known.layouts[0].low, call.operands[OUT].data + known.layouts[0].high
    index = differences = 0
    while index < call.count:
        layout = known.layouts[index]
        operand = call.operands[layout.slot]
        if operand.ndim != layout.ndim or (index > 0 and low - layout.high < operand.data < high - layout.low):
            return False
        axis = 0
        while axis < layout.ndim:
            differences |= operand.shape[axis] ^ layout.shape[axis] | operand.strides[axis] ^ layout.strides[axis]
            axis += 1
        block.bases[layout.slot] = operand.data
        index += 1
    return differences == 0


@native
def run_cached_plan(call: Call) -> int:
    """Gives the call's status, or CACHE_MISS if it has to take the full path."""
    place, block = _first_place(call), on_stack(Block)
    end = place + 8 * _TRIES
    while place < end:
        address = atomic_load(place)
        if address == 0:
            break
        known = view(_CachedPlan, address)
        if _fits(known, call, block):
            copy_bytes(block.address, known.block.address, _BLOCK_HEAD_BYTES)
            block.left, block.right = block.bases[known.plan.left], block.bases[known.plan.right]
            return run_one_block(known.plan, block)
        place += 8
    return CACHE_MISS


@on_demand
def _store(plan: Plan, block: Block) -> int:
    call, last = plan.call, 0
    for index in range(call.count):
        last = max(last, call.slots[index])
        if call.operands[call.slots[index]].ndim > _MAX_NDIM:
            return DONE
    call_bytes = _CALL_HEAD_BYTES + (last + 1) * _OPERAND_BYTES
    address = c_api.allocate(_CALL_START + call_bytes)
    if address == 0:
        return DONE
    known, span, others = view(_CachedPlan, address), on_stack(Span), 0
    copy_bytes(known.plan.address, plan.address, _PLAN_BYTES)
    copy_bytes(known.block.address, block.address, _BLOCK_HEAD_BYTES)
    copy_bytes(known.call.address, call.address, call_bytes)
    known.plan.call = known.block.call = known.call
    for index in range(call.count):
        slot = call.slots[index]
        others += slot != OUT
        operand, layout = call.operands[slot], known.layouts[0 if slot == OUT else others]
        measure(span, operand, 0)
        layout.slot, layout.ndim = slot, operand.ndim
        layout.low, layout.high = span.low - operand.data, span.high - operand.data
        if slot == RIGHT and call.packed:  # its memory is its own
            layout.low = layout.high = 0
        for axis in range(operand.ndim):
            layout.shape[axis], layout.strides[axis] = operand.shape[axis], operand.strides[axis]
    for attempt in range(_TRIES):
        if atomic_replace(_first_place(call) + 8 * attempt, 0, address):
            return DONE
    c_api.free(address)
    return DONE


@native
def remember(plan: Plan, block: Block) -> int:
    """Cache a plan, unless the plan rests on the operands' values or addresses. Returns a status."""
    call = plan.call
    place, is_full = _first_place(call), True
    for attempt in range(_TRIES):
        is_full &= atomic_load(place + 8 * attempt) != 0
    if is_full or call.is_part or call.copies or plan.magnitudes[0] or view(Types, call.config).scanned >> LEFT_ZERO:
        return DONE
    # A user's activation reports a failure in the call itself, which an entry shares among threads.
    return DONE if call.options >> ACTIVATION_SHIFT > _LAST_BUILTIN else _store(plan, block)
