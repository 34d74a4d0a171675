"""The text forms of operands. Each is one pattern, which serves both to check a line and to take an operand apart."""

import re
import struct
from enum import Enum
from functools import cache, lru_cache
from typing import NamedTuple

from .datatypes import LATER_TYPE_SIZES, DataType


class OperandKind(Enum):
    """The form in which an operand is written. Each value is an example.

    >>> parse_operand("V1.0").kind
    <OperandKind.RAW: 'V1.0'>
    """

    GENERAL = "(-)V1(0,0)<1;1,0>"
    IMMEDIATE = "0x2:d"
    PREDICATE = "P1"
    INDIRECT = "r[A0(0),0]<0;1,0>:d"
    ADDRESS = "A0(0)<1>"
    STATE = "T6(0)"
    ADDRESS_OF = "&V1[4]"
    RAW = "V1.0"
    INDEXED_STATE = "V1(0,0)<0;1,0>[2]"
    LSC_DATA = "V1:d32x4"
    LSC_ADDRESS = "bti(0x0)[V2+0x4]:a32"
    NUMBER = "4"
    STRING = '"a.cl"'
    GROUP = "(16,4)"
    NAME = "T6"
    UNKNOWN = "V1.0/64"


STRING = r'"(?:[^"\\]|\\.)*+"'
_NAME = r"(?P<name>[A-Za-z_%$@?][\w$@?-]*+)"
_MODIFIER = r"(?:\((?P<modifier>-|abs|-abs|~)\))?"
_INTEGER = r"-?(?:0[xX][0-9a-fA-F]{1,16}|\d{1,20})"
_INDEX = r"\s*+\d{1,9}+\s*+"
_REGION = rf"<(?P<region>{_INDEX}(?:(?:;{_INDEX})?,{_INDEX})?)>"
_TYPE = rf":(?P<type>(?i:{'|'.join([*LATER_TYPE_SIZES, *(each.name.lower() for each in DataType)])}))"
FLOAT = r"\d++(?:\.\d*+(?:[eE][-+]?\d++)?|[eE][-+]?\d++)"
ADDRESS_MODELS = "flat|arg|bti|bss|ss|surf"
PARENTHESES = r"\((?:[^()]|" * 7 + r"\([^()]*+\)" + r")*+\)" * 7  # nested up to eight deep

_VECTOR_FORMS = {
    OperandKind.GENERAL: rf"{_MODIFIER}{_NAME}\((?P<offsets>{_INDEX},{_INDEX})\)(?:{_REGION})?",
    OperandKind.IMMEDIATE: rf"(?P<value>{_INTEGER}|-?{FLOAT}){_TYPE}",
    OperandKind.PREDICATE: rf"{_MODIFIER}(?P<name>P\d+)",
    OperandKind.INDIRECT: rf"{_MODIFIER}r\[{_NAME}(?P<offsets>\({_INDEX}\),\s*-?{_INDEX})\](?:{_REGION})?{_TYPE}",
    OperandKind.ADDRESS: rf"{_MODIFIER}{_NAME}\((?P<offsets>{_INDEX})\){_REGION}",
    OperandKind.STATE: rf"(?!(?:{ADDRESS_MODELS})\(){_NAME}\((?P<offsets>{_INDEX})\)",
    OperandKind.ADDRESS_OF: rf"{_MODIFIER}&{_NAME}(?P<offsets>\[-?{_INDEX}\]|[-+]\d{{1,9}})?",
}
_FORMS = _VECTOR_FORMS | {
    OperandKind.RAW: rf"{_NAME}\.(?P<offsets>\d{{1,9}})",
    OperandKind.INDEXED_STATE: rf"{_VECTOR_FORMS[OperandKind.GENERAL]}\[\s*+(?P<value>{_INTEGER})\s*+\]",
    OperandKind.LSC_DATA: rf"{_NAME}(?:\.(?P<offsets>\d{{1,9}}))?:(?P<type>[du]?\d[\w.]*+)",
    OperandKind.LSC_ADDRESS: (
        rf"(?P<name>{ADDRESS_MODELS})(?=[(\[])(?P<binding>{PARENTHESES})?"
        r"(?:\[(?P<value>[^\[\]]++)\](?::(?P<type>a\d+[su]?))?)?"
    ),
    OperandKind.NUMBER: rf"(?P<value>{_INTEGER})",
    OperandKind.STRING: rf"(?P<value>{STRING})",
    OperandKind.GROUP: rf"(?P<value>{PARENTHESES}|\[[^\[\]]*+\])",
    OperandKind.NAME: r"(?P<name>[\w%$@?][\w$@?.-]*+)",
}


