"""The assembler's constant expressions: C's operators on 64-bit integers, `%sizeof` and `%DispatchSimd`."""

import operator
import re
from collections.abc import Callable
from typing import Protocol


class MalformedError(ValueError):
    """Text that breaks the grammar, as opposed to an expression that has no value."""


class Constants(Protocol):
    """The values that an expression can take from its kernel. Each raises ValueError if it is not known."""

    def size_of(self, name: str) -> int: ...

    def dispatch_width(self) -> int: ...


def _divide(left: int, right: int) -> int:
    if not right:
        raise ValueError("division by zero")
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


# From the loosest to the tightest. Unlike C, the assembler binds & more loosely than ^, and ^ than |.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"&": operator.and_},
    {"^": operator.xor},
    {"|": operator.or_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64, ">>>": lambda a, b: a % 2**64 >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: a - b * _divide(a, b)},
]
_BINARY = {symbol: (level, apply) for level, row in enumerate(_LEVELS) for symbol, apply in row.items()}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "~": operator.invert, "!": operator.not_}


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


class Scanner:
    """Reads a line from left to right, with any blanks between its tokens."""

    def __init__(self, text: str, constants: Constants) -> None:
        self.text, self.constants, self.position = text, constants, 0

    def take(self, pattern: str) -> str:
        """The next token if it matches, and otherwise an empty string."""
        match = re.compile(rf"\s*+({pattern})", re.ASCII).match(self.text, self.position)
        if not match:
            return ""
        self.position = match.end()
        return match[1]

    def expect(self, pattern: str) -> str:
        """The next token, which must match."""
        if token := self.take(pattern):
            return token
        raise MalformedError

    def expression(self, in_angles: bool = False) -> int:
        """The value of the next expression. Between angle brackets, a bare > ends it."""
        value = self._binary(0, in_angles)
        if not self.take(r"\?"):
            return value
        if_true = self.expression()
        self.expect(":")
        if_false = self.expression(in_angles)
        return if_true if value else if_false

    def _binary(self, lowest: int, in_angles: bool) -> int:
        value = self.unary()
        while True:
            start = self.position
            symbol = self.take(r">>>?|<<|[<>=!]=|[-+*/&^|<>]|%(?![A-Za-z_])")
            if not symbol or _BINARY[symbol][0] < lowest or (in_angles and symbol == ">"):
                self.position = start
                return value
            level, apply = _BINARY[symbol]
            value = _wrap(apply(value, self._binary(level + 1, in_angles)))

    def unary(self) -> int:
        """The value of the next number, constant or expression in parentheses, with its signs."""
        if symbol := self.take("[-~!]"):
            return _wrap(_UNARY[symbol](self.unary()))
        if self.take(r"\("):
            value = self.expression()
            self.expect(r"\)")
            return value
        if self.take(r"%sizeof\b"):
            return self.constants.size_of(self.expect(r"\w++|\(\s*+\w++\s*+\)").strip("( )"))
        if self.take(r"%DispatchSimd\b"):
            return self.constants.dispatch_width()
        digits = self.expect(r"(?:0[xX][0-9a-fA-F]{1,16}|\d{1,20})\b")
        return _wrap(int(digits, 10 if digits.isdecimal() else 16))


def evaluate(text: str, constants: Constants) -> int:
    """The value of a text that is one expression."""
    scanner = Scanner(text, constants)
    value = scanner.expression()
    if scanner.take(r"\S"):
        raise MalformedError
    return value
