"""Computes scores directly: in float64, or for bytes in exact integers.

A pair's sums run along the depth in one fixed order, so its score has the same bits however the pair was reached.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ...hwinfo import CpuFeatures
from ..dtypes import F64, I16, I32, I64, U8, Element
from ..matmul.forms.prefetch import CACHE_LINE
from ..matmul.packing.source import Order, Source
from ..registry import vector_registers
from ..simd import memory
from ..simd.code import Code, State
from ..simd.convert import convert
from ..simd.routine import Routine
from ..simd.value import Value
from ..tiles.reduce import MAX, SUM, Reduction, across_lanes
from .metrics import BYTES, COSINE, DOT, HAMMING, greater_is_nearer
from .records import CANDIDATE_BYTES, NEIGHBOUR_BYTES, NO_KEY
from .sources import arguments_of

_NAN_KEY = NO_KEY - 1
_SAFE_SQUARES = 2.0**400  # a product of two sums of squares within this factor of 1 keeps all its digits
_LEAD = 2048  # bytes


def _flip_if_negative(bits: Value) -> Value:
    """Between a float64's bits and an integer that sorts as it does."""
    return bits ^ (bits >> 63 & NO_KEY)


def _key(scores: Value, metric: int) -> Value:
    ranked = 0.0 - scores if greater_is_nearer(metric) else scores + 0.0  # neither gives -0
    return scores.differs(scores).select(_NAN_KEY, _flip_if_negative(ranked.view(I64)))


@dataclass(frozen=True)
class _Scorer(Routine):
    features: CpuFeatures
    metric: int
    queries: Source
    points: Source

    @property
    def target(self) -> CpuFeatures:
        return self.features

    @property
    def _types(self) -> tuple[Element, Element]:
        """Of the values once they are loaded, and of the sums."""
        if self.metric == HAMMING:
            return U8, I64
        return (I16, I32) if self.queries.element in BYTES and self.points.element in BYTES else (F64, F64)

    def _add(self, sums: State, query: Value, point: Value) -> State:
        dot = query.code.isa.dot
        if self.metric == HAMMING:
            return [sums[0] + (query ^ point).view(I64).apply("ctpop")]
        if self.metric == COSINE:
            return [dot(sums[0], query, point), dot(sums[1], query, query), dot(sums[2], point, point)]
        return [dot(sums[0], query, point) if self.metric == DOT else dot(sums[0], query - point, query - point)]

    def keys(self, words: tuple[Value, ...], pairs: list[tuple[Value, Value]], fetch: Callable[[Value], None]) -> Value:
        """A lane for each (query, point). The first two words are their `Rows`. `fetch(k)` comes before each step."""
        code, (loaded, total) = words[0].code, self._types
        queries, points = arguments_of(words[0]), arguments_of(words[1])
        lanes, depth = code.lanes(loaded), points.depth
        whole = depth - depth % lanes

        def totals(count: int, add: Callable[[int, State, Value, Value], State], how: Reduction = SUM) -> State:
            """`count` vectors with a lane for each pair, from `add(pair, sums, query, point)` along the depth."""

            def step(k: Value, state: State, live: Value | None = None) -> State:
                fetch(k)
                lefts = {query: self.queries.along(queries, query, k, lanes, live) for query in dict(pairs)}
                sums = []
                for at, (query, point) in enumerate(pairs):
                    left, right = lefts[query], self.points.along(points, point, k, lanes, live)
                    sums += add(at, state[at * count :][:count], convert(left, loaded), convert(right, loaded))
                return sums

            state = code.fold(0, whole, lanes, [code.constant(total, 0, code.lanes(total))] * count * len(pairs), step)
            state = code.branch(whole < depth, lambda: step(whole, state, depth - whole), lambda: state)
            return [convert(across_lanes(state[at::count], how), F64) for at in range(count)]

        sums = totals(3 if self.metric == COSINE else 1, lambda _, *operands: self._add(*operands))
        if self.metric != COSINE:
            return _key(sums[0], self.metric)

        def rescaled() -> State:
            """Each row that is out of range is multiplied by a power of two that brings it near 1."""
            tops = totals(2, lambda _, tops, *rows: list(map(Value.at_least, tops, map(abs, rows))), MAX)
            inverses = [((2046 - (top.view(I64) >> 52).at_most(2045)) << 52).view(F64) for top in tops]
            left, right = (mask.select(inverse, 1) for mask, inverse in zip(unsafe, inverses, strict=True))
            return totals(3, lambda at, sums, x, y: self._add(sums, x * left.lane(at), y * right.lane(at)))

        if F64 in (self.queries.element.native_order, self.points.element.native_order):
            unsafe = [(squares > _SAFE_SQUARES) | (squares < 1 / _SAFE_SQUARES) for squares in sums[1:]]
            sums = code.branch(reduce(Value.__or__, unsafe).any(), rescaled, lambda: sums, likely=False, odds=9999)
        lengths = (sums[1] * sums[2]).apply("sqrt")
        return _key(lengths.equals(0).select(0, (sums[0] / lengths).at_least(-1).at_most(1)), self.metric)


