"""A call's plan: the `KernelParams` for its kind of call, applied to its exact sizes."""

from typing import Annotated

from ...jit.native import native
from ...jit.primitives import even_block, quotient, round_up, view
from ...jit.records import CacheAligned, Ref, record
from ...runtime.broadcasting import count_from, swap_axes
from ...runtime.call import DONE, RAISED, Call, Packed
from ...threads.jobs import Job
from ...threads.limits import is_short
from ..forms.contract import ROW_HEADER
from ..slots import LEFT, RIGHT
from .heat import is_hot
from .kernel_params import KernelParams, Types, kernel_for, params_for
from .problem_key import FAR, cold_sizes, layout_key, size_key
from .ranges import Scans, scan_operands
from .reuse import reading_time
from .stack_key import cold_layouts, stack_key

_MOST_ROWS_AT_ONCE = 512


@record
class Plan(CacheAligned):
    """`kernels` are for whole tiles, the right edge, the bottom edge and the corner, or 0 where there is none.
    If one of them does it all, and needs no arena, it is also the `only_kernel`.

    The job's units run over rows fastest (`unit_rows` each), then blocks of columns, blocks of rows, and lastly the
    matrices of the stack, or with split-K the parts of the depth of the one matrix `only_matrix`.

    `shared_left` and `shared_right` are 1 for an operand that the team packs once, and then the address of its copy.
    A product that `is_one_block` needs only the fields before that one, and the plan cache keeps no others.
    """

    job: Job
    call: Ref[Call]
    params: Ref[KernelParams]
    left: int
    right: int
    rows: int
    columns: int
    matrices: int
    whole_rows: int
    whole_columns: int
    kernels: Annotated[list[int], 4]
    only_kernel: int
    needs_arena: int
    left_pitch: int
    right_pitch: int
    is_one_block: int
    is_hot: int
    scans: Scans
    depth_block: int
    depth_blocks: int
    split_k: int
    split_blocks: int
    only_matrix: int
    is_reducing: int
    block_rows: int
    block_columns: int
    column_tiles: int
    keeps_left: int
    shared_left: int
    shared_right: int
    row_blocks: int
    column_blocks: int
    unit_rows: int
    units_per_block: int
    partial_pitch: int


@native
def choose(plan: Plan, call: Call, is_far: bool) -> int:
    """Settle the algorithm and have its kernels compiled. Returns a status."""
    plan.call, plan.scans.magnitudes, plan.scans.count, plan.scans.can_repeat = call, 0, 0, 1
    if view(Types, call.config).scanned and not call.scatter | call.repeats:  # a scan would not see all the values
        status = scan_operands(call, plan.scans)
        if status != DONE:
            return status
    types, sizes, layouts = view(Types, call.config), size_key(call, plan.scans.magnitudes), layout_key(call)
    if call.extents[2] > 1:
        stack = stack_key(call)
        if stack == RAISED:
            return RAISED
        layouts |= stack
    plan.matrices, cold = count_from(call.extents, 2, call.ndim), cold_sizes(sizes, layouts, types.cold_mask)
    plan.is_hot = types.names_variant != 0 or is_hot(call, layouts, plan.matrices * max(call.repeats, 1))
    if plan.is_hot:
        address = params_for(call.config, sizes | FAR * is_far, layouts, cold)
    else:
        address = params_for(call.config, cold, cold_layouts(layouts), -1)
    if address == 0:
        return RAISED
    plan.params = params = view(KernelParams, address)
    plan.left, plan.right = LEFT + params.swapped, RIGHT - params.swapped
    if params.swapped:
        swap_axes(call, 0, 1)
    plan.columns, plan.rows = call.extents[0], call.extents[1]
    plan.whole_rows = quotient(plan.rows, params.mr) * params.mr
    plan.whole_columns = quotient(plan.columns, params.nr) * params.nr
    part = used = 0
    while part < 4:
        rows = plan.rows - plan.whole_rows if part & 2 else min(plan.whole_rows, params.mr)
        columns = plan.columns - plan.whole_columns if part & 1 else min(plan.whole_columns, params.nr)
        plan.kernels[part] = 0
        if rows and columns:
            if params.edge_multiple:  # one generic kernel serves many edges, and is asked for as the widest of them
                is_masked = part & 1 if params.edge_multiple > 1 else 0
                rows, columns = params.mr, max(round_up(columns, params.edge_multiple) - is_masked, 1)
            plan.kernels[part] = plan.only_kernel = kernel_for(address, rows, columns)
            used += 1
            if plan.kernels[part] == 0:
                return RAISED
        part += 1
    plan.needs_arena = params.pack_left | params.pack_right | params.needs_scratch | (call.depth > params.kc)
    if used != 1 or plan.needs_arena:
        plan.only_kernel = 0
    picoseconds = params.picoseconds
    if params.key_volume:
        volume = plan.rows * round_up(plan.columns, params.edge_multiple) * call.depth
        picoseconds = picoseconds * quotient(volume << 20, params.key_volume) >> 20
    plan.job.duration = max(picoseconds * min(plan.matrices, 1 << 22) >> 10, reading_time(call))
    is_plain = is_short(call.threads, plan.job.duration) and call.ndim == 3 and params.mirror | params.may_decline == 0
    fits = plan.matrices <= params.run_length and call.depth <= params.kc and plan.columns <= params.nc
    plan.is_one_block = is_plain and (not plan.needs_arena or (fits and plan.rows <= _MOST_ROWS_AT_ONCE))
    plan.depth_block = max(call.depth, 1)
    if call.packed:
        plan.depth_block = view(Packed, call.packed).depth_block
    elif call.depth > params.kc:
        plan.depth_block = even_block(call.depth, params.kc, max(min(params.kc, 32), params.depth_multiple))
    padded = plan.depth_block + params.depth_multiple - 1 & -params.depth_multiple
    plan.left_pitch, plan.right_pitch = _row_pitch(padded, params.left_size), _row_pitch(padded, params.right_size)
    if not params.right_is_rows:  # with room for a transposed square, which is at most 64 bytes deep
        plan.right_pitch = params.right_header + (padded * params.right_size + 63 & -64) * params.nr
    return DONE


@native
def _row_pitch(depth: int, size: int) -> int:
    """Room for a header and for stores of whole vectors, in an odd number of cache lines."""
    return (depth * size + 3 * ROW_HEADER - 1 & -ROW_HEADER) | ROW_HEADER
