"""The one driver: the loops over blocks, for every type and instruction set. It steps in bytes."""

from ..jit import c_api
from ..jit.callbacks import on_demand
from ..jit.native import native
from ..jit.primitives import call_pointer, ceil_div, on_stack, pointer_to, quotient, view
from ..runtime.broadcasting import count_from, swap_axes
from ..runtime.builtin import report_plan
from ..runtime.call import DONE, OUT, RAISED, Call, Packed
from ..runtime.overlap import free_copies, separate_from_out
from ..threads.arenas import borrow_arena, return_arena
from ..threads.jobs import Worker, join, keep_going, let_python_run
from ..threads.pool import run_job
from ..threads.read_ahead import note_reading
from .cached_plans import CACHE_MISS, remember, run_cached_plan
from .fast_calls import allow_fast_methods, must_run_again
from .forms.contract import Block
from .macrokernel import macrokernel, pack_left, pack_right, run_one_block, start_block
from .planning.blocking import PARTIAL_START
from .planning.partition import partition
from .planning.plan import Plan, choose
from .planning.problem_key import may_split_off
from .planning.reuse import count_use, has_far_kernels, reading_time, takes_far_kernels
from .shapes import find_steps, simplify_stack
from .shared_packing import run_with_shared_copies, shared_panels, shared_rows

# What a worker's notes say that its arena holds: each packed block's source, and its place in the result.
_RIGHT_SOURCE, _RIGHT_FIRST, _LEFT_SOURCE, _LEFT_BEGIN, _LEFT_END = range(5)


@native
def _ready_right(worker: Worker, plan: Plan, block: Block, index: int, first: int, last: int) -> None:
    call, params, notes = plan.call, plan.params, worker.notes
    right = call.operands[plan.right]
    step = view(Packed, call.packed).block_stride if call.packed else plan.depth_block * right.depth_step
    block.right = block.bases[plan.right] + index * step
    block.depth_ahead = max(call.depth - (index + 1) * plan.depth_block, 0)
    if call.packed:  # its next panel follows on, and its steps may be up to eight deep
        block.depth_ahead = plan.depth_block if last < plan.columns else block.depth_ahead >> 3
        if worker.member:
            packed = view(Packed, call.packed)
            start = block.right + quotient(first, packed.width) * packed.panel_stride
            note_reading(worker, start, quotient(last - first, packed.width) * packed.panel_stride)
    if plan.shared_right:
        pack_right(plan, block, shared_panels(plan, index, first), first, last, True)
    elif params.pack_right:
        is_there = notes[_RIGHT_SOURCE] == block.right and notes[_RIGHT_FIRST] == first and plan.depth_blocks == 1
        notes[_RIGHT_SOURCE], notes[_RIGHT_FIRST] = block.right, first
        pack_right(plan, block, worker.arena, first, last, is_there)


@native
def _multiply_block(
    worker: Worker, plan: Plan, block: Block, layer: int, top: int, bottom: int, first: int, last: int
) -> None:
    """All of the depth, or with split-K one part of it, for a range of rows and one block of columns."""
    call, params = plan.call, plan.params
    left, source = call.operands[plan.left], block.bases[plan.left]
    begin = layer * plan.split_blocks if plan.split_k > 1 else 0
    end = min(begin + plan.split_blocks, plan.depth_blocks)
    block.partial_stride, block.partial_gap = plan.partial_pitch, plan.rows * plan.partial_pitch
    block.partial = worker.arena + PARTIAL_START - top * plan.partial_pitch - first * params.total_size
    if plan.split_k > 1:
        block.partial = plan.job.arena + PARTIAL_START + layer * block.partial_gap
    if plan.is_reducing:
        block.depth, block.partial_count = 0, plan.split_k
        macrokernel(plan, block, top, bottom, first, last)
        return
    notes = worker.notes
    is_kept = notes[_LEFT_SOURCE] == source and notes[_LEFT_BEGIN] <= top and bottom <= notes[_LEFT_END]
    if plan.keeps_left and not is_kept:
        notes[_LEFT_SOURCE], notes[_LEFT_BEGIN], notes[_LEFT_END] = source, top, bottom
    index = begin
    while index < end:
        block.first_depth = index * plan.depth_block
        block.depth = min(plan.depth_block, call.depth - block.first_depth)
        block.partial_count, block.finish = index > begin, index == end - 1 and plan.split_k == 1
        _ready_right(worker, plan, block, index, first, last)
        row = top
        while row < bottom:
            stop = min(row + params.chunk_rows, bottom)
            block.left = source + block.first_depth * left.depth_step
            if plan.shared_left:
                pack_left(plan, block, shared_rows(plan, index, row), row, stop, True)
            elif params.pack_left:
                place = index * plan.block_rows + row - notes[_LEFT_BEGIN] if plan.keeps_left else 0
                pack_left(plan, block, worker.arena + params.left_start + place * plan.left_pitch, row, stop, is_kept)
            macrokernel(plan, block, row, stop, first, last)
            if not keep_going(worker):
                return
            row = stop
        index += 1


