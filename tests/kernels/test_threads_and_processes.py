"""The kernels as a guest in someone's process: its threads, forks, signals and exit."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from harness import mixed_calls
from harness.plans import paths_of
from harness.processes import TIMEOUT, needs_posix, run

from tilejit import kernels

SQUARE = np.ones((300, 300), np.float32)


def threaded_product(b=SQUARE):
    assert (kernels.gemm(SQUARE, b, threads=3) == 300).all()
    return os.getpid()


def ones(*shape):
    """Of any size, in no memory."""
    return np.broadcast_to(np.float32(1), shape)


@pytest.mark.kernel
def test_eight_threads_making_mixed_calls():
    assert mixed_calls.hammer(mixed_calls.checked_calls(), 8, calls_each=100) == 800


def test_concurrent_callers_each_get_their_own_data():
    def own_numbers(number):
        a = np.full((100_000, 3), float(number), order="CF"[number % 2])
        return all((kernels.gemm(a, np.eye(3)) == number).all() for _ in range(20))

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(own_numbers, range(4)))


def race_for_the_first_call():
    with ThreadPoolExecutor(8) as executor:
        assert len(list(executor.map(threaded_product, [SQUARE.astype(code) for code in "efdb" * 2]))) == 8


def test_threads_that_race_for_the_first_call():
    run(race_for_the_first_call)


def load_tbb():
    """Its wheel puts the library in the environment's own folder, where the system's loader does not look."""
    for library in Path(sys.prefix, "lib").glob("libtbb.so.12"):
        ctypes.CDLL(str(library))


def multiply_inside_prange(layer):
    load_tbb()

    @numba.njit(parallel=True)
    def products(a, b, out):
        for index in numba.prange(len(a)):
            kernels.gemm(a[index], b, out=out[index], threads=3)

    a = SQUARE * np.arange(6, dtype=np.float32)[:, None, None]
    out = np.zeros_like(a)
    with ThreadPoolExecutor(2) as executor:
        others = [executor.submit(threaded_product) for _ in range(200)]
        for _ in range(5):
            products(a, SQUARE, out)
    assert all(future.result() for future in others)
    assert (out == 300 * a).all() and numba.threading_layer() == layer
    if hasattr(os, "fork"):
        fork_and_multiply()


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_inside_prange_beside_other_callers_and_then_after_a_fork(layer):
    load_tbb()
    pytest.importorskip(f"numba.np.ufunc.{layer}{'' if layer == 'workqueue' else 'pool'}", exc_type=ImportError)
    run(multiply_inside_prange, layer, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=3)


# Work that would take seconds or more, by each of the driver's loops.
ENDLESS = {
    "one large product": lambda: (ones(3000, 3_000_000), ones(3_000_000, 3000), np.zeros((3000, 3000), np.float32)),
    "one deep product": lambda: (ones(8, 1 << 34), ones(1 << 34, 8), np.zeros((8, 8), np.float32)),
    "the copy of what overlaps out": lambda: windows_over_out(20_000),
    "a stack": lambda: stack_of(10**7, 1, 30_000),
    "a stack of deep products": lambda: stack_of(10**7, 1, 70_000),
}


def stack_of(count, size, depth):
    factor = np.broadcast_to(np.ones((size, depth), np.float32), (count, size, depth))
    shifted = np.lib.stride_tricks.as_strided(
        np.ones(count + size * depth, np.float32), factor.shape, (4, 4 * depth, 4)
    )
    return factor, shifted.swapaxes(1, 2), np.zeros((count, size, size), np.float32)


def windows_over_out(size):
    line = np.ones(4 * size, np.float32)
    return np.lib.stride_tricks.sliding_window_view(line[::2], size)[:size], ones(size), line[:size]


def interrupt_endless_products():
    a, b, out = windows_over_out(300)
    kernels.gemm(a, b, out=out)  # compiles the copying
    threaded_product()
    for name, operands in ENDLESS.items():
        for threads in (1, 3):
            a, b, out = operands()
            paths_of("gemm", a, b, out=np.empty_like(out))  # compiles, so that the signal meets the product
            # The timer's thread can only send the signal if the product lets go of the GIL.
            timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
            start = time.thread_time()
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                kernels.gemm(a, b, out=out, threads=threads)
            # This thread's own CPU time, which a busy machine does not stretch.
            assert time.thread_time() - start < 0.05 + 0.2, name
            out[...] = -1
            threaded_product()
            assert (out == -1).all(), name


def test_ctrl_c_stops_a_long_product_and_its_workers():
    run(interrupt_endless_products)


def interrupt_compiling():
    """At ever later calls of Python functions, until compiling gets to its end."""
    interruptions = 0
    while True:
        countdown = iter(range(int(300 * 1.7**interruptions), -1, -1))

        def trace(frame, event, argument, countdown=countdown):
            if next(countdown, None) == 0:
                signal.raise_signal(signal.SIGINT)

        try:
            sys.setprofile(trace)
            threaded_product()
            break
        except KeyboardInterrupt:
            interruptions += 1
        finally:
            sys.setprofile(None)
    assert interruptions > 5
    with ThreadPoolExecutor(1) as executor:  # no lock was left held
        executor.submit(threaded_product, SQUARE.astype(np.float16)).result(TIMEOUT)


def test_ctrl_c_during_the_first_compile(tmp_path):
    run(interrupt_compiling, TILEJIT_CACHE_DIR=tmp_path)


def call_from_a_signal_handler():
    def handler(number, frame):
        threaded_product()
        raise TimeoutError

    signal.signal(signal.SIGALRM, handler)
    a, b, out = ENDLESS["one large product"]()
    paths_of("gemm", a, b, out=out)
    with pytest.raises(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        kernels.gemm(a, b, out=out, threads=3)


@needs_posix
def test_a_signal_handler_may_call_the_kernels():
    run(call_from_a_signal_handler)


def fork_and_multiply(b=SQUARE):
    child = os.fork()
    if child == 0:
        signal.alarm(TIMEOUT // 2)
        try:
            threaded_product(b)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def fork_at_awkward_times():
    threaded_product()
    fork_and_multiply()
    stop = threading.Event()

    def keep_multiplying():
        while not stop.is_set():
            threaded_product()

    def keep_compiling():
        for _ in range(3):
            kernels.gemm(SQUARE[:1, :1], SQUARE[:1, :1], activation=numba.njit(lambda x: x + 1))

    with ThreadPoolExecutor(2) as executor:
        executor.submit(fork_and_multiply).result()
        busy = [executor.submit(keep_multiplying), executor.submit(keep_compiling)]
        try:
            for _ in range(10):
                fork_and_multiply(SQUARE.astype(np.float16))  # new to the child, which must take the compiler's lock
        finally:
            stop.set()
        assert [future.result() for future in busy] == [None, None]


@needs_posix
def test_fork_after_threads_and_during_calls_and_compiles():
    run(fork_at_awkward_times)


def test_spawned_processes_take_packed_weights():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert (executor.submit(kernels.gemm, SQUARE, kernels.pack(SQUARE), threads=3).result(TIMEOUT) == 300).all()


def exit_in_the_middle():
    def keep_multiplying():
        while True:
            threaded_product()

    a, b, out = ENDLESS["one large product"]()
    paths_of("gemm", a, b, out=out)
    threaded_product()
    threading.Thread(target=kernels.gemm, args=(a, b), kwargs={"out": out, "threads": 3}, daemon=True).start()
    threading.Thread(target=keep_multiplying, daemon=True).start()
    threaded_product()
    print("leaving")


def test_a_clean_exit_while_daemon_threads_are_in_calls():
    for _ in range(2):
        assert run(exit_in_the_middle) == "leaving\n"
