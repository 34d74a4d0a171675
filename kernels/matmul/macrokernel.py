"""Hands a rectangle of the result to the packers and the microkernels."""

from ..jit.native import native
from ..jit.primitives import DEFAULT_FLOAT_MODE, call_pointer, ceil_div, on_stack, quotient, swap_float_mode, view
from ..jit.records import Record, record
from ..runtime.broadcasting import offset_of
from ..runtime.call import DONE, RAISED, Packed
from ..threads.arenas import borrow_arena, return_arena
from .forms.contract import ROW_HEADER, Block
from .planning.blocking import PARTIAL_START
from .planning.plan import Plan
from .scatter.tables import Scatter


@record
class _Outcome(Record):
    status: int


@native
def start_block(block: Block, plan: Plan, matrix: int) -> None:
    """Point a block at the operands of one matrix as they lie, with the whole depth to do."""
    call = plan.call
    block.call, block.status, block.matrices, block.depth = call, plan.job.address, 1, call.depth
    block.partial_count, block.finish, block.depth_ahead, block.chains = 0, 1, 0, plan.params.chains
    index = block.first_depth = 0
    while index < call.count:
        slot = call.slots[index]
        block.bases[slot] = call.operands[slot].data + offset_of(call, slot, 2, matrix)
        index += 1
    left, right = call.operands[plan.left], call.operands[plan.right]
    block.left, block.left_stride, block.left_step = block.bases[plan.left], left.steps[1], left.depth_step
    block.right, block.left_gap, block.right_gap = block.bases[plan.right], left.steps[2], right.steps[2]
    if call.packed:
        block.right_stride = view(Packed, call.packed).panel_stride
    else:
        block.right_stride = right.steps[0] if plan.params.right_is_rows else right.depth_step


@native
def macrokernel(plan: Plan, block: Block, top: int, bottom: int, first: int, last: int) -> None:
    """Run the kernels for whole tiles and for each edge."""
    for part in range(4):
        if plan.kernels[part] == 0:
            continue
        block.row_begin = max(top, plan.whole_rows) if part & 2 else top
        block.row_end = bottom if part & 2 else min(bottom, plan.whole_rows)
        block.column_begin = max(first, plan.whole_columns) if part & 1 else first
        block.column_end = last if part & 1 else min(last, plan.whole_columns)
        if block.row_begin < block.row_end and block.column_begin < block.column_end:
            call_pointer(plan.kernels[part], block.address)


@native
def _is_scattered(plan: Plan, slot: int) -> bool:
    return plan.call.scatter != 0 and view(Scatter, plan.call.scatter).key >> slot & 1 != 0


@native
def _pack_scattered(plan: Plan, block: Block, slot: int, first: int, last: int, target: int, matrix: int) -> None:
    call_pointer(view(Scatter, plan.call.scatter).pack, plan.address, block.address, slot, first, last, target, matrix)


@native
def pack_right(plan: Plan, block: Block, arena: int, first: int, last: int, is_there: bool) -> None:
    """Copy some of the block's columns to the arena, and point the block at the copy.

    If `is_there`, the first matrix of the run has been copied already.
    """
    params, right, target = plan.params, plan.call.operands[plan.right], arena + ROW_HEADER
    pitch, columns, matrix = plan.right_pitch, last - first, 0 + is_there
    block.right_gap = 0
    if block.matrices > 1 and right.steps[2]:
        block.right_gap = pitch * (columns if params.right_is_rows else ceil_div(columns, params.nr))
    end = block.matrices if block.right_gap else 1
    if _is_scattered(plan, plan.right):
        _pack_scattered(plan, block, plan.right, first, last, target, matrix)
        if params.right_is_crossed:  # the block points at that copy already
            return
        matrix = end
    while matrix < end:
        source, copy = block.right + first * right.steps[0] + matrix * right.steps[2], target + matrix * block.right_gap
        call_pointer(params.pack_right, source, right.steps[0], right.depth_step, columns, block.depth, copy, pitch)
        matrix += 1
    before = first if params.right_is_rows else quotient(first, params.nr)
    block.right, block.right_stride = target - before * plan.right_pitch, plan.right_pitch


@native
def pack_left(plan: Plan, block: Block, target: int, top: int, bottom: int, is_there: bool) -> None:
    """The same for some of its rows."""
    left, pitch = plan.call.operands[plan.left], plan.left_pitch
    rows, matrix = bottom - top, 0 + is_there
    block.left_gap = rows * pitch if left.steps[2] else 0
    end = block.matrices if block.left_gap else 1
    if matrix < end and _is_scattered(plan, plan.left):
        _pack_scattered(plan, block, plan.left, top, bottom, target, matrix)
        matrix = end
    while matrix < end:
        source, copy = block.left + top * left.steps[1] + matrix * left.steps[2], target + matrix * block.left_gap
        packer, weights = plan.params.pack_left, plan.call.packed
        call_pointer(packer, source, left.steps[1], left.depth_step, rows, block.depth, copy, pitch, weights)
        matrix += 1
    block.left, block.left_stride = target - top * pitch, pitch


@native
def _pack_and_run(plan: Plan, block: Block) -> bool:
    """False if there is no memory for it."""
    arena = borrow_arena() if plan.needs_arena else 0
    if plan.needs_arena and arena == 0:
        return False
    block.partial = arena + PARTIAL_START
    if plan.params.pack_right:
        pack_right(plan, block, arena, 0, plan.columns, False)
    if plan.params.pack_left:
        pack_left(plan, block, arena + plan.params.left_start, 0, plan.rows, False)
    macrokernel(plan, block, 0, plan.rows, 0, plan.columns)
    if arena:
        return_arena(arena)
    return True


@native
def run_one_block(plan: Plan, block: Block) -> int:
    """The whole of a product that `is_one_block`, on this thread. Returns a status."""
    outcome = on_stack(_Outcome)
    outcome.status, block.status, block.matrices = DONE, outcome.address, plan.matrices
    mode = swap_float_mode(DEFAULT_FLOAT_MODE)
    if plan.only_kernel:  # the loop over edges would be a tenth of a tiny call
        block.row_begin, block.row_end, block.column_begin, block.column_end = 0, plan.rows, 0, plan.columns
        call_pointer(plan.only_kernel, block.address)
    elif not _pack_and_run(plan, block):
        outcome.status = RAISED
    if mode != DEFAULT_FLOAT_MODE:
        swap_float_mode(mode)
    return outcome.status
