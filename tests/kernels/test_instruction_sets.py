"""Older x86 levels, in processes where Numba's target really is that level."""

import re

import numpy as np
import pytest
from harness import generated, pickles, reference
from harness.arrays import BFLOAT16, random_values
from harness.plans import variant_of
from harness.processes import run

from tilejit import hwinfo, kernels
from tilejit.kernels.runtime.builtin import dry_run

AVX2 = "+avx2,+fma,+f16c"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"

# The level, Numba's CPU name and features, the variants for floats and for bytes, and what the code must not hold.
LEVELS = [
    ("sse2", "generic", "", "sse2", "sse2", r"\tv[a-z]|pmovzx|pmulld|blendv|round"),
    ("sse41", "penryn", "+sse4.1", "sse41", "sse41", r"\tv[a-z]"),
    ("avx", "x86-64", "+avx", "avx", "sse41", r"vfmadd|cvtph|vpbroadcast|zmm"),
    ("avx2", "haswell", AVX2, "avx2", "avx2", r"vpdp|zmm|%k\d"),
    ("avx2+avxvnni", "haswell", f"{AVX2},+avxvnni", "avx2", "avxvnni", r"zmm|%k\d"),
    ("avx512", "skylake-avx512", AVX512, "avx512", "avx512", r"vpdp|bf16ps"),
]


def check_products(floats, integers, forbidden):
    rng = np.random.default_rng(0)
    halves = random_values(rng, (13, 70), np.float16), random_values(rng, (70, 37), np.float16)
    extremes = np.full((13, 64), 255, np.uint8), np.tile(np.int8([127, -128]), (64, 19))
    for (a, b), isa in ((halves, floats), ([x.astype(BFLOAT16) for x in halves], floats), (extremes, integers)):
        assert variant_of("gemm", a, b).isa == isa
        reference.check_gemm(kernels.gemm(a, b), a, b)
        kernel_set = dry_run("gemm", a, b).kernel_set
        assert not re.search(forbidden, kernel_set.kernel(*kernel_set.algorithm.tile).assembly())
    assert kernels.gemm(*extremes)[0, 0] == 2072640
    for dtype in (np.dtype(np.float16), BFLOAT16):  # LLVM would narrow these by calling helpers that are not linked
        assert kernels.gemm([1.5], [1.0], dtype=dtype) == kernels.gemm(*np.float32([[1.5], [1]]), dtype=dtype) == 1.5
        x = np.arange(1 << 16).astype(np.uint16).view(dtype)
        reference.assert_same(kernels.prelu(x, 0.3), reference.prelu(x, 0.3))


def check_level(level, floats, integers, forbidden, pickle_path, first_kind):
    assert hwinfo.target_features().names == hwinfo.CpuFeatures.from_isa(level).names
    check_products(floats, integers, forbidden)
    pickles.check(pickle_path)
    pickles.check_saved(pickles.FILE_VERSION_1)
    for seed in generated.seeds(first_kind * generated.SEEDS_PER_KIND, 52, 4):
        generated.check(seed)
    for beyond in set(kernels.variants("gemm", "float32", runnable=False)) - set(kernels.variants("gemm")):
        with pytest.raises(ValueError, match="needs"):
            kernels.gemm(np.float32([1]), np.float32([1]), variant=beyond)


def skip_without(level):
    if not hwinfo.CpuFeatures.from_isa(level).names <= hwinfo.features().names:
        pytest.skip(f"this CPU lacks {level}")


@pytest.mark.parametrize(
    ("level", "name", "flags", "floats", "integers", "forbidden"), LEVELS, ids=[x[0] for x in LEVELS]
)
def test_a_level_picks_its_variants_and_gets_right_answers(level, name, flags, floats, integers, forbidden, tmp_path):
    skip_without(level)
    pickles.write(path := str(tmp_path / "from another CPU"))
    first_kind = 1000 + 13 * [row[0] for row in LEVELS].index(level)
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": flags, "TILEJIT_ISA": None}
    run(check_level, level, floats, integers, forbidden, path, first_kind, **target)


def test_int16_pairs_take_one_instruction_with_vnni():
    variant = next((row for row in kernels.variants("gemm") if row.name.startswith("i16_") and "vnni" in row.isa), None)
    if variant is None:
        pytest.skip("this CPU lacks VNNI")
    a = np.ones((96, 96), np.int16)
    assembly = kernels.explain("gemm", a, a, variant=variant).assembly()
    assert "vpdpwssd" in assembly and "vpmaddwd" not in assembly


def test_portable_code_alone():
    run(
        check_level, "portable", "portable", "portable", r"[yz]mm", str(pickles.VERSION_1), 2000, TILEJIT_ISA="portable"
    )


def test_a_cpu_name_that_disagrees_with_the_flags():
    skip_without("avx512")
    run(
        check_products, "avx512", "avx512", r"vpdp", NUMBA_CPU_NAME="core2", NUMBA_CPU_FEATURES=AVX512, TILEJIT_ISA=None
    )


def refuse_the_level():
    with pytest.raises(ValueError, match=r"TILEJIT_ISA=.*lacks"):
        kernels.gemm([1.0], [1.0])


def test_a_level_that_the_cpu_lacks_is_refused():
    run(refuse_the_level, TILEJIT_ISA="sse2" if hwinfo.features().neon else "neon")
