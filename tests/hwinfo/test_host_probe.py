import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilejit import hwinfo
from tilejit.hwinfo import host, linux
from tilejit.hwinfo.host import vendor_in
from tilejit.hwinfo.once import once

on_x86 = pytest.mark.skipif(hwinfo.features().arch != "x86_64", reason="needs an x86 CPU")


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "TILEJIT_"))}
    return subprocess.run(
        [sys.executable, *arguments], env=inherited | environment, capture_output=True, text=True, timeout=120
    )


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ask LLVM for x86 features")
def test_importing_and_probing_load_nothing_heavy():
    run = python(
        "-c",
        "import sys; from tilejit import ckw, hwinfo, tint_types\n"
        "hwinfo.features(), hwinfo.cache_params(), hwinfo.core_caches(), hwinfo.usable_cpus()\n"
        "print({'numpy', 'llvmlite', 'cpuinfo', 'tabulate', 'subprocess'} & set(sys.modules))\n"
        "hwinfo.target_features(); print('numba' in sys.modules)",
    )
    assert run.stdout.split() == ["set()", "False"], run.stderr


@on_x86
def test_the_kernels_flags_agree_with_llvms(monkeypatch):
    monkeypatch.setattr(linux, "cpuinfo_field", lambda name: "")
    assert host._x86_features() == hwinfo.features().names


@on_x86
@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_CPU_NAME": "nocona"},
        {"NUMBA_CPU_FEATURES": "-avx2", "NUMBA_ENABLE_AVX": "0"},
    ],
    ids=str,
)
def test_settings_are_read_as_numba_reads_them(environment):
    code = "from tilejit.hwinfo.target import numba_settings as read; print(read()); import numba; print(read())"
    predicted, actual = python("-c", code, **environment).stdout.splitlines()
    assert predicted == actual


@pytest.mark.parametrize(
    ("build", "arch"), [("64 bit (AMD64)", "x86_64"), ("64 bit (ARM64)", "aarch64"), ("32 bit (Intel)", "other")]
)
def test_windows_on_arm_goes_by_the_pythons_build(build, arch, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("platform.machine", lambda: "ARM64")
        patch.setattr(sys, "platform", "win32")
        patch.setattr(sys, "version", f"3.12.4 (tags/v3.12.4:8e8a4ba, Jun  6 2024, 19:30:16) [MSC v.1940 {build}]")
        found = host.process_arch()
    assert found == arch


def test_json_report():
    run = python("-m", "tilejit.hwinfo", "--json", NUMBA_CPU_NAME="generic", TILEJIT_ISA="portable")
    report = json.loads(run.stdout)
    assert set(report["features"]) == hwinfo.features().names
    assert report["jit_features"] == {"x86_64": ["sse2"], "aarch64": ["neon"], "other": []}[report["arch"]]
    assert report["target_features"] == []
    assert hwinfo.CpuCacheParams(**report["cache_params"]) == hwinfo.cache_params()
    assert len(report["topology"]["cpus"]) == len(hwinfo.read_topology().cpus)


def test_text_report():
    text = python("-m", "tilejit.hwinfo").stdout
    assert hwinfo.cpu_name() in text and str(hwinfo.cache_params()) in text


def test_a_misspelt_cap_is_a_message():
    run = python("-m", "tilejit.hwinfo", TILEJIT_ISA="avx3")
    assert (run.returncode, run.stdout) == (2, "")
    assert "TILEJIT_ISA=avx3" in run.stderr and "Traceback" not in run.stderr


@pytest.mark.skipif(sys.platform == "darwin", reason="sysctl always has a name")
def test_py_cpuinfo_names_a_cpu_that_the_system_does_not(monkeypatch):
    monkeypatch.setattr(linux, "cpuinfo_field", lambda name: "")
    monkeypatch.setattr("cpuinfo.get_cpu_info", lambda: {"brand_raw": " Neoverse-N1 "})
    assert once(hwinfo.cpu_name.__wrapped__)() == "Neoverse-N1"


def test_threads_share_one_probe():
    probe = once(lambda: time.sleep(0.02) or object())
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: probe(), range(8)))) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_a_probe_in_another_thread():
    started = threading.Event()
    probe = once(lambda: started.set() or time.sleep(0.05) or os.getpid())
    thread = threading.Thread(target=probe)
    thread.start()
    started.wait()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        os._exit(0 if probe() == once(os.getppid)() else 1)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("text", "vendor"),
    [(" GenuineIntel", "intel"), ("0x61", "apple"), (" Qualcomm Technologies Inc", "qualcomm"), ("", "other")],
)
def test_vendors(text, vendor):
    assert vendor_in(text) == vendor
