"""Applies a remembered choice to one call's exact sizes."""

from typing import Annotated

from ...jit.native import native
from ...jit.primitives import ceil_div, even_block, quotient, round_up, view
from ...jit.records import Record, Ref, record
from ...runtime.broadcasting import count_from, swap_axes
from ...runtime.call import DONE, RAISED, Call, Packed
from ...threads.jobs import Job
from ...threads.pool import SHARE_WORTH_A_CLAIM, WORTH_TWO_THREADS, threads_for
from ..forms.contract import ROW_HEADER
from ..slots import LEFT, RIGHT
from .kernel_params import KernelParams, Types, kernel_for, params_for
from .problem_key import layout_key, size_key
from .ranges import scan_operands

_MOST_ROWS_AT_ONCE = 512
_PACKING_IN_ROWS = 12  # packing the right operand takes about as long as multiplying this many rows by it


@record
class Plan(Record):
    """`kernels` are for whole tiles, the right edge, the bottom edge and the corner, or 0 where there is none.

    The job's units run over rows fastest (`unit_rows` each), then blocks of columns, blocks of rows, and lastly the
    matrices of the stack, or the slices of the one matrix `only_matrix`.
    """

    job: Job
    call: Ref[Call]
    params: Ref[KernelParams]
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
    is_one_block: int
    depth_block: int
    depth_blocks: int
    slices: int
    slice_blocks: int
    only_matrix: int
    is_adding_slices: int
    block_rows: int
    block_columns: int
    column_tiles: int
    keeps_left: int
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
    if view(Types, call.config).scanned:
        status = scan_operands(call, plan.magnitudes)
        if status != DONE:
            return status
    address = params_for(call.config, size_key(call, plan.magnitudes[0]), layout_key(call))
    if address == 0:
        return RAISED
    plan.params = params = view(KernelParams, address)
    plan.left, plan.right = LEFT + params.swapped, RIGHT - params.swapped
    if params.swapped:
        swap_axes(call, 0, 1)
    plan.columns, plan.rows, plan.matrices = call.extents[0], call.extents[1], count_from(call.extents, 2, call.ndim)
    plan.whole_rows = quotient(plan.rows, params.tile_rows) * params.tile_rows
    plan.whole_columns = quotient(plan.columns, params.tile_columns) * params.tile_columns
    part = 0
    while part < 4:
        rows = plan.rows - plan.whole_rows if part & 2 else min(plan.whole_rows, params.tile_rows)
        columns = plan.columns - plan.whole_columns if part & 1 else min(plan.whole_columns, params.tile_columns)
        plan.kernels[part] = 0
        if rows and columns:
            plan.kernels[part] = kernel_for(address, rows, columns)
            if plan.kernels[part] == 0:
                return RAISED
        part += 1
    plan.needs_arena = params.pack_left | params.pack_right | (call.depth > params.depth_limit)
    plan.job.duration = params.picoseconds * min(plan.matrices, 1 << 22) >> 10
    is_short = plan.job.duration < WORTH_TWO_THREADS and call.ndim == 3 and not params.mirror
    fits = plan.matrices == 1 and call.depth <= params.depth_limit and plan.columns <= params.column_limit
    plan.is_one_block = is_short and (not plan.needs_arena or (fits and plan.rows <= _MOST_ROWS_AT_ONCE))
    plan.depth_block = max(call.depth, 1)
    if call.packed:
        plan.depth_block = view(Packed, call.packed).depth_block
    elif call.depth > params.depth_limit:
        plan.depth_block = even_block(call.depth, params.depth_limit, min(params.depth_limit, 32))
    plan.left_pitch = _row_pitch(plan.depth_block, params.left_size)
    plan.right_pitch = _row_pitch(plan.depth_block, params.right_size)
    if not params.right_is_rows:  # with room for a transposed square, which is at most 64 bytes deep
        plan.right_pitch = params.right_header + (plan.depth_block * params.right_size + 63 & -64) * params.tile_columns
    return DONE


@native
def _row_pitch(depth: int, size: int) -> int:
    """Room for a header and for stores of whole vectors, in an odd number of cache lines."""
    return (depth * size + 3 * ROW_HEADER - 1 & -ROW_HEADER) | ROW_HEADER


@native
def _divide_result(plan: Plan, sharers: int) -> None:
    """Into blocks that fit the caches, and that `sharers` threads can split evenly."""
    params, rows = plan.params, plan.rows
    plan.column_tiles = ceil_div(plan.columns, params.tile_columns)
    row_blocks, column_blocks = ceil_div(rows, params.row_limit), ceil_div(plan.columns, params.column_limit)
    if sharers > 1 and params.pack_right:  # threads that share columns each pack them
        by_columns = ceil_div(plan.column_tiles, sharers) * params.tile_columns * (rows + _PACKING_IN_ROWS)
        if by_columns < plan.columns * (ceil_div(rows, sharers) + params.tile_rows + _PACKING_IN_ROWS):
            column_blocks = round_up(column_blocks, sharers)
        else:
            row_blocks = round_up(row_blocks, sharers)
    elif sharers > 1 and plan.columns > rows:  # each thread reads its own part of the larger operand
        column_blocks = round_up(column_blocks, sharers)
    plan.block_rows = round_up(ceil_div(rows, row_blocks), params.tile_rows)
    plan.row_blocks, plan.column_blocks = ceil_div(rows, plan.block_rows), min(column_blocks, plan.column_tiles)
    plan.block_columns = ceil_div(plan.column_tiles, plan.column_blocks) * params.tile_columns
    plan.keeps_left = params.may_keep_left and plan.column_blocks > 1
    width = plan.columns if plan.slices > 1 else min(plan.columns, plan.block_columns)
    plan.partial_pitch = (width + 15 & -16) * params.total_size | 64


@native
def divide(plan: Plan) -> int:
    """Cut the work into blocks and units, for as many threads as pay. Returns a status."""
    job, params = plan.job, plan.params
    plan.depth_blocks = max(ceil_div(plan.call.depth, plan.depth_block), 1)
    plan.slice_blocks = ceil_div(plan.depth_blocks, params.slices)
    plan.slices = ceil_div(plan.depth_blocks, plan.slice_blocks)
    if plan.slices > 1:
        job.duration = params.picoseconds >> 10
    job.threads = threads_for(plan.call, job.duration)
    layers = plan.slices if plan.slices > 1 else plan.matrices
    is_shared = layers < 4 * job.threads and job.threads > 1
    _divide_result(plan, job.threads if is_shared else 1)
    plan.unit_rows = params.tile_rows if is_shared else plan.block_rows
    plan.units_per_block = ceil_div(plan.block_rows, plan.unit_rows)
    job.units = plan.units_per_block * plan.column_blocks * plan.row_blocks * layers
    job.grain, job.stretch = ceil_div(job.units, 1 + quotient(job.duration, SHARE_WORTH_A_CLAIM)), 1
    if params.pack_right or plan.columns > plan.rows:
        job.stretch = plan.units_per_block
    if params.pack_right:
        job.grain = max(job.grain, min(plan.units_per_block, ceil_div(25 * _PACKING_IN_ROWS, plan.unit_rows)))
    plan.only_matrix = plan.is_adding_slices = 0
    return DONE if job.threads else RAISED
