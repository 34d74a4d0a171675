"""Checks a call's shapes, and gives each axis its label.

Afterwards `call.extents` has the length of each of `call.ndim` labels, each operand's `steps` the labels of its axes,
and `call.subscripts` the labels of the result's.
"""

from ..jit.native import native
from ..jit.primitives import view
from ..matmul.slots import LEFT, RIGHT
from ..runtime.call import DONE, OUT, RAISED, Call, failure, has
from .axis_lists import DEFAULT, DEFAULT_COUNT, LISTS
from .failures import BAD_AXES, MISMATCH, NEEDS_ELLIPSIS, OPERAND_COUNT, TOO_MANY_AXES, UNEQUAL_AXES, WRONG_RANK
from .subscripts import LABELS
from .type_rules import Types, types_for


@native
def _find_types(call: Call) -> bool:
    call.config = types_for(call.types[0], call.types[1], call.options)
    call.result_code = view(Types, call.config).result_code if call.config else 0
    return call.config != 0


@native
def _label_axes(labels: list[int], ndim: int, words: list[int], at: int, letters: int) -> None:
    """From the term at `words[at]`. The ellipsis's axes are labelled from its last, which follows the letters."""
    unnamed, place = ndim - words[at], words[at + 1]
    for axis in range(ndim):
        if axis < place or unnamed == 0:
            labels[axis] = words[at + 2 + axis]
        elif axis < place + unnamed:
            labels[axis] = letters + place + unnamed - 1 - axis
        else:
            labels[axis] = words[at + 2 + axis - unnamed]


@native
def _take_extents(call: Call, slot: int) -> bool:
    """An axis of length one broadcasts, except against another axis of its own operand."""
    operand, seen, short = call.operands[slot], 0, 0
    for axis in range(operand.ndim):
        label, extent = operand.steps[axis], operand.shape[axis]
        is_unequal = extent != 1 and call.extents[label] != 1 and call.extents[label] != extent
        if is_unequal or (seen >> label & 1 and short >> label & 1 != (extent == 1)):
            call.axis = label
            return False
        if extent != 1:
            call.extents[label] = extent
        seen, short = seen | 1 << label, short | (extent == 1) << label
    return True


@native
def _give_result(call: Call, ndim: int) -> int:
    """From the labels in `out`'s steps."""
    labels, call.result_ndim = call.operands[OUT].steps, ndim
    for axis in range(ndim):
        call.subscripts[axis], call.result_shape[axis] = labels[axis], call.extents[labels[axis]]
    return DONE


@native
def label_by_subscripts(call: Call) -> int:
    """The `shape` step of `einsum`. Returns a status."""
    words, at, call.ndim = call.subscripts, 2, 0
    count, letters = words[0], words[1]
    if call.count - has(call, OUT) != count:
        return OPERAND_COUNT
    for slot in range(1, count + 1):
        if not has(call, slot):
            return OPERAND_COUNT
        operand, call.failing_input = call.operands[slot], slot
        unnamed = operand.ndim - words[at]
        if unnamed < 0 or (unnamed and words[at + 1] < 0):
            return WRONG_RANK
        if letters + unnamed > LABELS:
            return TOO_MANY_AXES
        while call.ndim < letters + unnamed:
            call.extents[call.ndim] = 1
            call.ndim += 1
        _label_axes(operand.steps, operand.ndim, words, at, letters)
        if not _take_extents(call, slot):
            return MISMATCH
        at += 2 + words[at]
    if call.ndim > letters and words[at + 1] < 0:
        return NEEDS_ELLIPSIS
    ndim = words[at] + call.ndim - letters
    _label_axes(call.operands[OUT].steps, ndim, words, at, letters)
    return _give_result(call, ndim) if _find_types(call) else RAISED


@native
def _summed_axis(call: Call, slot: int, count: int, index: int) -> int:
    """One of `count` that an operand is summed over, counted from its first axis. It may be out of range."""
    ndim = call.operands[slot].ndim
    if call.subscripts[0] != LISTS:
        return index + (ndim - count if slot == LEFT else 0)
    axis = call.subscripts[2 + index + (count + 1 if slot == RIGHT else 0)]
    return axis + ndim if axis < 0 else axis


@native
def label_by_axes(call: Call) -> int:
    """The `shape` step of `tensordot`. The axes that are summed over get the first labels. Returns a status."""
    words, result = call.subscripts, call.operands[OUT].steps
    call.ndim = count = DEFAULT_COUNT if words[0] == DEFAULT else words[1]
    for slot in range(LEFT, RIGHT + 1):
        operand, summed = call.operands[slot], 0
        if not 0 <= count <= operand.ndim or (words[0] == LISTS and words[2 + count] != count):
            return failure(BAD_AXES, slot)
        for label in range(count):
            axis = _summed_axis(call, slot, count, label)
            if not 0 <= axis < operand.ndim or summed >> axis & 1:
                return failure(BAD_AXES, slot)
            if slot == RIGHT and call.extents[label] != operand.shape[axis]:
                call.axis = _summed_axis(call, LEFT, count, label)
                return UNEQUAL_AXES
            operand.steps[axis], call.extents[label], summed = label, operand.shape[axis], summed | 1 << axis
        for axis in range(operand.ndim):
            if not summed >> axis & 1:
                if call.ndim == LABELS:
                    return TOO_MANY_AXES
                operand.steps[axis] = result[call.ndim - count] = call.ndim
                call.extents[call.ndim] = operand.shape[axis]
                call.ndim += 1
    return _give_result(call, call.ndim - count) if _find_types(call) else RAISED
