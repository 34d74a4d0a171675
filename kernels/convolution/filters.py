"""`PackedFilters`: a convolution's filters, laid out once in GEMM's panels.

A group's filters are a matrix with a column for each, and a row for each tap's channels. Depthwise filters are one
such matrix for all their groups.

Version 1 of their pickle is a dict: `version`, `shape`, `groups`, `checksum` (a CRC-32 of those three), and `values`,
a `PackedMatrix` with each filter as a column, which has a version and a checksum of its own.
"""

import zlib
from math import prod
from typing import Any

import numpy as np

from ...hwinfo.display import Table, Tabular
from .. import dtypes
from ..matmul.weights.huge_pages import zeroed_bytes
from ..matmul.weights.packed import narrowed, pack
from ..runtime.arguments import as_array
from ..runtime.entry import CarriesFilters
from .geometry import SETTINGS, Filters
from .select import are_depthwise, layout_for, most_depthwise_channels

VERSION = 1


def _checksum(state: dict[str, Any]) -> int:
    return zlib.crc32(repr([state[name] for name in ("version", "shape", "groups")]).encode())


class PackedFilters(CarriesFilters, Tabular):
    """A snapshot of a convolution's filters, from `pack_filters`, which knows its `groups`.

    It pickles in a form that any CPU and any later version can load.

    >>> import numpy as np
    >>> filters = pack_filters(np.ones((8, 2, 3, 3)), groups=4, dtype=np.float16)
    >>> filters.shape, filters.groups, filters.dtype, isinstance(filters, PackedFilters)
    ((8, 2, 3, 3), 4, dtype('float16'), True)
    """

    ndim = 4

    def __init__(self, w: np.ndarray, groups: int) -> None:
        element, (count, channels, *_) = dtypes.from_dtype(w.dtype).native_order, w.shape
        is_depthwise = are_depthwise(count, channels, groups, most_depthwise_channels())
        matrices, depth = 1 if is_depthwise else groups, prod(w.shape[1:])
        self._layout = layout = layout_for(element, count // matrices, channels, is_depthwise)
        shape = matrices, -(-count // matrices // layout.width), layout.block_bytes(depth)
        self._panels = zeroed_bytes(prod(shape)).reshape(shape)
        self._record = record = Filters(shape=w.shape, groups=groups, group_stride=prod(shape[1:]))
        record.packed.data, record.packed.code = self._panels.ctypes.data, element.code
        record.packed.width, record.packed.panel_stride = layout.width, shape[2]
        self._compiled = record.address
        for panels, part in zip(self._panels, np.split(w, matrices), strict=True) if w.size else ():
            layout.write(panels, part.transpose(2, 3, 1, 0).reshape(depth, -1))

    @property
    def shape(self) -> tuple[int, ...]:
        """(out, in / groups, height, width)."""
        return tuple(self._record.shape)

    @property
    def groups(self) -> int:
        return self._record.groups

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.element.dtype

    @property
    def nbytes(self) -> int:
        """The memory that they take, with padding."""
        return self._panels.nbytes

    def unpack(self) -> np.ndarray:
        """A new array of the filters."""
        count, channels, height, width = self.shape
        matrix = np.empty((height * width * channels, count), self.dtype)
        for panels, part in zip(self._panels, np.hsplit(matrix, len(self._panels)), strict=True) if matrix.size else ():
            part[...] = self._layout.read(panels, len(part), np.divmod(np.arange(part.shape[1]), self._layout.width))[0]
        return matrix.reshape(height, width, channels, count).transpose(3, 2, 0, 1).copy()

    def __getstate__(self) -> dict[str, Any]:
        state = {"version": VERSION, "shape": self.shape, "groups": self.groups}
        rows = self.unpack().reshape(self.shape[0], prod(self.shape[1:]))
        return state | {"checksum": _checksum(state), "values": pack(rows.T)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        try:
            if state["version"] <= VERSION:
                if state["checksum"] != _checksum(state):
                    raise ValueError("the checksum does not match")
                w = state["values"].unpack().T.reshape(state["shape"])
                PackedFilters.__init__(self, w, state["groups"])
                return
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError("these pickled PackedFilters are damaged; pack the filters again") from error
        raise ValueError(
            f"these PackedFilters were pickled in format version {state['version']}, and this tilejit reads up to "
            f"version {VERSION}; upgrade tilejit"
        )

    def __repr__(self) -> str:
        return f"PackedFilters(shape={self.shape}, groups={self.groups}, dtype={self.dtype}, nbytes={self.nbytes})"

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


def pack_filters(w: Any, groups: int = 1, dtype: Any = None) -> PackedFilters:
    """Lay out the (out, in / groups, height, width) filters `w` once, for many calls of `conv2d`.

    A narrower `dtype`, such as bfloat16, saves memory; the images may stay float32.

    >>> pack_filters([[[[1.0, 2.0]]], [[[3.0, 4.0]]]], groups=2).unpack().tolist()
    [[[[1.0, 2.0]]], [[[3.0, 4.0]]]]
    """
    groups = SETTINGS["groups"].expanded(groups, "groups")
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
    return PackedFilters(w if element == source else narrowed(w, element, "w"), groups)
