"""`fast=True`, and the same methods for integers. Each method is forced here, at small sizes and on any CPU."""

import pickle
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from harness.arrays import placed, random_values, take_result
from harness.processes import run
from harness.teams import by_a_team, many_cpus
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from tilejit import hwinfo, kernels
from tilejit.kernels.jit.callbacks import invalidate_plans
from tilejit.kernels.matmul.forms.methods import PLAIN, STRASSEN, THREE_REAL
from tilejit.kernels.matmul.planning import fast_form, kernel_set, select
from tilejit.kernels.matmul.planning.heat import all_cold
from tilejit.kernels.runtime.builtin import dry_run

pytestmark = pytest.mark.kernel

M, K, N = 83, 590, 101  # with every kind of edge, and a ragged last block of the depth
SCHEMES = {"Winograd": PLAIN, "Strassen": STRASSEN, "complex": THREE_REAL}
METHODS = [("Winograd", np.float32), ("Winograd", np.float64), ("Strassen", np.float32), ("complex", np.complex64)]


def forget_plans():
    select.candidates_for.cache_clear()
    kernel_set._choose_cold.cache_clear()
    invalidate_plans()


@contextmanager
def forced(name, *, is_paired=True):
    def cycles(algorithm):
        is_wanted = algorithm.method.scheme == SCHEMES[name] and not algorithm.swapped
        return algorithm.arithmetic.left.size if is_wanted else 1e18

    try:
        with (
            patch.object(fast_form.FewerProducts, "cycles", property(cycles)),
            patch.object(fast_form, "has_idle_adders", lambda: is_paired),
        ):
            forget_plans()
            yield
    finally:
        forget_plans()


def method_of(*operands, operation="gemm", **options):
    return getattr(dry_run(operation, *operands, **options).kernel_set.algorithm, "method", None)


def factors(dtype, shape=(M, K, N), bits=64):
    rng, (m, k, n) = np.random.default_rng(0), shape
    return random_values(rng, (m, k), dtype, bits), random_values(rng, (k, n), dtype, bits)


def precisely(a, b):
    wide = np.result_type(a, np.longdouble if a.dtype == np.float64 else np.float64)
    return a.astype(wide) @ b.astype(wide)


def assert_within_bound(result, a, b, exact=None):
    """Relative to each element's row and column."""
    sizes = np.linalg.norm(a.astype(np.complex128), axis=-1)[..., None] * np.linalg.norm(
        b.astype(np.complex128), axis=0
    )
    assert (abs(result - (precisely(a, b) if exact is None else exact)) <= 16 * np.finfo(a.dtype).eps * sizes).all()


def sample(kind, rng, shape, dtype, axis):
    values = random_values(rng, shape, dtype)
    if kind == "positive":
        values = np.abs(values.view(np.finfo(dtype).dtype)).view(dtype)
    elif kind == "heavy-tailed":
        values *= np.exp(2 * rng.standard_normal(shape))
    elif kind == "sparse":
        values *= rng.random(shape) < 0.1
    elif kind == "badly scaled":
        values *= np.expand_dims(10 ** rng.uniform(-8, 8, shape[axis]), 1 - axis)
    return values


@pytest.mark.parametrize(("name", "dtype"), METHODS)
def test_the_error_of_each_row_is_near_numpys(name, dtype):
    if dtype == np.float64 and np.finfo(np.longdouble).eps == np.finfo(dtype).eps:
        pytest.skip("there is no wider type to measure with")
    rng = np.random.default_rng(0)
    with forced(name):
        for kind in ("normal", "positive", "heavy-tailed", "sparse", "badly scaled"):
            a, b = sample(kind, rng, (M, K), dtype, 0), sample(kind, rng, (K, N), dtype, 1)
            assert method_of(a, b, fast=True).scheme == SCHEMES[name]
            result, exact = kernels.gemm(a, b, fast=True), precisely(a, b)
            assert not np.array_equal(result, kernels.gemm(a, b))
            assert_within_bound(result, a, b, exact)
            sizes = np.linalg.norm(b, axis=0)  # or a row would be its largest element, where NumPy may be lucky
            ours, numpys = (np.linalg.norm((each - exact) / sizes, axis=1) for each in (result, a @ b))
            norms = np.linalg.norm(a.astype(exact.dtype), axis=1)
            usual = np.median(numpys / norms) * norms  # NumPy may be lucky in a whole row too, depending on its BLAS
            assert (ours <= 8 * np.maximum(numpys, usual)).all(), kind


@pytest.mark.parametrize(("name", "dtype"), METHODS)
def test_the_bits_are_the_same_cold_and_hot_and_on_any_threads(name, dtype):
    a, b = factors(dtype, (M + 160, K, N + 128))
    with forced(name), many_cpus():
        with all_cold():
            cold = kernels.gemm(a, b, fast=True, threads=1)
        assert_within_bound(cold, a, b, a @ b if dtype == np.float64 else None)
        for threads in (1, 2, 7):
            assert_array_equal(by_a_team("gemm", a, b, fast=True, threads=threads), cold)


