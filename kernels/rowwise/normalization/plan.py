"""Orders a call's axes, and chooses its form, its parts and its threads.

The order of the sums follows from the form and the parts. So those depend on x's shape and strides alone.
"""

from ...jit.native import native
from ...jit.primitives import bit_length, ceil_div, quotient, round_up, view
from ...jit.records import Record, Ref, record
from ...runtime.broadcasting import count_from, merge_axes, pad_axes, sort_axes, swap_axes
from ...runtime.call import DONE, OUT, RAISED, Call, Operand, has
from ...threads.jobs import Job
from ...threads.limits import threads_for
from ..streaming import should_stream
from .kernel import UNROLL
from .select import (
    ACROSS,
    ADJACENT,
    BLOCK_SHIFT,
    FORM_SHIFT,
    ONE_ROW,
    SEVERAL_ROWS,
    SPLIT,
    STREAMED,
    STRIDED,
    TRANSPOSED,
    Traits,
    kernel_for,
    traits_for,
)
from .slots import BIAS, WEIGHT, X
from .split import MAX_PARTS

SHORT_ROW = 16  # the most lanes in a vector; shorter rows could not fill one
_FEW_ROWS = 4
_STREAMED_ROW = 192  # in shorter rows, too many of the cache lines are written in two pieces
# The longest rows that are computed whole, and the least length of a part. Across the rows, a step is up to 256 bytes.
_WHOLE_ALONG, _PART_ALONG = 1 << 17, 1 << 13
_WHOLE_ACROSS, _PART_ACROSS = 1 << 13, 1 << 8
_GRAIN = 1 << 12  # elements
_CACHED_BYTES = 1 << 19  # an operand up to this size is likely to be in L2 already
_SMALL_ROW_BYTES = 1 << 13  # such rows fit in L1 beside the next ones
_PAGE = 4096


@record
class Plan(Record):
    """Axis 0 of the call runs along a row, and the kernel takes rows along axis 1. The job's units are rows.

    A strip has `strip_rows`, or at an edge at most `lanes`. Split rows have `parts`, all but the last of `part_length`.
    If `part_threads` is more than 1, strips are computed one after another, and threads share the parts of each.
    """

    job: Job
    call: Ref[Call]
    form: int
    layout: int
    kernel: int
    strip_rows: int
    lanes: int
    parts: int
    part_length: int
    part_threads: int


@native
def _order_axes(call: Call) -> None:
    swap_axes(call, 0, -1 - call.axis + (call.ndim if call.axis >= 0 else 0))
    sort_axes(call, X, 1)
    merge_axes(call, 1)
    pad_axes(call, 2)


@native
def _choose_form(call: Call, traits: Traits) -> int:
    length, steps = call.extents[0], call.operands[X].steps
    if length < SHORT_ROW:
        axis = 2
        while axis < call.ndim and call.extents[1] < 2 * _FEW_ROWS:  # full vectors are worth more than adjacent rows
            if call.extents[axis] > call.extents[1]:
                swap_axes(call, 1, axis)
            axis += 1
        return ACROSS
    rows, axis = call.extents[1], 2
    while axis < call.ndim and steps[axis] == steps[1] * rows:  # axes that only `out` kept from merging
        rows, axis = rows * call.extents[axis], axis + 1
    if rows >= _FEW_ROWS and 0 < abs(steps[1]) < abs(steps[0]):
        return ACROSS
    return SEVERAL_ROWS if length < traits.long_row else ONE_ROW


@native
def _access(call: Call, operand: Operand, form: int) -> int:
    is_along = operand.steps[0] == operand.size
    if form != ACROSS:
        return ADJACENT if is_along else STRIDED
    if operand.steps[1] == operand.size:
        return ADJACENT
    return TRANSPOSED if is_along and 1 < call.extents[0] < SHORT_ROW else STRIDED  # a block has two columns or more


