"""For few queries: scores every pair in float32 or in bytes, where the points lie, and lists those that may be kept.

A pair is left out only if a lower bound on its score is worse than the worst in its query's heap. Distances are summed
from differences, so their error is relative; the other metrics take the filter's `Bounds`.
"""

import math
from dataclasses import dataclass
from typing import Any

from ..dtypes import F32, F64, I8, I32, I64, U8, Element
from ..jit.primitives import power_of_two
from ..jit.records import CACHE_LINE
from ..simd import memory
from ..simd.code import Code, State
from ..simd.convert import convert
from ..simd.routine import Fields
from ..simd.value import Value
from ..tiles.signs import flip_sign, sign_shift
from ..tiles.tile import clamped
from .filtering.bounds import FLOOR, Bounds, Field, Summary, rounding, summary
from .filtering.candidates import put_candidate
from .memory import MAX_HEIGHT, MAX_SCREENED
from .metrics import COSINE, DOT, SQEUCLIDEAN
from .records import CANDIDATE_BYTES, NEIGHBOUR_BYTES, Sweep
from .scoring import LEAD, Line, Scorer, Term, flip_if_negative
from .sources import arguments_of

_Summaries = dict[Field, Value]
_FLIPPED, _ONES = 2, 4  # in a `ByteScreen`, a flag on a line's side, and a side of its own


class _Screen(Scorer):
    """Lists `Candidate`s among all of a `Sweep`'s rows and its points, and returns how many."""

    arguments = 3

    @property
    def types(self) -> tuple[Element, Element]:
        return F32, F32

    def _summarised(self, squares: Value, depth: Value) -> _Summaries:
        return Bounds(self.metric, False).summarise(squares, depth, squares.like(1), squares.like(0))

    def _query_summary(self, words: tuple[Value, ...], query: Line) -> _Summaries:
        if self.metric == SQEUCLIDEAN:
            return {}
        return self._summarised(self.totals(words, [[(query, query)]])[0].lane(0), arguments_of(words[1]).depth)

    def _summarise_queries(self, words: tuple[Value, ...], sweep: Any) -> None:
        """Rows past the last, which fill a tile, get a limit that rules out every point."""
        code, depth = sweep.rows.code, arguments_of(words[1]).depth
        with code.loop(0, sweep.rows + (MAX_HEIGHT - 1)) as place:
            row = place.at_most(sweep.rows - 1)
            key = memory.load(code.address(sweep.heaps) + row * sweep.k * NEIGHBOUR_BYTES, I64)
            worst = flip_if_negative(key).view(F64)  # NaN while the heap has room
            fields = self._query_summary(words, (0, row))
            if self.metric == SQEUCLIDEAN:
                worst = worst * convert(rounding(depth) + 1, F64) + FLOOR
            elif Field.MARGIN in fields:
                worst += convert(fields[Field.MARGIN], F64)
            fields[Field.LIMIT] = (place < sweep.rows).select(convert(worst, F32), -math.inf)
            for field, value in fields.items():
                memory.store(field.place(code.address(sweep.summaries), place), value)

    def _lower(self, totals: Value, query: Summary, point: _Summaries) -> Value:
        return Bounds(self.metric, False).lower(totals, query, point.__getitem__) if point else totals

    def _hits(self, totals: Value, query: Summary, point: _Summaries) -> Value:
        return (~(self._lower(totals, query, point) > query(Field.LIMIT))).as_bits()

    def _listed(self, sweep: Any, hits: Value, row: Value, first: Value, width: int, count: Value) -> Value:
        """The new count. `hits` has `width` bits for each query from `row` on."""
        code = hits.code

        def append(state: State) -> State:
            bits, listed = state
            lane, place = bits.trailing_zeros(), code.address(sweep.candidates) + listed * CANDIDATE_BYTES
            point, query = first + lane % width, row + lane // width
            put_candidate(place, point, query, code.constant(F32, 0))
            return [bits & bits - 1, listed + convert((point < sweep.end) & (query < sweep.rows), I64)]

        def append_all() -> State:
            return code.fold_while(lambda state: state[0].differs(0), [hits, count], append)[1:]

        return code.branch(hits.differs(0), append_all, lambda: [count], likely=False, odds=9999)[0]


