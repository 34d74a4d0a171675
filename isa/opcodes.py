"""The numbering of instructions. `instruction_table` says what each one is."""

from enum import IntEnum

SIZEOF_CISA_OPCODE = 1
ISA_OPCODE_ENUM_SIZE = 0xFF


class Opcode(IntEnum):
    """`ISA_Opcode`, without the `ISA_`. A name cannot start with a digit, so `ISA_3D_LOAD` is `LOAD_3D`.

    >>> Opcode(0x83)
    <Opcode.DPAS: 131>
    """

    RESERVED_0 = 0x00
    ADD = 0x01
    AVG = 0x02
    DIV = 0x03
    DP2 = 0x04
    DP3 = 0x05
    DP4 = 0x06
    DPH = 0x07
    EXP = 0x08
    FRC = 0x09
    LINE = 0x0A
    LOG = 0x0B
    MAD = 0x0C
    MULH = 0x0D
    LRP = 0x0E
    MOD = 0x0F
    MUL = 0x10
    POW = 0x11
    RNDD = 0x12
    RNDU = 0x13
    RNDE = 0x14
    RNDZ = 0x15
    SAD2 = 0x16
    SIN = 0x17
    COS = 0x18
    SQRT = 0x19
    RSQRT = 0x1A
    INV = 0x1B
    DPASW = 0x1C
    FCVT = 0x1D
    SRND = 0x1E
    LZD = 0x1F
    AND = 0x20
    OR = 0x21
    XOR = 0x22
    NOT = 0x23
    SHL = 0x24
    SHR = 0x25
    ASR = 0x26
    CBIT = 0x27
    ADDR_ADD = 0x28
    MOV = 0x29
    SEL = 0x2A
    SETP = 0x2B
    CMP = 0x2C
    MOVS = 0x2D
    FBL = 0x2E
    FBH = 0x2F
    SUBROUTINE = 0x30
    LABEL = 0x31
    JMP = 0x32
    CALL = 0x33
    RET = 0x34
    OWORD_LD = 0x35
    OWORD_ST = 0x36
    MEDIA_LD = 0x37
    MEDIA_ST = 0x38
    GATHER = 0x39
    SCATTER = 0x3A
    RESERVED_3B = 0x3B
    OWORD_LD_UNALIGNED = 0x3C
    RESERVED_3D = 0x3D
    RESERVED_3E = 0x3E
    RESERVED_3F = 0x3F
    SAMPLE = 0x40
    SAMPLE_UNORM = 0x41
    LOAD = 0x42
    AVS = 0x43
    VA = 0x44
    FMINMAX = 0x45
    BFE = 0x46
    BFI = 0x47
    BFREV = 0x48
    ADDC = 0x49
    SUBB = 0x4A
    GATHER4_TYPED = 0x4B
    SCATTER4_TYPED = 0x4C
    VA_SKL_PLUS = 0x4D
    SVM = 0x4E
    IFCALL = 0x4F
    FADDR = 0x50
    FILE = 0x51
    LOC = 0x52
    RESERVED_53 = 0x53
    VME_IME = 0x54
    VME_SIC = 0x55
    VME_FBR = 0x56
    VME_IDM = 0x57
    RESERVED_58 = 0x58
    BARRIER = 0x59
    SAMPLR_CACHE_FLUSH = 0x5A
    WAIT = 0x5B
    FENCE = 0x5C
    RAW_SEND = 0x5D
    RESERVED_5E = 0x5E
    YIELD = 0x5F
    NBARRIER = 0x60
    RESERVED_61 = 0x61
    RESERVED_62 = 0x62
    RESERVED_63 = 0x63
    RESERVED_64 = 0x64
    RESERVED_65 = 0x65
    RESERVED_66 = 0x66
    FCALL = 0x67
    FRET = 0x68
    SWITCHJMP = 0x69
    SAD2ADD = 0x6A
    PLANE = 0x6B
    GOTO = 0x6C
    SAMPLE_3D = 0x6D
    LOAD_3D = 0x6E
    GATHER4_3D = 0x6F
    INFO_3D = 0x70
    RT_WRITE_3D = 0x71
    URB_WRITE_3D = 0x72
    TYPED_ATOMIC_3D = 0x73
    GATHER4_SCALED = 0x74
    SCATTER4_SCALED = 0x75
    RESERVED_76 = 0x76
    RESERVED_77 = 0x77
    GATHER_SCALED = 0x78
    SCATTER_SCALED = 0x79
    RAW_SENDS = 0x7A
    LIFETIME = 0x7B
    SBARRIER = 0x7C
    DWORD_ATOMIC = 0x7D
    SQRTM = 0x7E
    DIVM = 0x7F
    ROL = 0x80
    ROR = 0x81
    DP4A = 0x82
    DPAS = 0x83
    ADD3 = 0x84
    BFN = 0x85
    QW_GATHER = 0x86
    QW_SCATTER = 0x87
    RESERVED_88 = 0x88
    LSC_UNTYPED = 0x89
    LSC_TYPED = 0x8A
    LSC_FENCE = 0x8B
    RESERVED_8C = 0x8C
    RESERVED_8D = 0x8D
    RESERVED_8E = 0x8E
    RESERVED_8F = 0x8F
    RESERVED_90 = 0x90
    MADW = 0x91
    ADD3O = 0x92
    RESERVED_93 = 0x93
    BREAKPOINT = 0x94
    RESERVED_95 = 0x95
    RESERVED_96 = 0x96
    RESERVED_97 = 0x97
    RESERVED_98 = 0x98
    RESERVED_99 = 0x99
    RESERVED_9A = 0x9A
    INVM = 0x9B
    RSQTM = 0x9C
    QF_CVT = FCVT


ISA_NUM_OPCODE = len(Opcode)


class SvmSubOpcode(IntEnum):
    """`SVMSubOpcode`: the messages to shared virtual memory.

    >>> SvmSubOpcode.GATHER.value
    3
    """

    BLOCK_LD = 1
    BLOCK_ST = 2
    GATHER = 3
    SCATTER = 4
    ATOMIC = 5
    GATHER4SCALED = 6
    SCATTER4SCALED = 7
    LASTOP = 8
