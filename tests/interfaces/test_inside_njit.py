"""`gemm`, `qgemm` and `prelu` give inside @njit what they give from Python, bit for bit, and refuse the same things."""

import _thread
import ctypes
import ctypes.util
import os
import subprocess
import sys
import textwrap
import threading

import ml_dtypes
import numpy as np
import pytest
from numba import njit, prange
from numba.core.errors import TypingError

from tilejit import kernels
from tilejit.kernels import Clamp, PReLU, as_bfloat16, as_float16, gemm, prelu, qgemm

pytestmark = pytest.mark.kernel


def numbers(*shape, dtype=np.float32):
    values = np.random.default_rng(shape).integers(-9, 10, shape)
    return (values / 4 if np.dtype(dtype).kind not in "iu" else values).astype(dtype)


A, B, ROW = numbers(6, 8), numbers(8, 16), numbers(16)
A8, B8 = numbers(6, 8, dtype=np.int8), numbers(8, 16, dtype=np.int8)
LEAKY, HALF_SLOPES, LIMITS = PReLU(ROW), PReLU(ROW.astype(np.float16)), Clamp(-1, 2.5)
PORTABLE = kernels.variants("gemm", "float32")[-1]


@njit
def squared(x):
    return x * x


@njit
def fussy(x):
    if x > 3:
        raise ArithmeticError("too large")
    return x


def bits(array, dtype):
    return array.astype(dtype).view(np.uint16)


def assert_same(found, expected):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif np.ndim(expected) == 0:
        assert found == expected
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.f_contiguous == expected.flags.f_contiguous


