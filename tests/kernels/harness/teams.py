"""For tests that must know that the pool's helpers took part."""

import time
from contextlib import contextmanager
from unittest.mock import patch

from tilejit import hwinfo, kernels
from tilejit.kernels.runtime.builtin import dry_run
from tilejit.kernels.threads.limits import MAX_THREADS, limits
from tilejit.kernels.threads.pool import pool
from tilejit.kernels.threads.team import team

from .processes import TIMEOUT


@contextmanager
def many_cpus():
    """Let `threads=` exceed this machine's CPUs. The default stays as it is."""
    kernels.get_num_threads()
    try:
        with patch.object(hwinfo, "usable_cpus", lambda: MAX_THREADS):
            limits().cpus = limits().fast_cpus = MAX_THREADS
            yield
    finally:
        limits().cpus = 0


def units_by_helpers():
    return sum(member.units for member in team().members[1 : pool().started + 1])


def by_a_team(operation, *operands, **options):
    """The result of a run in which helpers computed some units, if the call plans for threads at all."""
    is_threaded, deadline = dry_run(operation, *operands, **options).threads > 1, time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        before, pool().backoff_end = units_by_helpers(), 0
        pool().last_job_end = 1 << 62  # as in a burst of calls, when even a short job is worth waking them
        result = getattr(kernels, operation)(*operands, **options)
        if not is_threaded or units_by_helpers() > before:
            return result
    raise AssertionError("no helper ever computed a unit")
