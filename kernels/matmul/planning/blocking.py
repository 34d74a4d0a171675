"""Cache blocking, in BLIS's names: a block is MC rows by NC columns of the result, over KC of the depth.

A KC x NC block of the right operand stays in L2 while rows of the left pass through L1, MR at a time. Partial sums wait
in scratch memory between blocks of the depth.
"""

from math import isqrt, lcm
from typing import NamedTuple

from ....hwinfo import CoreCaches, CpuCacheParams
from ...jit.primitives import round_up
from ..epilogue.access import Stride
from ..forms.contract import ROW_HEADER
from ..packing.source import Order
from ..scatter.tables import LONGEST_CROSSED, MOST_DEPTH
from .algorithm import Algorithm, Prefetching
from .stack_key import StackKey

# The arena's parts, in bytes.
RIGHT_SPACE, LEFT_SPACE, PARTIAL_SPACE = 3 << 20, 8 << 20, 10 << 20
LEFT_START, PARTIAL_START = RIGHT_SPACE + 5 * ROW_HEADER, RIGHT_SPACE + LEFT_SPACE + 6144  # in unlike cache sets

_LENT_SPACE = 4 << 20  # of the left part to the right, for a kernel that walks down
_MAX_NC = 4096
_MAX_SPLIT_K = 64
_SPLIT_K_SPACE = 4 << 20
_LONG_ROW, _SHALLOW = 4096, 512  # bytes, and steps


class Blocking(NamedTuple):
    """Upper limits. The left operand is packed `chunk_rows` at a time, and kept for later columns if `may_keep_left`.

    With `split_k` above 1, that many parts of the depth are summed apart and then added. That gives threads work when
    the result is small, and keeps long sums accurate.
    """

    kc: int
    nc: int
    mc: int
    chunk_rows: int
    may_keep_left: bool
    split_k: int
    prefetching: Prefetching
    nc_reason: str
    left_start: int = LEFT_START


class SumOrder(NamedTuple):
    """With the form and the arithmetic, this is all that decides how float sums are rounded."""

    kc: int
    split_k: int
    chains: int
    most_split_off: int

    @classmethod
    def of(cls, algorithm: Algorithm) -> "SumOrder":
        kc = min(algorithm.depth_limit, MOST_DEPTH) if algorithm.config.scatter else algorithm.depth_limit
        return cls(kc, _split_k(algorithm, kc), algorithm.chains, algorithm.most_split_off)


