"""A convolution's loops: over boxes of pixels, blocks of the depth, and a box's pieces that share their taps."""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import address_of, call_pointer, ceil_div, on_stack, part, pointer_to, quotient, view, words_at
from ..jit.records import CACHE_LINE, Record, record
from ..matmul.slots import LEFT, PRODUCT_SLOTS, RIGHT
from ..registry import MAX_TILE_ROWS
from ..runtime.broadcasting import align_with_result, count_from
from ..runtime.builtin import report_plan
from ..runtime.call import DONE, OUT, RAISED, Call
from ..runtime.overlap import free_copies, separate_from_out
from ..threads.jobs import Worker, keep_going
from ..threads.pool import run_with_arena
from .geometry import FAST, Span, find_span
from .kernel_params import Kernels
from .microkernels import RUN_BYTES, Piece, Run
from .minimal.driver import DIRECT, filter_minimally
from .partition import BOX_PIXELS, partition
from .plan import MOST_DEPTH, Plan, choose, strip_kind
from .select import has_rows

# The arena's parts, in bytes: the runs, each slot's table, a packed block of plain filters, and partial sums or
# a box's transposed image.
_TABLES_START = MOST_DEPTH * RUN_BYTES
_TABLE_BYTES = 8 * BOX_PIXELS * MAX_TILE_ROWS + 5 * CACHE_LINE  # at worst, each pixel fills a tile
_FILTERS_START = _TABLES_START + PRODUCT_SLOTS * _TABLE_BYTES
_PARTIAL_START = _FILTERS_START + (2 << 20)
_PACKED_BLOCK = 0  # a worker's note of which block of the filters its arena holds, counted from 1


@record
class _Box(Record):
    """One unit of work, at one block of the depth. Its pixels lie from `begin` to `end` on each of the result's axes.

    `row` is the first in the tables that no earlier piece has taken. `tabled` has a bit for each slot with its own.
    `image` is where the sliding kernel finds the first tap of the result's first pixel.
    """

    begin: Annotated[list[int], 4]
    end: Annotated[list[int], 4]
    image: int
    filter_block: int
    first_group: int
    top: int
    bottom: int
    row: int
    tabled: int
    down: Span
    across: Span


@native
def _start(piece: Piece, box: _Box, plan: Plan, arena: int) -> None:
    call, block, out = plan.call, piece.block, plan.call.operands[OUT].steps
    block.call, block.status, block.left_step = call, plan.job.address, plan.run_step
    block.left_gap, block.right_gap = plan.channels * call.operands[LEFT].steps[0], plan.group_stride
    block.right_stride, block.partial_stride, block.partial_gap = plan.panel_stride, 0, 0
    piece.group_columns, piece.runs, piece.ahead, piece.pace, box.tabled = plan.columns, arena, arena, 0, 0
    for index in range(call.count):
        slot = call.slots[index]
        if slot == LEFT or has_rows(plan.kind, slot):
            steps = call.operands[slot].steps
            owner = OUT if steps[1] == out[1] and steps[2] == out[2] and steps[3] == out[3] else slot
            piece.tables[slot] = arena + _TABLES_START + owner * _TABLE_BYTES
            box.tabled |= 1 << owner


@native
def _find_box(piece: Piece, box: _Box, plan: Plan, unit: int) -> None:
    call, block, nr = plan.call, piece.block, plan.params.nr
    if plan.shares_filters:
        box.filter_block, unit = quotient(unit, plan.boxes), unit % plan.boxes
    else:
        box.filter_block, unit = unit % plan.filter_blocks, quotient(unit, plan.filter_blocks)
    for axis in range(1, 4):
        rest = quotient(unit, plan.cuts[axis])
        index, unit = unit - rest * plan.cuts[axis], rest
        box.begin[axis] = part(call.extents[axis], plan.cuts[axis], index)
        box.end[axis] = part(call.extents[axis], plan.cuts[axis], index + 1)
    rest = quotient(box.filter_block, plan.column_blocks)
    index = box.filter_block - rest * plan.column_blocks
    box.begin[0] = part(plan.column_tiles, plan.column_blocks, index) * nr
    box.end[0] = min(part(plan.column_tiles, plan.column_blocks, index + 1) * nr, plan.columns)
    box.first_group = part(plan.groups, plan.group_blocks, rest)
    block.matrices = part(plan.groups, plan.group_blocks, rest + 1) - box.first_group
    block.left = call.operands[LEFT].data + box.first_group * block.left_gap
    for index in range(call.count):
        operand = call.operands[call.slots[index]]
        block.bases[call.slots[index]] = operand.data + box.first_group * plan.columns * operand.steps[0]


