"""Block sizes, from the caches.

A block of the right operand stays in L2 while rows of the left pass through L1, a tile's height at a time. Partial
sums wait in scratch memory between blocks of the depth.
"""

from math import lcm
from typing import NamedTuple

from ....hwinfo import CoreCaches, CpuCacheParams
from ...jit.primitives import round_up
from ..epilogue.steps import Step
from ..forms.contract import ROW_HEADER
from ..forms.dot import CHAINS
from .algorithm import FEW_ROWS, FITS_L2, Algorithm, Form, packed_depth_limit
from .problem_key import SYMMETRIC

# The arena's parts, in bytes.
RIGHT_SPACE, LEFT_SPACE, PARTIAL_SPACE = 3 << 20, 8 << 20, 10 << 20
LEFT_START, PARTIAL_START = RIGHT_SPACE + 5 * ROW_HEADER, RIGHT_SPACE + LEFT_SPACE + 6144  # in unlike cache sets

_DEPTH_BLOCK_BYTES = 2048  # of one left row. Not taken from the caches, since the depth's blocks decide the rounding
_STREAMED_DEPTH = 32  # rows of an unpacked right operand that are read side by side
_DOT_STEPS = 256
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


def streams_right(algorithm: Algorithm) -> bool:
    """Whether a large row-major right operand is read in place, a few rows at a time."""
    right = algorithm.right
    is_in_place = algorithm.form == Form.OUTER and not (algorithm.packs_right or algorithm.config.layout)
    return is_in_place and not right.is_narrow and right.bytes(algorithm.problem.depth) > FITS_L2


