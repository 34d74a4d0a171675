"""`einsum` and `tensordot`: NumPy's own tests, each way of addressing an operand, and the refusals."""

import ctypes
import importlib
import sys
import tracemalloc
import warnings
from collections import Counter
from string import ascii_letters

import numba
import numpy as np
import opt_einsum
import pytest
from harness.arrays import BFLOAT16, placed, random_values
from harness.contractions import check, check_seed
from harness.processes import needs_linux, run
from harness.teams import many_cpus
from numpy.testing import assert_array_equal

from tilejit import hwinfo, kernels
from tilejit.kernels import dtypes
from tilejit.kernels.contraction.product import Product, describe_call
from tilejit.kernels.contraction.type_rules import Types
from tilejit.kernels.jit.native import export
from tilejit.kernels.jit.records import size_of
from tilejit.kernels.runtime.call import DONE, Call

pytestmark = pytest.mark.kernel

with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    core = "core" if np.__version__.startswith("1.") else "_core"
    of_einsum, of_numeric = (
        importlib.import_module(f"numpy.{core}.tests.test_{name}") for name in ("einsum", "numeric")
    )

calls = Counter()


def operands_for(text, dtype=np.float32, **lengths):
    rng = np.random.default_rng(0)
    terms = text.partition("->")[0].split(",")
    return [placed(random_values(rng, [lengths[letter] for letter in term], dtype, 6)) for term in terms]


def as_numpy_does(*arguments, out=None, dtype=None, casting="safe", optimize=False):
    """With NumPy's casts, and its result type where gemm's is wider."""
    calls["ours"] += 1
    arguments = list(arguments)
    np.can_cast(int, int, casting)  # NumPy checks its own option
    is_text = not arguments or isinstance(arguments[0], str)
    places = range(1, len(arguments)) if is_text else range(0, len(arguments) - 1, 2)
    for place in places if casting == "unsafe" else ():
        arguments[place] = np.asarray(arguments[place]).astype(dtype)
    arrays = [np.asarray(arguments[place]) for place in places]
    dtype = np.result_type(*arrays) if dtype is None and arrays and arrays[0].dtype != object else dtype
    if out is None or out.dtype == dtype:
        return kernels.einsum(*arguments, out=out, dtype=dtype)
    np.copyto(out, kernels.einsum(*arguments, dtype=dtype), "unsafe")
    return out


def tensordot(*arguments, **options):
    calls["ours"] += 1
    return kernels.tensordot(*arguments, **options)


@pytest.fixture
def in_place_of_numpys(request, monkeypatch):
    """Where a test compares two ways of calling `np.einsum`, the one that forbids optimizing stays NumPy's."""
    numpys = np.einsum

    def optimize_compare(self, text, operands=None):
        terms = text.partition("->")[0].split(",")
        operands = operands or [np.random.rand(*(of_einsum.global_size_dict[x] for x in term)) for term in terms]
        np.testing.assert_allclose(np.einsum(text, *operands), numpys(text, *operands), 1e-12)

    monkeypatch.setattr(of_einsum.TestEinsum, "optimize_compare", optimize_compare)
    monkeypatch.setattr(np, "einsum", as_numpy_does)
    if request.cls is TestNumpysTensordot:  # the others check einsum against it
        monkeypatch.setattr(np, "tensordot", tensordot)
    calls.clear()
    yield
    assert calls["ours"]


@pytest.mark.usefixtures("in_place_of_numpys")
class TestNumpysEinsum(of_einsum.TestEinsum):
    # These need object or long double arrays, views as results, `order=` or `casting=`, or are about `einsum_path`.
    test_einsum_object_errors = test_object_loop = test_einsum_sums_object = test_einsum_views = None
    test_einsum_sums_longdouble = test_einsum_sums_clongdouble = test_output_order = None
    test_einsum_specific_errors = test_einsum_sorting_behavior = None

    def test_einsum_errors(self):
        if "einsum_fn" not in str(getattr(super().test_einsum_errors, "pytestmark", "")):
            calls["ours"] += 1
            pytest.skip("older NumPy tests its own keywords here too")
        super().test_einsum_errors(False, as_numpy_does)

    @pytest.mark.parametrize("dtype", "efdFDbhilBHIL")
    def test_different_paths(self, dtype):
        super().test_different_paths(dtype)


