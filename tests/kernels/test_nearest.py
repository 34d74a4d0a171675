"""`nearest` against brute force: every way of filtering, on data that is hard for each."""

import signal
import threading
import time
from itertools import cycle

import numpy as np
import pytest
from harness import neighbours
from harness.arrays import BFLOAT16, LAYOUTS, placed, random_values
from harness.neighbours import HARD, hard_rows
from harness.processes import needs_linux, run
from numba import njit, prange
from numba.core.errors import TypingError

from tilejit import hwinfo, kernels

pytestmark = pytest.mark.kernel

REAL_METRICS = neighbours.METRICS[:3]
# Queries, points, depth and k. A name is the form that `explain` gives, up to a comma.
SHAPES = {
    "every pair": (1, 700, 203, 7),
    "a screen": (5, 4000, 130, 2),
    "a screen, of short rows": (3, 6000, 5, 2),
    "a float32 product": (37, 2500, 5, 7),
    "an int8 product": (130, 3000, 70, 2),
    "a transposed product": (130, 99, 20, 1),
    "a transposed product, in teams": (513, 1101, 3, 1),
}


def form_of(*operands, **options):
    return kernels.explain("nearest", *operands, **options).form


def rows_of(name, queries, points, depth, dtype=np.float32):
    """The last query is one of the points."""
    with np.errstate(over="ignore"):
        rows = hard_rows(np.random.default_rng(depth), name, queries + points - 1, depth).astype(dtype)
    return rows[:queries], rows[queries - 1 :]


def check(queries, points, k, metric="sqeuclidean", *, given=None, sampled=24):
    """Also that threads change nothing, nor does the filter, which a search for all points goes without."""
    given = points if given is None else given
    result = kernels.nearest(queries, given, k, metric=metric, threads=1)
    neighbours.check([part[-sampled:] for part in result], queries[-sampled:], points, k, metric)
    for one, two in zip(result, kernels.nearest(queries, given, k, metric=metric, threads=2), strict=True):
        assert one.tobytes() == two.tobytes()
    for one, whole in zip(result, kernels.nearest(queries[-3:], given, len(points), metric=metric), strict=True):
        assert one[-3:].tobytes() == whole[:, :k].tobytes()
    return result


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("form", SHAPES)
def test_hard_data(form, metric):
    *sizes, k = SHAPES[form]
    if hwinfo.target_features().avx512vnni:
        assert form_of(*rows_of("normal", *sizes), k, metric=metric) == form.partition(",")[0]
    for name in HARD:
        check(*rows_of(name, *sizes), k, metric)


@pytest.mark.parametrize("form", SHAPES)
def test_a_point_far_from_the_origin_is_its_own_neighbour(form):
    queries, points, depth, _ = SHAPES[form]
    _, rows = rows_of("far clusters", 1, max(points, queries), depth)
    scores, indices = check(rows[:queries], rows, 1)
    assert not scores.any() and indices.ravel().tolist() == list(range(queries))


@pytest.mark.parametrize("metric", REAL_METRICS)
def test_float64_beyond_float32(metric):
    for *sizes, k in (shape for form, shape in SHAPES.items() if "screen" not in form):
        queries, points = rows_of("normal", *sizes, np.float64)
        for scale, offset in (1, 1e12 if metric == "sqeuclidean" else 10), (1e100, 0), (1e-100, 0), (1e-42, 0):
            check(queries * scale + offset, points * scale + offset, k, metric, sampled=4)


def test_cosine_ignores_any_magnitude():
    queries, points = rows_of("whole numbers", 9, 300, 11, np.float64)
    expected = kernels.nearest(queries, points, 300, metric="cosine")
    scales = 2.0 ** np.random.default_rng(0).integers(-1074, 1020, (300, 1))
    for k in 3, 300:
        scores, indices = kernels.nearest(queries * scales[:9], points * scales, k, metric="cosine")
        assert (scores == expected[0][:, :k]).all() and (indices == expected[1][:, :k]).all()


