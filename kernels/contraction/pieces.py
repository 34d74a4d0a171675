"""Runs all the steps on one piece of a long axis after another, so that the partial results stay in the cache.

The products are planned once, for one piece. Threads take whole pieces, each with partial results of its own.
"""

from typing import Annotated

from ..dtypes import SIZE_MASK
from ..jit import c_api
from ..jit.native import native
from ..jit.primitives import copy_bytes, on_stack, pointer_to, quotient, view
from ..jit.records import CACHE_ALIGNMENT, CacheAligned, Record, Ref, record, size_of
from ..matmul.driver import compute_units, plan_repeats
from ..matmul.planning.plan import Plan
from ..matmul.slots import LEFT, RIGHT
from ..runtime.call import DONE, OUT, RAISED, Call
from ..threads.jobs import Job, Worker, forget_notes, keep_going
from ..threads.limits import threads_for
from ..threads.pool import run_with_arena
from .failures import NO_ROOM
from .product import CALL_BYTES, Product, describe_call, find_groups, release
from .program import Program, Step, is_operand, lay_out
from .terms import Term, count_of, last_label, stride_of, without_last

# Bytes. Not taken from this CPU's caches, since a piece's length may decide the order of the sums.
_PIECE_BYTES = 256 << 10
_LEAST_LENGTH, _LEAST_PIECES = 16, 4


@record
class _Planned(CacheAligned):
    """By slot: how far a term moves for each piece, and whether it is a partial result in a thread's own memory."""

    plan: Plan
    product: Product
    advances: Annotated[list[int], 3]
    is_own: Annotated[list[int], 3]


_PlannedSteps = list[_Planned]


@record
class Pieces(Record):
    """Of `length` along `label`. Each thread has `own_bytes` from `memory` on, for its partial results."""

    label: int
    length: int
    count: int
    steps: Ref[list[_Planned]]
    step_count: int
    memory: int
    own_bytes: int


@record
class _BareCall(Record):
    words: Annotated[list[int], CALL_BYTES // 8]


_PLAN_BYTES, _PLANNED_BYTES = size_of(Plan), size_of(_Planned)


@native
def choose_pieces(pieces: Pieces, program: Program) -> bool:
    """Along the result's longest axis, if the terms are small for each of its places and the others small in all."""
    extents, labels, label = program.call.extents, program.terms[OUT].labels, -1
    while labels:
        label = last_label(labels) if label < 0 or extents[last_label(labels)] > extents[label] else label
        labels = without_last(labels)
    if label < 0 or extents[label] < _LEAST_LENGTH * _LEAST_PIECES:
        return False
    each = others = steps = 0
    for index in range(program.term_count):
        term = program.terms[index]
        count = count_of(term.labels & ~(1 << label), extents)
        if count == 0:
            return False
        size = min(count, _PIECE_BYTES) << (term.code & SIZE_MASK)
        each, others = (each + size, others) if term.labels >> label & 1 else (each, max(others, size))
    for index in range(program.step_count):
        steps += program.steps[index].out.labels >> label & 1
    pieces.label, pieces.length = label, quotient(_PIECE_BYTES, each) & -_LEAST_LENGTH
    pieces.count = quotient(extents[label], pieces.length) if pieces.length else 0
    return pieces.count >= _LEAST_PIECES and others < _PIECE_BYTES and steps > 1


@native
def _run_pieces(worker: Worker, begin: int, end: int) -> None:
    pieces, plan, call = view(Pieces, worker.job.plan), on_stack(Plan), view(Call, on_stack(_BareCall).address)
    while begin < end and keep_going(worker):
        for index in range(pieces.step_count):
            planned = pieces.steps[index]
            copy_bytes(plan.address, planned.plan.address, _PLAN_BYTES)
            copy_bytes(call.address, planned.product.address, CALL_BYTES)
            plan.call = call
            for slot in range(RIGHT + 1):
                own = pieces.memory + worker.member * pieces.own_bytes if planned.is_own[slot] else 0
                call.operands[slot].data += own + begin * planned.advances[slot]
            forget_notes(worker)
            compute_units(worker, plan, 0, plan.job.units)
        begin += 1


_task = pointer_to(_run_pieces)


@native
def _note_term(planned: _Planned, slot: int, term: Term, pieces: Pieces, program: Program) -> None:
    is_partial = not is_operand(program, term)
    planned.is_own[slot] = is_partial and term.labels >> pieces.label & 1 != 0
    planned.advances[slot] = 0 if is_partial else stride_of(term, pieces.label) * pieces.length


@native
def _plan_step(planned: _Planned, pieces: Pieces, program: Program, step: Step) -> int:
    """A partial result's address is its place within a thread's own memory."""
    product, call = planned.product, view(Call, planned.product.address)
    if step.out.address != program.terms[OUT].address:
        step.out.data = pieces.own_bytes
        pieces.own_bytes += lay_out(program, step, program.call.extents) + CACHE_ALIGNMENT - 1 & -CACHE_ALIGNMENT
    product.whole, product.scatter.memory = program.call, 0
    status = find_groups(product, program.call.extents, step.out, step.a, step.b)
    if status != DONE:
        return status
    _note_term(planned, OUT, step.out, pieces, program)
    _note_term(planned, LEFT + product.is_swapped, step.a, pieces, program)
    _note_term(planned, RIGHT - product.is_swapped, step.b, pieces, program)
    status = describe_call(product)
    call.repeats = pieces.count
    return plan_repeats(planned.plan, call) if status == DONE else status


@native
def _run_planned(pieces: Pieces, call: Call) -> int:
    job, duration = on_stack(Job), 0
    for index in range(pieces.step_count):
        duration += pieces.steps[index].plan.job.duration
    job.units, job.grain, job.stretch = pieces.count, 1, 1
    job.duration = duration * min(pieces.count, 1 << 22)
    job.threads = threads_for(call.threads, job.duration)
    if job.threads == 0:
        return RAISED
    memory = c_api.allocate(job.threads * pieces.own_bytes + CACHE_ALIGNMENT)
    pieces.memory = memory + CACHE_ALIGNMENT & -CACHE_ALIGNMENT
    status = run_with_arena(job, _task(), pieces.address) if memory else NO_ROOM
    c_api.free(memory)
    return status


@native
def run_pieces(pieces: Pieces, program: Program) -> int:
    """The steps that have the label, over all whole pieces. Returns a status."""
    call, status, extent = program.call, DONE, program.call.extents[pieces.label]
    memory = c_api.allocate(program.step_count * _PLANNED_BYTES + CACHE_ALIGNMENT)
    if memory == 0:
        return NO_ROOM
    pieces.steps = view(_PlannedSteps, memory + CACHE_ALIGNMENT & -CACHE_ALIGNMENT)
    call.extents[pieces.label], pieces.step_count, pieces.own_bytes = pieces.length, 0, 0
    for index in range(program.step_count):
        if program.steps[index].out.labels >> pieces.label & 1 and status == DONE:
            planned = pieces.steps[pieces.step_count]
            planned.product.step, pieces.step_count = index, pieces.step_count + 1
            status = _plan_step(planned, pieces, program, program.steps[index])
    if status == DONE and not call.is_dry_run:
        status = _run_planned(pieces, call)
    for index in range(pieces.step_count):
        release(pieces.steps[index].product)
    c_api.free(memory)
    call.extents[pieces.label] = extent
    return status
