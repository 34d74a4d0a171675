"""Takes each strip of rows through the blocks of keys that it sees."""

from ..jit.native import native
from ..jit.primitives import (
    address_of,
    atomic_add,
    call_pointer,
    ceil_div,
    on_stack,
    pointer_to,
    quotient,
    round_up,
    view,
)
from ..matmul.forms.contract import Block
from ..runtime.broadcasting import count_from, offset_of
from ..runtime.builtin import report_plan
from ..runtime.call import DONE, OUT, RAISED, Call, has
from ..runtime.overlap import free_copies, separate_from_out
from ..threads.arenas import borrow_arena, return_arena
from ..threads.jobs import Worker, keep_going
from ..threads.pool import run_job
from .checks import find_steps, scale_bits
from .kernel_set import TileColumn, Tiling
from .plan import SHARED_START, Plan, make_plan
from .products import HIDES, SHRINKS
from .slots import CAUSAL, KEYS, MASK, QUERIES, VALUES
from .strip import STRIP_ROWS, SUMS, Strip

_LEAST_BLOCK = 16  # keys. Shorter blocks along a causal call's diagonal would cost more than they skip
_KEYS_AHEAD = 32  # how far a few rows prefetch
_BLOCKS_BETWEEN_LOOKS = 16  # at Ctrl-C


@native
def _multiply_column(column: TileColumn, block: Block, top: int, bottom: int) -> None:
    rest = top + quotient(bottom - top, column.height) * column.height if column.whole else top
    if top < rest:
        block.row_begin, block.row_end = top, rest
        call_pointer(column.whole, block.address)
    if rest < bottom:
        block.row_begin, block.row_end = rest, bottom
        call_pointer(column.rest, block.address)


@native
def _multiply(tiling: Tiling, block: Block, top: int, bottom: int, first: int, last: int) -> None:
    edge = first + quotient(last - first, tiling.width) * tiling.width
    if first < edge:
        block.column_begin, block.column_end = first, edge
        _multiply_column(tiling.columns[0], block, top, bottom)
    if edge < last:
        block.column_begin, block.column_end = edge, last
        _multiply_column(tiling.columns[ceil_div(last - edge, tiling.lanes)], block, top, bottom)


@native
def _point_at_block(plan: Plan, strip: Strip, block: Block, arena: int, slot: int, head: int) -> None:
    """Make the keys or the values the right operand, by way of a packed copy if they need one."""
    operand, packer = plan.call.operands[slot], plan.kernels.pack_keys if slot == KEYS else plan.kernels.pack_values
    block.right, block.right_stride = head + strip.first_key * operand.steps[1], operand.steps[1]
    block.depth_ahead = _KEYS_AHEAD
    if packer:
        depth = plan.call.depth if slot == KEYS else strip.width
        copy, stride = arena + plan.block_at, plan.depth_stride if slot == KEYS else plan.sums_stride
        call_pointer(packer, block.right, operand.steps[1], operand.steps[0], strip.keys, depth, copy, stride)
        block.right, block.right_stride, block.depth_ahead = copy, stride, 0


@native
def _score(plan: Plan, strip: Strip, block: Block, queries: int) -> None:
    kernels = plan.kernels
    block.depth, block.partial = plan.call.depth, strip.scores
    if kernels.along_keys:
        block.left, block.left_stride, block.partial_stride = queries, plan.depth_stride, kernels.row_stride
        _multiply(kernels.scores, block, 0, strip.rows, 0, strip.keys)
    else:
        block.left, block.left_stride, block.partial_stride = block.right, block.right_stride, kernels.key_stride
        block.right = queries
        _multiply(kernels.scores, block, 0, strip.keys, strip.first_row, round_up(strip.rows, kernels.lanes))


@native
def _add_values(plan: Plan, strip: Strip, block: Block) -> None:
    kernels = plan.kernels
    block.left, block.left_stride, block.left_step = strip.scores, kernels.row_stride, kernels.key_stride
    block.depth, block.partial, block.partial_stride = strip.keys, strip.state + SUMS, plan.sums_stride
    block.bases[HIDES] = kernels.pack_mask != 0 or strip.first_key + strip.keys > strip.limits[strip.first_row]
    _multiply(kernels.values, block, strip.first_row, strip.rows, 0, strip.width)


@native
def _pack_mask(plan: Plan, strip: Strip, arena: int) -> None:
    kernels, step = plan.kernels, plan.call.operands[MASK].steps[0]
    strip.mask, table = arena + plan.mask_at, address_of(strip.masks)
    call_pointer(
        kernels.pack_mask, table, strip.first_key * step, step, strip.rows, strip.keys, strip.mask, kernels.row_stride
    )
    call_pointer(kernels.trim, strip.address)


