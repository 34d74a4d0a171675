"""The coarse sizes and layouts of a call that decide its algorithm, packed into two words.

Sizes up to 16 are exact and larger ones are rounded up by at most a quarter, so one decision serves many calls.
A modest number of columns is known to within 8, since the width of the last tile matters there.

A product has a cold key too, with fewer classes: only a few dozen for small products of one kind, and a few hundred
for stacks of them. While its shape is cold, that is its only key; and since it must keep its bits when it gets hot, the
cold key always decides the order of its sums.
"""

from dataclasses import dataclass

from ...dtypes import CONJUGATED
from ...jit.native import native
from ...jit.primitives import bit_length, view
from ...runtime.broadcasting import count_from
from ...runtime.call import OUT, Call, Operand
from ..epilogue.access import Stride
from ..scatter.tables import Scatter
from ..scatter.tiny import is_gapless
from ..slots import LEFT, PRODUCT_SLOTS, RIGHT
from .stack_key import has_innermost

# Flags above the slots' steps. DENSE: the matrices lie without gaps, only one side of the result may be long, and all
# else is a scalar. Only a right factor of one column may have any stride.
DENSE, SHARED_LEFT, SHARED_RIGHT, SYMMETRIC = (1 << 4 * PRODUCT_SLOTS + bit for bit in range(4))
MAGNITUDES_SHIFT = 37
COARSE, FAR = 1 << 61, 1 << 62  # in the word of sizes
TINY = 8
_COLD_MATRICES = 6 << 24  # every cold stack counts as 64
_FINE_COLUMNS = 512
DEPTH_REMAINDER, MAGNITUDES = 3 << 32, (1 << 24) - 1 << MAGNITUDES_SHIFT

_STRIDES = tuple(Stride)
_STILL, _UNIT, _STRIDED, _ALIASING = map(int, Stride)


@native
def size_class(size: int) -> int:
    if size <= 16:
        return size
    shift = bit_length(size - 1) - 3
    return 5 + 4 * shift + (size - 1 >> shift)


_UP_TO_32, _UP_TO_56, _UP_TO_64, _UP_TO_256, _UP_TO_1024 = map(size_class, (32, 56, 64, 256, 1024))


@native
def _next_power(size: int) -> int:
    """Of size classes: that of the next power of two."""
    return size + 3 & -4 if size > 16 else 1 << bit_length(size - 1)


@native
def _coarse_lines(lines: int, others: int) -> int:
    """Of size classes. Beside a side of one or two, a few dozen lines still need several chains of sums."""
    if lines <= 16:
        return _next_power(lines)
    return _UP_TO_64 if lines <= _UP_TO_64 and others <= 2 else _UP_TO_256


@native
def _every_other(size: int) -> int:
    """Of size classes. Above 16 that leaves 24, 32, 48, 64 and so on."""
    return size + (size & 1) if size > 16 else size


@native
def cold_sizes(sizes: int, layouts: int, kept: int) -> int:
    """The cold key's word, or `sizes` itself if it has none. `kept` masks what else than sizes the types need."""
    columns, rows, depth = sizes & 255, sizes >> 8 & 255, sizes >> 16 & 255
    largest, is_stack = max(columns, rows, depth), sizes >> 24 & 255
    if not kept or depth == 0 or layouts & SYMMETRIC:
        return sizes
    if largest > _UP_TO_256:
        if is_stack or largest <= _UP_TO_1024:  # a larger single product has too much to lose by a rough plan
            columns, rows, depth = _every_other(columns), _every_other(rows), _every_other(depth)
    elif is_stack and has_innermost(layouts):  # the form for that needs to know whether its copies fit
        columns, rows, depth = _next_power(columns), _next_power(rows), _next_power(max(depth, TINY))
    else:
        columns, rows = _coarse_lines(columns, rows), _coarse_lines(rows, columns)
        is_fine = depth <= (_UP_TO_32 if is_stack else TINY)
        depth = _next_power(max(depth, TINY)) if is_fine else _UP_TO_56 if depth <= _UP_TO_56 else _UP_TO_256
    rest = _COLD_MATRICES if is_stack else COARSE * (largest <= _UP_TO_256)
    return columns | rows << 8 | depth << 16 | sizes & kept | rest


@native
def may_split_off(rows: int, depth: int, columns: int) -> bool:
    """Whether a product is large enough for its last few columns to be a product of their own."""
    return min(rows, depth) >= 64 and rows * depth > 5000 and columns > 32


def largest_in_class(size: int) -> int:
    return size if size <= 16 else 5 + (size - 17) % 4 << 2 + (size - 17) // 4


@native
def _step_kind(step: int, size: int) -> int:
    return _STILL if step == 0 else _UNIT if step == size else _STRIDED if step & 1023 else _ALIASING


