"""What it costs to cover a result with register tiles, and which tile does so soonest."""

from collections.abc import Sequence
from functools import lru_cache

from ..registry import Variant


def pieces(total: int, size: int) -> list[tuple[int, int]]:
    """The count and the size of the whole tiles along an axis, and of the edge."""
    return [(total // size, size), (int(total % size > 0), total % size)]


def tile_cycles(variant: Variant, rows: int, columns: int) -> float:
    """Cycles for one step along the depth of a whole result, on a core with two multipliers and two load ports."""
    if variant.arithmetic.pairs_rows:
        return _tile_cycles(variant.row_tile // 2, 2 * variant.vectors, -(-rows // 2), 2 * -(-columns // variant.lanes))
    parts = 1 + variant.arithmetic.splits_left
    return _tile_cycles(variant.row_tile * parts, variant.vectors, rows * parts, -(-columns // variant.lanes))


@lru_cache(4096)
def _tile_cycles(tile_rows: int, tile_vectors: int, rows: int, row_vectors: int) -> float:
    def one_tile(height: int, vectors: int) -> float:
        # Bound by the multipliers, by loads that may straddle lines, or by latency. Ties go to fewer loads and tiles.
        return max(height * vectors / 2, height / 2 + vectors, 4.5) + (height + 2 * vectors) / 50 + 0.15

    return sum(
        tall * wide * one_tile(height, vectors)
        for tall, height in pieces(rows, tile_rows)
        for wide, vectors in pieces(row_vectors, tile_vectors)
    )


def best_tile(candidates: Sequence[Variant], rows: int, columns: int) -> Variant:
    """The GEMM variant that covers a result of this shape soonest. The first wins unless another is clearly better."""
    timed = [(tile_cycles(row, rows, columns), row) for row in candidates]
    least, best = min(timed, key=lambda each: (each[0], each[1].channel_tile))
    if rows <= 4:  # the right operand is read once, and comes sooner in longer runs
        level = [row for cycles, row in timed if cycles < 1.1 * least]
        return max(level, key=lambda row: (row.row_tile >= rows, min(row.channel_tile, 2 * columns)))
    is_clear = least < 0.975 * timed[0][0]
    return best if is_clear or columns <= candidates[0].channel_tile - best.lanes else candidates[0]
