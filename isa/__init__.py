"""Intel's virtual GPU instruction set, vISA: its tables, and a reader for the compiler's dumps.

The facts come from the Intel Graphics Compiler (MIT), `visa/IsaDescription.h` and its neighbours, at commit 2680f8d7.

>>> from tilejit import isa
>>> (mad,) = isa.parse_asm("mad (M1, 16) V1(0,0)<1> V2(0,0)<1;1,0> V3(0,0)<1;1,0> 0x0:f").instructions
>>> mad.mnemonic, mad.info.type.name, mad.info.n_srcs
('mad', 'ARITH', 3)

The tables, their limits, and the sets of types that an operand may have:

>>> len(isa.ISA_INST_TABLE) == len(isa.CISA_INST_TABLE) == isa.ISA_NUM_OPCODE
True
>>> isa.LSC_OP_TABLE[0].mnemonic, isa.SIZEOF_CISA_OPCODE, isa.ISA_OPCODE_ENUM_SIZE, isa.MAX_OPNDS_PER_INST
('lsc_load', 1, 255, 35)
>>> isa.TYPE_FLOAT < isa.TYPE_FLOAT_HF < isa.TYPE_FLOAT_ALL, isa.TYPE_INTEGER < isa.TYPE_ANY
(True, True)
"""

from .datatypes import TYPE_ANY, TYPE_FLOAT, TYPE_FLOAT_ALL, TYPE_FLOAT_HF, TYPE_INTEGER, DataType, Precision
from .descriptors import InstAttr, InstDesc, InstInfo, InstType, Platform, SubInstDesc
from .diff import AsmDiff, compare
from .dpas import Dpas
from .instruction_table import CISA_INST_TABLE, ISA_INST_TABLE
from .lines import AsmError
from .listing import Function, Kernel, Listing
from .lsc import (
    LSC_OP_TABLE,
    CacheOpt,
    CacheOpts,
    LscOp,
    LscOpInfo,
    OpKind,
    ThreeLevelCacheOpts,
    lsc_op_info_find,
    lsc_op_info_get,
    lsc_try_encode_cache_opts,
)
from .memory import MemoryOp
from .mix import InstructionMix
from .mnemonics import find, lookup
from .opcodes import ISA_NUM_OPCODE, ISA_OPCODE_ENUM_SIZE, SIZEOF_CISA_OPCODE, Opcode, SvmSubOpcode
from .operand_desc import MAX_OPNDS_PER_INST, OpndConstraint, OpndDesc, OpndFlag, OpndKind, SpecificSize
from .operands import Operand, OperandKind, parse_operand
from .reader import parse_asm, read_asm
from .statements import Declaration, ExecSize, Input, Instruction, Label, Predicate
from .sub_inst_table import get_sub_inst_table

__all__ = [
    "CISA_INST_TABLE",
    "ISA_INST_TABLE",
    "ISA_NUM_OPCODE",
    "ISA_OPCODE_ENUM_SIZE",
    "LSC_OP_TABLE",
    "MAX_OPNDS_PER_INST",
    "SIZEOF_CISA_OPCODE",
    "TYPE_ANY",
    "TYPE_FLOAT",
    "TYPE_FLOAT_ALL",
    "TYPE_FLOAT_HF",
    "TYPE_INTEGER",
    "AsmDiff",
    "AsmError",
    "CacheOpt",
    "CacheOpts",
    "DataType",
    "Declaration",
    "Dpas",
    "ExecSize",
    "Function",
    "Input",
    "InstAttr",
    "InstDesc",
    "InstInfo",
    "InstType",
    "Instruction",
    "InstructionMix",
    "Kernel",
    "Label",
    "Listing",
    "LscOp",
    "LscOpInfo",
    "MemoryOp",
    "OpKind",
    "Opcode",
    "Operand",
    "OperandKind",
    "OpndConstraint",
    "OpndDesc",
    "OpndFlag",
    "OpndKind",
    "Platform",
    "Precision",
    "Predicate",
    "SpecificSize",
    "SubInstDesc",
    "SvmSubOpcode",
    "ThreeLevelCacheOpts",
    "compare",
    "find",
    "get_sub_inst_table",
    "lookup",
    "lsc_op_info_find",
    "lsc_op_info_get",
    "lsc_try_encode_cache_opts",
    "parse_asm",
    "parse_operand",
    "read_asm",
]