@native
def _pack_filters(plan: Plan, box: _Box, groups: int, target: int) -> None:
    """The box's block of plain filters, from the start of a panel and one tap at a time."""
    filters, params, first = plan.call.operands[RIGHT], plan.params, box.begin[0] - box.begin[0] % plan.params.width
    strides, columns = filters.strides, box.end[0] - first
    for group in range(groups):
        k, start = box.top, filters.data + ((box.first_group + group) * plan.columns + first) * strides[0]
        while k < box.bottom:
            tap = quotient(k, plan.channels)
            row, channel = quotient(tap, plan.across.taps), k - tap * plan.channels
            count = min(plan.channels - channel, box.bottom - k)
            source = start + channel * strides[1] + row * strides[2] + (tap - row * plan.across.taps) * strides[3]
            copy = target + group * plan.group_stride + (k - box.top) * params.depth_bytes
            call_pointer(params.pack, source, strides[0], strides[1], columns, count, copy, plan.panel_stride)
            k += count


@native
def _point_at_filters(worker: Worker, piece: Piece, box: _Box, plan: Plan) -> None:
    call, params, block, number = plan.call, plan.params, piece.block, box.filter_block + 1
    before = quotient(box.begin[0], params.width) * plan.panel_stride
    if params.pack:
        if worker.notes[_PACKED_BLOCK] != number or plan.depth_block < call.depth:
            _pack_filters(plan, box, block.matrices, worker.arena + _FILTERS_START)
        worker.notes[_PACKED_BLOCK], block.right = number, worker.arena + _FILTERS_START - before
        return
    start = call.operands[RIGHT].data
    block.right = start + box.first_group * plan.group_stride + box.top * params.depth_bytes
    if plan.prefetches:  # the next block follows on. It is fetched in the first two thirds of this one's steps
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
    for row in range(box.down.first, box.down.last):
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
def _fill_table(table: int, steps: list[int], box: _Box, plan: Plan, stop: int) -> None:
    """The offset of each pixel of a piece. Rows from there to `stop` repeat the last."""
    first = box.begin[3] * steps[3] + box.down.begin * steps[2] + box.across.begin * steps[1]
    width, lines, images = box.across.end - box.across.begin, box.down.end - box.down.begin, box.end[3] - box.begin[3]
    call_pointer(plan.params.list_offsets, table + 8 * box.row, first, address_of(steps), width, lines, images)
    for row in range(box.row + width * lines * images, stop):
        words_at(table)[row] = words_at(table)[row - 1]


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
            _fill_table(piece.tables[slot], call.operands[slot].steps, box, plan, stop)
    _list_runs(piece, box, plan)
    whole = box.end[0] - box.end[0] % plan.params.nr
    for corner in range(4):
        block.row_begin, block.row_end = middle if corner & 2 else box.row, stop if corner & 2 else middle
        block.column_begin = whole if corner & 1 else box.begin[0]
        block.column_end = box.end[0] if corner & 1 else whole
        if block.row_begin < block.row_end and block.column_begin < block.column_end:
            call_pointer(view(Kernels, plan.kernels[corner & 1]).addresses[height - (corner >> 1)], piece.address)
    box.row = stop


@native
def _transpose_box(box: _Box, plan: Plan, target: int) -> None:
    """Copy the part of a planar image that a box reads, and point the box at the copy."""
    x, down, across = plan.call.operands[LEFT], plan.down, plan.across
    top, left, pitch = box.begin[2] * down.stride, box.begin[1] * across.stride, quotient(down.step, down.dilation)
    bottom = min((box.end[2] - 1) * down.stride + (down.taps - 1) * down.dilation + 1, down.before + down.size)
    first = max(left, across.before)
    pixels = min((box.end[1] - 1) * across.stride + across.taps, across.before + across.size) - first
    source = x.data + box.begin[3] * x.strides[0] + first * x.size + box.begin[0] * x.strides[3]
    for row in range(max(top, down.before), bottom if pixels > 0 else 0):
        start, copy = source + row * x.strides[1], target + (row - top) * pitch + (first - left) * across.step
        call_pointer(plan.transpose, start, x.size, x.strides[3], pixels, box.end[0] - box.begin[0], copy, across.step)
    box.image = target - top * pitch - left * across.step - box.begin[0] * plan.params.total_size


