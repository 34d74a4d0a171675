"""`pack` and `quantize`: snapshots, rows that ignore their neighbours, and pickles that outlast a CPU and a version."""

import copy
import pickle

import numpy as np
import pytest
from harness import pickles, reference
from harness.arrays import ALL_TYPES, BFLOAT16, random_values
from harness.plans import paths_of, variants_for_codes
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from tilejit import hwinfo, kernels

pytestmark = pytest.mark.kernel

PACKINGS = {
    "float32": ("float32", kernels.pack),
    "float64": ("float64", kernels.pack),
    "bfloat16": ("bfloat16", lambda b: kernels.pack(b, BFLOAT16)),
    "float16 weights": ("float32", lambda b: kernels.pack(b, np.float16)),
    "8 bits": ("float32", kernels.quantize),
    "4 bits": ("float32", lambda b: kernels.quantize(b, 4)),
}


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_a_packed_matrix_is_a_snapshot_that_gives_its_matrix_back(dtype):
    rng = np.random.default_rng(0)
    for shape, bits in (((0, 3), 64), ((3, 0), 64), ((1, 1), 64), ((2101, 67), 64), ((5, 9), 7), ((5, 9), 15)):
        b = random_values(rng, shape, dtype, bits)
        packed, original = kernels.pack(b), b.copy()
        b[...] = 0
        for each in (packed, copy.copy(packed), pickle.loads(pickle.dumps(packed))):
            assert (each.shape, each.dtype, each.size) == (shape, dtype, b.size)
            reference.assert_same(each.unpack(), original)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "8 bits", "4 bits"])
def test_take_gives_the_columns_that_unpack_does(name):
    packed = PACKINGS[name][1](random_values(np.random.default_rng(0), (2101, 150), np.float32))
    whole = packed.unpack()
    for columns in (7, -1, [149, 0, 0, -150], np.uint8([[3, 140], [64, 63]]), np.arange(150)[::-1], np.int8([-3]), []):
        reference.assert_same(packed.take(columns), whole[:, columns])
    assert packed.take([5, 6]).T.flags.c_contiguous
    for columns, error in (([150], IndexError), (-151, IndexError), ([1.0], TypeError), ([True], TypeError)):
        with pytest.raises(error, match="column"):
            packed.take(columns)


@pytest.mark.parametrize("name", ["float32", "float16 weights", "8 bits", "4 bits"])
def test_packing_gives_the_same_bytes_from_any_layout_on_any_threads(name):
    b = random_values(np.random.default_rng(0), (2101, 330), np.float32)
    with threadpool_limits(1):
        expected = PACKINGS[name][1](b)._panels.data
    for source in (b, np.asfortranarray(b), b[::-1].copy()[::-1], b.astype(">f4")):
        assert PACKINGS[name][1](source)._panels.data.tobytes() == expected.tobytes()


def test_the_matmul_operator():
    a, b = np.arange(24.0).reshape(2, 3, 4), np.arange(20.0).reshape(4, 5)
    for left in (a, a[0], a[0, 0], a[0].tolist()):
        assert_array_equal(left @ kernels.pack(b), left @ b, strict=True)


@pytest.mark.parametrize(("dtype", "prepare"), PACKINGS.values(), ids=PACKINGS)
@pytest.mark.parametrize(("depth", "columns"), [(7, 3), (2101, 70)])
def test_a_row_does_not_depend_on_the_other_rows(dtype, prepare, depth, columns):
    rng = np.random.default_rng(0)
    a, b = random_values(rng, (50, depth), dtype), random_values(rng, (depth, columns), dtype)
    a[20], a[21, 3] = a[20] * 1000, np.nan
    packed, options = prepare(b), {"bias": b[0], "activation": "tanh" if depth == 7 else None}
    whole = kernels.gemm(a, packed, **options)
    assert np.isnan(whole).all(axis=1).tolist() == [row == 21 for row in range(50)]
    for rows in (49, slice(3, 5), slice(30, 42)):
        reference.assert_same(kernels.gemm(a[rows], packed, **options), whole[rows])
    reference.assert_same(kernels.gemm(np.asfortranarray(a), packed, **options), whole)
    reference.assert_same(kernels.gemm(a[:, None], packed, **options)[:, 0], whole)


@pytest.mark.parametrize(("bits", "block"), [(8, None), (8, 32), (4, 32), (4, 128), (None, None)])
def test_a_few_rows_that_stream_the_panels_keep_their_bits(bits, block):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((40, 2101), (2101, 380)))
    packed = kernels.quantize(b, bits, block) if bits else kernels.pack(b, np.float16)
    whole, weights = kernels.gemm(a, packed), packed.unpack()
    reference.check_gemm(whole, a, weights, slack=reference.quantization_slack(a, weights) if bits else 0)
    for rows in (a[:1], a[:3]):
        paths = paths_of("gemm", rows, packed)  # which also makes the shape hot
        assert "streamed panels" in paths or not (bits or hwinfo.target_features().avx512f)
        for threads in (1, 2):
            reference.assert_same(kernels.gemm(rows, packed, threads=threads), whole[: len(rows)])


