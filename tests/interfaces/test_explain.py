"""`explain` tells the plan that the call really gets, and changes nothing."""

import re

import numpy as np
import pytest

from tilejit import kernels
from tilejit.kernels.explaining.inner_loop import inner_loop

pytestmark = pytest.mark.kernel


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def test_a_large_product_is_blocked_packed_and_threaded_and_nothing_is_written():
    out = np.zeros((960, 3072), np.float32)
    plan = kernels.explain("gemm", ones(960, 2048), ones(2048, 3072), out=out, threads=2)
    assert plan.variant in kernels.variants("gemm", "float32")
    assert (plan.form, plan.threads, plan.tuned) == ("outer products", 2, False)
    assert plan.tile == (plan.variant.row_tile, plan.variant.channel_tile)
    assert "b" in plan.packs and plan.blocking.depth < 2048 and plan.blocking.columns < 3072
    assert not out.any()
    assert all(decision.choice in str(plan) and decision.reason in str(plan) for decision in plan.decisions)
    assert "<table>" in plan._repr_html_()
    loop = plan.assembly()
    assert len(re.findall(r"mul|madd|mla", loop)) >= plan.variant.row_tile * plan.variant.vectors
    assert len(loop) < len(plan.assembly(whole=True)) / 2


def test_the_assembly_is_of_the_sums_and_not_of_the_epilogue():
    plan = kernels.explain("gemm", ones(48, 64), kernels.pack(ones(64, 192)), bias=ones(192), activation="gelu")
    assert plan.assembly().count(":") == 1 and "div" not in plan.assembly() and "cmplt" not in plan.assembly()


def test_a_small_product_runs_in_place_on_one_thread():
    plan = kernels.explain("gemm", ones(6, 8), ones(8, 16), threads=2)
    assert (plan.packs, plan.threads) == ((), 1)


def test_a_named_variant_and_packed_weights():
    variant = kernels.variants("gemm", "float32")[-1]
    plan = kernels.explain("gemm", ones(6, 8), kernels.pack(ones(8, 16)), variant=variant)
    assert plan.variant == variant
    assert "named by variant=" in str(plan) and "packed already" in str(plan)


def test_qgemm_and_prelu():
    assert "summed in int32" in str(kernels.explain("qgemm", ones(6, 8, dtype=np.int8), ones(8, 16, dtype=np.int8)))
    plan = kernels.explain("prelu", ones(100, 3), [1, 2, 3])
    assert plan.variant == kernels.variants("prelu", "float32")[0] and "cycle" in plan.form and "mul" in plan.assembly()


def reason_for(topic, plan):
    (reason,) = (decision.reason for decision in plan.decisions if decision.topic == topic)
    return reason


def test_each_reason_is_the_one_that_decided():
    a = ones(64, 64, dtype=np.uint8)
    plan = kernels.explain("qgemm", a, ones(64, 64, dtype=np.int8), b_zero_point=3)
    assert reason_for("a", plan) == "its row sums correct for b's zero point"
    plan = kernels.explain("gemm", ones(6, 64), kernels.quantize(ones(64, 64)))
    assert reason_for("a", plan) == "its rows are quantized on the way"
    assert "streamed" in reason_for("blocks", kernels.explain("gemm", ones(1, 1024), ones(1024, 1024), threads=1))


def test_an_empty_result_has_no_kernel():
    plan = kernels.explain("gemm", ones(0, 3), ones(3, 3))
    assert plan.variant is None
    with pytest.raises(ValueError, match="empty"):
        plan.assembly()


def test_it_refuses_what_the_call_refuses():
    with pytest.raises(ValueError, match=r"use one of .*'gemm'"):
        kernels.explain("matmul", ones(2, 2), ones(2, 2))
    with pytest.raises(ValueError, match="as many as b's rows"):
        kernels.explain("gemm", ones(2, 3), ones(2, 2))


def test_the_inner_loop_is_the_innermost_that_multiplies():
    inner = [".L2:", " fmla v0.4s, v1.4s, v2.4s", " cbnz x1, .L2"]
    outer = [".L1:", *inner, ".L3:", *[" vaddps a, b"] * 3, " jne .L3", *[" fmul v0, v0, v1"] * 3, " b.lt .L1"]
    assert inner_loop("\n".join(outer)).split("\n") == inner


def test_the_inner_loop_may_hold_instructions_with_prefixes():
    inner = [".L2:", *[" {vex} vpdpbusd %ymm1, %ymm2, %ymm0"] * 2, " jne .L2"]
    assert inner_loop("\n".join([*inner, ".L3:", " vmulps %ymm0, %ymm1, %ymm0", " jne .L3"])).split("\n") == inner
