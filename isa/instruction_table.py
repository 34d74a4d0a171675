"""Every instruction, once. `ISA_INST_TABLE` and `CISA_INST_TABLE` are two views of the same rows.

A row gives the opcodes that share it, their sources and destinations, and their binary fields. To add an instruction,
name its slot in `Opcode` and add a row under its category. An opcode with no row is reserved.
"""

from typing import NamedTuple

from . import fields as f
from .datatypes import TYPE_ANY, TYPE_FLOAT, TYPE_FLOAT_ALL, TYPE_INTEGER, TypeSet
from .descriptors import InstAttr, InstDesc, InstInfo, InstType, Platform
from .fields import (
    ALIGNED,
    BYTE,
    COORDINATE,
    ONE_LANE_PRED,
    PRED,
    SAMPLER,
    SCALAR,
    SIZE,
    SIZE_PRED,
    SURFACE,
    Fields,
    dst,
    field,
    imm,
    other,
    raw,
    src,
    value,
)
from .opcodes import Opcode
from .operand_desc import OpndConstraint as Rule
from .operand_desc import OpndFlag as Flag
from .operand_desc import OpndKind as Kind
from .sub_inst_table import get_sub_inst_table


class _Row(NamedTuple):
    opcodes: str
    n_srcs: int
    n_dsts: int
    fields: Fields
    attr: InstAttr = InstAttr.NONE
    since: Platform = Platform.ALL


_SAME_TYPE, _SAME_KIND = InstAttr.SAME_DATA_TYPE, InstAttr.SAME_SPECIAL_KIND


def _alu(opcodes: str, head: Fields, results: Fields, sources: Fields, attr: InstAttr = _SAME_TYPE) -> _Row:
    return _Row(opcodes, len(sources), len(results), head + results + sources, attr)


def _since(platform: Platform, row: _Row) -> _Row:
    return row._replace(since=platform)


def _uniform(opcodes: str, n_srcs: int, types: TypeSet, *on_result: Rule) -> _Row:
    """The usual arithmetic: predicated, with the same types everywhere."""
    return _alu(opcodes, SIZE_PRED, dst(types, *on_result), src(types) * n_srcs)


def _systolic(opcode: str, sums: TypeSet, factors: TypeSet) -> _Row:
    sources = field(Flag.SRC_GEN, sums, ALIGNED) + field(Flag.SRC_GEN, factors, ALIGNED) * 2
    layout = SIZE + field(Flag.DST_GEN, sums, ALIGNED) + sources + other(f.UD)
    return _Row(opcode, 3, 1, layout, _SAME_TYPE, Platform.XE_XEHPSDV)


_NUMBERS = TYPE_INTEGER | TYPE_FLOAT_ALL
_UP_TO_32 = f.WORDS | f.DWORDS
_ANY_32 = f.DWORDS | f.F
_FOUR_LANES_PRED = field(Kind.EXECSIZE, f.UB, Rule.GE_4) + PRED
_PACKED = Rule.HORIZON_STRIDE_1
_SAD_RESULT = dst(f.WORDS, Rule.SAT_C, Rule.HORIZON_STRIDE_2)
_MACRO_RESULTS = dst(TYPE_FLOAT) + field(Flag.DST_PRED, f.UD | f.UW)
_SRND_SOURCES = field(Flag.SRC_GEN, f.HF | f.BF | f.F) + field(Flag.SRC_GEN | Flag.IMM, f.UB | f.UW | f.HF | f.F)
_LINE_SOURCES = field(Flag.SRC_GEN, TYPE_ANY, Rule.HORIZON_VERTICAL_STRIDE_0) + src(TYPE_ANY)
_DP4A_SOURCES = field(Flag.VECTOR_SRC_G_I, f.DWORDS) * 2 + value(f.DWORDS)