@pytest.mark.parametrize(("name", "dtype"), METHODS)
def test_values_that_the_methods_cannot_take_get_the_default_result(name, dtype):
    info = np.finfo(dtype)
    with forced(name):
        for value in (np.nan, np.inf, info.max / 8, info.tiny):
            for side, place in (0, (M - 1, K - 1)), (0, (0, 0)), (1, (K - 1, N - 1)), (1, (200, 40)):
                a, b = pair = factors(dtype)
                if value == info.tiny:
                    pair[side][(place[0], ...) if side == 0 else (..., place[1])] = 0
                pair[side][place] = value
                assert method_of(a, b, fast=True)
                assert_array_equal(kernels.gemm(a, b, fast=True), kernels.gemm(a, b))


@pytest.mark.parametrize(("name", "dtype"), METHODS)
def test_lines_of_zeros_give_zeros_and_powers_of_two_change_no_digit(name, dtype):
    a, b = factors(dtype)
    a[5], b[:, 70] = 0, 0
    down, along = (np.exp2(np.arange(count) % 41 - 20).astype(a.real.dtype) for count in (M, N))
    with forced(name):
        result = kernels.gemm(a, b, fast=True)
        assert not result[5].tobytes().strip(b"\0") and not result[:, 70].tobytes().strip(b"\0")
        assert_array_equal(kernels.gemm(a * down[:, None], b * along, fast=True), result * down[:, None] * along)


@pytest.mark.parametrize("last", [1, np.inf])
def test_an_out_that_is_also_an_input_is_not_written_twice(last):
    a, b = factors(np.float32)
    a[-1, -1], old = last, random_values(np.random.default_rng(1), (M, N), np.float32)
    with forced("Winograd"), all_cold():
        expected = kernels.gemm(a, b, fast=True) + old
        assert_array_equal(kernels.gemm(a, b, beta=1, out=old.copy(), fast=True), expected)
        assert_array_equal(kernels.gemm(a, b, residual=old, out=old, fast=True), expected)


def test_a_narrow_result_does_not_overflow_by_the_error():
    a, b = factors(np.float32)
    a[:, ::2], b[1::2] = 0, 0
    with forced("Winograd"), all_cold():
        assert not kernels.gemm(1e7 * a, 1e7 * b, dtype=np.float16, fast=True).any()


@pytest.mark.parametrize(
    ("name", "layouts"),
    [("Winograd", ("strided", "columns", "columns")), ("Strassen", ("columns", "reversed", "padded"))],
)
def test_odd_layouts_between_guard_pages_with_an_epilogue(name, layouts):
    a, b = factors(np.float32)
    bias, out = np.arange(N, dtype=np.float32), placed(np.zeros((M, N), np.float32), layouts[2])
    operands = placed(a, layouts[0]), placed(b, layouts[1])
    options = {"bias": bias, "activation": "relu", "out": out, "fast": True}
    with forced(name):
        assert method_of(*operands, **options).scheme == SCHEMES[name]
        kernels.gemm(*operands, **options)
    assert_allclose(take_result(out), np.maximum(precisely(a, b) + bias, 0), atol=2e-4)


@pytest.mark.parametrize("name", ["Winograd", "Strassen"])
def test_stacks_split_depths_and_symmetric_results(name):
    a, b = factors(np.float32, (3 * M, K, N))
    deep = factors(np.float32, (M, 8 * K, N))
    stacks = a.reshape(3, M, K), np.stack([b, -b, 2 * b])
    with forced(name):
        assert dry_run("gemm", *deep, fast=True).split_k > 1 and method_of(*deep, fast=True)
        assert_within_bound(kernels.gemm(*deep, fast=True), *deep)
        assert method_of(*stacks, fast=True) and method_of(b.T, b, fast=True)
        for result, *pair in zip(kernels.gemm(*stacks, fast=True), *stacks, strict=True):
            assert_within_bound(result, *pair)
        assert_within_bound(kernels.gemm(b.T, b, fast=True), b.T, b)


@pytest.mark.parametrize(
    ("name", "dtype", "bits"),
    [
        ("Winograd", np.int16, 6),
        ("Winograd", np.int32, 14),
        ("Winograd", np.int64, 19),
        ("Strassen", np.int32, 13),
        ("Strassen", np.int64, 19),
    ],
)
def test_integers_are_exact_up_to_the_last_bit_of_headroom(name, dtype, bits):
    a, b = factors(dtype, (M, K - 1, N), bits)
    a[0], a[1], a[8], b[:, 0], b[:, 1] = -(2**bits), 2**bits - 1, -(2**bits), -(2**bits), 2**bits - 1
    with forced(name):
        if method_of(a, b) is None:
            pytest.skip("this CPU has no such arithmetic")
        for one, other in (a, b), (a * 2, b):  # which is a bit too much
            result = kernels.gemm(one, other)
            assert_array_equal(result, (one.astype(np.int64) @ other.astype(np.int64)).astype(result.dtype))


