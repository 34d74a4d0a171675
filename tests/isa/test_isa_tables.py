"""The tables against values extracted from the compiler, and what must hold of them without that file."""

import json
from functools import reduce
from operator import or_
from pathlib import Path

import pytest

from tilejit import isa
from tilejit.isa import DataType, InstType, LscOp, Opcode

FACTS = Path(__file__).parents[3] / "shared" / "data" / "visa-facts.json"


@pytest.fixture(scope="module")
def facts():
    if not FACTS.exists():
        pytest.skip(f"needs {FACTS}")
    return json.loads(FACTS.read_text())


def category(name):
    return InstType[name.upper().removeprefix("ISA_INST_")]


def packed(desc):
    """The fields as the compiler stores them, with each set of types collapsed."""
    return [[field.opnd_type, reduce(or_, field.data_type, 0), field.opnd_constraint] for field in desc.opnd_desc]


def test_opcode_table(facts):
    assert len(facts["opcodes"]) == len(isa.ISA_INST_TABLE)
    for row, info in zip(facts["opcodes"], isa.ISA_INST_TABLE, strict=True):
        corrections = {"type": "ISA_Inst_Reserved", "n_srcs": 0, "n_dsts": 0} if row["value"] == 0x88 else {}
        row = row | corrections
        expected = row["value"], category(row["type"]), row["mnemonic"].lower(), row["n_srcs"], row["n_dsts"]
        assert (info.op, info.type, info.name, info.n_srcs, info.n_dsts) == expected
        assert isa.lookup(row["enum"]) is info


def test_instruction_table(facts):
    corrections = {
        Opcode.LRP: {"type": "ISA_Inst_Arith"},
        Opcode.WAIT: {"type": "ISA_Inst_Sync"},
        Opcode.FENCE: {"type": "ISA_Inst_Sync"},
        Opcode.RT_WRITE_3D: {"type": "ISA_Inst_Data_Port"},
        Opcode.URB_WRITE_3D: {"type": "ISA_Inst_Misc"},
        Opcode.RESERVED_3B: {"opnd_num": 0},
    }
    for row, desc in zip(facts["instructions"], isa.CISA_INST_TABLE, strict=True):
        row = row | corrections.get(row["opcode"], {})
        expected = row["opcode"], row["name"].lower(), category(row["type"]), row["opnd_num"], row["attr"]
        assert (desc.opcode, desc.name, desc.type, desc.opnd_num, desc.attr) == expected
        assert (desc.platform.name, packed(desc)) == (row["platform"].upper(), row["operands"]), desc.name


def test_sub_opcode_tables(facts):
    for parent, rows in facts["subops"].items():
        desc = isa.lookup(parent).desc
        for row, sub in zip(rows, isa.get_sub_inst_table(desc.opcode), strict=True):
            name = "lsc_store_block2d" if (parent, row["value"]) == ("ISA_LSC_TYPED", 7) else row["name"]
            assert sub is desc.get_sub_inst_desc(row["value"]) is desc.get_sub_inst_desc_by_name(name)
            assert (sub.type, sub.opnd_num, packed(sub)) == (category(row["type"]), row["opnd_num"], row["operands"])


def test_lsc_operations(facts):
    for row, info in zip(facts["lsc_ops"], isa.LSC_OP_TABLE, strict=True):
        assert info is isa.lsc_op_info_get(row["value"]) is isa.lsc_op_info_find(row["mnemonic"])
        assert (f"LSC_{info.op.name}", info.kind.name) == (row["enum"], row["kind"])
        assert (info.encoding, info.extra_operands) == (row["encoding"], row["extra_operands"])
        for query in ("has_ch_mask", "is_strided", "is_block2d", "is_apnd_ctr_atomic"):
            assert getattr(info, query)() is row[query]
    for row in facts["lsc_ops_without_info"]:
        assert LscOp[row["enum"][4:]] == row["value"]
        assert isa.lsc_op_info_find(row["value"]) is None


def test_all_cache_combinations(facts):
    assert len(facts["cache_opts"]) == 512
    for row in facts["cache_opts"]:
        options = isa.CacheOpts(*(isa.CacheOpt[row[level].removeprefix("LSC_CACHING_")] for level in ("l1", "l3")))
        infos = [info for info in isa.LSC_OP_TABLE if info.kind.name == row["kind"]]
        assert {isa.lsc_try_encode_cache_opts(info, options, row["bits17_19"]) for info in infos} == {row["encoding"]}


