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
from ..jit.records import Record, record
from ..matmul.forms.contract import Block
from ..runtime.broadcasting import count_from, offset_of
from ..runtime.builtin import report_plan
from ..runtime.call import DONE, OUT, RAISED, Call, has
from ..runtime.overlap import free_copies, separate_from_out
from ..threads.jobs import Worker, keep_going
from ..threads.pool import run_with_arena
from .checks import find_steps, scale_bits
from .kernel_set import TileColumn, Tiling
from .plan import SHARED_START, Plan, make_plan
from .products import FACTORS, HIDES, IS_FIRST, IS_LAST, LEAP, RESULTS, SCALE_BITS
from .slots import CAUSAL, KEYS, MASK, QUERIES, VALUES
from .strip import STRIP_ROWS, SUMS, RowTable, Strip

_BLOCKS_BETWEEN_LOOKS = 16  # at Ctrl-C


@record
class _Unit(Record):
    """Where a unit lies. Its `strip` is counted over the whole call, and begins at its group's row `top`.

    That row is `query` of the group's `head`.
    """

    strip: int
    part: int
    batch: int
    key_head: int
    top: int
    query: int
    head: int


@native
def _limit(strip: Strip, row: int) -> int:
    return strip.limits.base + strip.limits.offsets[row]


@native
def _keys_seen(strip: Strip, end: int) -> int:
    """How many of the block's keys the rows before `end` may see."""
    return min(max(_limit(strip, min(end, strip.rows) - 1) - strip.first_key, 0), strip.keys)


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
def _point_at_block(plan: Plan, strip: Strip, block: Block, arena: int, slot: int, head: int, following: int) -> None:
    """Make the keys or the values the right operand, by way of a packed copy if they need one.

    `following` is the address of what will be read after them.
    """
    operand, packer = plan.call.operands[slot], plan.kernels.pack_keys if slot == KEYS else plan.kernels.pack_values
    block.right, block.right_stride = head + strip.first_key * operand.steps[1], operand.steps[1]
    block.depth_ahead = min(plan.keys_ahead, strip.keys)
    block.bases[LEAP] = following - block.right - strip.keys * block.right_stride
    if packer and strip.keys:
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
        key, rows = 0, round_up(strip.rows, kernels.lanes)
        for row in range(0, rows, kernels.lanes):  # a vector of rows skips the keys that only later ones see
            seen = _keys_seen(strip, row + kernels.lanes)
            if key < seen:
                vectors = quotient(rows - row, kernels.lanes)
                height = kernels.scores.columns[vectors if rows - row < kernels.scores.width else 0].height
                top, key = key, min(key + round_up(seen - key, height), strip.keys)
                _multiply(kernels.scores, block, top, key, row, rows)


@native
def _add_values(plan: Plan, strip: Strip, block: Block) -> None:
    kernels, top = plan.kernels, 0
    block.left, block.left_stride, block.left_step = strip.scores, kernels.row_stride, kernels.key_stride
    block.partial, block.partial_stride = strip.state + SUMS, plan.sums_stride
    block.bases[HIDES] = min(strip.unmasked, _keys_seen(strip, 1)) < strip.keys
    height = STRIP_ROWS if kernels.along_keys else kernels.value_rows
    while top < strip.rows:  # along a causal call's diagonal, each row of tiles stops at its own last key
        block.depth = _keys_seen(strip, top + height)
        bottom = strip.rows if block.depth == strip.keys else min(top + height, strip.rows)
        _multiply(kernels.values, block, top, bottom, 0, strip.width)
        top = bottom


@native
def _pack_mask(plan: Plan, strip: Strip, arena: int) -> None:
    kernels, step = plan.kernels, plan.call.operands[MASK].steps[0]
    strip.mask, table = arena + plan.mask_at, strip.masks.address
    rows = strip.mask_rows = strip.rows if plan.has_row_masks else 1
    call_pointer(
        kernels.pack_mask, table, strip.first_key * step, step, rows, strip.keys, strip.mask, kernels.row_stride
    )
    call_pointer(kernels.trim, strip.address)


@native
def _start_of(plan: Plan, slot: int, batch: int, head: int) -> int:
    operand = plan.call.operands[slot]
    return operand.data + offset_of(plan.call, slot, 3, batch) + head * operand.steps[2]


@native
def _attend(worker: Worker, plan: Plan, strip: Strip, block: Block, unit: _Unit) -> bool:
    """A strip's state over a part of the keys, or its results. The last block is taken even if it has no keys."""
    kernels, arena, key = plan.kernels, worker.arena, unit.part * plan.part_keys
    keys, values = _start_of(plan, KEYS, unit.batch, unit.key_head), _start_of(plan, VALUES, unit.batch, unit.key_head)
    end, blocks = max(key, min(key + plan.part_keys, _limit(strip, strip.rows - 1))), 0
    key_step, value_step = plan.call.operands[KEYS].steps[1], plan.call.operands[VALUES].steps[1]
    strip.is_first_block = 1
    while key < end or blocks == 0:
        strip.first_key, key = key, min(key + plan.block_keys, end)
        strip.keys, blocks = key - strip.first_key, blocks + 1
        strip.unmasked = strip.keys
        if kernels.pack_mask and strip.keys:
            _pack_mask(plan, strip, arena)
        if strip.keys or key == end:
            _point_at_block(plan, strip, block, arena, KEYS, keys, values + strip.first_key * value_step)
            _score(plan, strip, block, arena + plan.queries_at)
            call_pointer(kernels.softmax, strip.address)
            _point_at_block(
                plan, strip, block, arena, VALUES, values, keys + key * key_step if key < end else strip.next_keys
            )
            block.bases[IS_FIRST], block.bases[IS_LAST] = strip.is_first_block, key == end and plan.stores_results
            _add_values(plan, strip, block)
            strip.fetched, strip.is_first_block = 0, 0
        if blocks % _BLOCKS_BETWEEN_LOOKS == 0 and not keep_going(worker):
            return False
    return True


