"""Reads the text form of vISA, which Intel's graphics compiler dumps to `.visaasm` files."""

import io
import os
import re
from collections.abc import Iterable

from ..hwinfo.collector import collector_paused
from .datatypes import LATER_TYPE_SIZES, DataType
from .directives import example, match_directive, parse_attribute, parse_declaration, parse_input
from .expressions import MalformedError
from .instruction_syntax import LINE, parse_instruction
from .lines import AsmError, statements
from .listing import Function, Kernel, Listing
from .operands import STRING, unquote
from .statements import Declaration, Label

_DEBUG_DIRECTIVES = {".file": "FILE", ".loc": "LOC"}  # other spellings of two instructions


def read_asm(path: str | os.PathLike[str], *, encoding: str = "utf-8-sig", grf_size: int | None = None) -> Listing:
    """Read a dump. Raises `AsmError` at the first malformed line; unknown mnemonics go to the listing's `unknown`.

    `grf_size` is the bytes in a register, which only handwritten code that computes with `%sizeof GRF` needs.

    >>> listing = read_asm("tests/isa/dumps/dpas_float.pvc.visaasm")
    >>> listing.kernels[0].name, len(listing.instructions)
    ('dpas_float', 91)
    """
    with open(os.fspath(path), encoding=encoding, errors="replace") as lines:
        return _Reader(os.fspath(path), grf_size).read(lines)


def parse_asm(text: str, name: str = "<string>", *, grf_size: int | None = None) -> Listing:
    """As `read_asm`, for a string. Lines outside any kernel or function go into one whose name is empty.

    >>> parse_asm("(!P1) goto (M1, 16) done").instructions
    [<Instruction at line 1: (!P1) goto (M1, 16) done>]
    """
    if not isinstance(text, str):
        raise TypeError(f"parse_asm takes the text of a dump, not {type(text).__name__}; read_asm takes a path")
    return _Reader(name, grf_size).read(io.StringIO(text.removeprefix("\ufeff"), newline=None))


class _Reader:
    def __init__(self, path: str, grf_size: int | None) -> None:
        if grf_size not in (None, 32, 64):
            raise ValueError(f"grf_size is the bytes in a register, 32 or 64, not {grf_size!r}")
        self.listing, self.grf_size, self.line = Listing(path), grf_size, 0
        # Each joins the listing when it gets its first line, unless a directive has replaced it by then.
        self.kernel = Kernel("", 1)
        self.function = Function("", 1)
        self.declared_as: dict[str, Declaration] = {}  # by the text after the name, which many variables share
        self.match_instruction = re.compile(LINE, re.ASCII).fullmatch

    @collector_paused()  # a listing has no cycles, and searching it for them makes long dumps slower by the line
    def read(self, lines: Iterable[str]) -> Listing:
        for number, code, comment in statements(lines, self.listing.path):
            self.line = number
            try:
                if code[0] == "{" or code[-1] == "}":
                    self.read_with_braces(code, comment)
                else:
                    self.read_statement(code, comment)
            except ValueError as error:
                raise AsmError(self.listing.path, self.line, str(error), code) from None
            except RecursionError:
                raise AsmError(self.listing.path, self.line, "an expression is nested too deeply", code) from None
        self.end_kernel()
        return self.listing

    def read_with_braces(self, code: str, comment: str) -> None:
        statement = code.lstrip("{ ")
        for _ in range(code.count("{", 0, len(code) - len(statement))):
            self.kernel.scopes.open()
        inner = statement.rstrip("} ")
        closed = statement.count("}", len(inner))
        unquoted = re.sub(rf'{STRING}|".*', "", inner)
        if closed and unquoted.count("{") > unquoted.count("}"):  # the first brace ends attrs={...}
            inner, closed = inner + "}", closed - 1
        if inner:
            self.read_statement(inner, comment)
        for _ in range(closed):
            self.kernel.scopes.close(self.line)

    def read_statement(self, code: str, comment: str) -> None:
        if code[0] == ".":
            name, _, rest = code.removeprefix(".decl ").partition(" ")
            if (alike := self.declared_as.get(rest)) and name.isidentifier():
                self.kernel.declare(Declaration(self.line, name, *alike[2:]))
            else:
                self.read_directive(code, comment)
        elif code[-1] == ":":
            self.read_label(code[:-1], self.line)
        elif match := self.match_instruction(code):
            digits = comment[3:].rstrip()
            id = int(digits) if comment[:3] == "/ $" and digits.isdecimal() else None
            self.function.instructions.append(parse_instruction(match, self.line, id, self))
        else:
            raise ValueError("expected a directive, a label or an instruction, in UTF-8")

    def declaration(self, name: str) -> Declaration | None:
        return self.kernel.declaration_at(name, self.line)

    def size_of(self, name: str) -> int:
        variable = self.declaration(name)
        if variable is None and name == "GRF":
            if self.grf_size is None:
                raise ValueError("%sizeof GRF depends on the GPU: give grf_size, 32 or (from Xe-HPC and Xe2 on) 64")
            return self.grf_size
        if variable and variable.v_type == "A":
            return 2 * variable.num_elts
        if variable and isinstance(variable.type, DataType):
            return variable.type.size * variable.num_elts
        if variable and variable.type_name in LATER_TYPE_SIZES:
            return LATER_TYPE_SIZES[variable.type_name] * variable.num_elts
        raise ValueError(f"%sizeof needs a general or address variable that is declared above, not {name}")

    def dispatch_width(self) -> int:
        width = self.kernel.attributes.get("DispatchSimdSize") or self.kernel.attributes.get("SimdSize")
        if not isinstance(width, int):
            raise ValueError("%DispatchSimd needs a line such as .kernel_attr SimdSize=16 above it")
        return width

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

    def read_directive(self, code: str, comment: str) -> None:
        written = code.partition(" ")[0].partition('"')[0]
        if written in _DEBUG_DIRECTIVES:
            self.read_statement(_DEBUG_DIRECTIVES[written] + code[len(written) :], comment)
            return
        directive = ".input" if written.startswith(".implicit") else written
        kernel = self.kernel
        try:
            match = match_directive(directive, code[len(written) :].lstrip())
            if directive == ".decl":
                declaration = parse_declaration(match, self.line, self)
                kernel.declare(declaration)
                if not declaration.alias and "%" not in code:  # the value of %sizeof may change
                    self.declared_as[match.string[match.end(1) + 1 :]] = declaration
            elif directive in (".input", ".parameter"):
                implicit = None if written == directive else written.removeprefix(".implicit").lstrip("_")
                kernel.inputs.append(parse_input(match, self.line, implicit, self))
            elif directive == ".kernel_attr":
                kernel.attributes[match[1]] = parse_attribute(match[2], self)
            elif directive == ".version":
                self.listing.version = ".".join(match.groups())
            elif directive not in (".resolvedIndex", ".return"):
                self.read_title(directive, unquote(match[1]) if match[1][0] == '"' else match[1], self.line)
        except MalformedError:
            raise ValueError(f"expected a line such as {example(directive)}") from None

    def read_title(self, directive: str, name: str, number: int) -> None:
        if directive == ".funcdecl":
            self.kernel.function_declarations.append(name)
        elif directive == ".function":
            self.end_function()
            self.function = Function(name, number)
        else:
            self.end_kernel()
            self.kernel = Kernel(name, number, is_function=directive == ".global_function")
