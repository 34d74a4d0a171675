import json
import struct
from pathlib import Path

import pytest

from tilejit import hwinfo
from tilejit.hwinfo import CoreCaches, CpuCacheParams, macos, windows

K, M = 1 << 10, 1 << 20
FALLBACK = CpuCacheParams(32 * K, 512 * K)
REAL_MACHINES = Path(__file__).parents[3] / "shared" / "data" / "topologies.json"


def cpu(number, siblings, *caches):
    """Each cache is (level, size, sharers), with a type after them unless it is unified."""
    keys = ("level", "size", "shared_cpu_list", "type")
    listed = [dict(zip(keys, (*cache, "Unified"), strict=False)) for cache in caches]
    return {"cpu": number, "thread_siblings_list": siblings, "caches": listed}


def write(root, files):
    for name, text in files.items():
        if text is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")


def sysfs(root, cpus):
    for each in cpus:
        folder = root / f"cpu{each['cpu']}"
        write(folder, {"topology/thread_siblings_list": each["thread_siblings_list"]})
        for index, cache in enumerate(each["caches"]):
            write(folder / f"cache/index{index}", cache)
    return hwinfo.read_topology(root)


def real_machines():
    if not REAL_MACHINES.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="../shared/data/topologies.json is absent"))]
    return [pytest.param(machine, id=machine["name"]) for machine in json.loads(REAL_MACHINES.read_text())]


@pytest.mark.parametrize("machine", real_machines())
def test_real_machines_give_ruys_answer(machine, tmp_path):
    topology = sysfs(tmp_path, machine["cpus"])
    assert hwinfo.cache_params(topology) == CpuCacheParams(**machine["expected"])
    core = hwinfo.core_caches(topology)
    assert 16 * K <= core.l1_size < core.l2_share
    assert f"logical CPUs: {len(machine['cpus'])}," in str(topology)


def numbers(groups):
    return [[each.number for each in group] for group in groups]


GROUP_SIZES = {
    "snapdragon-835-pixel-2-xl": [4, 4],
    "arrow-lake-ultra5-225u": [12, 2],
    "epyc-7451-2s": [6] * 16,
    "xeon-silver-4108-2s-smt": [16, 16],
    "nvidia-gb10": [10, 10],
    "power9-smt4": [8] * 4,
    "vmware-opteron-6328": [4] * 4,
    "xeon-e5-2680v3-cpu0-offline": [9, 8],
    "xeon-4s-offline-makes-l3-local": [4, 2, 4, 2],
    "xeon-asymmetric-caches": [2, 2, 2, 2],
}


@pytest.mark.parametrize("machine", real_machines())
def test_real_machines_fall_into_groups(machine, tmp_path):
    groups = hwinfo.cpu_groups(sysfs(tmp_path, machine["cpus"]))
    assert list(map(len, groups)) == GROUP_SIZES.get(machine["name"], [len(machine["cpus"])])
    assert sorted(each.number for group in groups for each in group) == sorted(each["cpu"] for each in machine["cpus"])


SNAPDRAGON_855 = [
    cpu(n, n, (1, l1, n), (2, l2, n), (3, "2M", "0-7"))
    for n, (l1, l2) in enumerate([("32K", "128K")] * 4 + [("64K", "256K")] * 3 + [("64K", "512K")])
]
HYBRID = [
    *(cpu(n, "0-1", (1, "48K", "0-1"), (2, "1280K", "0-1"), (3, "24M", "0-5")) for n in (0, 1)),
    *(cpu(n, n, (1, "32K", n), (2, "2048K", "2-5"), (3, "24M", "0-5")) for n in range(2, 6)),
]
LAYOUTS = {
    "Snapdragon 855": (SNAPDRAGON_855, (128 * K, 2 * M), (32 * K, 128 * K)),
    "hybrid": (HYBRID, (32 * K, 24 * M), (32 * K, 512 * K)),
    "SMT siblings are one core": (HYBRID[:2], (24 * M, 24 * M), (48 * K, 1280 * K)),
    "no L4, no instruction cache": (
        [cpu(0, 0, (1, "64K", 0, "Instruction"), (2, "1M", 0, "Data"), (1, "16K", 0), (4, "128M", 0))],
        (M, M),
        (16 * K, M),
    ),
    "nothing local": ([cpu(n, n, (2, "4M", "0,1")) for n in (0, 1)], (4 * M, 4 * M), (32 * K, 2 * M)),
    "one CPU without sizes": (
        [cpu(0, 0, (1, "64K", 0)), cpu(1, 1, (1, None, 1))],
        (32 * K, 512 * K),
        (64 * K, 256 * K),
    ),
    "garbled files": ([cpu(0, "x", (1, "big", "-"), ("two", "1M", 0))], (32 * K, 512 * K), (32 * K, 256 * K)),
    "no CPUs": ([], (32 * K, 512 * K), (32 * K, 256 * K)),
}


