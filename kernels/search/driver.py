"""Runs a search's units on the threads, merges the parts' heaps, and writes the results."""

from ..jit import c_api
from ..jit.native import native
from ..jit.primitives import atomic_store, call_pointer, copy_bytes, on_stack, pointer_to, quotient, view
from ..jit.records import FIELDS, size_of
from ..runtime.builtin import report_plan
from ..runtime.call import DONE, OUT, RAISED, Call
from ..threads.arenas import borrow_arena, return_arena
from ..threads.jobs import Worker, keep_going
from ..threads.limits import threads_for
from ..threads.pool import run_job
from . import heaps, memory
from .checks import NO_MEMORY_FOR_HEAPS
from .filtering.driver import Unit, batch_size, search_filtered
from .metrics import INDICES
from .plan import Plan, make_plan
from .records import NEIGHBOUR_BYTES, Rows, Sweep

_ROWS_BYTES, _ROUNDED = size_of(Rows), FIELDS[Plan]["rounded"].offset


@native
def _search_directly(unit: Unit) -> None:
    """Score every pair."""
    plan, sweep, batch = unit.plan, on_stack(Sweep), batch_size(unit.points.depth)
    sweep.heaps, sweep.k, sweeps = unit.heaps, plan.k, 0
    sweep.candidates, sweep.keys = unit.worker.arena + memory.BOUNDS, unit.worker.arena + memory.KEYS
    for first in range(unit.begin, unit.end, batch):
        sweep.begin, sweep.end = first, min(first + batch, unit.end)
        for row in range(0, unit.rows, plan.height):
            sweep.row, sweep.rows, sweeps = row, min(plan.height, unit.rows - row), sweeps + 1
            count = call_pointer(plan.score, unit.queries.address, unit.points.address, sweep.address)
            heaps.offer_all(unit.heaps, plan.k, sweep.candidates, sweep.keys, count)
            is_due = sweeps & 15 == 0 or batch < memory.BATCH  # the clock costs as much as a short sweep
            if is_due and not keep_going(unit.worker):
                return


@native
def _search(unit: Unit) -> None:
    plan, rounded = unit.plan, unit.plan.rounded
    heaps.clear(unit.heaps, unit.rows * plan.k)
    if rounded:
        if search_filtered(unit, rounded):
            return
        atomic_store(plan.address + _ROUNDED, 0)
        heaps.clear(unit.heaps, unit.rows * plan.k)
    if plan.exact:
        search_filtered(unit, plan.exact)
    else:
        _search_directly(unit)


@native
def _finish(worker: Worker, plan: Plan, first_heap: int, first: int, count: int) -> None:
    """Sort the heaps of some queries, and write them out."""
    scores, indices = plan.call.operands[OUT], plan.call.operands[INDICES]
    for row in range(count if plan.k > 1 else 0):
        heaps.sort(worker, first_heap + row * plan.k * NEIGHBOUR_BYTES, plan.k)
    at = first * plan.k
    if keep_going(worker):
        call_pointer(
            plan.traits.write, first_heap, scores.data + at * scores.size, indices.data + at * 8, count * plan.k
        )


@native
def _search_units(worker: Worker, begin: int, end: int) -> None:
    plan, unit = view(Plan, worker.job.plan), on_stack(Unit)
    unit.worker, unit.plan = worker, plan
    copy_bytes(unit.queries.address, plan.queries.address, _ROWS_BYTES)
    copy_bytes(unit.points.address, plan.points.address, _ROWS_BYTES)
    while begin < end and keep_going(worker):
        block = quotient(begin, plan.parts)
        part, first = begin - block * plan.parts, block * plan.block
        unit.queries.first, unit.rows = first, min(plan.block, plan.query_count - first)
        unit.begin, unit.end = part * plan.part_length, min((part + 1) * plan.part_length, plan.point_count)
        unit.heaps = worker.arena + memory.HEAPS
        if plan.heaps:
            unit.heaps = plan.heaps + (part * plan.query_count + first) * plan.k * NEIGHBOUR_BYTES
        _search(unit)
        if plan.parts == 1:
            _finish(worker, plan, unit.heaps, first, unit.rows)
        begin += 1


@native
def _merge_parts(worker: Worker, begin: int, end: int) -> None:
    """The units are queries."""
    plan = view(Plan, worker.job.plan)
    size = plan.k * NEIGHBOUR_BYTES
    for query in range(begin, end):
        for part in range(1, plan.parts):
            heaps.merge(
                worker, plan.heaps + query * size, plan.heaps + (part * plan.query_count + query) * size, plan.k
            )
        _finish(worker, plan, plan.heaps + query * size, query, 1)


_search_task, _merge_task = pointer_to(_search_units), pointer_to(_merge_parts)


@native
def _run_jobs(plan: Plan) -> int:
    job = plan.job
    job.task, job.plan, job.arena = _search_task(), plan.address, borrow_arena()
    status = run_job(job) if job.arena else RAISED
    if status == DONE and plan.parts > 1:
        job.task, job.units, job.duration = _merge_task(), plan.query_count, plan.query_count * plan.parts * plan.k * 20
        job.threads = threads_for(job.threads, job.duration)
        status = run_job(job) if job.threads else RAISED
    return_arena(job.arena)
    return status


@native
def run(call: Call) -> int:
    if call.extents[1] == 0:
        return DONE
    plan = on_stack(Plan)
    if make_plan(plan, call) != DONE:
        return RAISED
    if call.is_dry_run:
        return report_plan(plan.address)
    if plan.parts > 1 or plan.k * NEIGHBOUR_BYTES > memory.HEAP_BYTES:
        plan.heaps = c_api.allocate(plan.parts * plan.query_count * plan.k * NEIGHBOUR_BYTES)
        if plan.heaps == 0:
            return NO_MEMORY_FOR_HEAPS
    status = _run_jobs(plan)
    c_api.free(plan.heaps)
    return status
