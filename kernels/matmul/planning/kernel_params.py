"""The decisions for which compiled code calls back to Python, and the records in which it gets them."""

from dataclasses import replace
from functools import cache

from .... import hwinfo
from ... import dtypes
from ...activation.user_function import UserFunction
from ...jit.callbacks import cached_callback
from ...jit.primitives import round_up
from ...jit.records import Record, immortal, record
from ...runtime.operation import Signature
from ...tiles.panels import PanelLayout
from ..packing.source import Order
from ..scatter.tiny import STEP_BITS, KnownAxis
from ..slots import BIAS, LEFT, LEFT_ZERO, OUT_ZERO, RIGHT, RIGHT_ZERO
from .algorithm import FITS_L2
from .fast_form import may_pair_bytes
from .kernel_set import KernelSet, generic_kernel_set, specialised_kernel_set
from .problem_key import DEPTH_REMAINDER, MAGNITUDES, ProblemKey
from .scan_kernel import Scan
from .stack_key import cold_layouts
from .type_config import TypeConfig, type_config_for

_CYCLES_PER_NANOSECOND = 4
_BYTES_PER_NANOSECOND = 80

LAYOUTS: list[PanelLayout | None] = [None]
_configs: dict[int, TypeConfig] = {}
_kernel_sets: dict[int, KernelSet] = {}


@record
class Types(Record):
    """`scanned` has a bit for each slot whose range matters. A call that `names_variant` always scans, and is hot.

    `cold_mask` is what a cold key keeps beside the sizes, or 0 if these types have no cold keys.
    """

    result_code: int
    scanned: int
    names_variant: int
    cold_mask: int


@record
class KernelParams(Record):
    """An algorithm and its blocking, for compiled code. The packers and `mirror` are addresses, or 0.

    `left_size` and `right_size` are a packed line's bytes for each depth. `right_is_rows` marks the dot form.
    A call that `needs_gil`, for a user's activation, runs on one thread. `edge_multiple` is 0 unless the kernels
    are generic. `picoseconds` is for one matrix, which for generic kernels has `key_volume` products.
    """

    swapped: int
    mr: int
    nr: int
    lanes: int
    most_split_off: int
    chains: int
    edge_multiple: int
    key_volume: int
    kc: int
    nc: int
    mc: int
    chunk_rows: int
    split_k: int
    may_keep_left: int
    pack_left: int
    pack_right: int
    mirror: int
    left_size: int
    right_size: int
    right_header: int
    depth_multiple: int
    left_start: int
    may_decline: int
    right_is_rows: int
    right_is_crossed: int
    total_size: int
    picoseconds: int
    needs_gil: int
    needs_scratch: int
    run_length: int


def layout_number(layout: PanelLayout) -> int:
    if layout not in LAYOUTS:
        LAYOUTS.append(layout)
    return LAYOUTS.index(layout)


@cache
def _types(config: TypeConfig) -> int:
    signature = config.signature
    slots = [slot for slot in (LEFT, RIGHT) if config.exact and signature.element(slot).size > 1]
    if may_pair_bytes(config):
        slots = [LEFT, RIGHT]
    if config.has_exact_bias and (config.real or config.never_wraps) and signature.element(BIAS).size > 2:
        slots.append(BIAS)
    for slot, owner in ((LEFT_ZERO, signature.element(LEFT)), (RIGHT_ZERO, signature.element(RIGHT)), (OUT_ZERO, None)):
        if signature.has(slot) and not config.has_gate and signature.element(slot) != (owner or config.result):
            slots.append(slot)
    has_groups = config.exact or signature.element(LEFT).size < 4
    cold_mask = 0 if config.layout or config.variant else MAGNITUDES | DEPTH_REMAINDER * has_groups
    types = immortal(Types(config.result.code, sum(1 << slot for slot in slots), bool(config.variant), cold_mask))
    _configs[types.address] = config
    return types.address


@cached_callback
def types_for(low_types: int, high_types: int, options: int, layout: int) -> int:
    return _types(type_config_for(Signature.decode(low_types, high_types, options), LAYOUTS[layout]))


