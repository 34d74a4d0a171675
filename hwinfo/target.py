"""The features that compiled code may use: the host's, less what Numba's settings and `TILEJIT_ISA` leave out.

The library's kernels are compiled for exactly the features that they name. Tile code is compiled by Numba as part of a
user's function, where an intrinsic that Numba's target lacks would abort the process.
"""

import os
import sys
from typing import NamedTuple

from . import llvm
from .cpu_features import EXTENSIONS, CpuFeatures
from .host import features
from .once import once

_NAMES_WITHOUT_AVX = ("corei7-avx", "core-avx-i", "sandybridge", "ivybridge", "nocona")  # as numba.core.config has them


class NumbaSettings(NamedTuple):
    """Numba's CPU_NAME, CPU_FEATURES and ENABLE_AVX. None stands for the host's."""

    cpu_name: str | None
    cpu_features: str | None
    enable_avx: bool


def numba_settings() -> NumbaSettings:
    """What Numba has read, its configuration file included, or else what it will read from the environment."""
    if config := sys.modules.get("numba.core.config"):
        return NumbaSettings(config.CPU_NAME, config.CPU_FEATURES, bool(config.ENABLE_AVX))
    name = os.environ.get("NUMBA_CPU_NAME")
    flags = os.environ.get("NUMBA_CPU_FEATURES", "" if str(name).lower() == "generic" else None)
    try:
        enable_avx = bool(int(os.environ["NUMBA_ENABLE_AVX"]))
    except (KeyError, ValueError):
        enable_avx = (name or llvm.host_name()) not in _NAMES_WITHOUT_AVX
    return NumbaSettings(name, flags, enable_avx)


def compiled_for(host: CpuFeatures, settings: NumbaSettings) -> CpuFeatures:
    """Those of the host's features that Numba compiles for under these settings."""
    if settings.cpu_features is None:
        stated = {
            flag: on and (settings.enable_avx or not flag.startswith("avx")) for flag, on in llvm.host_flags().items()
        }
        flags = ",".join(f"{'+' if on else '-'}{flag}" for flag, on in sorted(stated.items()))
    else:
        flags = settings.cpu_features
        # LLVM decides what is on. What the user turned off stays off, even where a later flag implies it.
        last_signs = {flag[1:]: flag[:1] for flag in flags.split(",")}
        stated = {flag: False for flag, sign in last_signs.items() if sign == "-"}
    names = {EXTENSIONS[name].llvm: name for name in host.names}
    on = {flag for flag in names if stated.get(flag)}
    if unsettled := names.keys() - stated.keys():
        on |= llvm.enabled(llvm.host_name() if settings.cpu_name is None else settings.cpu_name, flags, unsettled)
    return host.limited_to(names[flag] for flag in on)


def permitted(host: CpuFeatures, settings: NumbaSettings) -> CpuFeatures:
    """Those of the host's features that Numba's settings do not rule out.

    LLVM infers Arm's extensions from the core's name, and has none for a new core or under many hypervisors. So unless
    the user has chosen a target, the system's word counts.
    """
    if host.arch == "aarch64" and settings.cpu_name is None and settings.cpu_features is None:
        return host
    return compiled_for(host, settings)


def capped(available: CpuFeatures, host: CpuFeatures, isa: str) -> CpuFeatures:
    """The available features under a value of `TILEJIT_ISA`, which may not ask for more than the host has."""
    if not isa.strip():
        return available
    try:
        cap = CpuFeatures.from_isa(isa)
    except ValueError as error:
        raise ValueError(f"TILEJIT_ISA={isa}: {error}") from None
    if lacking := cap.names - host.names:
        raise ValueError(f"TILEJIT_ISA={isa}: this {host.arch} CPU lacks {', '.join(sorted(lacking))}")
    return available.limited_to(cap.names)


@once
def jit_features() -> CpuFeatures:
    """The host's features that Numba compiles for, given `NUMBA_CPU_NAME`, `NUMBA_CPU_FEATURES`, `NUMBA_ENABLE_AVX`.

    >>> jit_features().names <= features().names
    True
    """
    return compiled_for(features(), numba_settings())


@once
def uncapped_features() -> CpuFeatures:
    """What `target_features` would be without `TILEJIT_ISA`."""
    return permitted(features(), numba_settings())


@once
def target_features() -> CpuFeatures:
    """The features that kernels are chosen by: all that Numba's settings and `TILEJIT_ISA` allow at the first call.

    >>> target_features().names <= features().names
    True
    """
    return capped(uncapped_features(), features(), os.environ.get("TILEJIT_ISA", ""))


@once
def tile_features() -> CpuFeatures:
    """The features of tile code in users' `@njit` functions: those of `target_features` that Numba compiles for.

    >>> tile_features().names == target_features().names & jit_features().names
    True
    """
    return target_features().limited_to(jit_features().names)
