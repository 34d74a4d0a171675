"""Linux's answers, from sysfs, procfs and the auxiliary vector. Any file may be missing or garbled."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from .cpu_features import EXTENSIONS
from .topology import SLOWER_KIND, Cache, Cpu, Topology, set_bits

CPU_ROOT = "/sys/devices/system/cpu"

_ALIKE = 0.85  # cores of one kind differ a little in their highest clock
_SIZE_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_BITS = {
    "neon": (_AT_HWCAP, 1),
    "fp16": (_AT_HWCAP, 10),
    "dotprod": (_AT_HWCAP, 20),
    "i8mm": (_AT_HWCAP2, 13),
    "bf16": (_AT_HWCAP2, 14),
}


def read_topology(root: str) -> Topology:
    """The online CPUs under a folder laid out like `CPU_ROOT`."""
    present = {int(name[3:]) for name in os.listdir(root) if name.startswith("cpu") and name[3:].isdecimal()}
    online = _cpu_list(_read(f"{root}/online")) & present or frozenset(
        number for number in present if _read(f"{root}/cpu{number}/online") != "0"
    )
    known: dict[tuple[str, frozenset[int]], Cache | None] = {}  # a shared cache is described under all its CPUs
    cpu_list = cache(_cpu_list)  # the same few lists recur

    def sharers(number: int, list_file: str, mask_file: str) -> frozenset[int]:
        return (cpu_list(_read(list_file)) or _cpu_mask(_read(mask_file))) & online | {number}

    def caches(number: int) -> Iterator[Cache]:
        for index in _cache_indexes(f"{root}/cpu{number}/cache"):
            folder = f"{root}/cpu{number}/cache/{index}"
            users = sharers(number, f"{folder}/shared_cpu_list", f"{folder}/shared_cpu_map")
            if (index, users) not in known:
                known[index, users] = _data_cache(folder, users)
            if found := known[index, users]:
                yield found

    def cpu(number: int) -> Cpu:
        siblings = f"{root}/cpu{number}/topology/thread_siblings"
        core = sharers(number, f"{siblings}_list", siblings)
        return Cpu(number, core, tuple(caches(number)), nodes.get(number, 0), capacities.get(number, 1.0))

    nodes, capacities = _nodes(f"{root}/../node"), _capacities(root, online)
    return Topology(tuple(map(cpu, sorted(online))))


def _nodes(folder: str) -> dict[int, int]:
    """Each CPU's NUMA node."""
    nodes = _cpu_list(_read(f"{folder}/online"))
    return {number: node for node in nodes for number in _cpu_list(_read(f"{folder}/node{node}/cpulist"))}


def _capacities(root: str, online: frozenset[int]) -> dict[int, float]:
    """The capacity of each CPU that is slower than the fastest, from the first source that tells cores apart."""

    def slower_by(file: str) -> dict[int, float]:
        speeds = {}
        for number in online:
            speeds[number] = _number(_read(f"{root}/cpu{number}/{file}"))
            if not speeds[number]:
                return {}
        fastest = max(speeds.values(), default=0)
        return {number: speed / fastest for number, speed in speeds.items() if speed < _ALIKE * fastest}

    # Intel's efficiency cores have narrower vector units, which neither their clock nor the scheduler's figure shows.
    efficient = _cpu_list(_read(f"{root}/../../cpu_atom/cpus")) & online
    if efficient and efficient != online:
        return dict.fromkeys(efficient, SLOWER_KIND)
    return slower_by("cpu_capacity") or slower_by("cpufreq/cpuinfo_max_freq")


def _cache_indexes(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.startswith("index"))
    except OSError:
        return []


def _data_cache(folder: str, users: frozenset[int]) -> Cache | None:
    if _read(f"{folder}/type") == "Instruction" or not (level := _number(_read(f"{folder}/level"))):
        return None
    size = _read(f"{folder}/size")
    return Cache(level, _number(size.rstrip("KMG")) * _SIZE_UNITS.get(size[-1:], 1), users)


def _cpu_list(text: str) -> frozenset[int]:
    """The CPUs in a list such as "0-3,8"."""
    try:
        ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    except ValueError:
        return frozenset()
    return frozenset().union(*(range(ends[0], ends[-1] + 1) for ends in ranges))


def _cpu_mask(text: str) -> frozenset[int]:
    """The CPUs in a mask such as "00000000,0000010f", which is all that old kernels give."""
    try:
        return set_bits(int(text.replace(",", ""), 16))
    except ValueError:
        return frozenset()


def cpuinfo_field(name: str, path: str = "/proc/cpuinfo") -> str:
    """A field of the first CPU, or "". The kernel writes the file as it is read, so the rest costs nothing."""
    for line in _lines(path):
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return ""


def x86_features(flags: str) -> set[str]:
    """The features among the kernel's flags, whose names differ from ours only in underscores."""
    present = set(flags.replace("_", "").split())
    return {name for name, known in EXTENSIONS.items() if known.arch == "x86_64" and name.replace("_", "") in present}


def arm_features(getauxval: Callable[[int], int]) -> set[str]:
    """The features in the hardware capability words. Unlike /proc/cpuinfo, these are right under an emulator."""
    return {name for name, (word, bit) in _ARM_BITS.items() if getauxval(word) >> bit & 1}


def getauxval(key: int) -> int:
    """An entry of this process's auxiliary vector."""
    import ctypes

    function = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(function(key))


def cpu_quota(process: str = "/proc/self") -> int | None:
    """The tightest CPU-time limit on a process's cgroups and their ancestors, in CPUs rounded up; None if unlimited."""
    limits = []
    for folder in _cpu_cgroups(process):
        quota, _, period = _read(f"{folder}/cpu.max").partition(" ")
        if not quota:
            quota, period = _read(f"{folder}/cpu.cfs_quota_us"), _read(f"{folder}/cpu.cfs_period_us")
        if _number(quota) and _number(period):  # no limit is "max" or -1
            limits.append(-(-int(quota) // int(period)))
    return min(limits, default=None)


def _cpu_cgroups(process: str) -> Iterator[str]:
    """The folders of the cgroups that can limit a process's CPU time, in either version of the interface."""
    paths = {}
    for line in _lines(f"{process}/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in _lines(f"{process}/mountinfo"):
        mount, _, source = line.partition(" - ")
        kind, options = source.partition(" ")[0], source.rpartition(" ")[2].split(",")
        if kind in paths and (kind == "cgroup2" or "cpu" in options):
            mounted_cgroup, folder = mount.split()[3:5]
            yield folder
            steps = os.path.relpath(paths[kind], mounted_cgroup).split("/")
            if steps[0] not in (".", ".."):  # a container's mount starts at its own cgroup
                yield from ("/".join([folder, *steps[: depth + 1]]) for depth in range(len(steps)))


def _read(path: str) -> str:
    """A short file, in the fewest system calls: a large machine has a thousand of them."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.fsdecode(os.read(descriptor, 8192)).strip()
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def _lines(path: str) -> Iterator[str]:
    with suppress(OSError), open(path, "rb") as file:
        yield from (os.fsdecode(line).strip() for line in file)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0
