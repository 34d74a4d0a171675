"""A convolution's loops: over boxes of pixels, blocks of the depth, and a box's pieces that share their taps."""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import call_pointer, ceil_div, on_stack, pointer_to, quotient, view, words_at
from ..jit.records import Record, record
from ..matmul.forms.prefetch import CACHE_LINE
from ..matmul.slots import LEFT, PRODUCT_SLOTS, RIGHT
from ..registry import MAX_TILE_ROWS
from ..runtime.broadcasting import align_with_result, count_from
from ..runtime.builtin import report_plan
from ..runtime.call import DONE, OUT, RAISED, Call
from ..runtime.overlap import free_copies, separate_from_out
from ..threads.arenas import borrow_arena, return_arena
from ..threads.jobs import Worker, keep_going
from ..threads.pool import run_job
from .geometry import Span, find_span
from .microkernels import RUN_BYTES, Piece, Run
from .plan import BOX_PIXELS, MOST_DEPTH, Plan, make_plan
from .select import HAS_ROWS, LARGE, SLOT_BITS, Kernels

# The arena's parts, in bytes: the runs, each slot's table, a packed block of plain filters, and partial sums.
_TABLES_START = MOST_DEPTH * RUN_BYTES
_TABLE_BYTES = 8 * BOX_PIXELS * MAX_TILE_ROWS + 5 * CACHE_LINE  # at worst, each pixel fills a tile
_FILTERS_START = _TABLES_START + PRODUCT_SLOTS * _TABLE_BYTES
_PARTIAL_START = _FILTERS_START + (2 << 20)
_PACKED_BLOCK = 0  # a worker's note of which block of the filters its arena holds, counted from 1


@record
class _Box(Record):
    """One unit of work, at one block of the depth. Its pixels lie from `begin` to `end` on each of the result's axes.

    `row` is the first in the tables that no earlier piece has taken. `tabled` has a bit for each slot with its own.
    """

    begin: Annotated[list[int], 4]
    end: Annotated[list[int], 4]
    first_group: int
    top: int
    bottom: int
    row: int
    tabled: int
    down: Span
    across: Span


@native
def _part(total: int, parts: int, index: int) -> int:
    """Where the `index`th of so many even parts begins."""
    each = quotient(total, parts)
    return each * index + min(index, total - each * parts)


@native
def _start(piece: Piece, box: _Box, plan: Plan, arena: int) -> None:
    call, block, out = plan.call, piece.block, plan.call.operands[OUT].steps
    block.call, block.status, block.left_step = call, plan.job.address, plan.run_step
    block.left_gap, block.right_gap = plan.channels * call.operands[LEFT].steps[0], plan.group_stride
    block.right_stride, block.partial_stride, block.partial_gap = plan.panel_stride, 0, 0
    piece.group_columns, piece.runs, piece.ahead, piece.pace, box.tabled = plan.columns, arena, arena, 0, 0
    for index in range(call.count):
        slot = call.slots[index]
        if slot == LEFT or plan.kind >> SLOT_BITS * slot & HAS_ROWS:
            steps = call.operands[slot].steps
            owner = OUT if steps[1] == out[1] and steps[2] == out[2] and steps[3] == out[3] else slot
            piece.tables[slot] = arena + _TABLES_START + owner * _TABLE_BYTES
            box.tabled |= 1 << owner


@native
def _find_box(piece: Piece, box: _Box, plan: Plan, unit: int) -> None:
    call, block, nr = plan.call, piece.block, plan.params.nr
    for axis in range(1, 4):
        rest = quotient(unit, plan.cuts[axis])
        index, unit = unit - rest * plan.cuts[axis], rest
        box.begin[axis] = _part(call.extents[axis], plan.cuts[axis], index)
        box.end[axis] = _part(call.extents[axis], plan.cuts[axis], index + 1)
    rest = quotient(unit, plan.column_blocks)
    index = unit - rest * plan.column_blocks
    box.begin[0] = _part(plan.column_tiles, plan.column_blocks, index) * nr
    box.end[0] = min(_part(plan.column_tiles, plan.column_blocks, index + 1) * nr, plan.columns)
    box.first_group = _part(plan.groups, plan.group_blocks, rest)
    block.matrices = _part(plan.groups, plan.group_blocks, rest + 1) - box.first_group
    block.left = call.operands[LEFT].data + box.first_group * block.left_gap
    for index in range(call.count):
        operand = call.operands[call.slots[index]]
        block.bases[call.slots[index]] = operand.data + box.first_group * plan.columns * operand.steps[0]


