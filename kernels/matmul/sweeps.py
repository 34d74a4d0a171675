"""Hands a rectangle of the result to the microkernels."""

from ..runtime.broadcasting import offset_of
from ..runtime.call import DONE, Packed
from ..runtime.native import native
from ..runtime.primitives import DEFAULT_FLOAT_MODE, call_pointer, on_stack, swap_float_mode, view
from ..runtime.records import Record, record
from .microkernels.contract import Block
from .planning.plan import Plan


@record
class _Outcome(Record):
    status: int


@native
def start_block(block: Block, plan: Plan, matrix: int) -> None:
    """Point a block at the operands of one matrix as they lie, with the whole depth to do."""
    call = plan.call
    block.call, block.status, block.matrices, block.depth = call, plan.job.address, 1, call.depth
    block.partial_count, block.finish = 0, 1
    index = 0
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
        block.right_stride = right.steps[0] if plan.choice.right_is_rows else right.depth_step


@native
def sweep(plan: Plan, block: Block, top: int, bottom: int, first: int, last: int) -> None:
    """Run the kernels for whole tiles and for each edge."""
    part = 0
    while part < 4:
        if plan.kernels[part] == 0:
            part += 1
            continue
        block.row_begin = max(top, plan.whole_rows) if part & 2 else top
        block.row_end = bottom if part & 2 else min(bottom, plan.whole_rows)
        block.column_begin = max(first, plan.whole_columns) if part & 1 else first
        block.column_end = last if part & 1 else min(last, plan.whole_columns)
        if block.row_begin < block.row_end and block.column_begin < block.column_end:
            call_pointer(plan.kernels[part], block.address)
        part += 1


@native
def sweep_all(plan: Plan, block: Block) -> int:
    """The whole of a short product that needs no packing, on this thread. Returns a status."""
    outcome = on_stack(_Outcome)
    outcome.status, block.status, block.matrices = DONE, outcome.address, plan.matrices
    mode = swap_float_mode(DEFAULT_FLOAT_MODE)
    sweep(plan, block, 0, plan.rows, 0, plan.columns)
    if mode != DEFAULT_FLOAT_MODE:
        swap_float_mode(mode)
    return outcome.status
