"""Bad calls get a short error that names the argument, and write nothing."""

import inspect
import pickle
import sys

import numba
import numpy as np
import pytest
from harness.processes import run

from tilejit import hwinfo, kernels
from tilejit.kernels import Clamp, PReLU, gemm, prelu, qgemm

F, I8 = np.ones((3, 3), np.float32), np.ones((3, 3), np.int8)
TEXT = np.dtypes.StringDType() if hasattr(np.dtypes, "StringDType") else str  # NumPy 2 added it
PACKED, QUANTIZED = kernels.pack(F), kernels.quantize(F)
GEMM_VARIANT, PRELU_VARIANT = kernels.variants("gemm", "float32")[0], kernels.variants("prelu", "float32")[0]
FOREIGN = next(row for row in kernels.variants("gemm", runnable=False) if not row.runs_on(hwinfo.features()))


@numba.njit
def untypable(x):
    return x.no_such_attribute


@numba.njit
def of_two(x, y):
    return x + y


@numba.njit
def gives_a_pair(x):
    return x, x


# The operation, its operands, its options, the error, and a part of the message.
REFUSED = [
    (gemm, (F, F[:2]), {}, ValueError, r"\(3, 3\).*\(2, 3\)"),
    (gemm, (F[:, :2], PACKED), {}, ValueError, r"\(3, 2\).*\(3, 3\)"),
    (gemm, (np.ones((2, 3, 3)), np.ones((4, 3, 3))), {}, ValueError, "stacks"),
    (gemm, (F, 2.0), {}, ValueError, "b is a scalar"),
    (gemm, (None, F), {}, TypeError, "a must be an array"),
    (gemm, (PACKED, F), {}, TypeError, "a must be an array"),
    (gemm, ([[1.0], [1.0, 2.0]], F), {}, ValueError, "a is not a regular array"),
    (gemm, (np.ma.array(F), F), {}, TypeError, "a is a masked array"),
    (gemm, (F, F.astype(complex)), {}, TypeError, "b is complex128.*imaginary"),
    (gemm, (F, F.astype(object)), {}, TypeError, "b has .* object"),
    (gemm, (F.astype(TEXT), F), {}, TypeError, "a has .*(String|U32)"),
    (gemm, (I8.astype("m8[s]"), F), {}, TypeError, "a has .* timedelta"),
    (gemm, (F[:2], F), {}, ValueError, r"out must have.*\(2, 3\)"),
    (gemm, (F, F), {"bias": np.ones(2)}, ValueError, r"bias .*\(2,\)"),
    (gemm, (F, F), {"bias": np.ones((2, 3, 3))}, ValueError, "bias"),
    (gemm, (F, F), {"bias": "one"}, TypeError, "bias"),
    (gemm, (F, F), {"bias": 1j}, TypeError, "bias"),
    (gemm, (F, F), {"residual": np.ones((3, 0))}, ValueError, "residual"),
    (gemm, (F, F), {"gate": np.ones(7)}, ValueError, "gate"),
    (gemm, (F.astype(int), F.astype(int)), {"gate": 2, "out": np.zeros(F.shape, int)}, TypeError, "gate"),
    (gemm, (F, F), {"alpha": F}, TypeError, "alpha must be a single number"),
    (gemm, (F, F), {"alpha": None}, TypeError, "alpha"),
    (gemm, (F, F), {"beta": "1"}, TypeError, "beta"),
    (gemm, (F, F), {"beta": 1, "out": None}, ValueError, "beta .* out"),
    (gemm, (F, F), {"out": F.tolist()}, TypeError, "out must be"),
    (gemm, (F, F), {"out": np.lib.stride_tricks.as_strided(F.copy(), strides=(0, 4))}, ValueError, "out has a stride"),
    (gemm, (F, F), {"dtype": np.float64}, TypeError, "dtype is float64 but out holds float32"),
    (gemm, (F, F), {"dtype": "nonsense"}, TypeError, "dtype is 'nonsense'"),
    (gemm, (F, F), {"dtype": "f4,,"}, TypeError, "dtype is"),
    (gemm, (F, F), {"dtype": [1]}, TypeError, "dtype"),
    (gemm, (F, F), {"dtype": object}, TypeError, "dtype has .* object"),
    (gemm, (F, I8), {"dtype": int, "out": None}, TypeError, "a is float32.*truncate"),
    (gemm, (I8, I8), {"alpha": 0.5, "out": None}, TypeError, "alpha .*truncate"),
    (gemm, (I8, I8), {"bias": F, "out": None}, TypeError, "bias .*truncate"),
    (gemm, (I8, I8), {"activation": "gelu", "out": None}, TypeError, "gelu .*truncate"),
    (gemm, (I8, I8), {"activation": PReLU(0.5), "out": None}, TypeError, "truncate"),
    (gemm, (I8, I8), {"dtype": bool, "out": None}, TypeError, "bool"),
    (gemm, (I8, QUANTIZED), {}, TypeError, "a is int8"),
    (gemm, (F, F), {"activation": "swish"}, ValueError, "'swish'; use 'relu'"),
    (gemm, (F, F), {"activation": np.tanh}, TypeError, "activation .*njit"),
    (gemm, (F, F), {"activation": []}, TypeError, "activation"),
    (gemm, (F, F), {"activation": PReLU}, TypeError, "activation"),
    (gemm, (F, F), {"activation": Clamp}, TypeError, "activation"),
    (gemm, (F, F), {"activation": "PReLU"}, ValueError, "activation"),
    (gemm, (F, F), {"activation": untypable}, TypeError, "activation untypable"),
    (gemm, (F, F), {"activation": of_two}, TypeError, "activation of_two"),
    (gemm, (F, F), {"activation": gives_a_pair}, TypeError, "activation gives_a_pair"),
    (gemm, (F, F), {"activation": PReLU([1, 2])}, ValueError, r"parameter .*\(2,\)"),
    (gemm, (F, F), {"activation": PReLU([1, 2, 3], axis=2)}, ValueError, "axis"),
    (gemm, (F, F), {"threads": 0}, ValueError, "threads must be at least 1"),
    (gemm, (F, F), {"threads": 1.5}, TypeError, "threads must be a whole number"),
    (gemm, (F, F), {"threads": 2**70}, ValueError, "threads"),
    (gemm, (F, F), {"variant": "fastest"}, ValueError, "variant 'fastest'.*variants"),
    (gemm, (F, F), {"variant": FOREIGN}, ValueError, f"{FOREIGN} needs"),
    (gemm, (F, F), {"variant": PRELU_VARIANT}, ValueError, "not a gemm variant"),
    (gemm, (F, F), {"variant": kernels.variants("gemm", "int8")[0]}, ValueError, "cannot give"),
    (gemm, (F, F), {"scale": 2}, TypeError, "scale"),
    (gemm, (F, F, F), {}, TypeError, "positional"),
    (gemm, (F,), {}, TypeError, "'b'"),
    (gemm, (F, F), {"a": F}, TypeError, "'a'"),
    (qgemm, (F, I8), {}, TypeError, "a is float32"),
    (qgemm, (I8, QUANTIZED), {}, TypeError, "quantized"),
    (qgemm, (I8, I8), {"a_zero_point": 128}, ValueError, "a_zero_point must lie within"),
    (qgemm, (I8, I8.view(np.uint8)), {"b_zero_point": [0, -1, 0]}, ValueError, "b_zero_point must lie within"),
    (qgemm, (I8, I8), {"a_zero_point": [1, 2]}, ValueError, r"a_zero_point .*\(2,\)"),
    (qgemm, (I8, I8), {"b_zero_point": I8}, ValueError, "b_zero_point"),
    (qgemm, (I8, I8), {"a_zero_point": 1.5}, TypeError, "a_zero_point"),
    (qgemm, (I8, I8), {"bias": F}, TypeError, "bias"),
    (qgemm, (I8, I8), {"scale": [1.0, 2.0]}, ValueError, "scale"),
    (qgemm, (I8, I8), {"scale": 0.5, "dtype": np.int32, "out": None}, TypeError, "scale"),
    (qgemm, (I8, I8), {"out_zero_point": 1}, TypeError, "out_zero_point"),
    (qgemm, (I8, I8), {"out_zero_point": -1, "dtype": np.uint8, "out": None}, ValueError, "out_zero_point"),
    (prelu, (I8, 0.5), {}, TypeError, "x is int8"),
    (prelu, (F, None), {}, TypeError, "slope"),
    (prelu, (F, PACKED), {}, TypeError, "slope"),
    (prelu, (F, [1, 2]), {}, ValueError, r"slope .*\(2,\)"),
    (prelu, (F, F), {"axis": 0}, ValueError, "slope must be"),
    (prelu, (F, F[0]), {"axis": -3}, ValueError, "axis .*-3"),
    (prelu, (F, F[0]), {"axis": 2**62}, ValueError, "axis"),
    (prelu, (F, F[0]), {"axis": 1.0}, TypeError, "axis"),
    (prelu, (F.astype(float), 0.5), {}, TypeError, "out holds float32"),
    (prelu, (F[0], 0.5), {}, ValueError, "out must have"),
    (prelu, (F, 0.5), {"variant": GEMM_VARIANT}, ValueError, "not a prelu variant"),
    (prelu, (F, 0.5), {"variant": kernels.variants("prelu", "float64")[0]}, ValueError, "not for float32"),
]


