"""Minimal filtering's plan and loops. A unit of work is a group of tiles and some panels of the filters.

A transform would spread a NaN or an infinity over its whole tile. So the pixels and the filters are looked at first,
and the direct convolution takes any that are irregular.
"""

from ...dtypes import BF16
from ...jit.callbacks import on_demand
from ...jit.native import native
from ...jit.primitives import address_of, call_pointer, ceil_div, on_stack, part, pointer_to, quotient, round_up, view
from ...jit.records import CACHE_LINE, CacheAligned, Ref, record
from ...matmul.slots import LEFT, RIGHT
from ...runtime.builtin import report_plan
from ...runtime.call import DONE, OUT, RAISED, Call
from ...threads.arenas import ARENA_BYTES, borrow_arena, return_arena
from ...threads.jobs import Job, Worker, keep_going
from ...threads.limits import threads_for
from ...threads.pool import run_with_arena
from ..geometry import Axis, Filters
from ..kernel_params import Types
from ..plan import Plan
from .algebra import TAPS
from .kernel_params import LEAST_CHANNELS, LEAST_FILTERS, MOST_CHANNELS, Routines, routines_for
from .routines import Patch

DIRECT = -1  # the status of a call that is left to the direct convolution
NOT_3X3, UNPACKED, TOO_NARROW, TOO_LARGE, NARROW_RESULT, NO_GAIN = range(-6, 0)  # `Plan.minimal` for such a call
_BFLOAT16 = BF16.code
_DEPTH_BLOCK = 256
_FILTERS_JOB = 11_000  # nanoseconds that transforming any filters takes, with handing them to the other threads
_GROUP_BYTES = 448 << 10  # of a group's transformed pixels and sums, which stay in L2
_LEAST_TILES, _MOST_TILES = 16, 48  # of a group. Fewer would wait for the filters


@record
class Tiling(CacheAligned):
    """An image has `down` by `across` tiles of `side`, and all images `tiles`, which are cut into `groups`.

    A transformed tile takes `tile_bytes` with its positions `pitch` apart, and its sums for one panel `sums_bytes`.
    """

    job: Job
    plan: Ref[Plan]
    routines: Ref[Routines]
    side: int
    positions: int
    down: int
    across: int
    tiles: int
    groups: int
    panels: int
    panel_groups: int
    pitch: int
    tile_bytes: int
    sums_bytes: int
    panel_bytes: int
    filters: int
    is_irregular: int


@native
def _check_lines(worker: Worker, begin: int, end: int) -> None:
    tiling, patch = view(Tiling, worker.job.plan), on_stack(Patch)
    plan, patch.block.call = tiling.plan, tiling.plan.call
    x = plan.call.operands[LEFT]
    while begin < end and keep_going(worker):
        image = quotient(begin, x.shape[1])
        line = x.data + image * x.strides[0] + (begin - image * x.shape[1] + plan.down.before) * x.strides[1]
        if call_pointer(tiling.routines.check, patch.address, line + plan.across.before * x.strides[2]):
            tiling.is_irregular = 1
        begin += 1


@native
def _transform_filters(worker: Worker, begin: int, end: int) -> None:
    tiling = view(Tiling, worker.job.plan)
    plan, width, filters = tiling.plan, tiling.routines.width, tiling.plan.call.operands[RIGHT]
    while begin < end and keep_going(worker):
        start, count = filters.data + begin * width * filters.strides[0], min(plan.columns - begin * width, width)
        target = tiling.filters + begin * tiling.panel_bytes
        if call_pointer(tiling.routines.filters, start, address_of(filters.strides), count, plan.channels, target):
            tiling.is_irregular = 1
        begin += 1


@native
def _point_at(patch: Patch, tiling: Tiling, tile: int) -> None:
    call, line = tiling.plan.call, quotient(tile, tiling.across)
    image = quotient(line, tiling.down)
    patch.row, patch.column = (line - image * tiling.down) * tiling.side, (tile - line * tiling.across) * tiling.side
    for index in range(call.count):
        operand = call.operands[call.slots[index]]
        patch.block.bases[call.slots[index]] = operand.data + image * operand.steps[3]
    patch.pixels = patch.block.bases[LEFT]


