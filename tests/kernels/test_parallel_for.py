"""Users' own loops on the pool."""

import ctypes
import signal
import sys
import threading

import numpy as np
import pytest
from harness.processes import run
from harness.teams import many_cpus, units_by_helpers
from numba import TypingError, njit, objmode, prange

from tilejit import kernels
from tilejit.kernels import parallel_for


@pytest.fixture(autouse=True)
def as_on_a_large_machine():
    with many_cpus():
        yield


@njit
def visit(index, counts, step):
    counts[index] += step


@pytest.mark.parametrize("threads", [None, 1, 5])
def test_each_index_runs_once(threads):
    for count in (0, 1, 2, 7, 100_003):
        counts = np.zeros(count + 1, np.int64)
        parallel_for(visit, count, counts, 3, threads=threads)
        assert counts.tolist() == [3] * count + [0]


@njit
def meet(index, arrived):
    """Returns only once two threads are inside."""
    arrived[index] = 1
    while kernels.gemm(arrived, arrived) < 2:
        pass


def test_helpers_take_part():
    before = units_by_helpers()
    parallel_for(meet, 2, np.zeros(2), threads=2)
    assert units_by_helpers() == before + 1


@njit
def layer(index, stack, weights, out):
    kernels.gemm(stack[index], weights, activation="relu", out=out[index])
    parallel_for(visit, out.shape[1], out[index], 1)


def test_inside_njit_with_operations_and_loops_in_the_body():
    @njit
    def model(stack, weights):
        out = np.empty_like(stack)
        kernels.parallel_for(layer, len(stack), stack, weights, out, threads=4)
        return kernels.gemm(out, weights)

    stack = np.random.default_rng(0).standard_normal((9, 100, 100), np.float32)
    weights = kernels.pack(stack[0])
    assert (model(stack, weights) == kernels.gemm(kernels.gemm(stack, weights, activation="relu") + 1, weights)).all()


def test_inside_prange():
    @njit(parallel=True)
    def rows(counts):
        for row in prange(len(counts)):
            parallel_for(visit, counts.shape[1], counts[row], row)

    counts = np.zeros((4, 50), np.int64)
    rows(counts)
    assert (counts == np.arange(4)[:, None]).all()


def refuse(index):
    raise LookupError(f"no {index}")


@njit
def failing(index, arrived, culprit, how):
    meet(index, arrived)
    if index == culprit and how == 0:
        raise KeyError(index)
    if index == culprit and how == 1:
        kernels.gemm(arrived, np.ones(3))


@njit
def failing_in_python(index, arrived, culprit, how):
    meet(index, arrived)
    if index == culprit:
        with objmode():
            refuse(index)


@pytest.mark.parametrize("culprit", [0, 1], ids=["caller", "helper"])
def test_an_exception_reaches_the_caller(culprit, capfd):
    cases = (
        (failing, KeyError, str(culprit)),
        (failing, ValueError, r"\(2,\) and b \(3,\)"),
        (failing_in_python, LookupError, "no"),
    )
    for how, (body, error, message) in enumerate(cases):
        with pytest.raises(error, match=message):
            parallel_for(body, 2, np.zeros(2), culprit, how, threads=2)
    assert capfd.readouterr().err == ""


def test_try_catches_it():
    @njit
    def attempt(culprit):
        try:
            parallel_for(failing, 2, np.zeros(2), culprit, 0, threads=2)
        except Exception:
            return False
        return True

    assert [attempt(culprit) for culprit in (0, 1, 2)] == [False, False, True]


def test_refusals():
    counts = np.zeros(3, np.int64)
    with pytest.raises(TypeError, match="njit"):
        parallel_for(visit.py_func, 3, counts, 1)
    with pytest.raises(TypeError, match="count must be a whole number"):
        parallel_for(visit, 3.0, counts, 1)
    with pytest.raises(ValueError, match="threads"):
        parallel_for(visit, 3, counts, 1, threads=0)
    with pytest.raises((TypingError, TypeError), match="step"):
        parallel_for(visit, 3, counts)
    with pytest.raises(TypeError, match="list"):
        parallel_for(visit, 3, [0, 0, 0], 1)
    assert not counts.any()


def interrupt_an_endless_loop():
    endless = njit(lambda index, counts: visit(0, counts, np.sin(index)))
    parallel_for(endless, 100, np.zeros(1))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        parallel_for(endless, 1 << 60, np.zeros(1))


def test_ctrl_c():
    run(interrupt_an_endless_loop)


def interrupt_a_loop_that_turns_costly():
    cheap, state = 3_000_000, np.zeros(2)
    send = ctypes.CFUNCTYPE(ctypes.c_int)(("PyErr_SetInterrupt", ctypes.pythonapi))

    @njit
    def body(index, state):
        if index == cheap:
            send()
        if index >= cheap:
            state[0] += 1
            for step in range(300):
                state[1] = np.sin(state[1] + step)

    with pytest.raises(KeyboardInterrupt):
        parallel_for(body, cheap + 500_000, state, threads=1)
    assert state[0] < 250_000


def test_ctrl_c_after_many_cheap_indices():
    run(interrupt_a_loop_that_turns_costly)


def test_a_cached_caller_runs_in_a_new_process(tmp_path):
    (tmp_path / "cached_loop.py").write_text("""
import numpy as np
from numba import njit
from tilejit import kernels

@njit
def square(index, values):
    values[index] **= 2

@njit(cache=True)
def squares(values):
    kernels.parallel_for(square, len(values), values)
    return values.sum()
""")
    assert [run(call_the_cached_loop, str(tmp_path)).split() for _ in range(2)] == [["30", "0"], ["30", "1"]]


def call_the_cached_loop(folder):
    sys.path.insert(0, folder)
    from cached_loop import squares

    print(squares(np.arange(5)), sum(squares.stats.cache_hits.values()))
