"""From a product to bounds on the scores.

The product is of float32 rows, of exact bytes, or of rows that are rounded to int8 with a step each. What it bounds is
`|p|^2 / 2 - q.p`, `-q.p` or `-cos(q, p)`, plus a constant for each query; these sort as the scores do. The bounds are

    lower = offset(p) - weight(q) * weight(p) * sum - error
    upper = lower + 2 * error + margin(q) + margin(p)
    error = radius(q) * norm(p) + norm(q) * radius(p)

By Cauchy and Schwarz, `error` covers any change of a row by up to its `radius`. A float32 sum of `depth` products is
within `depth * 2^-24 * |q| * |p|` of the exact one. `rounding` is twice that factor, with room for the conversions and
for these formulas' own steps. Where `error` is left out, the offset and the margins cover the rounding instead.

A row whose squares may overflow has NaN in its whole summary, and NaN rules nothing out. Underflow is covered by a
floor under the norms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from ....hwinfo import CpuFeatures
from ...dtypes import F32, I8, I16, I32
from ...matmul.epilogue.evaluation import Evaluation
from ...matmul.epilogue.sinks import Sink
from ...matmul.packing.source import Arguments, Source
from ...simd import memory
from ...simd.code import Code, Index, State
from ...simd.convert import convert
from ...simd.routine import Routine
from ...simd.value import Value
from ...tiles.panels import PanelLayout
from ...tiles.tile import Tile
from ..metrics import COSINE, DOT, HAMMING, SQEUCLIDEAN
from ..records import MAX_BLOCK

_FIELD_PITCH = (MAX_BLOCK + 208) * F32.size  # room for whole tiles, and no multiple of a page
_MOST_SQUARES, _FLOOR, _LEAST_COSINE_SQUARES = 2.0**100, 2.0**-100, 2.0**-60
_SHIFT = 1.5 * 2**23  # adding it rounds a float32, and leaves the whole number in the low bits


class Field(IntEnum):
    """A block's summaries have a float32 array for each. A query's `LIMIT` is its k-th least upper bound."""

    OFFSET, WEIGHT, NORM, RADIUS, MARGIN, INVERSE_STEP, LIMIT = range(7)

    def place(self, summaries: Value, line: Index) -> Value:
        return summaries + int(self) * _FIELD_PITCH + line * F32.size


Summary = Callable[[Field], Value]


def summary(summaries: Value, line: Index, lanes: int = 0) -> Summary:
    return lambda field: memory.load(field.place(summaries, line), F32, lanes)


@dataclass(frozen=True)
class Bounds:
    """The formulas, less the terms that a metric does not need."""

    metric: int
    is_rounded: bool

    @property
    def has_error(self) -> bool:
        return self.is_rounded or self.metric == DOT

    def _plus_error(self, value: Value, query: Summary, point: Summary, sign: int) -> Value:
        for theirs, ours in ((Field.RADIUS, Field.NORM), (Field.NORM, Field.RADIUS)) if self.has_error else ():
            factor = value.like(query(theirs))
            value = value.code.isa.multiply_add(-factor if sign < 0 else factor * sign, point(ours), value)
        return value

    def lower(self, total: Value, query: Summary, point: Summary) -> Value:
        if self.metric == HAMMING:
            return total
        offset = point(Field.OFFSET) if self.metric == SQEUCLIDEAN else total.like(-0.0)
        if not (self.is_rounded or self.metric == COSINE):
            return self._plus_error(offset - total, query, point, -1)
        value = total.code.isa.multiply_add(-(total * point(Field.WEIGHT)), query(Field.WEIGHT), offset)
        return self._plus_error(value, query, point, -1)

    def upper(self, lower: Value, query: Summary, point: Summary) -> Value:
        """Without the query's margin, which is added last."""
        return self._plus_error(lower + point(Field.MARGIN), query, point, 2)


@dataclass(frozen=True)
class StoreLowerBounds(Sink):
    """To the block's `partial`. Its first two `bases` are the summaries of the queries and of the points."""

    bounds: Bounds

    def put(self, run: Evaluation, x: Tile) -> None:
        code, site = x.code, run.position
        queries, points = (code.address(site.block.bases[side]) for side in (0, 1))
        for vector in range(x.vectors):  # so that only one vector's summaries take registers
            column = site.column + vector * x.lanes
            point = {field: summary(points, column, x.lanes)(field) for field in Field}
            for row, totals in enumerate(x.rows):
                place = code.address(site.block.partial) + (site.row + row) * site.block.partial_stride
                lower = self.bounds.lower(totals[vector], summary(queries, site.row + row), point.__getitem__)
                memory.store(place + column * F32.size, lower)


def _shifted_level(value: Value, inverse_step: Value) -> Value:
    return value.code.isa.multiply_add(value, inverse_step, _SHIFT)


