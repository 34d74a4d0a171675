"""Which CPUs are close to each other, so that their threads can share data cheaply."""

from collections import defaultdict
from collections.abc import Collection

from .host import allowed_cpus, read_topology
from .topology import LAST_LEVEL, Cpu, Topology, checked


def cpu_groups(topology: Topology | None = None, allowed: Collection[int] | None = None) -> tuple[tuple[Cpu, ...], ...]:
    """CPUs grouped by NUMA node and shared last-level cache, in the order of their numbers.

    By default these are this machine's CPUs in the present affinity mask. `topology` describes another machine, and
    `allowed` gives the numbers of the CPUs to take. CPUs that the topology lacks make one group, each its own core.

    >>> [[cpu.number for cpu in group] for group in cpu_groups(Topology(), allowed=range(4))]
    [[0, 1, 2, 3]]
    """
    described = {cpu.number: cpu for cpu in (read_topology() if topology is None else checked(topology)).cpus}
    if allowed is None:
        allowed = described if topology is not None else allowed_cpus(described)
    groups = defaultdict(list)
    for number in sorted(set(allowed)):
        cpu = described.get(number) or Cpu(number, frozenset({number}), ())
        groups[cpu.node, _last_level_sharers(cpu)].append(cpu)
    return tuple(map(tuple, groups.values()))


def _last_level_sharers(cpu: Cpu) -> frozenset[int] | None:
    """None for a core that reports only a private L1 or L2: Arm servers often leave out the cache that all share."""
    caches = [cache for cache in cpu.caches if cache.level <= LAST_LEVEL]
    last = max(caches, key=lambda cache: cache.level, default=None)
    return last.cpus if last and (last.level == LAST_LEVEL or not last.cpus <= cpu.siblings) else None