@native
def _slide_down(piece: Piece, box: _Box, plan: Plan) -> None:
    """The lines of a strip that share their rows of the filter."""
    call, block, x = plan.call, piece.block, plan.call.operands[LEFT]
    _list_runs(piece, box, plan)
    block.matrices, block.row_begin, block.left_gap = box.down.end - box.down.begin, box.begin[1], x.steps[2]
    block.column_begin, block.column_end, block.left_step = box.begin[0], box.end[0], plan.across.step
    for image in range(box.begin[3], box.end[3]):
        for index in range(call.count):
            operand = call.operands[call.slots[index]]
            block.bases[call.slots[index]] = operand.data + image * operand.steps[3] + box.down.begin * operand.steps[2]
        block.left = box.image + image * x.steps[3] + box.down.begin * x.steps[2] + box.begin[1] * x.steps[1]
        call_pointer(plan.kernels[strip_kind(plan, box.begin[1], box.end[1])], piece.address)


@native
def _next_lines(box: _Box, plan: Plan) -> None:
    """Move `box.down` on to the next lines, and keep only the rows of the filter that are in this block of the depth.

    Lines that then agree are joined, which fills the tiles at the corners. That keeps the pixels' order in the tables,
    unless the shape is cold and each piece ends with spare rows.
    """
    down, following, length = box.down, on_stack(Span), max(plan.across.taps * plan.channels, 1)
    down.begin = down.end
    while down.end < box.end[2]:
        find_span(following, plan.down, down.end, box.end[2])
        first, last = max(following.first, quotient(box.top, length)), min(following.last, ceil_div(box.bottom, length))
        if down.end > down.begin and (first != down.first or last != down.last):
            return
        down.first, down.last, down.end = first, last, following.end
        if not (plan.is_hot and plan.depth_block < plan.call.depth):
            return


@native
def _multiply_box(piece: Piece, box: _Box, plan: Plan) -> None:
    box.row, box.across.end = 0, box.begin[1]
    while box.across.end < box.end[1]:
        if plan.strips:
            box.across.first, box.across.last, box.across.end = 0, plan.across.taps, box.end[1]
        else:
            find_span(box.across, plan.across, box.across.end, box.end[1])
        box.down.end = box.begin[2]
        while box.down.end < box.end[2]:
            _next_lines(box, plan)
            if plan.strips:
                _slide_down(piece, box, plan)
            else:
                _multiply_piece(piece, box, plan)


@native
def _compute_units(worker: Worker, begin: int, end: int) -> None:
    plan, piece, box = view(Plan, worker.job.plan), on_stack(Piece), on_stack(_Box)
    block, depth, size = piece.block, plan.call.depth, plan.params.total_size
    _start(piece, box, plan, worker.arena)
    # The hardware prefetches a line or two past a box. Neighbouring threads move apart, to spare each other's results.
    piece.goes_up = plan.job.threads > 1 and quotient(begin * plan.job.threads, plan.job.units) & 1 == 0
    block.partial_stride = plan.params.nr * size
    for unit in range(begin, end):
        _find_box(piece, box, plan, unit)
        box.image = plan.call.operands[LEFT].data
        if plan.transpose:
            _transpose_box(box, plan, worker.arena + _PARTIAL_START)
        block.partial, box.bottom, block.finish = worker.arena + _PARTIAL_START - box.begin[0] * size, 0, 0
        while not block.finish:
            if not keep_going(worker):
                return
            box.top, box.bottom = box.bottom, min(box.bottom + plan.depth_block, depth)
            block.partial_count, block.finish = box.top > 0, box.bottom == depth
            _point_at_filters(worker, piece, box, plan)
            _multiply_box(piece, box, plan)


_compute_task = pointer_to(_compute_units)


@native
def _plan_and_run(call: Call) -> int:
    plan = on_stack(Plan)
    if choose(plan, call) != DONE or partition(plan) != DONE:
        return RAISED
    plan.minimal = 0
    status = filter_minimally(plan) if call.settings[FAST] else DIRECT
    if status != DIRECT:
        return status
    if call.is_dry_run:
        return report_plan(plan.address)
    return run_with_arena(plan.job, _compute_task(), plan.address)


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