@native
def compute_units(worker: Worker, plan: Plan, begin: int, end: int) -> None:
    call, params, block = plan.call, plan.params, on_stack(Block)
    is_one_per_matrix = plan.units_per_block * plan.column_blocks * plan.row_blocks * plan.depth_blocks == 1
    while begin < end and keep_going(worker):
        block_index = quotient(begin, plan.units_per_block)
        unit = begin - block_index * plan.units_per_block
        count = min(end - begin, plan.units_per_block - unit)
        row_index = quotient(block_index, plan.column_blocks)
        layer = quotient(row_index, plan.row_blocks)
        tiles = (block_index - row_index * plan.column_blocks) * plan.column_tiles
        first = quotient(tiles, plan.column_blocks) * params.nr
        last = min(quotient(tiles + plan.column_tiles, plan.column_blocks) * params.nr, plan.columns)
        block_top = (row_index - layer * plan.row_blocks) * plan.block_rows
        bottom = min(block_top + min((unit + count) * plan.unit_rows, plan.block_rows), plan.rows)
        top = max(block_top + unit * plan.unit_rows, quotient(first, params.mr) * params.mr if params.mirror else 0)
        start_block(block, plan, plan.only_matrix if plan.split_k > 1 else layer)
        if is_one_per_matrix:  # the packers and kernels walk a run of the stack
            in_line = call.extents[2] - (layer - quotient(layer, call.extents[2]) * call.extents[2])
            count = block.matrices = min(end - begin, in_line, params.run_length)
        if top < bottom:
            _multiply_block(worker, plan, block, layer, top, bottom, first, last)
        begin += count


@native
def _compute_own_units(worker: Worker, begin: int, end: int) -> None:
    compute_units(worker, view(Plan, worker.job.plan), begin, end)


_compute_task = pointer_to(_compute_own_units)


@on_demand
def _run_split_k(plan: Plan) -> int:
    """Two jobs for each matrix: sum each part of the depth, then add the parts.

    The jobs may be short, so the whole stack is watched for Ctrl-C here.
    """
    job, watcher = plan.job, on_stack(Worker)
    units, threads, job.status = job.units, job.threads, DONE
    join(watcher, job, 0)
    released = let_python_run(watcher, job.duration * min(plan.matrices, 1 << 22))
    while plan.only_matrix < plan.matrices and keep_going(watcher):
        job.units, job.threads, plan.is_reducing = units, threads, 0
        if run_job(job) == DONE:
            job.units, plan.is_reducing = quotient(units, plan.split_k), 1
            job.threads = threads if plan.split_k * plan.rows * plan.partial_pitch > 1 << 19 else 1
            run_job(job)
        plan.only_matrix += 1
    if released:
        c_api.retake_gil(released)
    return job.status


@native
def _mirror_stripes(worker: Worker, begin: int, end: int) -> None:
    plan = view(Plan, worker.job.plan)
    out = plan.call.operands[OUT]
    while begin < end and keep_going(worker):
        first = begin * plan.params.nr
        diagonal, width = out.data + first * (out.steps[1] + out.size), min(plan.params.nr, plan.rows - first)
        source, target, rest = diagonal + width * out.steps[1], diagonal + width * out.size, plan.rows - first - width
        call_pointer(plan.params.mirror, source, out.size, out.steps[1], width, rest, target, out.steps[1])
        begin += 1


_mirror_task = pointer_to(_mirror_stripes)


