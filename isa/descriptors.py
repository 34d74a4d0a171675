"""The records in the instruction tables, which also draw themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag

from ..hwinfo.display import Table, Tabular
from .lsc import lsc_op_info_find
from .opcodes import Opcode
from .operand_desc import OpndDesc


class InstType(IntEnum):
    """`ISA_Inst_Type`: an instruction's category.

    >>> InstType.DATA_PORT.name.lower()
    'data_port'
    """

    MOV = 0
    ARITH = 1
    LOGIC = 2
    COMPARE = 3
    ADDRESS = 4
    FLOW = 5
    DATA_PORT = 6
    SAMPLER = 7
    MISC = 8
    SIMD_FLOW = 9
    SYNC = 10
    SVM = 11
    LSC = 12
    RESERVED = 13


class InstAttr(IntFlag):
    """What an instruction's operands must have in common.

    >>> InstAttr(1).name
    'SAME_DATA_TYPE'
    """

    NONE = 0
    SAME_DATA_TYPE = 1
    SAME_SPECIAL_KIND = 2


class Platform(IntEnum):
    """`TARGET_PLATFORM`, oldest first. In a descriptor it is the first platform with the instruction, or `ALL`.

    >>> Platform.XE_DG2 < Platform.XE_PVC
    True
    """

    GENX_NONE = -1
    GENX_BDW = 0
    GENX_CHV = 1
    GENX_SKL = 2
    GENX_BXT = 3
    GENX_CNL = 4
    GENX_ICLLP = 5
    GENX_TGLLP = 6
    XE_XEHPSDV = 7
    XE_DG2 = 8
    XE_MTL = 9
    XE_ARL = 10
    XE_PVC = 11
    XE_PVCXT = 12
    XE2 = 13
    XE3 = 14
    ALL = 15


def _fields_table(fields: Sequence[OpndDesc]) -> list[Table]:
    rows = [
        (
            position,
            desc.opnd_type.name,
            " ".join(each.name.lower() for each in sorted(desc.data_type)),
            " ".join(each.name for each in desc.constraints),
        )
        for position, desc in enumerate(fields)
    ]
    return [Table("Binary fields", ("#", "form", "types", "constraints"), rows)] if rows else []


@dataclass(frozen=True)
class SubInstDesc(Tabular):
    """`ISA_SubInst_Desc`: one operation of an opcode that stands for many.

    >>> from tilejit import isa
    >>> isa.lookup("svm").desc.get_sub_inst_desc(3)
    SubInstDesc(parent=<Opcode.SVM: 78>, sub_opcode=3, name='svm_gather')
    """

    parent: Opcode
    sub_opcode: int
    type: InstType = field(repr=False)
    name: str
    opnd_num: int = field(repr=False)
    opnd_desc: tuple[OpndDesc, ...] = field(repr=False)

    def tables(self) -> Sequence[Table]:
        """The operation and its fields."""
        facts = {"opcode": f"{self.parent.name} ({self.parent:#04x})", "sub-opcode": f"{self.sub_opcode:#04x}"}
        facts["category"] = self.type.name.lower()
        if lsc := lsc_op_info_find(self.name):
            facts |= {"kind": lsc.kind.name.lower(), "encoding": f"{lsc.encoding:#04x}"}
        return [Table(self.name, list(facts), [list(facts.values())]), *_fields_table(self.opnd_desc)]


@dataclass(frozen=True)
class InstDesc(Tabular):
    """`VISA_INST_Desc`: an opcode's binary fields, of which the execution size and the predicate are two.

    >>> from tilejit import isa
    >>> desc = isa.CISA_INST_TABLE[isa.Opcode.LSC_TYPED]
    >>> desc.platform.name, desc.get_sub_inst_desc_by_name("lsc_store_block2d").sub_opcode
    ('XE_DG2', 7)
    """

    platform: Platform = field(repr=False)
    opcode: Opcode
    type: InstType = field(repr=False)
    name: str
    opnd_num: int = field(repr=False)
    attr: InstAttr = field(repr=False)
    opnd_desc: tuple[OpndDesc, ...] = field(repr=False)
    sub_insts: tuple[SubInstDesc, ...] = field(repr=False)

    def find_sub_inst_desc(self, key: int | str) -> SubInstDesc | None:
        """The operation with this sub-opcode or name, or None."""
        return next((sub for sub in self.sub_insts if key in (sub.sub_opcode, sub.name)), None)

    def get_sub_inst_desc(self, key: int | str) -> SubInstDesc:
        """The operation with this sub-opcode or name. Raises KeyError if there is none."""
        sub = self.find_sub_inst_desc(key)
        if sub is None:
            raise KeyError(f"{self.name} has no sub-opcode {key!r}")
        return sub

    get_sub_inst_desc_by_name = get_sub_inst_desc

    def tables(self) -> Sequence[Table]:
        """The fields, and the operations if there are any."""
        rows = [(f"{sub.sub_opcode:#04x}", sub.name) for sub in self.sub_insts]
        operations = [Table("Sub-opcodes", ("value", "name"), rows)] if rows else []
        return _fields_table(self.opnd_desc) + operations


@dataclass(frozen=True)
class InstInfo(Tabular):
    """`ISA_Inst_Info`: an opcode's category, its name (the header's `str`) and its numbers of operands.

    >>> from tilejit import isa
    >>> isa.ISA_INST_TABLE[isa.Opcode.MAD]
    InstInfo(op=<Opcode.MAD: 12>, type=<InstType.ARITH: 1>, name='mad', n_srcs=3, n_dsts=1)
    """

    op: Opcode
    type: InstType
    name: str
    n_srcs: int
    n_dsts: int
    desc: InstDesc = field(repr=False)

    def tables(self) -> Sequence[Table]:
        """The opcode and its descriptor."""
        facts = {
            "opcode": f"{self.op.name} ({self.op:#04x})",
            "category": self.type.name.lower(),
            "sources": self.n_srcs,
            "destinations": self.n_dsts,
            "platform": self.desc.platform.name,
            "attributes": self.desc.attr.name,
        }
        return [Table(self.name, list(facts), [list(facts.values())]), *self.desc.tables()]
