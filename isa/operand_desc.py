"""What the tables say of one field of an instruction: its form, its element types and its constraints."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from .datatypes import TypeSet

MAX_OPNDS_PER_INST = 35


class OpndKind(IntEnum):
    """`Common_ISA_Opnd_Desc_Type`: a field with a meaning of its own. Kinds are ordinals; compare them with `is`.

    >>> OpndKind(24)
    <OpndKind.RAW: 24>
    """

    EXECSIZE = 1
    STRING = 2
    LABEL = 3
    ATOMIC_SUBOP = 4
    EMASK_CTRL = 5
    COND_MODE = 6
    CHAN_PATT = 7
    OWORD_SIZE = 8
    IS_MODIFIED = 9
    ELEM_NUM = 10
    ELEM_SIZE = 11
    SIMD_MODE = 12
    CHANNEL_SIMD_MODE = 13
    CMP_SUBOP = 14
    VME_SUBOP = 15
    STREAM_MODE = 16
    SEARCH_CRTL = 17
    MATRIX_MODE = 18
    SUBMATRIX_SHAPE = 19
    SUBPRE_SHAPE = 20
    SPECIAL_KIND = 21
    MEDIA_LD_MODIFIER = 22
    MEDIA_ST_MODIFIER = 23
    RAW = 24
    SUBOPCODE = 25
    OP_EXT = 26
    SEARCH_CTRL = SEARCH_CRTL


class OpndFlag(IntFlag):
    """The `OPND_*` macros: the forms that an operand may take, and the header's names for sets of them.

    >>> OpndFlag.IMM in OpndFlag.VECTOR_SRC, OpndFlag.PLANE is OpndFlag.IMM
    (True, True)
    """

    DST_GEN = 0x100
    SRC_GEN = 0x200
    DST_INDIR = 0x400
    SRC_INDIR = 0x800
    DST_PRED = 0x1000
    SRC_PRED = 0x2000
    DST_ADDR = 0x4000
    SRC_ADDR = 0x8000
    ADDRESS_OF = 0x10000
    SURFACE = 0x20000
    SAMPLE = 0x40000
    IMM = 0x100000
    PRED = 0x200000
    OTHER = 0x400000
    RAW_SRC = 0x800000
    RAW_DST = 0x1000000

    VECTOR_SRC_G_I = SRC_GEN | SRC_INDIR
    VECTOR_SRC_G_I_IMM = VECTOR_SRC_G_I | IMM
    VECTOR_SRC_G_I_IMM_AO = VECTOR_SRC_G_I_IMM | ADDRESS_OF
    VECTOR_SRC_G_I_IMM_A_AO = VECTOR_SRC_G_I_IMM_AO | SRC_ADDR
    VECTOR_SRC_G_I_IMM_P_AO = VECTOR_SRC_G_I_IMM_AO | SRC_PRED
    VECTOR_SRC_G_IMM_AO = SRC_GEN | IMM | ADDRESS_OF
    VECTOR_SRC_G_A_AO = SRC_GEN | SRC_ADDR | ADDRESS_OF
    VECTOR_SRC = VECTOR_SRC_G_I_IMM_A_AO | SRC_PRED
    VECTOR_DST_G_I = DST_GEN | DST_INDIR
    VECTOR_DST_G_I_A = VECTOR_DST_G_I | DST_ADDR
    VECTOR_DST_G_I_P = VECTOR_DST_G_I | DST_PRED
    VECTOR_DST = VECTOR_DST_G_I_A | DST_PRED
    SPECIAL = SAMPLE | SURFACE
    BLOCK_WIDTH = BLOCK_HEIGHT = PLANE = SIMB_INDEX = NUM_OPNDS = KIND = IMM


class SpecificSize(IntEnum):
    """A constraint that fixes the execution size.

    >>> SpecificSize(1).name
    'SIZE_1'
    """

    SIZE_1 = 1
    SIZE_2 = 2
    SIZE_4 = 4
    SIZE_8 = 8


class OpndConstraint(IntEnum):
    """`OpndContraint`. An operand has at most one of the ordinals, and any of the last three, which are bits.

    >>> OpndConstraint.SCALAR_REGION.value
    31
    """

    HORIZON_STRIDE_1 = 1
    HORIZON_VERTICAL_STRIDE_0 = 2
    HORIZON_STRIDE_2 = 3
    ELEM_NUM_2 = 4
    ELEM_NUM_4 = 5
    ELEM_NUM_8_16 = 6
    ELEM_NUM_96 = 7
    ELEM_NUM_128 = 8
    ELEM_NUM_224 = 9
    ELEM_NUM_GE_2 = 10
    ELEM_NUM_GE_16 = 11
    ELEM_NUM_GE_32 = 12
    ELEM_NUM_GE_128 = 13
    ELEM_NUM_GE_160 = 14
    ELEM_NUM_MC32 = 15
    ELEM_NUM_MC16 = 16
    SIZE_54 = 17
    SIZE_128 = 18
    SIZE_192 = 19
    SIZE_224 = 20
    SIZE_228 = 21
    SIZE_352 = 22
    SIZE_SIZE = 23
    OWORD_SIZE = 24
    GE_4 = 25
    VALUE_0_3 = 26
    VALUE_1_32 = 27
    VALUE_1_64 = 28
    SINGLE_DATA_TYPE = 29
    PREDICATE_NONEPRED_OPND = 30
    SCALAR_REGION = 31
    LABEL_BLOCK_C = 32
    LABEL_FUNC_C = 33
    SIZE_GE_WIDTH_M_HIEGH = 34
    GE_READSIZE = 35
    GE_WRITESIZE = 36
    SIZE_STREAM_MODE_DEPENDENT_1 = 37
    SIZE_STREAM_MODE_DEPENDENT_2 = 38
    SIZE_STREAM_MODE_DEPENDENT_3 = 39
    SIZE_STREAM_MODE_DEPENDENT_4 = 40
    LENGHT_LESS_256 = 41
    SIZE_GE_WIDTH_M_HEIGHT = SIZE_GE_WIDTH_M_HIEGH
    LENGTH_LESS_256 = LENGHT_LESS_256

    GRF_ALIGNED = 0x100
    SAT_C = 0x200
    SAT_FLOAT_ONLY = 0x400


Constraint = OpndConstraint | SpecificSize


class OpndDesc(NamedTuple):
    """One field of an instruction's binary form. An empty `data_type` means that the tables name no type.

    The types and constraints are advice: the compiler does not enforce them, and real dumps go beyond them.

    >>> from tilejit import isa
    >>> destination = isa.lookup("mul").desc.opnd_desc[2]
    >>> isa.DataType.HF in destination.data_type, destination.constraints
    (True, (<OpndConstraint.SAT_C: 512>,))
    """

    opnd_type: OpndKind | OpndFlag
    data_type: TypeSet
    constraints: tuple[Constraint, ...] = ()

    @property
    def opnd_constraint(self) -> int:
        """The constraints packed into one integer, as in the header."""
        return sum(self.constraints)

    def accepts(self, form: OpndFlag) -> bool:
        """Whether the operand may take this form. A field with a kind takes none."""
        return isinstance(self.opnd_type, OpndFlag) and form in self.opnd_type