@pytest.fixture(scope="module")
def options_seen_in_good_calls():
    """The compiled entry remembers options that Python has accepted, which must not let them through elsewhere."""
    gemm(F, F, activation=PReLU(0.5), variant=GEMM_VARIANT)
    gemm(F, F, activation=Clamp(0, 1))
    prelu(F, 0.5, variant=PRELU_VARIANT)


@pytest.mark.usefixtures("options_seen_in_good_calls")
@pytest.mark.parametrize(("operation", "operands", "options", "error", "message"), REFUSED, ids=[r[4] for r in REFUSED])
def test_a_refused_call_says_why_and_writes_nothing(operation, operands, options, error, message):
    out = np.full((3, 3), 7, np.float32)
    for _ in range(2):
        with pytest.raises(error, match=message) as caught:
            operation(*operands, **{"out": out} | options)
        assert "\n" not in str(caught.value) and "nopython" not in str(caught.value)
    assert (out == 7).all()


def test_an_empty_view_of_out_is_no_bias():
    out = np.full((3, 3), 7, np.float32)
    for bias in (out[1, 1:1], out[1:1], out[:, 1:1]):
        with pytest.raises(ValueError, match="bias"):
            gemm(F, F, bias=bias, out=out)


def test_sparse_arrays():
    sparse = pytest.importorskip("scipy.sparse")
    with pytest.raises(TypeError, match="b is a sparse array"):
        gemm(F, sparse.csr_array(F))


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (kernels.pack, (F[0],), ValueError, r"2-D .*\(3,\)"),
        (kernels.pack, (F, np.int8), TypeError, "quantize"),
        (kernels.pack, (F * 1e6, np.float16), OverflowError, "float16"),
        (kernels.pack, ([[300]], np.uint8), OverflowError, "uint8"),
        (kernels.quantize, (I8,), TypeError, "b is int8"),
        (kernels.quantize, (F * np.nan,), ValueError, "NaN"),
        (kernels.quantize, (F, 3), ValueError, "bits"),
        (kernels.quantize, (F, 4, 0), ValueError, "block"),
        (kernels.variants, ("conv",), ValueError, "'conv'; use"),
        (kernels.prelu_config, ("int8",), TypeError, "int8"),
        (kernels.prelu_config, ("float32", "avx2"), TypeError, "features"),
        (kernels.set_num_threads, (0,), ValueError, "at least 1"),
        (Clamp, (1, 0), ValueError, "low <= high"),
        (Clamp, (np.nan, 0), ValueError, "low <= high"),
        (PReLU, ("steep",), TypeError, "slope"),
    ],
)
def test_the_other_functions(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)


