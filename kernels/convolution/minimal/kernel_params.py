"""The decisions of minimal filtering: the side of a tile, the routines, and the transformed form of packed filters."""

import ctypes
from functools import cache
from typing import Annotated

import numpy as np

from .... import hwinfo
from ... import dtypes, registry
from ...dtypes import F32, F64, Element
from ...jit.callbacks import cached_callback
from ...jit.native import native
from ...jit.records import Record, immortal, record
from ...matmul.epilogue.access import Access, Stride
from ...matmul.epilogue.pipeline import Epilogue
from ...matmul.epilogue.sinks import Store
from ...matmul.forms.outer import OuterKernel
from ...matmul.forms.prefetch import Prefetch
from ...matmul.slots import LEFT, RIGHT
from ...matmul.weights.huge_pages import zeroed_bytes
from ...registry import MAX_TILE_ROWS, Variant
from ...runtime.call import OUT
from ...tiles.panels import PanelLayout
from ..kernel_params import KERNEL_SETS
from ..select import stride_of
from .algebra import FILTERINGS, TAPS
from .routines import CheckPixels, TransformFilters, TransformPixels, TransformSums

LEAST_CHANNELS, MOST_CHANNELS = 8, 4096
_MOST_WEIGHTS_FOR_FOUR = 1 << 17


@record
class Routines(Record):
    """`products` has the microkernel for each number of rows. `filters` is 0 for packed filters."""

    mr: int
    width: int
    lanes: int
    size: int
    check: int
    filters: int
    pixels: int
    sums: int
    products: Annotated[list[int], MAX_TILE_ROWS + 1]


@native
def tile_side(channels: int, count: int) -> int:
    """Tiles of four multiply least, but make the filters four times as large, and tiles of two only 16/9 times."""
    return 4 if channels * count <= _MOST_WEIGHTS_FOR_FOUR else 2


def variant_for(total: Element, count: int) -> Variant:
    """The tile of the products, whose panels are padded to its width."""
    variants = registry.best_rows(
        "gemm", registry.FLOAT64 if total == F64 else registry.FLOAT32, hwinfo.target_features()
    )
    wide = [each for each in variants if each.vectors >= 2 and each.row_tile >= 4]
    return min(wide, key=lambda each: round(-count % each.channel_tile / count * 16))


@cache
def microkernel(variant: Variant, rows: int) -> OuterKernel:
    """It leaves partial sums, and so never runs its epilogue."""
    total = variant.arithmetic.accumulator
    return OuterKernel(
        features=variant.features,
        arithmetic=variant.arithmetic,
        epilogue=Epilogue(total, total, (), Store(), (Access(OUT, total, True, Stride.UNIT),)),
        left=total,
        rows=rows,
        vectors=variant.vectors,
        lanes=variant.lanes,
        masked=False,
        accumulates=True,
        lower_only=False,
        known_depth=None,
        prefetches_stack=False,
        chains=1,
        is_generic=False,
        right=PanelLayout(total, 1, variant.channel_tile),
        prefetch=Prefetch(right_stripes=2, stripe_rows=rows),
    )


@cached_callback
def routines_for(params: int, count: int, side: int, is_packed: int) -> int:
    """`params` are those of the direct convolution, for `count` filters."""
    direct, filtering = KERNEL_SETS[params], FILTERINGS[side]
    epilogue, element = direct.epilogue, direct.config.signature.element
    variant = variant_for(epilogue.total, count)
    shared, width = (variant.features, epilogue.total), variant.channel_tile
    pixels = *shared, element(LEFT), stride_of(direct.kind, LEFT) != Stride.UNIT
    routines = Routines(
        mr=variant.row_tile,
        width=width,
        lanes=variant.lanes,
        size=epilogue.total.size,
        check=CheckPixels(*pixels).address(),
        filters=0 if is_packed else TransformFilters(*shared, element(RIGHT), filtering, width).address(),
        pixels=TransformPixels(*pixels, filtering).address(),
        sums=TransformSums(*shared, epilogue, filtering, width, count % variant.lanes != 0).address(),
    )
    for rows in range(1, variant.row_tile + 1):
        routines.products[rows] = microkernel(variant, rows).address()
    return immortal(routines).address


def transformed(w: np.ndarray, groups: int) -> np.ndarray | None:
    """The panels for `pack_filters(w, fast=True)`, or None if minimal filtering cannot take these filters."""
    element, (count, channels, *taps) = dtypes.from_dtype(w.dtype), w.shape
    total, is_wide = element.native_order, count >= LEAST_CHANNELS and LEAST_CHANNELS <= channels <= MOST_CHANNELS
    if total not in (F32, F64) or taps != [TAPS, TAPS] or groups != 1 or not is_wide:
        return None
    variant, filtering = variant_for(total, count), FILTERINGS[tile_side(channels, count)]
    width, panel_bytes = variant.channel_tile, filtering.span**2 * channels * variant.channel_tile * total.size
    routine = TransformFilters(variant.features, total, element, filtering, width)
    fill = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + routine.arguments))(routine.address())
    panels, strides = zeroed_bytes(-(-count // width) * panel_bytes), np.array(w.strides, np.int64)
    for index, first in enumerate(range(0, count, width)):
        part, target = w[first : first + width], panels[index * panel_bytes :]
        if fill(part.ctypes.data, strides.ctypes.data, len(part), channels, target.ctypes.data):
            return None
    return panels
