"""What a short product of a hot shape leaves in the plan cache, and how a later call runs from it."""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import address_of, copy_bytes, on_stack, view
from ..jit.records import FIELDS, Record, record, size_of
from ..runtime import plan_cache
from ..runtime.call import Call
from ..runtime.plan_cache import Lookup
from ..threads.limits import is_alone
from .forms.contract import Block
from .macrokernel import run_one_block
from .planning.plan import Plan
from .planning.ranges import Scans, find_the_same
from .slots import LEFT, RIGHT

CACHE_MISS = -1

# The parts of the records that `run_one_block` reads.
_PLAN_START = FIELDS[Plan]["params"].offset
_PLAN_BYTES, _BLOCK_BYTES = FIELDS[Plan]["is_one_block"].offset - _PLAN_START, FIELDS[Block]["bases"].offset


@record
class _Kept(Record):
    plan: Annotated[list[int], _PLAN_BYTES // 8]
    block: Annotated[list[int], _BLOCK_BYTES // 8]
    scans: Scans


_KEPT_BYTES, _SCANS_BYTES = size_of(_Kept), size_of(Scans)
assert _KEPT_BYTES <= plan_cache.PLAN_BYTES


@native
def _sizes(call: Call) -> int:
    a, b = call.operands[LEFT], call.operands[RIGHT]
    return a.shape[0] + (b.shape[b.ndim - 1] << 12) + (call.depth << 24) + (a.strides[0] << 33) + (b.strides[0] << 45)


@native
def _mode(call: Call) -> int:
    """A product such as `a @ a.T` is planned apart, so that its sums may run in another order."""
    return (call.operands[LEFT].data == call.operands[RIGHT].data) | is_alone(call.threads) << 1


@native
def run_cached_plan(call: Call) -> int:
    """Gives the call's status, or CACHE_MISS if it has to be planned."""
    lookup, plan, block = on_stack(Lookup), on_stack(Plan), on_stack(Block)
    if not plan_cache.find(lookup, call, _sizes(call), _mode(call), block.bases):
        return CACHE_MISS
    kept = view(_Kept, address_of(lookup.entry.plan))
    copy_bytes(plan.address + _PLAN_START, address_of(kept.plan), _PLAN_BYTES)
    copy_bytes(block.address, address_of(kept.block), _BLOCK_BYTES)
    is_scanned = kept.scans.count
    if is_scanned:
        copy_bytes(plan.scans.address, kept.scans.address, _SCANS_BYTES)
    if not plan_cache.is_intact(lookup):
        return CACHE_MISS
    if is_scanned and not find_the_same(call, plan.scans):
        plan_cache.forget(lookup)
        return CACHE_MISS
    plan.call = block.call = call
    call.extents[1], block.left, block.right = plan.rows, block.bases[plan.left], block.bases[plan.right]
    return run_one_block(plan, block)


@native
def remember(plan: Plan, block: Block) -> int:
    """Cache a plan that is one block. Returns a status."""
    kept = on_stack(_Kept)
    copy_bytes(address_of(kept.plan), plan.address + _PLAN_START, _PLAN_BYTES)
    copy_bytes(address_of(kept.block), block.address, _BLOCK_BYTES)
    copy_bytes(kept.scans.address, plan.scans.address, _SCANS_BYTES)
    return plan_cache.remember(plan.call, _sizes(plan.call), _mode(plan.call), kept.address, _KEPT_BYTES)
