"""How a block of an operand reaches the packer. A source knows where each element lies, and nothing of the target.

A line is a row of the left operand or a column of the right.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ...dtypes import Element
from ...simd import memory
from ...simd.value import Value


class Order(Enum):
    """Which neighbours of the source are adjacent in memory."""

    DEPTHS = "depths"
    LINES = "lines"
    NEITHER = "neither"


ORDERS = tuple(Order)
ADJACENT_DEPTHS, ADJACENT_LINES, STRIDED = range(len(ORDERS))  # the same, as control code numbers them


class Arguments(NamedTuple):
    """What the driver passes to a packer. Only the source reads the first three.

    `pitch` is the target's distance between rows, or between panels.
    """

    source: Value
    line_stride: Value
    depth_stride: Value
    lines: Value
    depth: Value
    target: Value
    pitch: Value


@dataclass(frozen=True)
class Source(ABC):
    """The packer reads `along` a line if `order` is DEPTHS, `across` lines if it is LINES, and either way if NEITHER.

    Both give `lanes` elements from (`line`, `k`) on. With a `count`, only that many are read, and the rest are zero.
    """

    element: Element
    order: Order

    @abstractmethod
    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value: ...

    @abstractmethod
    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value: ...

    @abstractmethod
    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        """Start fetching the cache line that lies `offset` bytes after an element, which may be past the block."""


class Strided(Source):
    """An array with any two strides."""

    def _address(self, block: Arguments, line: Value, k: Value) -> Value:
        line_stride = self.element.size if self.order == Order.LINES else block.line_stride
        depth_stride = self.element.size if self.order == Order.DEPTHS else block.depth_stride
        return block.source + line * line_stride + k * depth_stride

    def _load(self, address: Value, lanes: int, count: Value | None, stride: Value) -> Value:
        if self.order != Order.NEITHER:
            return memory.load(address, self.element, lanes, count)
        if lanes <= (32 if count is None else 16):
            return memory.gather(address, self.element, lanes, stride, count)
        return memory.load(address, self.element, lanes, count, stride)

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        return self._load(self._address(block, line, k), lanes, count, block.depth_stride)

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        return self._load(self._address(block, line, k), lanes, count, block.line_stride)

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        memory.prefetch(self._address(block, line, k) + offset)


class Repeated(Strided):
    """One number, as an array whose two strides are zero."""

    def _load(self, address: Value, lanes: int, count: Value | None, stride: Value) -> Value:
        return memory.load_repeated(address, self.element, lanes, count)


@dataclass(frozen=True)
class ComplexPart(Source):
    """The real (0) or imaginary (1) `part` of a complex source."""

    whole: Source
    part: int

    @classmethod
    def of(cls, whole: Source, part: int) -> "ComplexPart":
        return cls(whole.element, whole.order, whole, part)

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        return self.whole.along(block, line, k, lanes, count).spread(self.part, lanes, 1)

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        return self.whole.across(block, line, k, lanes, count).spread(self.part, lanes, 1)

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        self.whole.prefetch(block, line, k, offset)
