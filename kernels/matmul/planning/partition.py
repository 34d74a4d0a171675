"""Cuts a product into blocks that fit the caches, and that a team of threads can split evenly.

The threads form a grid over the result. Those in one column of the grid need the same part of the right operand, and
those in one row the same part of the left, so a squarer grid repeats less packing. Where the parts are small even so,
the team packs the operand once beforehand and shares the copy. None of this changes the order of the sums.
"""

from ...jit.callbacks import DONE, RAISED
from ...jit.native import native
from ...jit.primitives import ceil_div, quotient, round_up
from ...threads.arenas import ARENA_BYTES
from ...threads.jobs import SHARE_WORTH_A_CLAIM
from ...threads.limits import threads_for
from .plan import Plan

# Fetching one line of an operand takes about as long as multiplying it by this many lines of the other.
PACKING_COST, _READING_COST = 12, 4
_LEAST_SHARERS = 3
_MOST_LINES_TO_SHARE = 32 * PACKING_COST  # with more lines to a thread, its own packing hardly counts
_WORTH_A_PACKING_JOB = 10_000  # nanoseconds for each thread
_SHARED_SPACE = ARENA_BYTES - 4096
LEFT_PIECE = 32  # rows that are packed at a time for sharing. Packers write whole squares, of up to 16 rows


@native
def _fetching_cost(packs: int, may_share: int, sharers: int, own_lines: int) -> int:
    """For one line of an operand that `sharers` threads multiply by `own_lines` each. Negative if they share a copy."""
    if may_share and sharers >= _LEAST_SHARERS and own_lines < _MOST_LINES_TO_SHARE:
        return -_READING_COST - quotient(PACKING_COST, sharers)
    return PACKING_COST if packs else _READING_COST


@native
def _choose_grid(plan: Plan, threads: int) -> int:
    """How many of the threads lie side by side. Also says which operands they share."""
    params, row_tiles = plan.params, ceil_div(plan.rows, plan.params.mr)
    may_share_left = may_share_right = 0
    if plan.matrices * plan.split_k == 1 and plan.job.duration > threads * _WORTH_A_PACKING_JOB:
        space = quotient(_SHARED_SPACE, plan.depth_blocks)
        may_share_left = params.pack_left * (round_up(plan.rows, LEFT_PIECE) * plan.left_pitch <= space)
        may_share_right = params.pack_right * (
            plan.column_tiles * plan.right_pitch <= space and not params.right_is_rows | params.right_is_crossed
        )
    best = least = across = 0
    while across < min(threads, plan.column_tiles):
        across += 1
        down = quotient(threads, across)
        rows, columns = (
            ceil_div(row_tiles * across, threads) * params.mr,
            ceil_div(plan.column_tiles, across) * params.nr,
        )
        rows, columns = min(rows, plan.rows), min(columns, plan.columns)
        left = _fetching_cost(params.pack_left, may_share_left, across, columns)
        right = _fetching_cost(params.pack_right, may_share_right, down, rows)
        blocks = 1 + (down * across != threads)  # in an uneven grid, a thread's share reaches into a second block
        cost = rows * columns + abs(left) * rows + abs(right) * columns * blocks
        if best == 0 or cost < least:
            best, least, plan.shared_left, plan.shared_right = across, cost, left < 0, right < 0
    return best


@native
def _cut_result(plan: Plan, threads: int) -> None:
    """Into blocks of at most MC x NC, for `threads` threads on each matrix."""
    params, rows = plan.params, plan.rows
    plan.column_tiles, plan.shared_left, plan.shared_right = ceil_div(plan.columns, params.nr), 0, 0
    row_blocks, column_blocks = ceil_div(rows, params.mc), ceil_div(plan.columns, params.nc)
    if threads > 1:
        across = _choose_grid(plan, threads)
        column_blocks = round_up(column_blocks, across)
        if quotient(threads, across) * across == threads:
            row_blocks = round_up(row_blocks, quotient(threads, across))
    plan.block_rows = round_up(ceil_div(rows, row_blocks), params.mr)
    plan.row_blocks, plan.column_blocks = ceil_div(rows, plan.block_rows), min(column_blocks, plan.column_tiles)
    plan.block_columns = ceil_div(plan.column_tiles, plan.column_blocks) * params.nr
    plan.keeps_left = params.may_keep_left != 0 and plan.column_blocks > 1 and not plan.shared_left
    width = plan.columns if plan.split_k > 1 else min(plan.columns, plan.block_columns)
    plan.partial_pitch = (width + 15 & -16) * params.total_size | 64


@native
def _common_divisor(one: int, other: int) -> int:
    while other:
        one, other = other, one - quotient(one, other) * other
    return one


@native
def partition(plan: Plan) -> int:
    """Cut the work into blocks and units, for as many threads as pay. Returns a status."""
    job, params = plan.job, plan.params
    plan.depth_blocks = max(ceil_div(plan.call.depth, plan.depth_block), 1)
    plan.split_blocks = ceil_div(plan.depth_blocks, 1 if plan.call.repeats else params.split_k)
    plan.split_k = ceil_div(plan.depth_blocks, plan.split_blocks)
    if plan.split_k > 1:
        job.duration = params.picoseconds >> 10
    job.threads = threads_for(1 if params.needs_gil else plan.call.threads, job.duration)
    layers = plan.split_k if plan.split_k > 1 else plan.matrices
    cuts_layers = layers < 4 * job.threads and job.threads > 1
    _cut_result(plan, quotient(job.threads, _common_divisor(layers, job.threads)) if cuts_layers else 1)
    plan.unit_rows = params.mr if cuts_layers else plan.block_rows
    plan.units_per_block = ceil_div(plan.block_rows, plan.unit_rows)
    job.units = plan.units_per_block * plan.column_blocks * plan.row_blocks * layers
    job.grain, job.stretch = ceil_div(job.units, 1 + quotient(job.duration, SHARE_WORTH_A_CLAIM)), 1
    if params.pack_right or plan.columns > plan.rows:
        job.stretch = plan.units_per_block
    if params.pack_right and not plan.shared_right:  # each claim packs its block again
        job.grain = max(job.grain, min(plan.units_per_block, ceil_div(25 * PACKING_COST, plan.unit_rows)))
    if params.needs_scratch:  # a claim that ends within a vector of matrices wastes the other lanes
        job.stretch, job.grain = params.lanes, max(job.grain, params.lanes)
    plan.only_matrix = plan.is_reducing = 0
    return DONE if job.threads else RAISED