@native
def _pack_filters(plan: Plan, box: _Box, groups: int, target: int) -> None:
    """The box's block of plain filters, one tap at a time."""
    filters, params, columns = plan.call.operands[RIGHT], plan.params, box.end[0] - box.begin[0]
    strides = filters.strides
    for group in range(groups):
        k, start = box.top, filters.data + ((box.first_group + group) * plan.columns + box.begin[0]) * strides[0]
        while k < box.bottom:
            tap = quotient(k, plan.channels)
            row, channel = quotient(tap, plan.across.taps), k - tap * plan.channels
            count = min(plan.channels - channel, box.bottom - k)
            source = start + channel * strides[1] + row * strides[2] + (tap - row * plan.across.taps) * strides[3]
            copy = target + group * plan.group_stride + (k - box.top) * params.depth_bytes
            call_pointer(params.pack, source, strides[0], strides[1], columns, count, copy, plan.panel_stride)
            k += count


@native
def _point_at_filters(worker: Worker, piece: Piece, box: _Box, plan: Plan, number: int) -> None:
    """`number` tells the box's block of the filters from all others."""
    call, params, block = plan.call, plan.params, piece.block
    before = quotient(box.begin[0], params.width) * plan.panel_stride
    if params.pack:
        if worker.notes[_PACKED_BLOCK] != number or plan.depth_block < call.depth:
            _pack_filters(plan, box, block.matrices, worker.arena + _FILTERS_START)
        worker.notes[_PACKED_BLOCK], block.right = number, worker.arena + _FILTERS_START - before
        return
    start = call.operands[RIGHT].data
    block.right = start + box.first_group * plan.group_stride + box.top * params.depth_bytes
    if plan.kind & LARGE:  # the next block follows on. It is fetched in the first two thirds of this one's steps
        panels = ceil_div(box.end[0] - box.begin[0], params.width)
        piece.ahead = block.right + before + (panels - 1) * plan.panel_stride
        piece.ahead += (box.bottom - box.top) * params.depth_bytes
        pixels = (box.end[1] - box.begin[1]) * (box.end[2] - box.begin[2]) * (box.end[3] - box.begin[3])
        is_last = piece.ahead >= start + plan.groups * plan.group_stride
        piece.pace = 0 if is_last else min(ceil_div(3 * params.depth_bytes * params.mr, 2 * pixels), CACHE_LINE)
        piece.ahead -= is_last


@native
def _list_runs(piece: Piece, box: _Box, plan: Plan) -> None:
    """The parts of the box's block of the depth whose taps lie inside the image."""
    channels, line, end = plan.channels, plan.across.taps * plan.channels, piece.runs
    first, last = quotient(box.top, max(line, 1)), ceil_div(box.bottom, max(line, 1))
    for row in range(max(box.down.first, first), min(box.down.last, last)):
        k = max(row * line + box.across.first * channels, box.top)
        stop = min(row * line + box.across.last * channels, box.bottom)
        while k < stop:
            run, tap = view(Run, end), quotient(k - row * line, channels)
            channel = k - row * line - tap * channels
            run.left = row * plan.down.step + tap * plan.across.step + channel * plan.run_step
            run.begin = (k - box.top) * plan.params.depth_bytes
            k = min(k - channel + plan.run_length, stop)
            run.end, end = (k - box.top) * plan.params.depth_bytes, end + RUN_BYTES
    piece.runs_end = end