@cached_callback
def scattered_types(types: int, key: int) -> int:
    return _types(replace(_configs[types], scatter=key))


@cached_callback
def with_axis(types: int, kind: int, extent: int, steps: int) -> int:
    axis = KnownAxis(kind, extent, tuple(steps >> STEP_BITS * slot & (1 << STEP_BITS) - 1 for slot in range(RIGHT + 1)))
    return _types(replace(_configs[types], axes=(*_configs[types].axes, axis)))


@cached_callback
def fast_types(types: int, fast: int) -> int:
    return _types(replace(_configs[types], fast=fast))


@cached_callback
def params_for(types: int, sizes: int, layouts: int, cold_sizes: int) -> int:
    """`cold_sizes` is -1 for a cold shape, and for a hot one the sizes that it had while it was cold."""
    config, problem = _configs[types], ProblemKey.decode(sizes, layouts)
    if cold_sizes < 0:
        kernel_set = generic_kernel_set(config, problem)
    else:
        kernel_set = specialised_kernel_set(config, problem, ProblemKey.decode(cold_sizes, cold_layouts(layouts)))
    algorithm, blocking = kernel_set.algorithm, kernel_set.blocking
    left, right, depth = algorithm.left, algorithm.right, algorithm.problem.depth
    traffic = left.bytes(depth) + algorithm.right_bytes
    if traffic * algorithm.problem.matrices <= FITS_L2:
        traffic //= 2  # reading from L2 is about twice as fast
    traffic += left.lines * right.lines * algorithm.config.result.size
    nanoseconds = max(algorithm.cycles / _CYCLES_PER_NANOSECOND, traffic / _BYTES_PER_NANOSECOND)
    routines = kernel_set.left_packer, kernel_set.right_packer, kernel_set.mirror
    pack_left, pack_right, mirror = (routine.address() if routine else 0 for routine in routines)
    activation, epilogue = algorithm.config.activation, algorithm.sums.epilogue
    params = KernelParams(
        swapped=algorithm.swapped,
        mr=algorithm.tile[0],
        nr=algorithm.tile[1],
        lanes=algorithm.lanes,
        most_split_off=kernel_set.order.most_split_off,
        chains=kernel_set.order.chains,
        edge_multiple=algorithm.edge_multiple * algorithm.is_generic,
        key_volume=left.lines * round_up(right.lines, algorithm.edge_multiple) * depth * algorithm.is_generic,
        kc=blocking.kc,
        nc=blocking.nc,
        mc=blocking.mc,
        chunk_rows=blocking.chunk_rows,
        split_k=blocking.split_k,
        may_keep_left=blocking.may_keep_left,
        pack_left=pack_left,
        pack_right=pack_right,
        mirror=mirror,
        left_size=algorithm.packed_left_size,
        right_size=algorithm.packed_right_size,
        right_header=algorithm.right_header,
        depth_multiple=algorithm.depth_multiple,
        left_start=blocking.left_start,
        may_decline=algorithm.may_decline,
        right_is_rows=algorithm.right_order == Order.DEPTHS,
        right_is_crossed=algorithm.right_is_crossed,
        total_size=algorithm.sums.total.size,
        needs_gil=isinstance(activation, UserFunction) and activation.lowered(epilogue.working).takes_gil,
        needs_scratch=algorithm.needs_scratch,
        run_length=algorithm.run_length,
        picoseconds=min(int(1000 * nanoseconds) + 1, 1 << 40),
    )
    _kernel_sets[immortal(params).address] = kernel_set
    return params.address


def kernel_set_at(params: int) -> KernelSet:
    return _kernel_sets[params]


@cached_callback
def kernel_for(params: int, rows: int, columns: int) -> int:
    return _kernel_sets[params].kernel(rows, columns).address()


@cached_callback
def scan_for(code: int, is_strided: int) -> int:
    return Scan(hwinfo.target_features(), dtypes.from_code(code), bool(is_strided)).address()
