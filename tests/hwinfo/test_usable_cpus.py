import os

import pytest

from tilejit import hwinfo
from tilejit.hwinfo import host, linux

V2 = ("0::/jobs/mine", "cgroup2 cgroup2 rw")
V1 = ("5:cpuset:/other\n4:cpu,cpuacct:/jobs/mine\n0::/", "cgroup cgroup rw,cpu,cpuacct")

CASES = {
    "quota": (V2, "/", {"cpu.max": "200000 100000"}, 2),
    "rounded up": (V2, "/", {"jobs/mine/cpu.max": "250000 100000"}, 3),
    "under one CPU": (V2, "/", {"jobs/mine/cpu.max": "5000 100000"}, 1),
    "above the affinity": (V2, "/", {"cpu.max": "10000000 100000"}, 64),
    "no limit": (V2, "/", {"cpu.max": "max 100000"}, 64),
    "no file": (V2, "/", {}, 64),
    "garbled": (V2, "/", {"cpu.max": "200000 0"}, 64),
    "tighter ancestor": (V2, "/", {"jobs/cpu.max": "400000 100000", "jobs/mine/cpu.max": "800000 100000"}, 4),
    "another's limit": (V2, "/", {"jobs/theirs/cpu.max": "100000 100000"}, 64),
    "v1": (V1, "/", {"jobs/mine/cpu.cfs_quota_us": "300000", "jobs/mine/cpu.cfs_period_us": "100000"}, 3),
    "v1, no limit": (V1, "/", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 64),
    "v1 container": (V1, "/jobs/mine", {"cpu.cfs_quota_us": "200000", "cpu.cfs_period_us": "100000"}, 2),
}


@pytest.mark.skipif(os.name != "posix", reason="mountinfo holds POSIX paths")
@pytest.mark.parametrize(("version", "mounted", "files", "expected"), CASES.values(), ids=CASES)
def test_cgroup_limits_on_64_cpus(version, mounted, files, expected, tmp_path, monkeypatch):
    membership, source = version
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "mountinfo").write_text(
        f"22 1 8:1 / / rw - ext4 /dev/root rw\n30 22 0:26 {mounted} {tmp_path}/mount rw shared:4 - {source}\n"
    )
    for name, text in files.items():
        (tmp_path / "mount" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mount" / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(host, "_cpu_quota", lambda: linux.cpu_quota(str(tmp_path)))
    assert hwinfo.usable_cpus() == expected


def test_a_later_change_of_affinity_counts(monkeypatch):
    hwinfo.usable_cpus()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3}, raising=False)
    assert hwinfo.usable_cpus() == 1


def test_systems_without_affinity_or_cgroups(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 10)
    monkeypatch.setattr(host, "_cpu_quota", lambda: linux.cpu_quota(str(tmp_path)))
    assert hwinfo.usable_cpus() == 10
