"""Computes scores directly: in float64, or for bytes in exact integers.

A pair's sums run along the depth in one fixed order, so its score has the same bits however the pair was reached.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain

from ...hwinfo import CpuFeatures
from ..dtypes import F64, I16, I32, I64, U8, Element
from ..jit.primitives import power_of_two
from ..jit.records import CACHE_LINE
from ..matmul.packing.source import Order, Source
from ..registry import vector_registers
from ..simd import memory, shuffles
from ..simd.code import Code, State
from ..simd.convert import convert
from ..simd.routine import Fields, Routine
from ..simd.value import Value
from ..tiles.reduce import MAX, SUM, Reduction, across_lanes
from ..tiles.tile import clamped
from .metrics import BYTES, COSINE, HAMMING, SQEUCLIDEAN, greater_is_nearer
from .records import CANDIDATE_BYTES, NEIGHBOUR_BYTES, NO_KEY, Sweep
from .sources import arguments_of

_NAN_KEY = NO_KEY - 1
_SAFE_SQUARES = 2.0**400  # a product of two sums of squares within this factor of 1 keeps all its digits
LEAD = 6144  # a little more than the bytes that one core reads in main memory's latency

Line = tuple[int, Value]  # a side, which is 0 for the queries, and a row
Term = tuple[Line, Line]
_Add = Callable[[Value, Value, Value], Value]


def flip_if_negative(bits: Value) -> Value:
    """Between a float64's bits and an integer that sorts as it does."""
    return bits ^ (bits >> 63 & NO_KEY)


def _key(scores: Value, metric: int) -> Value:
    ranked = 0.0 - scores if greater_is_nearer(metric) else scores + 0.0  # neither gives -0
    return scores.differs(scores).select(_NAN_KEY, flip_if_negative(ranked.view(I64)))


@dataclass(frozen=True)
class Scorer(Routine):
    """Sums along pairs of rows. Its first two arguments are the `Rows` of the queries and of the points."""

    features: CpuFeatures
    metric: int
    queries: Source
    points: Source

    @property
    def types(self) -> tuple[Element, Element]:
        """Of the values once they are loaded, and of the sums."""
        if self.metric == HAMMING:
            return U8, I64
        return (I16, I32) if self.queries.element in BYTES and self.points.element in BYTES else (F64, F64)

    def add(self, total: Value, query: Value, point: Value) -> Value:
        if self.metric == HAMMING:
            return total + (query ^ point).view(I64).apply("ctpop")
        factors = (query - point,) * 2 if self.metric == SQEUCLIDEAN else (query, point)
        return total.code.isa.dot(total, *factors)

    def load(self, words: tuple[Value, ...], line: Line, k: Value, live: Value | None) -> Value:
        source, loaded = (self.queries, self.points)[line[0]], self.types[0]
        return convert(source.along(arguments_of(words[line[0]]), line[1], k, k.code.lanes(loaded), live), loaded)

    def tile_width(self, height: int) -> int:
        """The points that are scored together with so many queries."""
        has_room = vector_registers(self.features) >= 32 and height <= 2 and self.points.order == Order.DEPTHS
        return 8 if has_room else 4

    def totals(
        self,
        words: tuple[Value, ...],
        groups: list[list[Term]],
        fetch: Callable[[Value], None] = lambda k: None,
        *,
        add: _Add | None = None,
        how: Reduction = SUM,
        scales: dict[Line, Value] | None = None,
    ) -> State:
        """For each group, a vector with a lane for each term: `sums = add(sums, left, right)` along the depth.

        A line that several terms share is loaded once. `fetch(k)` comes before each step.
        """
        code, (loaded, total), terms = words[0].code, self.types, list(dict.fromkeys(chain(*groups)))
        lanes, depth = code.lanes(loaded), arguments_of(words[1]).depth
        whole = depth - depth % lanes

        def step(k: Value, sums: State, live: Value | None = None) -> State:
            @cache
            def load(line: Line) -> Value:
                values = self.load(words, line, k, live)
                return values * scales[line] if scales else values

            fetch(k)
            return [(add or self.add)(each, *map(load, term)) for each, term in zip(sums, terms, strict=True)]

        sums = code.fold(0, whole, lanes, [code.constant(total, 0, code.lanes(total))] * len(terms), step)
        sums = code.branch(whole < depth, lambda: step(whole, sums, depth - whole), lambda: sums)
        return [across_lanes([sums[terms.index(term)] for term in group], how) for group in groups]

    def keys(self, words: tuple[Value, ...], pairs: list[tuple[Value, Value]], fetch: Callable[[Value], None]) -> Value:
        """A lane for each (query, point)."""
        code, (lefts, rights) = words[0].code, ([(side, pair[side]) for pair in pairs] for side in (0, 1))
        products = list(zip(lefts, rights, strict=True))
        squares = [[(line, line) for line in lines] for lines in (lefts, rights)] * (self.metric == COSINE)
        sums = [convert(each, F64) for each in self.totals(words, [products, *squares], fetch)]
        if self.metric != COSINE:
            return _key(sums[0], self.metric)

        def rescaled() -> State:
            """Each row that is out of range is multiplied by a power of two that brings it near 1."""
            tops = self.totals(words, squares, add=lambda top, x, _: top.at_least(abs(x)), how=MAX)
            scales = dict[Line, Value]()
            for lines, top, mask in zip((lefts, rights), tops, unsafe, strict=True):
                inverses = mask.select(((2046 - (top.view(I64) >> 52).at_most(2045)) << 52).view(F64), 1)
                scales |= {line: inverses.lane(at) for at, line in enumerate(lines)}
            return self.totals(words, [products, *squares], scales=scales)

        if F64 in (self.queries.element.native_order, self.points.element.native_order):
            unsafe = [(each > _SAFE_SQUARES) | (each < 1 / _SAFE_SQUARES) for each in sums[1:]]
            sums = code.branch((unsafe[0] | unsafe[1]).any(), rescaled, lambda: sums, likely=False, odds=9999)
        lengths = (sums[1] * sums[2]).apply("sqrt")
        return _key(lengths.equals(0).select(0, (sums[0] / lengths).at_least(-1).at_most(1)), self.metric)