_ARITH = [
    _uniform("ADD", 2, _NUMBERS),
    _uniform("MUL", 2, _NUMBERS, Rule.SAT_C),
    _uniform("AVG MOD", 2, TYPE_INTEGER),
    _uniform("MULH", 2, f.DWORDS),
    _uniform("MADW", 3, f.DWORDS),
    _uniform("LZD", 1, f.UD),
    _uniform("MAD", 3, TYPE_FLOAT_ALL, Rule.SAT_FLOAT_ONLY),
    _uniform("LRP", 3, TYPE_FLOAT, Rule.SAT_FLOAT_ONLY),
    _uniform("DIVM", 2, TYPE_FLOAT, Rule.SAT_FLOAT_ONLY),
    _uniform("FRC", 1, TYPE_FLOAT),
    _uniform("RNDD RNDU RNDE RNDZ", 1, TYPE_FLOAT, Rule.SAT_C),
    _uniform("LOG SIN COS SQRT RSQRT INV", 1, TYPE_FLOAT_ALL, Rule.SAT_C),
    _uniform("POW", 2, TYPE_FLOAT_ALL, Rule.SAT_C),
    _uniform("SQRTM", 1, f.DF, Rule.SAT_C),
    _alu("DIV", SIZE_PRED, dst(TYPE_ANY, Rule.SAT_FLOAT_ONLY), src(_NUMBERS) * 2),
    _alu("EXP", SIZE_PRED, dst(TYPE_FLOAT_ALL, Rule.SAT_C, _PACKED), src(TYPE_FLOAT_ALL, _PACKED)),
    _alu("DP2 DP3 DP4 DPH", _FOUR_LANES_PRED, dst(TYPE_FLOAT, Rule.SAT_C, _PACKED), src(TYPE_FLOAT, _PACKED) * 2),
    _alu("LINE", _FOUR_LANES_PRED, dst(TYPE_ANY, Rule.SAT_C), _LINE_SOURCES),
    _alu("PLANE", SIZE_PRED, dst(f.F), value(f.F) * 2, InstAttr.NONE),
    _alu("SAD2", SIZE_PRED, _SAD_RESULT, src(f.BYTES) * 2),
    _alu("SAD2ADD", SIZE_PRED, _SAD_RESULT, src(f.BYTES) * 3, InstAttr.NONE),
    _alu("ADDC SUBB", SIZE_PRED, dst(f.UD, ALIGNED) * 2, value(f.UD, ALIGNED) * 2, InstAttr.NONE),
    _alu("ADD3 ADD3O", SIZE_PRED, dst(_UP_TO_32), value(_UP_TO_32) * 3),
    _alu("INVM", SIZE, _MACRO_RESULTS, value(TYPE_FLOAT) * 2),
    _alu("RSQTM", SIZE, _MACRO_RESULTS, value(TYPE_FLOAT)),
    _since(Platform.GENX_TGLLP, _alu("DP4A", SIZE_PRED, dst(f.DWORDS), _DP4A_SOURCES)),
    _since(Platform.XE_PVCXT, _alu("SRND", SIZE, field(Flag.DST_GEN, f.BYTES | f.HF), _SRND_SOURCES, _SAME_KIND)),
]

_BITWISE = SIZE + field(Flag.PRED, f.UW, Rule.PREDICATE_NONEPRED_OPND)
_BITS_OUT = field(Flag.VECTOR_DST_G_I_P, TYPE_INTEGER)
_BITS_IN = field(Flag.VECTOR_SRC_G_I_IMM_P_AO, TYPE_INTEGER)
_SIGNED = f.B | f.W | f.D
_BIT_FIELD_OUT, _BIT_FIELD_IN = dst(f.DWORDS, ALIGNED), value(f.DWORDS, ALIGNED)

