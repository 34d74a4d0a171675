"""Arm's kernels, emitted on whatever CPU runs the tests. `arm_loops.py` scores them, and `.ci/arm` runs them."""

import re
from dataclasses import replace

import pytest
from harness import arm_code
from harness.arm_code import DOTPROD, MATRICES, NEON

from tilejit import hwinfo
from tilejit.kernels import registry


@pytest.fixture
def for_arm():
    with arm_code.compiling_for_arm():
        yield


@pytest.mark.parametrize(
    ("isa", "left", "right", "instruction"),
    [
        (NEON, "float32", "float32", "fmla"),
        (NEON, "float64", "float64", "fmla"),
        (NEON, "complex64", "complex64", "fmla"),
        (NEON, "int16", "int16", "smlal"),
        (DOTPROD, "int8", "int8", "sdot"),
        (DOTPROD, "uint8", "int8", "sdot"),
        (MATRICES, "int8", "int8", "smmla"),
        (MATRICES, "uint8", "int8", "usmmla"),
        (MATRICES, "uint8", "uint8", "ummla"),
        (MATRICES, "bfloat16", "bfloat16", "bfmmla"),
    ],
)
def test_the_default_inner_loops_mostly_multiply_and_never_spill(for_arm, isa, left, right, instruction):
    check_inner_loop(arm_code.default_kernels(isa, left, right), instruction)


def test_nor_does_that_of_int16_below_the_size_for_strassens_method(for_arm):
    kernels = arm_code.default_kernels(NEON, "int16", "int16", size=40)
    assert kernels.algorithm.form == "outer products"
    check_inner_loop(kernels, "smlal")


def check_inner_loop(kernels, instruction):
    assembly = kernels.kernel(*kernels.algorithm.tile).assembly()
    _, *loop = arm_code.loop_of(assembly)
    multiplies = arm_code.multiplies(loop)
    assert {line.split()[0] for line in multiplies} == {instruction}
    assert arm_code.spills(assembly) == []
    assert len(multiplies) >= 0.6 * len(loop)
    assert not [line for line in loop if line.split()[0] in ("ld1r", "dup")]


def test_the_edge_of_an_operand_is_read_without_branches(for_arm):
    kernels = arm_code.default_kernels(NEON, "float32", "float32", size=48)
    kernel = replace(kernels.kernel(5, 7), is_generic=True)
    _, *loop, _ = arm_code.loop_of(kernel.assembly())
    assert kernel.masked and not kernels.algorithm.packs_right and len(arm_code.multiplies(loop)) == 10
    assert not [line for line in loop if re.match(r"\s+(b\.|b\s|[ct]bn?z)", line)]


@pytest.mark.parametrize(
    ("vendor", "bytes_", "bfloat16"),
    [("arm", "s8s8mm", "bf16mm"), ("qualcomm", "s8s8", "bf16"), ("apple", "s8s8", "f32")],
)
def test_instructions_that_gain_nothing_on_a_core_are_passed_over(vendor, bytes_, bfloat16):
    with arm_code.compiling_for_arm(vendor):
        chosen = [arm_code.default_kernels(MATRICES, each, each).algorithm for each in ("int8", "bfloat16")]
    assert [each.arithmetic.name for each in chosen] == [bytes_, bfloat16]


@pytest.mark.parametrize(("vendor", "has_rows"), [("amd", True), ("intel", False)])
def test_intel_widens_bfloat16(monkeypatch, vendor, has_rows):
    monkeypatch.setattr(hwinfo, "cpu_vendor", lambda: vendor)
    features = hwinfo.CpuFeatures.from_isa("avx512+avx512bf16")
    assert bool(registry.best_rows.__wrapped__("gemm", registry.BFLOAT16_PAIRS, features)) == has_rows
