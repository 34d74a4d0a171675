"""`np.matmul`'s shape rules, and the loop space that they give: columns, rows, then the stack's axes."""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import on_stack, view
from ..jit.records import Record, record
from ..runtime.broadcasting import align, align_with_result, extent_of, pad_axes, step_of
from ..runtime.call import DONE, MAX_AXES, OUT, RAISED, Call, Packed, failure, has
from .failures import BETA_NEEDS_OUT, DEPTH_MISMATCH, SCALAR_OPERAND, STACK_MISMATCH, ZERO_POINT_SHAPE
from .planning.kernel_params import Types, types_for
from .slots import BETA, LEFT, LEFT_ZERO, OUT_ZERO, RIGHT
from .stack_axes import arrange_stack


@record
class _Shape(Record):
    extents: Annotated[list[int], MAX_AXES]


@native
def product_rank(left: int, right: int) -> int:
    """A vector operand leaves an axis out of the result."""
    return max(left, right, 2) - (left == 1) - (right == 1)


@native
def find_result(call: Call) -> int:
    """Check the types and the factors' shapes, and fill in the result's. Returns a status."""
    layout = view(Packed, call.packed).layout if call.packed else 0
    call.config = types_for(call.types[0], call.types[1], call.options, layout)
    if call.config == 0:
        return RAISED
    call.result_code = view(Types, call.config).result_code
    a, b = call.operands[LEFT], call.operands[RIGHT]
    if a.ndim == 0 or b.ndim == 0:
        return failure(SCALAR_OPERAND, RIGHT if a.ndim else LEFT)
    call.depth = extent_of(a, 1)
    if call.depth != extent_of(b, min(b.ndim, 2)):
        return DEPTH_MISMATCH
    if has(call, BETA) and not has(call, OUT):
        return BETA_NEEDS_OUT
    call.ndim = max(a.ndim, b.ndim, 2)
    call.extents[0], call.extents[1] = extent_of(b, 1) if b.ndim > 1 else 1, extent_of(a, 2)
    if a.ndim == 2 and b.ndim == 2:  # the usual case, where the loop below would be a tenth of a tiny call
        call.result_ndim, call.result_shape[0], call.result_shape[1] = 2, call.extents[1], call.extents[0]
        return DONE
    axis, ndim = call.ndim - 1, 0
    while axis >= 0:
        if axis >= 2:
            one, other = extent_of(a, axis + 1), extent_of(b, axis + 1)
            if one != other and one != 1 and other != 1:
                return STACK_MISMATCH
            call.extents[axis] = other if one == 1 else one
        if axis >= 2 or (a.ndim if axis else b.ndim) > 1:
            call.result_shape[ndim] = call.extents[axis]
            ndim += 1
        axis -= 1
    call.result_ndim = product_rank(a.ndim, b.ndim)
    return DONE


@native
def _align_zero_point(call: Call, slot: int) -> int:
    """A 1-D zero point of `a` runs down the rows, as in ONNX."""
    point = call.operands[slot]
    is_left = slot == LEFT_ZERO
    if align(point, call.extents, call.ndim, is_left and point.ndim == 1) and point.steps[0 if is_left else 1] == 0:
        return DONE
    return failure(ZERO_POINT_SHAPE, slot)


@native
def find_steps(call: Call) -> int:
    """Broadcast every operand over the loop space. Returns a status."""
    a, b = call.operands[LEFT], call.operands[RIGHT]
    a.depth_step, a.steps[0], a.steps[1] = step_of(a, 1), 0, step_of(a, 2)
    a.depth_step = a.size if call.depth == 1 else a.depth_step  # never taken, and so may as well suit the usual kernels
    b.depth_step, b.steps[0], b.steps[1] = step_of(b, min(b.ndim, 2)), step_of(b, 1) if b.ndim > 1 else 0, 0
    if call.packed:
        b.depth_step = b.steps[0] = 0
    axis = 2
    while axis < call.ndim:
        a.steps[axis], b.steps[axis] = step_of(a, axis + 1), step_of(b, axis + 1)
        axis += 1
    result = call.extents
    if call.result_ndim != call.ndim:  # a vector operand leaves an axis out of the result
        result = on_stack(_Shape).extents
        for axis in range(call.result_ndim):
            result[axis] = call.result_shape[call.result_ndim - 1 - axis]
    index = 0
    while index < call.count:
        slot = call.slots[index]
        index += 1
        if slot != LEFT and slot != RIGHT:
            is_zero_point = LEFT_ZERO <= slot < OUT_ZERO
            status = _align_zero_point(call, slot) if is_zero_point else align_with_result(call, slot, result)
            if status != DONE:
                return status
            if call.result_ndim != call.ndim and not is_zero_point:
                _restore_axes(call, call.operands[slot].steps)
    return DONE


@native
def _restore_axes(call: Call, steps: list[int]) -> None:
    source, axis = call.result_ndim, call.ndim
    while axis:
        axis -= 1
        is_present = axis >= 2 or call.operands[LEFT if axis else RIGHT].ndim > 1
        source -= is_present
        steps[axis] = steps[source] if is_present else 0


@native
def simplify_stack(call: Call) -> int:
    """Leave the loop space with as few axes as strides allow, but at least one for the stack. Returns a status."""
    status = arrange_stack(call) if call.ndim > 2 else DONE
    pad_axes(call, 3)
    return status
