"""The decisions of minimal filtering: the routines, and the transformed form of packed filters."""

import ctypes
from functools import cache
from typing import Annotated

import numpy as np

from .... import hwinfo
from ... import dtypes, registry
from ...dtypes import F32, F64, Element
from ...jit.callbacks import cached_callback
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
from .algebra import FILTERINGS, TAPS, Filtering
from .routines import CheckPixels, TransformFilters, TransformPixels, TransformSums

LEAST_FILTERS, LEAST_CHANNELS, MOST_CHANNELS = 16, 8, 4096
# Of channels times filters, for which packed filters are kept in the form for each side of a tile. Tiles of four
# multiply least, but their filters are four times as large, and so keep a call with few tiles waiting for memory.
_KEPT = {2: range(1 << 15, 1 << 62), 4: range((1 << 19) + 1)}


@record
class Routines(Record):
    """`products` has the microkernel for each number of rows. `filters` is 0 for packed filters."""

    mr: int
    width: int
    size: int
    check: int
    filters: int
    pixels: int
    sums: int
    products: Annotated[list[int], MAX_TILE_ROWS + 1]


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
        accumulates=True,
        right=PanelLayout(total, 1, variant.channel_tile),
        prefetch=Prefetch(right_rows=3 * rows),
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
        size=epilogue.total.size,
        check=CheckPixels(*pixels).address(),
        filters=0 if is_packed else TransformFilters(*shared, element(RIGHT), filtering, width).address(),
        pixels=TransformPixels(*pixels, filtering).address(),
        sums=TransformSums(*shared, epilogue, filtering, width, count % variant.lanes != 0).address(),
    )
    for rows in range(1, variant.row_tile + 1):
        routines.products[rows] = microkernel(variant, rows).address()
    return immortal(routines).address


def transformed(w: np.ndarray, groups: int) -> dict[int, np.ndarray]:
    """The panels for `pack_filters(w, fast=True)`, by the side of a tile. Empty if the method cannot take them."""
    count, channels, *taps = w.shape
    is_wide = count >= LEAST_FILTERS and LEAST_CHANNELS <= channels <= MOST_CHANNELS
    if dtypes.from_dtype(w.dtype).native_order not in (F32, F64) or taps != [TAPS, TAPS] or groups != 1 or not is_wide:
        return {}
    found = {side: _panels(w, FILTERINGS[side]) for side, sizes in _KEPT.items() if channels * count in sizes}
    return {side: panels for side, panels in found.items() if panels is not None}


def _panels(w: np.ndarray, filtering: Filtering) -> np.ndarray | None:
    """None if the filters are irregular."""
    element, (count, channels, *_) = dtypes.from_dtype(w.dtype), w.shape
    total = element.native_order
    variant = variant_for(total, count)
    width, panel_bytes = variant.channel_tile, filtering.span**2 * channels * variant.channel_tile * total.size
    routine = TransformFilters(variant.features, total, element, filtering, width)
    fill = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + routine.arguments))(routine.address())
    panels, strides = zeroed_bytes(-(-count // width) * panel_bytes), np.array(w.strides, np.int64)
    for index, first in enumerate(range(0, count, width)):
        part, target = w[first : first + width], panels[index * panel_bytes :]
        if fill(part.ctypes.data, strides.ctypes.data, len(part), channels, target.ctypes.data):
            return None
    return panels
