"""A call's plan: its kernels, and how its result is cut into boxes of pixels and blocks of channels."""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import ceil_div, even_block, quotient, round_up, view
from ..jit.records import CacheAligned, Ref, record
from ..matmul.epilogue.access import Stride
from ..matmul.planning.heat import is_hot
from ..matmul.slots import LEFT, RIGHT
from ..runtime.broadcasting import follows
from ..runtime.call import DONE, OUT, RAISED, Call
from ..threads.jobs import SHARE_WORTH_A_CLAIM, Job
from ..threads.limits import threads_for
from .geometry import GROUPS, Axis, Filters, read_axis
from .select import (
    ADJACENT_FILTERS,
    CHANNELS_SHIFT,
    DEPTHWISE,
    EVEN_CHANNELS,
    HAS_ROWS,
    LARGE,
    MOST_COLUMNS,
    PACKS,
    SLOT_BITS,
    Params,
    Types,
    are_depthwise,
    kernels_for,
    params_for,
    sliding_kernel_for,
)

MOST_DEPTH = 1152  # that is summed from zero. It decides the rounding, so it is the same on every CPU
BOX_PIXELS = 768
_MOST_SLIDING_ROWS = 16
_WORTH_BALANCING = 40_000  # nanoseconds in a share. Taking a part of a shorter one costs more in moved cache lines
_BLOCK_BYTES = 320 << 10  # of the filters: one block and the next stay in L2
_STILL, _UNIT, _STRIDED = int(Stride.STILL), int(Stride.UNIT), int(Stride.STRIDED)


@record
class Plan(CacheAligned):
    """`channels` and `columns` are those of one group. Depthwise filters count as one group.

    A run of the depth has up to `run_length` steps, `run_step` bytes apart in the image. `kernels` are for whole tiles
    and for the last columns, or if there are `strips` for each `strip_kind`.

    The result's width, height and images are cut into as many parts as `cuts[1:]` say, which makes `boxes`. A unit of
    the job is a box and one of the `filter_blocks`. Each thread keeps to its own boxes, unless it `shares_filters`.
    """

    job: Job
    call: Ref[Call]
    params: Ref[Params]
    down: Axis
    across: Axis
    kind: int
    is_hot: int
    groups: int
    channels: int
    columns: int
    pixels: int
    depth_block: int
    run_length: int
    run_step: int
    panel_stride: int
    group_stride: int
    kernels: Annotated[list[int], 4]
    strips: int
    cuts: Annotated[list[int], 4]
    boxes: int
    column_tiles: int
    column_blocks: int
    group_blocks: int
    filter_blocks: int
    shares_filters: int
    prefetches: int


@native
def _depth_block(rows: int, length: int) -> int:
    """Where it can, a block keeps to whole rows of the filter, or to one. Then more pixels have the same taps in it."""
    if 0 < length <= MOST_DEPTH:
        return even_block(rows, quotient(MOST_DEPTH, length), 1) * length
    within = even_block(length, MOST_DEPTH, 32)
    return within if length % within == 0 else even_block(rows * length, MOST_DEPTH, 32)


@native
def _is_pointwise(axis: Axis) -> bool:
    return axis.taps == 1 and axis.before == 0 and axis.stride == 1 and axis.length == axis.size


@native
def _join_lines(plan: Plan, call: Call) -> None:
    """Where every operand allows it, a pointwise convolution has one long line, which can be cut anywhere."""
    filters = call.operands[RIGHT].steps
    filters[1] = filters[2] = filters[3] = 0
    if _is_pointwise(plan.down) and _is_pointwise(plan.across) and follows(call, 1, 2):
        plan.across.size = plan.across.length = call.extents[1] = call.extents[1] * call.extents[2]
        plan.down.size = plan.down.length = call.extents[2] = 1


@native
def _read_geometry(plan: Plan, call: Call) -> None:
    """Also moves `x` to where the first pixel's first tap would be, and gives it steps over the result's axes."""
    x, down, across, groups = call.operands[LEFT], plan.down, plan.across, call.settings[GROUPS]
    read_axis(down, call, 0)
    read_axis(across, call, 1)
    x.data -= down.before * x.strides[1] + across.before * x.strides[2]
    x.steps[0], x.steps[1] = x.strides[3] if x.shape[3] > 1 else x.size, x.strides[2] * across.stride
    x.steps[2], x.steps[3] = x.strides[1] * down.stride, x.strides[0]
    plan.channels, plan.pixels = call.operands[RIGHT].shape[1], call.extents[1] * call.extents[2] * call.extents[3]
    is_depthwise = are_depthwise(call.extents[0], plan.channels, groups, view(Types, call.config).most_channels)
    plan.kind = DEPTHWISE | plan.channels << CHANNELS_SHIFT if is_depthwise else 0
    plan.groups = 1 if plan.kind else groups
    plan.columns, call.depth = quotient(call.extents[0], plan.groups), down.taps * across.taps * plan.channels
    plan.depth_block = _depth_block(down.taps, across.taps * plan.channels)
    plan.run_step = across.step if plan.channels == 1 or is_depthwise else x.steps[0]
    joins_taps = is_depthwise or plan.channels == 1 or across.step == plan.channels * plan.run_step
    plan.run_length = plan.channels * (across.taps if joins_taps else 1)


