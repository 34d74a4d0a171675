"""Cuts a call into units of work, and lays out their working memory.

The order of the sums follows from the strips, the blocks and the parts. So those depend on the shapes alone.
"""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import bit_length, ceil_div, even_block, quotient, round_up, view
from ..jit.records import CacheAligned, Ref, record
from ..matmul.packing.source import ADJACENT_DEPTHS, ADJACENT_LINES, STRIDED
from ..runtime.broadcasting import count_from, extent_of
from ..runtime.call import DONE, OUT, RAISED, Call, Operand, has
from ..threads.arenas import ARENA_BYTES
from ..threads.jobs import SHARE_WORTH_A_CLAIM, Job
from ..threads.limits import threads_for
from .kernel_set import MANY_ROWS, Kernels, kernels_for
from .slots import CAUSAL, KEYS, MASK, QUERIES, VALUES
from .strip import FACTOR_BYTES, MAX_BLOCK, STRIP_ROWS, SUMS

SHARED_START = 14 << 20  # in the caller's arena, after all that one thread can need: the states of strips in parts
_BLOCK = 128  # keys, for many rows. From half to twice as many are as fast
_BLOCK_MULTIPLE = 8
_SPARE_LINES = 16  # a packer stores whole squares
_FEW_STRIPS, _LEAST_PART = 16, 256
_DEEPEST_UNROLLED = 256
_CACHED_BYTES = 1 << 19  # a call up to this size is likely to be in L2 already
_BYTES_AHEAD = 8192  # of keys and values, for a few rows
_MOST_FETCHED = 512  # bytes of a query or a result
_HUGE = 1 << 24  # keeps a product of counts from overflowing


@record
class Plan(CacheAligned):
    """A `group` of heads shares its keys, and has `rows`, ordered by query and then by head, in `strips`.

    The job's units run over the `parts` of the keys fastest, then a group's strips, and lastly the groups. Only a
    call with few strips has several parts; `finished` counts each strip's. The fields that end in `_at` are offsets in
    a thread's arena. Prefetching runs `keys_ahead`, and takes `fetched` bytes of each query and result.
    """

    job: Job
    call: Ref[Call]
    kernels: Ref[Kernels]
    keys: int
    key_heads: int
    group: int
    rows: int
    strips: int
    block_keys: int
    parts: int
    part_keys: int
    depth_stride: int
    sums_stride: int
    state_bytes: int
    state_at: int
    scores_at: int
    mask_at: int
    queries_at: int
    block_at: int
    keys_ahead: int
    fetched: int
    has_row_masks: int
    stores_results: int
    padding: Annotated[list[int], 16]  # threads write what follows, and only read the rest
    finished: Annotated[list[int], _FEW_STRIPS]


@native
def _layouts(call: Call, keys: int) -> int:
    layouts = 0
    for slot in range(MASK + 1 if has(call, MASK) else MASK):
        operand = call.operands[slot]
        length = call.depth if QUERIES <= slot <= KEYS else keys if slot == MASK else call.extents[0]
        order = ADJACENT_LINES if operand.steps[1] == operand.size and KEYS <= slot <= VALUES else STRIDED
        layouts |= (ADJACENT_DEPTHS if operand.steps[0] == operand.size or length <= 1 else order) << 2 * slot
    return layouts


@native
def _lay_out(plan: Plan) -> None:
    """Packed keys and packed values take turns at `block_at`. The factors come first."""
    kernels, call = plan.kernels, plan.call
    plan.depth_stride = round_up(call.depth * kernels.size, 64) | 64
    plan.sums_stride = round_up(call.extents[0] * kernels.size, 64)
    plan.state_bytes = round_up(SUMS + min(plan.rows, STRIP_ROWS) * plan.sums_stride, 128)
    query_bytes = (call.depth + _SPARE_LINES) * STRIP_ROWS * kernels.size
    scores_bytes = (plan.block_keys + _SPARE_LINES) * kernels.key_stride
    if kernels.along_keys:
        query_bytes, scores_bytes = plan.rows * plan.depth_stride, plan.rows * kernels.row_stride
    plan.state_at = FACTOR_BYTES
    plan.queries_at = plan.state_at + plan.state_bytes
    plan.scores_at = plan.queries_at + query_bytes
    plan.mask_at = plan.scores_at + scores_bytes
    plan.block_at = plan.mask_at + scores_bytes * has(call, MASK)


