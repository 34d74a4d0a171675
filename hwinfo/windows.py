"""Windows's answers, from kernel32. The offsets are those of a 64-bit process."""

import struct
from collections.abc import Callable
from typing import Any

from .topology import Cache, Topology, assemble, set_bits

_RELATION_CORE, _RELATION_NODE, _RELATION_CACHE, _RELATION_ALL = 0, 1, 2, 0xFFFF
_DATA_CACHE_TYPES = (0, 2)  # unified and data
_GROUP_SIZE = 64
_ARM_FEATURE_NUMBERS = {"dotprod": 43, "i8mm": 66, "fp16": 67, "bf16": 68}  # PF_ARM_*_INSTRUCTIONS_AVAILABLE


def processor_information() -> bytes:
    """The records of GetLogicalProcessorInformationEx; none if it fails."""
    import ctypes

    query = _kernel32().GetLogicalProcessorInformationEx
    length = ctypes.c_uint32(0)
    query(_RELATION_ALL, None, ctypes.byref(length))
    records = ctypes.create_string_buffer(length.value)
    return records.raw[: length.value] if query(_RELATION_ALL, records, ctypes.byref(length)) else b""


def is_feature_present(number: int) -> bool:
    """IsProcessorFeaturePresent."""
    return bool(_kernel32().IsProcessorFeaturePresent(number))


def _kernel32() -> Any:
    import ctypes

    return ctypes.CDLL("kernel32")  # 64-bit Windows has one calling convention


def read_topology(records: bytes) -> Topology:
    """The CPUs in a run of SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX records."""
    ranks, caches = {}, []
    nodes: dict[int, int] = {}
    start = 0
    while start < len(records):
        relation, length = struct.unpack_from("<II", records, start)
        if relation == _RELATION_CORE:
            ranks[_cpus(records, start + 30)] = records[start + 9]  # EfficiencyClass, which is higher if faster
        elif relation == _RELATION_NODE:
            nodes |= dict.fromkeys(_cpus(records, start + 30), *struct.unpack_from("<I", records, start + 8))
        elif relation == _RELATION_CACHE:
            level, size, kind = struct.unpack_from("<B3xII", records, start + 8)
            if kind in _DATA_CACHE_TYPES:
                caches.append(Cache(level, size, _cpus(records, start + 38)))
        start += length or len(records)
    return assemble(ranks, caches, nodes)


def _cpus(records: bytes, start: int) -> frozenset[int]:
    """The CPUs in a count of GROUP_AFFINITY entries and the entries after it. Older systems leave the count 0."""
    (count,) = struct.unpack_from("<H", records, start)
    entries = (struct.unpack_from("<QH", records, start + 2 + 16 * entry) for entry in range(count or 1))
    return frozenset(group * _GROUP_SIZE + bit for mask, group in entries for bit in set_bits(mask))


def arm_features(is_present: Callable[[int], bool]) -> set[str]:
    """The features of an Arm CPU."""
    return {"neon"} | {name for name, number in _ARM_FEATURE_NUMBERS.items() if is_present(number)}
