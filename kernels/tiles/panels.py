"""The packed layout of a right operand, as a value that the packers and the kernels share.

Columns are cut into panels of `width`, and the depth into blocks. One block of one panel is contiguous:

    sums     `width` 32-bit column sums, if `has_sums`
    steps    for each `group` of depths, for each column, the group's elements

Each weight format is one class, which gives its sizes, moves a matrix in and out in NumPy (`write`, `read`), and emits
the kernels' loads (`load_step`, `load_row`). This one holds plain values; `quantized_panels.py` has the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from ..dtypes import Element, integer
from ..jit.primitives import round_up
from ..simd import memory
from ..simd.code import Index
from ..simd.convert import convert
from ..simd.value import Value

SUM_BYTES = 4

Count = TypeVar("Count", int, Value, int | Value)
# From the bytes that each column takes in some part of a panel, to one column's address if that part came first.
ColumnAddress = Callable[[int], Value]
# Some columns: the panel of each and its place there, or two slices for whole panels.
Places = tuple[np.ndarray, np.ndarray] | tuple[slice, slice]


@dataclass(frozen=True)
class PanelLayout:
    element: Element
    group: int
    width: int
    has_sums: bool = False

    is_quantized: ClassVar[bool] = False

    @property
    def header_bytes(self) -> int:
        return SUM_BYTES * self.width * self.has_sums

    @property
    def column_bytes(self) -> int:
        """Of one column in one step."""
        return self.group * self.element.size

    @property
    def step_depth(self) -> int:
        return self.group

    @property
    def step_bytes(self) -> int:
        return self.width * self.column_bytes

    @property
    def depth_multiple(self) -> int:
        """A block's depth is padded with zeros to a multiple of this."""
        return self.step_depth

    def with_width(self, width: Index) -> Self:
        """A width that is known only when the code runs makes the sizes `Value`s too."""
        return replace(self, width=cast(int, width))

    def describe(self) -> str:
        return str(self.element)

    def steps(self, depth: Count) -> Count:
        """How many cover this depth."""
        return (depth + (self.step_depth - 1)) // self.step_depth

    def data_bytes(self, depth: Count) -> Count:
        """Of one panel's steps over this depth."""
        return self.steps(depth) * self.step_bytes

    def block_bytes(self, depth: int) -> int:
        """Of one panel's block."""
        return self.header_bytes + self.data_bytes(depth)

    def column_offset(self, column: Value, panel_stride: Value, size: int) -> Value:
        """From the first panel to a column, within a part of its panel that has `size` bytes for each column."""
        return column // self.width * panel_stride + column % self.width * size

    def write(self, blocks: np.ndarray, values: np.ndarray, *factors: np.ndarray) -> None:
        """Fill one block of some panels, a (panel, byte) array, from that part of the matrix.

        Quantized values come with their scales, and any offsets, as `factors`.
        """
        padded = self._padded(values, round_up(len(values), self.depth_multiple), self.element.dtype)
        self._scatter(blocks[:, None, self.header_bytes :], self._words(padded))
        if self.has_sums:
            self._scatter(blocks[:, None, : self.header_bytes], padded.sum(axis=0, dtype=np.int32))

    def read(self, blocks: np.ndarray, depth: int, places: Places) -> list[np.ndarray]:
        """The reverse of `write`: the values and factors of some columns, in a block that is this deep."""
        return [self._values(self._gather(blocks[:, None, self.header_bytes :], self._word, places))[:depth]]

    @property
    def _word(self) -> np.dtype[Any]:
        """One column's part of a step. NumPy moves whole words much faster than their elements."""
        return self.element.dtype if self.group == 1 else np.dtype(f"u{self.column_bytes}")

    def _padded(self, matrix: np.ndarray, rows: int, dtype: Any) -> np.ndarray:
        shape = rows, round_up(matrix.shape[1], self.width)
        if (matrix.shape, matrix.dtype) == (shape, dtype):
            return matrix
        padded = np.zeros_like(matrix, dtype, shape=shape)
        padded[: len(matrix), : matrix.shape[1]] = matrix
        return padded

    def _words(self, padded: np.ndarray) -> np.ndarray:
        """As (step, column)."""
        if self.group == 1 or padded.strides[0] == padded.itemsize:
            return padded.T.view(self._word).T
        groups = np.stack([padded[at :: self.group] for at in range(self.group)], axis=2)
        return np.ascontiguousarray(groups).view(self._word)[:, :, 0]

    def _values(self, words: np.ndarray) -> np.ndarray:
        """The reverse of `_words`."""
        groups = np.ascontiguousarray(words).view(self.element.dtype).reshape(*words.shape, self.group)
        return groups.swapaxes(1, 2).reshape(-1, words.shape[1])

    def _in_matrix_order(self, runs: np.ndarray, dtype: Any) -> np.ndarray:
        """(panel, run, byte) as (run, row, panel, column)."""
        return runs.view(dtype).reshape(*runs.shape[:2], -1, self.width).transpose(1, 2, 0, 3)

    def _scatter(self, runs: np.ndarray, matrix: np.ndarray) -> None:
        target = self._in_matrix_order(runs, matrix.dtype)
        target[...] = matrix.reshape(target.shape)

    def _gather(self, runs: np.ndarray, dtype: Any, places: Places) -> np.ndarray:
        found = self._in_matrix_order(runs, dtype)[:, :, *places]
        return found.reshape(found.shape[0] * found.shape[1], -1)

    def load_step(self, address: Value, lanes: int, group: int) -> list[Value]:
        """One step of `lanes` columns, as vectors for a multiply-add that takes `group` depths at a time."""
        return self._regrouped(memory.load(address, self.element, lanes * self.group), group)

    def load_row(self, column: ColumnAddress, depth: Value, block_depth: Value, lanes: int) -> Value:
        """The true values of `lanes` columns at one depth of a block."""
        words = self._load_groups(column(self.column_bytes) + self._step_offset(depth), lanes)
        shifted = words >> convert(depth % self.group * self.element.bits, words.element)
        return convert(shifted, integer(self.element.size, signed=False)).view(self.element)

    def _step_offset(self, depth: Value) -> Value:
        """From the first step to the one that holds `depth`."""
        return depth // self.step_depth * self.step_bytes

    def _load_groups(self, step: Value, lanes: int) -> Value:
        """One unsigned word for each column."""
        return memory.load(step, integer(self.column_bytes, signed=False), lanes)

    def _regrouped(self, vector: Value, smaller: int) -> list[Value]:
        """Split each lane's group by shifts, which cost less than shuffles."""
        if smaller == self.group:
            return [vector]
        element, words = self.element, vector.view(integer(self.column_bytes, signed=False))
        part = integer(smaller * element.size, signed=False)
        return [convert(words >> at * element.bits, part).view(element) for at in range(0, self.group, smaller)]