def test_nan_comes_last_and_a_zero_vector_has_cosine_zero():
    points = np.float32([[np.nan, 0], [np.inf, 0], [0, 0], [-1, 0], [np.nan, 1], [2, 0]])
    expected = {
        "sqeuclidean": ([1, 1, 4, np.inf, np.nan, np.nan], [2, 5, 3, 1, 0, 4]),
        "dot": ([np.inf, 2, 0, -1, np.nan, np.nan], [1, 5, 2, 3, 0, 4]),
        "cosine": ([1, 0, -1, np.nan, np.nan, np.nan], [5, 2, 3, 0, 1, 4]),
    }
    for metric, result in expected.items():
        np.testing.assert_equal(kernels.nearest(np.float32([1, 0]), points, 6, metric=metric), result)
    assert kernels.nearest(np.float32([np.nan, 0]), points, 3)[1].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("dtype", "metric"),
    [
        (np.int8, "dot"),
        (np.int8, "sqeuclidean"),
        (np.uint8, "sqeuclidean"),
        (np.uint8, "cosine"),
        (np.uint8, "hamming"),
    ],
)
def test_bytes_are_exact(dtype, metric):
    rng = np.random.default_rng(0)
    for queries, depth, bits in (1, 300, 8), (1, 8, 8), (13, 1, 8), (13, 7, 1), (13, 130, 8):
        rows = placed(random_values(rng, (1500, depth), dtype, bits))
        check(rows[-queries:], rows, 5, metric)
    rows = placed(random_values(rng, (3001, 300), dtype))
    check(rows[-5:], rows, 2, metric)  # screened
    extremes = np.repeat(np.array(np.iinfo(dtype).max - np.arange(256), dtype)[::17, None], 1 << 15, axis=1)
    check(extremes[[0, -1]], extremes, 16, metric)
    check(extremes[[0, -1], : 1 << 14], np.tile(extremes[:, : 1 << 14], (16, 1)), 1, metric)


def test_every_small_size_ends_at_a_guard_page():
    rng = np.random.default_rng(0)
    for size in range(1, 70):
        for queries, points, depth in (9, 300, size), (size, 300, 3), (40, size, 3), (1, size, 67 + size):
            sides = (random_values(rng, (count, depth), np.float32) for count in (queries, points))
            check(*(placed(side, at_end=size % 3 > 0) for side in sides), 1 + 2 * (points > 99), sampled=3)


@pytest.mark.parametrize("depth", [1, 2, 4, 7, 9, 16])
def test_short_rows_end_at_a_guard_page(depth):
    rng = np.random.default_rng(0)
    for count in range(1500, 1517):
        points = placed(random_values(rng, (count, depth), np.float32), at_end=count % 4 > 0)
        check(points[-2:], points, 2)


def test_one_neighbour_of_every_small_number_of_points():
    rng = np.random.default_rng(0)
    for count in range(1, 20):
        for depth in 3, 20:
            queries, points = (placed(random_values(rng, (rows, depth), np.float32)) for rows in (190 + count, count))
            check(queries, points, 1, sampled=300)


@pytest.mark.parametrize("name", ["normal", "whole numbers", "near ties", "special values"])
def test_every_kind_of_heap(name):
    queries, points = rows_of(name, 2, 1500, 3)
    for k in 2, 31, 32, 33, 160, 161, 1024, 1025:
        check(queries, points, k)


@pytest.mark.parametrize(
    ("queries_layout", "points_layout"), list(zip(LAYOUTS, LAYOUTS[1:] + LAYOUTS[:1], strict=True))
)
def test_layouts(queries_layout, points_layout):
    queries, points = rows_of("normal", 37, 900, 21)
    check(placed(queries, queries_layout), placed(points, points_layout), 4)


@pytest.mark.parametrize(
    ("queries_type", "points_type"),
    [(np.float16, np.float16), (np.float32, BFLOAT16), (np.float64, np.int8), (np.uint8, np.int8)],
)
def test_narrow_and_mixed_types(queries_type, points_type):
    rng = np.random.default_rng(0)
    queries, points = (
        placed(random_values(rng, (130, 70), queries_type)),
        placed(random_values(rng, (3000, 70), points_type)),
    )
    check(queries, points, 2)
    check(queries, points[:50], 1)


@pytest.mark.parametrize(
    ("dtype", "count", "depth", "pack", "metric"),
    [
        (np.float32, 1001, 600, kernels.pack, "sqeuclidean"),
        (np.float64, 23, 9, kernels.pack, "dot"),
        (np.float16, 500, 100, lambda b: kernels.quantize(b, 4), "cosine"),
        (np.float32, 150, 2100, kernels.quantize, "sqeuclidean"),
        (np.int8, 500, 37, kernels.pack, "dot"),
        (np.uint8, 500, 2100, kernels.pack, "hamming"),
    ],
)
def test_packed_points_count_as_what_they_unpack_to(dtype, count, depth, pack, metric):
    rows = random_values(np.random.default_rng(0), (count + 40, depth), dtype)
    packed = pack(rows[40:].T)
    points = np.ascontiguousarray(packed.unpack().T)
    scores, _ = check(rows[:40], points, 1, metric, given=packed, sampled=4)
    assert scores.tobytes() == kernels.nearest(rows[:40], points, 1, metric=metric)[0].tobytes()


