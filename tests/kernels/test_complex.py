"""Complex products and `conj`. The driver's paths, every variant and NumPy's own tests are in their own files."""

import pickle
from functools import partial

import numba
import numpy as np
import pytest
from harness import generated, reference
from harness.arrays import COMPLEX, placed, random_values
from harness.plans import paths_of
from harness.processes import run
from numpy.testing import assert_array_equal

from tilejit import hwinfo, kernels
from tilejit.kernels import conj, gemm
from tilejit.kernels.matmul.planning.heat import all_cold
from tilejit.kernels.runtime import builtin

pytestmark = pytest.mark.kernel

RANDOM = np.random.default_rng(0)
WHOLE = np.arange(15).reshape(5, 3) * (1 - 2j) + 3j


def whole_numbers(*shape):
    return (RANDOM.integers(-9, 10, shape) + 1j * RANDOM.integers(-9, 10, shape)).astype(np.complex64)


def check_generated(first, kinds):
    for seed in generated.seeds(first * generated.SEEDS_PER_KIND, 6 * kinds, 6):
        generated.check(seed, generated.complex_product)


@pytest.mark.parametrize("kind", range(24))
def test_generated_cases(kind):
    check_generated(kind, 1)


def test_generated_cases_with_one_lane_and_no_fused_multiply_add():
    run(check_generated, 100, 8, TILEJIT_ISA="portable")


@pytest.mark.skipif(not hwinfo.features().avx2, reason="this CPU lacks AVX2")
def test_generated_cases_on_avx2():
    run(check_generated, 200, 8, TILEJIT_ISA="avx2")


def tiny_imaginary_parts(shape):
    return RANDOM.standard_normal(shape) + 1e-6j * RANDOM.standard_normal(shape)


def on_the_diagonal(shape):
    """Their products are nearly imaginary, though each real part is the difference of two large terms."""
    return RANDOM.random(shape) * (1 + 1j) + 1e-4 * RANDOM.standard_normal(shape)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.parametrize("make", [tiny_imaginary_parts, on_the_diagonal])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(24, 1000, 24), (100, 1000, 1), (1, 1000, 96)])
def test_each_part_is_about_as_accurate_as_numpys(dtype, make, rows, depth, columns):
    a, b = make((rows, depth)).astype(dtype), make((depth, columns)).astype(dtype)
    exact = reference.precise_complex_product(a.astype(complex), b.astype(complex))
    for part in (np.real, np.imag):
        ours, numpys = (np.linalg.norm(part(result - exact)) for result in (gemm(a, b), a @ b))
        assert ours <= max(2.5 * numpys, 2 * np.finfo(dtype).eps * np.linalg.norm(part(exact)))


@pytest.mark.parametrize("depth", [3, 1001])
def test_a_vector_times_its_conjugate_is_real(depth):
    x = random_values(RANDOM, depth, np.complex64)
    assert gemm(conj(x), x).imag == 0 < gemm(x, conj(x.copy())).real


def test_half_of_a_hermitian_product_is_computed():
    a = random_values(RANDOM, (40, 53), np.complex64)
    result = gemm(conj(a).T, a)
    assert "symmetric" in paths_of("gemm", conj(a).T, a)
    assert_array_equal(result, result.conj().T)
    reference.check_gemm(result, a.conj().T, a)
    swapped = placed(np.zeros_like(result), "swapped")
    reference.check_gemm(gemm(conj(a).T, a, out=swapped).astype(result.dtype), a.conj().T, a)


def test_a_real_factor_scales_each_part_alone():
    infinite = np.array([[complex(np.inf, 1)]])
    assert gemm([[1.0]], [[1.0]], dtype=complex, out=infinite, beta=2.0)[0, 0] == complex(np.inf, 2)


