"""`PackedFilters`: a convolution's filters, laid out once in GEMM's panels.

A group's filters are a matrix with a column for each, and a row for each tap's channels. Depthwise filters are one
such matrix for all their groups.

Version 1 of their pickle is a dict: `version`, `shape`, `groups`, `fast`, `checksum` (a CRC-32 of those four), and
`values`, a `PackedMatrix` with each filter as a column, which has a version and a checksum of its own.
"""

import zlib
from itertools import product
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from ...hwinfo.display import Table, Tabular
from .. import dtypes
from ..jit.primitives import round_up
from ..jit.records import CACHE_LINE
from ..matmul.weights.huge_pages import zeroed_bytes
from ..matmul.weights.packed import narrowed, pack
from ..runtime.accepted import CarriesFilters
from ..runtime.arguments import as_array
from ..threads.python_work import for_each
from ..tiles.panels import PanelLayout
from .geometry import SETTINGS, Filters
from .minimal.kernel_params import transformed
from .select import are_depthwise, layout_for, most_depthwise_channels, rounded_columns

VERSION = 1
_PIECE_BYTES = 1 << 20


def _checksum(state: dict[str, Any]) -> int:
    return zlib.crc32(repr([state[name] for name in ("version", "shape", "groups", "fast")]).encode())