@on_demand
def _mirror(plan: Plan) -> int:
    """Fill in the tiles above the diagonal, which were skipped."""
    job = plan.job
    job.task, job.units, job.grain, job.stretch = _mirror_task(), ceil_div(plan.rows, plan.params.nr), 1, 1
    job.duration = plan.rows * plan.rows * plan.call.operands[OUT].size >> 6
    job.threads = min(job.threads, 1 + (job.duration >> 13))
    return run_job(job)


@native
def _may_be_cached(plan: Plan) -> bool:
    call = plan.call
    return plan.is_hot != 0 and plan.scans.can_repeat != 0 and call.is_part | call.copies | call.scatter == 0


@native
def _run_plan(plan: Plan) -> int:
    job = plan.job
    if plan.is_one_block and not plan.call.is_dry_run:
        block = on_stack(Block)
        start_block(block, plan, 0)
        return RAISED if _may_be_cached(plan) and remember(plan, block) != DONE else run_one_block(plan, block)
    if partition(plan) != DONE:
        return RAISED
    if plan.call.is_dry_run:
        return report_plan(plan.address)
    job.task, job.plan, job.arena = _compute_task(), plan.address, borrow_arena() if plan.needs_arena else 0
    if plan.needs_arena and job.arena == 0:
        return RAISED
    if plan.shared_left or plan.shared_right:
        status = run_with_shared_copies(plan)
    else:
        status = _run_split_k(plan) if plan.split_k > 1 else run_job(job)
    return_arena(job.arena)
    return _mirror(plan) if status == DONE and plan.params.mirror else status


@native
def _columns_to_split_off(plan: Plan) -> int:
    """A few last columns would cost a whole vector each. As a product of their own, they get a form that suits them."""
    excess, depth = plan.columns & plan.params.lanes - 1, plan.call.depth
    pays = may_split_off(plan.rows, depth, plan.columns) and plan.columns <= 320
    return excess if pays and excess <= plan.params.most_split_off and not plan.call.is_part else 0


@native
def _move_columns(call: Call, count: int) -> None:
    for index in range(call.count):
        operand = call.operands[call.slots[index]]
        operand.data += operand.steps[0] * count


@native
def _choose_and_run(call: Call) -> int:
    """The whole product, or its last columns and then the `rest`."""
    plan, rest = on_stack(Plan), 0
    while True:
        if call.is_dry_run and has_far_kernels(call) and choose(plan, call, True) == RAISED:  # for `warmup`
            return RAISED
        status = choose(plan, call, takes_far_kernels(call))
        excess = _columns_to_split_off(plan) if status == DONE else 0
        if excess:
            call.is_part, call.extents[0], rest = 1, excess, plan.columns - excess
            _move_columns(call, rest)
            continue
        if status == DONE:
            status = _run_plan(plan)
        is_again = status == DONE and plan.params.may_decline != 0 and must_run_again(call)
        if status != DONE or (rest == 0 and not is_again):
            return status
        if call.config == 0:
            return RAISED
        if plan.params.swapped:
            swap_axes(call, 0, 1)
        if not is_again:
            _move_columns(call, -rest)
            call.extents[0], rest = rest, 0


@native
def _plan_and_run(call: Call) -> int:
    is_empty = count_from(call.extents, 0, call.ndim) == 0
    status = DONE if is_empty or call.fresh_out else separate_from_out(call)
    if status == DONE:
        status = find_steps(call)
    if status == DONE and not is_empty:
        status = simplify_stack(call)
        if status == DONE:
            status = _choose_and_run(call)
    free_copies(call)
    return status


@native
def multiply(call: Call) -> int:
    """Compute a call that has passed `find_result` and has an `out`. Returns a status."""
    if call.fast and allow_fast_methods(call) != DONE:
        return RAISED
    count_use(call)
    status = CACHE_MISS if reading_time(call) else run_cached_plan(call)
    return _plan_and_run(call) if status == CACHE_MISS else status


@native
def plan_repeats(plan: Plan, call: Call) -> int:
    """Plan a call that `repeats`, for a task to run with `compute_units`. It is not empty. Returns a status."""
    call.threads, status = 1, find_steps(call)
    if status == DONE:
        status = simplify_stack(call)
    if status == DONE:
        status = choose(plan, call, False)
    if status == DONE:
        status = partition(plan)
    return report_plan(plan.address) if status == DONE and call.is_dry_run else status