@native
def _locate(plan: Plan, unit: _Unit, number: int) -> None:
    """A group's last strips come first, since they are a causal call's longest."""
    unit.strip = quotient(number, plan.parts)
    group = quotient(unit.strip, plan.strips)
    unit.part, unit.batch = number - unit.strip * plan.parts, quotient(group, plan.key_heads)
    unit.key_head = group - unit.batch * plan.key_heads
    unit.top = ((group + 1) * plan.strips - 1 - unit.strip) * STRIP_ROWS
    unit.query = quotient(unit.top, plan.group)
    unit.head = unit.top - unit.query * plan.group


@native
def _first_query(plan: Plan, unit: _Unit, slot: int) -> int:
    start = _start_of(plan, slot, unit.batch, unit.key_head * plan.group)
    return start + unit.query * plan.call.operands[slot].steps[1]


@native
def _list_offsets(plan: Plan, table: RowTable, head: int, head_step: int, query_step: int) -> None:
    """Up to a whole vector of rows."""
    heads, offset, together = plan.group, 0, 1 if plan.kernels.along_keys else plan.kernels.lanes
    for row in range(min(plan.rows + together - 1, STRIP_ROWS)):
        table.offsets[row] = offset + head * head_step
        head += 1
        if head == heads:
            offset, head = offset + query_step, 0


@native
def _list_rows(plan: Plan, strip: Strip, unit: _Unit, is_listed: bool) -> None:
    """If it `is_listed`, the strip before began with the same head, and left the right offsets."""
    call, causal = plan.call, plan.call.settings[CAUSAL]
    q, mask, out = call.operands[QUERIES], call.operands[MASK], call.operands[OUT]
    strip.rows = min(plan.rows - unit.top, STRIP_ROWS)
    strip.limits.base = plan.keys - causal * (call.extents[1] - 1 - unit.query)  # the last query sees the last key
    strip.queries.base, strip.results.base = _first_query(plan, unit, QUERIES), _first_query(plan, unit, OUT)
    if not is_listed:
        _list_offsets(plan, strip.limits, unit.head, 0, causal)
        _list_offsets(plan, strip.queries, unit.head, q.steps[2], q.steps[1])
        _list_offsets(plan, strip.results, unit.head, out.steps[2], out.steps[1])
    if has(call, MASK):
        strip.masks.base = _first_query(plan, unit, MASK)
        if not is_listed:
            _list_offsets(plan, strip.masks, unit.head, mask.steps[2], mask.steps[1])


@native
def _compute_unit(worker: Worker, plan: Plan, strip: Strip, block: Block, unit: _Unit) -> None:
    call, kernels, queries = plan.call, plan.kernels, worker.arena + plan.queries_at
    table, step = strip.queries.address, call.operands[QUERIES].steps[0]
    call_pointer(
        kernels.pack_queries, table, block.bases[SCALE_BITS], step, strip.rows, call.depth, queries, plan.depth_stride
    )
    first_state = worker.arena + plan.state_at
    if plan.parts > 1:
        first_state = plan.job.arena + SHARED_START + unit.strip * plan.parts * plan.state_bytes
    strip.state = first_state + unit.part * plan.state_bytes
    if not _attend(worker, plan, strip, block, unit) or plan.stores_results:
        return
    if plan.parts == 1 or atomic_add(address_of(plan.finished) + 8 * unit.strip, 1) == plan.parts - 1:
        strip.state = first_state
        call_pointer(kernels.finish, strip.address)


@native
def _compute_units(worker: Worker, begin: int, end: int) -> None:
    plan, strip, block = view(Plan, worker.job.plan), on_stack(Strip), on_stack(Block)
    strip.scores, strip.factors, strip.sums_stride = worker.arena + plan.scores_at, worker.arena, plan.sums_stride
    strip.width, strip.out_step = plan.call.extents[0], plan.call.operands[OUT].steps[0]
    strip.parts, strip.part_stride = plan.parts, plan.state_bytes
    block.call, block.matrices, block.left_gap, block.right_gap = plan.call, 1, 0, 0
    block.bases[FACTORS], block.bases[RESULTS] = strip.factors, strip.results.address
    block.bases[SCALE_BITS] = scale_bits(plan.call)
    unit, following, listed_head = on_stack(_Unit), on_stack(_Unit), -1
    _locate(plan, unit, begin)
    while begin < end and keep_going(worker):
        begin += 1
        _locate(plan, following, min(begin, plan.job.units - 1))
        _list_rows(plan, strip, unit, unit.head == listed_head)
        strip.fetched, strip.next_queries = plan.fetched, _first_query(plan, following, QUERIES) - strip.queries.base
        skipped = following.part * plan.part_keys * plan.call.operands[KEYS].steps[1]
        strip.next_keys = _start_of(plan, KEYS, following.batch, following.key_head) + skipped
        _compute_unit(worker, plan, strip, block, unit)
        listed_head, unit, following = unit.head, following, unit


_compute_task = pointer_to(_compute_units)


@native
def _plan_and_run(call: Call) -> int:
    plan = on_stack(Plan)
    if make_plan(plan, call) != DONE:
        return RAISED
    if call.is_dry_run:
        return report_plan(plan.address)
    return run_with_arena(plan.job, _compute_task(), plan.address)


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