@native
def _layout(plan: Plan) -> int:
    call, form, length = plan.call, plan.form, plan.call.extents[0]
    x, out = _access(call, call.operands[X], form), _access(call, call.operands[OUT], form)
    is_split = length > (_WHOLE_ACROSS if form == ACROSS else _WHOLE_ALONG)
    layout = x << 2 * X | out << 2 * OUT | form << FORM_SHIFT | SPLIT * is_split
    if x == TRANSPOSED or out == TRANSPOSED:
        layout |= bit_length(length - 1 | 3) << BLOCK_SHIFT
    slot = WEIGHT
    while slot <= BIAS and form != ACROSS:
        if has(call, slot):
            layout |= _access(call, call.operands[slot], form) << 2 * slot
        slot += 1
    return layout


@native
def _duration(plan: Plan, traits: Traits) -> int:
    """A row's reductions take about as long as 16 more elements, and a strided element about a nanosecond."""
    is_strided = plan.layout >> 2 * X & 3 == STRIDED or plan.layout >> 2 * OUT & 3 == STRIDED
    elements = plan.job.units * (plan.call.extents[0] + 16)
    return (elements * traits.cost >> bit_length(traits.lanes) + 2) + elements * is_strided


@native
def _streams(plan: Plan, traits: Traits) -> bool:
    """One thread gains once x and `out` overflow the caches together. Several are soon held up by the stores."""
    call, length = plan.call, plan.call.extents[0]
    if plan.form != ONE_ROW or plan.layout >> 2 * OUT & 3 != ADJACENT or length < _STREAMED_ROW:
        return False
    size = plan.job.units * length * call.operands[X].size << (plan.job.threads == 1)
    return (plan.layout & SPLIT != 0 or not traits.keeps) and should_stream(call, call.operands[X], size)


@native
def _split(plan: Plan) -> None:
    job, length = plan.job, plan.call.extents[0]
    plan.part_length = round_up(ceil_div(length, MAX_PARTS), _PART_ACROSS if plan.form == ACROSS else _PART_ALONG)
    plan.parts = quotient(length, plan.part_length)
    if job.units < 4 * job.threads * plan.strip_rows:
        plan.part_threads, job.threads = job.threads, 1


@native
def bytes_ahead(plan: Plan, slot: int) -> int:
    """How far to prefetch an operand: to the next part or strip, or 0 where that would not pay."""
    operand = plan.call.operands[slot]
    row_bytes = plan.call.extents[0] * operand.size
    if plan.job.units * row_bytes < _CACHED_BYTES:
        return 0
    if slot == OUT and plan.form == ONE_ROW and row_bytes > _SMALL_ROW_BYTES:
        return 0
    if plan.parts > 1:
        return plan.part_length * operand.steps[0]
    return plan.strip_rows * operand.steps[1] + _PAGE * (operand.steps[0] == operand.size)


@native
def make_plan(plan: Plan, call: Call) -> int:
    """Returns a status."""
    address = traits_for(call.types[0], call.types[1], call.options)
    if address == 0:
        return RAISED
    _order_axes(call)
    job, traits, length = plan.job, view(Traits, address), call.extents[0]
    plan.call, plan.form, plan.lanes = call, _choose_form(call, traits), traits.lanes
    plan.strip_rows = 1 if plan.form == ONE_ROW else UNROLL * (traits.lanes if plan.form == ACROSS else 1)
    job.units, job.stretch = count_from(call.extents, 1, call.ndim), plan.strip_rows
    plan.layout, plan.parts, plan.part_length, plan.part_threads = _layout(plan), 1, length, 1
    job.duration, job.grain = _duration(plan, traits), max(quotient(_GRAIN, length), plan.strip_rows)
    job.threads = threads_for(call.threads, job.duration)
    if job.threads == 0:
        return RAISED
    plan.layout |= _streams(plan, traits) * STREAMED << 2 * OUT
    if plan.layout & SPLIT:
        _split(plan)
    plan.kernel = kernel_for(call.types[0], call.types[1], call.options, plan.layout)
    return DONE if plan.kernel else RAISED
