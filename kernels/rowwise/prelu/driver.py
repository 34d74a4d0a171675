"""Finds the order in which x, the slope and `out` are best walked, and hands patches to the kernel."""

from ...jit.native import native
from ...jit.primitives import call_pointer, on_stack, pointer_to, quotient, view
from ...jit.records import Record, Ref, record
from ...runtime.broadcasting import count_from, merge_axes, offset_of, pad_axes, sort_axes
from ...runtime.builtin import report_plan
from ...runtime.call import DONE, OUT, RAISED, Call
from ...runtime.overlap import free_copies, prepare_operands
from ...threads.jobs import Job, Worker, keep_going
from ...threads.limits import threads_for
from ...threads.pool import run_job
from ..streaming import should_stream
from .kernel import MAX_PERIOD, Patch
from .select import (
    CYCLE,
    PER_CHANNEL,
    PER_ROW,
    REPEATED_CYCLE,
    SLOPES_SHIFT,
    STREAMS,
    kernel_for,
)
from .slots import SLOPE, X

_PATCH_ELEMENTS = 1 << 21
_LONG_ROW = 256
_GRAIN = 1 << 13


@record
class Plan(Record):
    """The job's units are elements.

    A few slopes that repeat along a contiguous run, as with 3 channels last, are a cycle of `period` elements. The run
    is then one long row, so that vectors are full. Without a cycle, `period` is 1.
    """

    job: Job
    call: Ref[Call]
    layout: int
    kernel: int
    period: int
    repeat: int
    slope_step: int


@native
def _is_run(call: Call, axis: int) -> bool:
    """Whether x and `out` go on along this axis where the first ends."""
    x, out = call.operands[X], call.operands[OUT]
    length = count_from(call.extents, 0, axis)
    return x.steps[axis] == length * x.size and out.steps[axis] == length * out.size


@native
def _find_slopes(plan: Plan) -> int:
    call, slope = plan.call, plan.call.operands[SLOPE].steps
    plan.period, plan.repeat, plan.slope_step = 1, 1, slope[0]
    last = 1 if slope[0] else 2
    period = count_from(call.extents, 0, last)
    is_short = period <= MAX_PERIOD and call.extents[0] < (MAX_PERIOD if slope[0] else _LONG_ROW)
    if not (is_short and slope[last] == 0 and call.extents[last] >= 4):
        return PER_CHANNEL if slope[0] else PER_ROW
    if not (_is_run(call, 0) and _is_run(call, 1) and _is_run(call, last)):
        return PER_CHANNEL if slope[0] else PER_ROW
    plan.period, plan.slope_step = period, slope[last - 1]
    plan.repeat = 1 if slope[0] else call.extents[0]
    slope[0] = slope[last - 1] = 0
    merge_axes(call, 0)
    pad_axes(call, 2)
    return CYCLE if last == 1 else REPEATED_CYCLE


@native
def _compute_elements(worker: Worker, begin: int, end: int) -> None:
    plan, patch = view(Plan, worker.job.plan), on_stack(Patch)
    call = plan.call
    patch.call, patch.period, patch.repeat, patch.slope_step = call, plan.period, plan.repeat, plan.slope_step
    columns, rows = call.extents[0], call.extents[1]
    while begin < end and keep_going(worker):
        row = quotient(begin, columns)
        column, left = begin - row * columns, min(end - begin, _PATCH_ELEMENTS)
        patch.rows, patch.columns = 1, min(left, columns - column)
        if column == 0 and left >= 2 * columns and plan.period == 1:
            patch.rows = min(quotient(left, columns), rows - (row - quotient(row, rows) * rows))
        patch.phase = column - quotient(column, plan.period) * plan.period
        patch.x = call.operands[X].data + offset_of(call, X, 0, begin)
        patch.slope = call.operands[SLOPE].data + offset_of(call, SLOPE, 0, begin)
        patch.out = call.operands[OUT].data + offset_of(call, OUT, 0, begin)
        call_pointer(plan.kernel, patch.address)
        begin += patch.rows * patch.columns


_compute_task = pointer_to(_compute_elements)


@native
def _plan_and_run(call: Call, elements: int) -> int:
    plan = on_stack(Plan)
    plan.call = call
    job, x, slope, out = plan.job, call.operands[X], call.operands[SLOPE], call.operands[OUT]
    sort_axes(call, OUT, 0)
    merge_axes(call, 0)
    pad_axes(call, 3)
    slopes = _find_slopes(plan)
    layout = slopes << SLOPES_SHIFT | (plan.slope_step != slope.size and slopes & 1 != slopes >> 1) << SLOPE
    if call.extents[0] > 1:
        layout |= (x.steps[0] != x.size) << X | (out.steps[0] != out.size) << OUT
    if call.extents[0] >= 4 * _LONG_ROW and not layout >> OUT & 1:
        layout |= STREAMS * should_stream(call, x, elements * x.size)
    plan.layout, plan.kernel = layout, kernel_for(call.types[0], call.types[1], call.options, layout)
    job.duration = elements * max(x.size, 4) >> (4 if layout & (1 << X | 1 << OUT) else 7)
    job.task, job.plan, job.arena, job.units = _compute_task(), plan.address, 0, elements
    job.threads, job.grain, job.stretch = threads_for(call.threads, job.duration), _GRAIN, 64
    if plan.kernel == 0 or job.threads == 0:
        return RAISED
    return report_plan(plan.address) if call.is_dry_run else run_job(job)


@native
def run(call: Call) -> int:
    elements, status = count_from(call.extents, 0, call.ndim), prepare_operands(call)
    if status == DONE and elements:
        status = _plan_and_run(call, elements)
    free_copies(call)
    return status
