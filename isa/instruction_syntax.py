"""The grammar of an instruction's line. Its errors are ValueErrors, to which the reader adds the file and the line."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from .descriptors import InstType, SubInstDesc
from .lsc import lsc_op_info_get
from .mnemonics import Operation, resolve
from .opcodes import Opcode
from .operand_desc import OpndKind
from .operands import splitter
from .statements import Declaration, ExecSize, Instruction, Predicate

LINE = (
    r"(?:\((?P<predicate>[^()]*+)\)\s*+)?"
    r"(?P<word>[A-Za-z_]\w*+(?:\.[\w.<>?-]*+)?)(?=[\s(]|$)\s*+"
    # A gather prints its .mod a second time, after the size.
    r"(?:\((?P<size>\s*+(?:(?:M\d|NoMask)[^()]*+|\d++\s*+))\)(?:\.mod)?\s*+)?"
    r"(?P<operands>.*)"
)
_VECTOR_CATEGORIES = (InstType.MOV, InstType.ARITH, InstType.LOGIC, InstType.COMPARE, InstType.ADDRESS)

# The fewest operands that the compiler prints. Only fewer is an error, since later releases add some.
_FEWEST_OPERANDS = {
    1: "FILE LOC JMP GOTO CALL WAIT NBARRIER LIFETIME RT_WRITE_3D",
    2: "FADDR SWITCHJMP SVM INFO_3D",
    3: "FCALL IFCALL OWORD_LD OWORD_LD_UNALIGNED OWORD_ST QW_GATHER QW_SCATTER LOAD_3D",
    4: "DPAS DPASW GATHER SCATTER GATHER_SCALED SCATTER_SCALED GATHER4_SCALED SCATTER4_SCALED SAMPLE_3D GATHER4_3D "
    "VME_SIC VME_IDM",
    5: "LOAD DWORD_ATOMIC RAW_SENDS VME_FBR VA VA_SKL_PLUS",
    6: "SAMPLE MEDIA_LD MEDIA_ST GATHER4_TYPED SCATTER4_TYPED RAW_SEND URB_WRITE_3D",
    7: "SAMPLE_UNORM",
    8: "TYPED_ATOMIC_3D VME_IME",
    14: "AVS",
}
_FEWEST = {Opcode[name]: count for count, names in _FEWEST_OPERANDS.items() for name in names.split()}


class _Form(NamedTuple):
    operation: Operation
    operand_pattern: "re.Pattern[str]"
    fewest: int
    exact: bool
    needs_size: bool


@lru_cache(maxsize=4096)
def _form(word: str) -> _Form:
    operation = resolve(word)
    info, desc = operation.info, operation.desc
    if info is None or desc is None:
        return _Form(operation, splitter("balanced"), 0, False, False)
    if info.type in _VECTOR_CATEGORIES:
        return _Form(operation, splitter("vector"), info.n_dsts + info.n_srcs, True, True)
    fewest = _FEWEST.get(info.op, 0)
    needs_size = any(field.opnd_type is OpndKind.EXECSIZE for field in desc.opnd_desc)
    if info.type is InstType.LSC:
        if not operation.suffixes:
            raise ValueError(f"{word} needs a memory unit: .ugm, .ugml, .slm or .tgm")
        needs_size = info.op is Opcode.LSC_UNTYPED
        if isinstance(desc, SubInstDesc):
            fewest = 3 if lsc_op_info_get(desc.name).is_atomic() else 2
    if info.op in (Opcode.DPAS, Opcode.DPASW) and not re.fullmatch(r"\w+(\.[\w?]+){2}(\.\d\d?){2}", word, re.ASCII):
        raise ValueError(f"{word} needs two precisions, a depth and a repeat count, as in dpas.bf.bf.8.8")
    return _Form(operation, splitter("any"), fewest, False, needs_size)


@lru_cache(maxsize=4096)
def _predicate(text: str) -> Predicate:
    match = re.fullmatch(r"\s*+(!?)\s*+([A-Za-z_]\w*)(?:\.(any|all))?\s*", text, re.ASCII)
    if not match:
        raise ValueError("expected a predicate such as (P1) or (!P1.any)")
    return Predicate(match[2], bool(match[1]), match[3])


@lru_cache(maxsize=256)
def _exec_size(text: str) -> ExecSize:
    match = re.fullmatch(r"\s*(?:(?:M([1-8])(_NM)?|(NoMask))\s*,\s*)?(1|2|4|8|16|32)\s*", text)
    if not match:
        raise ValueError("expected an execution size such as (M1, 16): M1 to M8, and a power of two up to 32")
    mask, no_mask, old_no_mask, width = match.groups()
    if old_no_mask:
        return ExecSize(int(width), 1, True)
    return ExecSize(int(width), int(mask) if mask else None, bool(no_mask))


def parse_instruction(
    match: "re.Match[str]", line: int, id: int | None, declared: Mapping[str, Declaration]
) -> Instruction:
    """The instruction in a match of `LINE`."""
    predicate, word, size, rest = match.groups()
    operation, operand_pattern, fewest, exact, needs_size = _form(word)
    operands = operand_pattern.findall(rest)
    if operands and not operands[-1]:
        operands = _split_slowly(rest, operand_pattern, declared)
    if size is None and needs_size:
        raise ValueError(f"{operation.mnemonic} needs an execution size such as (M1, 16)")
    if len(operands) < fewest or (exact and len(operands) > fewest):
        raise ValueError(
            f"{operation.mnemonic} takes {'' if exact else 'at least '}{fewest} operands, not {len(operands)}"
        )
    return Instruction(
        line,
        None if predicate is None else _predicate(predicate),
        operation,
        None if size is None else _exec_size(size),
        tuple(operands),
        id,
    )


def _split_slowly(text: str, operand_pattern: "re.Pattern[str]", declared: Mapping[str, Declaration]) -> list[str]:
    """Name the operand at fault, unless it is only a predicate that the author did not call P<number>."""
    operands = splitter("balanced").findall(text)
    for position, operand in enumerate(operands, 1):
        is_predicate = operand in declared and declared[operand].v_type == "P"
        if not is_predicate and operand_pattern.findall(operand) != [operand]:
            raise ValueError(
                f"operand {position} is malformed" if operand else f"operand {position} has an unmatched bracket"
            )
    return operands
