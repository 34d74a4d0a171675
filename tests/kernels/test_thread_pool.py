"""The pool and the partition, as on a machine with many cores."""

import ctypes
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest
from harness.processes import needs_posix, run
from harness.teams import by_a_team, many_cpus, units_by_helpers

from tilejit import hwinfo, kernels
from tilejit.hwinfo.topology import Cpu
from tilejit.kernels.matmul.planning.partition import PACKING_COST
from tilejit.kernels.runtime.builtin import dry_run
from tilejit.kernels.threads import pool, read_ahead
from tilejit.kernels.threads.jobs import Worker
from tilejit.kernels.threads.team import WORKING, team


def blocks_of_each_share(plan):
    """For each thread, the (row block, column block, rows) that its own share of the units covers."""
    mr = plan.kernel_set.algorithm.tile[0]
    per_block = -(-plan.block_rows // mr)
    units = np.arange(-(-plan.rows // plan.block_rows) * plan.column_blocks * per_block)
    for thread in range(plan.threads):
        own = units[len(units) * thread // plan.threads : len(units) * (thread + 1) // plan.threads] // per_block
        blocks, counts = np.unique(own, return_counts=True)
        yield [(*divmod(block, plan.column_blocks), count * mr) for block, count in zip(blocks, counts, strict=True)]


def repeated_packing(plan):
    """As a share of the multiplying, beyond packing each operand once."""
    algorithm, rows, columns = plan.kernel_set.algorithm, 0, 0
    for blocks in blocks_of_each_share(plan):
        columns += len(blocks) * plan.columns / plan.column_blocks
        kept = {row_block: height for row_block, _, height in sorted(blocks, key=lambda block: block[2])}
        rows += sum(kept.values()) if plan.kernel_set.blocking.may_keep_left else sum(block[2] for block in blocks)
    left = max(rows - plan.rows, 0) if algorithm.packs_left and not plan.shared[0] else 0
    right = columns - plan.columns if algorithm.packs_right and not plan.shared[1] else 0
    return PACKING_COST * (left + right) / (plan.rows * plan.columns)


@pytest.mark.parametrize(("dtype", "order"), [("float32", "C"), ("float32", "F"), ("float64", "C"), ("int8", "C")])
def test_large_teams_repeat_little_packing(dtype, order):
    with many_cpus():
        for size in (1024, 1500, 2048, 3000, 4096):
            a, b = np.empty((size, size), dtype, order), np.empty((size, size), dtype)
            for threads in (16, 64, 96):
                plan = dry_run("gemm", a, b, threads=threads)
                assert plan.threads == threads and repeated_packing(plan) < 0.1, (size, threads)


def test_a_helper_expects_the_weights_that_followed_last_time():
    forecast, worker = read_ahead.Forecast(), Worker(member=200)

    def expected_after(start):
        worker.first_span = 0
        read_ahead.note_reading(worker, start, start >> 5), read_ahead.note_reading(worker, 1 << 40, 512)
        assert read_ahead.expects_other_weights(forecast, worker)
        read_ahead.look_ahead(forecast, worker)
        assert not read_ahead.expects_other_weights(forecast, worker)
        return forecast.next, forecast.end - forecast.next

    guesses = [expected_after(start) for start in (1 << 20, 1 << 30, 1 << 21) * 2]
    assert guesses == [(0, 0)] * 3 + [(1 << 30, 256 << 10), (1 << 21, 1 << 16), (1 << 20, 1 << 15)]


def test_small_layers_from_memory_count_as_long_work_and_keep_their_bits():
    x, w = np.ones(512, np.float32), np.random.default_rng(0).random((512, 512), np.float32)
    small, large = kernels.quantize(w), kernels.pack(np.ones((512, 17_000), np.float32))
    expected = kernels.gemm(x, small, threads=1)
    with many_cpus():
        for _ in range(3):
            kernels.gemm(x, large, threads=2)
            for is_far in (True, False):
                assert (kernels.gemm(x, small, threads=4) == expected).all()
                assert bool(small._record.is_far) == is_far


def test_a_stall_halves_the_team_for_short_jobs_only(monkeypatch):
    state = pool.Pool(last_job_end=1 << 62)
    monkeypatch.setattr(pool, "pool", lambda: state)
    pool.note_loss(2_000_000, 16, 0)
    assert [pool.team_size(16, duration, 1000) for duration in (500_000, 43_000_000)] == [8, 16]
    pool.note_loss(2_000_000, 8, 1000)
    assert [pool.team_size(16, 500_000, at) for at in (2000, 40_000_000)] == [4, 16]
    pool.note_loss(2_000_000, 1, 1000)  # a team whose helpers the system refused to start
    assert pool.team_size(16, 500_000, 2000) == 1


def test_backing_off_lasts_longer_only_while_stalls_return(monkeypatch):
    state = pool.Pool()
    monkeypatch.setattr(pool, "pool", lambda: state)
    lengths = []
    for calm in (10**9, 1000, 1000, 1000, 10**7):
        time = state.backoff_end + calm
        pool.note_loss(50_000, 2, time)
        lengths.append(state.backoff_end - time)
    assert lengths == [50_000, 200_000, 800_000, 800_000, 50_000]


def multiply_on_two_cache_groups():
    hwinfo.cpu_groups = lambda: [[Cpu(number, frozenset({number}), ()) for number in range(at, 8, 2)] for at in (0, 1)]
    a = np.random.default_rng(0).standard_normal((400, 400), np.float32)
    with many_cpus():
        for threads in (2, 5, 8):
            assert (by_a_team("gemm", a, a, threads=threads) == kernels.gemm(a, a, threads=1)).all()


def test_threads_choose_their_shares_by_cache_group():
    run(multiply_on_two_cache_groups)


def long_product():
    """About a third of a second on one fast core, in no memory."""
    a, b = np.broadcast_to(np.float32(1), (600, 1 << 17)), np.broadcast_to(np.float32(1), (1 << 17, 600))
    kernels.gemm(a[:, :4096], b[:4096], threads=4)
    kernels.explain("gemm", a, b, threads=4)
    return lambda: (kernels.gemm(a, b, threads=4) == 1 << 17).all()


def watch_helpers_from_a_handler():
    seen = []

    def handler(number, frame):
        if pool.pool().taken and team().job:
            time.sleep(0.002)  # long enough for a parked helper to fall asleep
            seen.append([member.state >= WORKING for member in team().members[1:4]])

    with many_cpus():
        is_right = long_product()
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        while len(seen) < 3:
            before = units_by_helpers()
            assert is_right() and units_by_helpers() > before
        signal.setitimer(signal.ITIMER_REAL, 0)
    assert not np.any(seen)


@needs_posix
def test_helpers_are_parked_while_a_signal_handler_runs():
    run(watch_helpers_from_a_handler)


def fork_in_a_handler():
    parent, children = os.getpid(), []
    with many_cpus():
        is_right = long_product()
        signal.signal(signal.SIGALRM, lambda *_: pool.pool().taken and not children and children.append(os.fork()))
        try:
            while not children:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                assert is_right()
        except RuntimeError as error:
            os._exit(0 if os.getpid() != parent and "forked" in str(error) else 1)
    assert os.getpid() == parent and os.waitpid(children[0], 0)[1] == 0


@needs_posix
def test_a_child_forked_in_mid_call_gets_an_error_and_no_half_result():
    run(fork_in_a_handler)


def hold_the_gil_beside_a_product():
    with many_cpus():
        thread = threading.Thread(target=long_product())
        sys.setswitchinterval(1e4)  # so that this thread keeps the GIL even if the other asks for it
        thread.start()
        while not pool.pool().taken and thread.is_alive():
            time.sleep(0.001)
        sleep_with_gil = ctypes.PyDLL(None).usleep
        while pool.pool().taken:
            sleep_with_gil(1000)
        thread.join()


@needs_posix
def test_a_background_product_never_needs_the_gil():
    run(hold_the_gil_beside_a_product)


def leave_daemons_in_long_products():
    with many_cpus():
        is_right = long_product()
        for _ in range(6):
            threading.Thread(target=lambda: [is_right() for _ in range(1000)], daemon=True).start()
        time.sleep(0.2)
        print("leaving")


def test_exit_while_daemon_threads_lead_teams():
    for _ in range(3):
        assert run(leave_daemons_in_long_products) == "leaving\n"