_LOGIC = [
    _alu("AND OR XOR", _BITWISE, _BITS_OUT, _BITS_IN * 2),
    _alu("NOT", _BITWISE, _BITS_OUT, _BITS_IN),
    _alu("SHL SHR", _BITWISE, dst(TYPE_INTEGER), src(TYPE_INTEGER) * 2, InstAttr.NONE),
    _alu("ASR", _BITWISE, dst(_SIGNED), src(_SIGNED) + src(TYPE_INTEGER), InstAttr.NONE),
    _alu("CBIT", _BITWISE, dst(f.UD), src(TYPE_INTEGER), InstAttr.NONE),
    _alu("FBL", SIZE_PRED, dst(f.UD), src(f.UD), InstAttr.NONE),
    _alu("FBH", SIZE_PRED, dst(f.UD), src(f.DWORDS), InstAttr.NONE),
    _alu("BFREV", SIZE_PRED, _BIT_FIELD_OUT, _BIT_FIELD_IN, InstAttr.NONE),
    _alu("BFE", SIZE_PRED, _BIT_FIELD_OUT, _BIT_FIELD_IN * 3, InstAttr.NONE),
    _alu("BFI", SIZE_PRED, _BIT_FIELD_OUT, _BIT_FIELD_IN * 4, InstAttr.NONE),
    _since(Platform.GENX_ICLLP, _uniform("ROL ROR", 2, _UP_TO_32)),
    _Row("BFN", 3, 1, SIZE_PRED + dst(_UP_TO_32) + value(_UP_TO_32) * 3 + BYTE, _SAME_TYPE),
]

_FCVT = f.BYTES | f.UD | f.HF | f.F

_MOV = [
    _alu("MOV", SIZE_PRED, dst(f.UNTYPED), src(f.UNTYPED), InstAttr.NONE),
    _alu("SEL", SIZE_PRED, dst(f.UNTYPED), src(f.UNTYPED) * 2, InstAttr.NONE),
    _alu("FMINMAX", SIZE + field(Kind.OP_EXT), dst(f.UNTYPED), value(f.UNTYPED) * 2, InstAttr.NONE),
    _alu("SETP", SIZE, field(Flag.DST_PRED, f.UNTYPED), src(TYPE_INTEGER), InstAttr.NONE),
    _alu("MOVS", SIZE, field(Flag.SPECIAL, f.UW), field(Flag.SPECIAL, f.UW), _SAME_KIND),
    _since(Platform.XE_PVC, _alu("FCVT", SIZE, field(Flag.DST_GEN, _FCVT), field(Flag.SRC_GEN, _FCVT), _SAME_KIND)),
]

_COMPARE = [
    _alu("CMP", SIZE + field(Kind.CMP_SUBOP), field(Flag.DST_PRED | Flag.DST_GEN, f.UNTYPED), src(f.UNTYPED) * 2)
]

_BASE_AND_OFFSET = field(Flag.VECTOR_SRC_G_A_AO, f.UNTYPED, SCALAR) + field(Flag.VECTOR_SRC_G_IMM_AO, f.UW)
_ADDRESS = [_alu("ADDR_ADD", SIZE, field(Flag.DST_ADDR, f.UNTYPED), _BASE_AND_OFFSET, InstAttr.NONE)]

_BLOCK_LABEL = field(Kind.LABEL, f.UW, Rule.LABEL_BLOCK_C)
_FRAME_SIZES = imm(f.UB) * 2  # registers of arguments and of results

_FLOW = [
    _Row("SUBROUTINE LABEL", 1, 0, field(Kind.LABEL, f.UW)),
    _Row("JMP", 1, 0, ONE_LANE_PRED + _BLOCK_LABEL),
    _Row("SWITCHJMP", 0, 0, SIZE + imm(f.UB) + src(f.F, SCALAR) + _BLOCK_LABEL),
    _Row("CALL", 1, 0, ONE_LANE_PRED + field(Kind.LABEL, f.UW, Rule.LABEL_FUNC_C)),
    _Row("RET", 0, 0, ONE_LANE_PRED),
    _Row("FCALL", 3, 0, SIZE_PRED + imm(f.UW) + _FRAME_SIZES),
    _Row("IFCALL", 4, 0, SIZE_PRED + imm(f.UB) + imm(f.UD) + _FRAME_SIZES),
    _Row("FRET", 0, 0, SIZE_PRED),
    _Row("FADDR", 1, 1, imm(f.UW) + dst(f.UD)),
]

