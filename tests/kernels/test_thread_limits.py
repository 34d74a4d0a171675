"""How many threads a call gets."""

import os
from importlib.util import find_spec

import numpy as np
import pytest
import threadpoolctl
from harness.processes import UNDER_WINE, needs_linux, run

from tilejit import hwinfo, kernels
from tilejit.hwinfo.topology import Cpu
from tilejit.kernels.threads.pool import pool

SQUARE = np.ones((600, 600), np.float32)
UNSET = dict.fromkeys(("TILEJIT_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))


def planned(size=600, **options):
    return kernels.explain("gemm", SQUARE[:size, :size], SQUARE[:size, :size], **options).threads


def print_limits():
    hwinfo.usable_cpus = lambda: 8
    hwinfo.cpu_groups = lambda: [[Cpu(number, frozenset({number}), ()) for number in range(8)]]
    print(kernels.get_num_threads(), planned(), planned(threads=6))
    with threadpoolctl.threadpool_limits(3):
        print(planned())
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        print(planned())
    print(planned())
    kernels.set_num_threads(7)
    with threadpoolctl.threadpool_limits(1):
        print(planned())


@pytest.mark.parametrize(
    ("variables", "printed"),
    [
        ({}, "8 8 6 3 1 8 7"),
        ({"OMP_NUM_THREADS": "4,2", "NUMBA_NUM_THREADS": 5}, "4 4 6 3 1 4 7"),
        ({"OMP_NUM_THREADS": "many", "NUMBA_NUM_THREADS": 2}, "2 2 6 3 1 2 7"),
        ({"OMP_NUM_THREADS": 1, "TILEJIT_NUM_THREADS": 5}, "5 5 6 5 5 5 7"),
    ],
)
def test_others_limits_hold_and_our_own_come_first(variables, printed):
    assert run(print_limits, **UNSET | variables).split() == printed.split()


@pytest.mark.skipif(UNDER_WINE, reason="any joblib pool hangs on Wine's pipes")
def test_joblibs_workers_share_the_cpus():
    joblib = pytest.importorskip("joblib")
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(joblib.delayed(kernels.get_num_threads)() for _ in range(2)) == [1, 1]


def ask_for_too_many():
    assert (kernels.gemm(SQUARE, SQUARE, threads=10**9) == 600).all()
    assert pool().started < hwinfo.usable_cpus() >= planned(threads=64)


def test_no_more_threads_start_than_can_run():
    run(ask_for_too_many)


def multiply_after_openmp_has_pinned_this_thread(cpus):
    import torch  # noqa: F401

    assert len(os.sched_getaffinity(0)) < cpus == kernels.get_num_threads()
    assert (kernels.gemm(SQUARE, SQUARE) == 600).all() and len(os.sched_getaffinity(0)) < cpus
    masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
    assert sum(len(mask) >= cpus for mask in masks) >= pool().started > 0


@needs_linux
@pytest.mark.skipif(hwinfo.usable_cpus() < 2 or not find_spec("torch"), reason="needs two CPUs, and PyTorch's OpenMP")
def test_openmps_binding_costs_no_cores():
    run(multiply_after_openmp_has_pinned_this_thread, hwinfo.usable_cpus(), OMP_PROC_BIND="close", **UNSET)


def on_a_laptop():
    fast = [Cpu(number, frozenset({number, number ^ 1}), ()) for number in range(8)]
    slow = [Cpu(number, frozenset({number}), (), capacity=0.5) for number in range(8, 16)]
    hwinfo.usable_cpus, hwinfo.cpu_groups = lambda: 16, lambda: [fast + slow]
    print(planned(160), planned())


def test_short_work_keeps_to_the_fast_cores():
    assert run(on_a_laptop, **UNSET).split() == ["4", "16"]