@pytest.mark.parametrize("name", ["float32", "bfloat16", "4 bits"])
def test_every_instruction_set_here_reads_the_panels(name):
    rng, (dtype, prepare) = np.random.default_rng(0), PACKINGS[name]
    a, packed = random_values(rng, (1, 77), dtype), prepare(random_values(rng, (77, 160), dtype))
    slack = reference.quantization_slack(a, packed.unpack()) if packed.bits else 0
    variants = variants_for_codes() if packed.bits else kernels.variants("gemm", dtype)
    for variant in {(variant.isa, variant.arithmetic): variant for variant in variants}.values():
        reference.check_gemm(kernels.gemm(a, packed, variant=variant), a, packed.unpack(), slack=slack)


@pytest.mark.parametrize(("bits", "block"), [(8, None), (8, 16), (4, None), (4, 2048)])
def test_quantizing_moves_no_weight_by_more_than_half_a_step(bits, block):
    rng = np.random.default_rng(0)
    b = random_values(rng, (4501, 6), np.float32) * np.float32([0, 1e-30, 1, 1, 1e3, 1e30])
    b[:, 3] = abs(b[:, 3])
    packed = kernels.quantize(b, bits, block)
    weights, rows = packed.unpack(), packed.block or len(b)
    for top in range(0, len(b), rows):
        step = abs(b[top : top + rows]).max(axis=0) / (2 ** (bits - 1) - 1)
        assert (abs(weights - b)[top : top + rows] <= 0.501 * step).all()
    a = random_values(rng, (4, len(b)), np.float32) * np.float32([[0], [1e-6], [1], [100]])
    slack = reference.quantization_slack(a, weights)
    reference.check_gemm(kernels.gemm(a, packed), a, weights, slack=slack)
    assert_array_equal(pickle.loads(pickle.dumps(packed)).unpack(), weights)


def test_a_packed_matrix_is_packed_again_as_its_values_would_be():
    b = np.random.default_rng(0).standard_normal((4301, 150), np.float32) * 9
    for source in (kernels.pack(b, np.float16), kernels.quantize(b, 4, 128), kernels.pack(b.astype(int))):
        others = [kernels.pack, lambda b: kernels.pack(b, np.float64)] + [kernels.quantize] * (source.dtype.kind == "f")
        for again in others:
            assert again(source).__getstate__() == again(source.unpack()).__getstate__()


def test_pickles_of_version_1_still_load():
    pickles.check(pickles.VERSION_1)


def test_pickles_of_version_2_still_load():
    pickles.check_newer_kinds(pickle.loads(pickles.VERSION_2.read_bytes()))


def test_a_pickle_has_the_oldest_version_that_can_hold_it():
    assert {each.__getstate__()["version"] for each in pickles.newer_kinds().values()} == {2}
    assert {each.__getstate__()["version"] for each in pickle.loads(pickles.VERSION_1.read_bytes()).values()} == {1}


def test_activations_pickle():
    prelu, clamp = pickle.loads(pickle.dumps([kernels.PReLU([0.5, 2], axis=0), kernels.Clamp(-1, 6)]))
    assert (prelu.slope.tolist(), prelu.axis, clamp.low, clamp.high) == ([0.5, 2], 0, -1, 6)


def restored(state):
    packed = kernels.PackedMatrix.__new__(kernels.PackedMatrix)
    packed.__setstate__(state)
    return packed


@pytest.mark.parametrize(
    "change",
    [
        {"shape": (400, 5)},
        {"shape": (5, 40)},
        {"dtype": "float64"},
        {"bits": 8},
        {"block": 16},
        {"values": b""},
        {"values": bytes(100)},
        {"scales": None},
        {"version": "1"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_damaged_pickle_is_refused(change):
    state = kernels.quantize(np.ones((40, 5), np.float32), 4).__getstate__()
    assert restored(state).shape == (40, 5)
    with pytest.raises(ValueError, match="damaged"):
        restored(state | change)


def test_a_newer_pickle_is_refused():
    with pytest.raises(ValueError, match=r"version 3.*upgrade"):
        restored(kernels.pack(np.ones((2, 2))).__getstate__() | {"version": 3})


@pytest.mark.parametrize("shape", [(1 << 29, 1 << 29), (1, 1 << 58), (1 << 58, 1), (0, 1 << 58)])
def test_a_matrix_too_large_to_hold_is_refused_before_it_is_read(shape):
    for prepare, dtype in ((kernels.pack, "i1"), (kernels.pack, "i8"), (lambda b: kernels.quantize(b, 4), "f4")):
        with pytest.raises(MemoryError, match=r"b has shape .* packed bytes"):
            prepare(np.broadcast_to(np.ones((), dtype), shape))
