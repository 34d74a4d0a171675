"""Finds the order in which x, the slope and `out` are best walked, and hands patches to the kernel."""

from ...jit.native import native
from ...jit.primitives import (
    DEFAULT_FLOAT_MODE,
    address_of,
    call_pointer,
    copy_bytes,
    on_stack,
    pointer_to,
    quotient,
    swap_float_mode,
    view,
)
from ...jit.records import FIELDS, Record, Ref, record, size_of
from ...runtime import plan_cache
from ...runtime.broadcasting import count_from, merge_axes, offset_of, pad_axes, sort_axes
from ...runtime.builtin import report_plan
from ...runtime.call import DONE, OUT, RAISED, Call
from ...runtime.overlap import free_copies, prepare_operands
from ...runtime.plan_cache import Lookup
from ...threads.jobs import Job, Worker, keep_going
from ...threads.limits import is_alone, is_short, threads_for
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
_STREAMED_ELEMENTS = 1 << 18  # only a long row can be stored past the caches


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


@record
class _Kept(Record):
    """In the plan cache. Only the patch's fields from `rows` on are read back."""

    patch: Patch
    kernel: int


_KEPT_BYTES, _REST = size_of(_Kept), FIELDS[Patch]["rows"].offset
_REST_BYTES = _KEPT_BYTES - _REST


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
    is_cycle = period <= MAX_PERIOD and call.extents[0] < (MAX_PERIOD if slope[0] else _LONG_ROW)
    is_cycle &= not (slope[0] and period & 63 == 0 and period * call.extents[1] < _STREAMED_ELEMENTS)  # whole tiles
    if not (is_cycle and slope[last] == 0 and call.extents[last] >= 4):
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
def _describe_patch(patch: Patch, plan: Plan, begin: int, count: int) -> None:
    """As many as one patch can hold of `count` elements, from `begin` on."""
    call = plan.call
    patch.call, patch.period, patch.repeat, patch.slope_step = call, plan.period, plan.repeat, plan.slope_step
    columns, rows = call.extents[0], call.extents[1]
    row = quotient(begin, columns)
    column = begin - row * columns
    patch.rows, patch.columns = 1, min(count, columns - column)
    if column == 0 and count >= 2 * columns and plan.period == 1:
        patch.rows = min(quotient(count, columns), rows - (row - quotient(row, rows) * rows))
    patch.phase = column - quotient(column, plan.period) * plan.period
    for slot in range(3):
        patch.bases[slot] = call.operands[slot].data + offset_of(call, slot, 0, begin)


@native
def _compute_elements(worker: Worker, begin: int, end: int) -> None:
    plan, patch = view(Plan, worker.job.plan), on_stack(Patch)
    while begin < end and keep_going(worker):
        _describe_patch(patch, plan, begin, min(end - begin, _PATCH_ELEMENTS))
        call_pointer(plan.kernel, patch.address)
        begin += patch.rows * patch.columns


_compute_task = pointer_to(_compute_elements)


@native
def _sizes(call: Call) -> int:
    """For the plan cache."""
    x = call.operands[X]
    return x.shape[0] + (x.strides[0] << 20) + (x.shape[x.ndim - 1] << 44) if x.ndim else 0


@native
def _remember(plan: Plan) -> int:
    """Cache a plan that is one patch, and rests on no address. Returns a status."""
    call, kept, elements = plan.call, on_stack(_Kept), plan.job.units
    kept.kernel = plan.kernel
    _describe_patch(kept.patch, plan, 0, elements)
    if call.copies or plan.layout & STREAMS or kept.patch.rows * kept.patch.columns != elements:
        return DONE
    return plan_cache.remember(call, _sizes(call), is_alone(call.threads), kept.address, _KEPT_BYTES)


@native
def _run_cached_plan(call: Call) -> bool:
    lookup, kept = on_stack(Lookup), on_stack(_Kept)
    if not plan_cache.find(lookup, call, _sizes(call), is_alone(call.threads), kept.patch.bases):
        return False
    copy_bytes(kept.address + _REST, address_of(lookup.entry.plan) + _REST, _REST_BYTES)
    if not plan_cache.is_intact(lookup):
        return False
    kept.patch.call, mode = call, swap_float_mode(DEFAULT_FLOAT_MODE)
    call_pointer(kept.kernel, kept.patch.address)
    if mode != DEFAULT_FLOAT_MODE:
        swap_float_mode(mode)
    return True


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
    if call.is_dry_run:
        return report_plan(plan.address)
    return RAISED if is_short(call.threads, job.duration) and _remember(plan) != DONE else run_job(job)


@native
def run(call: Call) -> int:
    call.config = call.types[0] | call.options << 32
    if _run_cached_plan(call):
        return DONE
    elements, status = count_from(call.extents, 0, call.ndim), prepare_operands(call)
    if status == DONE and elements:
        status = _plan_and_run(call, elements)
    free_copies(call)
    return status
