"""Operands and partial results, as strides by label."""

from typing import Annotated

from ..dtypes import SIZE_MASK
from ..jit.native import native
from ..jit.primitives import bit_length, view
from ..jit.records import Record, record
from ..runtime.call import Call, Operand
from .subscripts import LABELS
from .type_rules import Types

TOO_MANY = 1 << 58  # elements: so many that they cannot be held, or even summed


@record
class Term(Record):
    """`labels` leaves out axes of length one. Of these labels, `moving` has those whose stride is not zero."""

    data: int
    code: int
    is_complex: int
    labels: int
    moving: int
    strides: Annotated[list[int], LABELS]


@native
def last_label(labels: int) -> int:
    return bit_length(labels) - 1


@native
def without_last(labels: int) -> int:
    return labels ^ 1 << last_label(labels)


@native
def stride_of(term: Term, label: int) -> int:
    return term.strides[label] if term.labels >> label & 1 else 0


@native
def count_of(labels: int, extents: list[int]) -> int:
    """The elements that these labels span, or TOO_MANY."""
    count = 1
    while labels:
        extent = extents[last_label(labels)]
        count = TOO_MANY if extent and bit_length(count) + bit_length(extent) > 59 else count * extent
        labels = without_last(labels)
    return min(count, TOO_MANY)


@native
def read_term(term: Term, operand: Operand, labels: list[int]) -> None:
    """Axes with one label make a diagonal, whose stride is the sum of theirs."""
    term.data, term.code, present, moving = operand.data, operand.code, 0, 0
    for axis in range(operand.ndim):
        if operand.shape[axis] != 1:
            label = labels[axis]
            term.strides[label] = stride = operand.strides[axis] + (term.strides[label] if present >> label & 1 else 0)
            present, moving = present | 1 << label, moving & ~(1 << label) | (stride != 0) << label
    term.labels, term.moving = present, moving


@native
def read_operand(term: Term, call: Call, slot: int) -> None:
    types = view(Types, call.config)
    read_term(term, call.operands[slot], call.operands[slot].steps)
    term.code, term.is_complex = types.codes[slot], types.complex_slots >> slot & 1


@native
def make_one(term: Term, call: Call, slot: int) -> None:
    """The number 1. A lone operand is multiplied by it, so that its sums and copies are products too."""
    types = view(Types, call.config)
    term.data, term.code = types.ones[slot], types.one_codes[slot]
    term.is_complex = term.labels = term.moving = 0


@native
def innermost(term: Term, labels: int) -> int:
    """Of these labels, which the term has, the one with the least stride. -1 if there is none."""
    best = -1
    while labels:
        label, labels = last_label(labels), without_last(labels)
        if best < 0 or abs(term.strides[label]) < abs(term.strides[best]):
            best = label
    return best


@native
def is_adjacent(term: Term, label: int) -> bool:
    return stride_of(term, label) == 1 << (term.code & SIZE_MASK)


@native
def run_from(first: int, labels: int, extents: list[int], one: Term, other: Term, third: Term) -> int:
    """Of these labels, those that all three terms walk as one axis with `first`, which is the innermost of them."""
    run, last, rest = 1 << first, first, labels & ~(1 << first)
    while rest:
        label, rest = last_label(rest), without_last(rest)
        differences = stride_of(one, label) ^ stride_of(one, last) * extents[last]
        differences |= stride_of(other, label) ^ stride_of(other, last) * extents[last]
        if differences | stride_of(third, label) ^ stride_of(third, last) * extents[last] == 0:
            run, last = run | 1 << label, label
            rest = labels & ~run
    return run
