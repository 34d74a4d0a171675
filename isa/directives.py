"""The grammar of the lines that start with a dot, in today's dumps and in older ones."""

import re
from functools import cache

from .datatypes import DataType
from .expressions import Constants, MalformedError, evaluate
from .operands import STRING, unquote
from .statements import Declaration, Input

_NAME = r"[\w%$@?-]++"
_NEXT_FIELD = r"\w++\s*+=(?!=)|\.attr\b"
# A value runs up to the next field, which needs no blank after a closing bracket.
_VALUE = rf"[^\s)>]*+(?:(?:\s++|[)>])(?!{_NEXT_FIELD})[^\s)>]*+)*+[)>]?"
_ATTRS = r"(?:\s*+attrs\s*+=\s*+\{(.*)\}|\s++(\.attr\s.*))?"


def _fields(*keys: str) -> str:
    return "".join(rf"(?:\s*+{key}\s*+=\s*+(?!{_NEXT_FIELD}|$)({_VALUE}))?" for key in keys)


_TITLE = rf'({STRING}|[^"]++)', '"name"'
_INPUT = rf"({_NAME}){_fields('offset', 'size')}{_ATTRS}", "V32 offset=64 size=32"
# directive: the pattern of what follows it, and an example for error messages
_DIRECTIVES = {
    ".version": (r"(\d++)\s*+\.\s*+(\d++)", "4.1"),
    ".kernel": _TITLE,
    ".global_function": _TITLE,
    ".function": _TITLE,
    ".funcdecl": (rf'({STRING}|[^\s"]++)(?:\s++\d++)?', '"name"'),
    ".kernel_attr": (rf'(\w++)(?:\s*+=\s*+({STRING}|[^"]++)?)?', "SimdSize=16"),
    ".input": _INPUT,
    ".decl": (
        rf"({_NAME})\s++v_type\s*+=\s*+([GAPSTF]|VME)(?:\s++type\s*+=\s*+(\w++))?"
        rf"{_fields('num_elts', 'align', 'alias', 'v_name')}(?:\s*+v_name=)?{_ATTRS}",  # v_name may be empty
        "V32 v_type=G type=d num_elts=16",
    ),
    # Only old compilers write these.
    ".parameter": _INPUT,
    ".resolvedIndex": (r"\d++", "1"),
    ".return": (r"\w++", "d"),
}
_TYPES = {each.name.lower(): each for each in DataType}


@cache
def _pattern(directive: str) -> "re.Pattern[str]":
    return re.compile(_DIRECTIVES[directive][0])


def match_directive(directive: str, text: str) -> "re.Match[str]":
    """The parts of the text that follows a directive."""
    if directive not in _DIRECTIVES:
        raise ValueError("unknown directive")
    if match := _pattern(directive).fullmatch(text):
        return match
    raise MalformedError


def example(directive: str) -> str:
    """A correct line with this directive."""
    return f"{directive} {_DIRECTIVES[directive][1]}"


def _count(text: str, constants: Constants) -> int:
    if text.isdecimal() and len(text) < 10:
        return int(text)
    value = evaluate(text, constants)
    if value < 0:
        raise ValueError(f"a count or an offset cannot be {value}")
    return value


def parse_declaration(match: "re.Match[str]", line: int, constants: Constants) -> Declaration:
    """The variable in a match of `.decl`."""
    name, v_type, type_name, count, align, alias, v_name, attrs, old_attrs = match.groups()
    if v_type == "G" and not (type_name and count):
        raise ValueError("a general variable needs a type and num_elts")
    type_name = type_name and type_name.lower()
    data_type = _TYPES.get(type_name, type_name)
    if old_attrs:
        attrs = ", ".join(each.strip() for each in old_attrs.split(".attr")[1:])
    num_elts = _count(count, constants) if count else 1
    if align and not align.isalnum() and not re.fullmatch(r"\w++|%sizeof[\s(]++GRF[\s)]*+", align):
        align = str(_count(align, constants))
    aliased = _alias(alias, constants) if alias else None
    return Declaration(line, name, v_type, data_type, num_elts, align, aliased, v_name, attrs)


def _alias(text: str, constants: Constants) -> tuple[str, int]:
    base, _, offset = text[1:-1].partition(",")
    if text[0] != "<" or text[-1] != ">" or not base.strip():
        raise MalformedError
    return base.strip(), _count(offset.strip(), constants)


def parse_input(match: "re.Match[str]", line: int, implicit: str | None, constants: Constants) -> Input:
    """The input in a match of `.input`."""
    name, offset, size = match.groups()[:3]
    return Input(line, name, _count(offset or "0", constants), _count(size, constants) if size else None, implicit)


def parse_attribute(text: str | None, constants: Constants) -> str | int:
    """The value of a `.kernel_attr`, which is True if it has none."""
    if not text:
        return True
    if text[0] == '"':
        return unquote(text)
    try:
        return int(text) if text.isdecimal() else evaluate(text, constants)
    except MalformedError:  # old compilers did not quote strings
        return text