class FilterPanels(NamedTuple):
    """Filters of `shape` as so many `matrices` in one `layout`. `data` is whole cache lines, as a matrix's is."""

    shape: tuple[int, ...]
    groups: int
    layout: PanelLayout
    matrices: int
    data: np.ndarray

    @classmethod
    def here(cls, element: dtypes.Element, shape: tuple[int, ...], groups: int, data: np.ndarray) -> Self:
        """As this CPU arranges them."""
        count, channels, *_ = shape
        is_depthwise = are_depthwise(count, channels, groups, most_depthwise_channels())
        matrices = 1 if is_depthwise else groups
        layout = layout_for(element, rounded_columns(count // matrices), channels % 2 == 0, is_depthwise)
        return cls(shape, groups, layout, matrices, data)

    @classmethod
    def of(cls, w: np.ndarray, groups: int, element: dtypes.Element | None = None) -> Self:
        """As `element`, or in their own type. They go a few panels at a time, so that no second copy is held."""
        source = dtypes.from_dtype(w.dtype).native_order
        empty = cls.here(element or source, w.shape, groups, np.empty(0))
        panels = empty._replace(data=zeroed_bytes(round_up(prod(empty.extents), CACHE_LINE)))
        if w.size:
            (matrices, count, size), layout = panels.extents, panels.layout
            blocks, parts, step = panels._blocks(), np.split(w, matrices), max(_PIECE_BYTES // size, 1)

            def write(place: tuple[int, int]) -> None:
                matrix, first = place
                part = parts[matrix][first * layout.width : (first + step) * layout.width]
                part = part if layout.element == source else narrowed(part, layout.element, "w")
                layout.write(blocks[matrix, first : first + step], part.transpose(2, 3, 1, 0).reshape(-1, len(part)))

            for_each(write, list(product(range(matrices), range(0, count, step))))
        return panels

    @property
    def extents(self) -> tuple[int, int, int]:
        """The matrices, the panels of each, and the bytes of each panel."""
        panels = -(-self.shape[0] // self.matrices // self.layout.width)
        return self.matrices, panels, self.layout.block_bytes(prod(self.shape[1:]))

    def _blocks(self) -> np.ndarray:
        return self.data[: prod(self.extents)].reshape(self.extents)

    def unpack(self) -> np.ndarray:
        count, channels, height, width = self.shape
        matrix = np.empty((height * width * channels, count), self.layout.element.dtype)
        for blocks, part in zip(self._blocks(), np.hsplit(matrix, self.matrices), strict=True) if matrix.size else ():
            part[...] = self.layout.read(blocks, len(part), np.divmod(np.arange(part.shape[1]), self.layout.width))[0]
        return matrix.reshape(height, width, channels, count).transpose(3, 2, 0, 1).copy()


class PackedFilters(CarriesFilters, Tabular):
    """A snapshot of a convolution's filters, from `pack_filters`, which knows its `groups`.

    It pickles in a form that any CPU and any later version can load.

    >>> import numpy as np
    >>> filters = pack_filters(np.ones((8, 2, 3, 3)), groups=4, dtype=np.float16)
    >>> filters.shape, filters.groups, filters.dtype, isinstance(filters, PackedFilters)
    ((8, 2, 3, 3), 4, dtype('float16'), True)
    """

    ndim = 4

    def __init__(self, panels: FilterPanels, is_fast: bool = False) -> None:
        self._panels, layout, (_, count, stride) = panels, panels.layout, panels.extents
        self._record = record = Filters(shape=panels.shape, groups=panels.groups, group_stride=count * stride)
        record.packed.data, record.packed.code = panels.data.ctypes.data, layout.element.code
        record.packed.width, record.packed.panel_stride = layout.width, stride
        self._compiled = record.address
        self._transformed = transformed(panels.unpack(), panels.groups) if is_fast else {}
        record.is_fast = is_fast
        for side, data in self._transformed.items():
            record.transformed[side] = data.ctypes.data

    @property
    def shape(self) -> tuple[int, ...]:
        """(out, in / groups, height, width)."""
        return tuple(self._record.shape)

    @property
    def groups(self) -> int:
        return self._record.groups

    @property
    def fast(self) -> bool:
        """Whether they were packed with `fast=True`."""
        return bool(self._record.is_fast)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._panels.layout.element.dtype

    @property
    def nbytes(self) -> int:
        """The memory that they take, with padding."""
        return prod(self._panels.extents) + sum(data.nbytes for data in self._transformed.values())

    def unpack(self) -> np.ndarray:
        """A new array of the filters."""
        return self._panels.unpack()

    def __getstate__(self) -> dict[str, Any]:
        state = {"version": VERSION, "shape": self.shape, "groups": self.groups, "fast": self.fast}
        rows = self.unpack().reshape(self.shape[0], prod(self.shape[1:]))
        return state | {"checksum": _checksum(state), "values": pack(rows.T)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        try:
            if state["version"] <= VERSION:
                if state["checksum"] != _checksum(state):
                    raise ValueError("the checksum does not match")
                w = state["values"].unpack().T.reshape(state["shape"])
                PackedFilters.__init__(self, FilterPanels.of(w, state["groups"]), state["fast"])
                return
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError("these pickled PackedFilters are damaged; pack the filters again") from error
        raise ValueError(
            f"these PackedFilters were pickled in format version {state['version']}, and this tilejit reads up to "
            f"version {VERSION}; upgrade tilejit"
        )

    def __repr__(self) -> str:
        fast = ", fast=True" * self.fast
        return (
            f"PackedFilters(shape={self.shape}, groups={self.groups}, dtype={self.dtype}{fast}, nbytes={self.nbytes})"
        )

    def tables(self) -> list[Table]:
        rows = [
            ("shape", " x ".join(map(str, self.shape))),
            ("groups", self.groups),
            ("type", self.dtype),
            ("memory", f"{self.nbytes:,} bytes"),
        ]
        return [Table("PackedFilters", (), rows)]


# The name in pickles, which must outlast any move of this file.
PackedFilters.__module__ = __name__.partition(".convolution.")[0]


def pack_filters(w: Any, groups: int = 1, dtype: Any = None, *, fast: bool = False) -> PackedFilters:
    """Lay out the (out, in / groups, height, width) filters `w` once, for many calls of `conv2d`.

    A narrower `dtype`, such as bfloat16, saves memory; the images may stay float32.
    With `fast`, every call with them is as with `conv2d`'s `fast=True`, and they take about seven times the memory.

    >>> pack_filters([[[[1.0, 2.0]]], [[[3.0, 4.0]]]], groups=2).unpack().tolist()
    [[[[1.0, 2.0]]], [[[3.0, 4.0]]]]
    """
    groups, fast = SETTINGS["groups"].expanded(groups, "groups"), SETTINGS["fast"].expanded(fast, "fast")
    if isinstance(w, PackedFilters):
        if groups not in (1, w.groups):
            raise ValueError(f"groups is {groups}, but w was packed for {w.groups}; leave groups out")
        w, groups = w.unpack(), w.groups
    w = as_array(w, "w")
    if w.ndim != 4 or 0 in w.shape[2:]:
        raise ValueError(f"w must be (out, in / groups, height, width), at least 1 high and wide, not {w.shape}")
    if len(w) % groups:
        raise ValueError(f"groups must divide the number of filters, but it is {groups} and w has shape {w.shape}")
    source = dtypes.from_dtype(w.dtype).native_order
    element = source if dtype is None else dtypes.from_dtype(dtype).native_order
    if not element.is_float or source.is_complex:
        raise TypeError(
            f"filters must be real floats, not {element if source.is_float else source}; pass a float dtype"
        )
    return PackedFilters(FilterPanels.of(w, groups, element), fast)