@native
def _multiply(patch: Patch, tiling: Tiling, arena: int, panel: int, count: int) -> None:
    """Each position of `count` tiles by one panel, in as few rows of GEMM's tiles as there can be."""
    block, routines, channels = patch.block, tiling.routines, tiling.plan.channels
    stripes, step_bytes = ceil_div(count, routines.mr), routines.width * routines.size
    height = ceil_div(count, stripes)
    middle = count - (stripes * height - count) * (height - 1)
    block.column_begin, block.column_end = 0, routines.width
    for position in range(tiling.positions):
        block.partial, top = arena + count * tiling.tile_bytes + position * step_bytes, 0
        while top < channels:
            block.left = arena + position * tiling.pitch + top * routines.size
            block.right = tiling.filters + panel * tiling.panel_bytes + (position * channels + top) * step_bytes
            block.depth = block.depth_ahead = min(channels - top, _DEPTH_BLOCK)
            block.partial_count, block.row_begin, block.row_end = top > 0, 0, middle
            call_pointer(routines.products[height], block.address)
            if middle < count:
                block.row_begin, block.row_end = middle, count
                call_pointer(routines.products[height - 1], block.address)
            top += _DEPTH_BLOCK


@native
def _compute_units(worker: Worker, begin: int, end: int) -> None:
    tiling, patch = view(Tiling, worker.job.plan), on_stack(Patch)
    plan, routines, block = tiling.plan, tiling.routines, patch.block
    block.call, block.status, block.matrices, block.finish = plan.call, worker.job.address, 1, 0
    block.left_stride, block.partial_stride = tiling.tile_bytes, tiling.sums_bytes
    block.left_gap = block.right_gap = block.right_stride = block.partial_gap = 0
    patch.top, patch.left, patch.pitch = plan.down.before, plan.across.before, tiling.pitch
    for unit in range(begin, end):
        group = quotient(unit, tiling.panel_groups)
        first, last = part(tiling.tiles, tiling.groups, group), part(tiling.tiles, tiling.groups, group + 1)
        for tile in range(first, first if worker.notes[0] == group + 1 else last):
            _point_at(patch, tiling, tile)
            patch.target = worker.arena + (tile - first) * tiling.tile_bytes
            call_pointer(routines.pixels, patch.address)
        worker.notes[0], index = group + 1, unit - group * tiling.panel_groups
        for panel in range(
            part(tiling.panels, tiling.panel_groups, index), part(tiling.panels, tiling.panel_groups, index + 1)
        ):
            if not keep_going(worker):
                return
            _multiply(patch, tiling, worker.arena, panel, last - first)
            block.column_begin, block.column_end = (
                panel * routines.width,
                min((panel + 1) * routines.width, plan.columns),
            )
            for tile in range(first, last):
                _point_at(patch, tiling, tile)
                patch.sums = worker.arena + (last - first) * tiling.tile_bytes + (tile - first) * tiling.sums_bytes
                call_pointer(routines.sums, patch.address)


_check_task, _filters_task, _compute_task = map(pointer_to, (_check_lines, _transform_filters, _compute_units))


@native
def _suits(axis: Axis) -> bool:
    return axis.taps == TAPS and axis.stride == 1 and axis.dilation == 1 and axis.size > 0


@native
def _positions(side: int) -> int:
    return (side + TAPS - 1) * (side + TAPS - 1)


@native
def _cut_into_tiles(tiling: Tiling, call: Call, side: int) -> int:
    """Gives the rough time in nanoseconds. Like the choice that rests on it, it does not depend on the threads."""
    plan, params = tiling.plan, tiling.plan.params
    tiling.side, tiling.filters = side, view(Filters, call.packed).transformed[side] if call.packed else 0
    tiling.down, tiling.across = ceil_div(call.extents[2], side), ceil_div(call.extents[1], side)
    tiling.positions, tiling.tiles = _positions(side), tiling.down * tiling.across * call.extents[3]
    channels = round_up(plan.channels, params.lanes)
    columns = max(round_up(min(plan.columns, 1 << 20), params.lanes), 2 * params.lanes)
    is_strided = call.operands[LEFT].steps[0] != call.operands[LEFT].size
    transforms = channels * (110 if is_strided else 14) + columns * 12  # in the time of so many multiply-adds
    weights = plan.channels * columns * (0 if call.packed else 18)
    # Few tiles take as long as their filters do to arrive, and large filters come from further away.
    tiles = max(min(tiling.tiles, 1 << 20), 10 if plan.channels * columns < 1 << 16 else 16)
    products = (tiles * (plan.channels * columns + transforms) + weights) * tiling.positions
    return quotient(products, 8 * params.lanes) + (0 if call.packed else _FILTERS_JOB)


@native
def _has_filters(plan: Plan, side: int) -> bool:
    """Whether they are transformed for such tiles, or would fit an arena."""
    call, size = plan.call, plan.params.total_size
    if call.packed:
        return view(Filters, call.packed).transformed[side] != 0 and size == call.operands[RIGHT].size
    return _positions(side) * plan.channels * (plan.columns + 96) * size <= ARENA_BYTES


