"""What the driver does for a product with scattered operands: before it starts, and for each block that it packs."""

from ...jit.native import native
from ...jit.primitives import call_pointer, on_stack, pointer_to, view
from ...runtime.call import DONE, NO_MEMORY, RAISED, Call
from ..forms.contract import Block
from ..planning.kernel_params import scattered_types
from ..planning.plan import Plan
from ..slots import RIGHT
from .tables import DEPTH, DepthTable, Scatter, fill_table, make_tables, slot_key


@native
def pack_scattered(plan: Plan, block: Block, slot: int, first: int, last: int, target: int, matrix: int) -> None:
    """Some lines of a factor, in the block's matrices from `matrix` on."""
    scatter, depths, is_left = view(Scatter, plan.call.scatter), on_stack(DepthTable), slot == plan.left
    packer, pitch = (plan.params.pack_left, plan.left_pitch) if is_left else (plan.params.pack_right, plan.right_pitch)
    gap, step = block.left_gap if is_left else block.right_gap, plan.call.operands[slot].steps[2]
    fill_table(depths.offsets, scatter.groups[DEPTH], slot, block.first_depth, block.depth)
    lines = scatter.groups[slot].factor_table + 8 * first
    while matrix < (block.matrices if gap else 1):
        source, copy = block.bases[slot] + matrix * step, target + matrix * gap
        call_pointer(packer, source, lines, depths.address, last - first, block.depth, copy, pitch)
        matrix += 1


_pack = pointer_to(pack_scattered)


@native
def attach(scatter: Scatter, call: Call) -> int:
    """Have a call that has passed `find_result` follow the groups, where its strides do not. Returns a status.

    Its strides are those of each group's first axis. `scatter.memory` must be freed afterwards.
    """
    scatter.key = scatter.memory = 0
    for slot in range(RIGHT + 1):
        scatter.key |= slot_key(scatter, slot, call.operands[slot].size)
    if scatter.key == 0:
        return DONE
    call.scatter, call.config, scatter.pack = scatter.address, scattered_types(call.config, scatter.key), _pack()
    return RAISED if call.config == 0 else DONE if make_tables(scatter) else NO_MEMORY