def test_bytes_that_only_start_small():
    a, b = factors(np.int8, (200, 270, 200), 6)
    with forced("Winograd"), all_cold():
        for last in (0, -128):
            a[-1, -1] = b[-1, -1] = a[-1, -2] = b[-2, -1] = last
            assert_array_equal(kernels.gemm(a, b), a.astype(float) @ b)


@pytest.mark.parametrize("spread", [0, 20])
def test_packed_matrices(spread, tmp_path):
    a, b = factors(np.float32)
    b *= np.exp2(np.random.default_rng(0).integers(-spread, spread + 1, N)) / 100
    b[:, 3] = b[::2, 9] = 0
    packed = kernels.pack(b, fast=True)
    assert packed.fast and "fast=True" in repr(packed)
    assert_array_equal(packed.unpack(), b)
    kernels.save(tmp_path / "weights", {"b": packed})
    with forced("Winograd"):
        assert method_of(a, packed) and not method_of(a, kernels.pack(b), fast=True)
        result = a @ packed
        assert_within_bound(result, a, b)
        for copy in pickle.loads(pickle.dumps(packed)), kernels.load(tmp_path / "weights")["b"]:
            assert_array_equal(a @ copy, result)
        a[7, 300] = np.inf
        assert_array_equal(a @ packed, a @ kernels.pack(b))


def test_a_packed_matrix_that_cannot_be_fast_says_why():
    a, b = factors(np.float32)
    b[0, 0] = np.nan
    assert "not finite" in str(kernels.explain("gemm", a, kernels.pack(b, fast=True)))
    assert "not packed with fast=True" in str(kernels.explain("gemm", a, kernels.pack(b), fast=True))
    assert_array_equal(a @ kernels.pack(b, fast=True), a @ kernels.pack(b))
    for empty in np.zeros((0, 3)), np.zeros((3, 0)), np.zeros((3, 3)):
        assert_array_equal(kernels.pack(empty, fast=True).unpack(), empty)
    with pytest.raises(TypeError, match="fast must be True or False"):
        kernels.pack(b, fast="yes")


def test_where_nothing_pays_it_is_the_default_path():
    for shape in (8, 8, 8), (260, 260, 260), (1, 2100, 2100):
        a, b = factors(np.float32, shape)
        assert_array_equal(kernels.gemm(a, b, fast=True), kernels.gemm(a, b))
        assert "the default path" in str(kernels.explain("gemm", a, b, fast=True))


def test_njit_the_tools_and_contractions_take_the_option():
    a, b = factors(np.float32, (M, 600, N))
    with forced("Winograd"):
        result = kernels.gemm(a, b, fast=True)
        assert "Winograd" in kernels.explain("gemm", a, b, fast=True).form
        assert_array_equal(njit(lambda a, b, fast: kernels.gemm(a, b, fast=fast))(a, b, True), result)
        assert_array_equal(kernels.tensordot(a, b, 1, fast=True), result)
        assert kernels.compare("gemm", a, b, fast=True).error < 1e-5
        scattered = a.reshape(M, 20, 30).transpose(1, 0, 2).copy(), b.reshape(20, 30, N)
        assert "Winograd" in kernels.explain("einsum", "kil,klj->ij", *scattered, fast=True).form
        assert_within_bound(kernels.einsum("kil,klj->ij", *scattered, fast=True), a, b)


def check_level(is_paired):
    for name, dtype in METHODS[not is_paired and 2 :]:
        a, b = factors(dtype)
        with forced(name, is_paired=is_paired), all_cold():
            assert method_of(a, b, fast=True).is_paired == is_paired
            assert_within_bound(kernels.gemm(placed(a), placed(b), fast=True), a, b)
    a, b = factors(np.float32)
    with forced("Winograd", is_paired=is_paired), all_cold():
        assert_within_bound(a @ kernels.pack(b, fast=True), a, b)
        a, b = factors(np.int16, bits=6)
        assert_array_equal(kernels.gemm(a, b), a.astype(float) @ b)


@pytest.mark.parametrize(("level", "is_paired"), [("avx2+avxvnni", True), ("portable", False)])
def test_other_instruction_sets(level, is_paired):
    if not hwinfo.CpuFeatures.from_isa(level).names <= hwinfo.features().names:
        pytest.skip(f"this CPU lacks {level}")
    run(check_level, is_paired, TILEJIT_ISA=level)