_OFFSET = src(f.UD, SCALAR)
_OWORDS, _MODIFIED = field(Kind.OWORD_SIZE), field(Kind.IS_MODIFIED)
_MEDIA_BLOCK = SURFACE + imm(f.UB, Rule.VALUE_0_3) + imm(f.UB, Rule.VALUE_1_32) + imm(f.UB, Rule.VALUE_1_64)
_MEDIA_BLOCK += _OFFSET * 2 + raw(f.UNTYPED, ALIGNED, Rule.SIZE_GE_WIDTH_M_HEIGHT)
_LANE_OFFSETS, _LANE_DATA = raw(f.UD, ALIGNED), raw(_ANY_32, ALIGNED)
_ELEMENTS = field(Kind.ELEM_NUM, f.UB, Rule.ELEM_NUM_8_16) + SURFACE + _OFFSET + _LANE_OFFSETS + _LANE_DATA
_SCALED = other(f.UW) + SURFACE + value(f.UD, SCALAR) + _LANE_OFFSETS + _LANE_DATA
_TEXELS = SIZE_PRED + BYTE + SURFACE + raw(f.UD) * 4 + raw(_ANY_32)
_QWORDS = SIZE_PRED + BYTE + SURFACE + _LANE_OFFSETS + raw(f.DF | f.UQ, ALIGNED)

_DATA_PORT = [
    _Row("OWORD_LD", 2, 1, _OWORDS + _MODIFIED + SURFACE + _OFFSET + raw(f.UNTYPED, Rule.GE_READSIZE)),
    _Row("OWORD_LD_UNALIGNED", 2, 1, _OWORDS + _MODIFIED + SURFACE + _OFFSET + raw(f.UD, ALIGNED, Rule.GE_READSIZE)),
    _Row("OWORD_ST", 3, 0, _OWORDS + SURFACE + _OFFSET + raw(f.UNTYPED, Rule.GE_WRITESIZE)),
    _Row("MEDIA_LD", 5, 1, field(Kind.MEDIA_LD_MODIFIER) + _MEDIA_BLOCK),
    _Row("MEDIA_ST", 6, 0, field(Kind.MEDIA_ST_MODIFIER) + _MEDIA_BLOCK),
    _Row("GATHER", 4, 1, field(Kind.ELEM_SIZE) + _MODIFIED + _ELEMENTS),
    _Row("SCATTER", 5, 0, field(Kind.ELEM_SIZE) + _ELEMENTS),
    _Row("GATHER_SCALED", 4, 1, SIZE_PRED + BYTE * 2 + _SCALED),
    _Row("SCATTER_SCALED", 5, 0, SIZE_PRED + BYTE * 2 + _SCALED),
    _Row("GATHER4_SCALED", 4, 1, SIZE_PRED + BYTE + _SCALED),
    _Row("SCATTER4_SCALED", 5, 0, SIZE_PRED + BYTE + _SCALED),
    _Row("GATHER4_TYPED", 7, 1, _TEXELS),
    _Row("SCATTER4_TYPED", 8, 0, _TEXELS),
    _Row("QW_GATHER", 3, 1, _QWORDS, since=Platform.XE_XEHPSDV),
    _Row("QW_SCATTER", 4, 0, _QWORDS, since=Platform.XE_XEHPSDV),
    _Row("DWORD_ATOMIC", 5, 1, field(Kind.ATOMIC_SUBOP) + SIZE_PRED + SURFACE + _LANE_OFFSETS + _LANE_DATA * 3),
    _Row("TYPED_ATOMIC_3D", 9, 1, BYTE + ONE_LANE_PRED + SURFACE + raw(f.UD) * 6 + raw(f.DWORDS)),
    _Row(
        "RT_WRITE_3D", 3, 1, ONE_LANE_PRED + other(f.UW) + field(Flag.SURFACE | f.DIRECT_OR_ADDRESS, f.UB | f.Q | f.UQ)
    ),
]

