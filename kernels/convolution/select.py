"""The decisions for which a convolution calls back to Python: its types, its tile and its kernels."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated

from ... import hwinfo
from .. import registry
from ..activation.user_function import UserFunction
from ..dtypes import BF16, F64, Element
from ..jit.callbacks import cached_callback
from ..jit.native import native
from ..jit.records import Record, immortal, record
from ..matmul.epilogue.access import Access, Stride
from ..matmul.epilogue.pipeline import Epilogue
from ..matmul.packing.packer import Packer
from ..matmul.packing.source import Order, Strided
from ..matmul.planning.epilogue_plan import float_epilogue
from ..matmul.planning.type_config import TypeConfig, type_config_for
from ..matmul.slots import LEFT, RIGHT, UPPER
from ..registry import BFLOAT16_PAIRS, FLOAT32, FLOAT64, MAX_TILE_ROWS, Arithmetic, Variant
from ..runtime.call import OUT
from ..runtime.operation import Signature
from ..tiles.panels import PanelLayout
from .microkernels import DenseKernel, DepthwiseKernel, ListOffsets
from .sliding import SlidingKernel, Window

# A kind of call is one word. Each slot has three bits: a `Stride` along the channels, and HAS_ROWS. These flags follow.
SLOT_BITS, HAS_ROWS = 3, 4
DEPTHWISE, EVEN_CHANNELS, LARGE, PACKS, ADJACENT_FILTERS = (1 << SLOT_BITS * (UPPER + 1) + bit for bit in range(5))
CHANNELS_SHIFT = SLOT_BITS * (UPPER + 1) + 5  # and then the channels of a depthwise group
MOST_COLUMNS = 1024  # that the choice of a tile tells apart
_MANY_ROWS = 960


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
    registers: int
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
    """For tiles of one width. A tile of so many rows takes the kernel at that index, which may have more `rows`."""

    addresses: Annotated[list[int], MAX_TILE_ROWS + 1]
    rows: Annotated[list[int], MAX_TILE_ROWS + 1]


def config_for(signature: Signature) -> TypeConfig:
    """`gemm`'s rules, for floats. Raises TypeError for what is refused."""
    x, filters = signature.element(LEFT), signature.element(RIGHT)
    if not filters.is_float:
        raise TypeError(f"filters are {filters}, but must be floats; pass filters.astype(np.float32)")
    if signature.dtype and not signature.dtype.is_float:
        raise TypeError(f"dtype is {signature.dtype}, but {x} and {filters} give floats; pass a float dtype")
    return type_config_for(signature, None)


def most_depthwise_channels() -> int:
    """A larger group has columns enough for the dense kernel, and may not fit a vector."""
    return _variants(FLOAT64)[0].lanes


@native
def are_depthwise(count: int, channels: int, groups: int, most_channels: int) -> bool:
    """Whether `count` filters of so many channels take the depthwise kernel."""
    is_small = 0 < channels <= most_channels and channels & channels - 1 == 0
    return groups > 1 and is_small and count == groups * channels


def _variants(arithmetic: Arithmetic) -> tuple[Variant, ...]:
    return registry.best_rows("gemm", arithmetic, hwinfo.target_features())


def _tile_for(arithmetic: Arithmetic, columns: int, is_depthwise: bool) -> Variant:
    variants = _variants(arithmetic)
    return registry.best_tile(variants, _MANY_ROWS, 2 * variants[0].lanes if is_depthwise else max(columns, 1))


def layout_for(stored: Element, columns: int, channels: int, is_depthwise: bool) -> PanelLayout:
    """Of packed filters that have so many `columns` and `channels` in a group."""
    has_pairs = stored == BF16 and channels % 2 == 0 and not is_depthwise and _variants(BFLOAT16_PAIRS)
    arithmetic = BFLOAT16_PAIRS if has_pairs else FLOAT64 if stored == F64 else FLOAT32
    return PanelLayout(stored, arithmetic.group, _tile_for(arithmetic, columns, is_depthwise).channel_tile)


