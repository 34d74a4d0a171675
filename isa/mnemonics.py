"""From the way an instruction is spelt in a dump to its rows in the tables."""

from difflib import get_close_matches
from typing import NamedTuple

from .descriptors import InstDesc, InstInfo, InstType, SubInstDesc
from .instruction_table import ISA_INST_TABLE
from .opcodes import Opcode
from .sub_inst_table import VA_SUFFIXES

# Spellings that no table has.
_SPELLINGS = {
    Opcode.FILE: "FILE",
    Opcode.LOC: "LOC",
    Opcode.CALL: "fccall",
    Opcode.FCVT: "qf_cvt",
    Opcode.CMP: "cmpn",
    Opcode.FMINMAX: "min max",
    Opcode.FENCE: "fence_global fence_local fence_sw",
    Opcode.RAW_SEND: "raw_sendc",
    Opcode.RAW_SENDS: "raw_sendsc raw_sends_eot raw_sendsc_eot",
    Opcode.INFO_3D: "resinfo sampleinfo",
    Opcode.LOAD_3D: "load_2dms_w load_l load_lz load_mcs",
    Opcode.GATHER4_3D: """sample4 sample4_b sample4_c sample4_i sample4_i_c sample4_l sample4_l_c
        sample4_po sample4_po_b sample4_po_c sample4_po_i sample4_po_i_c sample4_po_l sample4_po_l_c""",
    Opcode.SAMPLE_3D: """lod sample_b sample_b_c sample_c sample_c_lz sample_c_mlod sample_d sample_d_c sample_d_c_mlod
        sample_l sample_l_c sample_lz sample_mlod sample_po sample_po_b sample_po_c sample_po_c_lz sample_po_d
        sample_po_l sample_po_l_c sample_po_lz sample_po_b_c sample_po_d_c""",
}
PRODUCTS = ("dpas", "dpasw", "bdpas")  # the last is newer than the tables
_LSC_UNITS = {"ugm": Opcode.LSC_UNTYPED, "ugml": Opcode.LSC_UNTYPED, "slm": Opcode.LSC_UNTYPED, "tgm": Opcode.LSC_TYPED}

_BY_MNEMONIC = {info.name: info for info in ISA_INST_TABLE if info.type is not InstType.RESERVED}
_BY_MNEMONIC |= {name: ISA_INST_TABLE[op] for op, names in _SPELLINGS.items() for name in names.split()}
# Of two operations with one name, the untyped one stays.
_SUB_INSTS = {sub.name: sub for info in reversed(ISA_INST_TABLE) for sub in info.desc.sub_insts}


class Operation(NamedTuple):
    """A dotted word such as `lsc_load.ugm.ca.ca`, taken apart. `info` and `desc` are None if the tables lack it."""

    mnemonic: str
    suffixes: tuple[str, ...]
    info: InstInfo | None
    desc: InstDesc | SubInstDesc | None

    def __str__(self) -> str:
        return ".".join((self.mnemonic, *self.suffixes))


def resolve(word: str) -> Operation:
    """What a dotted word in a dump stands for."""
    mnemonic, *suffixes = word.rstrip(".").split(".")  # a fence with no flags ends in a dot
    desc = _descriptor(mnemonic, suffixes[0] if suffixes else "")
    if desc is None:
        return Operation(mnemonic, tuple(suffixes), None, None)
    info = ISA_INST_TABLE[desc.parent if isinstance(desc, SubInstDesc) else desc.opcode]
    return Operation(mnemonic, tuple(suffixes), info, desc)


def _descriptor(mnemonic: str, suffix: str) -> InstDesc | SubInstDesc | None:
    if info := _BY_MNEMONIC.get(f"{mnemonic}.{suffix}") or _BY_MNEMONIC.get(mnemonic):
        return info.desc.find_sub_inst_desc(VA_SUFFIXES.get(suffix, -1)) if info.desc.sub_insts else info.desc
    sub = _SUB_INSTS.get(mnemonic)
    if sub is None or sub.type is not InstType.LSC or not suffix:
        return sub
    return ISA_INST_TABLE[_LSC_UNITS[suffix]].desc.find_sub_inst_desc(mnemonic) if suffix in _LSC_UNITS else None


def find(key: int | str) -> InstInfo | None:
    """The opcode with this value or name, or None. The name may be a dump's, either table's or the enum's.

    >>> find("max").name, find("lsc_load_quad.tgm").name, find("ISA_3D_LOAD").name, find("tanh")
    ('fminmax', 'lsc_typed', 'load_3d', None)
    """
    if isinstance(key, int):
        return ISA_INST_TABLE[key] if 0 <= key < len(ISA_INST_TABLE) else None
    if not isinstance(key, str):
        raise TypeError(f"an opcode is looked up by its value or name, not by {key!r}")
    name = key.lower().removeprefix("isa_")
    if op := Opcode.__members__.get(f"{name[3:]}_3d".upper() if name.startswith("3d_") else name.upper()):
        return ISA_INST_TABLE[op]
    by_table = (info for info in ISA_INST_TABLE if name in (info.name, info.desc.name))
    return resolve(key).info or resolve(name).info or next(by_table, None)


def lookup(key: int | str) -> InstInfo:
    """As `find`, but raises a KeyError that suggests similar names.

    >>> lookup("dpas").type.name, lookup(0x0C).name
    ('MISC', 'mad')
    """
    info = find(key)
    if info is None:
        similar = get_close_matches(str(key).lower(), [*_BY_MNEMONIC, *_SUB_INSTS])
        raise KeyError(f"no vISA opcode {key!r}" + (f"; did you mean {', '.join(similar)}?" if similar else ""))
    return info
