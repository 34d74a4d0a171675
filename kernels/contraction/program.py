"""A contraction of several steps: which terms each multiplies, and where its partial result lies."""

from typing import Annotated

from ..dtypes import SIZE_MASK
from ..jit import c_api
from ..jit.native import native
from ..jit.primitives import on_stack, view
from ..jit.records import Record, Ref, record, size_of
from ..runtime.call import DONE, OUT, RAISED, SLOTS, Call
from ..threads.arenas import ARENA_BYTES
from .failures import NO_ROOM
from .order import Order, find_order, merge_at
from .terms import TOO_MANY, Term, count_of, innermost, make_one, read_operand, read_term, run_from
from .type_rules import Types

MOST_STEPS = 2 * SLOTS
_SMALL_PARTIAL = 4096  # elements
_LARGEST_PAIRS_PARTIAL = 1 << 17  # a pair has three at most, so they take 6 MB
_WORTH_TWO_STEPS, _LONG_RUN = 8192, 16


@record
class Step(Record):
    """`memory` is its result's, if that has been allocated for it alone."""

    out: Ref[Term]
    a: Ref[Term]
    b: Ref[Term]
    memory: int


@record
class Program(Record):
    """The first terms are the call's, by slot. It lies at the start of an arena.

    Partial results follow it, up to `used` bytes from that start, as long as they fit.
    """

    call: Ref[Call]
    operand_count: int
    step_count: int
    term_count: int
    used: int
    steps: Annotated[list[Step], MOST_STEPS]
    terms: Annotated[list[Term], 2 * SLOTS + MOST_STEPS]


_PROGRAM_BYTES = size_of(Program) + 63 & -64


@native
def _new_term(program: Program) -> Term:
    program.term_count += 1
    return program.terms[program.term_count - 1]


@native
def _new_one(program: Program, slot: int) -> Term:
    one = _new_term(program)
    make_one(one, program.call, slot)
    return one


@native
def _add_step(program: Program, a: Term, b: Term, labels: int, is_last: bool) -> Term:
    """Gives its result."""
    step, out = program.steps[program.step_count], program.terms[OUT]
    if not is_last:
        out = _new_term(program)
        out.labels = out.moving = labels
        out.is_complex = a.is_complex | b.is_complex
        out.code = view(Types, program.call.config).partial_codes[out.is_complex]
    step.out, step.a, step.b, step.memory = out, a, b, 0
    program.step_count += 1
    return out


@native
def _others_labels(order: Order, slot: int) -> int:
    """With the result's."""
    labels = 0
    for other in range(order.count + 1):
        labels |= order.labels[other] if other != slot else 0
    return labels


@record
class _Live(Record):
    """The address of the term that now stands for each slot."""

    terms: Annotated[list[int], SLOTS]


@native
def late_labels(extents: list[int], out: Term, a: Term, b: Term) -> int:
    """Of the labels that a pair is summed over, those that are better left to a second step.

    Where no element is used twice, copying a scattered depth would take most of the time. Its runs are then summed
    where they lie, and their sums added up afterwards.
    """
    summed = (a.labels | b.labels) & ~out.labels
    if summed & summed - 1 == 0 or (a.labels & ~b.labels & out.labels and b.labels & ~a.labels & out.labels):
        return 0
    if count_of(a.labels, extents) < count_of(b.labels, extents):
        a, b = b, a
    first = innermost(a, a.labels)
    if count_of(a.labels, extents) < _WORTH_TWO_STEPS or not summed >> first & 1:
        return 0
    late = summed & ~run_from(first, summed, extents, a, a, b)
    is_worthwhile = (
        count_of(summed & ~late, extents) >= _LONG_RUN
        and count_of(out.labels | late, extents) <= _LARGEST_PAIRS_PARTIAL
    )
    return late if is_worthwhile else 0


@native
def _add_last_steps(program: Program, a: Term, b: Term) -> None:
    out = program.terms[OUT]
    late = late_labels(program.call.extents, out, a, b)
    partial = _add_step(program, a, b, out.labels | late, late == 0)
    if late:
        _add_step(program, partial, _new_one(program, OUT), out.labels, True)


