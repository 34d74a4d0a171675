"""What the driver does for a product with scattered operands: before it starts, and for each block that it packs."""

from ...jit.native import native
from ...jit.primitives import address_of, call_pointer, ceil_div, on_stack, pointer_to, quotient, view, words_at
from ...runtime.call import DONE, NO_MEMORY, OUT, RAISED, Call
from ..forms.contract import Block
from ..planning.kernel_params import scattered_types, with_axis
from ..planning.plan import Plan
from ..slots import RIGHT
from .tables import DEPTH, DepthTable, Scatter, even_extent, fill_table, make_tables, slot_key
from .tiny import STEP_BITS


@native
def _pack_crossed(
    plan: Plan, block: Block, depths: list[int], first: int, last: int, target: int, is_there: int
) -> None:
    """Columns whose second axis is the adjacent one. At each depth, those two axes are a matrix to be transposed.

    The copy is a row-major matrix with whole runs of the first axis, so it may begin before `first`.
    """
    group, size = view(Scatter, plan.call.scatter).groups[plan.right], plan.params.right_size
    length, run, columns = group.axes[0].extent, even_extent(group, plan.right, 1), words_at(group.tables[plan.right])
    begin, end, stride = quotient(first, length), ceil_div(last, length), group.axes[0].steps[plan.right]
    block.right, block.right_stride = (
        target - (begin * length * size & -64),
        (end - begin) * length * size + 63 & -64 | 64,
    )
    for k in range(0 if is_there else block.depth):
        at, source, row = begin, block.bases[plan.right] + depths[k], block.right + k * block.right_stride
        while at < end:
            count, ahead = min((quotient(at, run) + 1) * run, end) - at, depths[k + 2] - depths[k]
            start, copy = source + columns[at * length], row + at * length * size
            call_pointer(plan.params.pack_right, start, ahead, stride, count, length, copy, length * size)
            at += count


@native
def pack_scattered(plan: Plan, block: Block, slot: int, first: int, last: int, target: int, matrix: int) -> None:
    """Some lines of a factor, in the block's matrices from `matrix` on."""
    scatter, is_left = view(Scatter, plan.call.scatter), slot == plan.left
    depths = words_at(scatter.groups[DEPTH].tables[slot] + 8 * block.first_depth)
    if scatter.groups[DEPTH].tables[slot] == 0:
        depths = on_stack(DepthTable).offsets
        fill_table(depths, scatter.groups[DEPTH], slot, block.first_depth, block.depth)
    if plan.params.right_is_crossed and not is_left:
        _pack_crossed(plan, block, depths, first, last, target, matrix)
        return
    packer, pitch = (plan.params.pack_left, plan.left_pitch) if is_left else (plan.params.pack_right, plan.right_pitch)
    gap, step = block.left_gap if is_left else block.right_gap, plan.call.operands[slot].steps[2]
    lines = scatter.groups[slot].tables[slot] + 8 * first
    while matrix < (block.matrices if gap else 1):
        source, copy = block.bases[slot] + matrix * step, target + matrix * gap
        call_pointer(packer, source, lines, address_of(depths), last - first, block.depth, copy, pitch)
        matrix += 1


_pack = pointer_to(pack_scattered)


@native
def _make_axes_known(scatter: Scatter, call: Call) -> None:
    for kind in range(3):
        for at in range(scatter.groups[kind].count):
            axis, steps = scatter.groups[kind].axes[at], 0
            for slot in range(RIGHT + 1):
                steps |= quotient(axis.steps[slot], call.operands[slot].size) << STEP_BITS * slot
            call.config = with_axis(call.config, kind, axis.extent, steps) if call.config else 0


@native
def attach(scatter: Scatter, call: Call, flags: int) -> int:
    """Have a call that has passed `find_result` follow the groups, where its strides do not. Returns a status.

    Its strides are those of each group's first axis. `flags` is HADAMARD or 0. Free `scatter.memory` afterwards.
    """
    scatter.key, scatter.memory = flags, 0
    for slot in range(RIGHT + 1):
        scatter.key |= slot_key(scatter, slot, call.operands[slot].size)
    if scatter.key == 0:
        return DONE
    call.scatter, call.config, scatter.pack = scatter.address, scattered_types(call.config, scatter.key), _pack()
    if scatter.spans[OUT]:
        _make_axes_known(scatter, call)
    return RAISED if call.config == 0 else DONE if scatter.key == flags or make_tables(scatter) else NO_MEMORY
