"""The running softmax (Milakov and Gimelshein, 2018), which turns a block's scores into weights where they lie."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..dtypes import I32
from ..jit.records import CACHE_LINE
from ..simd import memory, shuffles
from ..simd.code import Code, State
from ..simd.convert import convert
from ..simd.elementary import exp_of_difference
from ..simd.routine import Fields
from ..simd.value import Value
from .strip import BLOCK_PEAKS, INVERSES, PEAKS, SHRINKS, TOTALS, Strip, StripRoutine, listed, table_of

# The weight of a key that a row does not see. It adds nothing, and unlike a weight that has underflowed it has a sign.
HIDDEN = -0.0
_CHAINS = 4


def inverse_of(total: Value) -> Value:
    """A row that has seen nothing gives zeros."""
    return total.equals(0).select(0, 1 / total)


@dataclass(frozen=True)
class _Line:
    """`count` vectors of scores, for one row or for one row in each lane.

    The first `plain` have no hidden lanes. From `seen` on, all lanes are hidden and may have no scores.
    """

    scores: Callable[[Value], Value]
    mask: Callable[[Value], Value]
    is_within_limit: Callable[[Value], Value]
    count: Value
    plain: Value
    seen: Value


@dataclass(frozen=True)
class RunningSoftmax(StripRoutine):
    """Hides what the rows do not see, brings their peaks and totals up to date, and sets their factors.

    Peaks are finite from the start, so that a row which has seen nothing has weights of zero and not NaN.
    """

    has_mask: bool

    def emit(self, code: Code, *words: Value) -> None:
        strip, layout = Fields.at(Strip, words[0]), self.layout
        rows_at_once = layout.rows_at_once
        with code.loop(0, strip.rows, rows_at_once) as row:
            line, offset = self._line(code, strip, row), row * layout.element.size
            peaks, totals = (code.address(strip.state) + offset + part for part in (PEAKS, TOTALS))
            old_peak, old_total = (
                strip.is_first_block.equals(0).select(memory.load(place, layout.element, rows_at_once), start)
                for place, start in ((peaks, float(np.finfo(layout.element.dtype).min)), (totals, 0))
            )
            factors = code.address(strip.factors) + offset
            self._prefetch(code, strip, row)
            peak = old_peak.at_least(self._of_each_row(self._peak(code, line, factors), Value.at_least))
            shrink = exp_of_difference(old_peak, peak, flushes=True)
            total = self._exponentiate(code, line, peak.splat(layout.lanes) if layout.along_keys else peak)
            total = code.isa.multiply_add(old_total, shrink, self._of_each_row(total, Value.__add__))
            memory.store(peaks, peak)
            memory.store(totals, total)
            memory.store(factors + SHRINKS, shrink)
            memory.store(factors + INVERSES, inverse_of(total))

    def _prefetch(self, code: Code, strip: Any, first: Value) -> None:
        """Here, since these loops leave the memory idle, and a vector's rows are few enough to fetch in one burst."""
        end = (strip.fetched > 0).select(strip.rows.at_most(first + self.layout.rows_at_once), 0)
        with code.loop(first, end) as row:
            result, query = (code.address(listed(table_of(strip, name), row)) for name in ("results", "queries"))
            with code.loop(0, strip.fetched, CACHE_LINE) as offset:
                memory.prefetch(result + offset, level=2)
                memory.prefetch(query + strip.next_queries + offset, level=2)

    def _of_each_row(self, vector: Value, combine: shuffles.Combine) -> Value:
        return shuffles.reduce_each([vector], combine) if self.layout.along_keys else vector

    def _line(self, code: Code, strip: Any, row: Value) -> _Line:
        layout, lanes, keys_at_once = self.layout, self.layout.lanes, self.layout.keys_at_once
        limits = listed(table_of(strip, "limits"), row, layout.rows_at_once)
        limits = (limits - strip.first_key).at_least(0).at_most(strip.keys)
        least, short_limits = limits.lane(0), convert(limits, I32)

        def vectors(start: Value, own: Value, key_stride: int) -> Callable[[Value], Value]:
            return lambda at: code.address(start) + own * layout.row_stride + at * (keys_at_once * key_stride)

        def is_within_limit(at: Value) -> Value:
            return (
                memory.first_lanes(least - at * lanes, lanes) if layout.along_keys else short_limits > convert(at, I32)
            )

        return _Line(
            vectors(strip.scores, row, layout.key_stride),
            vectors(strip.mask, (strip.mask_rows > 1).select(row, 0), layout.mask_key_stride),
            is_within_limit,
            count=(strip.keys + (keys_at_once - 1)) // keys_at_once,
            plain=least.at_most(strip.unmasked) // keys_at_once,
            seen=(limits.lane(layout.rows_at_once - 1) + (keys_at_once - 1)) // keys_at_once,
        )

    def _load(self, place: Value) -> Value:
        return memory.load(place, self.layout.element, self.layout.lanes)

    def _hidden(self, line: _Line, at: Value) -> Value:
        """Stores -inf for what is not seen. Adding that would leave a NaN as it is."""
        scores, is_seen = self._load(line.scores(at)), line.is_within_limit(at)
        if self.has_mask:
            mask = self._load(line.mask(at))
            scores, is_seen = scores + mask, is_seen & mask.differs(-math.inf)
        scores = is_seen.select(scores, -math.inf)
        memory.store(line.scores(at), scores)
        return scores

    def _peak(self, code: Code, line: _Line, factors: Value) -> Value:
        if self.layout.along_keys:
            return self._search(code, line)
        is_known = line.plain.equals(line.count) & (line.count > 0)
        return code.branch(is_known, lambda: [self._load(factors + BLOCK_PEAKS)], lambda: [self._search(code, line)])[0]

    def _search(self, code: Code, line: _Line) -> Value:
        """Hides scores on the way. It passes over NaN, which reaches the total through its weight."""
        whole = line.plain & -_CHAINS

        def include(first: Value, peaks: State) -> State:
            return [peak.at_least(self._load(line.scores(first + at))) for at, peak in enumerate(peaks)]

        lowest = code.constant(self.layout.element, -math.inf, self.layout.lanes)
        peak = reduce(Value.at_least, code.fold(0, whole, _CHAINS, [lowest] * _CHAINS, include))
        return code.fold(whole, line.seen, 1, [peak], lambda at, peaks: [peaks[0].at_least(self._hidden(line, at))])[0]

    def _exponentiate(self, code: Code, line: _Line, peak: Value) -> Value:
        """Gives the total of the weights."""

        def add_weights(begin: Value, end: Value, together: int, total: Value, *, marks: bool) -> Value:
            def step(first: Value, totals: State) -> State:
                places, lanes = [line.scores(first + at) for at in range(together)], peak.lanes
                scores = shuffles.concatenate([self._load(place) for place in places])
                weights = exp_of_difference(scores, shuffles.concatenate([peak] * together), flushes=True)
                stored = scores.equals(-math.inf).select(HIDDEN, weights) if marks else weights
                parts = [range(at * lanes, (at + 1) * lanes) for at in range(together)]
                for place, part in zip(places, parts, strict=True):
                    memory.store(place, stored.shuffle(part))
                return [totals[0] + reduce(Value.__add__, map(weights.shuffle, parts))]

            return code.fold(begin, end, together, [total], step)[0]

        with code.loop(line.seen, line.count) as at:
            memory.store(line.scores(at), peak.like(HIDDEN))
        plain = line.plain & -_CHAINS
        whole = line.seen & -_CHAINS
        total = add_weights(code.index(0), plain, _CHAINS, peak.like(0), marks=False)
        total = add_weights(plain, whole, _CHAINS, total, marks=True)
        return add_weights(whole, line.seen, 1, total, marks=True)
