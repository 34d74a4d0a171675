"""Finds how many bits an integer operand really uses."""

from dataclasses import dataclass

from ....hwinfo import CpuFeatures
from ...dtypes import I64, U64, Element
from ...simd import memory, shuffles
from ...simd.code import Code
from ...simd.convert import convert
from ...simd.routine import Routine
from ...simd.value import Value


@dataclass(frozen=True)
class Scan(Routine):
    """Returns the OR of all magnitudes, with the sign bit set if any value is negative. -1 has magnitude 0."""

    arguments = 5

    features: CpuFeatures
    element: Element
    is_strided: bool

    def emit(self, code: Code, *words: Value) -> Value:
        data, lines, line_stride, length, stride = words
        lanes, gap = 2 * code.lanes(self.element), stride if self.is_strided else None
        whole = length - length % lanes

        def one_line(line: Value, state: list[Value]) -> list[Value]:
            def gather(at: Value, seen: list[Value], count: Value | None = None) -> list[Value]:
                place = code.address(data) + line * line_stride + at * (self.element.size if gap is None else gap)
                x = memory.load(place, self.element, lanes, count, gap).view(self.element.native_order)
                return [seen[0] | (x ^ x >> x.element.bits - 1 if x.element.is_signed else x), seen[1] | x]

            state = code.fold(0, whole, lanes, state, gather)
            return code.fold(whole, length, lanes, state, lambda at, seen: gather(at, seen, length - at))

        state = code.fold(0, lines, 1, [code.constant(self.element.native_order, 0, lanes)] * 2, one_line)
        magnitudes, raw = (convert(shuffles.reduce(seen, Value.__or__), I64) for seen in state)
        return magnitudes | (raw >> 63 if self.element.native_order == U64 else raw & -(1 << 63))
