"""Hands patches of rows to the kernel, and takes split rows through their stages."""

from ...jit.native import native
from ...jit.primitives import call_pointer, copy_bytes, on_stack, pointer_to, quotient, view
from ...jit.records import Record, Ref, record, size_of
from ...runtime.broadcasting import count_from, offset_of
from ...runtime.builtin import report_plan
from ...runtime.call import DONE, OUT, RAISED, Call, has
from ...runtime.overlap import free_copies, prepare_operands
from ...threads.jobs import Job, Worker, keep_going
from ...threads.pool import run_job, run_with_arena
from .checks import eps_bits
from .plan import Plan, bytes_ahead, make_plan
from .slots import BIAS, WEIGHT, X
from .split import MERGE
from .strip import Patch

_PATCH_ELEMENTS = 1 << 20  # between two looks at Ctrl-C
_PATCH_BYTES = size_of(Patch)


@record
class _Stage(Record):
    """One pass over a strip of split rows. The job's units are parts."""

    job: Job
    plan: Ref[Plan]
    strip: Ref[Patch]


@native
def _compute_parts(worker: Worker, stage: _Stage, begin: int, end: int) -> None:
    plan, strip, patch = stage.plan, stage.strip, on_stack(Patch)
    copy_bytes(patch.address, strip.address, _PATCH_BYTES)
    while begin < end and keep_going(worker):
        column = begin * plan.part_length
        patch.part, patch.columns = begin, plan.part_length if begin < plan.parts - 1 else strip.length - column
        patch.x, patch.out = strip.x + column * strip.x_step, strip.out + column * strip.out_step
        patch.weight, patch.bias = strip.weight + column * strip.weight_step, strip.bias + column * strip.bias_step
        call_pointer(plan.kernel, patch.address)
        begin += 1


@native
def _share_parts(worker: Worker, begin: int, end: int) -> None:
    _compute_parts(worker, view(_Stage, worker.job.plan), begin, end)


_parts_task = pointer_to(_share_parts)


@native
def _compute_split_strip(worker: Worker, plan: Plan, strip: Patch) -> None:
    stage = on_stack(_Stage)
    stage.plan, stage.strip, job = plan, strip, stage.job
    job.task, job.plan, job.arena, job.units, job.grain, job.stretch = _parts_task(), stage.address, 0, plan.parts, 1, 1
    job.threads, job.duration = plan.part_threads, quotient(plan.job.duration, 2 * plan.job.units) * strip.rows
    strip.stage, strip.part, strip.parts = 0, MERGE, plan.parts
    while True:
        if plan.part_threads == 1:
            _compute_parts(worker, stage, 0, plan.parts)
        elif run_job(job) == RAISED:
            worker.job.status, worker.next_signal_check = RAISED, 0  # no more handlers, with an exception pending
        strip.stage = call_pointer(plan.kernel, strip.address) if keep_going(worker) else 0
        if strip.stage == 0:
            break


@native
def _describe_operands(patch: Patch, plan: Plan) -> None:
    call = plan.call
    x, out, weight, bias = call.operands[X], call.operands[OUT], call.operands[WEIGHT], call.operands[BIAS]
    patch.x_step, patch.x_stride, patch.out_step, patch.out_stride = x.steps[0], x.steps[1], out.steps[0], out.steps[1]
    patch.weight, patch.weight_step = (weight.data, weight.steps[0]) if has(call, WEIGHT) else (0, 0)
    patch.bias, patch.bias_step = (bias.data, bias.steps[0]) if has(call, BIAS) else (0, 0)
    patch.x_ahead, patch.out_ahead = bytes_ahead(plan, X), bytes_ahead(plan, OUT)
    patch.columns = patch.length = call.extents[0]
    patch.eps = eps_bits(call)


@native
def _compute_rows(worker: Worker, begin: int, end: int) -> None:
    plan, patch = view(Plan, worker.job.plan), on_stack(Patch)
    call = plan.call
    _describe_operands(patch, plan)
    patch.scratch = worker.arena
    while begin < end and keep_going(worker):
        rows = min(end - begin, (quotient(begin, call.extents[1]) + 1) * call.extents[1] - begin)
        patch.x = call.operands[X].data + offset_of(call, X, 1, begin)
        patch.out = call.operands[OUT].data + offset_of(call, OUT, 1, begin)
        if plan.parts > 1:
            patch.rows = plan.strip_rows if rows >= plan.strip_rows else min(rows, plan.lanes)
            _compute_split_strip(worker, plan, patch)
        else:
            if rows * patch.length > _PATCH_ELEMENTS:
                rows = min(rows, (quotient(_PATCH_ELEMENTS, patch.length * plan.strip_rows) + 1) * plan.strip_rows)
            patch.rows = rows
            call_pointer(plan.kernel, patch.address)
        begin += patch.rows


_rows_task = pointer_to(_compute_rows)


@native
def _plan_and_run(call: Call) -> int:
    plan = on_stack(Plan)
    if make_plan(plan, call) != DONE:
        return RAISED
    if call.is_dry_run:
        return report_plan(plan.address)
    return run_with_arena(plan.job, _rows_task(), plan.address)


@native
def run(call: Call) -> int:
    status = prepare_operands(call)
    if status == DONE and count_from(call.extents, 0, call.ndim):
        status = _plan_and_run(call)
    free_copies(call)
    return status