@pytest.mark.parametrize("zero", [0j, complex(-0.0, -0.0), np.complex64(0), np.zeros((), complex)], ids=repr)
def test_a_beta_of_zero_never_reads_out(zero):
    a = whole_numbers(3, 3)
    assert_array_equal(gemm(a, a, beta=zero, out=np.full_like(a, np.nan)), a @ a)
    assert_array_equal(gemm(a, a, beta=np.complex64(1j), out=a.copy()), a @ a + 1j * a)


def test_conj_is_a_view():
    a, real = whole_numbers(2, 3, 4), np.ones(3)
    conjugate = conj(a)
    a += 1j
    assert conjugate.array is a and conj(conjugate) is a and conj(real) is real
    assert (conjugate.shape, conjugate.ndim, conjugate.dtype) == (a.shape, 3, a.dtype)
    assert_array_equal(conjugate.T, a.conj().T)
    assert_array_equal(pickle.loads(pickle.dumps(conjugate.mT)), a.conj().swapaxes(1, 2))
    assert_array_equal(kernels.pack(conj(a[0])).unpack(), a[0].conj())


def test_conjugates_and_complex_numbers_need_no_python(monkeypatch):
    a, b = whole_numbers(2, 3, 3)
    for first_call in (gemm, partial(kernels.explain, "gemm")):  # these do go through Python
        first_call(conj(a), b, alpha=np.complex64(1))
    monkeypatch.setattr(builtin, "converted", None)
    for alpha in (2j, 3j, np.complex64(1 - 1j)):
        kernels.explain("gemm", conj(a), b, bias=conj(b), alpha=alpha)  # so that its plan is cached
        assert_array_equal(gemm(conj(a), b, bias=conj(b), alpha=alpha), alpha * a.conj() @ b + b.conj())


def test_a_conjugate_that_overlaps_out():
    a, b = whole_numbers(2, 9, 9)
    expected = a.conj().T @ b + a.conj()
    with all_cold():
        assert_array_equal(gemm(conj(a).T, b, residual=conj(a), out=a), expected)


def test_pickles():
    for dtype in COMPLEX:
        packed = kernels.pack(WHOLE, dtype)
        for each in (packed, pickle.loads(pickle.dumps(packed))):
            assert_array_equal(each.unpack(), WHOLE.astype(dtype), strict=True)
            assert_array_equal(WHOLE.T.astype(dtype) @ each, WHOLE.T @ WHOLE)


GLOBAL = conj(WHOLE)


@pytest.mark.parametrize("columns", [2, 3, 6])
def test_a_new_shape_whose_vectors_hold_one_number(columns):
    """As complex128's do in 16 bytes, where an edge has no spare lanes."""
    real, b = np.arange(35.0).reshape(5, 7), whole_numbers(7, columns).astype(complex)
    for a in real, real * 1j:
        assert_array_equal(gemm(a, b), a @ b)


def test_inside_njit():
    @numba.njit
    def products(a, given, packed, out):
        gemm(conj(a).mT, a, alpha=2j, beta=0j, bias=np.complex64(1j), out=out)
        inner = gemm(conj(a[0, 0]), conj(conj(a[0, 1])))
        return given.T @ a[0], inner, gemm(GLOBAL.T, packed), conj(a), given.shape

    a, out = whole_numbers(2, 5, 3).astype(complex), np.full((2, 3, 3), np.nan, complex)
    first, inner, by_packed, returned, shape = products(a, conj(a[1]), kernels.pack(WHOLE), out)
    assert_array_equal(out, 2j * a.conj().swapaxes(1, 2) @ a + 1j)
    assert_array_equal(first, a[1].conj().T @ a[0])
    assert_array_equal(by_packed, WHOLE.conj().T @ WHOLE)
    assert (inner, shape) == (np.vdot(a[0, 0], a[0, 1]), (5, 3)) and returned.array is a
    for refused, message in (
        (lambda a: gemm(a, a, out=conj(a)), "out must be an array"),
        (lambda a: gemm(a, a, activation="relu"), "activations take real numbers"),
        (lambda a: kernels.softmax(conj(a)), "x is complex128, but softmax takes only real"),
    ):
        with pytest.raises(numba.TypingError, match=message):
            numba.njit(refused)(out)


