"""Quantizes float activations as they are packed, for products with quantized weights.

A row's 256 levels are spread over its values and zero. Trained models have a few values that are far larger than the
rest, and would make those levels too coarse. Such outliers are listed apart and multiplied as floats, as in LLM.int8()
(Dettmers et al., 2022). Here each row picks its own, so that its result does not depend on other rows.

One packed row is:

    header    the scale, the level of zero, and the number of outliers, at the negative offsets below
    levels    one for each depth; an outlier has the level of zero
    outliers  pairs of a value and its depth, from `outliers_start`
    sums      for weights with offsets, each run's float32 sum of levels less that of zero, from `run_sums_start`
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ....hwinfo import CpuFeatures
from ...dtypes import F16, F32, F64, I8, I32, U32, Element, integer
from ...simd import memory, shuffles
from ...simd.code import Code, State
from ...simd.convert import convert
from ...simd.routine import Routine
from ...simd.value import Emitter, Value
from .source import Arguments

ROW_OUTLIERS, ROW_ZERO, ROW_SCALE = -4, -8, -16

# The levels span at most this many times a row's mean magnitude; a normally distributed row needs about 9. A narrower
# span gives less error but more outliers to multiply. It pays only where the weights' own error is small enough.
# `bench.claims.language_models` measures both effects.
_NARROW_SPAN, _WIDE_SPAN = 16, 24
_DEPTHS_PER_OUTLIER = _NARROW_SPAN // 2  # no more than one value in this many can exceed half of the span
_SAFE_SPANS = 2.0**-60, 2.0**100  # between these, a row's sum and its scale's inverse are normal float32
_LARGE_EXPONENT = 96  # a very large row is scaled down only this far, or the values beside an outlier would underflow
_BIAS_BITS = 150 << 23  # of 2.0 ** 23


def outliers_start(depth: Value, element: Element) -> Value:
    """In bytes from a row's first level. Levels are stored in vectors of up to 32."""
    return (depth + 31 & -32) * element.size


def outlier_bytes(total: Element) -> int:
    """Of one entry: its value, and then its depth as an integer of the same size."""
    return 2 * total.size


def run_sums_start(depth: Value, element: Element, total: Element) -> Value:
    return outliers_start(depth, element) + depth // _DEPTHS_PER_OUTLIER * outlier_bytes(total)


