"""From a topology to the few cache sizes that blocking needs. Pure rules, the same on every system.

Each size is the least over all cores, so a block still fits after its thread moves to a smaller core.
"""

from dataclasses import dataclass

from .display import Table, Tabular
from .host import read_topology
from .once import once
from .topology import LAST_LEVEL, Topology, checked, format_size


@dataclass(frozen=True)
class CpuCacheParams(Tabular):
    """ruy's two cache sizes, in bytes: the highest cache that a core has to itself, and the highest of all.

    >>> CpuCacheParams(131072, 2097152).last_level_cache_size
    2097152
    """

    local_cache_size: int = 0
    last_level_cache_size: int = 0

    def tables(self) -> list[Table]:
        sizes = {"local": self.local_cache_size, "last level": self.last_level_cache_size}
        return [_size_table("Cache parameters", sizes)]


@dataclass(frozen=True)
class CoreCaches(Tabular):
    """What one core can count on, in bytes: its L1 data cache, and its L2 divided among the cores that share it.

    >>> CoreCaches(l1_size=32768, l2_share=524288).l2_share
    524288
    """

    l1_size: int
    l2_share: int

    def tables(self) -> list[Table]:
        return [_size_table("Caches of one core", {"L1 data": self.l1_size, "share of L2": self.l2_share})]


_FALLBACK_PARAMS = CpuCacheParams(32 << 10, 512 << 10)  # ruy's
_FALLBACK_CORE = CoreCaches(32 << 10, 256 << 10)


def cache_params(topology: Topology | None = None) -> CpuCacheParams:
    """The cache sizes that ruy would find on this machine, or on the one described.

    If any CPU has no cache of known size, the answer is 32 KiB and 512 KiB.

    >>> cache_params(Topology())
    CpuCacheParams(local_cache_size=32768, last_level_cache_size=524288)
    """
    if topology is None:
        return _host_cache_params()
    local_sizes, last_sizes = [], []
    for cpu in checked(topology).cpus:
        caches = [cache for level in range(1, LAST_LEVEL + 1) if (cache := cpu.cache(level))]
        if not caches:
            return _FALLBACK_PARAMS
        local = [cache for cache in caches if cache.cpus <= cpu.siblings]
        local_sizes.append((local or caches)[-1].size)
        last_sizes.append(caches[-1].size)
    return CpuCacheParams(min(local_sizes), min(last_sizes)) if topology.cpus else _FALLBACK_PARAMS


def core_caches(topology: Topology | None = None) -> CoreCaches:
    """The L1 size and L2 share of the smallest core of this machine, or of the one described.

    A level that no CPU reports is taken as 32 KiB (L1) or 256 KiB (L2).

    >>> core_caches(Topology())
    CoreCaches(l1_size=32768, l2_share=262144)
    """
    if topology is None:
        return _host_core_caches()
    cores = checked(topology).cores_sharing()
    l1_sizes = [cache.size for cpu in topology.cpus if (cache := cpu.cache(1))]
    l2_shares = [cache.size // cores[cache] for cpu in topology.cpus if (cache := cpu.cache(2))]
    return CoreCaches(min(l1_sizes, default=_FALLBACK_CORE.l1_size), min(l2_shares, default=_FALLBACK_CORE.l2_share))


_host_cache_params = once(lambda: cache_params(read_topology()))
_host_core_caches = once(lambda: core_caches(read_topology()))


def _size_table(title: str, sizes: dict[str, int]) -> Table:
    return Table(title, ("cache", "size", "bytes"), [(name, format_size(size), size) for name, size in sizes.items()])
