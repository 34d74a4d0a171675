"""`PackedMatrix`: a right operand that is laid out once, for the kernels of this CPU."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from ctypes import sizeof
from typing import Any, NamedTuple

import numpy as np

from ....hwinfo.display import Table, Tabular
from ... import dtypes, registry
from ...dtypes import Element
from ...jit.primitives import even_block, round_up
from ...runtime.arguments import as_array
from ...runtime.call import Packed
from ...runtime.entry import CarriesPacked
from ...tiles import prepacked
from ...tiles.panels import PanelLayout
from ..forms.prefetch import CACHE_LINE
from ..operations import gemm
from ..planning.algorithm import packed_depth_limit
from ..planning.exactness import Range, magnitude_of
from ..planning.kernel_params import layout_number
from . import stored
from .huge_pages import zeroed_bytes
from .stored import Contents

_RECORD_BYTES = round_up(sizeof(Packed), CACHE_LINE)


def _magnitude(values: np.ndarray) -> int:
    low, high = (int(values.min()), int(values.max())) if values.size else (0, 0)
    return magnitude_of(-1 if high >= 1 << 63 else max(high, ~low) - (low < 0) * (1 << 63))


def _layout(element: Element, magnitude: int, columns: int, bits: int | None, block: int | None) -> PanelLayout:
    """Integers are stored in the narrowest type that holds them, grouped for the best dot product here."""
    *narrower, widest = prepacked.stored_types(element)
    held = next((each for each in narrower if Range.of(element, magnitude).fits(each)), widest)
    variant = registry.best_tile(prepacked.variants_for(held), 960, max(columns, 1))
    return prepacked.layout_for(held, variant, bits, block)


class _Extents(NamedTuple):
    """The depth of a block; the bytes from one block to the next, from one panel to the next, and in all."""

    depth_block: int
    block_stride: int
    panel_stride: int
    nbytes: int

    @classmethod
    def of(cls, layout: PanelLayout, depth: int, columns: int) -> _Extents:
        even = even_block(depth, packed_depth_limit(layout.element), max(layout.depth_multiple, 32))
        depth_block = round_up(even, layout.depth_multiple)
        block_stride, (whole, rest) = layout.block_bytes(depth_block), divmod(depth, depth_block)
        panel_stride = whole * block_stride + (layout.block_bytes(rest) if rest or not depth else 0)
        return cls(depth_block, block_stride, panel_stride, -(-columns // layout.width) * panel_stride)


def check_memory(shape: tuple[int, ...], element: Element, bits: int | None = None, block: int | None = None) -> None:
    """Refuse a matrix whose packed form cannot be held, before it is read: a broadcast one may take hours to scan."""
    depth, columns = shape
    narrowest = _layout(element, magnitude_of(0), columns, bits, block)
    least = _Extents.of(narrowest, depth, columns).nbytes
    try:
        np.empty(min(least, sys.maxsize), np.uint8)
    except MemoryError:
        raise MemoryError(f"b has shape {shape}, and there is no memory for its {least:,} packed bytes") from None


class PackedMatrix(CarriesPacked, Tabular):
    """A snapshot of a matrix, from `pack` or `quantize`, to be the right operand of `gemm`, `qgemm` or `@`.

    It pickles in a form that any CPU and any later version can load.

    >>> import numpy as np
    >>> packed = pack(np.eye(3, dtype=np.float32), dtype=np.float16)
    >>> packed.shape, packed.dtype, (np.ones(3, np.float32) @ packed).tolist()
    ((3, 3), dtype('float16'), [1.0, 1.0, 1.0])
    """

    __pandas_priority__ = 5000  # above a DataFrame's, so that its `@` comes to us
    ndim = 2

    def __init__(self, contents: Contents) -> None:
        depth, columns = contents.values.shape
        self._dtype, self._bits, self._block = contents.dtype, contents.bits, contents.block
        element = dtypes.from_dtype(contents.values.dtype).native_order
        magnitude = 0 if element.kind in "fc" else _magnitude(contents.values)
        self._layout = layout = _layout(element, magnitude, columns, contents.bits, contents.block)
        *strides, size = _Extents.of(layout, depth, columns)
        memory = zeroed_bytes(_RECORD_BYTES + size)
        self._memory = memory[_RECORD_BYTES:]
        number_type = dtypes.from_dtype(self._dtype)
        record = Packed(
            *(depth, columns, self._memory.ctypes.data, number_type.code),
            *(layout_number(layout), *strides, magnitude),
            *(prepacked.storage_number(layout, number_type), layout.width, contents.block or 0),
        )
        memory[: sizeof(Packed)] = np.frombuffer(bytes(record), np.uint8)  # there it is prefetched with the weights
        self._record = Packed.from_buffer(memory.data)
        self._compiled = self._record.address
        for block in self._depth_blocks(contents):
            layout.write(*block)

    @property
    def shape(self) -> tuple[int, int]:
        return self._record.rows, self._record.columns

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that it has in a product. For quantized weights, that of the matrix which they stand for."""
        return self._dtype

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def nbytes(self) -> int:
        """The memory that it takes, with padding and scales."""
        return self._memory.nbytes

    @property
    def bits(self) -> int | None:
        """Of each quantized weight, or None if it is not quantized."""
        return self._bits

    @property
    def block(self) -> int | None:
        """How many rows share a scale, or None if whole columns do or it is not quantized."""
        return self._block

    @property
    def layout(self) -> PanelLayout:
        return self._layout

    def _depth_blocks(self, contents: Contents) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """For each block of the depth, views of its bytes in every panel, and of its values and scales."""
        record = self._record
        for index, top in enumerate(range(0, record.rows if self.size else 0, record.depth_block)):
            values, scales = contents.rows(top, top + record.depth_block)
            panels = self._memory.reshape(-1, record.panel_stride)[:, index * record.block_stride :]
            yield panels[:, : self._layout.block_bytes(len(values))], values, scales

    def _contents(self) -> Contents:
        contents = Contents.empty(self.shape, self._dtype, self._bits, self._block)
        for block in self._depth_blocks(contents):
            self._layout.read(*block)
        return contents

    def unpack(self) -> np.ndarray:
        """A new array of the matrix. Quantized weights come back as the values that their codes stand for."""
        return self._contents().matrix()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Refused, or another library's `@` would unpack the weights in every call."""
        raise TypeError(
            "a PackedMatrix does not turn into an array by itself; use kernels.gemm(a, packed), or packed.unpack()"
        )

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple[Any] = (None,), **others: Any
    ) -> Any:
        if ufunc is not np.matmul or method != "__call__" or others:
            return NotImplemented
        return self.__matmul__(inputs[1]) if inputs[0] is self else gemm(*inputs, out=out[0])

    def __matmul__(self, b: Any) -> Any:
        raise TypeError("a PackedMatrix must be the right operand; for w @ x, use (x.T @ pack(w.T)).T")

    def __rmatmul__(self, a: Any) -> Any:
        return gemm(a, self)

    def __getstate__(self) -> dict[str, Any]:
        return stored.encode(self._contents())

    def __setstate__(self, state: dict[str, Any]) -> None:
        PackedMatrix.__init__(self, stored.decode(state))

    def __repr__(self) -> str:
        quantized = f", bits={self._bits}, block={self._block}" if self._bits else ""
        return f"PackedMatrix(shape={self.shape}, dtype={self._dtype}{quantized}, nbytes={self.nbytes})"

    def tables(self) -> list[Table]:
        layout = self._layout
        rows = [
            ("shape", f"{self.shape[0]} x {self.shape[1]}"),
            ("type", self._dtype),
            ("stored as", layout.describe()),
            ("panels", f"{layout.width} columns wide, depth in groups of {layout.group}"),
            ("memory", f"{self.nbytes:,} bytes"),
        ]
        return [Table("PackedMatrix", (), rows)]