@native
def _is_dense(operand: Operand, inner_step: int, inner: int, outer_step: int, outer: int) -> bool:
    """In either order."""
    size = operand.size
    if operand.steps[2] != 0 and operand.steps[2] != inner * outer * size:
        return False
    if (inner == 1 or inner_step == size) and (outer == 1 or outer_step == inner * size):
        return True
    return outer_step == size and inner_step == outer * size


@native
def size_key(call: Call, magnitudes: int) -> int:
    sizes = size_class(call.extents[0]) | size_class(call.extents[1]) << 8 | size_class(call.depth) << 16
    matrices = bit_length(count_from(call.extents, 2, call.ndim) - 1)
    eighths = 0  # how far the columns fall short of the largest in their class
    if 64 < call.extents[0] <= _FINE_COLUMNS:
        eighths = (-call.extents[0] & (1 << bit_length(call.extents[0] - 1) - 3) - 1) >> 3
    return sizes | matrices << 24 | (call.depth & 3) << 32 | eighths << 34 | magnitudes << MAGNITUDES_SHIFT


@native
def layout_key(call: Call) -> int:
    """Two steps for each slot: along the columns and the rows, where a factor has its depth for the one it lacks."""
    problem = index = extra_axes = 0
    while index < call.count:
        slot = call.slots[index]
        operand = call.operands[slot]
        columns = _step_kind(operand.depth_step if slot == LEFT else operand.steps[0], operand.size)
        rows = _step_kind(operand.depth_step if slot == RIGHT else operand.steps[1], operand.size)
        problem |= (columns | rows << 2) << 4 * slot
        extra_axes += operand.ndim if slot > RIGHT else 0
        index += 1
    a, b, out = call.operands[LEFT], call.operands[RIGHT], call.operands[OUT]
    shared = SHARED_LEFT * (a.steps[2] == 0) | SHARED_RIGHT * (b.steps[2] == 0)
    if call.scatter:
        scatter = view(Scatter, call.scatter)
        is_dense = scatter.spans[OUT] != 0 and is_gapless(scatter, out.steps[2], a.steps[2], b.steps[2])
        return problem | (DENSE | shared) * is_dense
    n, m, k = call.extents[0], call.extents[1], call.depth
    is_row_by_columns = m == 1 and b.depth_step == b.size  # its transpose is many short rows times one column
    if k <= 2 * TINY and (n <= 2 * TINY or is_row_by_columns) and extra_axes == 0:
        is_strided_column = n == 1 and k > 1 and b.depth_step != b.size
        if _is_dense(a, a.depth_step, k, a.steps[1], m) and (
            is_strided_column or _is_dense(b, b.steps[0], n, b.depth_step, k)
        ):
            problem |= DENSE * _is_dense(out, out.steps[0], n, out.steps[1], m)
        problem |= shared
    is_one_array = a.data == b.data and a.code | CONJUGATED == b.code | CONJUGATED and not call.repeats
    if is_one_array and m == n and call.ndim == 3 and call.extents[2] == 1:
        problem |= SYMMETRIC * (a.depth_step == b.depth_step and a.steps[1] == b.steps[0])
    return problem


@dataclass(frozen=True)
class ProblemKey:
    """The same key for Python. Sizes are the largest in their classes.

    `magnitudes` are those of a, b and the bias, each as `magnitude_of` gives it, or 0 if it was not scanned.
    """

    rows: int
    columns: int
    depth: int
    matrices: int
    depth_remainder: int
    magnitudes: tuple[int, ...]
    layouts: int
    is_coarse: bool = False
    has_far_weights: bool = False

    @classmethod
    def decode(cls, sizes: int, layouts: int) -> "ProblemKey":
        columns, rows, depth = (largest_in_class(sizes >> shift & 255) for shift in (0, 8, 16))
        if sizes & COARSE:
            layouts &= DENSE - 1
        columns -= 8 * (sizes >> 34 & 7)
        magnitudes = tuple(sizes >> MAGNITUDES_SHIFT + shift & 255 for shift in (0, 8, 16))
        flags = bool(sizes & COARSE), bool(sizes & FAR)
        return cls(rows, columns, depth, 1 << (sizes >> 24 & 255), sizes >> 32 & 3, magnitudes, layouts, *flags)

    def extents(self, slot: int) -> tuple[int, int]:
        """Of a factor's or the result's matrices, in the order of `steps`."""
        return self.depth if slot == LEFT else self.columns, self.depth if slot == RIGHT else self.rows

    def steps(self, slot: int) -> tuple[Stride, Stride]:
        """Along the columns and along the rows."""
        return _STRIDES[self.layouts >> 4 * slot & 3], _STRIDES[self.layouts >> 4 * slot + 2 & 3]
