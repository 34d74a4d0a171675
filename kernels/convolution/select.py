"""Chooses a convolution's types, the layout of its filters, its tile and its kernels. Nothing here compiles."""

from dataclasses import dataclass, replace
from typing import Any

from ... import hwinfo
from .. import registry
from ..dtypes import BF16, F16, F32, F64, Element
from ..jit.native import native
from ..jit.primitives import round_up
from ..matmul.epilogue.access import Access, Stride
from ..matmul.epilogue.pipeline import Epilogue
from ..matmul.packing.packer import Packer
from ..matmul.packing.source import Order, Strided
from ..matmul.planning.epilogue_plan import float_epilogue
from ..matmul.planning.type_config import TypeConfig, type_config_for
from ..matmul.slots import LEFT, RIGHT, UPPER
from ..registry import BFLOAT16_PAIRS, FLOAT32, FLOAT64, Arithmetic, Variant
from ..runtime.call import OUT
from ..runtime.operation import Signature
from ..tiles.covering import best_tile
from ..tiles.panels import PanelLayout
from .microkernels import DenseKernel, DepthwiseKernel, FoldedKernel
from .sliding import SlidingKernel, Window

# A kind of call is one word. Each slot has three bits: a `Stride` along the channels, and HAS_ROWS. These flags follow.
SLOT_BITS, HAS_ROWS = 3, 4
_FLAGS_SHIFT = SLOT_BITS * (UPPER + 1)
DEPTHWISE, EVEN_CHANNELS, LARGE, PACKS, ADJACENT_FILTERS, PLANAR = (1 << _FLAGS_SHIFT + bit for bit in range(6))
CHANNELS_SHIFT = _FLAGS_SHIFT + 6  # and then the channels of a depthwise group
STILL, UNIT, STRIDED = int(Stride.STILL), int(Stride.UNIT), int(Stride.STRIDED)
_MANY_ROWS = 960


@native
def stride_of(kind: int, slot: int) -> int:
    return kind >> SLOT_BITS * slot & HAS_ROWS - 1


@native
def has_rows(kind: int, slot: int) -> bool:
    """Whether an operand differs from pixel to pixel."""
    return kind >> SLOT_BITS * slot & HAS_ROWS != 0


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


@native
def rounded_columns(columns: int) -> int:
    """A group's, as far as the choice of a layout tells them apart."""
    return min(round_up(max(columns, 1), 4), 1024)


def _folds(stored: Element, columns: int, has_even_channels: bool) -> bool:
    """Whether `FoldedKernel` suits. It needs registers for three vectors of sums in each of eight rows."""
    return has_even_channels and stored in (F32, F16) and columns <= 24 and _variants(FLOAT32)[0].lanes == 16


def _tile_for(arithmetic: Arithmetic, columns: int, is_depthwise: bool) -> Variant:
    variants = _variants(arithmetic)
    return best_tile(variants, _MANY_ROWS, 2 * variants[0].lanes if is_depthwise else columns)


def layout_for(stored: Element, columns: int, has_even_channels: bool, is_depthwise: bool) -> PanelLayout:
    """Of packed filters that have so many `rounded_columns` in a group."""
    may_pair = has_even_channels and not is_depthwise
    has_pairs = stored == BF16 and may_pair and _variants(BFLOAT16_PAIRS)
    arithmetic = BFLOAT16_PAIRS if has_pairs else FLOAT64 if stored == F64 else FLOAT32
    group = 2 if _folds(stored, columns, may_pair) else arithmetic.group
    return PanelLayout(stored, group, _tile_for(arithmetic, columns, is_depthwise).channel_tile)


