"""How the matrices of a stack lie along its first axis, in the top bits of the layout key."""

from typing import NamedTuple

from ...jit.callbacks import on_demand
from ...jit.native import native
from ...jit.primitives import bit_length
from ...runtime.call import OUT, Call, Operand
from ..slots import LEFT, RIGHT

_IS_STACK, _LENGTH_SHIFT, _KINDS_SHIFT = 1 << 52, 53, 56
_SCATTERED, _INNERMOST, _IN_LINES, _GAPLESS, _SHARED = range(5)
_KINDS = 5


@native
def _kind(operand: Operand, extent: int, step: int, other_extent: int, other_step: int) -> int:
    if operand.steps[2] == 0:
        return _SHARED
    if operand.steps[2] == operand.size:
        return _INNERMOST
    if extent == 1 or (other_extent > 1 and abs(other_step) <= abs(step)):
        extent, step, other_extent, other_step = other_extent, other_step, extent, step
    if step != operand.size or (other_extent > 1 and abs(other_step) <= step):
        return _SCATTERED
    return _GAPLESS if other_extent == 1 or other_step == extent * step else _IN_LINES


@on_demand
def stack_key(call: Call) -> int:
    """Never 0, which is RAISED. The length is left out if the epilogue has an operand that is not a scalar."""
    for index in range(call.count):
        if call.slots[index] > RIGHT and call.operands[call.slots[index]].ndim:
            return _IS_STACK
    a, b, out = call.operands[LEFT], call.operands[RIGHT], call.operands[OUT]
    n, m, k = call.extents[0], call.extents[1], call.depth
    kinds = _kind(a, m, a.steps[1], k, a.depth_step) + _KINDS * _kind(b, n, b.steps[0], k, b.depth_step)
    kinds = _kind(out, m, out.steps[1], n, out.steps[0]) + _KINDS * kinds
    return _IS_STACK | min(bit_length(call.extents[2] - 1), 7) << _LENGTH_SHIFT | kinds << _KINDS_SHIFT


class StackKey(NamedTuple):
    """The same for Python: the axis's rough `length`, or 0, and the slots whose matrices lie in each way.

    `in_lines` have adjacent elements along one of their own axes. Those with no gap between lines are `gapless` too.
    """

    length: int
    innermost: set[int]
    in_lines: set[int]
    gapless: set[int]
    shared: set[int]

    @classmethod
    def decode(cls, layouts: int) -> "StackKey":
        bits, kinds = layouts >> _LENGTH_SHIFT & 7, layouts >> _KINDS_SHIFT

        def slots(*wanted: int) -> set[int]:
            return {slot for at, slot in enumerate((OUT, LEFT, RIGHT)) if kinds // _KINDS**at % _KINDS in wanted}

        length = (0, 2, 3, 6, 12, 24, 48, 256)[bits]
        return cls(length, slots(_INNERMOST), slots(_IN_LINES, _GAPLESS), slots(_GAPLESS), slots(_SHARED))
