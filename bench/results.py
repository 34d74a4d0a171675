"""What a run measured, the ratios that follow from it, and its file."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

from .cases.families import FAMILIES
from .libraries import OURS


@dataclass
class Entry:
    """One library on one case."""

    setup: str = ""
    times: list[float] = field(default_factory=list)  # seconds a call: the best of each round
    error: float = 0.0  # relative root mean square
    rejected: dict[str, str] = field(default_factory=dict)  # why, for each set-up that was wrong or failed

    @property
    def seconds(self) -> float:
        return min(self.times)


@dataclass
class Result:
    """Every library on one case."""

    family: str
    case: str
    seed: int
    threads: int
    entries: dict[str, Entry]
    operations: int
    footprint: int
    arithmetic: str
    operations_per_second: float
    bytes_per_second: float
    cpu: str
    versions: dict[str, str]

    @property
    def key(self) -> tuple:
        return self.threads, self.seed, self.family, self.case

    @property
    def ours(self) -> Entry | None:
        entry = self.entries.get(OURS)
        return entry if entry and entry.times else None

    @property
    def fastest_peer(self) -> str | None:
        peers = {name: entry.seconds for name, entry in self.entries.items() if name != OURS and entry.times}
        return min(peers, key=peers.get, default=None)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        return self.entries[self.fastest_peer].seconds / self.ours.seconds if self.ours and self.fastest_peer else None

    @property
    def limit(self) -> tuple[float, str]:
        """The time that the hardware needs, and whether arithmetic or memory sets it."""
        arithmetic, memory = self.operations / self.operations_per_second, self.footprint / self.bytes_per_second
        return max((arithmetic, "peak"), (memory, "copy"))

    @property
    def share_of_limit(self) -> float | None:
        return self.limit[0] / self.ours.seconds if self.ours else None


def grouped(results: Iterable[Result], attribute: str) -> dict:
    groups = defaultdict(list)
    for result in results:
        groups[getattr(result, attribute)].append(result)
    return groups


def by_family(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups = grouped(results, "family")
    return {name: groups[name] for name in FAMILIES if name in groups}


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return geometric_mean(known) if known else None


def overall_ratio(results: Iterable[Result]) -> float | None:
    """Families weigh equally."""
    families = by_family(results).items()
    return mean(mean(r.ratio for r in group) for name, group in families if FAMILIES[name].in_overall_mean)


def load(*paths: Path) -> list[Result]:
    """Where files hold the same case, seed and thread count, the last one counts."""
    results = [
        Result(**record | {"entries": {name: Entry(**entry) for name, entry in record["entries"].items()}})
        for path in paths
        for record in json.loads(path.read_text())
    ]
    return list({result.key: result for result in results}.values())


def save(results: list[Result], path: Path) -> None:
    """Adds to the file, so that a run can be made a family at a time. Each case takes one line."""
    merged = {result.key: result for result in (load(path) if path.exists() else []) + results}
    records = json.loads(json.dumps(list(map(asdict, merged.values()))), parse_float=lambda x: float(f"{float(x):.5g}"))
    path.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
