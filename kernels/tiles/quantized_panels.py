"""The packed layouts of quantized weights: signed codes, with float32 scales and no zero point.

The steps of a panel's block are cut into runs that share their scales:

    sums     `width` float32 column sums of the scaled weights
    runs     for each run, its steps and then `width` scales
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..dtypes import F32, I8, I32, U8, integer
from ..jit.primitives import round_up
from ..simd import memory
from ..simd.convert import convert
from ..simd.value import Value
from .panels import ColumnAddress, Count, PanelLayout

SCALE_BYTES = F32.size


@dataclass(frozen=True)
class Int8Layout(PanelLayout):
    """A run is `scale_depth` deep, or is the whole block if that is None."""

    scale_depth: int | None = None

    is_quantized: ClassVar[bool] = True
    bits: ClassVar[int] = 8

    @property
    def depth_multiple(self) -> int:
        return self.scale_depth or self.step_depth

    @property
    def is_fine(self) -> bool:
        """Whether the weights are precise enough that the rounding of the rows is much of a product's error."""
        return self.bits == 8 and self.scale_depth is not None

    @property
    def _code_factor(self) -> int:
        """Kernels load a code into the top of a byte, which multiplies it by this. Its stored scale makes up for it."""
        return 1 << 8 - self.bits

    def describe(self) -> str:
        return f"{self.bits}-bit codes, a scale for each {f'{self.scale_depth} rows' if self.scale_depth else 'column'}"

    def run_bytes(self, depth: Count) -> Count:
        """Of a run this deep, with its scales."""
        return self.data_bytes(depth) + SCALE_BYTES * self.width

    def block_bytes(self, depth: int) -> int:
        if self.scale_depth is None:
            return self.header_bytes + self.run_bytes(depth)
        return self.header_bytes + -(-depth // self.scale_depth) * self.run_bytes(self.scale_depth)

    def _runs(self, blocks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Their steps as (panel, run, byte), and their scales as (run, panel, column)."""
        runs = blocks[:, self.header_bytes :].reshape(len(blocks), count, -1)
        steps, scales = np.split(runs, [-SCALE_BYTES * self.width], axis=2)
        return steps, scales.view(np.float32).swapaxes(0, 1)

    def write(self, blocks: np.ndarray, values: np.ndarray, scales: np.ndarray | None) -> None:
        assert scales is not None
        count = len(scales)
        codes = self._padded(values, round_up(len(values), self.depth_multiple))
        scales = self._padded(scales, count, np.float32)
        steps, stored_scales = self._runs(blocks, count)
        self._write_steps(steps, codes)
        stored_scales[...] = scales.reshape(stored_scales.shape) / self._code_factor
        totals = codes.reshape(count, -1, codes.shape[1]).sum(axis=1, dtype=np.int32) * scales.astype(np.float64)
        self._sums(blocks, np.float32)[...] = totals.sum(axis=0).reshape(-1, self.width)

    def read(self, blocks: np.ndarray, values: np.ndarray, scales: np.ndarray | None) -> None:
        assert scales is not None
        (depth, columns), (steps, stored_scales) = values.shape, self._runs(blocks, len(scales))
        values[...] = self._read_steps(steps)[:depth, :columns]
        scales[...] = stored_scales.reshape(len(scales), -1)[:, :columns] * self._code_factor

    def load_row(self, column: ColumnAddress, depth: Value, block_depth: Value, lanes: int) -> Value:
        if self.scale_depth is None:
            return self.row_loader(depth, block_depth, depth.like(0), lanes)(column)
        return self.row_loader(depth, depth.like(self.scale_depth), depth // self.scale_depth, lanes)(column)

    def row_loader(self, depth: Value, run: Value, runs_before: Value, lanes: int) -> Callable[[ColumnAddress], Value]:
        """`load_row` for any columns, where runs are `run` deep and `runs_before` of them precede that of `depth`."""
        start, depth = runs_before * self.run_bytes(run), depth - runs_before * run
        step, scales = start + self._step_offset(depth), start + self.data_bytes(run)
        lowest_bit = depth % self.group * 8 + depth % self.step_depth // self.group * self.bits
        bits_above = convert(32 - self.bits - lowest_bit, I32).splat(lanes)

        def load(column: ColumnAddress) -> Value:
            words = convert(self._load_groups(column(self.column_bytes) + step, lanes), I32)
            codes = words << bits_above >> 24 & -self._code_factor
            return convert(codes, F32) * memory.load(column(SCALE_BYTES) + scales, F32, lanes)

        return load


@dataclass(frozen=True)
class Int4Layout(Int8Layout):
    """A step holds two groups of depths: the first in the low halves of its bytes, and the second in the high."""

    bits: ClassVar[int] = 4

    @property
    def step_depth(self) -> int:
        return 2 * self.group

    def _write_steps(self, runs: np.ndarray, padded: np.ndarray) -> None:
        low, high = padded.reshape(-1, 2, self.group * padded.shape[1]).swapaxes(0, 1)
        super()._write_steps(runs, join_nibbles(low, high))

    def _read_steps(self, runs: np.ndarray) -> np.ndarray:
        pairs = super()._read_steps(runs)
        return split_nibbles(pairs.reshape(-1, self.group * pairs.shape[1])).reshape(-1, pairs.shape[1])

    def load_step(self, address: Value, lanes: int, group: int) -> list[Value]:
        words = memory.load(address, self.element, lanes * self.group).view(integer(self.column_bytes))
        halves = [(half.view(U8) & 0xF0).view(I8) for half in (words << 4, words)]
        return [part for half in halves for part in self._regrouped(half, group)]


LAYOUT_FOR_BITS = {layout.bits: layout for layout in (Int8Layout, Int4Layout)}


def join_nibbles(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Two int8 arrays of 4-bit codes as one."""
    return low & 15 | high << 4


def split_nibbles(pairs: np.ndarray) -> np.ndarray:
    """The low and the high codes, along a new second axis."""
    return np.stack([pairs << 4 >> 4, pairs >> 4], axis=1)