def _depth(algorithm: Algorithm) -> int:
    limit = algorithm.sums.options[algorithm.arithmetic]
    if algorithm.config.layout:
        return max(packed_depth_limit(algorithm.config.layout.element), algorithm.config.layout.scale_depth)
    if algorithm.form == Form.DOT:
        sums = algorithm.left.lines * algorithm.right.lines
        steps = _DOT_STEPS * max(1, CHAINS // sums) if min(algorithm.left.lines, algorithm.right.lines) == 1 else 96
        return min(limit, steps * algorithm.lanes * algorithm.arithmetic.group)
    rows = algorithm.left.lines
    if streams_right(algorithm):  # more rows have more partial sums to move for each block
        deeper = 1 if rows <= 6 else 2 if rows <= 2 * FEW_ROWS else 4
        is_crowded = algorithm.right.depth_step == Step.ALIASING and 6 < rows <= FEW_ROWS
        return min(limit, _STREAMED_DEPTH // 2 if is_crowded else _STREAMED_DEPTH * deeper)
    if rows <= 2 and not (algorithm.packs_right or algorithm.config.exact):  # as accurate as a BLAS's vector routine
        return min(limit, 4 * _STREAMED_DEPTH * algorithm.chains)
    if algorithm.left.depth_step != Step.UNIT and not algorithm.packs_left and rows > 32:
        return min(limit, 4 * _STREAMED_DEPTH)
    return min(limit, max(_DEPTH_BLOCK_BYTES // algorithm.arithmetic.left.size, 384))


def _slices(algorithm: Algorithm, depth: int) -> int:
    problem = algorithm.problem
    if algorithm.config.layout or (problem.matrices > 1 and problem.depth < 1 << 16):
        return 1
    padded = max(problem.rows * (problem.columns + 16), problem.columns * (problem.rows + 16))
    size = (
        padded if problem.rows * problem.columns < 4096 else algorithm.left.lines * (algorithm.right.lines + 16)
    ) * 8
    least_depth = max(depth, 4 * min(problem.rows, problem.columns), 128)
    slices = min(_MAX_SLICES, _SLICES_SPACE // size, problem.depth // least_depth)
    is_thin = problem.depth >= 4 * max(problem.rows, problem.columns)
    return slices if slices >= 2 and (is_thin or streams_right(algorithm)) else 1


def most_split_off(algorithm: Algorithm) -> int:
    """How many columns past the last whole vector are better done as a product of their own."""
    problem, config = algorithm.problem, algorithm.config
    if algorithm.form != Form.OUTER or algorithm.swapped or config.exact or config.layout or config.variant:
        return 0
    is_cheap = algorithm.left.depth_step == Step.UNIT and algorithm.left.bytes(problem.depth) <= FITS_L2
    is_plain = problem.matrices == 1 and not problem.layouts & SYMMETRIC and not algorithm.packs_left
    pays = (
        min(problem.rows, problem.depth) >= 64 and problem.rows * problem.depth > 5000 and 32 < problem.columns <= 320
    )
    return algorithm.lanes // 4 if is_cheap and is_plain and pays else 0


def _multiple(count: int, unit: int) -> int:
    return max(unit, count // unit * unit)


def prefetching_for(algorithm: Algorithm, last_level: int) -> Prefetching:
    """Only what comes from main memory gains. From the last-level cache, prefetching costs more than it hides."""
    problem, layout, left, (height, width) = algorithm.problem, algorithm.config.layout, algorithm.left, algorithm.tile
    is_outer, limit = algorithm.form == Form.OUTER, _depth(algorithm)
    right_bytes = algorithm.right.bytes(problem.depth)
    if layout:
        right_bytes = layout.block_bytes(problem.depth) * algorithm.right.lines // layout.width
    has_stripes = left.lines > height
    fetches_right = is_outer and not algorithm.packs_right and 1 < left.lines <= 8 * FEW_ROWS
    fetches_right &= right_bytes > last_level // (2 if layout else 4) and (has_stripes or bool(layout))
    fetches_left = is_outer and not algorithm.packs_left and left.depth_step == Step.UNIT
    fetches_left &= left.bytes(problem.depth) > last_level // 3 and algorithm.right.lines >= 4 * width
    fetches_left &= min(limit, problem.depth) * left.element.size >= 1024
    inputs = left.bytes(problem.depth) + right_bytes
    fetches_stack = 600 < inputs < 1 << 17 and inputs * problem.matrices > last_level * 3 // 4
    fetches_stack &= problem.depth <= limit and inputs * height < 16384 * left.lines
    fetches_stack &= not (algorithm.packs_left or algorithm.packs_right or layout)
    return Prefetching(fetches_left, fetches_right, fetches_stack)


def _columns(algorithm: Algorithm, caches: CoreCaches, column_bytes: int, is_one_run: bool) -> int:
    rows, (height, width) = algorithm.left.lines, algorithm.tile
    in_l2 = caches.l2_share * 9 // 16 // column_bytes
    if streams_right(algorithm):
        return _MOST_COLUMNS if rows <= height else min(1024, in_l2 // 2)
    if is_one_run:  # one panel at a time makes packed weights a single run of memory
        return width
    if algorithm.packs_right and rows <= 2 * height and algorithm.right.depth_step == Step.UNIT:
        return caches.l1_size * 3 // 5 // column_bytes  # used too few times to be worth a trip to L2
    return in_l2


def _chunk_rows(algorithm: Algorithm, caches: CoreCaches, row_bytes: int) -> int:
    height = algorithm.tile[0]
    if algorithm.packs_left and algorithm.left.depth_step == Step.UNIT:
        return _multiple(caches.l1_size // 3 // row_bytes, height)
    # A transposing packer writes squares of up to 16 rows.
    return _multiple(min(caches.l2_share // 8 // row_bytes, 1024), lcm(height, 16) if algorithm.packs_left else height)


def blocking_for(algorithm: Algorithm, caches: CoreCaches, sizes: CpuCacheParams, columns: int = 0) -> Blocking:
    """`columns` overrides the width of a block, within what the arena holds."""
    arithmetic, layout, (height, width) = algorithm.arithmetic, algorithm.config.layout, algorithm.tile
    limit, prefetching = _depth(algorithm), prefetching_for(algorithm, sizes.last_level_cache_size)
    depth, blocks = max(1, min(limit, algorithm.problem.depth)), max(1, -(-algorithm.problem.depth // limit))
    slices = _slices(algorithm, limit)

    column_bytes = round_up(depth * (layout.element if layout else arithmetic.right).size, 64)
    column_bytes += 3 * ROW_HEADER if algorithm.form == Form.DOT else 16
    columns = columns or _columns(algorithm, caches, column_bytes, bool(layout) and prefetching.right)
    columns = _multiple(min(columns, _MOST_COLUMNS, RIGHT_SPACE // column_bytes - width - 16), width)

    partial_pitch = (min(columns, algorithm.right.lines) + 128) * algorithm.sums.total.size
    rows = PARTIAL_SPACE // partial_pitch if blocks > 1 else 1 << 40
    row_bytes = depth * arithmetic.left.size + 4 * ROW_HEADER
    kept_rows = (LEFT_SPACE - 16 * row_bytes) // (row_bytes * blocks)
    may_keep_left = algorithm.packs_left and slices == 1 and kept_rows >= min(algorithm.left.lines, 256) + 2 * height
    may_keep_left &= algorithm.right.lines > max(width, min(columns, algorithm.left.lines))
    rows = _multiple((min(rows, kept_rows) if may_keep_left else rows) - height, height)
    return Blocking(limit, columns, rows, _chunk_rows(algorithm, caches, row_bytes), may_keep_left, slices, prefetching)
