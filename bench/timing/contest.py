"""Times several workers in interleaved rounds, so that a drifting machine treats them alike."""

from collections.abc import Callable, Collection, Mapping

from ..cases.family import AnyCase
from ..results import Entry
from .worker import Worker, WorkerDied

ROUNDS = 8
TURN_SECONDS = 0.015
SECONDS_EACH = 0.4  # long calls get fewer rounds, but never under two
# A peer this many times behind the fastest one stops being timed: after its trial, after one round, after more.
OUT_OF_REACH = (4, 2, 1.5)


def run_contest(
    contestants: Mapping[str, tuple[Worker, AnyCase]],
    peers: Collection[str] = (),
    rounds: int = ROUNDS,
    each_round: Callable[[], None] = lambda: None,
) -> dict[str, Entry]:
    """Only `peers` may be dropped early. An entry without times could not run its case, or gave a wrong result."""
    entries = {}
    for name, (worker, case) in contestants.items():
        try:
            entries[name] = worker.ask("prepare", case)
        except WorkerDied as death:
            entries[name] = Entry(rejected={"failed": str(death)})
    for done in range(rounds):
        running = {name: entry for name, entry in entries.items() if entry.times}
        fastest = min((entry.seconds for entry in running.values()), default=0)
        if done >= 2 and done * fastest > SECONDS_EACH * rounds / ROUNDS:
            break
        fastest_peer = min((running[name].seconds for name in running if name in peers), default=0)
        for name, entry in running.items():
            if name not in peers or entry.seconds <= fastest_peer * OUT_OF_REACH[min(done, 2)]:
                _take_turn(contestants[name][0], entry)
        each_round()
    return entries


def _take_turn(worker: Worker, entry: Entry) -> None:
    # A turn begins with cold caches, so it holds several calls unless they are too long for that to matter.
    seconds = max(TURN_SECONDS, 2.5 * entry.seconds) if entry.seconds < 0.01 else 0.025
    try:
        entry.times.append(worker.ask("time", seconds))
    except WorkerDied as death:
        entry.times, entry.rejected["failed"] = [], str(death)
