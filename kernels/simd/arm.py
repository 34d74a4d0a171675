"""What AArch64's vector extensions do better than the portable forms."""

from ..dtypes import F16, I8, I32, U8
from .portable import Portable, as_half
from .value import Value


class Neon(Portable):
    @property
    def fuses_multiply_add(self) -> bool:
        return True

    @property
    def converts_float16(self) -> bool:
        return True

    def dot(self, accumulator: Value, left: Value, right: Value) -> Value:
        sides, cpu = (left.element, right.element), self.features
        if (accumulator.element, accumulator.lanes, left.lanes) == (I32, 4, 16):
            if cpu.i8mm and sides == (I8, U8):
                return self.dot(accumulator, right, left)
            names = {(I8, I8): cpu.dotprod and "sdot", (U8, U8): cpu.dotprod and "udot", (U8, I8): cpu.i8mm and "usdot"}
            if name := names.get(sides):
                arguments = accumulator.ir.type, accumulator.ir, left.ir, right.ir
                return Value(left.code, left.code.intrinsic(f"llvm.aarch64.neon.{name}.v4i32.v16i8", *arguments), I32)
        return super().dot(accumulator, left, right)

    def multiply_float16(self, left: Value, right: Value) -> Value:
        if not self.features.fp16:
            return super().multiply_float16(left, right)
        builder = left.code.builder
        return Value(left.code, builder.bitcast(builder.fmul(as_half(left), as_half(right)), left.ir.type), F16)

    def round(self, value: Value) -> Value:
        return value.apply("roundeven")
