"""The kernel: an operation's formula inside the loops of one form."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from ....hwinfo import CpuFeatures
from ...registry import vector_bytes
from ...simd.code import Code
from ...simd.routine import Fields, Routine
from ...simd.value import Value
from .across import Across
from .along import Along
from .rows import Rows
from .split import Split
from .strip import Access, Patch, Streams, Strip

UNROLL = 4  # independent vectors in flight, which hide the latency of an addition


@dataclass(frozen=True)
class Formula:
    """An operation's arithmetic, without its weight and bias.

    `operations` counts it for one element. `cost` is its time for one vector in cache, in eighths of a nanosecond.
    Rows shorter than `long_row` are taken several at once, since one alone would wait for its reductions. A formula
    that `keeps` a pass's terms reads its result back, and so gains nothing from stores that bypass the caches.
    """

    operations: ClassVar[int]
    cost: ClassVar[int]
    long_row: ClassVar[int]
    keeps: ClassVar[bool] = False

    def emit(self, rows: Rows) -> None:
        raise NotImplementedError

    def in_numpy(self, x: np.ndarray, axis: int, eps: float) -> np.ndarray:
        """As a NumPy user would write it, for `compare`."""
        raise NotImplementedError


class Form(Enum):
    ACROSS = "one row to each lane"
    SEVERAL_ROWS = "along several rows at once"
    ONE_ROW = "along one row at a time"


@dataclass(frozen=True)
class NormalizationKernel(Routine):
    """Lengths are run-time values. Only transposing needs a class of them: `block`, a power of two that holds a row."""

    formula: Formula
    features: CpuFeatures
    streams: Streams
    form: Form
    block: int
    is_split: bool

    @property
    def lanes(self) -> int:
        return vector_bytes(self.features) // self.streams.working.size

    @property
    def tile(self) -> tuple[int, int]:
        """The rows and columns of one step."""
        lanes = self.lanes
        tiles = {
            Form.ACROSS: (UNROLL * lanes, 1),
            Form.SEVERAL_ROWS: (UNROLL, lanes),
            Form.ONE_ROW: (1, UNROLL * lanes),
        }
        return tiles[self.form]

    def _strip(self, code: Code, patch: Any, row: Value, is_edge: bool) -> Strip:
        shared = code, patch, self.streams, row, not self.is_split
        if self.form == Form.ACROSS:
            return Across(*shared, 1 if is_edge else UNROLL, self.block, is_edge)
        return Along(*shared, 1 if is_edge else self.tile[0], self.tile[1] // self.lanes)

    def emit(self, code: Code, *words: Value) -> None:
        patch, height = Fields.at(Patch, words[0]), self.tile[0]
        whole = patch.rows & -height
        loops = [(0, whole, height, False), (whole, patch.rows, height // UNROLL, True)]
        for begin, end, rows, is_edge in loops[: 1 + (height > 1)]:
            with code.loop(begin, end, rows) as row:
                strip = self._strip(code, patch, row, is_edge)
                self.formula.emit(Split(strip) if self.is_split else strip)
        if self.streams.out.access == Access.STREAMED:
            code.isa.finish_streaming(code)