CALLS = {
    "shapes": (
        lambda a, b, s: (gemm(a, b), gemm(s, b), gemm(a[0], b), gemm(a, b[:, 0]), gemm(a[0], a[1]), gemm(a[:0], b)),
        *(A, B, numbers(2, 3, 6, 8)),
    ),
    "every keyword": (
        lambda a, b, r: gemm(
            b=b, a=a, bias=r, residual=a[:, :1], activation="gelu", alpha=0.5, beta=2, out=np.ones((6, 16), np.float32),
            dtype=np.float32, threads=2, variant=None,
        ),
        *(A, B, ROW),
    ),
    "numbers of other types": (
        lambda a, b: gemm(a, b, alpha=np.float32(0.1), beta=0.0, bias=np.int8(3), residual=True), A, B
    ),
    "out overlaps": (lambda a: (lambda c: gemm(c, c, out=c))(a[:, :6].copy()), A),
    "integers": (lambda a, b: (gemm(a, b), gemm(a, b, dtype=b.dtype), gemm(a, b, dtype=float, alpha=1)), A8, B8),
    "qgemm": (
        lambda a, b, bias, scale: (
            qgemm(a, b, a_zero_point=3, b_zero_point=b[0], bias=bias, out_zero_point=0),
            qgemm(a, b, scale=scale, activation="relu", out_zero_point=7, dtype=np.uint8),
        ),
        *(A8, B8, numbers(16, dtype=np.int32), ROW),
    ),
    "packed": (lambda a, p, q: (gemm(a, p), a @ p, gemm(a[0], q)), A, kernels.pack(B), kernels.quantize(B)),
    "activations built in place": (
        lambda a, b, r: (
            gemm(a, b, activation=PReLU(r)),
            gemm(a, b, activation=PReLU(a[:, 0], axis=0)),
            gemm(a, b, activation=Clamp(high=2.5, low=-1)),
        ),
        *(A, B, ROW),
    ),
    "activations passed in": (
        lambda a, b, p, c, h, f, name: (
            gemm(a, b, activation=p), gemm(a, b, activation=c), gemm(a, b, activation=h), gemm(a, b, activation=f),
            gemm(a, b, activation=name),
        ),
        *(A, B, LEAKY, LIMITS, HALF_SLOPES, squared, "gelu"),
    ),
    "global activations": (
        lambda a, b: (
            gemm(a, b, activation=LEAKY), gemm(a, b, activation=LIMITS), gemm(a, b, activation=HALF_SLOPES),
            gemm(a, b, activation=squared),
        ),
        *(A, B),
    ),
    "variants": (lambda a, b, v: (gemm(a, b, variant=PORTABLE), gemm(a, b, variant=v)), A, B, PORTABLE),
    "maybe None": (
        lambda a, b, r: (gemm(a, b, bias=r if len(a) > 9 else None), gemm(a, b, bias=r if len(a) < 9 else None)),
        *(A, B, ROW),
    ),
    "prelu": (
        lambda x, r: (
            prelu(x, r), prelu(x.T, r, axis=0), prelu(x, 0.25, threads=1, variant="f32_prelu_scalar_2x4"),
            prelu(x, r, out=np.empty_like(x)), prelu(-2.0, 0.5),
        ),
        *(B, ROW),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CALLS)
def test_same_as_from_python(name):
    function, *arguments = CALLS[name]
    assert_same(njit(function)(*arguments), function(*arguments))


def test_16_bit_floats_come_and_go_as_their_bits():
    @njit
    def products(a, b, brain, out):
        gemm(as_float16(a), as_float16(b), out=as_bfloat16(out))
        halves = gemm(as_float16(a), as_float16(b))
        scalar = gemm(as_float16(a[0]), as_float16(a[1]))
        return halves.bits, scalar, prelu(as_bfloat16(brain), 0.5).bits, gemm(A, B, dtype="bfloat16").bits

    out, brain = np.zeros((6, 16), np.uint16), ml_dtypes.bfloat16
    found = products(bits(A, np.float16), bits(B, np.float16), bits(B, brain), out)
    expected = bits(A @ B, np.float16), A[0] @ A[1], bits(np.where(B < 0, B / 2, B), brain), bits(A @ B, brain)
    assert_same((*found, out), (*expected, bits(A @ B, brain)))


def test_activations_keep_their_attributes_and_can_be_returned():
    slope, limits = njit(lambda p, c: (PReLU(p.slope * 2, 1), Clamp(c.low - 1, c.high)))(LEAKY, LIMITS)
    assert (slope.slope.tolist(), slope.axis, limits.low, limits.high) == ((ROW * 2).tolist(), 1, -2, 2.5)


def test_a_16_bit_slope_can_be_returned():
    slope = np.arange(8, dtype=np.float16)[::2]
    activation = kernels.PReLU(slope)
    for returned in (njit(lambda given: given)(activation), njit(lambda: activation)()):
        np.testing.assert_array_equal(returned.slope, slope, strict=True)


def test_the_arrays_inside_globals_are_read_only():
    activation, conjugate = kernels.PReLU(np.ones(2)), kernels.conj(np.zeros((2, 2), complex))

    def writes_slope():
        activation.slope[0] = 2

    def writes_array():
        conjugate.array[0, 0] = 2

    for function in (writes_slope, writes_array):
        with pytest.raises(TypingError, match="readonly"):
            njit(function)()
    either = njit(lambda x, given, flag: gemm(x, x, activation=activation if flag else given))
    x = np.array([[0.0, 1], [-1, 0]])
    assert [either(x, PReLU(np.full(2, 3.0)), flag)[0, 0] for flag in (True, False)] == [-1, -3]


def test_out_is_returned_and_nothing_leaks():
    function, out = njit(lambda a, b, c, p: gemm(a, b, out=c, activation=p)), np.empty((6, 16), np.float32)
    before = sys.getrefcount(out), sys.getrefcount(ROW)
    assert all(function(A, B, out, LEAKY) is out for _ in range(5))
    assert (sys.getrefcount(out), sys.getrefcount(ROW)) == before


def test_an_activation_that_cannot_be_pickled():
    erf = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m")).erf
    erf.argtypes, erf.restype = [ctypes.c_double], ctypes.c_double
    activation = njit(lambda x: erf(x))
    assert_same(njit(lambda a, b: gemm(a, b, activation=activation))(A, B), gemm(A, B, activation=activation))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: gemm(A, B, dtype=np.int32), "a is float32, which the int32 result would truncate"),
        (lambda: gemm(A, B, alpha=1j), "alpha is complex128, and the float32 result would lose"),
        (lambda: gemm(A, (1, 2)), "b must be an array"),
        (lambda: gemm(A, B, activation="rule"), "activation is 'rule'"),
        (lambda: gemm(A, B, out=A), "out is read-only"),
        (lambda: gemm(A, B, alpha=ROW), "alpha must be a single number"),
        (lambda: gemm(A, B, biass=ROW), "unexpected keyword argument 'biass'"),
        (lambda: gemm(A, B, variant="fastest"), "'fastest' is not a gemm variant"),
        (lambda: gemm(A, B, threads=1.5), "threads must be a whole number"),
        (lambda: qgemm(A, B8), "qgemm takes int8 or uint8"),
        (lambda: prelu(A8, 0.5), "x is int8"),
    ],
)
def test_refused_while_compiling(function, message):
    with pytest.raises(TypingError, match=message):
        njit(function)()


@njit(nogil=True)
def into(a, b, out, beta=0.0, threads=1, low=0):
    gemm(a, b, out=out, beta=beta, threads=threads, activation=Clamp(low, 6))


def test_refused_while_running_with_nothing_written():
    out = np.zeros((6, 16), np.int32)
    with pytest.raises(ValueError, match=r"a has shape \(6, 8\) and b \(7, 16\)"):
        into(A8, B8[:7], out, 0.0, 1, 0)
    with pytest.raises(TypeError, match=r"beta is a float.*, which the int32 result would truncate"):
        into(A8, B8, out, 0.5, 1, 0)
    with pytest.raises(ValueError, match="threads must be at least 1"):
        into(A8, B8, out, 0.0, 0, 0)
    with pytest.raises(ValueError, match="low <= high"):
        into(A8, B8, out, 0.0, 1, 7)
    with pytest.raises(ValueError, match="activation must be one of the names relu"):
        njit(lambda name: gemm(A, B, activation=name))("rulé")
    assert not out.any()


