"""How queries and masks reach GEMM's packer. A strip's rows belong to several heads, so they come from a table."""

import math
from dataclasses import dataclass

from ..dtypes import BOOL, F64, Element
from ..matmul.packing.source import Arguments, Source
from ..simd import memory
from ..simd.convert import convert
from ..simd.value import Value
from .checks import DEFAULT_SCALE
from .strip import listed


def scale_from(bits: Value, depth: Value, element: Element) -> Value:
    """From `scale_bits`."""
    with bits.code.builder.goto_entry_block():
        default = 1 / convert(depth.at_least(1), F64).apply("sqrt")
        return convert(bits.equals(DEFAULT_SCALE).select(default, bits.view(F64)), element)


@dataclass(frozen=True)
class ListedRows(Source):
    """The packer's `source` is the `RowTable` of the rows' addresses. Its order is DEPTHS, even if it `is_strided`."""

    working: Element
    is_strided: bool

    def _load(self, block: Arguments, line: Value, offset: Value, lanes: int, count: Value | None) -> Value:
        row = line.code.address(listed(block.source, line))
        return memory.load(row + offset, self.element, lanes, count, block.depth_stride if self.is_strided else None)

    def _offset(self, block: Arguments, k: Value) -> Value:
        return k * (block.depth_stride if self.is_strided else self.element.size)

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        return self._load(block, line, self._offset(block, k), lanes, count)

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        raise NotImplementedError("listed rows are read along their length")

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        """A strip is too short to gain."""


class ScaledQueries(ListedRows):
    """`line_stride` carries the scale's bits."""

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        scale = scale_from(block.line_stride, block.depth, self.working)
        return convert(super().along(block, line, k, lanes, count), self.working) * scale


class AdditiveMask(ListedRows):
    """Booleans become 0 and -inf. `line_stride` carries the offset of the block's first key."""

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        loaded = self._load(block, line, block.line_stride + self._offset(block, k), lanes, count)
        if self.element != BOOL:
            return loaded
        return loaded.differs(0).select(line.code.constant(self.working, 0, lanes), -math.inf)