@dataclass(frozen=True)
class KernelSet:
    """Describes the routines for a kind of call, and compiles none."""

    config: TypeConfig
    kind: int
    variant: Variant
    layout: PanelLayout

    def _stride(self, slot: int) -> Stride:
        return Stride(self.kind >> SLOT_BITS * slot & HAS_ROWS - 1)

    @property
    def epilogue(self) -> Epilogue:
        config, accesses = self.config, []
        for slot in (OUT, *config.epilogue_slots):
            element = config.signature.element(slot) if config.signature.has(slot) else config.result
            accesses.append(Access(slot, element, bool(self.kind >> SLOT_BITS * slot & HAS_ROWS), self._stride(slot)))
        return replace(float_epilogue(config, self.variant.arithmetic.accumulator), accesses=tuple(accesses))

    @property
    def packer(self) -> Packer | None:
        if not self.kind & PACKS:
            return None
        has_adjacent_channels = self._stride(RIGHT) == Stride.UNIT
        order = (
            Order.DEPTHS if has_adjacent_channels else Order.LINES if self.kind & ADJACENT_FILTERS else Order.NEITHER
        )
        source = Strided(self.config.signature.element(RIGHT), order)
        return Packer(self.variant.features, source, self.layout.element, self.layout.group, self.layout)

    def kernel(self, rows: int, columns: int, window: Window | None = None) -> DenseKernel:
        variant, build = self.variant, partial(DenseKernel)
        if self.kind & DEPTHWISE:
            build = partial(SlidingKernel, window=window) if window else partial(DepthwiseKernel)
            build = partial(build, channels=self.kind >> CHANNELS_SHIFT)
        return build(
            features=variant.features,
            arithmetic=variant.arithmetic,
            epilogue=self.epilogue,
            left=self.config.signature.element(LEFT),
            rows=rows,
            vectors=-(-columns // variant.lanes),
            lanes=variant.lanes,
            masked=columns % variant.lanes != 0,
            accumulates=bool(self.kind & LARGE),
            lower_only=False,
            known_depth=None,
            prefetches_stack=False,
            chains=1,
            is_generic=False,
            right=self.layout,
            left_is_strided=self._stride(LEFT) != Stride.UNIT,
        )


def _kernel_set(config: TypeConfig, kind: int, columns: int) -> KernelSet:
    """`columns` are those of a group, or for packed filters of a panel."""
    x, filters = config.signature.element(LEFT), config.signature.element(RIGHT)
    are_pairs_stored = filters.native_order == BF16 and kind & EVEN_CHANNELS and _variants(BFLOAT16_PAIRS)
    has_pairs = are_pairs_stored and x == BF16 and kind >> SLOT_BITS * LEFT & HAS_ROWS - 1 == Stride.UNIT
    arithmetic = FLOAT64 if config.real == F64 else BFLOAT16_PAIRS if has_pairs else FLOAT32
    if kind & PACKS:
        variant = _tile_for(arithmetic, columns, bool(kind & DEPTHWISE))
        return KernelSet(config, kind, variant, PanelLayout(arithmetic.right, arithmetic.group, variant.channel_tile))
    dividing = [each for each in _variants(arithmetic) if columns % each.channel_tile == 0]
    whole = [each for each in dividing if each.channel_tile == columns]
    variant = registry.best_tile(whole or dividing, _MANY_ROWS, columns)
    return KernelSet(config, kind, variant, PanelLayout(filters, 2 if are_pairs_stored else 1, columns))


_configs: dict[int, TypeConfig] = {}
KERNEL_SETS: dict[int, KernelSet] = {}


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
        registers=registry.vector_registers(variant.features),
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
    return _params(_kernel_set(_configs[types], kind, columns))


@cached_callback
def kernels_for(params: int, columns: int, is_hot: int) -> int:
    """A cold shape has one kernel, whose spare rows repeat a pixel. A hot one has a kernel for each height."""
    kernel_set, kernels = KERNEL_SETS[params], immortal(Kernels())
    most = kernel_set.variant.row_tile
    for rows in range(1, most + 1):
        kernels.rows[rows] = rows if is_hot else most
        kernels.addresses[rows] = kernel_set.kernel(kernels.rows[rows], columns).address()
    return kernels.address


@cached_callback
def sliding_kernel_for(params: int, rows: int, is_masked: int, window: int) -> int:
    """`window` has a byte for each field of a `Window`."""
    kernel_set = KERNEL_SETS[params]
    return kernel_set.kernel(
        rows, kernel_set.variant.lanes - is_masked, Window(*window.to_bytes(4, "little"))
    ).address()