def test_codes_with_zero_points():
    rng = np.random.default_rng(0)
    codes, zeros = rng.integers(16, size=(70, 300)), rng.integers(16, size=(3, 300))
    packed = kernels.PackedMatrix.from_codes(
        codes, rng.random((3, 300), np.float32), bits=4, block=32, zero_points=zeros
    )
    points = np.ascontiguousarray(packed.unpack().T)
    assert not check(points[:9], points, 2, given=packed)[0][:, 0].any()


def test_short_codes_at_every_height():
    rng = np.random.default_rng(0)
    for queries, depth in (1, 32), (2, 24), (3, 16), (4, 8):
        for count in 3, 8, 77:
            rows = placed(random_values(rng, (count + queries, depth), np.uint8))
            check(rows[:queries], rows[queries:], 3, "hamming")


def test_a_memmap(tmp_path):
    queries, points = rows_of("normal", 19, 2500, 5)
    np.save(tmp_path / "points.npy", points)
    check(queries, points, 7, given=np.load(tmp_path / "points.npy", mmap_mode="r"))


@pytest.mark.parametrize(
    ("name", "queries", "points", "depth", "k"),
    [
        ("normal", 5000, 300, 3, 2),  # several blocks of queries
        ("normal", 2, 600_000, 3, 40),  # parts of the points
        ("normal", 700, 2500, 30, 1),  # several blocks of a transposed product
        ("worst to best", 100, 60_000, 3, 17),  # more candidates than their list holds
        ("whole numbers", 300, 30_000, 1, 3),  # the same, and none can be dropped
        ("normal", 140, 40_000, 40, 1000),
        ("duplicates", 2, 150_000, 2, 140_000),  # heaps that no arena holds
        ("normal", 50, 200, 16_384, 2),
        ("normal", 3, 20, 16_385, 2),
    ],
)
def test_large_sizes(name, queries, points, depth, k):
    check(*rows_of(name, queries, points, depth), k, sampled=3)


def test_empty_operands_and_one_vector():
    assert [part.shape for part in kernels.nearest(np.ones((0, 3)), np.ones((5, 3)), 2)] == [(0, 2)] * 2
    assert [part.tolist() for part in kernels.nearest(np.ones(0), np.ones((5, 0)), 2)] == [[0, 0], [0, 1]]


X = np.ones((4, 3), np.float32)
WIDE = np.ones((1, 32_769), np.int8)
ENDLESS = np.broadcast_to(X[0], (1 << 40, 3))


@pytest.mark.parametrize(
    ("operands", "options", "kind", "message"),
    [
        ((X, X, 5), {}, ValueError, r"k must not exceed the number of points; it is 5 and points has shape \(4, 3\)"),
        ((X, X[:0], 1), {}, ValueError, "k must not exceed"),
        ((X, X, 0), {}, ValueError, "k must be from 1"),
        ((X, X, 1.0), {}, TypeError, "k must be a whole number"),
        ((X, X.T, 1), {}, ValueError, r"queries has shape \(4, 3\) and points \(3, 4\)"),
        ((X, kernels.pack, 1), {}, TypeError, "points has the unsupported type"),
        ((X[None], X, 1), {}, ValueError, "queries must be one vector, or 2-D"),
        ((X, X[0], 1), {}, ValueError, "points must be 2-D"),
        ((X, X, 1), {"metric": "l2"}, ValueError, "metric must be one of 'sqeuclidean', 'dot', 'cosine', 'hamming'"),
        ((X, X, 1), {"metric": "hamming"}, TypeError, "queries is float32, but hamming takes bits packed in uint8"),
        ((X, X.astype(int), 1), {}, TypeError, "points is int64, but nearest takes real floats"),
        ((X + 0j, X, 1), {}, TypeError, "queries is complex64"),
        ((WIDE, WIDE, 1), {}, ValueError, "8-bit rows may be up to 32,768 long"),
        ((ENDLESS, ENDLESS, 1 << 15), {}, MemoryError, "allocate"),
    ],
)
def test_refusals(operands, options, kind, message):
    with pytest.raises(kind, match=message):
        kernels.nearest(*operands, **options)


