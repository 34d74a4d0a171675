"""Each kind of value that a file can hold, as a description for its header and one tensor.

A description is read as if it were hostile: kernels only ever get a layout that this CPU would choose itself, over
exactly as many bytes as that needs.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..convolution.filters import FilterPanels, PackedFilters
from ..jit.primitives import round_up
from ..jit.records import CACHE_LINE
from ..matmul.planning.exactness import NEGATIVE
from ..matmul.weights.encoding import Encoding, check_quantization
from ..matmul.weights.packed import PackedMatrix
from ..matmul.weights.panel_memory import PanelMemory, layout_here
from ..runtime.arguments import as_array
from ..tiles.panels import PanelLayout
from ..tiles.quantized_panels import Offsets

Description = dict[str, Any]
Release = Callable[[np.ndarray], None]
_WIDEST_PANEL = 1024
_FLAGS = {"fast": "is_fast", "float16_scales": "has_half_factors"}  # as files and `Encoding` name them


class Entry(NamedTuple):
    """A checked description. `build` gives its value, which is over the file's own bytes if it `is_in_place`."""

    is_in_place: bool
    build: Callable[[], Any]


def describe(name: str, value: Any) -> tuple[Description, np.ndarray]:
    if isinstance(value, PackedMatrix):
        return _describe_matrix(value._panels)
    if isinstance(value, PackedFilters):
        description, data = _describe_filters(value._panels)
        return description | ({"fast": True} if value.fast else {}), data
    array = as_array(value, f"weights[{name!r}]")
    array = np.asarray(array, dtypes.from_dtype(array.dtype).dtype, order="C")
    return {"kind": "array", "dtype": array.dtype.name, "shape": array.shape}, array


def _describe_matrix(panels: PanelMemory) -> tuple[Description, np.ndarray]:
    encoding, layout = panels.encoding, panels.layout
    description = {"kind": "matrix", "shape": panels.shape, **encoding._asdict(), "dtype": encoding.dtype.name}
    description |= {name: True for name, field in _FLAGS.items() if description.pop(field)}
    return description | {"group": layout.group, "width": layout.width, "depth_block": panels.extents[0]}, panels.data


def _describe_filters(panels: FilterPanels) -> tuple[Description, np.ndarray]:
    layout = panels.layout
    description = {"kind": "filters", "dtype": layout.element.name, "shape": panels.shape, "groups": panels.groups}
    return description | {"matrices": panels.matrices, "group": layout.group, "width": layout.width}, panels.data


def _require(is_right: object, field: str) -> None:
    if not is_right:
        raise ValueError(f"bad {field}")


def _are_counts(*values: Any) -> bool:
    return all(type(value) is int and 0 <= value < 1 << 48 for value in values)


def _array(description: Description, data: np.ndarray, release: Release) -> Entry:
    shape, dtype = description["shape"], dtypes.BY_NAME[description["dtype"]].dtype
    _require(_are_counts(*shape) and prod(shape) * dtype.itemsize == data.size, "shape")
    array = data.view(dtype).reshape(shape)
    return Entry(True, lambda: array)


def _encoding(description: Description) -> Encoding:
    element = dtypes.BY_NAME[description["dtype"]]
    bits, block, offsets, magnitude = (description[field] for field in ("bits", "block", "offsets", "magnitude"))
    _require(_are_counts(offsets, magnitude, *(each for each in (bits, block) if each is not None)), "encoding")
    if bits is None:
        _require(block is None and not offsets, "encoding")
    else:
        check_quantization(bits, block)
        _require(element.is_float, "dtype")
    is_range = magnitude < 2 * NEGATIVE and 1 <= magnitude % NEGATIVE <= min(element.bits + 1, 64)
    _require(magnitude == 0 if element.kind in "fc" else is_range, "magnitude")
    flags = {field: description.get(name) is True for name, field in _FLAGS.items()}
    _require(not flags["has_half_factors"] or (bits and element == dtypes.F32), "encoding")
    return Encoding(element.dtype, bits, block, Offsets(offsets), magnitude, **flags)


def _stored_layout(description: Description, here: PanelLayout) -> PanelLayout:
    group, width = description["group"], description["width"]
    _require(_are_counts(group, width) and 0 < width <= _WIDEST_PANEL, "layout")
    _require(group == 1 or group * here.element.size in (2, 4, 8), "layout")
    return replace(here, group=group, width=width)


def _matrix(description: Description, data: np.ndarray, release: Release) -> Entry:
    (depth, columns), encoding = description["shape"], _encoding(description)
    _require(_are_counts(depth, columns), "shape")
    here = layout_here(encoding, columns)
    stored = PanelMemory((depth, columns), encoding, _stored_layout(description, here), data)
    _require(stored.extents.depth_block == description["depth_block"], "layout")
    _require(round_up(stored.extents.nbytes, CACHE_LINE) == data.size, "size")
    if stored.layout == here and data.ctypes.data % CACHE_LINE == 0:
        return Entry(True, lambda: PackedMatrix(stored))

    def piece(rows: slice, columns: slice) -> list[np.ndarray]:
        arrays = [each.copy() for each in stored.read(rows, columns)]
        release(data)
        return arrays

    return Entry(False, lambda: PackedMatrix(PanelMemory.filled(stored.shape, encoding, piece)))


def _filters(description: Description, data: np.ndarray, release: Release) -> Entry:
    element, shape = dtypes.BY_NAME[description["dtype"]], tuple(description["shape"])
    groups, matrices, is_fast = description["groups"], description["matrices"], description.get("fast") is True
    _require(element.is_float, "dtype")
    _require(len(shape) == 4 and _are_counts(*shape, prod(shape[1:])) and all(shape[2:]), "shape")
    _require(_are_counts(groups, matrices) and groups and shape[0] % groups == 0 and matrices in (1, groups), "groups")
    here = FilterPanels.here(element, shape, groups, data)
    stored = here._replace(layout=_stored_layout(description, here.layout), matrices=matrices)
    _require(round_up(prod(stored.extents), CACHE_LINE) == data.size, "size")
    if (stored.layout, matrices) == (here.layout, here.matrices) and data.ctypes.data % CACHE_LINE == 0:
        return Entry(True, lambda: PackedFilters(stored, is_fast))

    def repacked() -> PackedFilters:
        w = stored.unpack()
        release(data)
        return PackedFilters(FilterPanels.of(w, groups), is_fast)

    return Entry(False, repacked)


_READERS = {"array": _array, "matrix": _matrix, "filters": _filters}


def checked(description: Description, data: np.ndarray, release: Release) -> Entry:
    """`release` is called on bytes that have been copied. Raises KeyError, TypeError or ValueError for a bad entry."""
    return _READERS[description["kind"]](description, data, release)
