"""The decisions for which a convolution calls back to Python, and the records in which it gets them."""

from functools import cache
from typing import Annotated

from ... import hwinfo
from ..activation.user_function import UserFunction
from ..jit.callbacks import cached_callback
from ..jit.records import Record, immortal, record
from ..matmul.planning.type_config import TypeConfig
from ..registry import MAX_TILE_ROWS, vector_registers
from ..runtime.operation import Signature
from .microkernels import ListOffsets
from .select import DEPTHWISE, KernelSet, config_for, kernel_set_for, most_depthwise_channels
from .sliding import Window

_configs: dict[int, TypeConfig] = {}
KERNEL_SETS: dict[int, KernelSet] = {}


@record
class Types(Record):
    result_code: int
    most_channels: int  # of a depthwise group


@record
class Params(Record):
    """The tile; the bytes of one sum, and of one depth of a panel; and the packer of plain filters, or 0."""

    mr: int
    nr: int
    lanes: int
    sliding_registers: int  # 0 if the layout does not suit the sliding kernel
    l1_room: int
    width: int
    total_size: int
    depth_bytes: int
    pack: int
    list_offsets: int
    needs_gil: int
    products_per_nanosecond: int
    epilogue_cycles: int


@record
class Kernels(Record):
    """For tiles of one width. A tile of so many rows takes the kernel at that index, which may have more."""

    addresses: Annotated[list[int], MAX_TILE_ROWS + 1]


@cache
def _types(config: TypeConfig) -> int:
    types = immortal(Types(config.result.code, most_depthwise_channels()))
    _configs[types.address] = config
    return types.address


@cached_callback
def types_for(low_types: int, high_types: int, options: int) -> int:
    return _types(config_for(Signature.decode(low_types, high_types, options)))


@cache
def _params(kernel_set: KernelSet) -> int:
    variant, layout, packer, epilogue = kernel_set.variant, kernel_set.layout, kernel_set.packer, kernel_set.epilogue
    activation = kernel_set.config.activation
    params = Params(
        mr=variant.row_tile,
        nr=variant.channel_tile,
        lanes=variant.lanes,
        sliding_registers=vector_registers(variant.features) if layout.group == 1 else 0,
        l1_room=hwinfo.core_caches().l1_size * 7 // 8,
        width=layout.width,
        total_size=epilogue.total.size,
        depth_bytes=layout.width * layout.element.size,
        pack=packer.address() if packer else 0,
        list_offsets=ListOffsets(variant.features).address(),
        needs_gil=isinstance(activation, UserFunction) and activation.lowered(epilogue.working).takes_gil,
        products_per_nanosecond=variant.lanes * (4 if kernel_set.kind & DEPTHWISE else 8 * variant.arithmetic.group),
        epilogue_cycles=epilogue.cycles,
    )
    KERNEL_SETS[immortal(params).address] = kernel_set
    return params.address


@cached_callback
def params_for(types: int, kind: int, columns: int) -> int:
    return _params(kernel_set_for(_configs[types], kind, columns))


@cached_callback
def kernels_for(params: int, columns: int, is_hot: int) -> int:
    """A cold shape has one kernel, whose spare rows repeat a pixel. A hot one has a kernel for each height."""
    kernel_set, kernels = KERNEL_SETS[params], immortal(Kernels())
    most = kernel_set.variant.row_tile
    for rows in range(1, most + 1):
        kernels.addresses[rows] = kernel_set.kernel(rows if is_hot else most, columns).address()
    return kernels.address


@cached_callback
def sliding_kernel_for(params: int, rows: int, is_masked: int, window: int) -> int:
    """`window` has a byte for each field of a `Window`."""
    fields = window.to_bytes(len(Window._fields), "little")
    return KERNEL_SETS[params].sliding_kernel(rows, bool(is_masked), Window(*fields)).address()


@cached_callback
def transposer_for(params: int) -> int:
    return KERNEL_SETS[params].transposer.address()