def refuse_the_setting(name):
    square = np.ones((200, 200), np.float32)
    with pytest.raises(ValueError, match=name):
        gemm(square, square)


def test_a_bad_number_of_threads_in_the_environment():
    run(refuse_the_setting, "TILEJIT_NUM_THREADS", TILEJIT_NUM_THREADS="many")


@pytest.mark.parametrize("operation", [gemm, qgemm, prelu], ids=lambda operation: operation.__name__)
def test_the_operations_behave_as_functions(operation):
    first, second, *options = inspect.signature(operation).parameters.values()
    x = F if operation is prelu else I8
    defaults = {"".join(option.name): option.default for option in options}  # names that are not interned
    assert (operation(**{second.name: x, first.name: x}, **defaults) == operation(x, x)).all()
    assert pickle.loads(pickle.dumps(operation)) is operation


def compute_without_ml_dtypes():
    sys.modules["ml_dtypes"] = None
    assert gemm(F, PACKED)[0, 0] == 3
    for call in (lambda: kernels.pack(F, "bfloat16"), lambda: gemm(F, F, dtype="bfloat16")):
        with pytest.raises(ModuleNotFoundError, match="bfloat16 needs ml_dtypes: pip install ml_dtypes"):
            call()


def test_only_bfloat16_needs_ml_dtypes():
    run(compute_without_ml_dtypes)