# Only a label has dots in its name.
_MESSAGE_FORMS = _FORMS | {OperandKind.NAME: r"[\w%$@?][\w$@?-]*+"}
_GRAMMARS = {
    "vector": list(_VECTOR_FORMS.values()),
    "message": list(_MESSAGE_FORMS.values()),
    "branch": list(_FORMS.values()),
    "balanced": [rf'(?:[^\s"()\[\]<]|{STRING}|{PARENTHESES}|\[[^\[\]]*+\]|<[^<>]*+>)++'],
}


@cache
def splitter(grammar: str) -> "re.Pattern[str]":
    """A pattern whose `findall` gives a line's operands, and ends with an empty string if one breaks the grammar.

    The grammar is "vector" (arithmetic), "message" (every known form), "branch" (those and labels) or "balanced"
    (whatever closes its brackets).
    """
    alternatives = re.sub(r"\(\?P<\w+>", "(?:", "|".join(_GRAMMARS[grammar]))
    # A bracket after a blank may belong to the operand before it, as in A (0,0), which takes a closer look.
    end = r"(?:\s++(?![(\[])|$)" if grammar in ("message", "branch") else r"(?:\s++|$)"
    return re.compile(rf"({alternatives}){end}|.+", re.ASCII | re.DOTALL)


class Operand(NamedTuple):
    """One operand, taken apart. Parts that its form lacks are None or empty.

    `offsets` are a row and a column, an address register's element and a byte offset, or a single offset. `region` is
    (vertical stride, width, horizontal stride), or the last one or two. An LSC address has its address model as `name`,
    its surface as `binding` and its expression as `value`.

    >>> operand = parse_operand("(-)V7(1,4)<8;8,1>")
    >>> operand.name, operand.modifier, operand.offsets, operand.region
    ('V7', '-', (1, 4), (8, 8, 1))
    """

    text: str
    kind: OperandKind
    name: str | None = None
    modifier: str | None = None
    offsets: tuple[int, ...] = ()
    region: tuple[int, ...] = ()
    type: str | None = None
    value: int | float | str | None = None
    binding: str | None = None

    def __str__(self) -> str:
        return self.text


@lru_cache(maxsize=4096)
def parse_operand(text: str) -> Operand:
    """Take an operand apart. An immediate's `value` is the number that its bits mean in its type.

    >>> parse_operand("0x3f800000:f").value, parse_operand("0xffffffff:d").value
    (1.0, -1)
    """
    for kind, pattern in _FORMS.items():
        if match := re.fullmatch(pattern, text, re.ASCII):
            part = match.groupdict().get
            offsets, region, binding = _integers(part("offsets")), _integers(part("region")), part("binding")
            type_name = (part("type") or "").lower() or None
            value = _value(kind, part("value"), type_name)
            binding = binding and binding[1:-1]
            return Operand(text, kind, part("name"), part("modifier"), offsets, region, type_name, value, binding)
    return Operand(text, OperandKind.UNKNOWN)


def _integers(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d+", text or "")))


def unquote(literal: str) -> str:
    """The text of a string literal, in which the compiler escapes each byte of UTF-8 that is not printable."""
    controls = dict(zip(b"abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True))

    def unescape(match: "re.Match[bytes]") -> bytes:
        hexadecimal, octal, letter = match.groups()
        if letter:
            return bytes([controls.get(letter[0], letter[0])])
        return bytes([int(hexadecimal, 16) if hexadecimal else int(octal, 8) % 256])

    data = literal[1:-1].encode(errors="replace")
    return re.sub(rb"\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|(.))", unescape, data).decode(errors="replace")


def _value(kind: OperandKind, text: str | None, type_name: str | None) -> int | float | str | None:
    if text is None or kind is OperandKind.LSC_ADDRESS:
        return text
    if kind is OperandKind.STRING:
        return unquote(text)
    if kind is OperandKind.GROUP:
        return text[1:-1].strip()
    if not re.fullmatch(_INTEGER, text):
        return float(text)
    number = int(text, 16 if "x" in text.lower() else 10)
    if not type_name or type_name in LATER_TYPE_SIZES:
        return number
    # To the assembler, an integer of a float type is its bits, in either base: 1:f is the smallest float.
    if type_name in _FLOAT_LAYOUTS and text[0] == "-":
        return -_from_bits(-number, type_name)
    return _from_bits(number, type_name)


# struct's code, and the zero bytes that widen the type to it
_FLOAT_LAYOUTS = {"df": ("<d", 0), "f": ("<f", 0), "hf": ("<e", 0), "bf": ("<f", 2)}


def _from_bits(bits: int, type_name: str) -> int | float:
    size = DataType[type_name.upper()].size
    data = (bits % 256**size).to_bytes(size, "little")
    if type_name in _FLOAT_LAYOUTS:
        code, padding = _FLOAT_LAYOUTS[type_name]
        return float(struct.unpack(code, bytes(padding) + data)[0])
    return int.from_bytes(data, "little", signed=type_name in ("b", "w", "d", "q"))
