"""`PackedMatrix`: a right operand that is laid out once, for the kernels of this CPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .... import hwinfo
from ....hwinfo.display import Table, Tabular
from ... import dtypes, registry
from ...dtypes import I32, Element
from ...jit.primitives import even_block, round_up
from ...runtime.arguments import as_array
from ...runtime.call import Packed
from ...runtime.entry import CarriesPacked
from ...tiles.arithmetic import arithmetics, first_available
from ...tiles.panels import WHOLE_BLOCK, PanelLayout
from ..operations import gemm
from ..planning.algorithm import packed_depth_limit
from ..planning.exactness import Range, magnitude_of
from ..planning.kernel_params import layout_number
from . import stored
from .stored import Contents

_ALIGNMENT = 64
_NIBBLE_WEIGHT = 16  # kernels read four-bit codes in the upper halves of bytes


def _magnitude(values: np.ndarray) -> int:
    low, high = (int(values.min()), int(values.max())) if values.size else (0, 0)
    return magnitude_of(-1 if high >= 1 << 63 else max(high, ~low) - (low < 0) * (1 << 63))


def _layout(contents: Contents, magnitude: int) -> PanelLayout:
    """Integers are stored in the narrowest type that holds them, grouped for the best dot product here."""
    element = dtypes.from_dtype(contents.values.dtype).native_order
    if not element.is_float:
        narrowest = Range.of(element, magnitude).narrowest
        element = narrowest if narrowest.size <= min(element.size, 4) else element
    features = hwinfo.target_features()
    arithmetic = first_available(arithmetics(element, element, element if element.is_float else I32), features)
    rows = registry.best_rows("gemm", arithmetic, features)
    variant = registry.best_tile(rows, 960, max(contents.values.shape[1], 1))
    scale_depth = 0 if contents.scales is None else contents.block or WHOLE_BLOCK
    has_sums = element.size == 1
    return PanelLayout(
        element, variant.arithmetic.group, variant.channel_tile, has_sums, contents.bits == 4, scale_depth
    )


class _Run(NamedTuple):
    """Views of all panels over one block of the depth, whose runs each have one scale.

    `steps` is (panel, run, step, column, group), `scales` is (panel, run, column), and `sums` is (panel, column).
    """

    rows: slice
    steps: np.ndarray
    scales: np.ndarray | None
    sums: np.ndarray | None


class PackedMatrix(CarriesPacked, Tabular):
    """A snapshot of a matrix, from `pack` or `quantize`, to be the right operand of `gemm`, `qgemm` or `@`.

    It pickles in a form that any CPU and any later version can load.

    >>> import numpy as np
    >>> packed = pack(np.eye(3, dtype=np.float32), dtype=np.float16)
    >>> packed.shape, packed.dtype, (np.ones(3, np.float32) @ packed).tolist()
    ((3, 3), dtype('float16'), [1.0, 1.0, 1.0])
    """

    __array_ufunc__ = None  # so that `array @ packed` comes to us
    ndim = 2

    def __init__(self, contents: Contents) -> None:
        depth, columns = contents.values.shape
        self._dtype, self._bits, self._block = contents.dtype, contents.bits, contents.block
        magnitude = 0 if dtypes.from_dtype(contents.values.dtype).is_float else _magnitude(contents.values)
        self._layout = layout = _layout(contents, magnitude)
        multiple = max(layout.scale_depth, 32)
        limit = max(packed_depth_limit(layout.element), multiple)
        depth_block = round_up(even_block(depth, limit, multiple), max(layout.scale_depth, layout.step_depth))
        block_stride = layout.block_bytes(depth_block)
        last = round_up(depth % depth_block, max(layout.scale_depth, layout.step_depth))
        panel_stride = depth // depth_block * block_stride + (layout.block_bytes(last) if last or not depth else 0)
        size = -(-columns // layout.width) * panel_stride
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        self._memory = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
        self._record = Packed(
            *(depth, columns, self._memory.ctypes.data, dtypes.from_dtype(self._dtype).code),
            *(layout_number(layout), depth_block, block_stride, panel_stride, magnitude),
        )
        self._compiled = self._record.address
        for run in self._runs():
            self._write(run, contents)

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

    def _runs(self) -> Iterator[_Run]:
        layout, record, width = self._layout, self._record, self._layout.width
        if not self.size:
            return
        panels = self._memory.reshape(-1, record.panel_stride)
        for index, top in enumerate(range(0, record.rows, record.depth_block)):
            depth = min(record.depth_block, record.rows - top)
            run_depth = layout.scale_depth if layout.scale_depth > 0 else round_up(depth, layout.step_depth)
            count, data_bytes = -(-depth // run_depth), layout.data_bytes(run_depth)
            block = panels[:, index * record.block_stride :]
            run_bytes = layout.run_bytes(run_depth)
            runs = block[:, layout.header_bytes :][:, : count * run_bytes].reshape(len(panels), count, run_bytes)
            steps = (
                runs[..., :data_bytes].view(layout.element.dtype).reshape(len(panels), count, -1, width, layout.group)
            )
            scales = runs[..., data_bytes:].view(np.float32) if layout.scale_depth else None
            sums = block[:, : layout.header_bytes].view(np.int32 if scales is None else np.float32)
            yield _Run(slice(top, top + depth), steps, scales, sums if layout.has_sums else None)

    def _scale_rows(self, run: _Run) -> slice:
        first = run.rows.start // self._block if self._block else 0
        return slice(first, first + run.steps.shape[1])

    def _write(self, run: _Run, contents: Contents) -> None:
        layout, (panels, count, steps, width, group) = self._layout, run.steps.shape
        source = contents.values[run.rows]
        padded = np.zeros((count * steps * layout.step_depth, panels * width), layout.element.dtype)
        padded[: len(source), : self.shape[1]] = source
        parts = padded.reshape(count, steps, -1, group, panels, width)
        codes = parts[:, :, 0] & 15 | parts[:, :, 1] << 4 if layout.nibbles else parts[:, :, 0]
        for at in range(group):  # long inner loops copy much faster than one transpose
            run.steps[..., at] = codes[:, :, at].transpose(2, 0, 1, 3)
        if run.sums is None:
            return
        totals = padded.reshape(count, -1, panels * width).sum(axis=1, dtype=np.int32)
        if run.scales is not None and contents.scales is not None:
            scales = np.zeros((count, panels * width), np.float32)
            scales[:, : self.shape[1]] = contents.scales[self._scale_rows(run)]
            run.scales[...] = scales.reshape(count, panels, width).swapaxes(0, 1) / self._scale_divisor
            totals = totals * scales.astype(np.float64)
        run.sums[...] = totals.sum(axis=0).reshape(panels, width)

    @property
    def _scale_divisor(self) -> int:
        return _NIBBLE_WEIGHT if self._layout.nibbles else 1

    def _contents(self) -> Contents:
        depth, columns = self.shape
        values = np.empty(self.shape, np.int8 if self._bits else self._dtype)
        scales = np.zeros((-(-depth // self._block) if self._block else 1, columns), np.float32) if self._bits else None
        for run in self._runs():
            codes = run.steps.transpose(1, 2, 4, 0, 3)
            if self._layout.nibbles:
                codes = np.stack([codes << 4 >> 4, codes >> 4], axis=2)
            padded_columns = codes.shape[-2] * codes.shape[-1]
            values[run.rows] = codes.reshape(-1, padded_columns)[: run.rows.stop - run.rows.start, :columns]
            if run.scales is not None and scales is not None:
                rows = run.scales.swapaxes(0, 1).reshape(-1, padded_columns)[:, :columns]
                scales[self._scale_rows(run)] = rows * self._scale_divisor
        return Contents(self._dtype, values, scales, self._bits, self._block)

    def unpack(self) -> np.ndarray:
        """A new array of the matrix. Quantized weights come back as the values that their codes stand for."""
        return self._contents().matrix()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a PackedMatrix cannot be viewed as an array without a copy")
        return np.asarray(self.unpack(), dtype)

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
        held = f"{self._bits}-bit codes, a scale for each {f'{self._block} rows' if self._block else 'column'}"
        rows = [
            ("shape", f"{self.shape[0]} x {self.shape[1]}"),
            ("type", self._dtype),
            ("stored as", held if self._bits else layout.element),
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
    if source.is_float and not element.is_float:
        raise TypeError(f"b is {source}, which dtype {element} would truncate; use quantize for 8-bit weights")
    with np.errstate(over="ignore"):
        converted = matrix.astype(element.dtype)
    if element.is_float:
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
    return PackedMatrix(Contents(element.dtype, matrix if element == source else _narrowed(matrix, source, element)))
