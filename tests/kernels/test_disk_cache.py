"""Whatever is wrong with the cache of compiled code is a miss: never an error, and never wrong code."""

import os
import shutil
import stat
import time
from pathlib import Path

import numpy as np
import pytest
from harness.processes import finish, needs_posix, run, start

from tilejit import hwinfo, kernels
from tilejit.kernels.jit import disk_cache, linker
from tilejit.kernels.jit.source_stamp import source_stamp

TYPES = ["float32", "float64", "int8", "float16"]


def multiply(types):
    """Prints how many routines had to be compiled."""
    compiled, optimise = [], linker._optimised
    linker._optimised = lambda *arguments, **options: compiled.append(1) or optimise(*arguments, **options)
    for dtype in types:
        a = np.arange(35).reshape(5, 7)
        assert (kernels.gemm(a.astype(dtype), a.T.astype(dtype), dtype=float) == a @ a.T).all()
    print(len(compiled))


def entries(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def filled_in_a_race(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    for child in [start(multiply, TYPES[at:] + TYPES[:at], TILEJIT_CACHE_DIR=folder) for at in range(4)]:
        finish(child)
    return folder


def test_a_cache_that_four_processes_filled_at_once_serves_a_fifth(filled_in_a_race):
    assert int(run(multiply, TYPES, TILEJIT_CACHE_DIR=filled_in_a_race)) == 0


def test_damaged_entries_are_compiled_again_and_replaced(filled_in_a_race, tmp_path):
    folder = shutil.copytree(filled_in_a_race, tmp_path / "cache")
    contents = [path.read_bytes() for path in entries(folder)]
    for index, (path, content) in enumerate(zip(entries(folder), contents, strict=True)):
        path.write_bytes([b"", content[: len(content) // 2], contents[index - 1]][index % 3])
    assert int(run(multiply, TYPES, TILEJIT_CACHE_DIR=folder)) == len(contents)
    assert int(run(multiply, TYPES, TILEJIT_CACHE_DIR=folder)) == 0


@pytest.mark.skipif(not hwinfo.target_features().avx2, reason="needs a CPU above the generic one")
def test_an_unlike_cpu_takes_none_of_the_kernels(filled_in_a_race, tmp_path):
    folder = shutil.copytree(filled_in_a_race, tmp_path / "cache")
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert int(run(multiply, TYPES, TILEJIT_CACHE_DIR=folder, **generic)) >= len(TYPES)
    assert int(run(multiply, TYPES, TILEJIT_CACHE_DIR=folder)) == 0


def upgrade_while_running(source):
    """The code in memory is the old version's, so it must not be stored as the new one's."""
    assert kernels.__file__.startswith(source)
    with Path(source, "simd", "x86.py").open("a") as file:
        file.write("# a later version\n")
    print(source_stamp())


def test_any_change_of_the_source_gets_a_cache_of_its_own(tmp_path):
    source = shutil.copytree(Path(kernels.__file__).parent, tmp_path / "tilejit" / "kernels")
    path = os.pathsep.join([str(Path(__file__).parent), str(tmp_path), os.environ.get("PYTHONPATH", "")])
    old, new = (run(upgrade_while_running, str(source), PYTHONPATH=path).strip() for _ in range(2))
    assert old == source_stamp() != new


@pytest.fixture
def one_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path / "cache"))
    disk_cache.write("key", b"machine code")
    assert disk_cache.read("key") == b"machine code"
    (path,) = entries(tmp_path)
    return path


def test_no_truncated_or_altered_entry_is_read(one_entry):
    content = one_entry.read_bytes()
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            one_entry.write_bytes(damaged)
            assert disk_cache.read("key") is None


@needs_posix
def test_only_the_user_can_write_there(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path / "cache"))
    before = os.umask(0)
    try:
        disk_cache.write("key", b"machine code")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}


@needs_posix
def test_code_that_others_could_have_written_is_not_loaded(one_entry, monkeypatch):
    for path in (one_entry, *one_entry.parents[:2]):
        path.chmod(0o777)
        assert disk_cache.read("key") is None
        path.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert disk_cache.read("key") is None


def test_with_nowhere_to_write_the_kernels_run_uncached(tmp_path):
    (home := tmp_path / "a file").touch()  # not even root can make a folder in it
    nowhere = {"TILEJIT_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": home, "WIN_PD_OVERRIDE_LOCAL_APPDATA": home}
    assert int(run(multiply, TYPES[:1], **nowhere)) > 0
    assert entries(tmp_path) == [home]


@needs_posix
def test_a_user_without_a_home_gets_no_cache(tmp_path, monkeypatch):
    for name in ("TILEJIT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    disk_cache.write("key", b"machine code")
    assert disk_cache.read("key") is None and not list(tmp_path.iterdir())


def test_versions_that_are_no_longer_used_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path))
    (tmp_path / "code").mkdir(mode=0o700)
    for days in (*range(9), 40):
        (old := tmp_path / "code" / f"unused for {days}").mkdir()
        (old / "kernel").touch()
        os.utime(old, (time.time() - days * 86400,) * 2)
    disk_cache.write("key", b"code")
    assert sorted(path.name for path in tmp_path.glob("code/unused*")) == [f"unused for {days}" for days in range(7)]
    assert disk_cache.read("key") == b"code"
