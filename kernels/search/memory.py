"""Where a search keeps things in its thread's arena. No size depends on the number of queries or of points."""

from itertools import accumulate

from ..threads.arenas import ARENA_BYTES
from .records import SUMMARY_BYTES

MAX_FILTERED_DEPTH, MAX_FILTERED_K = 16_384, 16_384
BATCH, MAX_HEIGHT = 256, 4  # the most points, and the most queries, that are scored at once
MAX_SCREENED, MAX_RANKED = 32, 1024  # queries, and neighbours
MAX_TRANSPOSED_DEPTH = 512  # so that a block of queries fits STAGED

LEFT_BYTES, HEAP_BYTES, CANDIDATES_BYTES = 3 << 20, 2 << 20, 6 << 20
BOUNDS_BYTES = 1 << 16
_PANEL_BYTES = 64 * 4 * MAX_FILTERED_DEPTH + (1 << 14)  # the widest and deepest panel, or a block of lesser ones
_STAGGER = 320  # so that the areas do not all begin in the same cache sets

_ENDS = accumulate(
    (
        size + _STAGGER
        for size in (
            *(8 * BATCH * MAX_HEIGHT + 64, 32 * (MAX_RANKED + 16), BOUNDS_BYTES, BOUNDS_BYTES // 4),
            *(SUMMARY_BYTES, SUMMARY_BYTES, 8 * MAX_FILTERED_DEPTH + 64, HEAP_BYTES // 4 + (1 << 17)),
            *(_PANEL_BYTES, _PANEL_BYTES, LEFT_BYTES, HEAP_BYTES, CANDIDATES_BYTES),
        )
    ),
    initial=0,
)
KEYS, RANKS, BOUNDS, HITS, QUERY_SUMMARIES, POINT_SUMMARIES, CENTRE, UPPERS, *_LARGE = _ENDS
PANELS, STAGED, LEFT, HEAPS, CANDIDATES, _END = _LARGE
assert _END <= ARENA_BYTES
