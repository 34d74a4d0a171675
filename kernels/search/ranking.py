"""Brings neighbours nearly into order without a branch, by counting how many are worse than each."""

from dataclasses import dataclass

from ...hwinfo import CpuFeatures
from ..dtypes import I32, I64
from ..simd import memory
from ..simd.code import Code, State
from ..simd.convert import convert
from ..simd.routine import Routine
from ..simd.value import Value
from .records import NEIGHBOUR_BYTES


@dataclass(frozen=True)
class Ranker(Routine):
    """Puts so many `Neighbour`s worst first, by the high halves of their keys. Those that tie keep their order.

    Its scratch memory has room for twice as many, and 32 more.
    """

    arguments = 3

    features: CpuFeatures

    def emit(self, code: Code, *words: Value) -> None:
        neighbours, size, copies, lanes = code.address(words[0]), words[1], code.address(words[2]), 2 * code.lanes(I32)
        highs, ranks, taken = (copies + size * NEIGHBOUR_BYTES + (size + lanes) * (at * I32.size) for at in range(3))
        with code.loop(0, size) as at:
            neighbour = memory.load(neighbours + at * NEIGHBOUR_BYTES, I64, 2)
            memory.store(copies + at * NEIGHBOUR_BYTES, neighbour)
            memory.store(highs + at * I32.size, convert(neighbour.lane(0) >> 32, I32))
        with code.loop(0, size, lanes) as first:
            own, zeros = memory.load(highs + first * I32.size, I32, lanes), code.constant(I32, 0, lanes)

            def count(other: Value, worse: State) -> State:
                return [worse[0] + convert(own < memory.load(highs + other * I32.size, I32), I32)]

            memory.store(ranks + first * I32.size, code.fold(0, size, 1, [zeros], count)[0])
            memory.store(taken + first * I32.size, zeros)
        with code.loop(0, size) as at:
            rank = convert(memory.load(ranks + at * I32.size, I32), I64)
            before = memory.load(taken + rank * I32.size, I32)
            memory.store(taken + rank * I32.size, before + 1)
            place = neighbours + (rank + convert(before, I64)) * NEIGHBOUR_BYTES
            memory.store(place, memory.load(copies + at * NEIGHBOUR_BYTES, I64, 2))