@dataclass(frozen=True)
class KernelSet:
    """Describes the routines for a kind of call, and compiles none."""

    config: TypeConfig
    kind: int
    variant: Variant
    layout: PanelLayout
    is_folded: bool

    @property
    def epilogue(self) -> Epilogue:
        config, accesses = self.config, []
        for slot in (OUT, *config.epilogue_slots):
            element = config.signature.element(slot) if config.signature.has(slot) else config.result
            accesses.append(Access(slot, element, has_rows(self.kind, slot), Stride(stride_of(self.kind, slot))))
        return replace(float_epilogue(config, self.variant.arithmetic.accumulator), accesses=tuple(accesses))

    @property
    def packer(self) -> Packer | None:
        if not self.kind & PACKS:
            return None
        has_adjacent_channels = stride_of(self.kind, RIGHT) == UNIT
        order = (
            Order.DEPTHS if has_adjacent_channels else Order.LINES if self.kind & ADJACENT_FILTERS else Order.NEITHER
        )
        source = Strided(self.config.signature.element(RIGHT), order)
        return Packer(self.variant.features, source, self.layout.element, self.layout.group, self.layout)

    @property
    def transposer(self) -> Packer:
        """Copies a part of a PLANAR image, whose pixels are adjacent, to one whose channels are."""
        source = Strided(self.config.signature.element(LEFT), Order.LINES)
        return Packer(self.variant.features, source, self.variant.arithmetic.accumulator, 1)

    def kernel(self, rows: int, columns: int) -> DenseKernel:
        if self.kind & DEPTHWISE:
            return DepthwiseKernel(**self._fields(rows, columns), channels=self.kind >> CHANNELS_SHIFT)
        fields = self._fields(rows, columns)
        if self.is_folded:
            return FoldedKernel(**fields, halves=-(-2 * columns // self.variant.lanes))
        return DenseKernel(**fields)

    def sliding_kernel(self, rows: int, is_masked: bool, window: Window) -> SlidingKernel:
        fields = self._fields(rows, self.variant.lanes - is_masked)
        if self.kind & PLANAR:
            fields |= {"left": self.transposer.element, "left_is_strided": False}
        return SlidingKernel(**fields, window=window, is_depthwise=bool(self.kind & DEPTHWISE))

    def _fields(self, rows: int, columns: int) -> dict[str, Any]:
        variant = self.variant
        return dict(
            features=variant.features,
            arithmetic=variant.arithmetic,
            epilogue=self.epilogue,
            left=self.config.signature.element(LEFT),
            rows=rows,
            vectors=-(-columns // variant.lanes),
            lanes=variant.lanes,
            masked=columns % variant.lanes != 0,
            accumulates=bool(self.kind & LARGE),
            right=self.layout,
            left_is_strided=stride_of(self.kind, LEFT) != UNIT,
        )


def kernel_set_for(config: TypeConfig, kind: int, columns: int) -> KernelSet:
    """Plain filters are summed as their packed form would be, but are converted as they are packed."""
    x, stored = config.signature.element(LEFT), config.signature.element(RIGHT).native_order
    is_depthwise, has_even_channels = bool(kind & DEPTHWISE), bool(kind & EVEN_CHANNELS)
    layout = layout_for(stored, columns, has_even_channels, is_depthwise)
    is_folded = _folds(stored, columns, layout.group == 2)
    has_pairs = x == stored == BF16 and layout.group == 2 and stride_of(kind, LEFT) == UNIT
    arithmetic = FLOAT64 if config.real == F64 else BFLOAT16_PAIRS if has_pairs else FLOAT32
    if kind & PACKS and not is_folded:
        layout = PanelLayout(
            arithmetic.right, arithmetic.group, _tile_for(arithmetic, columns, is_depthwise).channel_tile
        )
    dividing = [each for each in _variants(arithmetic) if layout.width % each.channel_tile == 0]
    whole = [each for each in dividing if each.channel_tile == layout.width]
    if is_folded and arithmetic == FLOAT64:  # a wider tile would not fit the registers
        whole = [each for each in dividing if each.vectors == 1]
    return KernelSet(config, kind, best_tile(whole or dividing, _MANY_ROWS, layout.width), layout, is_folded)
