"""The options, cases, workers and closing table of `pytest bench`."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import pytest

from . import results
from .cases.families import FAMILIES
from .libraries import LIBRARIES, OURS
from .tables import terminal_report
from .timing.contest import ROUNDS
from .timing.worker import Worker

RESULTS = pytest.StashKey[list[results.Result]]()


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise pytest.UsageError(f"unknown {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
        return text.split(",")

    return parse


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tilejit benchmark").addoption
    add("--seed", type=int, default=0, help="draws the cases")
    add("--threads", type=int, default=1, help="for every library")
    add("--families", type=_names(FAMILIES), default=list(FAMILIES), help=f"some of {','.join(FAMILIES)}")
    add("--cases", type=re.compile, default="", help="a regular expression to find in the cases' names")
    add("--libraries", type=_names([*LIBRARIES, "peers"]), help=f"some of {','.join(LIBRARIES)}, or peers")
    add("--rounds", type=int, default=ROUNDS, help="turns for each library on each case")
    add("--save", type=Path, help="add the results to this JSON file")
    add("--against", type=Path, help="time only tilejit, and take the peers' times from this saved run")
    add("--every-library", action="store_true", help="show each peer's time in the table")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "case" in metafunc.fixturenames:
        option = metafunc.config.getoption
        cases = [
            pytest.param(family, case, id=f"{family} {case.name}")
            for family in option("families")
            for case in FAMILIES[family].cases(option("seed"))
            if option("cases").search(case.name)
        ]
        metafunc.parametrize(("family", "case"), cases)


@pytest.fixture(scope="session")
def workers(pytestconfig: pytest.Config) -> Iterator[dict[str, Worker]]:
    installed = [name for name, library in LIBRARIES.items() if library.installed]
    names = pytestconfig.getoption("libraries") or ([OURS] if pytestconfig.getoption("against") else installed)
    if "peers" in names:
        names = [name for name in installed if name != OURS or OURS in names]
    if missing := set(names) - set(installed):
        pytest.exit(f"not installed: {', '.join(sorted(missing))}", pytest.ExitCode.USAGE_ERROR)
    workers = {name: Worker(name, pytestconfig.getoption("threads")) for name in names}
    yield workers
    for worker in workers.values():
        worker.close()


@pytest.fixture(scope="session")
def saved_run(pytestconfig: pytest.Config) -> dict[tuple, results.Result] | None:
    path = pytestconfig.getoption("against")
    return path and {result.key: result for result in results.load(path)}


@pytest.fixture(scope="session")
def this_run(pytestconfig: pytest.Config) -> Iterator[list[results.Result]]:
    run = pytestconfig.stash.setdefault(RESULTS, [])
    yield run
    if path := pytestconfig.getoption("save"):
        results.save(run, path)


@pytest.hookimpl(tryfirst=True)
def pytest_benchmark_group_stats(config: pytest.Config) -> list | None:
    """Our table replaces pytest-benchmark's, unless that was asked to compare runs."""
    return None if config.getoption("benchmark_compare") else []


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if run := config.stash.get(RESULTS, []):
        terminalreporter.section(f"seed {config.getoption('seed')}, threads {config.getoption('threads')}")
        terminalreporter.write_line(terminal_report(run, config.getoption("every_library")))
