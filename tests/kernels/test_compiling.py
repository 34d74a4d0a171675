"""Compiling survives signal handlers, small stacks and NUMBA_DISABLE_JIT, and refuses objects that it would misread."""

import ctypes
import faulthandler
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from harness.processes import needs_posix, run

from tilejit import kernels
from tilejit.kernels import subgroup
from tilejit.kernels.jit import c_api, signals
from tilejit.kernels.jit.compiling import compiling, on_large_stack

A = np.ones((40, 40), np.float32)
TILE = subgroup.Result("float32", 2, 4)


def interrupted(call, where, error):
    """`call()` with a signal, whose handler raises `error`, at the first Python call that satisfies `where`."""

    def handler(number, frame):
        raise error("from the handler")

    def send(frame, event, argument):
        if event == "call" and where(frame.f_code):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, handler)
    sys.setprofile(send)
    with pytest.raises(error, match="from the handler"):
        call()
    assert signal.getsignal(signal.SIGALRM) is handler
    return call()


def named(name):
    return lambda code: code.co_name == name


def interrupt_each_stage():
    """Each error is one that the code at that place catches for reasons of its own."""
    assert (interrupted(lambda: kernels.gemm(A, A), named("interpret"), TimeoutError) == 40).all()
    assert (interrupted(lambda: kernels.gemm(A, A, bias=2), named("_code_folder"), TimeoutError) == 42).all()
    double = numba.njit(lambda x: 2 * x)
    assert (interrupted(lambda: kernels.gemm(A, A, activation=double), named("run_pass"), TypeError) == 80).all()
    product, tile = numba.njit(lambda a: kernels.gemm(a, a)), numba.njit(lambda: subgroup.fill(TILE, 3))
    assert (interrupted(lambda: product(A), named("result_type"), ValueError) == 40).all()
    assert (interrupted(tile, lambda code: code is subgroup.fill.__wrapped__.__code__, ValueError) == 3).all()


@needs_posix
def test_a_handlers_exception_comes_out_and_breaks_nothing():
    run(interrupt_each_stage, TILEJIT_CACHE_DIR=os.devnull)


def defer_two_signals():
    seen = []

    def first(number, frame):
        seen.append(number)
        signal.signal(number, second)
        raise TimeoutError

    def second(number, frame):
        seen.append(-number)

    signal.signal(signal.SIGUSR1, first), signal.signal(signal.SIGUSR2, second)
    with tempfile.TemporaryFile() as traceback:
        faulthandler.register(signal.SIGUSR2, traceback, chain=True)  # a handler in C, above Python's
        with signals.signals_deferred():
            signal.raise_signal(signal.SIGUSR1), signal.raise_signal(signal.SIGUSR2)
            assert not seen
            with pytest.raises(TimeoutError):
                signals.checkpoint()
            signal.raise_signal(signal.SIGUSR1)
            assert seen == [signal.SIGUSR1, -signal.SIGUSR2]
        assert seen[2:] == [-signal.SIGUSR1] and signal.getsignal(signal.SIGUSR1) is second
        signal.raise_signal(signal.SIGUSR2)
        traceback.seek(0)
        assert traceback.read().count(b"most recent call first") == 2


@needs_posix
def test_deferred_handlers_all_run_and_stay_installed():
    run(defer_two_signals)


def compile_on_a_small_stack():
    def calls():
        assert (kernels.gemm(A, kernels.pack(A), activation="gelu") == 40).all()
        assert (kernels.gemm(A, A, activation=numba.njit(lambda x: 2 * x)) == 80).all()
        assert np.allclose(kernels.softmax(A.astype(np.float32)), 1 / 40)
        assert kernels.explain("gemm", A, A).assembly()
        assert (numba.njit(lambda a: kernels.gemm(a, a))(A) == 40).all()  # compiles ours with Numba's lock held

    try:
        # From 3.14 on, Python keeps a margin, and raises before Numba can compile anything in 64 KiB.
        threading.stack_size(size := (64 if sys.version_info < (3, 14) else 128) << 10)
    except ValueError:  # Arm's least
        threading.stack_size(size := 128 << 10)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(calls).result()
    assert threading.stack_size() == size


def test_a_thread_with_a_small_stack_can_compile():
    run(compile_on_a_small_stack, TILEJIT_CACHE_DIR=os.devnull)


def import_on_a_thread(folder):
    sys.path.insert(0, folder)
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(__import__, "model").result().result == 6


def test_a_module_that_a_thread_is_importing_can_use_its_cached_activation(tmp_path):
    """Loading from Numba's cache imports the function's module, which any other thread would wait for."""
    (tmp_path / "model.py").write_text(
        "import numba\nfrom tilejit import kernels\n"
        "result = kernels.gemm([1.0], [3.0], activation=numba.njit(cache=True)(lambda x: 2 * x))"
    )
    for _ in range(2):
        run(import_on_a_thread, str(tmp_path))


def test_compiling_goes_on_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    def compile_something():
        with compiling():
            assert on_large_stack(threading.get_ident) != threading.get_ident()
            with pytest.raises(ZeroDivisionError):
                on_large_stack(lambda: 1 / 0)
            monkeypatch.setattr(threading.Thread, "start", refuse)
            assert on_large_stack(threading.get_ident) == threading.get_ident()

    with ThreadPoolExecutor(1) as executor:
        executor.submit(compile_something).result()


def multiply_without_jit():
    large = np.ones((300, 300), np.float32)
    assert (numba.njit(lambda a: kernels.gemm(a, a, threads=2))(large) == 300).all()
    assert kernels.prelu(np.float32([-2]), 0.5) == -1
    assert numba.njit(multiply_without_jit) is multiply_without_jit
    with pytest.raises(TypeError, match="NUMBA_DISABLE_JIT"):
        kernels.gemm(A, A, activation=numba.njit(lambda x: x))
    with pytest.raises(TypeError, match="NUMBA_DISABLE_JIT"):
        numba.njit(lambda: subgroup.fill(TILE, 3))()


def test_numba_disable_jit_with_an_empty_cache():
    run(multiply_without_jit, NUMBA_DISABLE_JIT=1, TILEJIT_CACHE_DIR=os.devnull)


@pytest.mark.parametrize(
    ("record", "name"), [("Object", "float"), ("Builtin", "builtin"), ("Descriptor", "dtype"), ("Array", "array")]
)
def test_an_unknown_layout_is_refused(monkeypatch, record, name):
    c_api.check_layouts()
    fields = [("new_field", ctypes.c_int64), *getattr(c_api, record)._fields_]
    monkeypatch.setattr(c_api, record, type(record, (ctypes.Structure,), {"_fields_": fields}))
    with pytest.raises(ImportError, match=rf"layout of \w+'s {name}.* with NumPy {np.__version__}"):
        c_api.check_layouts()
