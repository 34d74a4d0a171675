"""The packed layout of a right operand, as a value that the packers and the kernels share.

Columns are cut into panels of `width`, and the depth into blocks. One block of one panel is contiguous:

    sums     `width` 32-bit column sums, if `has_sums`
    steps    for each `group` of depths, for each column, the group's elements

Quantized weights put `width` float32 scales after each `scale_depth` of steps, and their sums are of the scaled
weights, in float32. At 4 bits a byte holds two steps: the low half of each byte comes first.
"""

from dataclasses import dataclass
from typing import TypeVar

from ..dtypes import I8, U8, Element, integer
from ..simd import memory
from ..simd.convert import convert
from ..simd.value import Value

SUM_BYTES = SCALE_BYTES = 4
WHOLE_BLOCK = -1

Count = TypeVar("Count", int, Value)


@dataclass(frozen=True)
class PanelLayout:
    """`scale_depth` is 0 for plain values, or WHOLE_BLOCK for one scale in each block of the depth."""

    element: Element
    group: int
    width: int
    has_sums: bool = False
    nibbles: bool = False
    scale_depth: int = 0

    @property
    def header_bytes(self) -> int:
        return SUM_BYTES * self.width * self.has_sums

    @property
    def column_bytes(self) -> int:
        """Of one column in one step."""
        return self.group * self.element.size

    @property
    def step_depth(self) -> int:
        return self.group * (2 if self.nibbles else 1)

    @property
    def step_bytes(self) -> int:
        return self.width * self.column_bytes

    def steps(self, depth: Count) -> Count:
        """How many cover this depth."""
        return (depth + (self.step_depth - 1)) // self.step_depth

    def data_bytes(self, depth: Count) -> Count:
        """Of one panel's steps over this depth. Their scales, if any, lie at this offset from the first."""
        return self.steps(depth) * self.step_bytes

    def run_bytes(self, depth: Count) -> Count:
        """Of the steps that share one row of scales, with those scales."""
        return self.data_bytes(depth) + SCALE_BYTES * self.width * bool(self.scale_depth)

    def block_bytes(self, depth: int) -> int:
        """Of one panel's block."""
        if self.scale_depth > 0:
            return self.header_bytes + depth // self.scale_depth * self.run_bytes(self.scale_depth)
        return self.header_bytes + self.run_bytes(depth)

    def column_offset(self, column: Value, panel_stride: Value, size: int) -> Value:
        """From the first panel to a column, within a part of its panel that has `size` bytes for each column."""
        return column // self.width * panel_stride + column % self.width * size

    def load_step(self, address: Value, lanes: int, group: int) -> list[Value]:
        """One step of `lanes` columns, as vectors for a multiply-add that takes `group` depths at a time.

        Four-bit values come in the upper halves of bytes, so 16 times too large; their scales make up for it.
        """
        loaded = memory.load(address, self.element, lanes * self.group)
        halves = [loaded]
        if self.nibbles:
            words = loaded.view(integer(self.column_bytes))
            halves = [(half.view(U8) & 0xF0).view(I8) for half in (words << 4, words)]
        return [part for half in halves for part in _regrouped(half, self.group, group)]


def _regrouped(vector: Value, group: int, smaller: int) -> list[Value]:
    """Split each lane's group by shifts, which cost less than shuffles."""
    if smaller == group:
        return [vector]
    element = vector.element
    words, part = (
        vector.view(integer(group * element.size, signed=False)),
        integer(smaller * element.size, signed=False),
    )
    return [convert(words >> at * element.bits, part).view(element) for at in range(0, group, smaller)]
