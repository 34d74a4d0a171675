"""The packed layouts of quantized weights: signed codes with float scales, and for some formats offsets.

The steps of a panel's block are cut into runs that share their scales:

    sums     `width` float32 column sums of the codes times their scales
    runs     for each run, its steps, `width` scales, and `width` offsets if there are any
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import ClassVar

import numpy as np

from ..dtypes import F32, I8, I32, U8, Element, integer
from ..jit.primitives import round_up
from ..simd import memory
from ..simd.convert import convert
from ..simd.value import Value
from .panels import ColumnAddress, Count, PanelLayout, Places

_LOWEST = -128.0  # of the codes as kernels load them


class Offsets(IntEnum):
    """What a run has beside its scale. Either kind in terms of the other would be rounded, so both are kept."""

    NONE = 0  # weight = code * scale
    ZERO_POINTS = 1  # weight = (code - lowest code - offset) * scale
    MINIMA = 2  # weight = (code - lowest code) * scale + offset


@dataclass(frozen=True)
class Int8Layout(PanelLayout):
    """A run is `scale_depth` deep, or is the whole block if that is None. Scales and offsets are of `factor_type`."""

    scale_depth: int | None = None
    offsets: Offsets = Offsets.NONE
    factor_type: Element = F32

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
        """Kernels load a code into the top of a byte, which multiplies it by this. Its scale makes up for it."""
        return 1 << 8 - self.bits

    @property
    def _units(self) -> list[float]:
        """What the scales and any offsets are multiplied by, to suit the codes as kernels load them."""
        offsets = {Offsets.NONE: [], Offsets.ZERO_POINTS: [self._code_factor], Offsets.MINIMA: [1]}[self.offsets]
        return [1 / self._code_factor, *offsets]

    @property
    def _stored_units(self) -> list[np.float32]:
        """float16 lacks the range to be multiplied beforehand."""
        return [np.float32(unit if self.factor_type == F32 else 1) for unit in self._units]

    @property
    def _part_bytes(self) -> int:
        """Of a run's scales, or of its offsets."""
        return self.factor_type.size * self.width

    def describe(self) -> str:
        factors = ("a scale", "a scale and a zero point", "a scale and a minimum")[self.offsets]
        return (
            f"{self.bits}-bit codes, {factors} for each {f'{self.scale_depth} rows' if self.scale_depth else 'column'}"
        )

    def run_bytes(self, depth: Count) -> Count:
        """Of a run this deep, with its scales and offsets."""
        return self.data_bytes(depth) + len(self._units) * self._part_bytes

    def block_bytes(self, depth: int) -> int:
        if self.scale_depth is None:
            return self.header_bytes + self.run_bytes(depth)
        return self.header_bytes + -(-depth // self.scale_depth) * self.run_bytes(self.scale_depth)

    def _runs(self, blocks: np.ndarray, depth: int) -> list[np.ndarray]:
        """Their steps, scales and offsets, each as (panel, run, byte)."""
        runs = blocks[:, self.header_bytes :].reshape(len(blocks), -1, self.run_bytes(self.scale_depth or depth))
        ends = [*range(self.data_bytes(self.scale_depth or depth), runs.shape[2] + 1, self._part_bytes)]
        return [runs[:, :, start:end] for start, end in pairwise([0, *ends])]

    def write(self, blocks: np.ndarray, values: np.ndarray, *factors: np.ndarray) -> None:
        codes = self._padded(values, round_up(len(values), self.depth_multiple), np.int8)
        padded = [self._padded(each, len(each), np.float32) for each in factors]
        steps, *parts = self._runs(blocks, len(values))
        self._scatter(steps, self._words(codes))
        for part, each, unit in zip(parts, padded, self._stored_units, strict=True):
            self._scatter(part, (each * unit).astype(self.factor_type.dtype, copy=False))
        sums = codes.reshape(len(padded[0]), -1, codes.shape[1]).sum(axis=1, dtype=np.int32)
        # In a fixed order, so that the bits do not depend on how the source was laid out.
        totals = np.multiply(sums, padded[0], dtype=np.float64, order="C").sum(axis=0)
        self._scatter(blocks[:, None, : self.header_bytes], totals.astype(np.float32))

    def read(self, blocks: np.ndarray, depth: int, places: Places) -> list[np.ndarray]:
        steps, *parts = self._runs(blocks, depth)
        pairs = zip(parts, self._stored_units, strict=True)
        factors = [self._gather(part, self.factor_type.dtype, places).astype(np.float32) / unit for part, unit in pairs]
        return [self._values(self._gather(steps, self._word, places))[:depth], *factors]

    def _load_factor(self, address: Value, lanes: int, unit: float) -> Value:
        factor = convert(memory.load(address, self.factor_type, lanes), F32)
        return factor if self.factor_type == F32 else factor * unit

    def load_scales(self, address: Value, lanes: int) -> Value:
        return self._load_factor(address, lanes, self._units[0])

    def load_addends(self, scales: Value, lanes: int) -> Value:
        """What a run's weights exceed their codes times their scales by. `scales` is the address of those."""
        scale = self.load_scales(scales, lanes)
        offset = self._load_factor(scales + self._part_bytes, lanes, self._units[1])
        return (-_LOWEST - offset) * scale if self.offsets == Offsets.ZERO_POINTS else offset - scale * _LOWEST

    def load_row(self, column: ColumnAddress, depth: Value, block_depth: Value, lanes: int) -> Value:
        offsets = depth.like(int(self.offsets))
        if self.scale_depth is None:
            return self.row_loader(depth, block_depth, depth.like(0), offsets, lanes)(column)
        return self.row_loader(depth, depth.like(self.scale_depth), depth // self.scale_depth, offsets, lanes)(column)

    def row_loader(
        self, depth: Value, run: Value, runs_before: Value, offsets: Value, lanes: int
    ) -> Callable[[ColumnAddress], Value]:
        """`load_row` for any columns, where runs are `run` deep and `runs_before` of them precede that of `depth`.

        `offsets` stands in for the layout's own, since users' kernels learn it only when they run.
        """
        to_offsets = offsets.at_most(1) * self._part_bytes
        start = runs_before * (self.data_bytes(run) + self._part_bytes + to_offsets)
        depth -= runs_before * run
        step, scales = start + self._step_offset(depth), start + self.data_bytes(run)
        lowest_bit = depth % self.group * 8 + depth % self.step_depth // self.group * self.bits
        word = integer(max(self.column_bytes, 4))
        bits_above = convert(word.bits - self.bits - lowest_bit, word).splat(lanes)

        def load(column: ColumnAddress) -> Value:
            words = convert(self._load_groups(column(self.column_bytes) + step, lanes), word)
            codes = convert(convert(words << bits_above >> word.bits - 8, I32) & -self._code_factor, F32)
            place, unsigned = column(self.factor_type.size) + scales, codes - _LOWEST
            scale = self.load_scales(place, lanes)
            zero_point, minimum = (
                self._load_factor(place + to_offsets, lanes, unit) for unit in (self._code_factor, 1)
            )
            shifted = offsets.equals(int(Offsets.ZERO_POINTS)).select(unsigned - zero_point, codes) * scale
            return offsets.equals(int(Offsets.MINIMA)).select(unsigned * scale + minimum, shifted)

        return load


@dataclass(frozen=True)
class Int4Layout(Int8Layout):
    """A step holds two groups of depths: the first in the low halves of its bytes, and the second in the high."""

    bits: ClassVar[int] = 4

    @property
    def step_depth(self) -> int:
        return 2 * self.group

    def _words(self, padded: np.ndarray) -> np.ndarray:
        words, mask = super()._words(padded), int.from_bytes(b"\x0f" * self.column_bytes)
        return words[::2] & mask | (words[1::2] & mask) << 4

    def _values(self, words: np.ndarray) -> np.ndarray:
        pairs = super()._values(words)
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
