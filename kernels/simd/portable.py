"""The operations that an instruction set may do better, each in its exact portable form."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
from llvmlite import ir

from ...hwinfo import CpuFeatures
from ..dtypes import BF16, F16, F32, I32, U16, U32, Element, integer
from . import memory, shuffles
from .convert import convert
from .value import Emitter, Value, ir_type


class BFloat(ir.Type):
    """LLVM's `bfloat`, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BFloat)

    def __hash__(self) -> int:
        return hash(BFloat)


def as_bfloat(value: Value) -> ir.Value:
    """A vector of bfloat16 bits as LLVM's own type."""
    return value.code.builder.bitcast(value.ir, ir.VectorType(BFloat(), value.lanes))


def as_half(value: Value) -> ir.Value:
    """float16 bits as LLVM's own type."""
    half = ir.VectorType(ir.HalfType(), value.lanes) if value.lanes else ir.HalfType()
    return value.code.builder.bitcast(value.ir, half)


class Portable:
    """Subclasses override what their features allow, and fall back to this."""

    def __init__(self, features: CpuFeatures) -> None:
        self.features = features

    @property
    def fuses_multiply_add(self) -> bool:
        return False

    @property
    def converts_float16(self) -> bool:
        """Without the instructions, LLVM would call a helper that the JIT does not link."""
        return False

    @property
    def rounds_to_bfloat16(self) -> bool:
        """Whether `normal_to_bfloat16` is one instruction."""
        return False

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a multiply-add can take one lane of a register, so that `broadcast` costs nothing."""
        return False

    def multiply_add(self, left: Value, right: Value | float, addend: Value | float) -> Value:
        """`left * right + addend`: rounded once where the instruction set can, and then always."""
        if left.element.is_float and self.fuses_multiply_add:
            return left.apply("fma", right, addend)
        return left * right + addend

    def load_groups(self, address: Value, element: Element, group: int, count: int) -> Value:
        """`count` groups of neighbouring elements, for `broadcast`. One is a scalar load, which that can absorb."""
        if element.is_complex or count > 1:
            return memory.load(address, element, group * count)
        word = integer(group * element.size) if group > 1 else element
        return memory.load(address, word).as_vector().view(element)

    def broadcast(self, groups: Value, group: int, at: int, times: int) -> Value:
        """The group at place `at` in a vector, repeated as the `left` of a `dot`. A scalar is one group."""
        chosen = groups.as_vector().shuffle(range(at * group, (at + 1) * group))
        if group > 1:
            chosen = chosen.view(integer(group * groups.element.size))
        return chosen.splat(times).view(groups.element)

    def dot(self, accumulator: Value, left: Value, right: Value) -> Value:
        """Add to each lane the products of its group of neighbouring lanes in `left` and `right`. Never saturates."""
        group = left.lanes // accumulator.lanes
        wide_left, wide_right = convert(left, accumulator.element), convert(right, accumulator.element)
        if group == 1:
            return self.multiply_add(wide_left, wide_right, accumulator)
        products = wide_left * wide_right
        return accumulator + reduce(add, (products.shuffle(range(at, left.lanes, group)) for at in range(group)))

    def dot_in_place(self, accumulator: Value, left: Value, right: Value) -> Value:
        """`dot` of factors that are not used again. LLVM would put the sum in their place, and move it back."""
        return self.dot(accumulator, left, right)

    def matrix_dot(self, accumulator: Value, left: Value, right: Value) -> Value:
        """Add to a 2 x 2 block, row by row, the dot product of each half of `left` with each half of `right`."""
        halves = range(left.lanes // 2), range(left.lanes // 2, left.lanes)
        rows = left.shuffle([lane for half in halves for lane in (*half, *half)])
        return self.dot(accumulator, rows, shuffles.concatenate([right, right]))

    def interleave(self, vectors: Sequence[Value]) -> Value:
        """Widening and shifting is quick on every instruction set, while LLVM's byte shuffles often are not."""
        element = vectors[0].element
        narrow, word = (integer(count * element.size, signed=False) for count in (1, len(vectors)))
        words = convert(vectors[0].view(narrow), word)
        for index, vector in enumerate(vectors[1:], 1):
            words |= convert(vector.view(narrow), word) << index * element.bits
        return words.view(element)

    def load_first(self, address: Value, element: Element, lanes: int, count: Value) -> Value:
        """Read the lanes before `count`, which may be negative or too large. The others are zero."""
        return memory.load_where(address, memory.first_lanes(count, lanes), address.code.constant(element, 0, lanes))

    def store_first(self, address: Value, value: Value, count: Value) -> None:
        """Write the lanes before `count`."""
        memory.store_where(address, memory.first_lanes(count, value.lanes), value)

    def multiply_float16(self, left: Value, right: Value) -> Value:
        """The float32 product of two float16 is exact, so this rounds once."""
        return convert(convert(left, F32) * convert(right, F32), F16)

    def float16_to_float32(self, value: Value) -> Value:
        if self.converts_float16:
            return Value(value.code, value.code.builder.fpext(as_half(value), ir_type(F32, value.lanes)), F32)
        bits = convert(value.view(U16), U32)
        magnitude = (bits & 0x7FFF) << 13
        subnormal = (magnitude + (113 << 23)).view(F32) - 2.0**-14
        normal = magnitude + (magnitude >= 0x7C00 << 13).select(magnitude.like(224 << 23), 112 << 23)
        return ((magnitude < 0x400 << 13).select(subnormal.view(U32), normal) | (bits & 0x8000) << 16).view(F32)

    def float32_to_float16(self, value: Value) -> Value:
        if self.converts_float16:
            builder, model = value.code.builder, value.code.constant(F16, 0, value.lanes)
            return Value(
                value.code, builder.bitcast(builder.fptrunc(value.ir, as_half(model).type), model.ir.type), F16
            )
        bits = abs(value).view(U32)
        subnormal = (abs(value) + 0.5).view(U32) - (126 << 23)  # the addition does the rounding
        normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1) >> 13).at_most(0x7C00)
        magnitude = value.differs(value).select(0x7E00, (bits < 113 << 23).select(subnormal, normal))
        return convert(magnitude | value.view(U32) >> 16 & 0x8000, U16).view(F16)

    def widen_bfloat16(self, value: Value) -> Value:
        """As `convert` to float32, for loops that have two registers to spare."""
        return convert(value, F32)

    def is_subnormal(self, value: Value) -> Value:
        return value.differs(0) & (abs(value) < float(np.finfo(value.element.dtype).smallest_normal))

    def normal_to_bfloat16(self, value: Value) -> Value:
        """As `convert` from float32, but subnormals may become zero."""
        return convert(value, BF16)

    def extreme(self, x: Value, y: Value, *, greatest: bool, keeps_nan: bool) -> Value:
        """The greater or the lesser of two floats. Of a NaN and a number, the one that `keeps_nan` says."""
        if not keeps_nan:
            return x.apply("maxnum" if greatest else "minnum", y)
        # Without the fence LLVM joins the two choices, and no longer sees the instruction for the first.
        return y.differs(y).select(y, (x.at_least(y) if greatest else x.at_most(y)).apply("arithmetic.fence"))

    def round(self, value: Value) -> Value:
        """To the nearest whole number, ties to even. Holds below 2 ** 22."""
        shift = 1.5 * 2.0 ** np.finfo(value.element.dtype).nmant
        return value + shift - shift

    def times_power_of_two(self, value: Value, exponent: Value) -> Value:
        """`value * 2 ** exponent` for a whole float `exponent`, within twice the type's range of exponents."""
        info, word = np.finfo(value.element.dtype), integer(value.element.size)
        shifted = (exponent + 1.5 * 2.0**info.nmant).view(word)
        whole = shifted - exponent.like(1.5 * 2.0**info.nmant).view(word)
        for half in (whole >> 1, whole - (whole >> 1)):  # two steps, so that subnormals and infinity come out
            value = value * (half + (info.maxexp - 1) << info.nmant).view(value.element)
        return value

    def split_exponent(self, value: Value) -> tuple[Value, Value]:
        """`n` and `m` with value = 2 ** n * m, and 0.75 <= m < 1.5.

        For zero and infinity, `n` is infinite. For a negative number or NaN, one of the two is NaN.
        """
        info, word = np.finfo(value.element.dtype), integer(value.element.size)
        is_subnormal = value < float(info.smallest_normal)
        bits = is_subnormal.select(value * 2.0**info.nmant, value).view(word)
        shift = bits - value.like(0.75).view(word) >> info.nmant
        n = convert(convert(shift, I32), value.element)  # few instruction sets convert int64
        n = (value > 0).select(is_subnormal.select(n - info.nmant, n), value.equals(0).select(n.like(-np.inf), np.nan))
        return (value < np.inf).select(n, value), (bits - (shift << info.nmant)).view(value.element)

    def finish_streaming(self, code: Emitter) -> None:
        """Make stores that bypassed the caches visible to other threads."""
        code.builder.fence("seq_cst")
