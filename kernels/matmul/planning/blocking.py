"""Block sizes, from the caches.

A block of the right operand stays in L2 while rows of the left pass through L1, a tile's height at a time. Partial
sums wait in scratch memory between blocks of the depth.
"""

from typing import NamedTuple

from ....hwinfo import CoreCaches
from ...runtime.call import OUT, SLOTS
from ..microkernels.contract import ROW_HEADER
from ..microkernels.epilogue import Step
from .facts import SYMMETRIC
from .strategy import Form, Strategy, packed_depth_limit

# The arena's parts, in bytes.
RIGHT_SPACE, LEFT_SPACE, PARTIAL_SPACE = 3 << 20, 8 << 20, 10 << 20

_DEPTH_BLOCK_BYTES = 2048  # of one left row. Not taken from the caches, since the depth's blocks decide the rounding
_STREAMED_DEPTH = 32  # rows of an unpacked right operand that are read side by side
_INNER_STEPS = 256
_MAX_SLICES = 64
_SLICES_SPACE = 4 << 20


class Blocking(NamedTuple):
    """Upper limits. The left operand is packed `chunk_rows` at a time, and kept for later columns if `keeps_left`.

    With several `slices`, parts of the depth are summed apart and then added. That gives threads work when the
    result is small, and keeps long sums accurate.
    """

    depth: int
    columns: int
    rows: int
    chunk_rows: int
    keeps_left: bool
    slices: int
    upper_only: bool


def streams_right(strategy: Strategy) -> bool:
    """Whether a large row-major right operand is read in place, a few rows at a time."""
    right = strategy.right
    is_in_place = strategy.form == Form.OUTER and not (strategy.packs_right or strategy.recipe.layout)
    is_wide = right.lines * right.element.size > 512
    return is_in_place and is_wide and right.lines * strategy.facts.depth * right.element.size > 64 << 10


def _depth(strategy: Strategy) -> int:
    limit = strategy.sums.options[strategy.arithmetic]
    if strategy.recipe.layout:
        return max(packed_depth_limit(strategy.recipe.layout.element), strategy.recipe.layout.scale_depth)
    if strategy.form == Form.INNER:
        is_thin = min(strategy.left.lines, strategy.right.lines) == 1
        return min(limit, (_INNER_STEPS if is_thin else _INNER_STEPS // 4) * strategy.lanes * strategy.arithmetic.group)
    if streams_right(strategy):
        return min(limit, _STREAMED_DEPTH)
    if strategy.left.depth_step != Step.UNIT and not strategy.packs_left and strategy.left.lines > 64:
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


def _multiple(count: int, unit: int) -> int:
    return max(unit, count // unit * unit)


def blocking_for(strategy: Strategy, caches: CoreCaches, columns: int = 0) -> Blocking:
    """`columns` overrides the width of a block, within what the arena holds."""
    facts, arithmetic, (height, width) = strategy.facts, strategy.arithmetic, strategy.tile
    layout, request = strategy.recipe.layout, strategy.recipe.request
    limit = _depth(strategy)
    depth = max(1, min(limit, facts.depth))
    right_size = layout.element.size if layout else arithmetic.right.size
    column_bytes = depth * right_size + (ROW_HEADER * 2 if strategy.form == Form.INNER else 16)
    if not columns:
        columns = caches.l2_share // 2 // column_bytes
        if streams_right(strategy):  # the sums of all rows stay in L1
            columns = max(512, caches.l1_size // 2 // (strategy.left.lines * strategy.sums.total.size))
    columns = _multiple(min(columns, 4096, RIGHT_SPACE // column_bytes - width), width)

    row_bytes = depth * arithmetic.left.size + 3 * ROW_HEADER
    blocks = -(-facts.depth // limit)
    rows = 1 << 40
    if blocks > 1:
        rows = PARTIAL_SPACE // ((min(columns, strategy.right.lines) + 128) * strategy.sums.total.size)
    slices = _slices(strategy, limit)
    kept_rows = LEFT_SPACE // (row_bytes * max(blocks, 1))
    keeps_left = strategy.packs_left and slices == 1 and strategy.right.lines > columns
    keeps_left &= kept_rows >= min(strategy.left.lines, 256) + 2 * height
    if keeps_left:
        rows = min(rows, kept_rows)
    chunk_rows = min(caches.l2_share // 8 // row_bytes, 1024)
    if strategy.packs_left and strategy.left.depth_step == Step.UNIT:
        chunk_rows = caches.l1_size // 3 // row_bytes
    unit = (
        height * 16 // (height & -height) if strategy.packs_left and strategy.left.depth_step != Step.UNIT else height
    )

    is_plain = not any(request.has(slot) for slot in range(OUT + 1, SLOTS)) and strategy.form == Form.OUTER
    is_large = facts.rows >= 2 * width and facts.depth >= 32 and facts.steps(OUT)[strategy.swapped] == Step.UNIT
    upper_only = bool(facts.layouts & SYMMETRIC) and is_plain and is_large and not layout
    rows = _multiple(rows - height, height)
    return Blocking(limit, columns, rows, _multiple(chunk_rows, unit), keeps_left, slices, upper_only)