@native
def _attend(worker: Worker, plan: Plan, strip: Strip, block: Block, group: int, key: int, end: int) -> bool:
    """A strip's state over a range of keys. Where its rows' limits differ, each vector of rows stops at its own."""
    call, kernels, arena = plan.call, plan.kernels, worker.arena
    batch = quotient(group, plan.key_heads)
    k, v, head = call.operands[KEYS], call.operands[VALUES], group - batch * plan.key_heads
    keys = k.data + offset_of(call, KEYS, 3, batch) + head * k.steps[2]
    values = v.data + offset_of(call, VALUES, 3, batch) + head * v.steps[2]
    together, blocks = STRIP_ROWS if kernels.along_keys else kernels.lanes, 0
    strip.first_row, end = 0, min(end, strip.limits[strip.rows - 1])
    while key < end:
        limit = strip.limits[min(strip.first_row + together, strip.rows) - 1]
        if limit <= key:
            strip.first_row += together
            continue
        strip.first_key, key = key, min(key + plan.block_keys, max(limit, key + _LEAST_BLOCK), end)
        strip.keys, blocks = key - strip.first_key, blocks + 1
        if kernels.pack_mask:
            _pack_mask(plan, strip, arena)
        if strip.keys:
            _point_at_block(plan, strip, block, arena, KEYS, keys)
            _score(plan, strip, block, arena + plan.queries_at)
            call_pointer(kernels.softmax, strip.address)
            _point_at_block(plan, strip, block, arena, VALUES, values)
            _add_values(plan, strip, block)
        if blocks % _BLOCKS_BETWEEN_LOOKS == 0 and not keep_going(worker):
            return False
    return True


@native
def _list_addresses(plan: Plan, rows: int, table: list[int], slot: int, group: int, top: int) -> None:
    operand, batch, query = plan.call.operands[slot], quotient(group, plan.key_heads), quotient(top, plan.group)
    heads, head_step, query_step = plan.group, operand.steps[2], operand.steps[1]
    first = operand.data + offset_of(plan.call, slot, 3, batch) + (group - batch * plan.key_heads) * heads * head_step
    first, head = first + query * query_step, top - query * heads
    for row in range(rows):
        table[row] = first + head * head_step
        head += 1
        if head == heads:
            first, head = first + query_step, 0


@native
def _list_limits(plan: Plan, strip: Strip, top: int) -> None:
    """Up to a whole vector of rows. The last query sees the last key."""
    causal, heads, query = plan.call.settings[CAUSAL], plan.group, quotient(top, plan.group)
    limit, head = plan.keys - causal * (plan.call.extents[1] - 1 - query), top - query * heads
    for row in range(round_up(strip.rows, plan.kernels.lanes)):
        strip.limits[row] = limit
        head += 1
        if head == heads:
            limit, head = limit + causal, 0


@native
def _compute_unit(worker: Worker, plan: Plan, strip: Strip, block: Block, unit: int) -> None:
    call, kernels, number = plan.call, plan.kernels, quotient(unit, plan.parts)
    group, part = quotient(number, plan.strips), unit - number * plan.parts
    top = ((group + 1) * plan.strips - 1 - number) * STRIP_ROWS  # a causal call's longest strips first
    strip.rows = min(plan.rows - top, STRIP_ROWS)
    _list_limits(plan, strip, top)
    _list_addresses(plan, strip.rows, strip.queries, QUERIES, group, top)
    if has(call, MASK):
        _list_addresses(plan, strip.rows, strip.masks, MASK, group, top)
    table, step, queries = address_of(strip.queries), call.operands[QUERIES].steps[0], worker.arena + plan.queries_at
    call_pointer(
        kernels.pack_queries, table, scale_bits(call), step, strip.rows, call.depth, queries, plan.depth_stride
    )
    strip.state = (
        plan.job.arena + SHARED_START + unit * plan.state_bytes if plan.parts > 1 else worker.arena + plan.state_at
    )
    call_pointer(kernels.start, strip.address)
    if not _attend(worker, plan, strip, block, group, part * plan.part_keys, (part + 1) * plan.part_keys):
        return
    if plan.parts == 1 or atomic_add(address_of(plan.finished) + 8 * number, 1) == plan.parts - 1:
        strip.state -= part * plan.state_bytes
        _list_addresses(plan, strip.rows, strip.results, OUT, group, top)
        call_pointer(kernels.finish, strip.address)


@native
def _compute_units(worker: Worker, begin: int, end: int) -> None:
    plan, strip, block = view(Plan, worker.job.plan), on_stack(Strip), on_stack(Block)
    strip.scores, strip.shrinks, strip.sums_stride = worker.arena + plan.scores_at, worker.arena, plan.sums_stride
    strip.width, strip.out_step = plan.call.extents[0], plan.call.operands[OUT].steps[0]
    strip.parts, strip.part_stride = plan.parts, plan.state_bytes
    block.call, block.matrices, block.left_gap, block.right_gap = plan.call, 1, 0, 0
    block.bases[SHRINKS] = strip.shrinks
    while begin < end and keep_going(worker):
        _compute_unit(worker, plan, strip, block, begin)
        begin += 1


_compute_task = pointer_to(_compute_units)


@native
def _plan_and_run(call: Call) -> int:
    plan = on_stack(Plan)
    if make_plan(plan, call) != DONE:
        return RAISED
    if call.is_dry_run:
        return report_plan(plan.address)
    job = plan.job
    job.task, job.plan, job.arena = _compute_task(), plan.address, borrow_arena()
    status = run_job(job) if job.arena else RAISED
    return_arena(job.arena)
    return status


@native
def run(call: Call) -> int:
    is_empty = count_from(call.extents, 0, call.ndim) == 0
    status = DONE if is_empty or call.fresh_out else separate_from_out(call)
    if status == DONE:
        status = find_steps(call)
    if status == DONE and not is_empty:
        status = _plan_and_run(call)
    free_copies(call)
    return status
