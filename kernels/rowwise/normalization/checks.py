"""The `shape` step: what a call is refused for, before a result is allocated."""

import numpy as np

from ...jit.native import native
from ...runtime.broadcasting import find_like_result
from ...runtime.call import BAD_AXIS, DONE, FIRST_OWN_STATUS, NO_AXIS, Call, as_float_bits, failure, has
from ...runtime.operation import Failure
from .slots import BIAS, EPS, WEIGHT, X

DEFAULT_EPS = 1e-5
_DEFAULT_EPS_BITS, _INFINITY_BITS = np.array([DEFAULT_EPS, np.inf]).view(np.int64).tolist()

_NO_ROWS, _NOT_A_ROW, _BAD_EPS = range(FIRST_OWN_STATUS, FIRST_OWN_STATUS + 3)
FAILURES = {
    _NO_ROWS: Failure(ValueError, "x must have at least one axis", "it is a single number"),
    _NOT_A_ROW: Failure(
        ValueError, "{name} must be 1-D and as long as x's last axis", "it has shape {shape} and x {x}"
    ),
    _BAD_EPS: Failure(ValueError, "eps must be finite, and zero or more"),
}


@native
def eps_bits(call: Call) -> int:
    """As a float64."""
    if not has(call, EPS):
        return _DEFAULT_EPS_BITS
    bits = as_float_bits(call.operands[EPS])
    return bits if bits << 1 else 0


@native
def check(call: Call) -> int:
    status = find_like_result(call)
    if status != DONE:
        return status
    if call.ndim == 0:
        return failure(_NO_ROWS, X)
    if call.axis == NO_AXIS:
        call.axis = -1
    if not -call.ndim <= call.axis < call.ndim:
        return BAD_AXIS
    slot = WEIGHT
    while slot <= BIAS:
        if has(call, slot) and (call.operands[slot].ndim != 1 or call.operands[slot].shape[0] != call.extents[0]):
            return failure(_NOT_A_ROW, slot)
        slot += 1
    return DONE if 0 <= eps_bits(call) < _INFINITY_BITS else failure(_BAD_EPS, EPS)