class CandidateScorer(Scorer):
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


@dataclass(frozen=True)
class RangeScorer(Scorer):
    """Scores up to `height` queries, from a `Sweep`'s row on, against its points.

    Lists the pairs that beat the worst in their queries' heaps, and returns how many. A later point loses a tie.
    """

    arguments = 3

    height: int

    @property
    def width(self) -> int:
        return self.tile_width(self.height)

    def _tile_keys(self, words: tuple[Value, ...], rows: State, first: Value, count: Value | None) -> Value:
        """Row by row, for the points from `first` on, of which only `count` exist if that is given."""
        code, points = first.code, arguments_of(words[1])

        def fetch(k: Value) -> None:
            """The following points, in order, at the pace at which this tile's are read."""
            step = code.lanes(self.types[0]) * self.points.element.size
            for offset in range(0, self.width * step if self.points.order == Order.DEPTHS else 0, CACHE_LINE):
                self.points.prefetch(points, first + self.width, k * self.width, offset + LEAD)

        lines = [first + clamped(at, None if count is None else count - 1) for at in range(self.width)]
        return self.keys(words, [(row, line) for row in rows for line in lines], fetch)

    def emit(self, code: Code, *words: Value) -> Value:
        sweep = Fields.at(Sweep, words[2])
        rows = [sweep.row + clamped(at, sweep.rows - 1) for at in range(self.height)]
        worst = [memory.load(code.address(sweep.heaps) + row * sweep.k * NEIGHBOUR_BYTES, I64) for row in rows]
        worst += worst[-1:] * (power_of_two(self.height) - self.height)
        limits = shuffles.concatenate(
            [(sweep.rows > at).select(key, ~NO_KEY).splat(self.width) for at, key in enumerate(worst)]
        )

        def one_tile(first: Value, state: State, count: Value | None = None) -> State:
            found = self._tile_keys(words, rows, first, count)

            def append(state: State) -> State:
                bits, listed = state
                lane, place = bits.trailing_zeros(), code.address(sweep.candidates) + listed * CANDIDATE_BYTES
                point = first + lane % self.width
                memory.store(place, point)
                memory.store(place + 8, sweep.row + lane // self.width)
                memory.store(code.address(sweep.keys) + listed * 8, found.lane(lane))
                return [bits & bits - 1, listed + convert(point < sweep.end, I64)]

            return code.fold_while(lambda state: state[0].differs(0), [(found < limits).as_bits(), *state], append)[1:]

        whole = sweep.end - (sweep.end - sweep.begin) % self.width
        state = code.fold(sweep.begin, whole, self.width, [code.index(0)], one_tile)
        return code.branch(whole < sweep.end, lambda: one_tile(whole, state, sweep.end - whole), lambda: state)[0]


@dataclass(frozen=True)
class ShortCodeScorer(RangeScorer):
    """For contiguous rows of bits that are `length` 64-bit words long, so that one vector holds several."""

    length: int

    @property
    def width(self) -> int:
        return 8

    def _tile_keys(self, words: tuple[Value, ...], rows: State, first: Value, count: Value | None) -> Value:
        queries, points, size = arguments_of(words[0]), arguments_of(words[1]), self.length * self.width
        live = None if count is None else count * points.depth
        codes = self.points.along(points, first, first.like(0), 8 * size, live).view(I64)
        for offset in range(0, 8 * size, CACHE_LINE):
            self.points.prefetch(points, first, first.like(0), offset + LEAD)

        def distances(row: Value) -> Value:
            query = self.queries.along(queries, row, first.like(0), 8 * self.length, None).view(I64)
            counts = (codes ^ query.shuffle([at % self.length for at in range(size)])).apply("ctpop")
            return reduce(Value.__add__, (counts.shuffle(range(at, size, self.length)) for at in range(self.length)))

        totals = shuffles.concatenate(list(map(distances, rows)))
        # A float that is not negative is its own key.
        return convert(shuffles.resized(totals, power_of_two(totals.lanes)), F64).view(I64)


@dataclass(frozen=True)
class Writer(Routine):
    """Turns a run of `Neighbour`s into scores and indices."""

    arguments = 4

    features: CpuFeatures
    metric: int
    element: Element

    def emit(self, code: Code, *words: Value) -> None:
        neighbours, scores, indices = map(code.address, words[:3])
        with code.loop(0, words[3]) as at:
            key = memory.load(neighbours + at * NEIGHBOUR_BYTES, I64)
            ranked = key.equals(_NAN_KEY).select(math.nan, flip_if_negative(key).view(F64))
            score = 0.0 - ranked if greater_is_nearer(self.metric) else ranked
            memory.store(scores + at * self.element.size, convert(score, self.element))
            memory.store(indices + at * 8, memory.load(neighbours + at * NEIGHBOUR_BYTES + 8, I64))
