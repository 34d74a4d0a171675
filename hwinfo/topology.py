"""Which CPUs share which caches: the one form that every operating system's reader produces."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from .display import Table, Tabular


@dataclass(frozen=True)
class Cache:
    """A data or unified cache: its size in bytes (0 if unknown) and the logical CPUs that use it.

    >>> Cache(level=2, size=1 << 20, cpus=frozenset({0, 1})).size
    1048576
    """

    level: int
    size: int
    cpus: frozenset[int]


@dataclass(frozen=True)
class Cpu:
    """A logical CPU. `siblings` are all the hardware threads of its core, itself included.

    >>> Cpu(0, frozenset({0}), (Cache(1, 32768, frozenset({0})),)).cache(1).size
    32768
    """

    number: int
    siblings: frozenset[int]
    caches: tuple[Cache, ...]

    def cache(self, level: int) -> Cache | None:
        """The cache at this level, if there is one of known size.

        >>> Cpu(0, frozenset({0}), ()).cache(3) is None
        True
        """
        return next((cache for cache in self.caches if cache.level == level and cache.size > 0), None)


@dataclass(frozen=True)
class Topology(Tabular):
    """The online logical CPUs of a machine; none if the system does not tell.

    >>> print(Topology((Cpu(0, frozenset({0}), (Cache(1, 32768, frozenset({0})),)),)))
    Topology (logical CPUs: 1, cores: 1)
    cache    size    instances    cores sharing each    CPUs
    -------  ------  -----------  --------------------  ------
    L1       32 KiB  1            1                     0
    """

    cpus: tuple[Cpu, ...] = ()

    def cores_sharing(self) -> dict[Cache, int]:
        """Every distinct cache, with the number of cores that use it.

        >>> l2 = Cache(2, 1 << 20, frozenset({0, 1}))
        >>> Topology(tuple(Cpu(n, frozenset({n}), (l2,)) for n in (0, 1))).cores_sharing()[l2]
        2
        """
        cores = defaultdict(set)
        for cpu in self.cpus:
            for cache in cpu.caches:
                cores[cache].add(cpu.siblings)
        return {cache: len(users) for cache, users in cores.items()}

    def tables(self) -> list[Table]:
        alike = defaultdict(list)
        for cache, cores in self.cores_sharing().items():
            alike[cache.level, cache.size, cores].append(cache.cpus)
        rows = [
            (f"L{level}", format_size(size), len(users), cores, _format_cpus(frozenset().union(*users)))
            for (level, size, cores), users in sorted(alike.items())
        ]
        title = f"Topology (logical CPUs: {len(self.cpus)}, cores: {len({cpu.siblings for cpu in self.cpus})})"
        return [Table(title, ("cache", "size", "instances", "cores sharing each", "CPUs"), rows)]


def assemble(cores: Iterable[frozenset[int]], caches: Iterable[Cache]) -> Topology:
    """A topology from a list of cores and a list of caches, which is how macOS and Windows describe one."""
    used: defaultdict[int, list[Cache]] = defaultdict(list)
    for cache in sorted(caches, key=lambda cache: cache.level):
        for number in cache.cpus:
            used[number].append(cache)
    siblings = {number: core for core in cores for number in core}
    return Topology(tuple(Cpu(number, siblings[number], tuple(used[number])) for number in sorted(siblings)))


def set_bits(mask: int) -> frozenset[int]:
    """The CPUs that a bit mask names."""
    return frozenset(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def format_size(size: int) -> str:
    """Bytes in binary units."""
    if size == 0:
        return "unknown"
    return f"{size / 2**20:.4g} MiB" if size >= 2**20 else f"{size / 2**10:.4g} KiB"


def _format_cpus(cpus: Iterable[int]) -> str:
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