def test_inside_njit():
    @njit
    def search(queries, points, metric):
        return kernels.nearest(queries, points, 7, metric=metric)

    @njit(parallel=True)
    def one_by_one(queries, points):
        best = np.empty(len(queries), np.int64)
        for row in prange(len(queries)):
            best[row] = kernels.nearest(queries[row], points, k=1)[1][0]
        return best

    queries, points = rows_of("normal", 19, 2500, 5)
    for metric in REAL_METRICS:
        np.testing.assert_equal(search(queries, points, metric), kernels.nearest(queries, points, 7, metric=metric))
    np.testing.assert_equal(search(queries, kernels.pack(points.T), "dot"), search(queries, points, "dot"))
    assert (one_by_one(queries, points) == kernels.nearest(queries, points, 1)[1][:, 0]).all()
    with pytest.raises(ValueError, match="k must not exceed"):
        search(queries, points[:5], "dot")
    with pytest.raises(TypeError, match="hamming takes bits"):
        search(queries, points, "hamming")
    codes = np.int8(points * 20)
    with pytest.raises(TypingError, match="metric must be a constant here"):
        search(codes, codes, "dot")
    assert njit(lambda x: kernels.nearest(x[0], x, 1, metric="dot"))(codes)[0].dtype == np.int32


@pytest.mark.parametrize("metric", neighbours.METRICS)
def test_compare_and_explain(metric):
    queries, points = rows_of("normal", 19, 2500, 5)
    if metric == "hamming":
        queries, points = np.packbits(queries > 0, axis=1), np.packbits(points > 0, axis=1)
    found = kernels.compare("nearest", queries, points, 7, metric=metric)
    assert found.error < 1e-7 and found.numpy_error < 1e-4
    assert "k=7" in str(found.explanation) and found.explanation.assembly()


def interrupt_endless_searches():
    rows = np.broadcast_to(np.ones(200, np.float32), (1 << 36, 200))
    for count, threads in (1, 1), (1, 2), (500, 1), (500, 2):
        kernels.nearest(rows[:count], rows[:10_000], 3, threads=threads)
        kernels.explain("nearest", rows[:count], rows, 3, threads=threads)
        # The timer's thread can only send the signal if the call lets go of the GIL.
        timer, start = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]), time.thread_time()
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            kernels.nearest(rows[:count], rows, 3, threads=threads)
        assert time.thread_time() - start < 0.05 + 0.2


def test_ctrl_c_stops_a_long_search():
    run(interrupt_endless_searches)


def search_a_billion_pairs():
    import resource

    queries, points = rows_of("normal", 5000, 200_000, 3)
    kernels.nearest(queries, points[:5000], 5, threads=2)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    kernels.nearest(queries, points, 5, threads=2)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 20 << 10


@needs_linux
def test_memory_does_not_grow_with_the_pairs():
    run(search_a_billion_pairs)


def check_every_filter():
    for (*sizes, k), metric in zip(SHAPES.values(), cycle(REAL_METRICS[::-1])):
        for name in "normal", "near ties", "far clusters", "special values":
            check(*rows_of(name, *sizes), k, metric, sampled=4)
    rows = placed(random_values(np.random.default_rng(0), (900, 37), np.uint8))
    for count, metric in (13, "sqeuclidean"), (13, "hamming"), (1, "hamming"):
        check(rows[:count], rows, 1, metric)
    rows = placed(random_values(np.random.default_rng(0), (3001, 150), np.int8))
    check(rows[:3], rows, 2)


@pytest.mark.parametrize("level", ["portable", "avx2", "avx2+avxvnni", "avx512"])
def test_narrower_instruction_sets(level):
    if not hwinfo.CpuFeatures.from_isa(level).names <= hwinfo.features().names:
        pytest.skip(f"this CPU lacks {level}")
    run(check_every_filter, TILEJIT_ISA=level)


def test_distances_between_int8_and_uint8_never_wrap():
    query, points = np.full(20_000, -128, np.int8), np.array([[255], [0]], np.uint8).repeat(20_000, axis=1)
    scores, indices = kernels.nearest(query[:8192], points[:, :8192], 2)
    assert scores.tolist() == [8192 * 128**2, 8192 * 383**2] and indices.tolist() == [1, 0]
    with pytest.raises(ValueError, match="8,192 for distances"):
        kernels.nearest(query, points, 1)
