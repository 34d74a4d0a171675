"""Packs whole operands once, with all the threads, for a team whose members would each pack the same blocks.

A shared copy holds one block of the depth after another, each laid out as a thread's own copy would be.
"""

from ..jit.callbacks import DONE, RAISED, on_demand
from ..jit.native import native
from ..jit.primitives import ceil_div, on_stack, pointer_to, quotient, round_up, view
from ..threads.arenas import borrow_arena, return_arena
from ..threads.jobs import Job, Worker, keep_going
from ..threads.pool import run_job
from .forms.contract import ROW_HEADER, Block
from .macrokernel import pack_left, pack_right, start_block
from .planning.partition import LEFT_PIECE
from .planning.plan import Plan


@native
def shared_rows(plan: Plan, depth_block: int, row: int) -> int:
    """Where the left operand's copy has a row."""
    return plan.shared_left + 5 * ROW_HEADER + (depth_block * round_up(plan.rows, LEFT_PIECE) + row) * plan.left_pitch


@native
def shared_panels(plan: Plan, depth_block: int, column: int) -> int:
    """Where the right operand's copy has the panel that starts at a column."""
    return plan.shared_right + (depth_block * plan.column_tiles + quotient(column, plan.params.nr)) * plan.right_pitch


@native
def _pieces(plan: Plan, is_left: bool) -> int:
    """Of one operand, in one block of the depth."""
    if is_left:
        return ceil_div(plan.rows, LEFT_PIECE) if plan.shared_left else 0
    return plan.column_tiles if plan.shared_right else 0


@native
def _pack_pieces(worker: Worker, begin: int, end: int) -> None:
    plan, block = view(Plan, worker.job.plan), on_stack(Block)
    panels, nr = _pieces(plan, False), plan.params.nr
    pieces = panels + _pieces(plan, True)
    while begin < end and keep_going(worker):
        index = quotient(begin, pieces)
        first = begin - index * pieces
        last = min(first + end - begin, panels if first < panels else pieces)
        start_block(block, plan, 0)
        block.first_depth = index * plan.depth_block
        block.depth = min(plan.depth_block, plan.call.depth - block.first_depth)
        block.left += block.first_depth * plan.call.operands[plan.left].depth_step
        block.right += block.first_depth * plan.call.operands[plan.right].depth_step
        if first < panels:
            target = shared_panels(plan, index, first * nr)
            pack_right(plan, block, target, first * nr, min(last * nr, plan.columns), False)
        else:
            top, bottom = (first - panels) * LEFT_PIECE, min((last - panels) * LEFT_PIECE, plan.rows)
            pack_left(plan, block, shared_rows(plan, index, top), top, bottom, False)
        begin += last - first


_packing_task = pointer_to(_pack_pieces)


@on_demand
def run_with_shared_copies(plan: Plan) -> int:
    """Run a plan that shares an operand. Returns a status."""
    wanted = plan.shared_left + plan.shared_right
    plan.shared_left = borrow_arena() if plan.shared_left else 0
    plan.shared_right = borrow_arena() if plan.shared_right else 0
    status, job = RAISED, on_stack(Job)
    if (plan.shared_left != 0) + (plan.shared_right != 0) == wanted:
        job.task, job.plan, job.arena, job.grain, job.stretch = _packing_task(), plan.address, 0, 1, 1
        job.units = plan.depth_blocks * (_pieces(plan, False) + _pieces(plan, True))
        job.threads, job.duration = plan.job.threads, plan.job.duration  # so that both jobs get the same team
        status = run_job(plan.job) if run_job(job) == DONE else job.status
    return_arena(plan.shared_left)
    return_arena(plan.shared_right)
    return status