_CHANNELS = field(Kind.CHANNEL_SIMD_MODE)
_FLOATS = raw(f.F, ALIGNED)
_HEAD_3D = other(f.UW) + ONE_LANE_PRED + BYTE + _OFFSET  # operation, size, predicate, channels, texel offsets
_SAMPLER_3D = field(Flag.SAMPLE | f.DIRECT_OR_ADDRESS, f.UB | f.UQ) + other(f.UD)
_SURFACE_3D = field(Flag.SURFACE | f.DIRECT_OR_ADDRESS, f.UB | f.UQ) + other(f.UD)
_TAIL_3D = raw(f.UD) + BYTE  # paired surface, number of parameters
_AVS_CONTROLS = COORDINATE * 7 + BYTE + COORDINATE + BYTE + value(f.UW | f.UD, SCALAR)
_SUB_OPCODE = field(Kind.SUBOPCODE)

_SAMPLER = [
    _Row("SAMPLE", 5, 1, _CHANNELS + SAMPLER + SURFACE + _FLOATS * 4),
    _Row("LOAD", 4, 1, _CHANNELS + SURFACE + _FLOATS * 4),
    _Row("SAMPLE_UNORM", 6, 1, field(Kind.CHAN_PATT) + SAMPLER + SURFACE + src(f.F, SCALAR) * 3 + raw(f.UW, ALIGNED)),
    _Row("AVS", 13, 1, _CHANNELS + SAMPLER + SURFACE + _AVS_CONTROLS + _FLOATS, _SAME_TYPE),
    _Row("VA", 0, 0, _SUB_OPCODE, _SAME_TYPE),
    _Row("VA_SKL_PLUS", 0, 0, _SUB_OPCODE),
    _Row("SAMPLE_3D", 6, 1, _HEAD_3D + _SAMPLER_3D + _SURFACE_3D + _FLOATS + _TAIL_3D),
    _Row("GATHER4_3D", 6, 1, _HEAD_3D + _SAMPLER_3D + _SURFACE_3D + raw(_ANY_32) + _TAIL_3D),
    _Row("LOAD_3D", 6, 1, _HEAD_3D + _SURFACE_3D + raw(_ANY_32) + _TAIL_3D),
    _Row("INFO_3D", 2, 1, other(f.UW) + SIZE + BYTE + SURFACE + other(f.UD) + raw(f.UD) * 2),
]

_VME_IN = raw(f.UB, Rule.ELEM_NUM_96) + raw(f.UB, Rule.ELEM_NUM_128) + SURFACE
_VME_OUT = raw(f.UB, Rule.ELEM_NUM_224)
_VME_SHAPES = field(Kind.MATRIX_MODE) + field(Kind.SUBMATRIX_SHAPE) + field(Kind.SUBPRE_SHAPE)
_IME = raw(f.UB, Rule.ELEM_NUM_96) + raw(f.UB, Rule.SIZE_STREAM_MODE_DEPENDENT_1)
_IME += field(Kind.STREAM_MODE) + field(Kind.SEARCH_CTRL) + SURFACE + raw(f.UW, Rule.ELEM_NUM_GE_2) * 2
_IME += raw(f.UB, Rule.ELEM_NUM_4) + raw(f.UB, Rule.SIZE_STREAM_MODE_DEPENDENT_2)
_IDM = raw(f.UB, Rule.ELEM_NUM_128) + raw(f.UB, Rule.ELEM_NUM_GE_32) + SURFACE + raw(f.UB, Rule.ELEM_NUM_GE_32)
_SEND = imm(f.UB) + SIZE_PRED

