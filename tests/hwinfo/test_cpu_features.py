import dataclasses
import pickle

import pytest

from tilejit import hwinfo
from tilejit.hwinfo import CpuFeatures, linux, llvm, macos, windows
from tilejit.hwinfo.cpu_features import EXTENSIONS
from tilejit.hwinfo.target import NumbaSettings, capped, compiled_for, permitted

ARCH = hwinfo.features().arch
FULLEST = {
    arch: CpuFeatures.from_names(name for name, known in EXTENSIONS.items() if known.arch == arch)
    for arch in ("x86_64", "aarch64")
}
isa = CpuFeatures.from_isa


def test_the_record_and_the_table_name_the_same_features():
    assert [field.name for field in dataclasses.fields(CpuFeatures)] == ["arch", *EXTENSIONS]
    assert all(cpu.limited_to(cpu.names) == cpu for cpu in FULLEST.values())


def test_features_are_a_frozen_value():
    cpu = CpuFeatures.from_names(["avx", "sse2"])
    assert {cpu, CpuFeatures(sse2=True, avx=True), pickle.loads(pickle.dumps(cpu))} == {cpu}
    assert (cpu.arch, cpu.names, CpuFeatures().names) == ("x86_64", {"sse2", "avx"}, set())
    assert dataclasses.replace(cpu, avx=False).names == {"sse2"}
    with pytest.raises(dataclasses.FrozenInstanceError):
        cpu.avx2 = True


def test_levels_include_only_what_they_promise():
    assert isa("portable").names == set()
    assert isa("avx2").llvm_features == "+sse2,+sse4.1,+avx,+f16c,+fma,+avx2"
    assert isa("avx512").names - isa("avx2").names == {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
    assert isa(" AVX2 + avxvnni").names - isa("avx2").names == {"avxvnni"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("avx3", "unknown instruction set 'avx3'; the levels are portable, sse2"),
        ("avx2+vnni", "unknown CPU feature 'vnni'"),
        ("avx2+", "unknown CPU feature ''"),
        ("avx2+avx512vnni", "avx512vnni needs avx512f"),
        ("avx2+dotprod", "both x86_64 and aarch64"),
        ("avx512", "this x86_64 CPU lacks avx512bw, avx512dq"),
        ("avx2+avxvnni", "lacks avxvnni"),
        ("neon", "lacks neon"),
    ],
)
def test_a_bad_cap_is_refused(text, cause):
    with pytest.raises(ValueError, match=f"TILEJIT_ISA=.*{cause}"):
        capped(isa("avx2"), isa("avx2"), text)


def test_a_cap_only_removes():
    host = FULLEST["x86_64"]
    assert capped(host, host, "") == host
    assert capped(host, host, "avx2+avxvnni") == isa("avx2+avxvnni")
    assert capped(host, host, "portable") == CpuFeatures("x86_64")
    assert capped(isa("sse2"), host, "avx2") == isa("sse2")


@pytest.mark.parametrize(
    ("arch", "cpu_name", "flags", "expected"),
    [
        ("x86_64", "generic", "", "sse2"),
        ("x86_64", "haswell", "", "avx2"),
        ("x86_64", "generic", "+avx2", "avx+avx2"),
        ("x86_64", "generic", "+avx2,-sse4.2", "sse41"),
        ("x86_64", "generic", "-avx,+avx2", "sse41"),
        ("x86_64", "generic", "-avx,+avx", "avx"),
        ("x86_64", "cascadelake", "", "avx512+avx512vnni"),
        ("x86_64", "cascadelake", "-avx512f", "avx2"),
        ("x86_64", "nocona", isa("avx512").llvm_features, "avx512"),
        ("aarch64", "generic", "", "neon"),
        ("aarch64", "cortex-a53", "+dotprod", "neon+dotprod"),
        ("aarch64", "neoverse-n1", "", "neon+dotprod+fp16"),
        ("aarch64", "neoverse-n1", "-dotprod", "neon+fp16"),
        ("aarch64", "apple-m1", "", "neon+dotprod+fp16"),
        ("aarch64", "neoverse-v1", "", "neon+dotprod+fp16+i8mm+bf16"),
    ],
)
def test_a_cpu_name_and_flags_add_up_as_in_llvm(arch, cpu_name, flags, expected):
    if arch != ARCH:
        pytest.skip(f"llvmlite compiles for {arch} only there")
    settings = NumbaSettings(cpu_name, flags, enable_avx=True)
    assert compiled_for(FULLEST[arch], settings) == isa(expected)
    baseline = isa(expected).limited_to(["sse2", "neon"])
    assert compiled_for(baseline, settings) == baseline


@pytest.mark.parametrize(("enable_avx", "expected"), [(True, "avx2"), (False, "sse41")])
def test_the_hosts_flags_outweigh_a_name(enable_avx, expected, monkeypatch):
    flags = {EXTENSIONS[name].llvm: name in isa("avx2").names for name in FULLEST["x86_64"].names}
    monkeypatch.setattr(llvm, "host_flags", lambda: flags)
    assert compiled_for(FULLEST["x86_64"], NumbaSettings("znver4", None, enable_avx)) == isa(expected)


@pytest.mark.parametrize(
    ("cpu_name", "flags", "expected"),
    [(None, None, "neon+dotprod+i8mm+fp16+bf16"), ("generic", None, "neon"), (None, "+neon", "neon")],
)
def test_an_arm_core_that_llvm_cannot_name_keeps_its_features_unless_a_target_is_set(
    cpu_name, flags, expected, monkeypatch
):
    monkeypatch.setattr(llvm, "host_name", lambda: "generic")
    monkeypatch.setattr(llvm, "host_flags", dict)
    monkeypatch.setattr(llvm, "enabled", lambda *_: {"neon"})
    settings = NumbaSettings(cpu_name, flags, enable_avx=True)
    assert compiled_for(FULLEST["aarch64"], settings) == isa("neon")
    assert permitted(FULLEST["aarch64"], settings) == isa(expected)


def test_linux_x86_flags(tmp_path):
    (tmp_path / "cpuinfo").write_text("model\t: 2\nmodel name\t: A: B\nflags\t\t: sse2 sse4_1 avx_vnni amx_int8 fma4\n")
    assert linux.cpuinfo_field("model name", str(tmp_path / "cpuinfo")) == "A: B"
    flags = linux.cpuinfo_field("flags", str(tmp_path / "cpuinfo"))
    assert linux.x86_features(flags) == {"sse2", "sse41", "avxvnni", "amx_int8"}


def test_arm_features_on_each_system():
    neoverse_n1 = {"neon", "dotprod", "fp16"}
    assert linux.arm_features({16: 0x10119FFF, 26: 0}.get) == neoverse_n1
    assert linux.arm_features({16: 0x2, 26: 0x6000}.get) == {"neon", "i8mm", "bf16"}
    replies = {
        f"hw.optional.arm.FEAT_{key}": bytes([on, 0, 0, 0]) for key, on in dict(DotProd=1, FP16=1, I8MM=0).items()
    }
    assert macos.arm_features(lambda key: replies.get(key, b"")) == neoverse_n1
    assert windows.arm_features({43, 67}.__contains__) == neoverse_n1


def test_features_draw_themselves():
    rows = [line.split()[:2] for line in str(isa("neon+i8mm")).splitlines()]
    assert ["i8mm", "yes"] in rows and ["dotprod", "no"] in rows
    assert "avx512vnni" in isa("sse2")._repr_html_()
