"""Respells operands as the compiler would print them.

The assembler also takes blanks anywhere or nowhere, an expression for any number, and some parts left out.
"""

from .expressions import MalformedError, Scanner
from .operands import ADDRESS_MODELS, FLOAT, PARENTHESES, STRING

_NAME = r"(?!%sizeof\b|%DispatchSimd\b)[A-Za-z_%$@?][\w$@?]*+"
_MODIFIER = r"\(\s*+(?:-?\s*+abs|-|~)\s*+\)"
_TYPE = r":\w++(?:\.\w++)?"
_BRACKETS = r"\[[^\[\]]*+\]"
# Parentheses that hold names, operands or nothing, rather than one expression or a variable's offsets.
_GROUP = rf"(?=\(\s*+(?:{_NAME}|[,)]|{_MODIFIER}))"


class OperandScanner(Scanner):
    """Reads the operands of one instruction."""

    def operand(self) -> str:
        """The next operand, as the compiler would print it."""
        if string := self.take(STRING):
            return string
        modifier = "".join(self.take(_MODIFIER).split())
        if self.take(r"r\["):
            return modifier + self._indirect()
        if self.take("&"):
            return modifier + self._address_of()
        if model := self.take(rf"(?:{ADDRESS_MODELS})(?=\s*+[(\[])|{_BRACKETS}"):
            return modifier + self._lsc_address(model)
        if name := self.take(_NAME):
            return modifier + self._variable(name)
        return modifier + (self._group() or self._immediate())

    def _numbers(self, closing: str) -> str:
        in_angles = closing == ">"
        parts = [str(self.expression(in_angles))]
        while separator := self.take("[,;]"):
            parts += [separator, str(self.expression(in_angles))]
        return "".join([*parts, self.expect(closing)])

    def _offsets(self) -> str:
        # Parentheses that a type follows are the next operand: P1 (1 + 2):d.
        opening = self.take(rf"(?!{_GROUP}|{_MODIFIER}|{PARENTHESES}\s*+:)\(")
        return opening and opening + self._numbers(r"\)")

    def _region(self) -> str:
        return self.take("<") and "<" + self._numbers(">")

    def _variable(self, name: str) -> str:
        if self.take(r"\."):
            return f"{name}.{self.unary()}{self.take(_TYPE)}"
        offsets, region = self._offsets(), self._region()
        if not region:
            type_name = self.take(_TYPE)
            if not (offsets or type_name) and self.take(r"(?<!\s)[^\s(-]"):  # a damaged name, rather than two operands
                raise MalformedError
            return name + offsets + type_name
        index = self.take(r"\[") and "[" + self._numbers(r"\]")
        return f"{name}{offsets or '(0,0)'}{region}{index}"

    def _indirect(self) -> str:
        name, element = self.expect(_NAME), self._offsets() or "(0)"
        self._region()  # the address register's own width, which old assemblers allowed and ignored
        offset = self.expression() if self.take(",") else 0
        self.expect(r"\]")
        return f"r[{name}{element},{offset}]{self._region()}{self.expect(_TYPE)}"

    def _address_of(self) -> str:
        name = self.expect(_NAME)
        if self.take(r"\["):
            return f"&{name}[" + self._numbers(r"\]")
        # Old compilers wrote &V1+4. A number that a type follows is the next operand: &V1 -4:w.
        sign = self.take(rf"\+|-(?!\s*+(?:{FLOAT}|\w++|{PARENTHESES})\s*+:)")
        return f"&{name}[{self.unary() * (-1 if sign == '-' else 1)}]" if sign else f"&{name}"

    def _lsc_address(self, model: str) -> str:
        if model[0] == "[":
            return "flat" + model + self.take(_TYPE)
        return model + self.take(PARENTHESES) + self.take(_BRACKETS) + self.take(_TYPE)

    def _group(self) -> str:
        start = self.position
        text = self.take(rf"{PARENTHESES}(?!\s*+:)")
        if not text:
            return ""
        end, self.position = self.position, start
        try:
            return self.expect(r"\(") + self._numbers(r"\)")
        except MalformedError:
            self.position = end
            return text

    def _immediate(self) -> str:
        # A literal stays as written: the minus of -0x3f800000:f negates the float, not its bits.
        if literal := self.take(rf"(?:-\s*+)?(?:{FLOAT}|\d\w*+)"):
            return "".join(literal.split()) + (self.take(_TYPE) or ":f" * ("." in literal))
        return f"{self.unary()}{self.take(_TYPE)}"
