"""What the CPU is: its caches, its instruction sets, and how much of it this process may use.

>>> from tilejit import hwinfo
>>> hwinfo.cache_params().local_cache_size > 0 and hwinfo.usable_cpus() >= 1
True
"""

from .caches import CoreCaches, CpuCacheParams, cache_params, core_caches
from .cpu_features import CpuFeatures
from .groups import cpu_groups
from .host import cpu_name, cpu_vendor, features, read_topology, usable_cpus
from .target import jit_features, target_features, tile_features
from .topology import Cache, Cpu, Topology

__all__ = [
    "Cache",
    "CoreCaches",
    "Cpu",
    "CpuCacheParams",
    "CpuFeatures",
    "Topology",
    "cache_params",
    "core_caches",
    "cpu_groups",
    "cpu_name",
    "cpu_vendor",
    "features",
    "jit_features",
    "read_topology",
    "target_features",
    "tile_features",
    "usable_cpus",
]