@native
def _kind(plan: Plan, call: Call) -> int:
    x, filters, kind = call.operands[LEFT], call.operands[RIGHT], plan.kind
    for index in range(call.count):
        slot = call.slots[index]
        if slot != LEFT and slot != RIGHT:
            steps = call.operands[slot].steps
            is_unit = steps[0] == call.operands[slot].size or (slot == OUT and steps[0] == 0)
            stride = _UNIT if is_unit else _STRIDED if steps[0] else _STILL
            kind |= (stride | HAS_ROWS * (slot == OUT or steps[1] | steps[2] | steps[3] != 0)) << SLOT_BITS * slot
    kind |= (_UNIT if (x.steps[0] if plan.kind else plan.run_step) == x.size else _STRIDED) << SLOT_BITS * LEFT
    kind |= EVEN_CHANNELS * (plan.channels & 1 == 0 and not plan.kind)
    kind |= LARGE * (call.depth > MOST_DEPTH or call.depth * plan.columns * filters.size > _BLOCK_BYTES)
    if call.packed:
        return kind
    if filters.strides[1] == filters.size and plan.channels > 1:
        return kind | PACKS | _UNIT << SLOT_BITS * RIGHT
    return kind | PACKS | ADJACENT_FILTERS * (filters.strides[0] == filters.size)


@native
def part(total: int, parts: int, index: int) -> int:
    """Where the `index`th of so many even parts begins."""
    each = quotient(total, parts)
    return each * index + quotient((total - each * parts) * index, parts)


@native
def _count_strips(plan: Plan) -> int:
    """How many sliding tiles span a line, or 0 if they do not suit. Only the two outermost may meet the padding."""
    across, params = plan.across, plan.params
    most = min(params.registers - across.taps * plan.channels - 4, _MOST_SLIDING_ROWS)
    suits = plan.is_hot and plan.kind & DEPTHWISE and plan.kind >> SLOT_BITS * LEFT & HAS_ROWS - 1 == _UNIT
    if not suits or most < 4 or across.dilation > 1 or across.stride >= across.taps or plan.call.depth > MOST_DEPTH:
        return 0
    strips = ceil_div(across.length, most)
    reach = quotient(across.length, strips) * across.stride
    after = (across.length - 1) * across.stride + across.taps - across.before - across.size
    return strips if strips <= 2 or max(across.before, after) <= reach else 0


@native
def strip_kind(plan: Plan, begin: int, end: int) -> int:
    """Which of the plan's kernels serves a strip: the first's, the last's, or that for an even or an odd width."""
    return 0 if begin == 0 else 1 if end == plan.across.length else 2 + (end - begin & 1)


@native
def _choose_sliding_kernels(plan: Plan) -> bool:
    across, end, chosen = plan.across, 0, 0
    for strip in range(plan.strips):
        begin, end = end, part(across.length, plan.strips, strip + 1)
        rows, start, kind = end - begin, begin * across.stride - across.before, strip_kind(plan, begin, end)
        if chosen >> kind & 1:
            continue
        reach = (rows - 1) * across.stride + across.taps
        window = across.taps | across.stride << 8 | min(max(-start, 0), reach) << 16
        window |= min(max(across.size - start, 0), reach) << 24
        address = sliding_kernel_for(plan.params.address, rows, plan.columns % plan.params.lanes != 0, window)
        if address == 0:
            return False
        plan.kernels[kind], chosen = address, chosen | 1 << kind
    return True


@native
def _choose_kernels(plan: Plan, call: Call) -> bool:
    plan.kind = _kind(plan, call)
    columns = view(Filters, call.packed).packed.width if call.packed else min(round_up(plan.columns, 4), MOST_COLUMNS)
    address = params_for(call.config, plan.kind, columns)
    if address == 0:
        return False
    plan.params = params = view(Params, address)
    plan.is_hot = is_hot(call, plan.kind, call.extents[2] * call.extents[3])
    if call.packed:
        filters = view(Filters, call.packed)
        plan.panel_stride, plan.group_stride = filters.packed.panel_stride, filters.group_stride
    else:  # with room for a transposed square past the end
        plan.panel_stride = (plan.depth_block + 32) * params.depth_bytes
        plan.group_stride = ceil_div(plan.columns, params.width) * plan.panel_stride
    plan.strips, rest = _count_strips(plan), plan.columns % params.nr
    if plan.strips:
        return _choose_sliding_kernels(plan)
    plan.kernels[0] = kernels_for(address, params.nr, plan.is_hot) if plan.columns > rest else -1
    plan.kernels[1] = kernels_for(address, rest, plan.is_hot) if rest else -1
    return plan.kernels[0] != 0 and plan.kernels[1] != 0


