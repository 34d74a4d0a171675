"""The kernels that measure packed rows, and write the summaries from which their bounds follow."""

import math
from dataclasses import dataclass

from ....hwinfo import CpuFeatures
from ...dtypes import F32, I8, I16, I32
from ...jit.records import CACHE_LINE
from ...registry import vector_registers
from ...simd import memory
from ...simd.code import Code, State
from ...simd.convert import convert
from ...simd.routine import Routine
from ...simd.value import Value
from ...tiles.panels import PanelLayout
from ...tiles.reduce import MAX, across_lanes
from ..metrics import HAMMING
from .bounds import FLOOR, Bounds, Field

_SHIFT = 1.5 * 2**23  # adding it rounds a float32, and leaves the whole number in the low bits


def _store(fields: dict[Field, Value], summaries: Value, line: Value, lines: Value) -> None:
    """Lines past the last get a NaN margin, so that they give no upper bound."""
    margin = fields[Field.MARGIN]
    fields = fields | {Field.MARGIN: memory.first_lanes(lines - line, margin.lanes).select(margin, math.nan)}
    for field, values in fields.items():
        memory.store(field.place(line.code.address(summaries), line), values)


@dataclass(frozen=True)
class Summariser(Routine):
    """For lines in panels, whose stored values exceed the true ones by `shift`."""

    arguments = 5

    features: CpuFeatures
    bounds: Bounds
    panels: PanelLayout
    shift: int

    def emit(self, code: Code, *words: Value) -> None:
        target, pitch, lines, depth, summaries = words
        panels, lanes = self.panels, code.lanes(F32)
        zero = code.constant(F32, 0, lanes)
        with code.loop(0, lines, panels.width) as first:
            start = code.address(target) + first // panels.width * pitch + panels.header_bytes
            for at, squares in enumerate(self._squares(start, depth)):
                fields = self.bounds.summarise(convert(squares, F32), depth, zero.like(1), zero)
                _store(fields, summaries, first + at * lanes, lines)

    def _squares(self, start: Value, depth: Value) -> State:
        """For each vector of a panel. Counts of bits are exact and need none."""
        code, panels, lanes = start.code, self.panels, start.code.lanes(F32)
        zeros = [code.constant(F32 if panels.element == F32 else I32, 0, lanes)] * (panels.width // lanes)
        if self.bounds.metric == HAMMING:
            return zeros

        def add(total: Value, place: Value) -> Value:
            parts = panels.load_step(place, lanes, panels.group)
            if panels.element.size == 1:
                pairs = parts[0].view(I16)
                parts = [(pairs << 8 >> 8) - self.shift, (pairs >> 8) - self.shift]
            for part in parts:
                total = code.isa.dot(total, part, part)
            return total

        def step(index: Value, totals: State) -> State:
            first = start + index * panels.step_bytes
            return [add(total, first + at * lanes * panels.column_bytes) for at, total in enumerate(totals)]

        padding = convert((-depth & panels.group - 1) * self.shift**2, zeros[0].element)
        return [total - padding for total in code.fold(0, panels.steps(depth), 1, zeros, step)]


@dataclass(frozen=True)
class Rounder(Routine):
    """Rounds float32 rows, which are zero-filled to whole vectors, to int8 rows with a step each, and summarises them.

    Its last argument is the address of as many bytes as those rows, to be prefetched meanwhile.
    """

    arguments = 8

    features: CpuFeatures
    bounds: Bounds

    def emit(self, code: Code, *words: Value) -> None:
        source, pitch, lines, depth, summaries, target, target_pitch, ahead = words
        lanes, group = code.lanes(F32), min(code.lanes(F32), vector_registers(self.features) // 4)
        zeros = [code.constant(F32, 0, lanes)] * group
        with code.loop(0, (lines + (lanes - 1)) & -lanes, group) as first:

            def load(k: Value, half: int) -> State:
                """Each of the two passes prefetches half."""
                start = code.address(ahead) + ((2 * first + half * group) * depth + k * group) * (F32.size // 2)
                for offset in range(0, group * lanes * F32.size // 2, CACHE_LINE):
                    memory.prefetch(start + offset, level=2)
                rows = (code.address(source) + (first + at) * pitch for at in range(group))
                return [memory.load(row + k * F32.size, F32, lanes) for row in rows]

            def measure(k: Value, state: State) -> State:
                values = load(k, 0)
                squares = map(code.isa.multiply_add, values, values, state)
                return [*squares, *map(Value.at_least, state[group:], map(abs, values))]

            measured = code.fold(0, depth, lanes, zeros + zeros, measure)
            tops = across_lanes(measured[group:], MAX._replace(combine=Value.at_least)).at_least(math.sqrt(FLOOR))
            steps, inverses = tops * (1 / 127), 127 / tops

            def round_rows(k: Value, residues: State) -> State:
                for at, x in enumerate(load(k, 1)):
                    shifted = code.isa.multiply_add(x, inverses.lane(at), _SHIFT)
                    memory.store(code.address(target) + (first + at) * target_pitch + k, convert(shifted.view(I32), I8))
                    residue = code.isa.multiply_add(_SHIFT - shifted, steps.lane(at), x)
                    residues[at] = code.isa.multiply_add(residue, residue, residues[at])
                return residues

            residues = (across_lanes(code.fold(0, depth, lanes, zeros, round_rows)) + FLOOR).apply("sqrt")
            _store(
                self.bounds.summarise(across_lanes(measured[:group]), depth, steps, residues), summaries, first, lines
            )
