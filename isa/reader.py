"""Reads the text form of vISA, which Intel's graphics compiler dumps to `.visaasm` files."""

import io
import os
import re
from collections.abc import Iterable

from ..hwinfo.collector import collector_paused
from .datatypes import DataType
from .instruction_syntax import LINE, parse_instruction
from .listing import Function, Kernel, Listing
from .operands import STRING, unquote
from .statements import Declaration, Input, Label

_NAME = r"[\w%$@?-]++"
_COUNT = r"\d{1,9}"
_TITLE = rf"({STRING}|{_NAME})", '"name"'
# directive: the pattern of what follows it, and an example for error messages
_DIRECTIVES = {
    ".version": (r"(\d+\.\d+)", "4.1"),
    ".kernel": _TITLE,
    ".global_function": _TITLE,
    ".function": _TITLE,
    ".funcdecl": _TITLE,
    ".kernel_attr": (rf"(\w+)(?:\s*=\s*(?:({STRING})|(-?\d{{1,20}})|(\S+))?)?", "SimdSize=16"),
    ".input": (rf"({_NAME})\s+offset=({_COUNT})(?:\s+size=({_COUNT}))?", "V32 offset=64 size=32"),
    ".decl": (
        rf"({_NAME})\s+v_type=([GAPST])(?:\s+type=(\w+))?(?:\s+num_elts=({_COUNT}))?(?:\s+align=(\w+))?"
        rf"(?:\s+alias=<\s*({_NAME})\s*,\s*({_COUNT})\s*>)?(?:\s+v_name=(\S+))?(?:\s+attrs=\{{(.*)\}})?",
        "V32 v_type=G type=d num_elts=16",
    ),
}
_TYPES = {name: each for each in DataType for name in (each.name, each.name.lower())}


class AsmError(ValueError):
    """A line that is not vISA, with its `path`, its `line` number, its `text` and the `reason`.

    >>> try:
    ...     parse_asm("mov (M1, 16) V1(0,0)<1>", "cut.visaasm")
    ... except AsmError as error:
    ...     print(error)
    cut.visaasm:1: mov takes 2 operands, not 1: 'mov (M1, 16) V1(0,0)<1>'
    """

    def __init__(self, path: str, line: int, reason: str, text: str) -> None:
        super().__init__(path, line, reason, text)
        self.path, self.line, self.reason, self.text = path, line, reason, text

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.reason}: {self.text[:120]!r}"


def read_asm(path: str | os.PathLike[str], *, encoding: str = "utf-8-sig") -> Listing:
    """Read a dump. Raises `AsmError` at the first malformed line; unknown mnemonics go to the listing's `unknown`.

    >>> listing = read_asm("tests/isa/dumps/dpas_float.pvc.visaasm")
    >>> listing.kernels[0].name, len(listing.instructions)
    ('dpas_float', 91)
    """
    with open(os.fspath(path), encoding=encoding, errors="replace") as lines:
        return _Reader(os.fspath(path)).read(lines)


def parse_asm(text: str, name: str = "<string>") -> Listing:
    """As `read_asm`, for a string. Lines outside any kernel or function go into one whose name is empty.

    >>> parse_asm("(!P1) goto (M1, 16) done").instructions
    [<Instruction at line 1: (!P1) goto (M1, 16) done>]
    """
    if not isinstance(text, str):
        raise TypeError(f"parse_asm takes the text of a dump, not {type(text).__name__}; read_asm takes a path")
    return _Reader(name).read(io.StringIO(text.removeprefix("\ufeff"), newline=None))


