"""`PackedMatrix`: a right operand that is laid out once, for the kernels of this CPU."""

from __future__ import annotations

from ctypes import sizeof
from typing import Any

import numpy as np

from ....hwinfo.display import Table, Tabular
from ... import dtypes
from ...dtypes import Element
from ...runtime.accepted import CarriesPacked
from ...runtime.arguments import as_array
from ...runtime.call import Packed
from ...runtime.settings import Setting
from ...tiles import prepacked
from ...tiles.panels import PanelLayout
from ..operations import gemm
from ..planning.kernel_params import layout_number
from . import stored
from .balance import balance_of
from .codes import panels_from_codes
from .encoding import Encoding
from .gguf_blocks import panels_from_gguf
from .panel_memory import PanelMemory, check_memory, magnitude_in


class PackedMatrix(CarriesPacked, Tabular):
    """A snapshot of a matrix, to be the right operand of `gemm`, `qgemm` or `@`.

    It comes from `pack`, `quantize`, `from_codes`, `from_gguf` or `load`.
    It pickles in a form that any CPU and any later version can load.

    >>> import numpy as np
    >>> packed = pack(np.eye(3, dtype=np.float32), dtype=np.float16)
    >>> packed.shape, packed.dtype, (np.ones(3, np.float32) @ packed).tolist()
    ((3, 3), dtype('float16'), [1.0, 1.0, 1.0])
    """

    __pandas_priority__ = 5000  # above a DataFrame's, so that its `@` comes to us
    ndim = 2

    def __init__(self, panels: PanelMemory) -> None:
        self._panels, encoding, layout = panels, panels.encoding, panels.layout
        number_type = dtypes.from_dtype(encoding.dtype)
        record = Packed(
            *(*panels.shape, panels.data.ctypes.data, number_type.code),
            *(layout_number(layout), *panels.extents[:3], encoding.magnitude),
            *(prepacked.storage_number(layout, number_type), layout.width, encoding.block or 0, encoding.offsets),
            size=panels.extents.nbytes,
        )
        self._balance = balance_of(panels) if encoding.is_fast else None
        if self._balance:
            record.balance, record.column_norm, headers = self._balance
            record.headers, record.header_stride = headers.ctypes.data, headers.strides[1]
        if panels.preamble is not None:
            panels.preamble[: sizeof(Packed)] = np.frombuffer(bytes(record), np.uint8)
            record = Packed.from_buffer(panels.preamble.data)
        self._record, self._compiled = record, record.address

    @classmethod
    def from_codes(
        cls, codes: Any, scales: Any, *, bits: int, block: int | None = None, zero_points: Any = None
    ) -> PackedMatrix:
        """Weights that are quantized already, and stand for exactly `(codes - zero_points) * scales` in float32.

        `codes` is a (depth, columns) matrix of integers of 2 to 8 `bits`. `scales` and `zero_points` have a row for
        each `block` rows of it, or one row if that is None, or broadcast to that. The default zero point is 0 for a
        signed type, and `2 ** (bits - 1)` for an unsigned one, as in ONNX's `MatMulNBits`.

        >>> PackedMatrix.from_codes([[0], [15]], [0.5], bits=4, zero_points=[3]).unpack().tolist()
        [[-1.5], [6.0]]
        """
        return cls(panels_from_codes(codes, scales, bits, block, zero_points))

    @classmethod
    def from_gguf(cls, tensor: Any) -> PackedMatrix:
        """Exactly the weights of one of a `gguf.GGUFReader`'s `tensors`, as a matrix of shape (inputs, outputs)."""
        return cls(panels_from_gguf(tensor))

    @property
    def shape(self) -> tuple[int, int]:
        return self._panels.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that it has in a product. For quantized weights, that of the matrix which they stand for."""
        return self._panels.encoding.dtype

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def nbytes(self) -> int:
        """The memory that it takes, with padding and scales."""
        return self._panels.extents.nbytes + (self._balance.headers.nbytes if self._balance else 0)

    @property
    def bits(self) -> int | None:
        """Of each quantized weight, or None if it is not quantized."""
        return self._panels.encoding.bits

    @property
    def block(self) -> int | None:
        """How many rows share a scale, or None if whole columns do or it is not quantized."""
        return self._panels.encoding.block

    @property
    def fast(self) -> bool:
        """Whether it was packed with `fast=True`."""
        return self._panels.encoding.is_fast

    @property
    def layout(self) -> PanelLayout:
        return self._panels.layout

    def unpack(self) -> np.ndarray:
        """A new array of the matrix. Quantized weights come back as the values that their codes stand for."""
        return self._panels.matrix()

    def take(self, columns: Any) -> np.ndarray:
        """`unpack()[:, columns]` for integer `columns`, without unpacking the rest.

        Each column is contiguous, so `take(tokens).T` gives the rows of an embedding that is tied to this matrix.

        >>> pack([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]).take([2, 0]).tolist()
        [[3.0, 1.0], [6.0, 4.0]]
        """
        indices, count = as_array(columns, "columns"), self.shape[1]
        if indices.size and indices.dtype.kind not in "iu":
            raise TypeError(f"columns must be integers, not {indices.dtype}")
        for index in (int(indices.min()), int(indices.max())) if indices.size else ():
            if not -count <= index < count:
                raise IndexError(f"column {index} is out of range for a matrix of shape {self.shape}")
        taken = self._panels.matrix(indices.astype(np.intp).ravel() % max(count, 1))
        return taken.reshape(self.shape[0], *indices.shape)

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
        return stored.encode(self._panels)

    def __setstate__(self, state: dict[str, Any]) -> None:
        PackedMatrix.__init__(self, stored.decode(state))

    def __repr__(self) -> str:
        options = f", bits={self.bits}, block={self.block}" if self.bits else ", fast=True" * self.fast
        return f"PackedMatrix(shape={self.shape}, dtype={self.dtype}{options}, nbytes={self.nbytes})"

    def tables(self) -> list[Table]:
        layout = self.layout
        rows = [
            ("shape", f"{self.shape[0]} x {self.shape[1]}"),
            ("type", self.dtype),
            ("stored as", layout.describe()),
            ("panels", f"{layout.width} columns wide, depth in groups of {layout.group}"),
            ("memory", f"{self.nbytes:,} bytes"),
        ]
        return [Table("PackedMatrix", (), rows)]


# The name in pickles, which must outlast any move of this file.
PackedMatrix.__module__ = __name__.partition(".matmul.")[0]


def as_matrix(b: Any) -> np.ndarray | PanelMemory:
    if isinstance(b, PackedMatrix):
        return b._panels
    matrix = as_array(b, "b")
    if matrix.ndim != 2:
        raise ValueError(f"b must be a 2-D matrix of shape (depth, columns), but it has shape {matrix.shape}")
    return matrix


def narrowed(matrix: np.ndarray, element: Element, name: str = "b") -> np.ndarray:
    with np.errstate(over="ignore"):
        converted = matrix.astype(element.dtype)
    if element.kind in "fc":
        parts = (np.real, np.imag) if element.is_complex else (np.real,)
        is_lost = any(
            np.count_nonzero(np.isinf(of(converted))) > np.count_nonzero(np.isinf(of(matrix))) for of in parts
        )
    else:
        is_lost = not element.limits[0] <= int(matrix.min()) <= int(matrix.max()) <= element.limits[1]
    if is_lost:
        raise OverflowError(f"{name} has values outside the range of {element}; pass a wider dtype")
    return converted


def pack(b: Any, dtype: Any = None, *, fast: bool = False) -> PackedMatrix:
    """Lay out the (depth, columns) matrix `b` once, for many products. For (out, in) weights, pass `w.T`.

    A narrower `dtype`, such as bfloat16, saves memory traffic; the rows that it meets may stay float32.
    With `fast`, every product with it is as with `gemm`'s `fast=True`.

    >>> weights = pack([[1.0, 2.0], [3.0, 4.0]])
    >>> gemm([[1.0, 1.0]], weights).tolist(), weights.unpack().tolist()
    ([[4.0, 6.0]], [[1.0, 2.0], [3.0, 4.0]])
    """
    matrix, fast = as_matrix(b), Setting(0, is_flag=True).expanded(fast, "fast")
    source = dtypes.from_dtype(matrix.dtype).native_order
    element = source if dtype is None else dtypes.from_dtype(dtype).native_order
    if source.is_complex and not element.is_complex:
        raise TypeError(f"b is {source}, and dtype {element} would lose its imaginary part")
    if source.is_float and element.kind not in "fc":
        raise TypeError(f"b is {source}, which dtype {element} would truncate; use quantize for 8-bit weights")
    check_memory(matrix.shape, Encoding(element.dtype))

    def piece(rows: slice, columns: slice) -> list[np.ndarray]:
        return [matrix[rows, columns] if element == source else narrowed(matrix[rows, columns], element)]

    encoding = Encoding(element.dtype, magnitude=0 if element.kind in "fc" else magnitude_in(matrix), is_fast=fast)
    return PackedMatrix(PanelMemory.filled(matrix.shape, encoding, piece))