@native
def _duration(plan: Plan) -> int:
    """In nanoseconds, on one thread."""
    params, depth = plan.params, min(plan.call.depth, 1 << 20)
    filters = min(plan.groups * round_up(plan.columns, 64 // params.total_size), 1 << 20)
    cost = min(plan.pixels, 1 << 20) * filters * (depth + 8 + 2 * min(params.epilogue_cycles, 1 << 17))
    return quotient(cost, params.products_per_nanosecond) + (filters * depth >> 2 if params.pack else 0)


@native
def _cut_filters(plan: Plan) -> None:
    """Into blocks that fit L2. Where the depth has several blocks, each is one tile wide."""
    params = plan.params
    most = max(quotient(_BLOCK_BYTES, (plan.depth_block + 32) * params.nr * params.total_size), 1)
    most = 1 if plan.depth_block < plan.call.depth else most
    if plan.strips:  # the lines of the image under a strip stay in L1
        width = ceil_div(plan.across.length, plan.strips) * plan.across.stride + plan.across.taps
        most = min(max(quotient(params.l1_room, width * (plan.down.taps + 1) * params.nr * params.total_size), 1), most)
    plan.column_tiles = ceil_div(plan.columns, params.nr)
    plan.column_blocks = ceil_div(plan.column_tiles, most)
    plan.group_blocks = ceil_div(plan.groups, max(quotient(most, plan.column_tiles), 1))


@native
def _cut_pixels(plan: Plan) -> None:
    extents, cuts = plan.call.extents, plan.cuts
    cuts[1] = plan.strips or ceil_div(extents[1], BOX_PIXELS)
    lines = quotient(BOX_PIXELS, ceil_div(extents[1], cuts[1]))
    cuts[2], cuts[3] = ceil_div(extents[2], lines), ceil_div(extents[3], max(quotient(lines, extents[2]), 1))


@native
def _shares_evenly(count: int, threads: int) -> bool:
    return count % threads == 0 or count >= 8 * threads


@native
def _cut_for_threads(plan: Plan, threads: int, has_large_filters: bool) -> None:
    """Cut further, until all threads get alike.

    Whole lines are best, since the hardware prefetches past a part of one into what another thread writes. Threads
    share out the filters only if those are the larger part of the work, or if the lines are too few.
    """
    extents, cuts = plan.call.extents, plan.cuts
    parts, blocks = plan.groups if plan.groups > 1 else plan.column_tiles, 1
    lines = extents[2] if extents[2] > 1 or plan.strips else extents[1]
    has_few_lines = not (_shares_evenly(lines, threads) or _shares_evenly(extents[3], threads))
    if (has_large_filters and extents[0] > plan.pixels) or (has_few_lines and plan.pixels <= BOX_PIXELS):
        plan.shares_filters = _shares_evenly(parts, threads)
    if plan.shares_filters:
        if plan.groups > 1:
            plan.group_blocks = min(round_up(plan.group_blocks, threads), parts)
        else:
            plan.column_blocks = min(round_up(plan.column_blocks, threads), parts)
        blocks = plan.group_blocks * plan.column_blocks
    axis = 1 if (cuts[1] > 1 or extents[2] == 1) and not plan.strips else 2
    if cuts[axis] == 1 and (_shares_evenly(extents[3], threads) or extents[axis] == 1):
        axis = 3
    while cuts[axis] < extents[axis] and blocks * cuts[1] * cuts[2] * cuts[3] % threads:
        cuts[axis] += 1


@native
def make_plan(plan: Plan, call: Call) -> int:
    """For a result that is not empty. Has the kernels compiled, and returns a status."""
    job, plan.call = plan.job, call
    _read_geometry(plan, call)
    _join_lines(plan, call)
    if not _choose_kernels(plan, call):
        return RAISED
    job.duration = _duration(plan)
    job.threads = threads_for(1 if plan.params.needs_gil else call.threads, job.duration)
    _cut_filters(plan)
    _cut_pixels(plan)
    filter_bytes = call.depth * call.extents[0] * call.operands[RIGHT].size
    plan.shares_filters, plan.prefetches = 0, plan.kind & LARGE != 0 and filter_bytes > 2 * _BLOCK_BYTES
    if job.threads > 1:
        _cut_for_threads(plan, job.threads, filter_bytes > 2 * _BLOCK_BYTES)
    plan.boxes, plan.filter_blocks = plan.cuts[1] * plan.cuts[2] * plan.cuts[3], plan.column_blocks * plan.group_blocks
    job.units, job.stretch = plan.boxes * plan.filter_blocks, 1
    job.grain = ceil_div(job.units, 1 + quotient(job.duration, SHARE_WORTH_A_CLAIM))
    if 0 < job.duration < job.threads * _WORTH_BALANCING:
        job.grain = ceil_div(job.units, job.threads)
    return DONE if job.threads else RAISED
