"""What the hardware allows: the rate of its best multiply-add instruction, and the speeds of a copy and of a read.

All are small loops built with llvmlite for the host, sharing no code with the kernels that they judge.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import product
from threading import Barrier
from time import perf_counter
from typing import NamedTuple

import numpy as np
from llvmlite import binding, ir

from ..cases.case import BF16, F32, F64, I8, I16, I32, U8
from ..cases.family import AnyCase
from ..cases.operands import CACHE_LINE, aligned
from .threads import CAN_PIN

LANES = {F32: ir.FloatType(), F64: ir.DoubleType(), I8: ir.IntType(8), I32: ir.IntType(32)}
INDEX = ir.IntType(64)
SAMPLE_SECONDS = 0.002
_READ_UNIT = 8 * CACHE_LINE  # one turn of a reading loop


class Instruction(NamedTuple):
    kind: np.dtype
    feature: str
    intrinsic: str
    bits: int
    sum_type: np.dtype
    operand_type: np.dtype


# Best first. Kinds without a row for the host are held against its float32 or float64 peak.
DOT_PRODUCTS = [
    Instruction(I8, "avx512vnni", "llvm.x86.avx512.vpdpbusd.512", 512, I32, I32),
    Instruction(I8, "avxvnni", "llvm.x86.avx512.vpdpbusd.256", 256, I32, I32),
    Instruction(I8, "dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8", 128, I32, I8),
    Instruction(I16, "avx512vnni", "llvm.x86.avx512.vpdpwssd.512", 512, I32, I32),
    Instruction(I16, "avxvnni", "llvm.x86.avx512.vpdpwssd.256", 256, I32, I32),
    Instruction(BF16, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512", 512, F32, I32),
]


@cache
def _features() -> binding.targets.FeatureMap:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_host_cpu_features()


def _vector_bits() -> int:
    return 512 if _features().get("avx512f") else 256 if _features().get("avx") else 128


def _vector(dtype: np.dtype, bits: int) -> ir.VectorType:
    return ir.VectorType(LANES[dtype], bits // 8 // dtype.itemsize)


def _compile(emit: Callable[..., None]) -> Callable[[int, int, int, int], None]:
    """A function of (source, target, size, repeats) that releases the GIL."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX] * 4), "loop")
    builder = ir.IRBuilder(function.append_basic_block())
    emit(builder, *function.args)
    builder.ret_void()
    features = _features().flatten()
    target = binding.Target.from_default_triple()
    machine = target.create_target_machine(binding.get_host_cpu_name(), features, opt=3, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    compiled = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(engine.get_function_address("loop"))
    compiled.engine = engine
    return compiled


def _repeat(builder: ir.IRBuilder, count: ir.Value, values: list, step: Callable[[ir.Value, list], list]) -> list:
    """Emits `for index in range(max(count, 1)): values = step(index, values)`."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    initial = [INDEX(0), *values]
    carried = [builder.phi(value.type) for value in initial]
    updated = [builder.add(carried[0], INDEX(1)), *step(carried[0], carried[1:])]
    for phi, first, later in zip(carried, initial, updated, strict=True):
        phi.add_incoming(first, before)
        phi.add_incoming(later, builder.block)
    builder.cbranch(builder.icmp_signed("<", updated[0], count), body, after)
    builder.position_at_end(after)
    return updated[1:]


def _line(builder: ir.IRBuilder, address: ir.Value, index: ir.Value, vector: ir.VectorType) -> ir.Value:
    return builder.inttoptr(builder.add(address, builder.mul(index, INDEX(CACHE_LINE))), vector.as_pointer())


@cache
def _peak_loop(kind: np.dtype) -> tuple[Callable, int]:
    """Independent chains of one instruction in registers, and the operations in one turn of the loop."""
    bits, real = _vector_bits(), F64 if kind == F64 else F32
    fused = Instruction(real, "", f"llvm.fmuladd.v{bits // 8 // real.itemsize}f{8 * real.itemsize}", bits, real, real)
    instruction = next((row for row in DOT_PRODUCTS if row.kind == kind and _features().get(row.feature)), fused)
    sums, operand = (_vector(dtype, instruction.bits) for dtype in (instruction.sum_type, instruction.operand_type))
    chains = 24 if instruction.bits == 512 or _features().get("neon") else 12

    def emit(builder: ir.IRBuilder, source: ir.Value, target: ir.Value, size: ir.Value, repeats: ir.Value) -> None:
        intrinsic = ir.Function(builder.module, ir.FunctionType(sums, [sums, operand, operand]), instruction.intrinsic)
        x, y = (builder.load(_line(builder, source, INDEX(chains + i), operand)) for i in range(2))

        def step(_: ir.Value, totals: list) -> list:
            return [builder.call(intrinsic, [x, y, t] if instruction is fused else [t, x, y]) for t in totals]

        totals = [builder.load(_line(builder, source, INDEX(i), sums)) for i in range(chains)]
        for i, total in enumerate(_repeat(builder, repeats, totals, step)):
            builder.store(total, _line(builder, target, INDEX(i), sums))

    return _compile(emit), 2 * chains * instruction.bits // 8 // instruction.kind.itemsize


@cache
def _copy_loops() -> list[Callable]:
    """The C library's copy, which changes method with the size, and a plain vector loop."""

    def repeated(copy: Callable[..., object]) -> Callable:
        def emit(builder: ir.IRBuilder, source: ir.Value, target: ir.Value, size: ir.Value, repeats: ir.Value) -> None:
            _repeat(builder, repeats, [], lambda *_: copy(builder, source, target, size) or [])

        return _compile(emit)

    def memcpy(builder: ir.IRBuilder, source: ir.Value, target: ir.Value, size: ir.Value) -> None:
        builder.call(ir.Function(builder.module, ir.FunctionType(INDEX, [INDEX] * 3), "memcpy"), [target, source, size])

    def vectors(builder: ir.IRBuilder, source: ir.Value, target: ir.Value, size: ir.Value) -> None:
        line = _vector(I32, 8 * CACHE_LINE)

        def step(index: ir.Value, _: list) -> list:
            builder.store(builder.load(_line(builder, source, index, line)), _line(builder, target, index, line))
            return []

        _repeat(builder, builder.udiv(size, INDEX(CACHE_LINE)), [], step)

    return [repeated(memcpy), repeated(vectors)]


@cache
def _read_loop(streams: int, prefetch: tuple[int, int]) -> Callable:
    """Reads that many equal parts side by side. `prefetch` is a cache level, or 0 for none, and a lead in bytes."""
    (level, lead), line, word = prefetch, _vector(I32, 8 * CACHE_LINE), LANES[I32]
    lines = _READ_UNIT // CACHE_LINE // streams

    def emit(builder: ir.IRBuilder, source: ir.Value, target: ir.Value, size: ir.Value, _: ir.Value) -> None:
        signature = ir.FunctionType(ir.VoidType(), [line.as_pointer(), word, word, word])
        fetch, part = ir.Function(builder.module, signature, "llvm.prefetch.p0"), builder.udiv(size, INDEX(streams))

        def step(index: ir.Value, totals: list) -> list:
            (total,) = totals
            for stream, at in product(range(streams), range(lines)):
                start = builder.add(source, builder.add(builder.mul(part, INDEX(stream)), INDEX(at * CACHE_LINE)))
                place = _line(builder, start, builder.mul(index, INDEX(lines)), line)
                if level:
                    ahead = builder.gep(place, [INDEX(lead // CACHE_LINE)])
                    builder.call(fetch, [ahead, word(0), word(4 - level), word(1)])
                total = builder.xor(total, builder.load(place))
            return [total]

        (total,) = _repeat(builder, builder.udiv(size, INDEX(_READ_UNIT)), [line(None)], step)
        builder.store(total, _line(builder, target, INDEX(0), line))

    return _compile(emit)


def _time_together(calls: list[Callable[[], None]], samples: int) -> float:
    """The best of some samples, in which a thread for each call starts with the others and the slowest counts."""
    together = Barrier(len(calls))

    def run(thread: int) -> list[float]:
        if len(calls) > 1 and CAN_PIN:  # or new threads begin by sharing a core
            cpus = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, {cpus[thread % len(cpus)]})
        spans = []
        for _ in range(samples):
            together.wait()
            began = perf_counter()
            calls[thread]()
            spans.append(perf_counter() - began)
        return spans

    with ThreadPoolExecutor(len(calls)) as pool:
        return min(map(max, zip(*pool.map(run, range(len(calls))), strict=True)))


class Limits:
    """The best rates seen for one case; `sample` is called between the libraries' rounds."""

    def __init__(self, case: AnyCase, threads: int) -> None:
        self.threads, self.arithmetic = threads, case.arithmetic
        self.operations_per_second = self.bytes_per_second = 0.0
        # A copy with the case's footprint: half of it read, half written, shared out between the threads.
        self.size = max(case.footprint // 2 // threads // CACHE_LINE, 1) * CACHE_LINE
        self.buffers = [[aligned((max(self.size, 4096),), U8) for _ in range(2)] for _ in range(threads)]
        for source, _ in self.buffers:
            source[:4096] = 0

    def sample(self) -> None:
        loop, operations = _peak_loop(self.arithmetic)
        self.operations_per_second = self._rate(loop, operations, self.operations_per_second)
        for loop in _copy_loops():
            self.bytes_per_second = self._rate(loop, 2 * self.size, self.bytes_per_second)

    def _rate(self, loop: Callable, amount: int, best: float) -> float:
        """The better of `best` and a few samples."""
        repeats = max(1, round(SAMPLE_SECONDS * (best / self.threads or 1e11) / amount))
        calls = [partial(loop, *(each.ctypes.data for each in pair), self.size, repeats) for pair in self.buffers]
        return max(best, self.threads * amount * repeats / _time_together(calls, samples=2))


class PlainRead:
    """The fastest of several loops that only read `size` bytes. NumPy asks for huge pages for so large an array."""

    def __init__(self, size: int) -> None:
        self.memory, self.sink = aligned((size,), U8), aligned((CACHE_LINE,), U8)
        self.memory[:] = 1
        self.loops = [_read_loop(*each) for each in product((1, 2, 4, 8), ((0, 0), (1, 1024), (1, 4096), (2, 8192)))]

    def bytes_per_second(self, threads: int) -> float:
        share = self.memory.size // threads // _READ_UNIT * _READ_UNIT
        starts = [self.memory.ctypes.data + thread * share for thread in range(threads)]
        teams = [[partial(loop, start, self.sink.ctypes.data, share, 1) for start in starts] for loop in self.loops]
        return threads * share / min(_time_together(calls, samples=1) for calls in teams)
