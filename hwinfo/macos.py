"""macOS's answers, from sysctl. Each reader takes the function that fetches a key's raw bytes."""

import struct
from collections.abc import Callable

from .topology import Cache, Topology, assemble

Sysctl = Callable[[str], bytes]

_ARM_KEYS = {"dotprod": "FEAT_DotProd", "i8mm": "FEAT_I8MM", "fp16": "FEAT_FP16", "bf16": "FEAT_BF16"}


def sysctl(key: str) -> bytes:
    """A key's value; empty if this system lacks the key."""
    import ctypes

    value = ctypes.create_string_buffer(1024)
    length = ctypes.c_size_t(len(value))
    failed = ctypes.CDLL(None).sysctlbyname(key.encode(), value, ctypes.byref(length), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: length.value]


def read_topology(sysctl: Sysctl) -> Topology:
    """The CPUs, numbered from the fastest kind of core down: macOS gives only counts."""
    ranks: dict[frozenset[int], int] = {}
    caches: list[Cache] = []
    first = 0
    for prefix in [f"hw.perflevel{kind}" for kind in range(_integer(sysctl("hw.nperflevels")))] or ["hw"]:
        cpus = range(first, first + _integer(sysctl(f"{prefix}.logicalcpu")))
        first = cpus.stop
        threads = len(cpus) // (_integer(sysctl(f"{prefix}.physicalcpu")) or len(cpus) or 1)
        ranks |= dict.fromkeys(_groups(cpus, threads), -cpus.start)
        levels = _older_levels(sysctl) if prefix == "hw" else _levels(sysctl, prefix, threads)
        for level, (size, sharers) in enumerate(levels, 1):
            caches += [Cache(level, size, group) for group in _groups(cpus, sharers) if size]
    return assemble(ranks, caches, nodes={})


def _levels(sysctl: Sysctl, prefix: str, threads: int) -> list[tuple[int, int]]:
    """The size and number of sharers of L1, L2 and L3, for one kind of core."""
    keys = ("l1dcachesize", "l2cachesize", "cpusperl2", "l3cachesize", "cpusperl3")
    l1, l2, l2_sharers, l3, l3_sharers = (_integer(sysctl(f"{prefix}.{key}")) for key in keys)
    return [(l1, threads), (l2, l2_sharers), (l3, l3_sharers)]


def _older_levels(sysctl: Sysctl) -> list[tuple[int, int]]:
    """The same before macOS 12, from two arrays whose first entries describe main memory."""
    sizes, sharers = (
        [n for (n,) in struct.iter_unpack("<Q", sysctl(key))] for key in ("hw.cachesize", "hw.cacheconfig")
    )
    return list(zip(sizes, sharers, strict=False))[1:]


def _groups(cpus: range, size: int) -> list[frozenset[int]]:
    size = size or len(cpus) or 1
    return [frozenset(cpus[start : start + size]) for start in range(0, len(cpus), size)]


def arm_features(sysctl: Sysctl) -> set[str]:
    """The features of Apple silicon."""
    return {"neon"} | {name for name, key in _ARM_KEYS.items() if _integer(sysctl(f"hw.optional.arm.{key}"))}


def cpu_name(sysctl: Sysctl) -> str:
    """The brand string."""
    return sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode()


def _integer(value: bytes) -> int:
    return int.from_bytes(value, "little")
