"""Which CPUs share which caches: the one form that every operating system's reader produces."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

from .display import Table, Tabular

LAST_LEVEL = 3  # an L4 is too slow to block for, or to share data through
SLOWER_KIND = 0.5  # the capacity of a kind of core beside the next faster kind, where the system only ranks them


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

    `node` is its NUMA node. `capacity` is a rough speed, as a fraction of that of the machine's fastest cores.

    >>> Cpu(0, frozenset({0}), (Cache(1, 32768, frozenset({0})),)).cache(1).size
    32768
    """

    number: int
    siblings: frozenset[int]
    caches: tuple[Cache, ...]
    node: int = 0
    capacity: float = 1.0

    @property
    def core(self) -> int:
        """Its physical core, named by the core's first CPU.

        >>> Cpu(5, frozenset({1, 5}), ()).core
        1
        """
        return min(self.siblings)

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


def checked(topology: Topology) -> Topology:
    """The argument, if it is a topology."""
    if not isinstance(topology, Topology):
        raise TypeError(f"expected a Topology, as read_topology returns, not {type(topology).__name__}")
    return topology


def assemble(ranks: Mapping[frozenset[int], int], caches: Iterable[Cache], nodes: Mapping[int, int]) -> Topology:
    """A topology as macOS and Windows describe one: cores, ranked higher if faster; caches; and each CPU's node."""
    used: defaultdict[int, list[Cache]] = defaultdict(list)
    for cache in sorted(caches, key=lambda cache: cache.level):
        for number in cache.cpus:
            used[number].append(cache)
    capacities = {rank: SLOWER_KIND**place for place, rank in enumerate(sorted(set(ranks.values()), reverse=True))}
    cpus = (
        Cpu(number, core, tuple(used[number]), nodes.get(number, 0), capacities[rank])
        for core, rank in ranks.items()
        for number in core
    )
    return Topology(tuple(sorted(cpus, key=lambda cpu: cpu.number)))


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