def bytes_per_depth(element: Element, total: Element, has_run_sums: bool) -> int:
    """Of a packed row, with room for its outliers."""
    return element.size + -(-outlier_bytes(total) // _DEPTHS_PER_OUTLIER) + has_run_sums


def _empty_tally(code: Emitter, lanes: int) -> State:
    """`_Statistics` for each lane, of no values yet."""
    return [code.constant(element, start, lanes) for element, start in ((I32, 0), (U32, 1 << 31), (F32, 0), (F32, 0))]


def _tallied(tally: State, x: Value) -> State:
    high, low, magnitudes, nonzeros = tally
    # As integers, the bits of positive floats are in order and so are those of negative ones, NaN last.
    extremes = high.at_least(x.view(I32)), low.at_least(x.view(U32))
    return [*extremes, magnitudes + abs(x), x.differs(0).select(nonzeros + 1, nonzeros)]


class _Statistics(NamedTuple):
    """Of a row: its range, which includes zero, the sum of its magnitudes, and how many of those are not zero."""

    high: Value
    low: Value
    magnitudes: Value
    nonzeros: Value

    @classmethod
    def of(cls, tally: State) -> Self:
        high, low = (shuffles.reduce(bits, Value.at_least).view(F32) for bits in tally[:2])
        return cls(high, low, shuffles.reduce(tally[2]), shuffles.reduce(tally[3]))

    def widest_span(self, means: int) -> Value:
        """Zeros are exact at any scale, so they do not count towards the mean."""
        return self.magnitudes * means / self.nonzeros

    def has_outliers(self, means: int) -> Value:
        return (self.high - self.low) * self.nonzeros > self.magnitudes * means


@dataclass(frozen=True)
class RowQuantizer(Routine):
    """Stands in for the left packer. Levels are of type `element`; the scale and the outliers are of type `total`.

    A row has at most `max_depth` values. One with a NaN or an infinity gets a NaN scale. If `run_depth` is
    given, the levels of each run that deep are summed.
    """

    arguments = len(Arguments._fields)

    features: CpuFeatures
    source: Element
    is_strided: bool
    element: Element
    total: Element
    max_depth: int
    has_fine_weights: bool
    run_depth: int | None = None

    def emit(self, code: Code, *words: Value) -> None:
        block = Arguments(*words)
        staged = code.stack(self.max_depth * F32.size)
        with code.loop(0, block.lines) as line:
            source = code.address(block.source) + line * block.line_stride
            _Row(self, block, source, staged, code.address(block.target) + line * block.pitch).pack()


class _Row:
    """Emits the passes over one row. The first copies it to `staged` as float32, padded with zeros to whole vectors."""

    def __init__(self, quantizer: RowQuantizer, block: Arguments, source: Value, staged: Value, target: Value) -> None:
        self.quantizer, self.source, self.staged, self.target = quantizer, source, staged, target
        self.code, self.depth, self.lanes = source.code, block.depth, 2 * source.code.lanes(F32)
        self.stride = block.depth_stride if quantizer.is_strided else None
        self.real = F64 if quantizer.source.native_order == F64 else F32
        self.means = _NARROW_SPAN if quantizer.has_fine_weights else _WIDE_SPAN

    def pack(self) -> None:
        code = self.code
        statistics, unit = self._stage_in_range()
        outliers, high, low = code.branch(
            statistics.has_outliers(self.means),
            lambda: self._list_outliers(statistics, unit),
            lambda: [code.index(0), statistics.high, statistics.low],
        )
        memory.store(self.target + ROW_OUTLIERS, convert(outliers, I32))
        scale = (high * (1 / 255) - low * (1 / 255)).at_least(2.0**-126)
        self._store_levels(low, self._store_scale(scale + (scale - scale), unit))
        if self.quantizer.element == I8:  # zero's level is then not 0, and the sums cancel only up to their rounding
            with code.when(high.equals(low)):
                memory.store(self.target + ROW_SCALE, code.constant(self.quantizer.total, 0))
        if self.quantizer.run_depth:
            self._store_run_sums(self.quantizer.run_depth)

    def _fold_source(self, state: State, body: Callable[[Value, Value, State], State]) -> State:
        """`state = body(k, vector, state)` along the source."""
        element, whole = self.quantizer.source, self.depth - self.depth % self.lanes

        def step(k: Value, state: State, count: Value | None) -> State:
            place = self.source + k * (element.size if self.stride is None else self.stride)
            return body(k, convert(memory.load(place, element, self.lanes, count, self.stride), self.real), state)

        state = self.code.fold(0, whole, self.lanes, state, lambda k, state: step(k, state, None))
        return self.code.fold(whole, self.depth, self.lanes, state, lambda k, state: step(k, state, self.depth - k))

    def _load_staged(self, k: Value) -> Value:
        return memory.load(self.staged + k * F32.size, F32, self.lanes)

    def _stage(self, gain: Value | None = None) -> _Statistics:
        def copy(k: Value, x: Value, tally: State) -> State:
            x = convert(x if gain is None else x * gain, F32)
            memory.store(self.code.unrelated(self.staged + k * F32.size), x)  # or LLVM adds a pass that calls memcpy
            return _tallied(tally, x)

        return _Statistics.of(self._fold_source(_empty_tally(self.code, self.lanes), copy))

    def _stage_in_range(self) -> tuple[_Statistics, Value]:
        """Also gives the power of two that a staged 1 stands for. It is 1 unless the row is very large or small."""
        code, statistics, one = self.code, self._stage(), self.code.constant(self.quantizer.total, 1)
        if self.quantizer.source.native_order == F16:
            return statistics, one

        def rescaled() -> State:
            word, info = integer(self.real.size), np.finfo(self.real.dtype)
            (largest,) = self._fold_source(
                [code.constant(word, 0, self.lanes)], lambda _, x, state: [state[0].at_least(abs(x).view(word))]
            )
            largest, bias = shuffles.reduce(largest, Value.at_least), info.maxexp - 1
            exponent = largest.equals(0).select(bias, largest >> info.nmant).at_least(1).at_most(2 * bias - 1)
            exponent = (exponent > bias + _LARGE_EXPONENT).select(exponent - _LARGE_EXPONENT, exponent)
            unit = (exponent << info.nmant).view(self.real)
            return [*self._stage(1 / unit), convert(unit, one.element)]

        span = statistics.high - statistics.low
        is_safe = (span > _SAFE_SPANS[0]) & (span < _SAFE_SPANS[1])
        *fields, unit = code.branch(is_safe, lambda: [*statistics, one], rescaled, likely=True)
        return _Statistics(*fields), unit

    def _list_outliers(self, statistics: _Statistics, unit: Value) -> State:
        """Gives their number, and the range of what is left.

        Values that make up most of the row's magnitude can hide lesser outliers, so the rest is then searched again.
        """
        code = self.code

        def one_round(state: State) -> State:
            before = _Statistics(*state[2:])
            span = before.widest_span(self.means)
            low = (before.high - span).at_most(span * -0.5).at_least(before.low)  # one side may use the other's room

            def one_vector(k: Value, state: State) -> State:
                is_outside = (self._load_staged(k) - low).view(U32) > span.view(U32)  # a sign bit counts as large
                count = self._move_outliers(k, is_outside, state[0], unit)
                return [count, *_tallied(state[1:], self._load_staged(k))]

            count, *tally = code.fold(
                0, self.depth, self.lanes, [state[1], *_empty_tally(code, self.lanes)], one_vector
            )
            after = _Statistics.of(tally)
            return [after.has_outliers(self.means) & (after.magnitudes * 2 < before.magnitudes), count, *after]

        start = [statistics.has_outliers(self.means), code.index(0), *statistics]
        return code.fold_while(lambda state: state[0], start, one_round)[1:4]

    def _move_outliers(self, k: Value, mask: Value, count: Value, unit: Value) -> Value:
        """Append some lanes of the staged vector at `k` to the `count` outliers, while there is room, and zero them."""
        code, total = self.code, self.quantizer.total
        entries = self.target + outliers_start(self.depth, self.quantizer.element)
        room = self.depth // _DEPTHS_PER_OUTLIER

        def move(state: State) -> State:
            count, lanes = state
            depth, entry = k + lanes.trailing_zeros(), entries + count * outlier_bytes(total)
            place = self.staged + depth * F32.size
            memory.store(entry, convert(memory.load(place, F32), total) * unit)
            memory.store(entry + total.size, convert(depth, integer(total.size)))
            memory.store(place, code.constant(F32, 0))
            return [count + 1, lanes & lanes - 1]

        return code.fold_while(lambda state: state[1].differs(0) & (state[0] < room), [count, mask.as_bits()], move)[0]

    def _store_scale(self, scale: Value, unit: Value) -> Value:
        """Gives the stored scale in staged units. A subnormal one has few digits, so it is rounded up."""
        total = self.quantizer.total

        def rounded_up() -> State:
            wanted = convert(scale, total)
            stored = wanted * unit
            stored = (stored / unit < wanted).select(stored + np.finfo(total.dtype).smallest_subnormal, stored)
            return [stored, convert(stored / unit, F32)]

        stored, scale = self.code.branch(unit.equals(1), lambda: [convert(scale, total), scale], rounded_up, True)
        memory.store(self.target + ROW_SCALE, stored)
        return scale

    def _store_levels(self, low: Value, scale: Value) -> None:
        code, element = self.code, self.quantizer.element
        inverse, lowest = 1 / scale, -128 if element == I8 else 0
        zero = code.isa.round(-low * inverse)
        memory.store(self.target + ROW_ZERO, zero + lowest)
        with code.loop(0, self.depth, self.lanes) as k:
            # Adding 2 ** 23 leaves the rounded level in the low bits.
            biased = code.isa.multiply_add(self._load_staged(k), inverse, zero + 2.0**23)
            level = biased.view(I32).at_most(_BIAS_BITS + 255).at_least(_BIAS_BITS) + (lowest - _BIAS_BITS)
            memory.store(self.target + k * element.size, convert(level, element))

    def _store_run_sums(self, run: int) -> None:
        """The levels that pad the last vector are those of zero, and add nothing."""
        code, element, lanes = self.code, self.quantizer.element, self.code.lanes(F32)
        sums = self.target + run_sums_start(self.depth, element, self.quantizer.total)
        zero = memory.load(self.target + ROW_ZERO, F32)

        def add(k: Value, state: State) -> State:
            return [state[0] + (convert(memory.load(self.target + k * element.size, element, lanes), F32) - zero)]

        with code.loop(0, self.depth.at_least(1), run) as top:
            (total,) = code.fold(top, (top + run).at_most(self.depth), lanes, [code.constant(F32, 0, lanes)], add)
            memory.store(sums + top // run * F32.size, shuffles.reduce(total))
