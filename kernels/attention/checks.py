"""The rules for types and shapes, and their loop space: v's depth, queries, heads, then the batch's axes."""

import numpy as np

from ..dtypes import BOOL, PYTHON_FLOAT, Element
from ..jit.native import native
from ..runtime.broadcasting import align, align_with_result, extent_of, pad_axes, result_code, step_of
from ..runtime.call import DONE, FIRST_OWN_STATUS, OUT, RAISED, Call, as_float_bits, failure, has
from ..runtime.operation import Failure, Signature
from .slots import KEYS, MASK, QUERIES, SCALE, VALUES

MAX_DEPTH = 4096  # so that a strip and a block fit the working memory
DEFAULT_SCALE = int(np.float64(np.inf).view(np.int64))  # no scale that is given has these bits
_MAGNITUDE = (1 << 63) - 1

_FEW_AXES, _DEPTHS, _LENGTHS, _GROUPS, _BATCHES, _TOO_DEEP, _MASK_SHAPE, _BAD_SCALE = range(
    FIRST_OWN_STATUS, FIRST_OWN_STATUS + 8
)
_SHAPES = "q has shape {q}, k {k} and v {v}"
FAILURES = {
    _FEW_AXES: Failure(ValueError, "{name} must be (..., heads, length, depth) or (length, depth)", "it is {shape}"),
    _DEPTHS: Failure(ValueError, "q and k must have the same depth, which is their last axis", _SHAPES),
    _LENGTHS: Failure(ValueError, "k and v must have the same heads and length", _SHAPES),
    _GROUPS: Failure(ValueError, "q's heads must be a multiple of k's, in (..., heads, length, depth)", _SHAPES),
    _BATCHES: Failure(ValueError, "the axes before the heads of q, k and v do not broadcast", _SHAPES),
    _TOO_DEEP: Failure(ValueError, f"{{name}}'s last axis, its depth, may be at most {MAX_DEPTH}", "it is {shape}"),
    _MASK_SHAPE: Failure(
        ValueError, "mask does not broadcast to (..., heads, queries, keys)", "it has shape {mask}, q {q} and k {k}"
    ),
    _BAD_SCALE: Failure(ValueError, "scale must be finite"),
}


def result_type(signature: Signature, layout: None) -> Element:
    for slot in filter(signature.has, (QUERIES, KEYS, VALUES, OUT, MASK, SCALE)):
        element, name = signature.element(slot).native_order, signature.name(slot)
        if slot == SCALE and element.is_complex:
            raise TypeError("scale is complex, but must be a real number")
        if element.kind != "f" and slot != SCALE and (slot, element) != (MASK, BOOL):
            wanted = "bool, or floats to add to the scores" if slot == MASK else "float16, bfloat16, float32 or float64"
            raise TypeError(f"{name} is {element}, but attention takes {wanted}")
    return signature.element(OUT if signature.has(OUT) else QUERIES).native_order


@native
def scale_bits(call: Call) -> int:
    """As a float64."""
    return as_float_bits(call.operands[SCALE]) if has(call, SCALE) else DEFAULT_SCALE


@native
def _check_heads(call: Call) -> int:
    q, k, v = call.operands[QUERIES], call.operands[KEYS], call.operands[VALUES]
    for slot in range(QUERIES, VALUES + 1):
        if call.operands[slot].ndim < 2:
            return failure(_FEW_AXES, slot)
        if extent_of(call.operands[slot], 1) > MAX_DEPTH:
            return failure(_TOO_DEEP, slot)
    if extent_of(q, 1) != extent_of(k, 1):
        return _DEPTHS
    if extent_of(k, 2) != extent_of(v, 2) or extent_of(k, 3) != extent_of(v, 3):
        return _LENGTHS
    left_over = extent_of(q, 3) % extent_of(k, 3) if extent_of(k, 3) else extent_of(q, 3)
    return _GROUPS if left_over else DONE


@native
def _align_mask(call: Call) -> bool:
    """It has keys where the result has v's depth."""
    width, call.extents[0] = call.extents[0], extent_of(call.operands[KEYS], 2)
    fits = align(call.operands[MASK], call.extents, call.result_ndim, 0)
    call.extents[0] = width
    return fits


@native
def find_result(call: Call) -> int:
    """The `shape` step. Returns a status."""
    call.result_code = result_code(call.types[0], call.types[1], call.options)
    status = _check_heads(call) if call.result_code else RAISED
    if status != DONE:
        return status
    q, k, v = call.operands[QUERIES], call.operands[KEYS], call.operands[VALUES]
    call.depth, call.ndim = extent_of(q, 1), max(q.ndim, k.ndim, v.ndim)
    call.result_ndim = call.ndim
    for axis in range(call.ndim):
        extent = extent_of(q if axis else v, axis + 1)
        for slot in range(KEYS, VALUES + 1 if axis > 2 else KEYS):
            other = extent_of(call.operands[slot], axis + 1)
            if other != extent and other != 1 and extent != 1:
                return _BATCHES
            extent = other if extent == 1 else extent
        call.extents[axis] = call.result_shape[call.ndim - 1 - axis] = extent
    if has(call, MASK) and not _align_mask(call):
        return _MASK_SHAPE
    is_float = has(call, SCALE) and call.operands[SCALE].code == PYTHON_FLOAT
    return _BAD_SCALE if is_float and scale_bits(call) & _MAGNITUDE >= DEFAULT_SCALE else DONE


@native
def find_steps(call: Call) -> int:
    """Each operand's strides, innermost first. An axis that is broadcast or absent has 0. Returns a status."""
    for slot in range(QUERIES, VALUES + 1):
        for axis in range(call.ndim):
            call.operands[slot].steps[axis] = step_of(call.operands[slot], axis + 1)
    if has(call, MASK):
        _align_mask(call)  # again, since it may have been copied
    status = align_with_result(call, OUT, call.extents)
    pad_axes(call, 3)
    return status