def test_enums_and_macros(facts):
    for header, ours, prefix in [
        ("SpecificSize", isa.SpecificSize, ""),
        ("OpndContraint", isa.OpndConstraint, ""),
        ("Common_ISA_Opnd_Desc_Type", isa.OpndKind, "OPND_"),
        ("ISA_Inst_Type", InstType, "ISA_INST_"),
        ("SVMSubOpcode", isa.SvmSubOpcode, "SVM_"),
        ("OpKind", isa.OpKind, ""),
        ("TARGET_PLATFORM", isa.Platform, ""),
        ("LSC_CACHE_OPT", isa.CacheOpt, "LSC_CACHING_"),
    ]:
        assert {name: ours[name.upper().removeprefix(prefix)] for name in facts["enums"][header]} == facts["enums"][
            header
        ]
    for name, value in facts["header_macros"].items():
        if name.startswith("TYPE_"):
            assert reduce(or_, getattr(isa, name)) == value
        elif name.startswith("OPND_"):
            assert isa.OpndFlag[name[5:]] == value
        else:
            assert getattr(isa.InstAttr if name.startswith("SAME_") else isa, name) == value
    assert [(t.name.lower(), t, t.size) for t in DataType] == [
        (r["name"], r["value"], r["bytes"]) for r in facts["visa_types"]
    ]
    assert [[p.suffix, p, p.bits, p.name] for p in isa.Precision] == [
        list(r.values()) for r in facts["dpas_precisions"]
    ]


def test_spellings_that_only_dumps_have(facts):
    for mnemonic, opcode in facts["text_mnemonics"].items():
        assert isa.lookup(mnemonic) is isa.lookup(opcode)


def test_sizes_and_order():
    assert [info.op for info in isa.ISA_INST_TABLE] == list(range(157))
    assert sum(len(desc.sub_insts) for desc in isa.CISA_INST_TABLE) == 94
    for info in isa.ISA_INST_TABLE:
        assert (info.type is InstType.RESERVED) == info.op.name.startswith("RESERVED")
        assert info is isa.lookup(info.name) is isa.lookup(info.desc.name) is isa.lookup(info.op.name)


def test_type_sets_are_not_collapsed():
    assert {DataType.F, DataType.DF} == isa.TYPE_FLOAT
    assert isa.lookup("avg").desc.opnd_desc[2].data_type == isa.TYPE_INTEGER != isa.TYPE_FLOAT_ALL
    assert isa.lookup("lzd").desc.opnd_desc[2].data_type == {DataType.UD}
    assert isa.lookup("mov").desc.opnd_desc[2].data_type == set()


def test_kinds_are_not_flags_and_sizes_are_not_strides():
    size, _, label = isa.lookup("jmp").desc.opnd_desc
    assert size.constraints[0] is isa.SpecificSize.SIZE_1
    assert not label.accepts(isa.OpndFlag.IMM)
    assert isa.lookup("add").desc.opnd_desc[3].accepts(isa.OpndFlag.IMM)


def test_misplaced_and_misnamed_lsc_rows_are_found():
    untyped, typed = isa.lookup("lsc_untyped").desc, isa.lookup("lsc_typed").desc
    assert untyped.get_sub_inst_desc(0x2A).name == "lsc_apndctr_atomic_store"
    assert untyped.get_sub_inst_desc(0x31).name == "lsc_load_quad_msrt"
    assert typed.get_sub_inst_desc(LscOp.STORE_BLOCK2D).name == "lsc_store_block2d"
    assert untyped.find_sub_inst_desc(35) is None


def test_each_lsc_operation_is_of_one_kind():
    for info in isa.LSC_OP_TABLE:
        assert [info.is_load(), info.is_store(), info.is_atomic(), info.is_other()] == [
            info.kind == k for k in range(4)
        ]
        assert info.is_(info.op) and info.is_one_of(LscOp.INVALID, info.op) and not info.is_(LscOp.INVALID)


@pytest.mark.parametrize(
    ("mnemonic", "policy", "three_bits", "four_bits"),
    [
        ("lsc_load", "df.df", 0, 0),
        ("lsc_load", "ri.ca", 7 << 17, 7 << 17),
        ("lsc_load", "ri.ri", None, 7 << 17),
        ("lsc_load", "uc.cc", None, 5 << 16),
        ("lsc_store", "uc.cc", None, None),
        ("lsc_ccs_update", "wb.wb", 7 << 17, 7 << 17),
        ("lsc_atomic_iadd", "uc.wb", 2 << 17, 2 << 17),
        ("lsc_atomic_iadd", "wb.wb", None, None),
    ],
)
def test_cache_encodings(mnemonic, policy, three_bits, four_bits):
    info = isa.lsc_op_info_get(mnemonic)
    assert [isa.lsc_try_encode_cache_opts(info, policy, layout) for layout in (True, False)] == [three_bits, four_bits]


def test_failed_look_ups_name_the_cause():
    assert isa.find(157) is isa.find(-1) is isa.find("") is None
    with pytest.raises(KeyError, match="did you mean dpas"):
        isa.lookup("dpaz")
    with pytest.raises(KeyError, match="ATOMIC_BFADD"):
        isa.lsc_op_info_get(LscOp.ATOMIC_BFADD)
    with pytest.raises(KeyError, match="add has no sub-opcode 1"):
        isa.lookup("add").desc.get_sub_inst_desc(1)
    with pytest.raises(ValueError, match="not a cache policy"):
        isa.CacheOpts.parse("ca.xx")