class CandidateScorer(_Scorer):
    """Writes the key of each `Candidate` in a list, and up to a few more."""

    arguments = 5
    group = 4

    def emit(self, code: Code, *words: Value) -> None:
        candidates, count, keys = code.address(words[2]), words[3], code.address(words[4])
        points = arguments_of(words[1])

        def pair(index: Value) -> tuple[Value, Value]:
            place = candidates + index.at_most(count - 1) * CANDIDATE_BYTES
            return convert(memory.load(place + 8, I32), I64), memory.load(place, I64)

        with code.loop(0, count, self.group) as first:
            following = [pair(first + (self.group + at))[1] for at in range(self.group)]

            def fetch(k: Value) -> None:
                for point in following:
                    self.points.prefetch(points, point, k)

            memory.store(keys + first * 8, self.keys(words, [pair(first + at) for at in range(self.group)], fetch))


class RangeScorer(_Scorer):
    """Scores one query against a range of points. Lists those whose keys are under a limit, and returns how many."""

    arguments = 8

    @property
    def group(self) -> int:
        return 8 if vector_registers(self.features) >= 32 and self.points.order == Order.DEPTHS else 4

    def emit(self, code: Code, *words: Value) -> Value:
        query, begin, end, limit = words[2:6]
        candidates, keys, points = code.address(words[6]), code.address(words[7]), arguments_of(words[1])

        def one_group(first: Value, state: State) -> State:
            lines = [(first + at).at_most(end - 1) for at in range(self.group)]

            def fetch(k: Value) -> None:
                """The next group's rows, in order, at the pace at which this one's are read."""
                step = code.lanes(self._types[0]) * self.points.element.size
                for offset in range(0, self.group * step if self.points.order == Order.DEPTHS else 0, CACHE_LINE):
                    self.points.prefetch(points, first + self.group, k * self.group, offset + _LEAD)

            found = self.keys(words, [(query, line) for line in lines], fetch)

            def append(state: State) -> State:
                bits, count = state
                lane = bits.trailing_zeros()
                memory.store(candidates + count * CANDIDATE_BYTES, first + lane)
                memory.store(candidates + count * CANDIDATE_BYTES + 8, query)
                memory.store(keys + count * 8, found.lane(lane))
                return [bits & bits - 1, count + convert(first + lane < end, I64)]

            return code.fold_while(lambda state: state[0].differs(0), [(found < limit).as_bits(), *state], append)[1:]

        return code.fold(begin, end, self.group, [code.index(0)], one_group)[0]


@dataclass(frozen=True)
class Writer(Routine):
    """Turns a run of `Neighbour`s into scores and indices."""

    arguments = 4

    features: CpuFeatures
    metric: int
    element: Element

    @property
    def target(self) -> CpuFeatures:
        return self.features

    def emit(self, code: Code, *words: Value) -> None:
        neighbours, scores, indices = map(code.address, words[:3])
        with code.loop(0, words[3]) as at:
            key = memory.load(neighbours + at * NEIGHBOUR_BYTES, I64)
            ranked = key.equals(_NAN_KEY).select(math.nan, _flip_if_negative(key).view(F64))
            score = 0.0 - ranked if greater_is_nearer(self.metric) else ranked
            memory.store(scores + at * self.element.size, convert(score, self.element))
            memory.store(indices + at * 8, memory.load(neighbours + at * NEIGHBOUR_BYTES + 8, I64))
