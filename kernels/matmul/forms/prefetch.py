"""Fetches the next block of an operand into L2 at an even pace, while the kernel works on the present one.

The hardware's prefetcher only follows runs that are already being read, and a burst of prefetches stalls the core.
A prefetch of an unmapped page is safe but walks the page tables every time, so none goes far past an operand's end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...jit.primitives import power_of_two
from ...jit.records import CACHE_LINE
from ...runtime.call import OUT
from ...simd import memory
from ...simd.code import Index
from ...simd.value import Value
from ..epilogue.access import TilePosition
from ..slots import LEFT, RIGHT

_STACK_LEAD, _LARGEST_PREFETCHED_MATRIX = 8192, 1 << 16  # bytes
_PANEL_LEAD = 6144  # a little more than the bytes that one core reads in main memory's latency
_LINES_LEAD = 8192  # the same, for several lines together
_FRACTION = 16  # bits of a pace, which may be less than one


@dataclass(frozen=True)
class Prefetch:
    """The right operand's next block is shared out among the first `right_rows` rows, so a short tile fetches less.

    With `panels`, each row of tiles reads packed weights from end to end, and fetches at a fixed distance ahead.
    The other flags are for operands that are read in place: see `next_tile` and `next_depths`.
    """

    left: bool = False
    right_rows: int = 0
    panels: bool = False
    right_tile: bool = False
    left_depths: bool = False
    right_depths: bool = False

    def along_panels(self, place: Value, size: int) -> None:
        """For the `size` bytes of a panel that are read at `place`. The lead runs on into the next panel or matrix."""
        for line in range(0, size if self.panels else 0, CACHE_LINE):
            memory.prefetch(place + (_PANEL_LEAD + line))

    def in_place(
        self, block: Any, site: TilePosition, left: Value, right: Value, size: int
    ) -> list[Callable[[Value], None]]:
        """What each step fetches, where the right operand's elements have this size."""
        fetches = [next_tile(block, site, right, size)] if self.right_tile else []
        if self.left_depths:
            fetches.append(next_depths(block, left, 1, block.left_step))
        if self.right_depths:
            fetches.append(next_depths(block, right, site.vectors * site.lanes * size, block.right_stride))
        return fetches

    def next_rows(
        self, block: Any, site: TilePosition, left: Value, steps: Index, step_bytes: int
    ) -> Callable[..., None]:
        """The tiles of one row fetch the left operand's rows for the next, taking eight rows in turn."""
        if not self.left:
            return lambda *_: None
        width = site.vectors * site.lanes
        pace = left.code.index(step_bytes << _FRACTION) // (
            (block.column_end - block.column_begin + width - 1) // width
        )
        passed = (site.column - block.column_begin) // width * steps
        stride = block.left_stride
        below = left + stride * (site.row + (site.rows + 8) <= block.call.extents[1]).select(
            site.row.like(site.rows), -8
        )

        def fetch(step: Value) -> None:
            memory.prefetch(below + (step & 7) * stride + ((passed + step) * pace >> _FRACTION), level=2)

        return fetch

    def next_block(
        self, block: Any, site: TilePosition, start: Value, width: int, steps: Index, stride: Index
    ) -> Callable[[Value], None]:
        """The tiles of one column fetch the `steps` runs of `width` bytes that follow their own."""
        if not self.right_rows:
            return lambda _: None
        lines = power_of_two(-(-width // CACHE_LINE))
        each_step = -(-lines * site.rows // self.right_rows)
        pace = -(-(lines << _FRACTION) // (self.right_rows * each_step))
        passed = site.row * steps * each_step
        following, last = start + stride * steps, block.depth_ahead - 1

        def fetch(step: Value) -> None:
            for turn in range(each_step):
                line = (passed + (step * each_step + turn) * site.rows) * pace >> _FRACTION
                memory.prefetch(following + (line // lines).at_most(last) * stride + line % lines * CACHE_LINE, level=2)

        return fetch

    def next_runs(
        self, block: Any, site: TilePosition, start: Value, runs: Value, depth: int, size: int
    ) -> Callable[[Value], None]:
        """The same for a block of quantized weights, which is `runs` of this `depth` and `size`: once in each run."""
        if not self.right_rows:
            return lambda _: None
        code, row_share = start.code, start.code.index(size) // block.call.extents[1] + 1
        passed, share = site.row * row_share * runs, site.rows * row_share
        following, last = start + runs * size, block.depth_ahead // depth * size

        def fetch(run: Value) -> None:
            first = following + (passed + run * share).at_most(last)
            with code.loop(0, share, CACHE_LINE) as offset:
                memory.prefetch(first + offset, level=2)

        return fetch


NO_PREFETCH = Prefetch()


def next_tile(block: Any, site: TilePosition, start: Value, size: int) -> Callable[[Value], None]:
    """For a right operand that one row of tiles reads in place: each step fetches its row's part of the next tile.

    After a block's last tile comes the next block's first.
    """
    width, stride = site.vectors * site.lanes, block.right_stride
    next_block = block.depth_ahead.at_most(block.depth) * stride - (site.column - block.column_begin) * size
    following = start + (site.column + 2 * width > block.column_end).select(next_block, width * size)

    def fetch(step: Value) -> None:
        for offset in range(0, width * size, CACHE_LINE):
            memory.prefetch(following + step * stride + offset)

    return fetch


def next_depths(block: Any, start: Value, size: int, stride: Value) -> Callable[[Value], None]:
    """For a narrow operand with a long depth: each step fetches its `size` bytes of the next block."""
    following = start + block.depth_ahead.at_most(block.depth) * stride

    def fetch(step: Value) -> None:
        for offset in range(0, size, CACHE_LINE):
            memory.prefetch(following + step * stride + offset, level=2)

    return fetch


def along_lines(lines: list[Value], length: Value, stride: Value, is_last: Value) -> Callable[[Value], None]:
    """For the dot form, which reads `length` bytes of each line: fetches a little ahead, and on into the next tile."""
    lead, leap = (
        length.at_most(_LINES_LEAD // len(lines) & -CACHE_LINE),
        is_last.select(length.like(0), stride * len(lines) - length),
    )

    def fetch(offset: Value) -> None:
        ahead = offset + lead
        ahead += (ahead >= length).select(leap, 0)
        for line in lines:
            memory.prefetch(line + ahead)

    return fetch


def next_matrices(block: Any, matrix: Value, row: Value, rows: int) -> None:
    """In a stack that comes from main memory, each row of tiles fetches its share of the operands that follow."""
    code, height = row.code, block.call.extents[1]
    for slot in (LEFT, RIGHT, OUT):
        start, gap = block.bases[slot], block.call.operands[slot].steps[2]
        with code.builder.goto_entry_block():
            size = gap.at_least(0).at_most(_LARGEST_PREFETCHED_MATRIX)
            share, ahead = size // height + 1, code.index(_STACK_LEAD) // (size + 1) + 1
            if slot != OUT:  # a factor that is packed has been read to the end of the run
                is_copy = block.left.differs(start) & block.right.differs(start)
                ahead = is_copy.select(ahead.at_least(block.matrices), ahead)
            lead = gap * ahead
        with code.loop(row * share, (row + rows) * share, CACHE_LINE) as offset:
            memory.prefetch(code.address(start) + matrix * gap + lead + offset)
