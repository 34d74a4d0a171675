"""The outer form for an instruction that covers two rows, where a row of tiles is long."""

from dataclasses import dataclass
from typing import Any

from ...dtypes import I64
from ...simd import memory
from ...simd.value import Value
from ...tiles.panels import PanelLayout
from ..epilogue.access import TilePosition
from .outer import LeftGroups, OuterKernel

_WORD = 8  # bytes of one row in one step


@dataclass(frozen=True)
class PairedKernel(OuterKernel):
    """Joining two rows in a register takes a multiplier's turn. So a row's first tile joins them once, on the stack.

    The copy has, for each step, each row's group of depths. It takes at most MR x KC elements.
    """

    right: PanelLayout

    def _left_groups(self, block: Any, site: TilePosition, left: Value) -> LeftGroups:
        code, group, rows = left.code, self.arithmetic.group, site.row_addresses(left)
        rows += rows[-1:] * (len(rows) % 2)
        pitch = len(rows) * _WORD
        with code.builder.goto_entry_block():
            steps = code.index(self.right.steps(self.depth(block)))
            size = steps * pitch
        copy = code.stack(size)
        with code.when(site.column.equals(block.column_begin)):
            whole = steps & -2
            for begin, end, count in ((0, whole, 2), (whole, steps, 1)):
                with code.loop(begin, end, count) as step:
                    words = [memory.load(row + step * _WORD, I64, count) for row in rows]
                    for first in range(0, len(rows), 2):
                        for at in range(count):
                            pair = words[first].shuffle([at, count + at], words[first + 1])
                            memory.store(copy + (step + at) * pitch + first * _WORD, pair)
        return lambda step, _: lambda row: memory.load(copy + step * pitch + row * _WORD, self.left, 2 * group)