_MISC = [
    _systolic("DPAS", f.DWORDS | TYPE_FLOAT_ALL, f.DWORDS | f.DF),
    _systolic("DPASW", _ANY_32, f.DWORDS),
    _Row("FILE", 1, 0, field(Kind.STRING, f.UD, Rule.LENGTH_LESS_256)),
    _Row("LOC", 1, 0, imm(f.UD)),
    _Row("LIFETIME", 2, 0, imm(f.UB) + imm(f.UD)),
    _Row("BREAKPOINT", 0, 0, []),
    _Row("VME_IME", 5, 1, _IME),
    _Row("VME_SIC", 2, 1, _VME_IN + _VME_OUT),
    _Row("VME_FBR", 2, 1, _VME_IN + _VME_SHAPES + _VME_OUT),
    _Row("VME_IDM", 2, 1, _IDM, since=Platform.GENX_SKL),
    _Row("RAW_SEND", 0, 0, _SEND + imm(f.UD) + imm(f.UB) * 2 + value(f.UD) + raw(f.UB, ALIGNED) * 2),
    _Row("RAW_SENDS", 0, 0, _SEND + imm(f.UB) * 4 + imm(f.UD) + value(f.UD) + raw(f.UB, ALIGNED) * 3),
    _Row("URB_WRITE_3D", 6, 0, ONE_LANE_PRED + BYTE + raw(f.UD) + other(f.UW) + raw(f.UD) * 2 + raw(_ANY_32)),
]

_SYNC = [
    _Row("BARRIER SAMPLR_CACHE_FLUSH YIELD", 0, 0, []),
    _Row("WAIT", 0, 0, value(f.UB)),
    _Row("FENCE", 0, 0, imm(f.UB)),
    _Row("SBARRIER", 1, 0, imm(f.UB)),
    _Row("NBARRIER", 4, 0, imm(f.UB) + value(f.UB) * 4, since=Platform.XE_PVC),
]

_ROWS = {
    InstType.MOV: _MOV,
    InstType.ARITH: _ARITH,
    InstType.LOGIC: _LOGIC,
    InstType.COMPARE: _COMPARE,
    InstType.ADDRESS: _ADDRESS,
    InstType.FLOW: _FLOW,
    InstType.DATA_PORT: _DATA_PORT,
    InstType.SAMPLER: _SAMPLER,
    InstType.MISC: _MISC,
    InstType.SIMD_FLOW: [_Row("GOTO", 1, 0, ONE_LANE_PRED + _BLOCK_LABEL)],
    InstType.SYNC: _SYNC,
    InstType.SVM: [_Row("SVM", 0, 0, _SUB_OPCODE)],
    InstType.LSC: [
        _Row("LSC_UNTYPED LSC_TYPED", 0, 0, _SUB_OPCODE, _SAME_KIND, Platform.XE_DG2),
        _Row("LSC_FENCE", 0, 0, SIZE_PRED + BYTE * 3, since=Platform.XE_DG2),  # unit, operation, scope
    ],
}

# The names in the two tables, where they are not the opcode's in lower case.
_NAMES = {
    Opcode.SUBROUTINE: ("func", "func"),
    Opcode.ADD3O: ("add3.o", "add3.o"),
    Opcode.TYPED_ATOMIC_3D: ("typed_atomic", "typed_atomic"),
    Opcode.SAMPLR_CACHE_FLUSH: ("sampler_cache_flush", "samplr_cache_flush"),
}
# Where the compiler's count is not the number of fields that it describes.
_OPND_NUM = {Opcode.SAMPLE_UNORM: 8, Opcode.INFO_3D: 6}


def _names(op: Opcode) -> tuple[str, str]:
    name = op.name.lower()
    if name.startswith("reserved"):
        return name.replace("_", ""), name
    return _NAMES.get(op, (name, f"3d_{name[:-3]}" if name.endswith("_3d") else name))


def _build(op: Opcode, category: InstType, row: _Row) -> InstInfo:
    name, desc_name = _names(op)
    opnd_num = _OPND_NUM.get(op, len(row.fields))
    desc = InstDesc(row.since, op, category, desc_name, opnd_num, row.attr, tuple(row.fields), get_sub_inst_table(op))
    return InstInfo(op, category, name, row.n_srcs, row.n_dsts, desc)


_DEFINED = {
    Opcode[name]: (category, row) for category in _ROWS for row in _ROWS[category] for name in row.opcodes.split()
}
_RESERVED = InstType.RESERVED, _Row("", 0, 0, [])

ISA_INST_TABLE = tuple(_build(op, *_DEFINED.get(op, _RESERVED)) for op in Opcode)
CISA_INST_TABLE = tuple(info.desc for info in ISA_INST_TABLE)
