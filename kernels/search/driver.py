"""Runs a search's units on the threads, merges the parts' heaps, and writes the results."""

from ..jit import c_api
from ..jit.native import native
from ..jit.primitives import atomic_store, call_pointer, copy_bytes, on_stack, pointer_to, quotient, round_up, view
from ..jit.records import FIELDS, size_of
from ..runtime.builtin import report_plan
from ..runtime.call import DONE, OUT, RAISED, Call
from ..threads.jobs import Worker, keep_going
from ..threads.limits import threads_for
from ..threads.pool import run_with_arena
from . import heaps, memory
from .checks import NO_MEMORY_FOR_HEAPS
from .filtering.driver import search_filtered, search_transposed
from .metrics import INDICES
from .plan import Plan, make_plan
from .records import CANDIDATE_BYTES, NEIGHBOUR_BYTES, Heaps, Rows, Sweep
from .select import TRANSPOSED
from .units import Unit, batch_size, score_candidates

_ROWS_BYTES, _TENTATIVE = size_of(Rows), FIELDS[Plan]["tentative"].offset


@native
def _search_directly(unit: Unit) -> None:
    """Score every pair."""
    plan, sweep, batch = unit.plan, on_stack(Sweep), batch_size(unit.points.depth)
    sweep.heaps, sweep.k, sweeps = unit.heaps.start, plan.k, 0
    sweep.candidates, sweep.keys = unit.worker.arena + memory.BOUNDS, unit.worker.arena + memory.KEYS
    for first in range(unit.begin, unit.end, batch):
        sweep.begin, sweep.end = first, min(first + batch, unit.end)
        for row in range(0, unit.rows, plan.height):
            sweep.row, sweep.rows, sweeps = row, min(plan.height, unit.rows - row), sweeps + 1
            count = call_pointer(plan.score, unit.queries.address, unit.points.address, sweep.address)
            heaps.offer_all(unit.heaps, sweep.candidates, sweep.keys, count)
            is_due = sweeps & 15 == 0 or batch < memory.BATCH  # the clock costs as much as a short sweep
            if is_due and not keep_going(unit.worker):
                return


@native
def _search_screened(unit: Unit) -> None:
    """A batch is screened by the heaps as they were before it, so the first batches are short."""
    plan, sweep, most = unit.plan, on_stack(Sweep), 16 * batch_size(16 * unit.points.depth)
    sweep.heaps, sweep.k, sweep.rows, sweep.end = unit.heaps.start, plan.k, unit.rows, unit.begin
    sweep.candidates = unit.worker.arena + memory.CANDIDATES
    sweep.summaries = unit.worker.arena + memory.QUERY_SUMMARIES
    while sweep.end < unit.end and keep_going(unit.worker):
        batch = min(round_up(max(plan.k, sweep.end - unit.begin >> 1), 16), most)
        sweep.begin, sweep.end = sweep.end, min(sweep.end + batch, unit.end)
        count = call_pointer(plan.screen, unit.queries.address, unit.points.address, sweep.address)
        score_candidates(unit, sweep.candidates, sweep.candidates + count * CANDIDATE_BYTES)


@native
def _search(unit: Unit) -> None:
    plan, tentative = unit.plan, unit.plan.tentative
    heaps.clear(unit.heaps, unit.rows)
    if tentative:
        if search_transposed(unit, tentative) if plan.options & TRANSPOSED else search_filtered(unit, tentative):
            return
        atomic_store(plan.address + _TENTATIVE, 0)
        heaps.clear(unit.heaps, unit.rows)
    if plan.exact:
        search_filtered(unit, plan.exact)
    elif plan.screen:
        _search_screened(unit)
    else:
        _search_directly(unit)


@native
def _prepare(kept: Heaps, worker: Worker, plan: Plan) -> None:
    kept.start, kept.scratch = worker.arena + memory.HEAPS, worker.arena + memory.RANKS
    kept.k, kept.rank = plan.k, plan.traits.rank


@native
def _finish(worker: Worker, plan: Plan, kept: Heaps, first: int, count: int) -> None:
    """Sort the heaps of some queries, and write them out, unless the search was stopped before they were full."""
    scores, indices, at = plan.call.operands[OUT], plan.call.operands[INDICES], first * plan.k
    for row in range(count if plan.k > 1 and keep_going(worker) else 0):
        heaps.sort(worker, kept, row)
    if keep_going(worker):
        call_pointer(
            plan.traits.write, kept.start, scores.data + at * scores.size, indices.data + at * 8, count * plan.k
        )


@native
def _search_units(worker: Worker, begin: int, end: int) -> None:
    plan, unit = view(Plan, worker.job.plan), on_stack(Unit)
    unit.worker, unit.plan = worker, plan
    _prepare(unit.heaps, worker, plan)
    copy_bytes(unit.queries.address, plan.queries.address, _ROWS_BYTES)
    copy_bytes(unit.points.address, plan.points.address, _ROWS_BYTES)
    while begin < end and keep_going(worker):
        block = quotient(begin, plan.parts)
        part, first = begin - block * plan.parts, block * plan.block
        unit.queries.first, unit.rows = first, min(plan.block, plan.query_count - first)
        unit.begin, unit.end = part * plan.part_length, min((part + 1) * plan.part_length, plan.point_count)
        if plan.heaps:
            unit.heaps.start = plan.heaps + (part * plan.query_count + first) * plan.k * NEIGHBOUR_BYTES
        _search(unit)
        if plan.parts == 1:
            _finish(worker, plan, unit.heaps, first, unit.rows)
        begin += 1


@native
def _merge_parts(worker: Worker, begin: int, end: int) -> None:
    """The units are queries."""
    plan, kept = view(Plan, worker.job.plan), on_stack(Heaps)
    _prepare(kept, worker, plan)
    for query in range(begin, end):
        kept.start = plan.heaps + query * plan.k * NEIGHBOUR_BYTES
        for part in range(1, plan.parts):
            heaps.merge(worker, kept, part * plan.query_count)
        _finish(worker, plan, kept, query, 1)


_search_task, _merge_task = pointer_to(_search_units), pointer_to(_merge_parts)


@native
def _run_jobs(plan: Plan) -> int:
    job = plan.job
    status = run_with_arena(job, _search_task(), plan.address)
    if status == DONE and plan.parts > 1:
        job.units, job.duration = plan.query_count, plan.query_count * plan.parts * plan.k * 20
        job.threads = threads_for(job.threads, job.duration)
        status = run_with_arena(job, _merge_task(), plan.address) if job.threads else RAISED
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
