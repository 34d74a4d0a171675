"""Block sizes, from the caches.

A block of the right operand stays in L2 while rows of the left pass through L1, a tile's height at a time. Partial
sums wait in scratch memory between blocks of the depth.
"""

from math import lcm
from typing import NamedTuple

from ....hwinfo import CoreCaches, CpuCacheParams
from ...runtime.primitives import round_up
from ..microkernels.contract import ROW_HEADER
from ..microkernels.epilogue import Step
from ..microkernels.inner import CHAINS
from .facts import SYMMETRIC
from .strategy import FEW_ROWS, FITS_L2, Form, Strategy, packed_depth_limit

# The arena's parts, in bytes.
RIGHT_SPACE, LEFT_SPACE, PARTIAL_SPACE = 3 << 20, 8 << 20, 10 << 20
LEFT_START, PARTIAL_START = RIGHT_SPACE + 5 * ROW_HEADER, RIGHT_SPACE + LEFT_SPACE + 6144  # in unlike cache sets

_DEPTH_BLOCK_BYTES = 2048  # of one left row. Not taken from the caches, since the depth's blocks decide the rounding
_STREAMED_DEPTH = 32  # rows of an unpacked right operand that are read side by side
_INNER_STEPS = 256
_MOST_COLUMNS = 4096
_MAX_SLICES = 64
_SLICES_SPACE = 4 << 20


class Prefetching(NamedTuple):
    """Whether kernels fetch the next rows, the next block of the right operand, and the stack's next matrices."""

    left: bool
    right: bool
    stack: bool


class Blocking(NamedTuple):
    """Upper limits. The left operand is packed `chunk_rows` at a time, and kept for later columns if `may_keep_left`.

    With several `slices`, parts of the depth are summed apart and then added. That gives threads work when the
    result is small, and keeps long sums accurate.
    """

    depth: int
    columns: int
    rows: int
    chunk_rows: int
    may_keep_left: bool
    slices: int
    prefetching: Prefetching


def streams_right(strategy: Strategy) -> bool:
    """Whether a large row-major right operand is read in place, a few rows at a time."""
    right = strategy.right
    is_in_place = strategy.form == Form.OUTER and not (strategy.packs_right or strategy.recipe.layout)
    return is_in_place and not right.is_narrow and right.bytes(strategy.facts.depth) > FITS_L2