class Rounded(Source):
    """The int8 levels of one float32 panel. In place of the line stride it is given the panel's summaries."""

    def across(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        values = memory.load(block.source + k * block.depth_stride + line * F32.size, F32, lanes, count)
        inverse = summary(k.code.address(block.line_stride), line, lanes)(Field.INVERSE_STEP)
        return convert(_shifted_level(values, inverse).view(I32), I8)

    def along(self, block: Arguments, line: Value, k: Value, lanes: int, count: Value | None) -> Value:
        raise TypeError("a panel is read across its lines")

    def prefetch(self, block: Arguments, line: Value, k: Value, offset: int = 0) -> None:
        """It has just been written."""


@dataclass(frozen=True)
class Summariser(Routine):
    """Writes the summaries of packed lines, whose stored values exceed the true ones by `shift`.

    Lines past the last get a NaN margin, so that they give no upper bound.
    """

    arguments = 5

    features: CpuFeatures
    bounds: Bounds
    panels: PanelLayout
    shift: int = 0

    @property
    def target(self) -> CpuFeatures:
        return self.features

    def emit(self, code: Code, *words: Value) -> None:
        pitch, lines, depth = words[1:4]
        panels, lanes = self.panels, code.lanes(F32)
        with code.loop(0, lines, panels.width) as first:
            start = code.address(words[0]) + first // panels.width * pitch + panels.header_bytes
            for at, fields in enumerate(self._summaries(start, depth)):
                line = first + at * lanes
                fields[Field.MARGIN] = memory.first_lanes(lines - line, lanes).select(fields[Field.MARGIN], math.nan)
                for field, values in fields.items():
                    memory.store(field.place(code.address(words[4]), line), values)

    def _fold(self, start: Value, depth: Value, zeros: State, add: Callable[[int, State, Value], State]) -> list[State]:
        """For each vector of a panel, `state = add(vector, state, values)` along the depth."""
        code, panels, size = start.code, self.panels, len(zeros)
        lanes = code.lanes(F32)
        vectors = range(panels.width // lanes)

        def step(index: Value, state: State) -> State:
            places = (start + index * panels.step_bytes + at * lanes * panels.column_bytes for at in vectors)
            loaded = [panels.load_step(place, lanes, panels.group)[0] for place in places]
            return [each for at in vectors for each in add(at, state[at * size :][:size], loaded[at])]

        state = code.fold(0, panels.steps(depth), 1, zeros * len(vectors), step)
        return [state[at * size :][:size] for at in vectors]

    def _add_squares(self, total: Value, values: Value) -> Value:
        parts = [values]
        if values.element.size == 1:
            pairs = values.view(I16)
            parts = [(pairs << 8 >> 8) - self.shift, (pairs >> 8) - self.shift]
        for part in parts:
            total = total.code.isa.dot(total, part, part)
        return total

    def _summaries(self, start: Value, depth: Value) -> list[dict[Field, Value]]:
        code, lanes = start.code, start.code.lanes(F32)
        zero = code.constant(F32, 0, lanes)
        if self.bounds.metric == HAMMING:
            return [{Field.MARGIN: zero} for _ in range(0, self.panels.width, lanes)]
        if not self.bounds.is_rounded:
            zeros = [zero if self.panels.element == F32 else zero.view(I32)]
            sums = self._fold(start, depth, zeros, lambda _, state, x: [self._add_squares(state[0], x)])
            padding = convert((-depth & self.panels.group - 1) * self.shift**2, zeros[0].element)
            return [self._fields(convert(squares - padding, F32), depth, zero.like(1), zero) for (squares,) in sums]

        def measure(_: int, state: State, x: Value) -> State:
            return [self._add_squares(state[0], x), state[1].at_least(abs(x))]

        measured = self._fold(start, depth, [zero, zero.like(math.sqrt(_FLOOR))], measure)
        steps, inverses = [top * (1 / 127) for _, top in measured], [127 / top for _, top in measured]

        def add_residue(at: int, state: State, x: Value) -> State:
            residue = code.isa.multiply_add(_SHIFT - _shifted_level(x, inverses[at]), steps[at], x)
            return [self._add_squares(state[0], residue)]

        residues = self._fold(start, depth, [zero], add_residue)
        return [
            self._fields(squares, depth, step, (residue + _FLOOR).apply("sqrt")) | {Field.INVERSE_STEP: inverse}
            for (squares, _), step, inverse, (residue,) in zip(measured, steps, inverses, residues, strict=True)
        ]

    def _fields(self, squares: Value, depth: Value, step: Value, residue: Value) -> dict[Field, Value]:
        """`residue` is the norm of what rounding to int8 has changed."""
        metric, rounding = self.bounds.metric, squares.like(convert(depth + 16, F32) * 2.0**-23)
        is_safe = (squares <= _MOST_SQUARES) & (squares >= (_LEAST_COSINE_SQUARES if metric == COSINE else 0))
        squares = is_safe.select(squares, math.nan)
        ceiling = squares + _FLOOR
        unit = 1 / squares.apply("sqrt") if metric == COSINE else is_safe.select(squares.like(1), math.nan)
        margin = rounding * (
            ceiling if metric == SQEUCLIDEAN else is_safe.select(squares.like(metric == COSINE), math.nan)
        )
        fields = {Field.OFFSET: squares * 0.5 - margin, Field.WEIGHT: step * unit, Field.MARGIN: margin * 2}
        if self.bounds.has_error:
            norm = (ceiling.apply("sqrt") + residue) * (1 + rounding) * unit
            fields |= {Field.NORM: norm, Field.RADIUS: residue * (1 + rounding) * unit + rounding * norm}
        return fields