class _Reader:
    def __init__(self, path: str) -> None:
        self.listing = Listing(path)
        # Each joins the listing when it gets its first line, unless a directive has replaced it by then.
        self.kernel = Kernel("", 1)
        self.function = Function("", 1)
        self.open_comment: tuple[int, str] | None = None
        self.directives = {name: re.compile(pattern).fullmatch for name, (pattern, _) in _DIRECTIVES.items()}

    @collector_paused()  # a listing has no cycles, and searching it for them makes long dumps slower by the line
    def read(self, lines: Iterable[str]) -> Listing:
        match_instruction = re.compile(LINE, re.ASCII).fullmatch
        for number, line in enumerate(lines, 1):
            line = line.replace("\t", " ")
            if self.open_comment or '"' in line or "/*" in line:
                code, comment = self.split_comments(line, number)
            else:
                code, _, comment = line.partition("//")
            code = code.strip()
            if not code:
                continue
            try:
                if code[0] == ".":
                    self.read_directive(code, number)
                elif code[-1] == ":":
                    self.read_label(code[:-1], number)
                elif match := match_instruction(code):
                    digits = comment[3:].rstrip()
                    id = int(digits) if comment[:3] == "/ $" and digits.isdecimal() else None
                    self.function.instructions.append(parse_instruction(match, number, id, self.kernel.declarations))
                elif code not in ("{", "}"):  # inline assembly has scopes
                    raise ValueError("expected a directive, a label or an instruction, in UTF-8")
            except ValueError as error:
                raise AsmError(self.listing.path, number, str(error), code) from None
        if self.open_comment:
            raise AsmError(self.listing.path, self.open_comment[0], "this comment never ends", self.open_comment[1])
        self.end_kernel()
        return self.listing

    def split_comments(self, line: str, number: int) -> tuple[str, str]:
        """The code and the // comment of a line that may also have strings and /* */ comments."""
        opened, self.open_comment = self.open_comment, None
        code: list[str] = []
        for piece in re.findall(rf'{STRING}|//.*|/\*.*?\*/|/\*.*|[^"/]+|".*|/', "/* " + line if opened else line):
            if piece.startswith("//"):
                return "".join(code), piece[2:]
            if piece.startswith("/*") and not piece.endswith("*/", 2):
                self.open_comment = opened if opened and not code else (number, line.strip())
            code.append(" " if piece.startswith("/*") else piece)
        return "".join(code), ""

    def end_function(self) -> None:
        if self.function != Function("", 1):
            self.kernel.functions.append(self.function)
        self.function = Function("", 1)

    def end_kernel(self) -> None:
        self.end_function()
        if self.kernel != Kernel("", 1):
            self.listing.kernels.append(self.kernel)

    def read_label(self, name: str, number: int) -> None:
        if len(name.split()) != 1:
            raise ValueError("expected a label of one word, or an operand's type after the colon")
        function = self.function
        starts_function = bool(function.name) and not function.labels and not function.instructions
        function.labels.append(Label(number, name.strip(), len(function.instructions), starts_function))

    def read_directive(self, code: str, number: int) -> None:
        written = code.split(None, 1)[0]
        directive = ".input" if written.startswith(".implicit") else written
        if directive not in self.directives:
            raise ValueError("unknown directive")
        match = self.directives[directive](code[len(written) :].lstrip())
        if not match:
            raise ValueError(f"expected a line such as {directive} {_DIRECTIVES[directive][1]}")
        if directive == ".decl":
            self.kernel.declarations[match[1]] = _declaration(match, number)
        elif directive == ".input":
            implicit = None if written == directive else written.removeprefix(".implicit").lstrip("_")
            size = int(match[3]) if match[3] else None
            self.kernel.inputs.append(Input(number, match[1], int(match[2]), size, implicit))
        elif directive == ".kernel_attr":
            key, string, integer, word = match.groups()
            self.kernel.attributes[key] = unquote(string) if string else int(integer) if integer else word or True
        elif directive == ".version":
            self.listing.version = match[1]
        else:
            self.read_title(directive, unquote(match[1]) if match[1][0] == '"' else match[1], number)

    def read_title(self, directive: str, name: str, number: int) -> None:
        if directive == ".funcdecl":
            self.kernel.function_declarations.append(name)
        elif directive == ".function":
            self.end_function()
            self.function = Function(name, number)
        else:
            self.end_kernel()
            self.kernel = Kernel(name, number, is_function=directive == ".global_function")


def _declaration(match: "re.Match[str]", number: int) -> Declaration:
    name, v_type, type_name, count, align, base, offset, v_name, attrs = match.groups()
    if v_type == "G" and not (type_name and count):
        raise ValueError("a general variable needs a type and num_elts")
    data_type = _TYPES.get(type_name, type_name)
    alias = (base, int(offset)) if base else None
    return Declaration(number, name, v_type, data_type, int(count or 1), align, alias, v_name, attrs)