@pytest.mark.usefixtures("in_place_of_numpys")
class TestNumpysTensordot(of_numeric.TestTensordot):
    pass


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_seeded_subscripts_shapes_and_strides(first):
    for seed in range(first, first + 50):
        check_seed(seed, [np.float32])


# Runs of whole vectors, of parts of one, and that end within one; in either factor and in the result.
SCATTERED = [
    ("akb,jk->bja", {"a": 32, "b": 24, "j": 24, "k": 20}),
    ("kajb,jkc->cba", {"a": 21, "b": 19, "c": 37, "j": 5, "k": 7}),
    ("aibj,cjdi->acbd", {"a": 5, "b": 12, "c": 3, "d": 21, "i": 40, "j": 35}),
    ("ij,ajb->aib", {"a": 700, "b": 2, "i": 17, "j": 17}),
    ("aij,bji->ab", {"a": 3, "b": 2, "i": 192, "j": 180}),
    ("bmi,cam->icba", {"a": 15, "b": 13, "c": 40, "i": 14, "m": 2}),
    ("akdbc,jk->cjbda", {"a": 21, "b": 2, "c": 19, "d": 13, "j": 7, "k": 70}),
    ("xyuv,ubvc->xbyc", {"b": 300, "c": 6, "u": 2, "v": 2, "x": 2, "y": 2}),
]


@pytest.mark.parametrize(("text", "lengths"), SCATTERED)
def test_scattered_operands_give_the_same_bits_cold_and_hot_at_any_thread_count(text, lengths):
    operands = operands_for(text, **lengths)
    cold = check(text, operands, threads=1)
    assert "tables of offsets" in str(kernels.explain("einsum", text, *operands))
    with many_cpus():
        for threads in 1, 2, 7:
            assert_array_equal(kernels.einsum(text, *operands, threads=threads), cold)


def test_a_gate_on_an_inner_qubit_needs_no_tables():
    text = "ij,ajb->aib"
    operands = [each * np.complex64(1 + 2j) for each in operands_for(text, a=700, b=2, i=2, j=2)]
    check(text, operands)
    assert "tables of offsets" not in str(kernels.explain("einsum", text, *operands))


@pytest.mark.parametrize("dtype", [np.complex64, BFLOAT16, np.int8, ">f8", bool])
def test_scattered_operands_of_other_types(dtype):
    text, lengths = SCATTERED[2]
    a, b = operands_for(text, dtype, **lengths)
    check(text, [kernels.conj(a), b])


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("eqid,eqjd->eij", np.float32),
        ("eqid,qjd->eji", np.float32),
        ("eic,qid->eqcd", np.float64),
        ("qjic,eidc->eqdj", np.complex64),
        ("ei,ei->e", np.float32),
        ("eij,ei->ej", np.float64),
    ],
)
def test_a_stack_of_tiny_matrices_in_any_order_is_shuffled_in_registers(text, dtype):
    operands = operands_for(text, dtype, e=1003, q=3, i=3, j=2, c=3, d=2)
    cold = check(text, operands)
    plan = kernels.explain("einsum", text, *operands)
    assert plan.form == "whole matrices in vectors" or not hwinfo.target_features().avx512f
    out = placed(np.zeros_like(cold))
    assert_array_equal(check(text, operands, out, memory=out), cold)


def test_a_stack_of_small_scattered_matrices_with_gaps():
    a, b = operands_for("eqid,eqjd", e=1001, q=3, i=3, j=3, d=2)
    operands = [a[::2], b[::2]]
    cold = check("eqid,eqjd->eij", operands)
    kernels.explain("einsum", "eqid,eqjd->eij", *operands)
    assert_array_equal(kernels.einsum("eqid,eqjd->eij", *operands), cold)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [("ij,ij->j", np.float32), ("ikj,kj->ij", np.complex64), ("ij,j->ij", np.int8), ("kilj,lkj->ij", np.float32)],
)
def test_vectors_run_along_an_axis_that_both_factors_have(text, dtype):
    a, b = operands_for(text, dtype, i=13, j=83, k=5, l=3)
    operands = [kernels.conj(a), b]
    cold = check(text, operands)
    assert "elementwise products" in str(kernels.explain("einsum", text, *operands))
    assert_array_equal(kernels.einsum(text, *operands), cold)