# The name in pickles, which must outlast any move of this file.
PackedMatrix.__module__ = __name__.partition(".matmul.")[0]


def as_matrix(b: Any) -> np.ndarray:
    matrix = b.unpack() if isinstance(b, PackedMatrix) else as_array(b, "b")
    if matrix.ndim != 2:
        raise ValueError(f"b must be a 2-D matrix of shape (depth, columns), but it has shape {matrix.shape}")
    return matrix


def _narrowed(matrix: np.ndarray, source: Element, element: Element) -> np.ndarray:
    if source.is_complex and not element.is_complex:
        raise TypeError(f"b is {source}, and dtype {element} would lose its imaginary part")
    if source.is_float and element.kind not in "fc":
        raise TypeError(f"b is {source}, which dtype {element} would truncate; use quantize for 8-bit weights")
    with np.errstate(over="ignore"):
        converted = matrix.astype(element.dtype)
    if element.kind in "fc":
        is_lost = bool(np.isinf(converted).sum() > np.isinf(matrix).sum())
    else:
        is_lost = (
            bool(matrix.size) and not element.limits[0] <= int(matrix.min()) <= int(matrix.max()) <= element.limits[1]
        )
    if is_lost:
        raise OverflowError(f"b has values outside the range of {element}; pass a wider dtype")
    return converted


def pack(b: Any, dtype: Any = None) -> PackedMatrix:
    """Lay out the (depth, columns) matrix `b` once, for many products. For (out, in) weights, pass `w.T`.

    A narrower `dtype`, such as bfloat16, saves memory traffic; the rows that it meets may stay float32.

    >>> weights = pack([[1.0, 2.0], [3.0, 4.0]])
    >>> gemm([[1.0, 1.0]], weights).tolist(), weights.unpack().tolist()
    ([[4.0, 6.0]], [[1.0, 2.0], [3.0, 4.0]])
    """
    matrix = as_matrix(b)
    source = dtypes.from_dtype(matrix.dtype).native_order
    element = source if dtype is None else dtypes.from_dtype(dtype).native_order
    check_memory(matrix.shape, element)
    return PackedMatrix(Contents(element.dtype, matrix if element == source else _narrowed(matrix, source, element)))