@native
def _share_out(tiling: Tiling, threads: int) -> None:
    routines, channels = tiling.routines, tiling.plan.channels
    tiling.pitch = round_up(channels * routines.size, CACHE_LINE) | CACHE_LINE
    tiling.tile_bytes = tiling.positions * tiling.pitch + CACHE_LINE
    tiling.sums_bytes = round_up(tiling.positions * routines.width * routines.size, CACHE_LINE) | CACHE_LINE
    each = tiling.tile_bytes + tiling.sums_bytes
    most = min(max(quotient(_GROUP_BYTES, each), _LEAST_TILES), _MOST_TILES, quotient(ARENA_BYTES, each))
    tiling.groups, tiling.panel_groups = ceil_div(tiling.tiles, most), 1
    if tiling.tiles >= threads * (_LEAST_TILES if tiling.panels >= threads else routines.mr):
        tiling.groups = round_up(tiling.groups, threads)
    elif tiling.groups % threads:
        tiling.panel_groups = min(threads, tiling.panels)


@native
def _run(tiling: Tiling, task: int, units: int, duration: int) -> int:
    job = tiling.job
    job.units, job.duration, job.grain = units, duration, 1 + quotient(units, 1 + (duration >> 11))
    job.threads = threads_for(1 if tiling.plan.params.needs_gil else tiling.plan.call.threads, duration)
    return run_with_arena(job, task, tiling.address) if job.threads else RAISED


@native
def _check_and_run(tiling: Tiling, duration: int) -> int:
    call, x = tiling.plan.call, tiling.plan.call.operands[LEFT]
    lines, tiling.is_irregular, tiling.job.stretch = x.shape[0] * x.shape[1], 0, 1
    status = _run(tiling, _check_task(), lines, min(lines * x.shape[2], 1 << 40) * x.shape[3] >> 4)
    if status == DONE and not call.packed:
        status = _run(tiling, _filters_task(), tiling.panels, tiling.panels * tiling.panel_bytes >> 4)
    if status != DONE or tiling.is_irregular:
        return DIRECT if status == DONE else status
    return _run(tiling, _compute_task(), tiling.groups * tiling.panel_groups, duration)


@native
def _objection(plan: Plan) -> int:
    """Why the call must be left to the direct convolution, or 0."""
    if not (_suits(plan.down) and _suits(plan.across)) or plan.channels != plan.call.operands[LEFT].shape[3]:
        return NOT_3X3
    if plan.columns < LEAST_FILTERS or not LEAST_CHANNELS <= plan.channels <= MOST_CHANNELS:
        return TOO_NARROW
    if not (_has_filters(plan, 2) or _has_filters(plan, 4)):
        return UNPACKED if plan.call.packed else TOO_LARGE
    has_all_range = plan.params.total_size == 4 and view(Types, plan.call.config).result_code == _BFLOAT16
    return 0 if has_all_range or plan.call.operands[OUT].size >= plan.params.total_size else NARROW_RESULT


@native
def _choose_side(tiling: Tiling, call: Call) -> int:
    """Cut into the quicker of the two kinds of tile. Gives its time."""
    small = _cut_into_tiles(tiling, call, 2)
    if _has_filters(tiling.plan, 4):
        large = _cut_into_tiles(tiling, call, 4)
        if large <= small or not _has_filters(tiling.plan, 2):
            return large
    return _cut_into_tiles(tiling, call, 2)


@native
def _direct_duration(plan: Plan) -> int:
    """It skips the taps that fall on the padding, which on a tiny image are many."""
    rows, columns = min(plan.down.size, TAPS), min(plan.across.size, TAPS)
    return quotient(plan.job.duration, TAPS * TAPS) * rows * columns


@on_demand
def filter_minimally(plan: Plan) -> int:
    """Run a planned call that has `fast=True`. Returns a status, which may be DIRECT."""
    call, tiling = plan.call, on_stack(Tiling)
    tiling.plan, plan.minimal = plan, _objection(plan)
    if plan.minimal:
        return DIRECT
    duration = _choose_side(tiling, call)
    if 5 * duration > 4 * _direct_duration(plan):
        plan.minimal = NO_GAIN
        return DIRECT
    address = routines_for(plan.params.address, plan.columns, tiling.side, call.packed != 0)
    tiling.job.threads = threads_for(1 if plan.params.needs_gil else call.threads, duration)
    if address == 0 or tiling.job.threads == 0:
        return RAISED
    tiling.routines = routines = view(Routines, address)
    tiling.panels = ceil_div(plan.columns, routines.width)
    tiling.panel_bytes = tiling.positions * plan.channels * routines.width * routines.size
    _share_out(tiling, tiling.job.threads)
    if call.is_dry_run:
        plan.minimal, tiling.job.duration = tiling.address, duration
        return report_plan(plan.address)
    borrowed = 0 if call.packed else borrow_arena()
    tiling.filters |= borrowed
    status = _check_and_run(tiling, duration) if tiling.filters else RAISED
    return_arena(borrowed)
    return status
