"""A scalar or vector in the function that is being emitted, with Python's operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

from ..dtypes import BF16, F16, F32, F64, I64, Element

if TYPE_CHECKING:
    from .code import Code

MASK = Element("mask", "m", 0)
ADDRESS = Element("address", "p", 8)
LANE_INDEX = ir.IntType(32)


def ir_type(element: Element, lanes: int = 0) -> ir.Type:
    """The type of a vector, or of a scalar if `lanes` is 0. Floats of 16 bits are carried as their bits."""
    special = {F32: ir.FloatType(), F64: ir.DoubleType(), MASK: ir.IntType(1), ADDRESS: ir.IntType(8).as_pointer()}
    scalar = special.get(element.native_order) or ir.IntType(element.bits)
    return ir.VectorType(scalar, lanes) if lanes else scalar


def constant(element: Element, number: Any) -> ir.Constant:
    """A Python number as a scalar. Integers wrap."""
    if element in (F16, BF16):
        return ir_type(element)(int(np.array(number, element.dtype).view(np.int16)))
    if element.is_float or element == MASK:
        return ir_type(element)(float(number) if element.is_float else int(number))
    half = 1 << element.bits - 1
    return ir_type(element)((int(number) + half) % (2 * half) - half)


class Value:
    """Operators work lane by lane. A Python number or a scalar beside a vector is spread across its lanes.

    Integers wrap, floats are never reassociated, and adding to an address moves it by bytes.
    """

    def __init__(self, code: Code, value: ir.Value, element: Element) -> None:
        self.code, self.ir, self.element = code, value, element

    @property
    def lanes(self) -> int:
        """0 for a scalar."""
        return self.ir.type.count if isinstance(self.ir.type, ir.VectorType) else 0

    def like(self, other: Value | float) -> Value:
        """`other` with this value's lanes, and with its type too if it is a Python number."""
        if not isinstance(other, Value):
            return self.code.constant(self.element, other, self.lanes)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def _new(self, value: ir.Value, element: Element | None = None) -> Value:
        return Value(self.code, value, element or self.element)

    def _pair(self, other: Value | float) -> tuple[ir.Value, ir.Value]:
        other = self.like(other)
        return other.like(self).ir, other.ir

    def _binary(self, other: Value | float, integer: str, real: str = "") -> Value:
        return self._new(getattr(self.code.builder, real if self.element.is_float else integer)(*self._pair(other)))

    def _compare(self, relation: str, other: Value | float) -> Value:
        builder = self.code.builder
        if self.element.is_float:
            compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.element.is_signed else builder.icmp_unsigned
        return self._new(compare(relation, *self._pair(other)), MASK)

    def __add__(self, other: Value | float) -> Value:
        if isinstance(other, int) and other == 0 and not self.element.is_float:
            return self
        if self.element == ADDRESS:
            offset = other.ir if isinstance(other, Value) else ir.IntType(64)(other)
            return self._new(self.code.builder.gep(self.ir, [offset]))
        return self._binary(other, "add", "fadd")

    def __sub__(self, other: Value | float) -> Value:
        return self + -other if self.element == ADDRESS else self._binary(other, "sub", "fsub")

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self._binary(other, "mul", "fmul")

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary(other, "", "fdiv")

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Value | int) -> Value:
        """For counts, which are never negative."""
        return self._binary(other, "udiv")

    def __mod__(self, other: Value | int) -> Value:
        """For counts, which are never negative."""
        return self._binary(other, "urem")

    def __and__(self, other: Value | int) -> Value:
        return self._binary(other, "and_")

    def __or__(self, other: Value | int) -> Value:
        return self._binary(other, "or_")

    def __xor__(self, other: Value | int) -> Value:
        return self._binary(other, "xor")

    def __lshift__(self, other: Value | int) -> Value:
        return self._binary(other, "shl")

    def __rshift__(self, other: Value | int) -> Value:
        return self._binary(other, "ashr" if self.element.is_signed else "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Value:
        return self._new(self.code.builder.fneg(self.ir)) if self.element.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.element == MASK else -1)

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.element.is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Value | float) -> Value:
        return self._compare("==", other)

    def differs(self, other: Value | float) -> Value:
        return self._compare("!=", other)

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known while emitting; use Code.when or select")

    def select(self, chosen: Value | float, otherwise: Value | float) -> Value:
        """On a mask: `chosen` where it is set. At least one of the two is a Value."""
        model = self.like(chosen if isinstance(chosen, Value) else otherwise)
        return model._new(self.code.builder.select(self.ir, model.like(chosen).ir, model.like(otherwise).ir))

    def at_least(self, bound: Value | float) -> Value:
        """The greater of the two. A NaN in `self` stays."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Value | float) -> Value:
        """The lesser of the two. A NaN in `self` stays."""
        return (self > bound).select(bound, self)

    def any(self) -> Value:
        """On a mask: whether any lane is set."""
        bits = self.code.builder.bitcast(self.ir, ir.IntType(self.lanes or 1))
        return self._new(self.code.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def as_bits(self) -> Value:
        """On a mask of up to 64 lanes: an int64 with a bit for each, the first lane lowest."""
        builder = self.code.builder
        return self._new(builder.zext(builder.bitcast(self.ir, ir.IntType(self.lanes)), ir_type(I64)), I64)

    def multiply_high(self, other: Value) -> Value:
        """Of unsigned scalars: the upper half of their full product."""
        builder, wide = self.code.builder, ir.IntType(2 * self.element.bits)
        product = builder.mul(builder.zext(self.ir, wide), builder.zext(other.ir, wide))
        return self._new(builder.trunc(builder.lshr(product, wide(self.element.bits)), self.ir.type))

    def trailing_zeros(self) -> Value:
        """Of an integer that is not zero."""
        return self._new(self.code.intrinsic(f"llvm.cttz.{self.suffix}", self.ir.type, self.ir, constant(MASK, 1)))

    def apply(self, name: str, *others: Value | float) -> Value:
        """One of LLVM's lanewise intrinsics, such as "sqrt"."""
        arguments = [self.ir, *(self.like(other).ir for other in others)]
        return self._new(self.code.intrinsic(f"llvm.{name}.{self.suffix}", self.ir.type, *arguments))

    @property
    def suffix(self) -> str:
        """This type as LLVM spells it in an intrinsic's name."""
        scalar = ir_type(self.element).intrinsic_name
        return f"v{self.lanes}{scalar}" if self.lanes else str(scalar)

    def view(self, element: Element) -> Value:
        """The same bits as another type. If the sizes differ, so do the lanes."""
        lanes = (
            self.lanes if element.size == self.element.size else (self.lanes or 1) * self.element.size // element.size
        )
        return self._new(self.code.builder.bitcast(self.ir, ir_type(element, lanes)), element)

    def as_vector(self) -> Value:
        """A scalar as a vector of one lane."""
        return self._new(self.code.builder.bitcast(self.ir, ir_type(self.element, self.lanes or 1)))

    def splat(self, lanes: int) -> Value:
        """A scalar, or the first lane, in every lane."""
        return self.as_vector().shuffle([0] * lanes)

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """The given lanes of this vector followed by `other`, which has as many."""
        if other is None and list(indices) == list(range(self.lanes)):
            return self
        mask = ir.Constant(ir.VectorType(LANE_INDEX, len(indices)), [LANE_INDEX(index) for index in indices])
        second = ir.Constant(self.ir.type, None) if other is None else other.ir
        return self._new(self.code.builder.shuffle_vector(self.ir, second, mask))

    def lane(self, index: Value | int) -> Value:
        place = index.ir if isinstance(index, Value) else LANE_INDEX(index)
        return self._new(self.code.builder.extract_element(self.ir, place))
