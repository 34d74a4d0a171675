"""How the matrices of a stack lie along its first axis, in the top bits of the layout key."""

from functools import lru_cache
from typing import NamedTuple

from .... import hwinfo
from ...jit.callbacks import RAISED, cached_callback, on_demand
from ...jit.native import native
from ...jit.primitives import bit_length
from ...runtime.call import OUT, Call, Operand
from ..slots import LEFT, RIGHT

_FROM_MEMORY, _LENGTH_SHIFT, _KINDS_SHIFT = 1 << 52, 53, 56
_SCATTERED, _INNERMOST, _IN_LINES, _GAPLESS, _SHARED = range(5)
_KINDS = 5
_HUGE = 1 << 28  # keeps a product of counts from overflowing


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


@cached_callback
def _cached_bytes() -> int:
    """The most that a call can expect to find in the last-level cache."""
    return hwinfo.cache_params().last_level_cache_size * 2 // 3 + 1


@native
def _stack_bytes(call: Call, slot: int, elements: int) -> int:
    """Of an operand whose matrices have this many elements, or 0 if it has only one."""
    operand, matrices = call.operands[slot], max(call.repeats * (call.operands[slot].steps[2] != 0), 1)
    for axis in range(2, call.ndim):
        matrices *= call.extents[axis] if operand.steps[axis] else 1
    return min(matrices, _HUGE) * min(elements, _HUGE) * operand.size if matrices > 1 else 0


@on_demand
def stack_key(call: Call) -> int:
    """Never 0, which is RAISED. The length is left out if the epilogue has an operand that is not a scalar."""
    cached_bytes, length = _cached_bytes(), min(bit_length(call.extents[2] - 1), 7)
    if cached_bytes == RAISED:
        return RAISED
    for index in range(call.count):
        if call.slots[index] > RIGHT and call.operands[call.slots[index]].ndim:
            length = 0
    a, b, out = call.operands[LEFT], call.operands[RIGHT], call.operands[OUT]
    n, m, k = call.extents[0], call.extents[1], call.depth
    kinds = _kind(a, m, a.steps[1], k, a.depth_step) + _KINDS * _kind(b, n, b.steps[0], k, b.depth_step)
    kinds = _kind(out, m, out.steps[1], n, out.steps[0]) + _KINDS * kinds
    size = _stack_bytes(call, LEFT, m * k) + _stack_bytes(call, RIGHT, k * n) + _stack_bytes(call, OUT, m * n)
    return _FROM_MEMORY * (size > cached_bytes) | length << _LENGTH_SHIFT | kinds + 1 << _KINDS_SHIFT


@native
def cold_layouts(layouts: int) -> int:
    """With only three lengths for a stack: a few matrices, most of a vector's worth, and many."""
    length = layouts >> _LENGTH_SHIFT & 7
    rounded = 7 if length > 4 else length + 1 & 6
    return layouts + (rounded - length << _LENGTH_SHIFT)


@native
def has_innermost(layouts: int) -> bool:
    """Whether a stack is innermost in any operand."""
    kinds = (layouts >> _KINDS_SHIFT) - 1
    while kinds > 0 and kinds % _KINDS != _INNERMOST:
        kinds //= _KINDS
    return kinds > 0


class StackKey(NamedTuple):
    """The same for Python: the axis's rough `length`, or 0, and the slots whose matrices lie in each way.

    `in_lines` have adjacent elements along one of their own axes. Those with no gap between lines are `gapless` too.
    """

    length: int
    is_from_memory: bool
    innermost: frozenset[int]
    in_lines: frozenset[int]
    gapless: frozenset[int]
    shared: frozenset[int]

    @classmethod
    @lru_cache(64)
    def decode(cls, layouts: int) -> "StackKey":
        bits, kinds = layouts >> _LENGTH_SHIFT & 7, max(0, (layouts >> _KINDS_SHIFT) - 1)

        def slots(*wanted: int) -> frozenset[int]:
            return frozenset(slot for slot in (OUT, LEFT, RIGHT) if kinds // _KINDS**slot % _KINDS in wanted)

        length = (0, 2, 3, 6, 12, 24, 48, 256)[bits]
        ways = slots(_INNERMOST), slots(_IN_LINES, _GAPLESS), slots(_GAPLESS), slots(_SHARED)
        return cls(length, bool(layouts & _FROM_MEMORY), *ways)
