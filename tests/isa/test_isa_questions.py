"""The mix, memory operations, products and differences of dumps, as values, as tables and on the command line."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tilejit import isa
from tilejit.isa.__main__ import main
from tilejit.tint_types import OtherMultiply, SubgroupMatrixMultiply, SubgroupMatrixType

HERE = Path(__file__).parent
GEMM_DG2, GEMM_PVC = (str(HERE / "dumps" / f"gemm_tiled.{device}.visaasm") for device in ("dg2", "pvc"))
LOAD = "lsc_load.ugm{} (M1, {}) V1:d32 flat[{}]:a64"


def test_mix():
    mix = isa.parse_asm("barrier\n" + "max (M1, 1) V1(0,0)<1> 0x0:d 0x1:d\n" * 2 + "yield\nfence_sw\nLOC 1").mix()
    assert list(mix.by_category.items()) == [("sync", 3), ("mov", 2), ("misc", 1)]
    assert (mix.total, next(iter(mix.by_mnemonic.items()))) == (6, ("max", 2))
    assert "50.0%" in str(mix) and "<td>max" in mix._repr_html_()
    assert isa.parse_asm("").mix().total == 0 and "0 instructions" in str(isa.parse_asm("").mix())


@pytest.mark.parametrize(
    ("suffixes", "policy", "encodings"),
    [
        ("", "df.df", (0, 0)),
        (".st.ca", "st.ca", (6 << 17, 6 << 17)),
        (".ca.cc.ov", "ca.cc", (None, 9 << 16)),
        (".wb.wb", "wb.wb", (None, None)),
        (".ca.uc.ca", "ca.uc.ca", (None, None)),
    ],
)
def test_cache_policies(suffixes, policy, encodings):
    (op,) = isa.parse_asm(LOAD.format(suffixes, 16, "V2")).memory_ops()
    assert (str(op.cache), (op.encoding(), op.encoding(is_bits17_19=False))) == (policy, encodings)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("svm_block_st (1) V1(0,0)<0;1,0> V2.0", [("STORE", "svm")]),
        ("dword_atomic.inc (M1, 16) %slm V1.0 %null.0 %null.0 %null.0", [("ATOMIC", "slm")]),
        ("scatter4_scaled.R (M1, 16) T6 0x0:ud V1.0 V2.0", [("STORE", "surface")]),
        ("load_lz.R (M1, 16) 0x0:uw T6 V1.0 V2.0", [("LOAD", "sampler")]),
        ("va_skl_plus.HDC_ERODE T6 S0 0x0:f 0x0:f T7 0x0:uw 0x0:uw", [("LOAD", "sampler")]),
        ("fence_local.E", [("OTHER", "slm")]),
        ("lsc_fence.ugm.invalidate.gpu", [("OTHER", "ugm")]),
        ("fence_sw\nbarrier\nresinfo.R (M1, 8) T6 V1.0 V2.0", []),
    ],
)
def test_memory_operations_without_a_policy(line, expected):
    ops = isa.parse_asm(line).memory_ops()
    assert [(op.kind.name, op.unit) for op in ops] == expected
    assert all(op.cache is None and op.encoding() is None for op in ops)


def test_the_same_program_has_the_same_atomics_in_old_and_new_messages():
    for device in ("dg2", "pvc", "tgllp"):
        ops = isa.read_asm(HERE / "dumps" / f"histogram.{device}.visaasm").memory_ops()
        assert Counter(op.unit for op in ops if op.kind is isa.OpKind.ATOMIC)["slm"] == 1


@pytest.mark.parametrize(("device", "N"), [("dg2", 8), ("pvc", 16)])
def test_products_are_those_of_the_opencl_source(device, N):
    floats = isa.read_asm(HERE / "dumps" / f"dpas_float.{device}.visaasm").subgroup_matrix_info()
    assert floats.multiplies == {SubgroupMatrixMultiply(4, N, 16, SubgroupMatrixType.F16, SubgroupMatrixType.F32)}
    assert floats.other_multiplies == {OtherMultiply(8, N, 16, "bfloat16", "bfloat16", "float32")}
    integers = isa.read_asm(HERE / "kernels" / f"dpas_integer.{device}.visaasm")
    assert [dpas[1:] for dpas in integers.dpas()] == [
        (8, N, 32, "int8", "int8", "int32"),
        (8, N, 64, "int4", "int4", "int32"),
        (8, N, 32, "int8", "int2", "int32"),
        (2, N, 32, "int8", "uint8", "int32"),
    ]
    signed = SubgroupMatrixMultiply(8, N, 32, SubgroupMatrixType.I8, SubgroupMatrixType.I32)
    assert [dpas.multiply for dpas in integers.dpas()] == [signed, None, None, None]
    assert len(integers.subgroup_matrix_info().other_multiplies) == 3


def product(word, sums):
    return isa.parse_asm(f".decl C v_type=G type={sums} num_elts=128\n{word} (M1, 16) C.0 %null.0 B.0 A(0,0)")


@pytest.mark.parametrize(
    ("word", "sums", "expected"),
    [
        ("dpas.tf32.tf32.8.8", "f", (8, 16, 8, "tfloat32", "tfloat32", "float32")),
        ("dpas.hf8.bf8.8.1", "f", (1, 16, 32, "float8_e5m2", "float8_e4m3fn", "float32")),
        ("dpas.u2.s2.8.8", "ud", (8, 16, 64, "int2", "uint2", "uint32")),
        ("dpas.bf.bf.8.8", "w", (8, 16, 16, "bfloat16", "bfloat16", "bfloat16")),
        ("dpas.e2m1.e2m1.8.8", "f", (8, 16, 64, "float4_e2m1fn", "float4_e2m1fn", "float32")),
        ("dpas.BF.BF.8.8", "F", (8, 16, 16, "bfloat16", "bfloat16", "float32")),
        ("dpas.bf8.bf8.8.8", "uw", (8, 16, 32, "float8_e5m2", "float8_e5m2", "bfloat16")),
        ("dpasw.hf.hf.4.8", "hf", (8, 16, 8, "float16", "float16", "float16")),
    ],
)
def test_depth_and_types(word, sums, expected):
    assert product(word, sums).dpas()[0][1:] == expected


def test_products_that_cannot_be_fully_known_are_reported():
    assert product("dpas.?.?.0.0", "f").dpas()[0].multiply is None
    listing = product("dpas.e9m9.e9m9.8.8", "f")
    assert listing.dpas()[0].K is None and "e9m9" in str(listing)
    with pytest.raises(ValueError, match=r"line 2.*unknown precision"):
        listing.subgroup_matrix_info()
    info = isa.parse_asm("dpas.hf.hf.8.8 (M1, 16) C.0 C.0 B.0 A(0,0)").subgroup_matrix_info()
    assert [each.output_type for each in info.other_multiplies] == ["undeclared"]


def test_three_level_policies_are_told_apart():
    listing = isa.parse_asm("\n".join(LOAD.format(each, 16, "V2") for each in (".ca.uc.st", ".uc.uc.uc", ".uc.uc")))
    cache = listing.memory_ops()[0].cache
    assert (cache.l1.name, cache.l2.name, cache.l3.name) == ("CACHED", "UNCACHED", "STREAMING")
    assert isa.lsc_try_encode_cache_opts(isa.lsc_op_info_get("lsc_load"), cache) is None
    (table,) = (each for each in listing.tables() if each.title == "Memory operations")
    assert [row[3] for row in table.rows] == ["ca.uc.st", "uc.uc.uc", "uc.uc"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("lsc_atomic_bfadd.ugm.uc.wb (M1, 16) V1:d16u32 flat[V2]:a64 V3 %null", ("ATOMIC", "ugm", 2 << 17)),
        ("lsc_atomic_bfcas.slm (M1, 16) V1:d16u32 flat[V2]:a32 V3 V4", ("ATOMIC", "slm", 0)),
        ("lsc_load_quad_status.tgm (M1, 8) V1:d32.x bti(0x1)[V2]:a32", ("LOAD", "tgm", 0)),
        ("lsc_extended_cache_ctrl.ugm.uc.uc.uc.reset.64B (M1, 16) flat[V2]:a64", ("OTHER", "ugm", None)),
        ("untyped_atomic.add (M1, 8) T0 0x0:ud V1.0 V2.0 V0.0 V3.0", ("ATOMIC", "slm", None)),
        ("gather4.RG (M1, 8) T6 0x0:ud V1.0 V2.0", ("LOAD", "surface", None)),
        ("strbuf_store.R (M1, 8) T6 V1.0 V2.0 V3.0", ("STORE", "surface", None)),
    ],
)
def test_memory_operations_that_the_tables_lack(line, expected):
    listing = isa.parse_asm(line)
    (op,) = listing.memory_ops()
    assert (op.kind.name, op.unit, op.encoding()) == expected and listing.unknown == [op.instruction]


def test_a_scaled_product_is_not_tints():
    text = ".decl C v_type=G type=f num_elts=128\ndpas.hf.hf.8.8 (M1, 16) C.0 C.0 B.0 A(0,0)\n"
    listing = isa.parse_asm(text + "bdpas.hf.hf.8.8 (M1, 16) C.0 C.0 B.0 A.0 SB(0,0) SA(0,0)")
    plain, scaled = listing.dpas()
    assert plain[1:] == scaled[1:] == (8, 16, 16, "float16", "float16", "float32")
    assert (plain.scaled, scaled.scaled, scaled.multiply) == (False, True, None)
    info = listing.subgroup_matrix_info()
    assert info.multiplies == {plain.multiply}
    assert info.other_multiplies == {OtherMultiply(8, 16, 16, "scaled float16", "scaled float16", "float32")}
    assert "scaled float16" in str(listing)


def test_differences():
    base = isa.parse_asm(LOAD.format("", 16, "V2"))
    assert not isa.compare(base, isa.parse_asm("// moved\n\n" + LOAD.format("", 16, "V2") + " /// $7"))
    assert "The same code" in str(isa.compare(GEMM_PVC, GEMM_PVC))

    retuned = isa.compare(base, isa.parse_asm(LOAD.format(".uc.uc", 32, "V2")))
    assert (retuned.by_mnemonic, retuned.by_form) == (
        {},
        {"lsc_load.ugm (16)": (1, 0), "lsc_load.ugm.uc.uc (32)": (0, 1)},
    )

    renamed = isa.compare(base, isa.parse_asm(LOAD.format("", 16, "V3")))
    assert renamed and not renamed.by_form and "other code" in str(renamed)
    assert renamed.unified().endswith("+    " + LOAD.format("", 16, "V3"))


def test_every_table_row_draws_itself():
    for info in isa.ISA_INST_TABLE:
        for each in (info, *info.desc.sub_insts):
            assert str(each).startswith(each.name) and f"<b>{each.name}</b>" in each._repr_html_()
    assert "SAT_FLOAT_ONLY" in str(isa.lookup("mad")) and "df f hf bf" in str(isa.lookup("mad"))


def test_text_from_a_dump_is_never_markup():
    html = isa.parse_asm('.kernel "<script>"\nnew.<script> V1', "<script>")._repr_html_()
    assert html.count("&lt;script&gt;") == 3 and "<script>" not in html


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([GEMM_DG2], "Memory operations"),
        ([GEMM_DG2, GEMM_PVC], "By mnemonic"),
        ([GEMM_DG2, GEMM_PVC, "--unified"], f"+++ {GEMM_PVC}"),
        (["dpas"], "XE_XEHPSDV"),
        (["0x83"], "XE_XEHPSDV"),
        (["lsc_load_quad.tgm"], "LSC_TYPED"),
        (["svm"], "svm_scatter4scaled"),
    ],
)
def test_command_line(capsys, arguments, expected):
    main(arguments)
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["dpaz"], "did you mean dpas"),
        ([os.devnull], "no vISA in it"),
        (["absent.visaasm"], "No such file"),
        ([str(HERE / "dumps" / "prelu.cl")], "prelu.cl:"),
        ([GEMM_DG2, "--encoding", "nothing"], "unknown encoding"),
    ],
)
def test_command_line_errors(capsys, arguments, expected):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    printed = capsys.readouterr()
    assert (caught.value.code, printed.out) == (1, "") and expected in printed.err


def test_the_module_runs():
    result = subprocess.run([sys.executable, "-m", "tilejit.isa", "max"], capture_output=True, text=True, check=True)
    assert result.stdout.startswith("fminmax")