def test_a_users_exception_arrives_and_a_caught_one_is_gone():
    layer = njit(lambda a, b: gemm(a, b, activation=fussy))

    @njit
    def is_refused(b):  # apart, since from Python 3.12 on Numba overlooks a `try` that follows an `except` block
        try:
            gemm(b, b)
        except Exception:
            return True
        return False

    @njit
    def attempt(a, b):
        if not is_refused(b):
            return np.float32(98)
        try:
            layer(a, b)
        except Exception:
            return gemm(a[:5], b[:, :3])[0, 0]  # a new kind of call, which has to ask Python
        return np.float32(99)

    with pytest.raises(ArithmeticError, match="too large"):
        layer(A, B)
    assert attempt(A, B) == A[0] @ B[:, 0]


def test_keywords_inside_try():
    @njit
    def attempt(a, b):
        try:
            return gemm(b=b, a=a, activation=Clamp(high=1, low=0))
        except Exception:
            return a

    assert np.array_equal(attempt(A, B), np.clip(A @ B, 0, 1))


def test_many_threads_with_and_without_the_gil():
    a, b = numbers(192, 256), numbers(256, 128)
    functions = [njit(lambda a, b: gemm(a, b, threads=2), nogil=nogil) for nogil in (False, True)]
    results = []
    threads = [threading.Thread(target=lambda f=f: results.extend(f(a, b) for _ in range(20))) for f in functions * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 80 and all(np.array_equal(result, a @ b) for result in results)


@pytest.mark.parametrize("nogil", [False, True])
def test_ctrl_c_ends_a_long_product(nogil):
    function = njit(lambda a, b: gemm(a, b), nogil=nogil)
    endless = np.broadcast_to(np.float32(1), (96, 1 << 28))
    assert function(endless[:, :4096], endless.T[:4096]).min() == 4096
    kernels.explain("gemm", endless, endless.T)
    threading.Timer(0.05, _thread.interrupt_main).start()  # which also needs the GIL to have been released
    with pytest.raises(KeyboardInterrupt):
        function(endless, endless.T)
    assert function(endless[:, :4096], endless.T[:4096]).min() == 4096


def test_inside_prange():
    @njit(parallel=True)
    def layers(a, b, activation, out):
        for index in prange(len(a)):
            gemm(a[index], b, activation=activation, out=out[index])

    a, out = numbers(5, 6, 8), np.zeros((5, 6, 16), np.float32)
    layers(a, kernels.pack(B), LEAKY, out)
    assert_same(out, gemm(a, B, activation=LEAKY))


def run(folder, program, **environment):
    (folder / "program.py").write_text(textwrap.dedent(program)) if program else None
    command = [sys.executable, "program.py"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done


def test_cached_code_runs_in_a_new_process(tmp_path):
    program = """
        import os, numpy as np
        from numba import njit
        from tilejit import kernels

        @njit
        def doubled(x):
            return 2 * x

        @njit(cache=True)
        def layer(a, b):
            return kernels.gemm(a, b, activation=doubled)[0, 0]

        a, b = np.ones((6, 8), np.float32), np.ones((8, 16), np.float32)
        if os.environ.get("FIRST"):  # so that the two processes number activations and layouts differently
            kernels.gemm(a, b, activation=njit(lambda x: -x))
            kernels.pack(b.astype(np.int8))
        print(layer(a, kernels.pack(b)), sum(layer.stats.cache_hits.values()))
        try:
            layer(b, kernels.pack(b))
        except ValueError as error:
            print(error)
    """
    first, second = run(tmp_path, program, FIRST="1").stdout.split("\n"), run(tmp_path, None).stdout.split("\n")
    assert (first[0], second[0]) == ("16.0 0", "16.0 1")
    assert "a has shape (8, 16) and b (8, 16)" in second[1]


def test_a_prange_worker_reports_its_exception_and_starts_no_threads(tmp_path):
    program = """
        import numpy as np
        from numba import njit, prange
        from tilejit import kernels
        from tilejit.kernels.threads.pool import pool

        @njit
        def product(a, b, beta, out):
            kernels.gemm(a, b, beta=beta, out=out, threads=2)

        @njit(parallel=True)
        def products(a, b, betas, out):
            for index in prange(len(a)):
                product(a[index], b, betas[index], out[index])

        a, b, out = np.ones((2, 192, 256), np.int8), np.ones((256, 128), np.int8), np.zeros((2, 192, 128), np.int32)
        products(a, b, np.array([0, 0.5]), out)
        products(a, b, np.zeros(2), out)
        print(np.unique(out), pool().started)
    """
    done = run(tmp_path, program, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2")
    assert done.stdout == "[256] 0\n"
    assert done.stderr.count("prange worker: TypeError: beta is a float") == 1