@pytest.mark.parametrize(("cpus", "params", "core"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(cpus, params, core, tmp_path):
    topology = sysfs(tmp_path, cpus)
    assert hwinfo.cache_params(topology) == CpuCacheParams(*params)
    assert hwinfo.core_caches(topology) == CoreCaches(*core)


def test_numa_nodes_split_a_cache_and_join_private_ones(tmp_path):
    write(tmp_path / "node", {"online": "0,2", "node0/cpulist": "0-1", "node2/cpulist": "2-3"})
    for name, level, sharers in [("one L3", 3, "0-3"), ("no L3", 2, None)]:
        groups = hwinfo.cpu_groups(sysfs(tmp_path / name, [cpu(n, n, (level, "1M", sharers or n)) for n in range(4)]))
        assert numbers(groups) == [[0, 1], [2, 3]]
        assert [group[0].node for group in groups] == [0, 2]


def per_cpu(file, *values):
    return {f"system/cpu/cpu{number}/{file}": value for number, value in enumerate(values)}


CAPACITIES = {
    "nothing told": ({}, [1] * 6),
    "Intel's kinds": ({"cpu_atom/cpus": "2-5"}, [1, 1, 0.5, 0.5, 0.5, 0.5]),
    "only efficiency cores": ({"cpu_atom/cpus": "0-5"}, [1] * 6),
    "the scheduler's": (per_cpu("cpu_capacity", 1024, 1000, 768, 768, 256, 256), [1, 1, 0.75, 0.75, 0.25, 0.25]),
    "clocks": (
        per_cpu("cpu_capacity", *[1024] * 6) | per_cpu("cpufreq/cpuinfo_max_freq", 5000, 5000, 4800, 4800, 3000, 3000),
        [1, 1, 1, 1, 0.6, 0.6],
    ),
    "some missing": (per_cpu("cpu_capacity", 1024, 256), [1] * 6),
}


@pytest.mark.parametrize(("files", "expected"), CAPACITIES.values(), ids=CAPACITIES)
def test_cores_and_their_capacities(files, expected, tmp_path):
    write(tmp_path, files)
    (group,) = hwinfo.cpu_groups(sysfs(tmp_path / "system/cpu", HYBRID))
    assert [each.core for each in group] == [0, 0, 2, 3, 4, 5]
    assert [each.capacity for each in group] == expected


def test_groups_hold_only_allowed_cpus(tmp_path, monkeypatch):
    assert numbers(hwinfo.cpu_groups(sysfs(tmp_path, HYBRID), allowed=[9, 4, 1, 8])) == [[1, 4], [8, 9]]
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {1}, raising=False)
    assert numbers(hwinfo.cpu_groups()) == [[1]]


@pytest.mark.parametrize("offline", [{"online": "1,3"}, {"cpu0/online": 0, "cpu1/online": 1}])
def test_offline_cpus_are_left_out(offline, tmp_path):
    write(tmp_path, {"cpufreq/boost": 1, **offline})
    topology = sysfs(tmp_path, [cpu(0, None), cpu(1, 1, (1, "8K", 1), (2, "1M", "0-1")), cpu(3, 3, (2, "2M", 3))])
    assert [each.number for each in topology.cpus] == [1, 3]
    assert hwinfo.cache_params(topology) == CpuCacheParams(M, M)


def test_old_kernels_give_only_masks(tmp_path):
    for number, siblings in {0: "1,00000001", 32: "1,00000001", 1: "0,00000002"}.items():
        write(tmp_path / f"cpu{number}", {"topology/thread_siblings": siblings})
        write(tmp_path / f"cpu{number}/cache/index0", {"level": 2, "size": "256K", "shared_cpu_map": siblings})
        write(tmp_path / f"cpu{number}/cache/index1", {"level": 3, "size": "8192K", "shared_cpu_map": "1,00000003"})
    topology = hwinfo.read_topology(str(tmp_path))
    assert topology.cpus[0].siblings == {0, 32}
    assert hwinfo.cache_params(topology) == CpuCacheParams(256 * K, 8 * M)


def test_wrong_arguments_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        hwinfo.read_topology(tmp_path / "nowhere")
    for rule in (hwinfo.cache_params, hwinfo.core_caches, hwinfo.cpu_groups):
        with pytest.raises(TypeError, match="read_topology"):
            rule(tmp_path)


def test_drawings(tmp_path):
    topology = sysfs(tmp_path, HYBRID)
    assert ["L2", "2", "MiB", "1", "4", "2-5"] in [line.split() for line in str(topology).splitlines()]
    assert "logical CPUs: 6, cores: 5" in topology._repr_html_()
    assert "24 MiB" in hwinfo.cache_params(topology)._repr_html_()
    assert "512 KiB" in str(hwinfo.core_caches(topology))


def sysctl(values):
    packed = {
        key: struct.pack(f"<{len(v)}Q", *v) if type(v) is list else struct.pack("<I", v) for key, v in values.items()
    }
    return lambda key: packed.get(key.removeprefix("hw."), b"")


def test_apple_m1():
    values = {"nperflevels": 2}
    for kind, (l1, l2) in enumerate([(128 * K, 12 * M), (64 * K, 4 * M)]):
        sizes = {"logicalcpu": 4, "physicalcpu": 4, "l1dcachesize": l1, "l2cachesize": l2, "cpusperl2": 4}
        values |= {f"perflevel{kind}.{key}": value for key, value in sizes.items()}
    topology = macos.read_topology(sysctl(values))
    assert len(topology.cpus) == 8
    assert hwinfo.cache_params(topology) == CpuCacheParams(64 * K, 4 * M)
    assert hwinfo.core_caches(topology) == CoreCaches(64 * K, M)
    assert [[each.capacity for each in group] for group in hwinfo.cpu_groups(topology)] == [[1] * 4, [0.5] * 4]


def test_intel_mac_with_the_older_keys():
    values = {"logicalcpu": 8, "physicalcpu": 4, "cachesize": [16 << 30, 32 * K, 256 * K, 6 * M, 0]}
    topology = macos.read_topology(sysctl(values | {"cacheconfig": [8, 2, 2, 8, 0]}))
    assert hwinfo.cache_params(topology) == CpuCacheParams(256 * K, 6 * M)
    assert hwinfo.cache_params(macos.read_topology(sysctl({}))) == FALLBACK


def record(relation, header, masks, count=None):
    body = header + struct.pack("<H", len(masks) if count is None else count)
    body += b"".join(struct.pack("<QH6x", mask, group) for group, mask in masks.items())
    return struct.pack("<II", relation, 8 + len(body)) + body


def cache_record(level, size, kind, masks, count=None):
    return record(2, struct.pack("<BBHII18x", level, 8, 64, size, kind), masks, count)


@pytest.mark.parametrize("count", [None, 0], ids=["group counts", "older systems"])
def test_windows_with_two_processor_groups(count):
    records = record(3, bytes(22), {0: 0xF, 1: 0xF})  # a package, which is passed over
    for group in (0, 1):
        records += record(1, struct.pack("<I18x", group), {group: 0xF}, count)
        for mask in (0b0011, 0b1100):
            records += record(0, bytes([1, mask == 0b0011]) + bytes(20), {group: mask})
            for level, size, kind in [(1, 64 * K, 1), (1, 48 * K, 2), (2, M, 0)]:
                records += cache_record(level, size, kind, {group: mask}, count)
    topology = windows.read_topology(records + cache_record(3, 32 * M, 0, {0: 0xF, 1: 0xF}))
    assert [each.number for each in topology.cpus] == [0, 1, 2, 3, 64, 65, 66, 67]
    assert numbers(hwinfo.cpu_groups(topology)) == [[0, 1, 2, 3], [64, 65, 66, 67]]
    assert [each.capacity for each in topology.cpus] == [1, 1, 0.5, 0.5] * 2
    assert hwinfo.cache_params(topology) == CpuCacheParams(M, 32 * M)
    assert hwinfo.core_caches(topology) == CoreCaches(48 * K, M)
    assert hwinfo.cache_params(windows.read_topology(b"")) == FALLBACK
