"""From a dump's lines to its statements: comments go, and continued lines are joined."""

import re
from collections.abc import Iterable, Iterator

from .instruction_syntax import is_known_instruction
from .operands import STRING


class AsmError(ValueError):
    """A line that is not vISA, with its `path`, its `line` number, its `text` and the `reason`.

    >>> from tilejit import isa
    >>> try:
    ...     isa.parse_asm("mov (M1, 16) V1(0,0)<1>", "cut.visaasm")
    ... except AsmError as error:
    ...     print(error)
    cut.visaasm:1: mov takes 2 operands, not 1: 'mov (M1, 16) V1(0,0)<1>'
    """

    def __init__(self, path: str, line: int, reason: str, text: str) -> None:
        super().__init__(path, line, reason, text)
        self.path, self.line, self.reason, self.text = path, line, reason, text

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.reason}: {self.text[:120]!r}"


def statements(lines: Iterable[str], path: str) -> Iterator[tuple[int, str, str]]:
    """Each statement's first line number, its code, and the text of the // comment after it."""
    open_comment: tuple[int, str] | None = None
    parts: list[str] = []  # of a statement that a backslash or a /* */ comment carries on to this line
    first = 0
    for number, line in enumerate(lines, 1):
        line = line.replace("\t", " ")
        if open_comment or '"' in line or "/*" in line:
            code, comment, still_open = _split_comments("/* " + line if open_comment else line)
            if open_comment and parts and _starts_statement(code.strip()):
                yield first, " ".join(parts), ""
                parts = []
            open_comment = (open_comment or (number, line.strip())) if still_open else None
        else:
            code, _, comment = line.partition("//")
        code = code.strip()
        if not parts:
            if not code:
                continue
            if code[-1] != "\\" and not open_comment:
                yield number, code, comment
                continue
            first = number
        if part := code.removesuffix("\\").rstrip():
            parts.append(part)
        if parts and not code.endswith("\\") and not open_comment:
            yield first, " ".join(parts), comment
            parts = []
    if open_comment:
        raise AsmError(path, open_comment[0], "this comment never ends", open_comment[1])
    if parts:
        yield first, " ".join(parts), ""


def _split_comments(line: str) -> tuple[str, str, bool]:
    """A line's code, its // comment, and whether it leaves a /* comment open."""
    code: list[str] = []
    for piece in re.findall(rf'{STRING}|//.*|/\*.*?\*/|/\*.*|[^"/]+|".*|/', line):
        if piece.startswith("//"):
            return "".join(code), piece[2:], False
        if piece.startswith("/*") and not piece.endswith("*/", 2):
            return "".join(code), "", True
        code.append(" " if piece.startswith("/*") else piece)
    return "".join(code), "", False


def _starts_statement(code: str) -> bool:
    return code.startswith((".", "{")) or code.endswith(":") or is_known_instruction(code)