@dataclass(frozen=True)
class LongRowScreen(_Screen):
    """Vectors run along the depth, in tiles of `height` queries. If it `is_tall`, there is more than one such tile."""

    height: int
    is_tall: bool

    def _product(self, query: Line, point: Line) -> Term:
        return query, point

    def _own_terms(self, points: list[Line]) -> list[list[Term]]:
        """The sums that the points' summaries need."""
        return [] if self.metric == SQEUCLIDEAN else [[(point, point) for point in points]]

    def _point_summaries(self, sums: State, depth: Value) -> _Summaries:
        return self._summarised(sums[0], depth) if sums else {}

    def emit(self, code: Code, *words: Value) -> Value:
        sweep, points, width = Fields.at(Sweep, words[2]), arguments_of(words[1]), self.tile_width(self.height)
        lanes, step = power_of_two(self.height) * width, code.lanes(self.types[0]) * self.points.element.size
        self._summarise_queries(words, sweep)
        # Each tile of queries prefetches its share of the following points. The pace has 8 bits of fraction.
        pace = code.index(width << 8) // ((sweep.rows + (self.height - 1)) // self.height if self.is_tall else 1)

        def one_tile(first: Value, state: State) -> State:
            lines = [(1, first + clamped(at, sweep.end - first - 1)) for at in range(width)]

            def totals(row: Value, more: list[list[Term]]) -> State:
                def fetch(k: Value) -> None:
                    passed = (row // self.height * points.depth + k) * pace >> 8
                    for offset in range(0, width * step >> self.is_tall, CACHE_LINE):
                        self.points.prefetch(points, first + width, passed, offset + LEAD)

                rows = [(0, row + clamped(at, sweep.rows - row - 1)) for at in range(self.height)]
                return self.totals(
                    words, [[self._product(query, line) for query in rows for line in lines], *more], fetch
                )

            def listed(row: Value, sums: Value, count: Value) -> State:
                known = summary(code.address(sweep.summaries), row, lanes // width)
                hits = self._hits(sums, lambda field: known(field).shuffle([at // width for at in range(lanes)]), point)
                return [self._listed(sweep, hits & (1 << self.height * width) - 1, row, first, width, count)]

            sums, *own = totals(code.index(0), self._own_terms(lines))
            fields = self._point_summaries(own, points.depth)
            point = {field: each.shuffle([at % width for at in range(lanes)]) for field, each in fields.items()}
            state = listed(code.index(0), sums, *state)
            if not self.is_tall:
                return state
            return code.fold(
                self.height, sweep.rows, self.height, state, lambda row, state: listed(row, *totals(row, []), *state)
            )

        return code.fold(sweep.begin, sweep.end, width, [code.index(0)], one_tile)[0]


class ByteScreen(LongRowScreen):
    """For one 8-bit type, with an instruction that multiplies signed by unsigned bytes: the points' signs are flipped.

    The sums are exact. A row's OFFSET is the integer that completes them.
    """

    @property
    def types(self) -> tuple[Element, Element]:
        return self.points.element, I32

    @property
    def _flipped(self) -> Element:
        return U8 if self.points.element == I8 else I8

    def tile_width(self, height: int) -> int:
        return 4

    def add(self, total: Value, query: Value, point: Value) -> Value:
        return total.code.isa.dot(total, query, point)

    def load(self, words: tuple[Value, ...], line: Line, k: Value, live: Value | None) -> Value:
        side, row = line
        if side == _ONES:
            return k.code.constant(self._flipped, 1, k.code.vector_bytes)
        values = super().load(words, (side & ~_FLIPPED, row), k, live)
        return flip_sign(values).view(self._flipped) if side & _FLIPPED else values

    def _product(self, query: Line, point: Line) -> Term:
        return query, (point[0] | _FLIPPED, point[1])

    def _sums_and_squares(self, lines: list[Line]) -> list[list[Term]]:
        return [[(line, (_ONES, line[1])) for line in lines], [self._product(line, line) for line in lines]]

    def _own_terms(self, points: list[Line]) -> list[list[Term]]:
        return [] if self.metric == DOT else self._sums_and_squares(points)

    def _described(self, sums: State, depth: Value) -> tuple[Value, Value, _Summaries]:
        """What a flip adds to products with these rows, their squares, and what cosines need of them."""
        excess = sums[0] * sign_shift(self.points.element, self._flipped)
        squares = sums[1] - excess
        return excess, squares, self._summarised(convert(squares, F32), depth) if self.metric == COSINE else {}

    def _query_summary(self, words: tuple[Value, ...], query: Line) -> _Summaries:
        sums = [each.lane(0) for each in self.totals(words, self._sums_and_squares([query]))]
        excess, squares, fields = self._described(sums, arguments_of(words[1]).depth)
        return fields | {Field.OFFSET: (squares + excess * 2 if self.metric == SQEUCLIDEAN else excess).view(F32)}

    def _point_summaries(self, sums: State, depth: Value) -> _Summaries:
        if not sums:
            return {}
        _, squares, fields = self._described(sums, depth)
        return fields or {Field.OFFSET: squares}

    def _lower(self, totals: Value, query: Summary, point: _Summaries) -> Value:
        offset = query(Field.OFFSET).view(I32)
        if self.metric == SQEUCLIDEAN:
            return convert(point[Field.OFFSET] + offset - totals * 2, F32)
        products = convert(totals - offset, F32)
        return super()._lower(products, query, point) if point else -products


@dataclass(frozen=True)
class ShortRowScreen(_Screen):
    """For contiguous points of a `depth` that fits one vector. They are transposed, so that each has a lane."""

    depth: int

    def _coordinates(self, word: Value, first: Value, count: Value | None) -> list[Value]:
        """Of a vector's worth of points from `first` on, of which only `count` exist if that is given."""
        points, lanes, depth = arguments_of(word), first.code.lanes(F32), self.depth
        each, vectors, places = lanes // power_of_two(depth), [], []
        for line in range(0, lanes, each):
            start = min(line * depth, lanes * depth - lanes)  # the last loads end with the last point
            live = None if count is None else count * depth - start
            vectors.append(convert(self.points.along(points, first, first.like(start), lanes, live), F32))
            places.append([[(line + at) * depth + k - start for at in range(each)] for k in range(depth)])
        for offset in range(0, lanes * depth * self.points.element.size, CACHE_LINE):
            self.points.prefetch(points, first, first.like(0), offset + LEAD)
        return _sorted_lanes(vectors, places)

    def emit(self, code: Code, *words: Value) -> Value:
        sweep, queries, lanes = Fields.at(Sweep, words[2]), arguments_of(words[0]), code.lanes(F32)
        staged, zeros = code.stack(MAX_SCREENED * code.vector_bytes), code.constant(F32, -0.0, lanes)
        self._summarise_queries(words, sweep)
        with code.loop(0, sweep.rows) as row:
            values = self.queries.along(queries, row, code.index(0), lanes, code.index(self.depth))
            memory.store(staged + row * code.vector_bytes, convert(values, F32))

        def one_tile(first: Value, state: State, count: Value | None = None) -> State:
            coordinates, point = self._coordinates(words[1], first, count), _Summaries()

            def total(others: list[Value]) -> Value:
                sums = zeros
                for other, coordinate in zip(others, coordinates, strict=True):
                    sums = self.add(sums, coordinate, other)
                return sums

            def one_query(row: Value, state: State) -> State:
                places = (staged + row * code.vector_bytes + k * F32.size for k in range(self.depth))
                sums = total([memory.load(place, F32).splat(lanes) for place in places])
                hits = self._hits(sums, summary(code.address(sweep.summaries), row), point)
                return [self._listed(sweep, hits, row, first, lanes, *state)]

            if self.metric != SQEUCLIDEAN:
                point = self._summarised(total(coordinates), code.index(self.depth))
            return code.fold(0, sweep.rows, 1, state, one_query)

        whole = sweep.end - (sweep.end - sweep.begin) % lanes
        state = code.fold(sweep.begin, whole, lanes, [code.index(0)], one_tile)
        return code.branch(whole < sweep.end, lambda: one_tile(whole, state, sweep.end - whole), lambda: state)[0]


def _sorted_lanes(vectors: list[Value], places: list[list[list[int]]]) -> list[Value]:
    """A vector for each coordinate. `places[i][k]` are the lanes of `vectors[i]` that hold coordinate `k`.

    Each round joins neighbouring vectors, and keeps half of their coordinates.
    """
    lanes, half, found = vectors[0].lanes, len(vectors) // 2, []
    if not half:
        return vectors
    for start in range(0, len(places[0]), half):
        kept, joined = range(start, min(start + half, len(places[0]))), []
        for at in range(0, len(vectors), 2):
            order = [lanes * side + lane for k in kept for side in (0, 1) for lane in places[at + side][k]]
            joined.append(vectors[at].shuffle(order + order[:1] * (lanes - len(order)), vectors[at + 1]))
        each = lanes // half
        found += _sorted_lanes(joined, [[list(range(k * each, (k + 1) * each)) for k in range(len(kept))]] * half)
    return found
