"""What the claims share: a contest between workers on cases of their own."""

from collections.abc import Mapping

from ..cases.case import Case
from ..timing.contest import ROUNDS, run_contest
from ..timing.worker import Worker


def best_times(contestants: Mapping[str, tuple[Worker, Case]], rounds: int = ROUNDS) -> dict[str, float]:
    """Every result is checked, and a wrong one ends the benchmark. Each contestant needs a worker to itself."""
    entries = run_contest(contestants, rounds=rounds)
    for name, entry in entries.items():
        if not entry.times:
            raise SystemExit(f"{name} could not run {contestants[name][1].name}: {entry.rejected}")
    return {name: entry.seconds for name, entry in entries.items()}