@pytest.mark.parametrize("text", ["ijk->j", "ijk,ijk->j", "ijk,k->j"])
def test_a_sum_over_separate_runs_takes_two_steps(text):
    operands = operands_for(text, i=20, j=21, k=37)
    check(text, operands)
    assert "2 steps" in str(kernels.explain("einsum", text, *operands))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_long_sum_has_the_same_bits_cold_and_hot(dtype):
    operands = operands_for("i", dtype, i=3001)
    cold = check("i->", operands)
    kernels.explain("einsum", "i->", *operands)
    assert kernels.einsum("i->", *operands) == cold


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_elementwise_products_too_deep_for_a_table(dtype):
    a = np.random.default_rng(0).integers(-3, 4, (2, 32769, 2, 8)).astype(dtype)
    b = a[1, :, 0].copy()
    expected = np.einsum("akbj,kj->abj", a, b, dtype=np.float64)
    np.testing.assert_array_equal(kernels.einsum("akbj,kj->abj", a, b), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("text", ["i,j->j", "j,i->j", "j,i,j->j", "ij,j,k->kj", "i,j,k->"])
def test_an_empty_sum_is_zero_even_beside_an_infinity(text, dtype):
    values = np.array([np.inf, np.nan, 1], dtype)
    terms = text.partition("->")[0].split(",")
    operands = [np.ones((0, 3)[: len(term)], np.float32) if "i" in term else values for term in terms]
    np.testing.assert_array_equal(kernels.einsum(text, *operands), np.einsum(text, *operands), strict=True)


def test_an_axis_too_long_for_a_table_and_with_no_divisor():
    a, b = operands_for("nij,ji->n", n=300_007, i=2, j=2)
    check("nij,ji->n", [a, b])


@pytest.mark.parametrize("text", ["eqi,eqj,eq->eij", "ei,eij,ej->e", "eqid,qjd,ij,e->e"])
def test_long_stacks_run_in_pieces_with_the_same_bits_at_any_thread_count(text):
    operands = operands_for(text, e=20_003, q=4, i=4, j=4, d=2)
    result = check(text, operands, threads=1)
    assert "pieces" in str(kernels.explain("einsum", text, *operands))
    with many_cpus():
        assert_array_equal(kernels.einsum(text, *operands, threads=3), result)


def test_the_order_is_cheap_and_follows_the_shapes():
    def steps(**lengths):
        plan = kernels.explain("einsum", "ij,jk,kl", *operands_for("ij,jk,kl", **lengths))
        return [set(each.choice) - set(",->") for each in plan.decisions if each.topic.startswith("step")]

    assert steps(i=2, j=30, k=30, l=30) == [set("ijk"), set("ikl")]
    assert steps(i=30, j=30, k=30, l=2) == [set("jkl"), set("ijl")]


def test_more_operands_than_one_compiled_call_takes():
    text = ",".join(f"...{ascii_letters[at : at + 2]}" for at in range(20)) + "->...au"
    matrices = np.random.default_rng(0).integers(-1, 2, (20, 3, 2, 2), np.int8) + np.eye(2, dtype=np.int8)
    expected = [np.linalg.multi_dot(list(chain)) for chain in matrices.swapaxes(0, 1).astype(np.int64)]
    assert_array_equal(kernels.einsum(text, *matrices), expected, strict=True)


def test_result_types_follow_gemm_and_short_integers_never_wrap():
    def result_of(*dtypes):
        return kernels.einsum(",".join("i" * len(dtypes)), *(np.ones(2, dtype) for dtype in dtypes)).dtype

    assert [result_of("i1", "u1"), result_of("i2", "i1"), result_of("i1", "i1", "i1")] == ["i4", "i8", "i8"]
    assert [result_of("i1", "i1", "f4"), result_of("f4", "f8", "c8"), result_of("?", "?", "?")] == ["f4", "c16", "?"]
    large = np.full((400, 400), -128, np.int8)
    with pytest.raises(OverflowError, match="einsum: a sum does not fit"):
        kernels.einsum("ij,ji", large, large)
    assert kernels.einsum("ij,ji", large, large, dtype=np.int64) == 128**2 * large.size


def test_nan_reaches_only_the_results_that_depend_on_it():
    text, lengths = SCATTERED[1]
    a, b = operands_for(text, **lengths)
    a[0, 0, 0, 0], b[-1, -1, -1] = np.nan, np.nan
    assert_array_equal(np.isnan(kernels.einsum(text, a, b)), np.isnan(np.einsum(text, a, b)))


@pytest.mark.parametrize("text", ["ij->ji", "ij->i", "ii->i", "ij->"])
def test_an_infinite_part_of_a_lone_operand_leaves_the_other_alone(text):
    x = (np.arange(25) + 1j * np.arange(1, 26)).reshape(5, 5).astype(np.complex64)
    x.real[1, 1] = np.inf
    for operand, dtype in (x, "c8"), (kernels.conj(x), "c16"), (x.astype(">c8"), ">c16"), (x.astype("c16"), "c8"):
        expected = np.einsum(text, np.asarray(operand).astype(np.complex64))
        result = kernels.einsum(text, operand, out=np.empty(expected.shape, dtype))
        assert_array_equal([result.real, result.imag], [expected.real, expected.imag])


def test_describing_a_step_writes_nothing_past_its_record():
    memory = np.full(2 * size_of(Call), 0xAB, np.uint8)
    memory[: size_of(Product)] = 0
    step, whole, types, code = Product.from_buffer(memory), Call(), Types(), dtypes.F32.code
    step.whole, whole.config, step.codes[:] = whole.address, types.address, [code] * 3
    assert ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(export(describe_call))(step.address) == DONE
    assert (memory[size_of(Product) :] == 0xAB).all()


def test_out_may_overlap_the_operands():
    (x,) = operands_for("ijk", i=20, j=20, k=20)
    for text, operands in ("ijk->kij", [x]), ("ijk,jl->lki", [x, x[0]]), ("ijk,jl,ll->lki", [x, x[0], x[1]]):
        expected = kernels.einsum(text, *(each.copy() for each in operands))
        assert kernels.einsum(text, *operands, out=x) is x
        np.testing.assert_allclose(x, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    "axes", [0, 1, (2, 0), [[-1, 0], (0, 1)], (np.array([0]), range(1, 2)), np.int64(1), ((), [])], ids=str
)
def test_the_axes_of_tensordot(axes):
    a, b = np.arange(24.0).reshape(2, 3, 4), np.arange(40.0).reshape(4, 2, 5)
    assert_array_equal(kernels.tensordot(a, b, axes), np.tensordot(a, b, axes), strict=True)


A = np.ones((2, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ij,jk", A, A), r"'j' is 3 long in operand 0 \('ij', of shape \(2, 3\)\), but 2 in operand 1"),
        (("...,...", A, A.T), r"axis -2 of '...' is 2 long in operand 0"),
        (("ii", A), r"'i' repeats in operand 0"),
        (("ii", A[:1]), r"'i' repeats in operand 0"),
        (("ij,j", A, A), r"operand 1 \('j', of shape \(2, 3\)\) needs one letter for each axis"),
        (("ij,j", A), r"for 2 operand\(s\), but there are 1"),
        (("ij->k", A), r"'k', which no operand has"),
        (("ij->ii", A), r"'i', more than once"),
        (("i1", A), r"operand 0 has the subscripts 'i1', with a stray '1'"),
        (("i...->i", A), r"the result needs '...'"),
        (("ij->ji", A), r"out must have the result's shape"),
    ],
)
def test_a_refusal_names_the_letter_and_the_operands_and_writes_nothing(arguments, message):
    out = np.zeros((2, 3))
    with pytest.raises(ValueError, match=message):
        kernels.einsum(*arguments, out=out)
    assert not out.any()


def test_other_refusals():
    for axes in 3, -1, (2, 0), ([0, 0], [0, 1]), ([0], [0, 1]), ([0], [1], [0]):
        with pytest.raises(ValueError, match="tensordot: axes must"):
            kernels.tensordot(A, A, axes)
    with pytest.raises(ValueError, match="axis 1 of a is not"):
        kernels.tensordot(A, A[:1], (1, 0))
    with pytest.raises(TypeError, match="operand2 is float64, which the int64 result would truncate"):
        kernels.einsum(",,", 1, 2, A[0, 0], dtype=int)
    long = np.broadcast_to(1.0, 1 << 40)
    with pytest.raises((MemoryError, ValueError)):
        kernels.einsum("i,j", long, long)
    with pytest.raises(MemoryError, match="partial result"):
        kernels.einsum("ij,jk,ki", *[np.broadcast_to(1.0, (1 << 28, 1 << 28))] * 3)


def test_inside_njit():
    @numba.njit
    def forms(a, b, out, axis):
        kernels.einsum("ij,jk,kl", a[0], b, b, out=out)
        stack = kernels.einsum("...ij,kj->...ki", a, kernels.conj(b))
        return stack, kernels.einsum("ii,", b, 2.0), kernels.tensordot(a, b), kernels.tensordot(a, b, ((axis,), 0))

    a, b = np.arange(18.0).reshape(2, 3, 3), np.arange(9.0).reshape(3, 3) * (1 + 1j)
    out = np.empty_like(b)
    expected = b.conj() @ a.swapaxes(1, 2), 2 * b.trace(), np.tensordot(a, b), np.tensordot(a, b, (1, 0)), a[0] @ b @ b
    for found, wanted in zip((*forms(a, b, out, 1), out), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)
    with pytest.raises(ValueError, match="'j' is 2 long in operand 0"):
        forms(a[..., :2].copy(), b, out, 1)
    with pytest.raises(numba.TypingError, match="subscripts decides the result's type, so it must be a constant"):
        numba.njit(lambda text: kernels.einsum(text, 1.0))("")


def test_as_the_backend_of_opt_einsum():
    text = "αβ,βγδ,γε,δδ,εζ->ζα"
    operands = [np.random.default_rng(0).integers(-9, 9, [3] * len(term)) / 2 for term in text[:-4].split(",")]
    found = opt_einsum.contract(text, *operands, backend="tilejit.kernels")
    assert_array_equal(found, opt_einsum.contract(text, *operands))


def test_a_repeated_call_runs_no_python():
    def both():
        return kernels.einsum("ij,kj,kl", A, A, A), kernels.tensordot(A, A, [[0, 1], [0, 1]])

    for _ in range(2):
        kernels.explain("einsum", "ij,kj,kl", A, A, A), kernels.explain("tensordot", A, A), both()
    entered = []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name) if event == "call" else None)
    both()
    sys.setprofile(None)
    assert entered == ["both"]


def test_compare_and_warmup():
    a, b = operands_for("ijk,kjl", i=4, j=5, k=6, l=7)
    for call in ("einsum", "...jk,kjl", a, b), ("tensordot", a, b, ([1, 2], [1, 0])), ("einsum", a, [0, 1, 2]):
        assert kernels.compare(*call).error < 1e-6
        assert kernels.warmup(*call, progress=False).calls == 1


def measure_extra_memory():
    """Everything that the library allocates goes through Python's raw allocator or NumPy's."""
    big, small = np.ones((60, 80, 70, 72), np.float32), np.ones((80, 60), np.float32)  # 97 MB
    out = np.empty((72, 60, 70, 60), np.float32)
    contractions = [("akbc,kj->cjba", big, small, out), ("akbc,akcd->", big[..., :70], big, None)]
    for text, a, b, target in contractions:
        kernels.explain("einsum", text, a, b, out=target)
    tracemalloc.start()
    for text, a, b, target in contractions:
        kernels.einsum(text, a, b, out=target, threads=1)
    print(tracemalloc.get_traced_memory()[1])


@needs_linux
def test_a_pair_takes_under_32_megabytes():
    assert 0 < int(run(measure_extra_memory)) < 32_000_000
