"""The `shape` step: what a call is refused for, before its results are allocated."""

from ..dtypes import SIZE_MASK
from ..jit.native import native
from ..runtime.call import DONE, FIRST_OWN_STATUS, RAISED, Call
from ..runtime.operation import Failure
from .metrics import HAMMING, METRIC, POINTS, QUERIES, SQEUCLIDEAN, K
from .select import score_code

# In a row, so that every score fits int32. An int8 and a uint8 may differ by 383.
_MOST_BYTES, _MOST_MIXED_BYTES, _MOST_PACKED_BYTES = 1 << 15, 1 << 13, 1 << 27

_QUERIES_RANK, _POINTS_RANK, _DEPTH_MISMATCH, _TOO_FEW_POINTS, _TOO_LONG, _TOO_MANY_BITS, NO_MEMORY_FOR_HEAPS = range(
    FIRST_OWN_STATUS, FIRST_OWN_STATUS + 7
)
FAILURES = {
    _QUERIES_RANK: Failure(
        ValueError, "queries must be one vector, or 2-D with one in each row", "it has shape {queries}"
    ),
    _POINTS_RANK: Failure(ValueError, "points must be 2-D, with one in each row", "it has shape {points}"),
    _DEPTH_MISMATCH: Failure(
        ValueError,
        "queries must be as long as the rows of points, or as the columns of a PackedMatrix, such as pack(points.T)",
        "queries has shape {queries} and points {points}",
    ),
    _TOO_FEW_POINTS: Failure(
        ValueError, "k must not exceed the number of points", "it is {k} and points has shape {points}"
    ),
    _TOO_LONG: Failure(
        ValueError,
        f"8-bit rows may be up to {_MOST_BYTES:,} long ({_MOST_MIXED_BYTES:,} for distances between int8 and uint8), "
        "or their sums could overflow; convert queries to floats",
        "it has shape {queries}",
    ),
    _TOO_MANY_BITS: Failure(ValueError, "rows may have up to 2 ** 30 bits", "queries has shape {queries}"),
    NO_MEMORY_FOR_HEAPS: Failure(MemoryError, "no memory to keep k neighbours for each query", "k is {k}"),
}


@native
def check(call: Call) -> int:
    """Leaves the number of points in `extents[0]`, and that of the queries in `extents[1]`."""
    queries, points, metric = call.operands[QUERIES], call.operands[POINTS], call.settings[METRIC]
    call.result_code = score_code(queries.code, points.code, metric)
    if call.result_code == 0:
        return RAISED
    if not 1 <= queries.ndim <= 2:
        return _QUERIES_RANK
    if points.ndim != 2:
        return _POINTS_RANK
    is_packed = call.packed != 0
    call.depth, call.extents[0] = queries.shape[queries.ndim - 1], points.shape[is_packed]
    if points.shape[1 - is_packed] != call.depth:
        return _DEPTH_MISMATCH
    if call.settings[K] > call.extents[0]:
        return _TOO_FEW_POINTS
    if metric == HAMMING and call.depth > _MOST_PACKED_BYTES:
        return _TOO_MANY_BITS
    most = _MOST_MIXED_BYTES if metric == SQEUCLIDEAN and queries.code != points.code else _MOST_BYTES
    if metric != HAMMING and (queries.code | points.code) & SIZE_MASK == 0 and call.depth > most:
        return _TOO_LONG
    call.result_shape[0] = call.extents[1] = queries.shape[0] if queries.ndim == 2 else 1
    call.result_ndim, call.result_shape[queries.ndim - 1] = queries.ndim, call.settings[K]
    return DONE
