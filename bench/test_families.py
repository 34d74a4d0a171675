"""Every case of every family. A case fails only where tilejit has no right answer, never for being slow."""

from dataclasses import asdict
from functools import cache
from importlib.metadata import version

import pytest
from llvmlite import binding

from .libraries import LIBRARIES, OURS
from .results import Result
from .timing.contest import run_contest
from .timing.limits import Limits


class WorkerClock:
    """pytest-benchmark's timer. It moves by the times taken inside a worker, and by nothing else."""

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now

    @classmethod
    def advance(cls, times):
        cls.now += next(times, 0)


@cache
def version_of(library):
    return version(LIBRARIES[library].distribution)


@pytest.mark.benchmark(timer=WorkerClock.read)
def test_case(family, case, workers, saved_run, this_run, benchmark, pytestconfig):
    seed, threads, rounds = map(pytestconfig.getoption, ("seed", "threads", "rounds"))
    saved = saved_run and saved_run.get((threads, seed, family, case.name))
    if saved_run is not None and not saved:
        pytest.fail(f"the saved run lacks this case at seed {seed} on {threads} thread(s)", pytrace=False)

    workers = {name: worker for name, worker in workers.items() if LIBRARIES[name].has_setups(case.folder)}
    limits = Limits(case, threads)
    contestants = {name: (worker, case) for name, worker in workers.items()}
    entries = run_contest(contestants, workers.keys() - {OURS}, rounds, limits.sample)
    versions = {name: version_of(name) for name in workers}
    result = Result(
        family,
        case.name,
        seed,
        threads,
        entries=saved.entries | entries if saved else entries,
        operations=2 * case.work,
        footprint=case.footprint,
        arithmetic=limits.arithmetic.name,
        operations_per_second=limits.operations_per_second,
        bytes_per_second=limits.bytes_per_second,
        cpu=binding.get_host_cpu_name(),
        versions=saved.versions | versions if saved else versions,
    )
    this_run.append(result)

    if OURS in workers and not result.ours:
        pytest.fail("; ".join(f"{setup}: {why}" for setup, why in entries[OURS].rejected.items()), pytrace=False)
    subject = OURS if OURS in workers else result.fastest_peer
    if subject is None:
        pytest.skip("none of the chosen libraries can run this case")
    benchmark.group = family
    benchmark.extra_info.update(asdict(result), timed=subject)
    times = result.entries[subject].times
    benchmark.pedantic(WorkerClock.advance, (iter(times),), rounds=len(times))
