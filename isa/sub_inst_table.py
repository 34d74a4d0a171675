"""The operations of the five opcodes that stand for many: video analytics (two), SVM, and untyped and typed LSC."""

from collections.abc import Sequence

from . import fields as f
from .descriptors import InstType, SubInstDesc
from .fields import ALIGNED, BYTE, COORDINATE, SAMPLER, SCALAR, SIZE_PRED, SURFACE, Fields, field, other, raw, value
from .lsc import LSC_OP_TABLE, LscOp, LscOpInfo
from .opcodes import Opcode, SvmSubOpcode
from .operand_desc import OpndFlag

_AT = SURFACE + COORDINATE * 2
_SAMPLED_AT = SAMPLER + _AT
_TO_FLOATS = raw(f.F, ALIGNED)
_WORDS_IN = field(OpndFlag.RAW_SRC, f.W, ALIGNED)
_TO_WORDS = field(OpndFlag.RAW_DST, f.W, ALIGNED)
_TO_SURFACE = SURFACE + value(f.UW, SCALAR) * 2
_EXTENT = value(f.UB, SCALAR)
_DISPARITY = value(f.W, SCALAR)

# sub-opcode: name after "va_", the suffix that a dump shows, fields
_VA = {
    1: ("convolve_2d", "convolve", _SAMPLED_AT + BYTE + _TO_FLOATS),
    2: ("minmax", "minmax", _AT + value(f.UB) + _TO_FLOATS),
    3: ("minmaxfilter", "minmaxfilter", _SAMPLED_AT + BYTE * 2 + value(f.UB) + _TO_FLOATS),
    4: ("erode", "erode", _SAMPLED_AT + BYTE + _TO_FLOATS),
    5: ("dilate", "dilate", _SAMPLED_AT + BYTE + _TO_FLOATS),
    6: ("boolcentroid", "boolcentroid", _AT + _EXTENT * 2 + _TO_FLOATS),
    7: ("centroid", "centroid", _AT + _EXTENT + _TO_FLOATS),
}
_VA_SKL_PLUS = {
    # The compiler prints each of these two under the other's name.
    8: ("convolve_1d_v", "CONV_1D_HORIZONTAL", _SAMPLED_AT + BYTE + _TO_WORDS),
    9: ("convolve_1d_h", "CONV_1D_VERTICAL", _SAMPLED_AT + BYTE + _TO_WORDS),
    10: ("convolve_1pixel", "CONV_1PIXEL", _SAMPLED_AT + BYTE + _WORDS_IN + _TO_WORDS),
    11: ("floodfill", "FLOOD_FILL", BYTE + _WORDS_IN + COORDINATE * 3 + _TO_WORDS),
    12: ("lbpcreation", "LBP_CREATION", _AT + BYTE + field(OpndFlag.RAW_DST, f.UB, ALIGNED)),
    13: ("lbpcorrelation", "LBP_CORRELATION", _AT + _DISPARITY + _TO_WORDS),
    15: (
        "correlationsearch",
        "CORRELATION_SEARCH",
        _AT + COORDINATE * 2 + _EXTENT * 4 + field(OpndFlag.RAW_DST, f.UD, ALIGNED),
    ),
    16: ("hdc_convolve_2d", "HDC_CONVOLVE_2D", _SAMPLED_AT + BYTE + _TO_SURFACE),
    17: ("hdc_minmaxfilter", "HDC_MIN_MAX_FILTER", _SAMPLED_AT + BYTE * 2 + _TO_SURFACE),
    18: ("hdc_erode", "HDC_ERODE", _SAMPLED_AT + _TO_SURFACE),
    19: ("hdc_dilate", "HDC_DILATE", _SAMPLED_AT + _TO_SURFACE),
    20: ("hdc_lbpcorrelation", "HDC_LBP_CORRELATION", _AT + _DISPARITY + _TO_SURFACE),
    21: ("hdc_lbpcreation", "HDC_LBP_CREATION", _AT + BYTE + _TO_SURFACE),
    22: ("hdc_convolve_1d_h", "HDC_CONVOLVE_1D_H", _SAMPLED_AT + BYTE + _TO_SURFACE),
    23: ("hdc_convolve_1d_v", "HDC_CONVOLVE_1D_V", _SAMPLED_AT + BYTE + _TO_SURFACE),
    24: ("hdc_convolve_1pixel", "HDC_CONVOLVE_1P", _SAMPLED_AT + BYTE + _WORDS_IN + _TO_SURFACE),
}
VA_SUFFIXES = {suffix: number for number, (_, suffix, _) in (_VA | _VA_SKL_PLUS).items()}