def test_pytorchs_lazy_conjugates_and_negations():
    torch = pytest.importorskip("torch")
    a, b = torch.from_numpy(whole_numbers(2, 4, 4))
    negated = torch._neg_view(a)
    for left in (a.conj(), a.mH, negated, negated.conj(), a.conj().imag):
        assert_array_equal(gemm(left, b.conj(), bias=left), (left.to(b.dtype) @ b.conj() + left).numpy())
    assert np.shares_memory(conj(a.conj()), a.numpy())
    assert_array_equal(kernels.pack(a.conj()).unpack(), a.numpy().conj())
    assert_array_equal(gemm(a, b, alpha=torch.tensor(1j).conj()), -1j * (a @ b).numpy())
    with pytest.raises(ValueError, match="conjugated"):
        gemm(a, a, out=b.conj())


def test_the_tools():
    a = random_values(RANDOM, (9, 20), np.complex64)
    found = kernels.compare("gemm", conj(a).T, a.copy(), alpha=1j, bias=conj(a[0]))
    assert 0 < found.error < 1e-6 and 0 < found.numpy_error < 1e-6 and found.operations == 8 * 9 * 20 * 20
    assert found.explanation.call == "gemm(conjugated complex64[20x9], complex64[9x20], bias)"
    assert found.explanation.variant in kernels.variants("gemm", "complex64")
    assert kernels.warmup((9, 9, 9), dtype=np.complex64, progress=False).calls == 1


Z, X = np.ones((3, 3), np.complex64), np.ones((3, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gemm(Z, Z, activation="relu"), "activations take real numbers"),
        (lambda: gemm(X, X, activation=kernels.PReLU(1j)), "parameter is complex128"),
        (lambda: gemm(Z, Z, dtype=np.int64), "a is complex64.*imaginary"),
        (lambda: gemm(X, X, alpha=1j), "alpha is complex128.*complex dtype"),
        (lambda: gemm(X, X, bias=conj(Z)), "bias is complex64"),
        (lambda: gemm(Z, Z, alpha=conj(Z)), "alpha must be a single number"),
        (lambda: gemm(Z, Z, out=conj(Z.copy())), "out must be a NumPy array"),
        (lambda: gemm(Z, kernels.quantize(X)), "a is complex64"),
        (lambda: gemm(Z.astype(np.clongdouble) if np.clongdouble().itemsize > 16 else "", Z), "a has the unsupported"),
        (lambda: kernels.qgemm(Z, Z), "a is complex64, but qgemm takes only real"),
        (lambda: kernels.qgemm(*np.ones((2, 3), np.int8), dtype=complex), "dtype is complex128, but qgemm"),
        (lambda: kernels.prelu(X, 1j), "slope is complex128, but prelu"),
        (lambda: kernels.softmax(conj(Z)), "x is complex64, but softmax"),
        (lambda: kernels.layer_norm(X, Z[0]), "weight is complex64"),
        (lambda: kernels.rms_norm(X, eps=1j), "eps is complex128"),
        (lambda: kernels.Clamp(0, 1j), "Clamp takes real numbers"),
        (lambda: kernels.quantize(Z), "b is complex64"),
        (lambda: kernels.pack(Z, np.float32), "imaginary part"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_complex_gate_needs_a_complex_result():
    with pytest.raises(TypeError, match="gate is complex128"):
        kernels.gemm(np.ones((2, 2)), np.ones((2, 2)), gate=np.full(2, 1j))


def test_packing_refuses_a_part_that_overflows_beside_an_infinite_one():
    with pytest.raises(OverflowError, match="outside the range of complex64"):
        kernels.pack([[complex(np.inf, 1e300)]], np.complex64)
