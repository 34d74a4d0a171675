"""A call's plan: its geometry as the driver walks it, and its kernels."""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import ceil_div, even_block, part, quotient, view
from ..jit.records import CacheAligned, Ref, record
from ..matmul.planning.heat import is_hot
from ..matmul.slots import LEFT, RIGHT
from ..runtime.broadcasting import follows
from ..runtime.call import DONE, OUT, RAISED, Call
from ..threads.jobs import Job
from .geometry import GROUPS, Axis, Filters, read_axis
from .kernel_params import Params, Types, kernels_for, params_for, sliding_kernel_for, transposer_for
from .select import (
    ADJACENT_FILTERS,
    CHANNELS_SHIFT,
    DEPTHWISE,
    EVEN_CHANNELS,
    HAS_ROWS,
    LARGE,
    PACKS,
    PLANAR,
    SLOT_BITS,
    STILL,
    STRIDED,
    UNIT,
    are_depthwise,
    rounded_columns,
    stride_of,
)

MOST_DEPTH = 1152  # that is summed from zero. It decides the rounding, so it is the same on every CPU
_MOST_SLIDING_ROWS = 16
BLOCK_BYTES = 320 << 10  # of the filters: one block and the next stay in L2


@record
class Plan(CacheAligned):
    """`channels` and `columns` are those of one group. Depthwise filters count as one group.

    A run of the depth has up to `run_length` steps, `run_step` bytes apart in the image. `kernels` are for whole tiles
    and for the last columns, or if there are `strips` for each `strip_kind`. A PLANAR image's are first copied,
    by `transpose`.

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
    transpose: int
    cuts: Annotated[list[int], 4]
    boxes: int
    column_tiles: int
    column_blocks: int
    group_blocks: int
    filter_blocks: int
    shares_filters: int
    prefetches: int
    minimal: int  # for a dry run with `fast=True`: its `Tiling`, or below 0 why it has none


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
            stride = UNIT if is_unit else STRIDED if steps[0] else STILL
            kind |= (stride | HAS_ROWS * (slot == OUT or steps[1] | steps[2] | steps[3] != 0)) << SLOT_BITS * slot
    kind |= (UNIT if (x.steps[0] if plan.kind else plan.run_step) == x.size else STRIDED) << SLOT_BITS * LEFT
    kind |= PLANAR * (plan.kind != 0 and x.steps[0] != x.size and x.strides[2] == x.size)
    kind |= EVEN_CHANNELS * (plan.channels & 1 == 0 and not plan.kind)
    kind |= LARGE * (call.depth > MOST_DEPTH or call.depth * plan.columns * filters.size > BLOCK_BYTES)
    if call.packed:
        return kind
    if filters.strides[1] == filters.size and plan.channels > 1:
        return kind | PACKS | UNIT << SLOT_BITS * RIGHT
    return kind | PACKS | ADJACENT_FILTERS * (filters.strides[0] == filters.size)


@native
def _count_strips(plan: Plan) -> int:
    """How many sliding tiles span a line, or 0 if they do not suit. Only the two outermost may meet the padding."""
    across, params = plan.across, plan.params
    weights = across.taps * (1 if plan.kind & DEPTHWISE else plan.channels)
    most = min(params.sliding_registers - weights - 4, _MOST_SLIDING_ROWS)
    if plan.kind & DEPTHWISE and most >= 4:  # a short tile costs more than reading some of the weights again
        most = max(most, (params.sliding_registers >> 1) - 2)
    is_narrow = plan.groups == 1 and plan.columns <= params.lanes  # so that the dense kernel waits for its loads
    pays = most >= 4 if plan.kind & DEPTHWISE else is_narrow and min(most, across.length) >= 12
    down = plan.down
    may_transpose = plan.kind & PLANAR != 0 and max(down.stride, across.stride) <= 2 and down.taps * down.dilation <= 16
    is_adjacent = stride_of(plan.kind, LEFT) == UNIT or may_transpose
    is_adjacent &= across.dilation == 1 and across.stride < min(across.taps, 16)  # so that a Window's fields fit bytes
    pays &= plan.down.length * plan.columns >= 8 * params.lanes  # or a strip is too little work for a call
    if not (plan.is_hot and pays and is_adjacent and 0 < plan.call.depth <= MOST_DEPTH):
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
        first, last = min(max(-start, 0), reach), min(max(across.size - start, 0), reach)
        window = plan.channels | across.taps << 8 | across.stride << 16 | first << 24 | last << 32
        address = sliding_kernel_for(plan.params.address, rows, plan.columns % plan.params.lanes != 0, window)
        if address == 0:
            return False
        plan.kernels[kind], chosen = address, chosen | 1 << kind
    return True


@native
def _choose_kernels(plan: Plan, call: Call) -> bool:
    plan.kind = _kind(plan, call)
    address = params_for(call.config, plan.kind, rounded_columns(plan.columns))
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
    plan.transpose = transposer_for(address) if plan.strips and plan.kind & PLANAR else 0
    if plan.strips:
        plan.run_length = plan.channels * plan.across.taps  # the sliding kernel takes a row of the filter as one run
        return (plan.transpose != 0 or not plan.kind & PLANAR) and _choose_sliding_kernels(plan)
    plan.kernels[0] = kernels_for(address, params.nr, plan.is_hot) if plan.columns > rest else -1
    plan.kernels[1] = kernels_for(address, rest, plan.is_hot) if rest else -1
    return plan.kernels[0] != 0 and plan.kernels[1] != 0


@native
def choose(plan: Plan, call: Call) -> int:
    """For a result that is not empty. Has the kernels compiled, and returns a status."""
    plan.call = call
    _read_geometry(plan, call)
    _join_lines(plan, call)
    return DONE if _choose_kernels(plan, call) else RAISED
