"""What x86's vector extensions do better than the portable forms."""

from __future__ import annotations

from llvmlite import binding, ir

from ..dtypes import BF16, F32, I8, I16, I32, U8, integer
from .portable import BFloat, Portable, as_bfloat
from .shuffles import concatenate
from .value import MASK, Emitter, Value, ir_type


class X86(Portable):
    """`vpmaddubsw` is never used: it saturates, and so gives wrong sums on large bytes."""

    @property
    def fuses_multiply_add(self) -> bool:
        return self.features.fma

    @property
    def converts_float16(self) -> bool:
        return self.features.f16c

    @property
    def rounds_to_bfloat16(self) -> bool:
        return self.features.avx512bf16

    def dot(self, accumulator: Value, left: Value, right: Value) -> Value:
        code, cpu, bits = accumulator.code, self.features, accumulator.lanes * accumulator.element.bits
        kinds = left.element, right.element, accumulator.element, left.lanes // accumulator.lanes
        has_avx512 = bits == 512 or (bits in (128, 256) and cpu.avx512vl)
        has_vnni = (cpu.avx512vnni and has_avx512) or (cpu.avxvnni and bits in (128, 256))
        multiply_pairs = {
            128: "sse2.pmadd.wd",
            256: cpu.avx2 and "avx2.pmadd.wd",
            512: cpu.avx512bw and "avx512.pmaddw.d.512",
        }.get(bits)

        def call(name: str, *arguments: ir.Value) -> Value:
            return Value(code, code.intrinsic(f"llvm.x86.{name}", accumulator.ir.type, *arguments), accumulator.element)

        def vnni(name: str) -> Value:
            sides = [left.ir, right.ir]
            if binding.llvm_version_info < (22,):  # older ones give the factors the type of the sums
                sides = [code.builder.bitcast(side, accumulator.ir.type) for side in sides]
            return call(f"avx512.{name}.{bits}", accumulator.ir, *sides)

        if has_vnni and kinds == (U8, I8, I32, 4):
            return vnni("vpdpbusd")
        if has_vnni and kinds == (I8, U8, I32, 4):
            return self.dot(accumulator, right, left)
        if has_vnni and kinds == (I16, I16, I32, 2):
            return vnni("vpdpwssd")
        if multiply_pairs and kinds == (I16, I16, I32, 2):
            return accumulator + call(str(multiply_pairs), left.ir, right.ir)
        if cpu.avx512bf16 and has_avx512 and kinds == (BF16, BF16, F32, 2):
            return call(f"avx512bf16.dpbf16ps.{bits}", accumulator.ir, as_bfloat(left), as_bfloat(right))
        return super().dot(accumulator, left, right)

    def dot_in_place(self, accumulator: Value, left: Value, right: Value) -> Value:
        if not (self.features.fma and left.element.is_float and left.element == accumulator.element):
            return self.dot(accumulator, left, right)
        code, vector = accumulator.code, accumulator.ir.type
        text = f"vfmadd231{'ps' if left.element == F32 else 'pd'} $2, $1, $0"
        arguments = [left.ir, right.ir, accumulator.ir]
        total = code.builder.asm(ir.FunctionType(vector, [vector] * 3), text, "=v,v,v,0", arguments, side_effect=True)
        return Value(code, total, accumulator.element)

    def widen_bfloat16(self, value: Value) -> Value:
        """One permutation with zeros, in place of a widening and a shift. It is slow on the first CPUs with AVX-512."""
        if not (self.features.avx512bf16 and value.lanes == 16):
            return super().widen_bfloat16(value)
        return value.shuffle([half // 2 if half % 2 else 16 for half in range(32)]).view(F32)

    def is_subnormal(self, value: Value) -> Value:
        if not (self.features.avx512dq and value.element == F32 and value.lanes == 16):
            return super().is_subnormal(value)
        name, subnormals = "llvm.x86.avx512.fpclass.ps.512", ir.IntType(32)(0x20)
        return Value(value.code, value.code.intrinsic(name, ir_type(MASK, 16), value.ir, subnormals), MASK)

    def normal_to_bfloat16(self, value: Value) -> Value:
        if not (self.rounds_to_bfloat16 and value.lanes == 16):
            return super().normal_to_bfloat16(value)
        rounded = value.code.intrinsic("llvm.x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(BFloat(), 16), value.ir)
        return Value(value.code, value.code.builder.bitcast(rounded, ir_type(BF16, 16)), BF16)

    def round(self, value: Value) -> Value:
        return value.apply("roundeven") if self.features.sse41 else super().round(value)

    def _on_whole_register(self, name: str, value: Value, *others: ir.Value, merges: bool = True) -> Value:
        """An AVX-512 instruction that LLVM has only with a mask and a rounding mode."""
        name = f"llvm.x86.avx512.mask.{name}.{'ps' if value.element == F32 else 'pd'}.512"
        all_lanes, current_rounding = ir.IntType(value.lanes)(-1), ir.IntType(32)(4)
        result = value.code.intrinsic(
            name, value.ir.type, value.ir, *others, *[value.ir] * merges, all_lanes, current_rounding
        )
        return Value(value.code, result, value.element)

    def extreme(self, x: Value, y: Value, *, greatest: bool, keeps_nan: bool) -> Value:
        if not (self.features.avx512dq and x.lanes * x.element.bits == 512):
            return super().extreme(x, y, greatest=greatest, keeps_nan=keeps_nan)
        if not keeps_nan:
            return self._on_whole_register("range", x, y.ir, ir.IntType(32)(0b0100 + greatest))
        # This one replaces the result where y is of the first two classes, the NaNs. It needs no mask register.
        table = x.code.constant(integer(x.element.size), 0x11, x.lanes)
        return self._on_whole_register(
            "fixupimm", x.at_least(y) if greatest else x.at_most(y), y.ir, table.ir, ir.IntType(32)(0), merges=False
        )

    def _registers(self, value: Value) -> list[Value]:
        """The AVX-512 registers that it fills, if it leaves none partly empty."""
        lanes = 512 // value.element.bits
        count = value.lanes // lanes if self.features.avx512f and value.lanes % lanes == 0 else 0
        return [value.shuffle(range(at * lanes, at * lanes + lanes)) for at in range(count)]

    def times_power_of_two(self, value: Value, exponent: Value) -> Value:
        if not (parts := self._registers(value)):
            return super().times_power_of_two(value, exponent)
        pairs = zip(parts, self._registers(exponent), strict=True)
        return concatenate([self._on_whole_register("scalef", part, power.ir) for part, power in pairs])

    def split_exponent(self, value: Value) -> tuple[Value, Value]:
        if not (parts := self._registers(value)):
            return super().split_exponent(value)
        from_three_quarters_and_nan_if_negative = ir.IntType(32)(0b1011)
        m = concatenate([self._on_whole_register("getmant", x, from_three_quarters_and_nan_if_negative) for x in parts])
        n = concatenate([self._on_whole_register("getexp", x) for x in parts])
        return (m < 1).select(n + 1, n), m

    def finish_streaming(self, code: Emitter) -> None:
        code.intrinsic("llvm.x86.sse.sfence", ir.VoidType())
