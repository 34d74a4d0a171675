"""Cuts a convolution into boxes of pixels and blocks of filters, for the caches and the threads.

None of this changes the order of the sums.
"""

from ..jit.native import native
from ..jit.primitives import ceil_div, quotient, round_up
from ..jit.records import CACHE_LINE
from ..matmul.slots import LEFT, RIGHT
from ..runtime.call import DONE, RAISED
from ..threads.jobs import SHARE_WORTH_A_CLAIM
from ..threads.limits import threads_for
from .plan import BLOCK_BYTES, Plan
from .select import DEPTHWISE, LARGE

BOX_PIXELS = 768
_TRANSPOSED_LINES = 32
_WORTH_BALANCING = 40_000  # nanoseconds in a share. Taking a part of a shorter one costs more in moved cache lines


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
    most = max(quotient(BLOCK_BYTES, (plan.depth_block + 32) * params.nr * params.total_size), 1)
    most = 1 if plan.depth_block < plan.call.depth else most
    if plan.strips and plan.kind & DEPTHWISE:  # the lines of the image under a strip stay in L1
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
    if plan.transpose:
        cuts[2], cuts[3] = ceil_div(extents[2], _TRANSPOSED_LINES), extents[3]


@native
def _lay_out_copy(plan: Plan) -> None:
    """Give the image the steps of a box's transposed copy."""
    steps, down, across = plan.call.operands[LEFT].steps, plan.down, plan.across
    channels = ceil_div(plan.column_tiles, plan.column_blocks) * plan.params.nr
    across.step = round_up(channels, 8) * plan.params.total_size | CACHE_LINE  # the packer pads with up to seven zeros
    line = across.step * (ceil_div(across.length, plan.strips) * across.stride + across.taps)
    down.step, steps[1], steps[2], steps[3] = line * down.dilation, across.step * across.stride, line * down.stride, 0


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
def partition(plan: Plan) -> int:
    """Fill in the job's units, for as many threads as pay. Returns a status."""
    job, call = plan.job, plan.call
    job.duration = _duration(plan)
    job.threads = threads_for(1 if plan.params.needs_gil else call.threads, job.duration)
    _cut_filters(plan)
    _cut_pixels(plan)
    filter_bytes = call.depth * call.extents[0] * call.operands[RIGHT].size
    plan.shares_filters, plan.prefetches = 0, plan.kind & LARGE != 0 and filter_bytes > 2 * BLOCK_BYTES
    if job.threads > 1:
        _cut_for_threads(plan, job.threads, filter_bytes > 2 * BLOCK_BYTES)
    if plan.transpose:
        _lay_out_copy(plan)
    plan.boxes, plan.filter_blocks = plan.cuts[1] * plan.cuts[2] * plan.cuts[3], plan.column_blocks * plan.group_blocks
    job.units, job.stretch = plan.boxes * plan.filter_blocks, 1
    job.grain = ceil_div(job.units, 1 + quotient(job.duration, SHARE_WORTH_A_CLAIM))
    if 0 < job.duration < job.threads * _WORTH_BALANCING:
        job.grain = ceil_div(job.units, job.threads)
    return DONE if job.threads else RAISED