def _depth(strategy: Strategy) -> int:
    limit = strategy.sums.options[strategy.arithmetic]
    if strategy.recipe.layout:
        return max(packed_depth_limit(strategy.recipe.layout.element), strategy.recipe.layout.scale_depth)
    if strategy.form == Form.INNER:
        sums = strategy.left.lines * strategy.right.lines
        steps = _INNER_STEPS * max(1, CHAINS // sums) if min(strategy.left.lines, strategy.right.lines) == 1 else 96
        return min(limit, steps * strategy.lanes * strategy.arithmetic.group)
    rows = strategy.left.lines
    if streams_right(strategy):  # more rows have more partial sums to move for each block
        deeper = 1 if rows <= 6 else 2 if rows <= 2 * FEW_ROWS else 4
        is_crowded = strategy.right.depth_step == Step.ALIASING and 6 < rows <= FEW_ROWS
        return min(limit, _STREAMED_DEPTH // 2 if is_crowded else _STREAMED_DEPTH * deeper)
    if rows <= 2 and not (strategy.packs_right or strategy.recipe.exact):  # as accurate as a BLAS's vector routine
        return min(limit, 4 * _STREAMED_DEPTH * strategy.chains)
    if strategy.left.depth_step != Step.UNIT and not strategy.packs_left and rows > 32:
        return min(limit, 4 * _STREAMED_DEPTH)
    return min(limit, max(_DEPTH_BLOCK_BYTES // strategy.arithmetic.left.size, 384))


def _slices(strategy: Strategy, depth: int) -> int:
    facts = strategy.facts
    if strategy.recipe.layout or (facts.matrices > 1 and facts.depth < 1 << 16):
        return 1
    padded = max(facts.rows * (facts.columns + 16), facts.columns * (facts.rows + 16))
    size = (padded if facts.rows * facts.columns < 4096 else strategy.left.lines * (strategy.right.lines + 16)) * 8
    least_depth = max(depth, 4 * min(facts.rows, facts.columns), 128)
    slices = min(_MAX_SLICES, _SLICES_SPACE // size, facts.depth // least_depth)
    is_thin = facts.depth >= 4 * max(facts.rows, facts.columns)
    return slices if slices >= 2 and (is_thin or streams_right(strategy)) else 1


def most_split_off(strategy: Strategy) -> int:
    """How many columns past the last whole vector are better done as a product of their own."""
    facts, recipe = strategy.facts, strategy.recipe
    if strategy.form != Form.OUTER or strategy.swapped or recipe.exact or recipe.layout or recipe.variant:
        return 0
    is_cheap = strategy.left.depth_step == Step.UNIT and strategy.left.bytes(facts.depth) <= FITS_L2
    is_plain = facts.matrices == 1 and not facts.layouts & SYMMETRIC and not strategy.packs_left
    pays = min(facts.rows, facts.depth) >= 64 and facts.rows * facts.depth > 5000 and 32 < facts.columns <= 320
    return strategy.lanes // 4 if is_cheap and is_plain and pays else 0


def _multiple(count: int, unit: int) -> int:
    return max(unit, count // unit * unit)


def prefetching_for(strategy: Strategy, last_level: int) -> Prefetching:
    """Only what comes from main memory gains. From the last-level cache, prefetching costs more than it hides."""
    facts, layout, left, (height, width) = strategy.facts, strategy.recipe.layout, strategy.left, strategy.tile
    is_outer, limit = strategy.form == Form.OUTER, _depth(strategy)
    right_bytes = strategy.right.bytes(facts.depth)
    if layout:
        right_bytes = layout.block_bytes(facts.depth) * strategy.right.lines // layout.width
    has_stripes = left.lines > height
    fetches_right = is_outer and not strategy.packs_right and 1 < left.lines <= 8 * FEW_ROWS
    fetches_right &= right_bytes > last_level // (2 if layout else 4) and (has_stripes or bool(layout))
    fetches_left = is_outer and not strategy.packs_left and left.depth_step == Step.UNIT
    fetches_left &= left.bytes(facts.depth) > last_level // 3 and strategy.right.lines >= 4 * width
    fetches_left &= min(limit, facts.depth) * left.element.size >= 1024
    inputs = left.bytes(facts.depth) + right_bytes
    fetches_stack = 600 < inputs < 1 << 17 and inputs * facts.matrices > last_level * 3 // 4
    fetches_stack &= facts.depth <= limit and inputs * height < 16384 * left.lines
    fetches_stack &= not (strategy.packs_left or strategy.packs_right or layout)
    return Prefetching(fetches_left, fetches_right, fetches_stack)


def _columns(strategy: Strategy, caches: CoreCaches, column_bytes: int, is_one_run: bool) -> int:
    rows, (height, width) = strategy.left.lines, strategy.tile
    in_l2 = caches.l2_share * 9 // 16 // column_bytes
    if streams_right(strategy):
        return _MOST_COLUMNS if rows <= height else min(1024, in_l2 // 2)
    if is_one_run:  # one panel at a time makes packed weights a single run of memory
        return width
    if strategy.packs_right and rows <= 2 * height and strategy.right.depth_step == Step.UNIT:
        return caches.l1_size * 3 // 5 // column_bytes  # used too few times to be worth a trip to L2
    return in_l2


def _chunk_rows(strategy: Strategy, caches: CoreCaches, row_bytes: int) -> int:
    height = strategy.tile[0]
    if strategy.packs_left and strategy.left.depth_step == Step.UNIT:
        return _multiple(caches.l1_size // 3 // row_bytes, height)
    # A transposing packer writes squares of up to 16 rows.
    return _multiple(min(caches.l2_share // 8 // row_bytes, 1024), lcm(height, 16) if strategy.packs_left else height)


def blocking_for(strategy: Strategy, caches: CoreCaches, sizes: CpuCacheParams, columns: int = 0) -> Blocking:
    """`columns` overrides the width of a block, within what the arena holds."""
    arithmetic, layout, (height, width) = strategy.arithmetic, strategy.recipe.layout, strategy.tile
    limit, prefetching = _depth(strategy), prefetching_for(strategy, sizes.last_level_cache_size)
    depth, blocks = max(1, min(limit, strategy.facts.depth)), max(1, -(-strategy.facts.depth // limit))
    slices = _slices(strategy, limit)

    column_bytes = round_up(depth * (layout.element if layout else arithmetic.right).size, 64)
    column_bytes += 3 * ROW_HEADER if strategy.form == Form.INNER else 16
    columns = columns or _columns(strategy, caches, column_bytes, bool(layout) and prefetching.right)
    columns = _multiple(min(columns, _MOST_COLUMNS, RIGHT_SPACE // column_bytes - width - 16), width)

    partial_pitch = (min(columns, strategy.right.lines) + 128) * strategy.sums.total.size
    rows = PARTIAL_SPACE // partial_pitch if blocks > 1 else 1 << 40
    row_bytes = depth * arithmetic.left.size + 4 * ROW_HEADER
    kept_rows = (LEFT_SPACE - 16 * row_bytes) // (row_bytes * blocks)
    may_keep_left = strategy.packs_left and slices == 1 and kept_rows >= min(strategy.left.lines, 256) + 2 * height
    may_keep_left &= strategy.right.lines > max(width, min(columns, strategy.left.lines))
    rows = _multiple((min(rows, kept_rows) if may_keep_left else rows) - height, height)
    return Blocking(limit, columns, rows, _chunk_rows(strategy, caches, row_bytes), may_keep_left, slices, prefetching)
