"""What the hardware allows: the rate of a variant's multiply-add on registers alone, and the speed of a copy."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from threading import Barrier

import numpy as np
from llvmlite import ir

from ... import hwinfo
from ...hwinfo import CpuFeatures
from ..jit.native import export, native
from ..jit.primitives import copy_bytes
from ..registry import Variant, vector_registers
from ..simd import memory
from ..simd.code import Code
from ..simd.routine import Routine
from ..simd.value import Value
from .stopwatch import least_time, wait_until_idle

_SECONDS, _TURNS = 0.05, 50_000


def _disguised(value: Value) -> Value:
    """The same register, but new to LLVM, which would otherwise multiply once for all the sums."""
    if not (register := {"x86_64": "v", "aarch64": "w"}.get(hwinfo.features().arch)):
        return value
    function_type = ir.FunctionType(value.ir.type, [value.ir.type])
    return Value(
        value.code, value.code.builder.asm(function_type, "", f"={register},0", [value.ir], True), value.element
    )


@dataclass(frozen=True)
class _MultiplyAdds(Routine):
    """Independent chains of sums. They start and end in memory, so that none can be optimised away."""

    variant: Variant
    arguments = 2

    @property
    def features(self) -> CpuFeatures:
        return self.variant.features

    @property
    def chains(self) -> int:
        return vector_registers(self.features) * 3 // 4

    @property
    def lanes(self) -> int:
        """Of real numbers."""
        return self.variant.lanes * self.variant.arithmetic.accumulator.parts

    def emit(self, code: Code, *words: Value) -> None:
        arithmetic, lanes = self.variant.arithmetic, self.lanes
        *places, left_place, right_place = (code.address(words[0]) + 64 * at for at in range(self.chains + 2))
        multiply, groups = (code.isa.matrix_dot, 2) if arithmetic.pairs_rows else (code.isa.dot, lanes)
        left = memory.load(left_place, arithmetic.left.part, groups * arithmetic.group)
        right = memory.load(right_place, arithmetic.right.part, groups * arithmetic.group)

        def step(index: Value, sums: list[Value]) -> list[Value]:
            factor, following = left, []
            for total in sums:
                factor = _disguised(factor)
                following.append(multiply(total, factor, right))
            return following

        sums = code.fold(
            0, words[1], 1, [memory.load(place, arithmetic.accumulator.part, lanes) for place in places], step
        )
        for place, total in zip(places, sums, strict=True):
            memory.store(place, total)


def _calls_per_second(calls: Sequence[Callable[[], object]]) -> float:
    """Of calls that release the GIL, each on a thread of its own."""
    together = Barrier(len(calls))

    def rate(call: Callable[[], object]) -> float:
        together.wait()
        return 1 / least_time(call, _SECONDS)

    wait_until_idle()
    with ThreadPoolExecutor(len(calls)) as pool:
        return sum(pool.map(rate, calls))


@cache
def peak(variant: Variant, threads: int) -> float:
    """Operations a second."""
    routine = _MultiplyAdds(variant)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(routine.address())
    buffers = np.zeros((threads, 4096), np.uint8)
    rate = _calls_per_second([partial(function, buffer.ctypes.data, _TURNS) for buffer in buffers])
    return rate * _TURNS * routine.chains * 2 * routine.lanes * variant.arithmetic.group


@native
def _copy_repeatedly(target: int, source: int, size: int, repeats: int) -> None:
    while repeats:
        copy_bytes(target, source, size)
        repeats -= 1


@cache
def copy_speed(footprint: int, threads: int) -> float:
    """Bytes read and written a second, when each thread's source and target together have this size."""
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(export(_copy_repeatedly))
    buffers, repeats = np.ones((threads, 2, footprint // 2), np.uint8), max(1, (64 << 20) // footprint)
    calls = [
        partial(function, target.ctypes.data, source.ctypes.data, source.size, repeats) for target, source in buffers
    ]
    return _calls_per_second(calls) * footprint * repeats