@native
def _split_keys(plan: Plan, strips: int) -> None:
    """So that a few queries can keep many threads busy. A power of two is the likeliest to suit their number."""
    plan.parts, plan.part_keys = 1, plan.keys
    if strips < _FEW_STRIPS:
        room = quotient(ARENA_BYTES - SHARED_START, strips * plan.state_bytes)
        is_alone = strips == 1 and plan.keys < 2 * _LEAST_PART  # shorter parts are then better than an idle thread
        least = _LEAST_PART >> 1 if is_alone else _LEAST_PART
        most = min(quotient(4 * _FEW_STRIPS, strips), quotient(plan.keys, least), room)
        plan.parts = 1 << bit_length(most >> 1)
        plan.part_keys = round_up(ceil_div(plan.keys, plan.parts), 16)
        for strip in range(strips):
            plan.finished[strip] = 0


@native
def _duration(plan: Plan, groups: int) -> int:
    """At two multiply-adds a cycle and 4 GHz. A score's exponential counts as 16, and reading a key as 3 rows."""
    call, kernels = plan.call, plan.kernels
    keys = plan.keys - (min(plan.keys, call.extents[1]) >> 1) * call.settings[CAUSAL]
    depth = call.depth + call.extents[0]
    pairs = min(min(groups, _HUGE) * min(plan.rows + 3, _HUGE), _HUGE) * min(keys + 8, _HUGE)
    return quotient(pairs, 8 * kernels.lanes) * (depth + 16)


@native
def _choose_prefetching(plan: Plan, groups: int) -> None:
    call = plan.call
    query_bytes, key_bytes = call.depth * call.operands[QUERIES].size, call.depth * call.operands[KEYS].size
    plan.keys_ahead = 1 + quotient(_BYTES_AHEAD, key_bytes + 1)
    group_bytes = min(plan.rows, _HUGE) * query_bytes + min(plan.keys, _HUGE) * key_bytes
    is_large = min(groups, _HUGE) * min(group_bytes, _HUGE) > _CACHED_BYTES
    plan.fetched = min(query_bytes, call.extents[0] * call.operands[OUT].size, _MOST_FETCHED) * is_large


@native
def _has_row_masks(plan: Plan, mask: Operand) -> bool:
    """Unlike padding, which is the same for all of a group's rows."""
    return (mask.steps[1] != 0 and plan.rows > plan.group) or (mask.steps[2] != 0 and plan.group > 1)


@native
def make_plan(plan: Plan, call: Call) -> int:
    """Returns a status."""
    plan.call, plan.keys, plan.key_heads = call, extent_of(call.operands[KEYS], 2), extent_of(call.operands[KEYS], 3)
    plan.group = quotient(call.extents[2], plan.key_heads)
    plan.rows = plan.group * call.extents[1]
    is_usual = call.depth & 15 == 0 and call.depth <= _DEEPEST_UNROLLED and plan.rows < MANY_ROWS
    sizes = min(plan.rows, MANY_ROWS) | call.depth * is_usual << 16 | call.extents[0] << 32 | (call.depth & 1) << 48
    address = kernels_for(call.types[0], call.options, _layouts(call, plan.keys), sizes)
    if address == 0:
        return RAISED
    plan.kernels, plan.strips = view(Kernels, address), ceil_div(plan.rows, STRIP_ROWS)
    plan.block_keys = MAX_BLOCK if plan.kernels.along_keys else _BLOCK
    _lay_out(plan)
    job, groups = plan.job, count_from(call.extents, 3, call.ndim) * plan.key_heads
    _split_keys(plan, groups * plan.strips)
    plan.stores_results = plan.kernels.stores_results and plan.parts == 1
    plan.has_row_masks = has(call, MASK) and _has_row_masks(plan, call.operands[MASK])
    plan.block_keys = even_block(plan.part_keys, plan.block_keys, _BLOCK_MULTIPLE)
    job.units, job.grain, job.stretch = groups * plan.strips * plan.parts, 1, 1
    job.duration = _duration(plan, groups)
    if job.duration > SHARE_WORTH_A_CLAIM:
        job.grain += quotient(min(job.units, _HUGE) * SHARE_WORTH_A_CLAIM, 2 * job.duration)
    _choose_prefetching(plan, groups)
    job.threads = threads_for(call.threads, job.duration)
    return DONE if job.threads else RAISED