@native
def _fill_table(table: list[int], steps: list[int], box: _Box, stop: int) -> None:
    """The offset of each pixel of a piece. Rows from there to `stop` repeat the last."""
    row, width, step = box.row, box.across.end - box.across.begin, steps[1]
    for image in range(box.begin[3], box.end[3]):
        for line in range(box.down.begin, box.down.end):
            offset, end = image * steps[3] + line * steps[2] + box.across.begin * step, row + width
            while row < end:
                table[row] = offset
                row, offset = row + 1, offset + step
    while row < stop:
        table[row] = table[row - 1]
        row += 1


@native
def _multiply_piece(piece: Piece, box: _Box, plan: Plan) -> None:
    """In as few tiles as there can be, whose heights differ by at most one."""
    call, block, mr = plan.call, piece.block, plan.params.mr
    pixels = (box.across.end - box.across.begin) * (box.down.end - box.down.begin) * (box.end[3] - box.begin[3])
    tiles = ceil_div(pixels, mr)
    height = ceil_div(pixels, tiles) if plan.is_hot else mr
    stop = box.row + (pixels if plan.is_hot else tiles * mr)
    middle = stop - (tiles * height - (stop - box.row)) * (height - 1)
    for index in range(call.count if box.top == 0 else 0):
        slot = call.slots[index]
        if box.tabled >> slot & 1:
            _fill_table(words_at(piece.tables[slot]), call.operands[slot].steps, box, stop)
    _list_runs(piece, box, plan)
    whole = box.end[0] - box.end[0] % plan.params.nr
    for part in range(4):
        block.row_begin, block.row_end = middle if part & 2 else box.row, stop if part & 2 else middle
        block.column_begin, block.column_end = whole if part & 1 else box.begin[0], box.end[0] if part & 1 else whole
        if block.row_begin < block.row_end and block.column_begin < block.column_end:
            call_pointer(view(Kernels, plan.kernels[part & 1]).addresses[height - (part >> 1)], piece.address)
    box.row = stop


@native
def _multiply_box(piece: Piece, box: _Box, plan: Plan) -> None:
    box.row, box.down.end = 0, box.begin[2]
    while box.down.end < box.end[2]:
        find_span(box.down, plan.down, box.down.end, box.end[2])
        box.across.end = box.begin[1]
        while box.across.end < box.end[1]:
            find_span(box.across, plan.across, box.across.end, box.end[1])
            _multiply_piece(piece, box, plan)


@native
def _compute_units(worker: Worker, begin: int, end: int) -> None:
    plan, piece, box = view(Plan, worker.job.plan), on_stack(Piece), on_stack(_Box)
    block, depth, size = piece.block, plan.call.depth, plan.params.total_size
    _start(piece, box, plan, worker.arena)
    block.partial_stride = plan.params.nr * size
    for unit in range(begin, end):
        _find_box(piece, box, plan, unit)
        block.partial, box.bottom, block.finish = worker.arena + _PARTIAL_START - box.begin[0] * size, 0, 0
        while not block.finish:
            if not keep_going(worker):
                return
            box.top, box.bottom = box.bottom, min(box.bottom + plan.depth_block, depth)
            block.partial_count, block.finish = box.top > 0, box.bottom == depth
            _point_at_filters(worker, piece, box, plan, quotient(unit, plan.boxes) + 1)
            _multiply_box(piece, box, plan)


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
def convolve(call: Call) -> int:
    """Compute a call that has passed `find_result` and has an `out`. Returns a status."""
    is_empty = count_from(call.extents, 0, 4) == 0
    status = DONE if is_empty or call.fresh_out else separate_from_out(call)
    for index in range(call.count):
        slot = call.slots[index]
        if status == DONE and slot != LEFT and slot != RIGHT:
            status = align_with_result(call, slot, call.extents)
    if status == DONE and not is_empty:
        status = _plan_and_run(call)
    free_copies(call)
    return status
