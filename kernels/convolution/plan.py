"""A call's plan: its kernels, and how its result is cut into boxes of pixels and blocks of channels."""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import ceil_div, even_block, quotient, round_up, view
from ..jit.records import CacheAligned, Ref, record
from ..matmul.epilogue.access import Stride
from ..matmul.planning.heat import is_hot
from ..matmul.slots import LEFT, RIGHT
from ..runtime.call import DONE, OUT, RAISED, Call
from ..threads.jobs import SHARE_WORTH_A_CLAIM, Job
from ..threads.limits import threads_for
from .geometry import GROUPS, Axis, Filters, read_axis
from .select import (
    ADJACENT_FILTERS,
    DEPTHWISE,
    EVEN_CHANNELS,
    HAS_ROWS,
    LARGE,
    MOST_COLUMNS,
    PACKS,
    SLOT_BITS,
    Params,
    kernels_for,
    params_for,
)

MOST_DEPTH = 1152  # that is summed from zero. It decides the rounding, so it is the same on every CPU
BOX_PIXELS = 768
_BLOCK_BYTES = 320 << 10  # of the filters: one block and the next stay in L2
_STILL, _UNIT, _STRIDED = int(Stride.STILL), int(Stride.UNIT), int(Stride.STRIDED)


@record
class Plan(CacheAligned):
    """`channels` and `columns` are those of one group. Depthwise filters count as one group of one channel.

    A run of the depth has up to `run_length` steps, `run_step` bytes apart in the image. `kernels` are for whole tiles
    and for the last columns. The result's width, height and images are cut into as many parts as `cuts[1:]` say.
    The job's units run over those boxes fastest, then over blocks of columns, and then over blocks of groups.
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
    kernels: Annotated[list[int], 2]
    cuts: Annotated[list[int], 4]
    boxes: int
    column_tiles: int
    column_blocks: int
    group_blocks: int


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
    plan.kind = DEPTHWISE * (plan.channels == 1 and groups == call.extents[0] and groups > 1)
    plan.groups = 1 if plan.kind else groups
    plan.columns, call.depth = quotient(call.extents[0], plan.groups), down.taps * across.taps * plan.channels
    plan.depth_block = even_block(call.depth, MOST_DEPTH, 32)
    plan.run_step = across.step if plan.channels == 1 else x.steps[0]
    plan.run_length = plan.channels * (across.taps if across.step == plan.channels * plan.run_step else 1)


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
    kind |= EVEN_CHANNELS * (plan.channels & 1 == 0)
    kind |= LARGE * (call.depth > MOST_DEPTH or call.depth * plan.columns * filters.size > _BLOCK_BYTES)
    if call.packed:
        return kind
    if filters.strides[1] == filters.size and plan.channels > 1:
        return kind | PACKS | _UNIT << SLOT_BITS * RIGHT
    return kind | PACKS | ADJACENT_FILTERS * (filters.strides[0] == filters.size)


@native
def _choose_kernels(plan: Plan, call: Call) -> bool:
    plan.kind = _kind(plan, call)
    columns = view(Filters, call.packed).packed.width if call.packed else min(round_up(plan.columns, 4), MOST_COLUMNS)
    address = params_for(call.config, plan.kind, columns)
    if address == 0:
        return False
    plan.params = params = view(Params, address)
    plan.is_hot = is_hot(call, plan.kind, call.extents[2] * call.extents[3])
    rest = plan.columns % params.nr
    plan.kernels[0] = kernels_for(address, params.nr, plan.is_hot) if plan.columns > rest else -1
    plan.kernels[1] = kernels_for(address, rest, plan.is_hot) if rest else -1
    if call.packed:
        filters = view(Filters, call.packed)
        plan.panel_stride, plan.group_stride = filters.packed.panel_stride, filters.group_stride
    else:  # with room for a transposed square past the end
        plan.panel_stride = (plan.depth_block + 32) * params.depth_bytes
        plan.group_stride = ceil_div(plan.columns, params.width) * plan.panel_stride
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
    plan.column_tiles = ceil_div(plan.columns, params.nr)
    plan.column_blocks = ceil_div(plan.column_tiles, most)
    plan.group_blocks = ceil_div(plan.groups, max(quotient(most, plan.column_tiles), 1))


@native
def _cut_pixels(plan: Plan) -> None:
    extents, room = plan.call.extents, BOX_PIXELS
    for axis in range(1, 4):
        plan.cuts[axis] = ceil_div(extents[axis], room)
        room = max(quotient(room, extents[axis]), 1)


@native
def _shares_evenly(count: int, threads: int) -> bool:
    return count % threads == 0 or count >= 8 * threads


@native
def _cut_for_threads(plan: Plan, threads: int) -> None:
    """Cut further, until all threads get alike. They share out the larger of the filters and the pixels."""
    extents, cuts = plan.call.extents, plan.cuts
    if plan.columns * plan.groups > plan.pixels and not plan.kind & DEPTHWISE:
        if plan.groups > 1 and _shares_evenly(plan.groups, threads):
            plan.group_blocks = min(round_up(plan.group_blocks, threads), plan.groups)
        elif _shares_evenly(plan.column_tiles, threads):
            plan.column_blocks = min(round_up(plan.column_blocks, threads), plan.column_tiles)
    axis = 3 if cuts[2] == 1 and (extents[2] == 1 or _shares_evenly(extents[3], threads)) else 2
    axis = 1 if cuts[1] > 1 or extents[2] * extents[3] == 1 else axis
    filter_blocks = plan.column_blocks * plan.group_blocks
    while cuts[axis] < extents[axis] and not _shares_evenly(cuts[1] * cuts[2] * cuts[3] * filter_blocks, threads):
        cuts[axis] += 1


@native
def make_plan(plan: Plan, call: Call) -> int:
    """For a result that is not empty. Has the kernels compiled, and returns a status."""
    job, plan.call = plan.job, call
    _read_geometry(plan, call)
    if not _choose_kernels(plan, call):
        return RAISED
    job.duration = _duration(plan)
    job.threads = threads_for(1 if plan.params.needs_gil else call.threads, job.duration)
    _cut_filters(plan)
    _cut_pixels(plan)
    if job.threads > 1:
        _cut_for_threads(plan, job.threads)
    plan.boxes = plan.cuts[1] * plan.cuts[2] * plan.cuts[3]
    job.units, job.stretch = plan.boxes * plan.column_blocks * plan.group_blocks, 1
    job.grain = ceil_div(job.units, 1 + quotient(job.duration, SHARE_WORTH_A_CLAIM))
    return DONE if job.threads else RAISED