_SVM_BLOCK = BYTE + field(OpndFlag.VECTOR_SRC, f.UQ, ALIGNED) + raw(f.UQ)
_SVM_SCATTERED = SIZE_PRED + BYTE * 2 + raw(f.UQ) * 2
_SVM_SCALED = SIZE_PRED + BYTE + other(f.UW) + value(f.UQ, SCALAR) + raw(f.UQ, ALIGNED) + raw(f.DWORDS | f.F, ALIGNED)
_SVM = {
    SvmSubOpcode.BLOCK_LD: _SVM_BLOCK,
    SvmSubOpcode.BLOCK_ST: _SVM_BLOCK,
    SvmSubOpcode.GATHER: _SVM_SCATTERED,
    SvmSubOpcode.SCATTER: _SVM_SCATTERED,
    SvmSubOpcode.ATOMIC: SIZE_PRED + BYTE + raw(f.UQ) * 4,
    SvmSubOpcode.GATHER4SCALED: _SVM_SCALED,
    SvmSubOpcode.SCATTER4SCALED: _SVM_SCALED,
}

_UNIT = _ADDRESS_TYPE = _ADDRESS_SIZE = BYTE
_CACHING = BYTE * 2  # L1, L3
_DATA_SHAPE = BYTE * 4  # size, order, elements, channel mask
_BLOCK_EXTENT = other(f.UW) * 2  # width, height
_SCALE, _OFFSET = other(f.UW), other(f.D)
_PARAMETER = field(f.DIRECT_OR_ADDRESS)
_BINDING = _PARAMETER + other(f.UD)  # surface base and index
_PAYLOAD = raw(f.UB, ALIGNED)

_UNTYPED = SIZE_PRED + _UNIT + _CACHING + _ADDRESS_TYPE + _SCALE + _OFFSET + _ADDRESS_SIZE + _DATA_SHAPE + _BINDING
_UNTYPED += _PAYLOAD * 4  # destination, address and two sources
_UNTYPED_BLOCK2D = SIZE_PRED + _UNIT + _CACHING + BYTE * 3 + _BLOCK_EXTENT + BYTE  # size, order, blocks, extent, VNNI
_UNTYPED_BLOCK2D += _PAYLOAD + _PARAMETER * 6 + _PAYLOAD  # the parameters are base, width, height, pitch, x and y
_TYPED = SIZE_PRED + _CACHING + _ADDRESS_TYPE + _ADDRESS_SIZE + _DATA_SHAPE + _BINDING
_TYPED += _PAYLOAD + (_PAYLOAD + _OFFSET) * 3 + _PAYLOAD * 3  # destination, u, v, r, level of detail and two sources
_TYPED_BLOCK2D = SIZE_PRED + _CACHING + _ADDRESS_TYPE + _BLOCK_EXTENT + _BINDING
_TYPED_BLOCK2D += _PAYLOAD + (_PARAMETER + _OFFSET) * 2 + _PAYLOAD


def _untyped_fields(info: LscOpInfo) -> Fields | None:
    if info.is_one_of(LscOp.FENCE, LscOp.READ_STATE_INFO):
        return None
    if info.is_one_of(LscOp.LOAD_QUAD_MSRT, LscOp.STORE_QUAD_MSRT):
        return _TYPED
    return _UNTYPED_BLOCK2D if info.is_block2d() else _UNTYPED


def _typed_fields(info: LscOpInfo) -> Fields | None:
    if info.is_one_of(LscOp.FENCE, LscOp.LOAD, LscOp.STORE) or info.is_strided() or info.is_apnd_ctr_atomic():
        return None
    return _TYPED_BLOCK2D if info.is_block2d() else _TYPED


def _table(
    parent: Opcode, category: InstType, rows: Sequence[tuple[int, str, Fields | None]]
) -> tuple[SubInstDesc, ...]:
    counts_itself = category is InstType.LSC  # only there does opnd_num include the sub-opcode
    return tuple(
        SubInstDesc(parent, int(number), category, name, len(layout) + counts_itself, tuple(layout))
        for number, name, layout in rows
        if layout
    )


def _va_rows(table: dict[int, tuple[str, str, Fields]]) -> list[tuple[int, str, Fields]]:
    return [(number, f"va_{name}", layout) for number, (name, _, layout) in table.items()]


_SUB_INSTS = (
    *_table(Opcode.VA, InstType.SAMPLER, _va_rows(_VA)),
    *_table(Opcode.VA_SKL_PLUS, InstType.SAMPLER, _va_rows(_VA_SKL_PLUS)),
    *_table(Opcode.SVM, InstType.SVM, [(op, f"svm_{op.name.lower()}", layout) for op, layout in _SVM.items()]),
    *_table(Opcode.LSC_UNTYPED, InstType.LSC, [(i.op, i.mnemonic, _untyped_fields(i)) for i in LSC_OP_TABLE]),
    *_table(Opcode.LSC_TYPED, InstType.LSC, [(i.op, i.mnemonic, _typed_fields(i)) for i in LSC_OP_TABLE]),
)


def get_sub_inst_table(opcode: int) -> tuple[SubInstDesc, ...]:
    """`getSubInstTable`: an opcode's operations, without empty slots. Most opcodes have none.

    >>> len(get_sub_inst_table(Opcode.SVM)), get_sub_inst_table(Opcode.ADD)
    (7, ())
    """
    return tuple(sub for sub in _SUB_INSTS if sub.parent == opcode)
