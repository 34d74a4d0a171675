"""NumPy's broadcasting, as rules over a call's descriptors."""

from ..jit.callbacks import cached_callback
from ..jit.native import native
from ..jit.primitives import quotient
from .call import (
    AXIS_NEEDS_VECTOR,
    BAD_AXIS,
    DONE,
    NO_AXIS,
    NO_BROADCAST,
    OUT,
    OUT_REPEATS,
    RAISED,
    WRONG_OUT_SHAPE,
    Call,
    Operand,
    failure,
)
from .operation import OPERATIONS, Signature


@cached_callback
def result_code(low_types: int, high_types: int, options: int) -> int:
    signature = Signature.decode(low_types, high_types, options)
    return OPERATIONS[signature.operation].result_type(signature, None).code


@native
def find_like_result(call: Call) -> int:
    """The `shape` step of an operation whose result is `like` an operand. Returns a status."""
    call.result_code = result_code(call.types[0], call.types[1], call.options)
    model = call.operands[call.operation.like]
    call.ndim = call.result_ndim = model.ndim
    axis = 0
    while axis < model.ndim:
        call.result_shape[axis] = call.extents[model.ndim - 1 - axis] = model.shape[axis]
        axis += 1
    return DONE if call.result_code else RAISED


@native
def extent_of(operand: Operand, from_end: int) -> int:
    """Of the last axis for 1, and so on. An axis that it lacks has length one."""
    return operand.shape[operand.ndim - from_end] if operand.ndim >= from_end else 1


@native
def step_of(operand: Operand, from_end: int) -> int:
    """The stride of such an axis, or 0 if it broadcasts."""
    return operand.strides[operand.ndim - from_end] if extent_of(operand, from_end) != 1 else 0


@native
def align(operand: Operand, extents: list[int], ndim: int, first: int) -> bool:
    """Fill `steps[:ndim]`, with the operand's last axis at `first`. Both are innermost first. False on a mismatch."""
    last = first + operand.ndim - 1
    if last >= ndim:
        return False
    axis = 0
    while axis < ndim:
        step = 0
        if first <= axis <= last and operand.shape[last - axis] != 1:
            if operand.shape[last - axis] != extents[axis]:
                return False
            step = operand.strides[last - axis]
        operand.steps[axis] = step
        axis += 1
    return True


@native
def align_with_result(call: Call, slot: int, extents: list[int]) -> int:
    """Broadcast an operand to the result, whose shape is `extents`. Returns a status."""
    operand, ndim = call.operands[slot], call.result_ndim
    first = 0
    if call.axis != NO_AXIS and call.operation.follows_axis >> slot & 1:
        if not -ndim <= call.axis < ndim:
            return BAD_AXIS
        if operand.ndim > 1:
            return failure(AXIS_NEEDS_VECTOR, slot)
        first = -1 - call.axis + (ndim if call.axis >= 0 else 0)
    if slot != OUT:
        return DONE if align(operand, extents, ndim, first) else failure(NO_BROADCAST, slot)
    if operand.ndim != ndim or not align(operand, extents, ndim, 0):
        return WRONG_OUT_SHAPE
    status, axis = DONE, 0
    while axis < ndim:
        if operand.shape[axis] != call.result_shape[axis]:
            return WRONG_OUT_SHAPE
        if operand.strides[axis] == 0 and operand.shape[axis] > 1:
            status = OUT_REPEATS
        axis += 1
    return DONE if status != DONE and count_from(extents, 0, ndim) == 0 else status


@native
def count_from(extents: list[int], first: int, ndim: int) -> int:
    """How many positions the axes from `first` on have together."""
    count = 1
    while first < ndim:
        count *= extents[first]
        first += 1
    return count


@native
def swap_axes(call: Call, one: int, other: int) -> None:
    call.extents[one], call.extents[other] = call.extents[other], call.extents[one]
    index = 0
    while index < call.count:
        steps = call.operands[call.slots[index]].steps
        steps[one], steps[other] = steps[other], steps[one]
        index += 1


@native
def sort_axes(call: Call, slot: int, first: int) -> None:
    """From axis `first` on, by one operand's strides, least first."""
    steps = call.operands[slot].steps
    axis = first + 1
    while axis < call.ndim:
        if abs(steps[axis]) < abs(steps[axis - 1]):
            swap_axes(call, axis, axis - 1)
            axis = max(axis - 1, first + 1)
        else:
            axis += 1


@native
def pad_axes(call: Call, ndim: int) -> None:
    """Add axes of length one until there are `ndim`."""
    while call.ndim < ndim:
        call.extents[call.ndim] = 1
        index = 0
        while index < call.count:
            call.operands[call.slots[index]].steps[call.ndim] = 0
            index += 1
        call.ndim += 1


@native
def follows(call: Call, inner: int, outer: int) -> bool:
    """Whether every operand walks the two axes as one."""
    for index in range(call.count):
        steps = call.operands[call.slots[index]].steps
        if steps[outer] != steps[inner] * call.extents[inner]:
            return False
    return True


@native
def merge_axes(call: Call, first: int) -> None:
    """From axis `first` on, join the axes that every operand walks as one."""
    kept, axis = first, first + 1
    while axis < call.ndim:
        if follows(call, kept, axis) or call.extents[axis] == 1:
            call.extents[kept] *= call.extents[axis]
        else:
            kept += call.extents[kept] != 1
            swap_axes(call, kept, axis)
        axis += 1
    call.ndim = min(call.ndim, kept + 1)


@native
def offset_of(call: Call, slot: int, first: int, position: int) -> int:
    """The bytes from an operand's start to the `position`th place over the axes from `first` on."""
    offset = 0
    while position:
        rest = quotient(position, call.extents[first])
        offset += (position - rest * call.extents[first]) * call.operands[slot].steps[first]
        position = rest
        first += 1
    return offset