def _split_k(algorithm: Algorithm, kc: int) -> int:
    problem = algorithm.problem
    if algorithm.config.layout or problem.is_coarse or (problem.matrices > 1 and problem.depth < 1 << 16):
        return 1
    if algorithm.left.lines == 1 and algorithm.right.bytes(1) >= _LONG_ROW and problem.depth <= _SHALLOW:
        return 1  # threads share the columns as well, and need no second job to add the parts
    if problem.rows * problem.columns < 4096:
        padded = max(problem.rows * (problem.columns + 16), problem.columns * (problem.rows + 16))
    else:
        padded = algorithm.left.lines * (algorithm.right.lines + 16)
    least_depth = max(kc, 4 * min(problem.rows, problem.columns), 128)
    part_bytes = padded * max(8, algorithm.sums.total.size)
    parts = min(_MAX_SPLIT_K, _SPLIT_K_SPACE // part_bytes, problem.depth // least_depth)
    is_thin = problem.depth >= 4 * max(problem.rows, problem.columns)
    return parts if parts >= 2 and (is_thin or algorithm.streams_right) else 1


def _multiple(count: int, unit: int) -> int:
    return max(unit, count // unit * unit)


def _prefetches_stack(algorithm: Algorithm, kc: int) -> bool:
    """For small matrices in a stack that comes from main memory."""
    problem, left = algorithm.problem, algorithm.left
    if algorithm.config.layout or problem.depth > kc:
        return False
    inputs = left.bytes(problem.depth) + algorithm.right.bytes(problem.depth)
    # A row of tiles fetches its share in one burst. Short lines need even a long one: the hardware's prefetcher does
    # not follow their masked loads.
    has_short_lines = algorithm.right_order == Order.DEPTHS and problem.depth < 2 * algorithm.lanes
    is_small = inputs < 1 << 17 and (
        has_short_lines or inputs * min(algorithm.tile[0], left.lines) < 16384 * left.lines
    )
    return is_small and StackKey.decode(problem.layouts).is_from_memory


def _nc(algorithm: Algorithm, caches: CoreCaches, column_bytes: int, prefetching: Prefetching) -> tuple[int, str]:
    rows, (mr, nr) = algorithm.left.lines, algorithm.tile
    in_l2 = caches.l2_share * 9 // 16 // column_bytes
    if algorithm.streams_right:
        return _MAX_NC if rows <= mr else min(1024, in_l2 // 2), "streamed from memory a few rows at a time"
    has_depth_blocks = algorithm.problem.depth > algorithm.depth_limit
    if (algorithm.config.layout and prefetching.right) or (algorithm.streams_panels and has_depth_blocks):
        return nr, "one panel, so that the weights are a single run of memory"
    has_few_rows = rows <= 2 * mr or (rows <= 32 and (nr + rows) * column_bytes <= caches.l1_size * 4 // 5)
    if algorithm.packs_right and has_few_rows and algorithm.right.depth_step == Stride.UNIT:
        return caches.l1_size * 3 // 5 // column_bytes, "to stay in L1, since few rows use it"
    return in_l2, "to stay in L2"


def _chunk_rows(algorithm: Algorithm, caches: CoreCaches, row_bytes: int) -> int:
    mr = algorithm.tile[0]
    if algorithm.packs_left and algorithm.left.depth_step == Stride.UNIT:
        return _multiple(caches.l1_size // 3 // row_bytes, mr)
    # A transposing packer writes squares of up to 16 rows.
    return _multiple(min(caches.l2_share // 8 // row_bytes, 1024), lcm(mr, 16) if algorithm.packs_left else mr)


def _walking_down(algorithm: Algorithm, order: SumOrder, caches: CoreCaches) -> Blocking:
    """Here a chunk of packed rows stays in L2, beside two panels of a block that is in the last-level cache.

    Both operands are packed for each block of the result, so that is about square.
    """
    (mr, nr), total = algorithm.tile, algorithm.sums.total.size
    depth = round_up(max(1, min(order.kc, algorithm.problem.depth)), algorithm.depth_multiple)
    row_bytes, panel_bytes = (
        depth * algorithm.packed_left_size + 3 * ROW_HEADER,
        depth * algorithm.packed_right_size * nr,
    )
    widest = (RIGHT_SPACE + _LENT_SPACE) // (panel_bytes + algorithm.right_header + 64 * nr) * nr
    nc = _multiple(min(widest, isqrt(PARTIAL_SPACE // total)), nr)
    partial_pitch = (min(nc, algorithm.right.lines) + 128) * total
    mc = _multiple(PARTIAL_SPACE // partial_pitch - mr, mr) if algorithm.problem.depth > order.kc else 1 << 40
    chunk_rows = _multiple(min(min(caches.l2_share * 7 // 16, 1 << 20) // row_bytes, 1024), lcm(mr, 16))
    reason, prefetching = "so that each operand is packed for many lines of the other", Prefetching(False, False, False)
    return Blocking(order.kc, nc, mc, chunk_rows, False, order.split_k, prefetching, reason, LEFT_START + _LENT_SPACE)


def blocking_for(
    algorithm: Algorithm, order: SumOrder, caches: CoreCaches, sizes: CpuCacheParams, tuned_nc: int = 0
) -> Blocking:
    """`tuned_nc` overrides NC, within what the arena holds."""
    if algorithm.walks_down:
        return _walking_down(algorithm, order, caches)
    arithmetic, layout, (mr, nr) = algorithm.arithmetic, algorithm.config.layout, algorithm.tile
    kc, split_k, last_level = order.kc, order.split_k, sizes.last_level_cache_size
    prefetching = Prefetching(*algorithm.prefetches(last_level), _prefetches_stack(algorithm, kc))
    if algorithm.is_generic:
        prefetching = Prefetching(False, False, False)
    depth, depth_blocks = max(1, min(kc, algorithm.problem.depth)), max(1, -(-algorithm.problem.depth // kc))

    column_bytes = round_up(depth * (layout.element if layout else arithmetic.right).size, 64)
    column_bytes += 3 * ROW_HEADER if algorithm.right_order == Order.DEPTHS else 16
    nc, nc_reason = (tuned_nc, "stored by tune") if tuned_nc else _nc(algorithm, caches, column_bytes, prefetching)
    spare = nr + 16 + 2 * (LONGEST_CROSSED + 16) * algorithm.right_is_crossed
    nc = _multiple(min(nc, _MAX_NC, RIGHT_SPACE // column_bytes - spare), nr)

    partial_pitch = (min(nc, algorithm.right.lines) + 128) * algorithm.sums.total.size
    mc = PARTIAL_SPACE // partial_pitch if depth_blocks > 1 else 1 << 40
    row_bytes = depth * arithmetic.left.size + 4 * ROW_HEADER
    padded_depth = round_up(depth, layout.depth_multiple) if layout else depth
    row_pitch = padded_depth * algorithm.packed_left_size + 4 * ROW_HEADER
    kept_rows = (LEFT_SPACE - 16 * row_pitch) // (row_pitch * depth_blocks)
    may_keep_left = algorithm.packs_left and split_k == 1 and kept_rows >= min(algorithm.left.lines, 256) + 2 * mr
    may_keep_left &= algorithm.right.lines > max(nr, min(nc, algorithm.left.lines))
    mc = _multiple((min(mc, kept_rows) if may_keep_left else mc) - mr, mr)
    chunk_rows = _chunk_rows(algorithm, caches, row_bytes)
    return Blocking(kc, nc, mc, chunk_rows, may_keep_left, split_k, prefetching, nc_reason)
