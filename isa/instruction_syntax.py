"""The grammar of an instruction's line. Its errors are ValueErrors, to which the reader adds the file and the line."""

import re
from functools import lru_cache
from typing import NamedTuple, Protocol

from .descriptors import InstType, SubInstDesc
from .expressions import Constants, MalformedError
from .handwritten import OperandScanner
from .lsc import lsc_op_info_get
from .mnemonics import PRODUCTS, Operation, resolve
from .opcodes import Opcode
from .operand_desc import OpndKind
from .operands import splitter
from .statements import Declaration, ExecSize, Instruction, Predicate

LINE = (
    r"(?:\((?P<predicate>[^()]*+)\)\s*+)?"
    r"(?P<word>[A-Za-z_]\w*+(?:\s*+\.(?:\s++(?=\d))?[\w<>?-]*+)*+)(?=[\s(\"]|$)\s*+"
    # A gather's .mod may follow the size, as the channels of old compilers' resinfo do.
    r"(?:\((?P<size>\s*+(?:(?:M\d|NoMask)[^()]*+|\d++\s*+))\)\s*+(?:\.(?P<suffix>\w++)\s*+)?)?"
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
    5: "SAMPLE LOAD MEDIA_LD MEDIA_ST DWORD_ATOMIC RAW_SENDS VME_FBR VA VA_SKL_PLUS",
    6: "GATHER4_TYPED SCATTER4_TYPED RAW_SEND URB_WRITE_3D",
    7: "SAMPLE_UNORM",
    8: "TYPED_ATOMIC_3D VME_IME",
    14: "AVS",
}
_FEWEST = {Opcode[name]: count for count, names in _FEWEST_OPERANDS.items() for name in names.split()}


class Context(Constants, Protocol):
    """What an instruction's line needs from the lines before it."""

    def declaration(self, name: str) -> Declaration | None: ...


class _Form(NamedTuple):
    operation: Operation
    operand_pattern: "re.Pattern[str]"
    fewest: int
    exact: bool
    needs_size: bool


@lru_cache(maxsize=4096)
def _form(word: str) -> _Form:
    word = "".join(word.split())
    operation = resolve(word)
    info, desc = operation.info, operation.desc
    is_product = operation.mnemonic in PRODUCTS
    if is_product and not re.fullmatch(r"\w+(\.[\w?]+){2}(\.\d\d?){2}", word, re.ASCII):
        raise ValueError(f"{word} needs two precisions, a depth and a repeat count, as in dpas.bf.bf.8.8")
    if info is None or desc is None:
        return _Form(operation, splitter("message"), 4 if is_product else 0, False, is_product)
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
    is_branch = info.type in (InstType.FLOW, InstType.SIMD_FLOW)
    return _Form(operation, splitter("branch" if is_branch else "message"), fewest, False, needs_size)


@lru_cache(maxsize=4096)
def _predicate(text: str) -> Predicate:
    match = re.fullmatch(r"\s*+(!?)\s*+([A-Za-z_]\w*)\s*+(?:\.(any|all))?\s*", text, re.ASCII)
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


def is_known_instruction(code: str) -> bool:
    """Whether the text starts as an instruction in the tables does."""
    match = re.fullmatch(LINE, code, re.ASCII)
    return match is not None and resolve(match["word"]).info is not None


def parse_instruction(match: "re.Match[str]", line: int, id: int | None, context: Context) -> Instruction:
    """The instruction in a match of `LINE`."""
    predicate, word, size, suffix, rest = match.groups()
    if suffix and suffix not in word.split("."):
        word = f"{word}.{suffix}"
    operation, operand_pattern, fewest, exact, needs_size = _form(word)
    operands = operand_pattern.findall(rest)
    if operands and not operands[-1]:
        operands = _split_slowly(rest, operation, operand_pattern, context)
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


def _split_slowly(text: str, operation: Operation, pattern: "re.Pattern[str]", context: Context) -> list[str]:
    """Operands that are not all spelt as today's compiler prints them. Raises ValueError at the one at fault."""
    if operation.mnemonic == "FILE" and text[0] != '"':  # old compilers did not quote the path
        return ['"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text))]
    scanner, operands = OperandScanner(text, context), list[str]()
    try:
        while (start := scanner.position) < len(text):
            respelt = scanner.operand()
            operands.append(_choose_spelling(text[start : scanner.position].strip(), respelt, pattern, context))
    except MalformedError:
        balanced = splitter("balanced").findall(text)
        if not balanced[-1]:
            raise ValueError(f"operand {len(balanced)} has an unmatched bracket") from None
        if operation.info:
            raise ValueError(f"operand {len(operands) + 1} is malformed") from None
        return balanced  # a newer instruction may have newer operands
    return operands


def _choose_spelling(written: str, respelt: str, pattern: "re.Pattern[str]", context: Context) -> str:
    for operand in (respelt,) if written[0] in "([" and ":" not in written else (written, respelt):
        if pattern.findall(operand) == [operand]:
            return operand
    declared = context.declaration(respelt)
    if declared and declared.v_type in ("P", "A"):  # predicates need not be called P<number>
        return respelt
    raise MalformedError
