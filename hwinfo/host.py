"""The machine that this process runs on: each question goes to the right system's reader, once."""

import os
import sys
from collections.abc import Collection

from . import linux, llvm, macos, openmp, windows
from .cpu_features import EXTENSIONS, CpuFeatures
from .once import once
from .topology import Topology

_ARCHS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_VENDORS = {"authenticamd": "amd", "genuineintel": "intel", "0x41": "arm", "0x51": "qualcomm", "0x61": "apple"}
_VENDORS |= {name: name for name in _VENDORS.values()}


def read_topology(root: str | os.PathLike[str] | None = None) -> Topology:
    """This machine's CPUs and caches, or those in `root`, a folder laid out like Linux's /sys/devices/system/cpu.

    >>> all(cpu.number in cpu.siblings for cpu in read_topology().cpus)
    True
    """
    return _host_topology() if root is None else linux.read_topology(os.fspath(root))


@once
def _host_topology() -> Topology:
    try:
        if sys.platform == "darwin":
            return macos.read_topology(macos.sysctl)
        if sys.platform == "win32":
            return windows.read_topology(windows.processor_information())
        return linux.read_topology(linux.CPU_ROOT)
    except OSError:  # a sandbox may hide it; the cache rules have a fallback
        return Topology()


@once
def features() -> CpuFeatures:
    """The extensions that this CPU has and the operating system has enabled. Kernels go by `target_features`.

    >>> features().arch in ("x86_64", "aarch64", "other")
    True
    """
    arch = process_arch()
    names = _x86_features() if arch == "x86_64" else _arm_features() if arch == "aarch64" else set()
    return CpuFeatures.from_names(names, arch).limited_to(names)  # a hypervisor may hide avx and leave avx2


def process_arch() -> str:
    """The architecture that this Python was built for. Under an emulator, that is not the hardware's."""
    if sys.platform == "win32":  # where platform.machine() names the hardware; sysconfig reads sys.version too
        return next((arch for name, arch in _ARCHS.items() if f"({name})" in sys.version.lower()), "other")
    # Rosetta and QEMU give uname the emulated architecture, but a 32-bit process is told the kernel's.
    return _ARCHS.get(os.uname().machine, "other") if sys.maxsize > 2**32 else "other"


def _x86_features() -> set[str]:
    # Loading LLVM takes far longer than reading a file.
    if sys.platform == "linux" and (flags := linux.cpuinfo_field("flags")):
        return linux.x86_features(flags)
    flags_of_llvm = llvm.host_flags()
    return {name for name, known in EXTENSIONS.items() if known.arch == "x86_64" and flags_of_llvm.get(known.llvm)}


def _arm_features() -> set[str]:
    if sys.platform == "darwin":
        return macos.arm_features(macos.sysctl)
    if sys.platform == "win32":
        return windows.arm_features(windows.is_feature_present)
    return linux.arm_features(linux.getauxval) if sys.platform == "linux" else {"neon"}


@once
def cpu_name() -> str:
    """The CPU's marketing name. Where the system does not give it, py-cpuinfo is asked, which can take a second.

    >>> len(cpu_name()) > 0
    True
    """
    if sys.platform == "darwin":
        name = macos.cpu_name(macos.sysctl)
    else:
        name = linux.cpuinfo_field("model name")
    if not name:
        import cpuinfo

        name = cpuinfo.get_cpu_info().get("brand_raw", "")
    return " ".join(name.split()) or f"unknown {process_arch()} CPU"


@once
def is_zen() -> bool:
    """Whether the cores are AMD's Zen, of any generation. LLVM has no name for one that is newer than itself."""
    flags = llvm.host_flags()
    return bool(flags.get("sse4a") and flags.get("clzero"))


@once
def cpu_vendor() -> str:
    """Who designed the cores: "amd", "apple", "arm", "intel", "qualcomm", or "other".

    >>> cpu_vendor().islower()
    True
    """
    if sys.platform == "darwin":
        return "apple" if process_arch() == "aarch64" else "intel"
    if sys.platform == "win32":
        return vendor_in(os.environ.get("PROCESSOR_IDENTIFIER", "").rpartition(",")[2])
    return vendor_in(linux.cpuinfo_field("CPU implementer" if process_arch() == "aarch64" else "vendor_id"))


def vendor_in(text: str) -> str:
    """From x86's vendor string, Arm's implementer code, or the maker's name as Windows gives it."""
    return _VENDORS.get(text.strip().partition(" ")[0].lower(), "other")


def allowed_cpus(known: Collection[int] = ()) -> Collection[int]:
    """The CPUs in the present affinity mask. Without masks: those known, or else as many as the system counts."""
    if not hasattr(os, "sched_getaffinity"):
        return known or range(os.cpu_count() or 1)
    return openmp.before_binding(os.sched_getaffinity(0))


def usable_cpus() -> int:
    """How many threads can run at once: the CPUs in the present affinity mask, or fewer under a cgroup quota.

    >>> 1 <= usable_cpus() <= os.cpu_count()
    True
    """
    allowed = len(allowed_cpus())
    return min(allowed, _cpu_quota() or allowed)


_cpu_quota = once(linux.cpu_quota)
