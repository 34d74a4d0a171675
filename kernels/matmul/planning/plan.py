"""Applies a remembered choice to one call's exact sizes."""

from typing import Annotated

from ...runtime.broadcasting import count_from, swap_axes
from ...runtime.call import DONE, LEFT, RAISED, RIGHT, Call, Packed
from ...runtime.jobs import Job
from ...runtime.native import native
from ...runtime.pool import SHARE_WORTH_A_THREAD, threads_for
from ...runtime.primitives import ceil_div, even_block, quotient, round_up, view
from ...runtime.records import Record, Ref, record
from ..microkernels.contract import ROW_HEADER
from .answers import Choice, Types, choice_for, kernel_for
from .facts import layout_facts, size_facts
from .ranges import scan_operands

_ROWS_WORTH_PACKING_FOR = 96
_WHOLE_MATRIX_NANOSECONDS = 20_000


@record
class Plan(Record):
    """`kernels` are for whole tiles, the right edge, the bottom edge and the corner.

    The job's units run over rows fastest (`unit_rows` each), then blocks of columns, blocks of rows, and lastly the
    matrices of the stack, or the slices of the one matrix `only_matrix`.
    """

    job: Job
    call: Ref[Call]
    choice: Ref[Choice]
    left: int
    right: int
    magnitudes: Annotated[list[int], 1]
    rows: int
    columns: int
    matrices: int
    whole_rows: int
    whole_columns: int
    kernels: Annotated[list[int], 4]
    needs_arena: int
    depth_block: int
    depth_blocks: int
    slices: int
    slice_blocks: int
    only_matrix: int
    is_adding_slices: int
    block_rows: int
    block_columns: int
    row_blocks: int
    column_blocks: int
    unit_rows: int
    units_per_block: int
    left_pitch: int
    right_pitch: int
    partial_pitch: int


@native
def choose(plan: Plan, call: Call) -> int:
    """Settle the strategy and have its kernels compiled. Returns a status."""
    plan.call, plan.magnitudes[0] = call, 0
    if view(Types, call.recipe).scanned:
        status = scan_operands(call, plan.magnitudes)
        if status != DONE:
            return status
    address = choice_for(call.recipe, size_facts(call, plan.magnitudes[0]), layout_facts(call))
    if address == 0:
        return RAISED
    plan.choice = choice = view(Choice, address)
    plan.left, plan.right = LEFT + choice.swapped, RIGHT - choice.swapped
    if choice.swapped:
        swap_axes(call, 0, 1)
    plan.columns, plan.rows, plan.matrices = call.extents[0], call.extents[1], count_from(call.extents, 2, call.ndim)
    plan.whole_rows = quotient(plan.rows, choice.tile_rows) * choice.tile_rows
    plan.whole_columns = quotient(plan.columns, choice.tile_columns) * choice.tile_columns
    part = 0
    while part < 4:
        rows = plan.rows - plan.whole_rows if part & 2 else min(plan.whole_rows, choice.tile_rows)
        columns = plan.columns - plan.whole_columns if part & 1 else min(plan.whole_columns, choice.tile_columns)
        if rows and columns:
            plan.kernels[part] = kernel_for(address, rows, columns)
            if plan.kernels[part] == 0:
                return RAISED
        part += 1
    plan.needs_arena = choice.pack_left | choice.pack_right | (call.depth > choice.depth_limit)
    plan.job.duration = choice.picoseconds * min(plan.matrices, 1 << 22) >> 10
    return DONE


@native
def _row_pitch(depth: int, size: int) -> int:
    """Room for a header and for stores of whole vectors, in an odd number of cache lines."""
    return (depth * size + 3 * ROW_HEADER - 1 & -ROW_HEADER) | ROW_HEADER


@native
def _divide_depth(plan: Plan) -> None:
    call, choice = plan.call, plan.choice
    if call.packed:
        plan.depth_block = view(Packed, call.packed).depth_block
    else:
        plan.depth_block = even_block(call.depth, choice.depth_limit, min(choice.depth_limit, 32))
    plan.depth_blocks = max(ceil_div(call.depth, plan.depth_block), 1)
    plan.slice_blocks = ceil_div(plan.depth_blocks, choice.slices)
    plan.slices = ceil_div(plan.depth_blocks, plan.slice_blocks)
    plan.left_pitch = _row_pitch(plan.depth_block, choice.left_size)
    plan.right_pitch = _row_pitch(plan.depth_block, choice.right_size)
    if not choice.right_is_rows:
        plan.right_pitch = choice.right_header + (plan.depth_block + 3 & -4) * choice.tile_columns * choice.right_size


@native
def divide(plan: Plan) -> int:
    """Cut the work into blocks and units, for as many threads as pay. Returns a status."""
    job, choice = plan.job, plan.choice
    _divide_depth(plan)
    if plan.slices > 1:
        job.duration = choice.picoseconds >> 10
    job.threads = threads_for(plan.call, job.duration)
    layers = plan.slices if plan.slices > 1 else plan.matrices
    plan.block_rows = even_block(plan.rows, choice.row_limit, choice.tile_rows)
    plan.row_blocks = ceil_div(plan.rows, plan.block_rows)
    blocks = ceil_div(plan.columns, choice.column_limit)
    if layers < job.threads and plan.columns > plan.rows:  # each thread then reads its own part of the larger operand
        blocks = round_up(blocks, job.threads)
    plan.block_columns = round_up(ceil_div(plan.columns, blocks), choice.tile_columns)
    plan.column_blocks = ceil_div(plan.columns, plan.block_columns)
    plan.partial_pitch = (plan.columns if plan.slices > 1 else min(plan.columns, plan.block_columns)) + 15 & -16
    plan.partial_pitch = plan.partial_pitch * choice.total_size | 64
    is_whole = layers >= 4 * job.threads and quotient(job.duration, layers) < _WHOLE_MATRIX_NANOSECONDS
    plan.unit_rows = plan.block_rows if is_whole or job.threads == 1 else choice.tile_rows
    plan.units_per_block = ceil_div(plan.block_rows, plan.unit_rows)
    job.units = plan.units_per_block * plan.column_blocks * plan.row_blocks * layers
    job.grain, job.stretch = ceil_div(job.units, 1 + quotient(job.duration, SHARE_WORTH_A_THREAD)), 1
    if choice.pack_right or plan.columns > plan.rows:
        job.stretch = plan.units_per_block
        job.grain = max(job.grain, min(plan.units_per_block, ceil_div(_ROWS_WORTH_PACKING_FOR, plan.unit_rows)))
        job.grain = min(job.grain, ceil_div(job.units, max(job.threads, 1)))
    plan.only_matrix = plan.is_adding_slices = 0
    return DONE if job.threads else RAISED