@native
def write_program(program: Program, call: Call, count: int) -> int:
    """A label that only one has is summed over first. Returns a status."""
    order, live = on_stack(Order), on_stack(_Live).terms
    program.call, program.term_count, order.count, order.ndim = call, count + 1, count, call.ndim
    program.operand_count = count
    program.step_count, program.used = 0, _PROGRAM_BYTES
    read_term(program.terms[OUT], call.operands[OUT], call.subscripts)
    for slot in range(count + 1):
        if slot != OUT:
            read_operand(program.terms[slot], call, slot)
        order.labels[slot], live[slot] = program.terms[slot].labels, program.terms[slot].address
    if count == 1:
        _add_last_steps(program, program.terms[1], _new_one(program, 1))
        return DONE
    for slot in range(1, count + 1):
        kept = order.labels[slot] & _others_labels(order, slot)
        if kept != order.labels[slot] and (count > 2 or count_of(kept, call.extents) <= _LARGEST_PAIRS_PARTIAL):
            summed = _add_step(program, program.terms[slot], _new_one(program, slot), kept, False)
            order.labels[slot], live[slot] = kept, summed.address
    order.merges[0] = 1 | 2 << 4
    if count > 2 and find_order(order, call.extents) != DONE:
        return RAISED
    for index in range(count - 1):
        first, second = merge_at(order, index) & 15, merge_at(order, index) >> 4
        both, order.labels[second] = order.labels[first] | order.labels[second], 0
        order.labels[first] = kept = both & _others_labels(order, first)
        a, b = view(Term, live[first]), view(Term, live[second])
        if index < count - 2:
            live[first] = _add_step(program, a, b, kept, False).address
        else:
            _add_last_steps(program, a, b)
    return DONE


@native
def _lay_axes(out: Term, extents: list[int], labels: int, model: Term, stride: int) -> int:
    """In the order that they have in `model`. Gives the next stride."""
    while labels:
        label = innermost(model, labels)
        out.strides[label], stride, labels = stride, stride * extents[label], labels ^ 1 << label
    return stride


@native
def is_operand(program: Program, term: Term) -> bool:
    """Or the call's result."""
    return term.address <= program.terms[program.operand_count].address


@native
def _lay_like_larger(step: Step, extents: list[int], stride: int) -> int:
    """In the larger factor's order. The other's own axes take the place of the innermost that is summed over."""
    out, large, small = step.out, step.a, step.b
    if count_of(large.labels, extents) < count_of(small.labels, extents):
        large, small = small, large
    labels, new = large.labels, out.labels & ~large.labels
    if not labels & ~out.labels and labels & small.labels and not small.labels >> innermost(large, labels) & 1:
        stride, labels = _lay_axes(out, extents, labels & ~small.labels, large, stride), labels & small.labels
    if not labels & ~out.labels:
        stride, new = _lay_axes(out, extents, new, small, stride), 0
    while labels:
        label = 1 << innermost(large, labels)
        if out.labels & label:
            stride = _lay_axes(out, extents, label, large, stride)
        else:
            stride, new = _lay_axes(out, extents, new, small, stride), 0
        labels ^= label
    return stride


@native
def lay_out(program: Program, step: Step, extents: list[int]) -> int:
    """Give a partial result its strides. Gives its bytes, or -1 if they are too many.

    They suit the product that writes it, unless it is small beside the operand that it meets next.
    """
    out, size = step.out, 1 << (step.out.code & SIZE_MASK)
    count, last = count_of(out.labels, extents), program.steps[program.step_count - 1]
    if count == TOO_MANY:
        return -1
    partner = last.b if last.a.address == out.address else last.a
    meets_operand = is_operand(program, partner) and (last.a.address == out.address or last.b.address == out.address)
    if meets_operand and count <= _SMALL_PARTIAL and 2 * count <= count_of(partner.labels, extents):
        stride = _lay_axes(out, extents, out.labels & last.out.labels, last.out, size)
        return _lay_axes(out, extents, out.labels & ~last.out.labels, partner, stride)
    return _lay_like_larger(step, extents, size)


@native
def allocate(program: Program, step: Step, size: int) -> int:
    """`size` bytes for a step's result, on a cache line. Returns a status."""
    if 0 <= size <= ARENA_BYTES - program.used:
        step.out.data = program.address + program.used
        program.used += size + 63 & -64
        return DONE
    step.memory = c_api.allocate(size + 64) if size >= 0 else 0
    step.out.data = step.memory + 63 & -64
    return DONE if step.memory else NO_ROOM


@native
def free_factors(program: Program, step: Step) -> None:
    """Of a step that has run."""
    for index in range(program.step_count):
        source = program.steps[index]
        if source.memory and (source.out.address == step.a.address or source.out.address == step.b.address):
            c_api.free(source.memory)
            source.memory = 0


@native
def free_all(program: Program) -> None:
    for index in range(program.step_count):
        if program.steps[index].memory:
            c_api.free(program.steps[index].memory)
