"""Runs a contraction whose axes have their labels."""

from typing import Annotated

from ..jit.callbacks import on_demand
from ..jit.native import native
from ..jit.primitives import on_stack, view
from ..jit.records import Record, record
from ..runtime.broadcasting import align_with_result, count_from
from ..runtime.call import DONE, MAX_AXES, OUT, RAISED, Call
from ..runtime.overlap import free_copies, separate_from_out
from ..threads.arenas import borrow_arena, return_arena
from .lone import mend_infinities
from .pieces import Pieces, choose_pieces, run_pieces
from .product import contract
from .program import Program, allocate, free_all, free_factors, late_labels, lay_out, write_program
from .terms import Term, count_of, make_one, read_operand, read_term, stride_of
from .type_rules import Types


@record
class _Shape(Record):
    extents: Annotated[list[int], MAX_AXES]


@native
def _run_steps(program: Program, mask: int, wanted: int) -> int:
    """Those whose results have, of the labels in `mask`, the `wanted` ones."""
    call, status = program.call, DONE
    for index in range(program.step_count):
        step = program.steps[index]
        if step.out.labels & mask == wanted and status == DONE:
            if index < program.step_count - 1:
                status = allocate(program, step, lay_out(program, step, call.extents))
            if status == DONE and count_of(step.out.labels, call.extents):
                status = contract(call, index, call.extents, step.out, step.a, step.b)
            free_factors(program, step)
    return status


@native
def _run_in_pieces(pieces: Pieces, program: Program) -> int:
    """First the steps that lack the pieces' label, then the whole pieces, and then the shorter last one."""
    label, done = pieces.label, pieces.count * pieces.length
    status = _run_steps(program, 1 << label, 0)
    if status == DONE:
        status = run_pieces(pieces, program)
    program.call.extents[label] -= done
    if status == DONE and program.call.extents[label]:
        for slot in range(program.operand_count + 1):
            program.terms[slot].data += done * stride_of(program.terms[slot], label)
        status = _run_steps(program, 1 << label, 1 << label)
    program.call.extents[label] += done
    return status


@on_demand
def _run_program(call: Call, count: int) -> int:
    out, a, one = on_stack(Term), on_stack(Term), on_stack(Term)
    for slot in range(1, count + 1):
        read_operand(a, call, slot)
        if count_of(a.labels, call.extents) == 0:  # in steps, its sum of 0 could be multiplied by an infinity
            read_term(out, call.operands[OUT], call.subscripts)
            make_one(one, call, slot)
            return contract(call, 0, call.extents, out, a, one)
    program, pieces = view(Program, borrow_arena()), on_stack(Pieces)
    if program.address == 0:
        return RAISED
    status = write_program(program, call, count)
    if status == DONE:
        status = _run_in_pieces(pieces, program) if choose_pieces(pieces, program) else _run_steps(program, 0, 0)
    free_all(program)
    return_arena(program.address)
    return status


@native
def _run_terms(call: Call) -> int:
    count = call.count - 1
    if count > 2:
        return _run_program(call, count)
    out, a, b = on_stack(Term), on_stack(Term), on_stack(Term)
    read_term(out, call.operands[OUT], call.subscripts)
    read_operand(a, call, 1)
    if count == 1:
        make_one(b, call, 1)
    else:
        read_operand(b, call, 2)
    has_own_sums = count == 2 and (a.labels ^ b.labels) & ~out.labels != 0
    if (has_own_sums or late_labels(call.extents, out, a, b)) and not view(Types, call.config).never_wraps:
        status = _run_program(call, count)
    else:
        status = contract(call, 0, call.extents, out, a, b)
    return mend_infinities(call, out, a, b) if status == DONE and count == 1 and a.is_complex else status


@native
def _check_out(call: Call) -> int:
    shape = on_stack(_Shape)
    for axis in range(call.result_ndim):
        shape.extents[axis] = call.result_shape[call.result_ndim - 1 - axis]
    return align_with_result(call, OUT, shape.extents)


@native
def run(call: Call) -> int:
    """Compute a call that has passed its `shape` step and has an `out`. Returns a status."""
    status = DONE if call.fresh_out else _check_out(call)
    if status != DONE or count_from(call.result_shape, 0, call.result_ndim) == 0:
        return status
    status = DONE if call.fresh_out else separate_from_out(call)
    if status == DONE:
        status = _run_terms(call)
    free_copies(call)
    return status
