"""The layouts that a `PackedMatrix` of each number type can have on this CPU.

`pack` chooses one from the matrix's values and width. A user's kernel is compiled for the number type alone, so it must
be ready for them all. Layouts that differ only in their panel width, scale depth or offsets are one *storage*, and
are read by the same code.
"""

from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

from ... import hwinfo
from .. import registry
from ..dtypes import BOOL, F16, F32, I8, I16, I32, U8, Element
from ..registry import Variant
from .arithmetic import arithmetics, first_available
from .panels import PanelLayout
from .quantized_panels import LAYOUT_FOR_BITS, Int8Layout, Offsets


def stored_types(element: Element) -> list[Element]:
    """Narrowest first. Integers are stored in the first that holds all their values."""
    if element.kind in "fc":
        return [element]
    if element == BOOL:
        return [I8]
    narrow = [each for each in (I8, U8, I16, I32) if each.size <= element.size]
    return narrow[: narrow.index(element) + 1] if element in narrow else [*narrow, element]


def variants_for(stored: Element) -> tuple[Variant, ...]:
    """The kernels that a matrix is laid out for. Its panels are as wide as the tile of one of them."""
    features = hwinfo.target_features()
    arithmetic = first_available(arithmetics(stored, stored, stored if stored.kind in "fc" else I32), features)
    return registry.best_rows("gemm", arithmetic, features)


def layout_for(stored: Element, variant: Variant, bits: int | None = None, **quantization: Any) -> PanelLayout:
    """Bytes come with their column sums, which zero points and sign correction need.

    With `bits`, `quantization` has the other fields of an `Int8Layout`.
    """
    fields = stored, variant.arithmetic.group, variant.channel_tile, stored.size == 1
    return LAYOUT_FOR_BITS[bits](*fields, **quantization) if bits else PanelLayout(*fields)


def _storage(layout: PanelLayout, element: Element) -> PanelLayout:
    """Values that are stored in another type of their own size have kept their bits."""
    if isinstance(layout, Int8Layout):
        return replace(layout, width=1, scale_depth=None, offsets=Offsets.NONE)
    return replace(layout, element=element if layout.element.size == element.size else layout.element, width=1)


@cache
def storages(element: Element) -> tuple[PanelLayout, ...]:
    """All that a matrix of `element` can have. The first holds any values of that type."""
    layouts = [layout_for(stored, variants_for(stored)[0]) for stored in reversed(stored_types(element))]
    if element.is_float:
        kinds = product(LAYOUT_FOR_BITS, (F32, F16) if element == F32 else (F32,))  # imported weights are float32
        layouts += [layout_for(I8, variants_for(I8)[0], bits, factor_type=each) for bits, each in kinds]
    return tuple(dict.fromkeys(_storage(layout, element) for layout in layouts))


def storage_number(layout: PanelLayout, element: Element) -> int:
    """The place of a matrix's storage in `storages`."""
    return storages(element).index(_storage(layout, element))


def width_multiple(element: Element) -> int:
    """A power of two that divides the panel width of every matrix of `element`."""
    return min(variants_for(stored)[0].lanes for stored in (I8, *stored_types(element)))
