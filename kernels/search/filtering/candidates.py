"""Lists the pairs whose lower bounds are within their queries' limits, and tightens the limits on the way."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ....hwinfo import CpuFeatures
from ...dtypes import F32, I32, I64
from ...simd import memory, shuffles
from ...simd.code import Code, State
from ...simd.convert import convert
from ...simd.routine import Fields, Routine
from ...simd.value import Value
from ..records import CANDIDATE_BYTES, MAX_COLUMNS, Scan
from .bounds import Bounds, Field, first_bits, hit_word, summary

_QUERY, _BOUND = 8, 12  # within a candidate


def put_candidate(place: Value, point: Value, query: Value, lower: Value) -> None:
    memory.store(place, point)
    memory.store(place + _QUERY, convert(query, I32))
    memory.store(place + _BOUND, lower)


@dataclass(frozen=True)
class Collector(Routine):
    """Appends a `Scan`'s hits to the candidates at an address, and returns the next. A tile is `width` points wide.

    If it `wants_one` neighbour, the limit is all that a query has to keep.
    """

    arguments = 2

    features: CpuFeatures
    bounds: Bounds
    width: int
    wants_one: bool

    def emit(self, code: Code, *words: Value) -> Value:
        scan = Fields.at(Scan, words[0])
        with code.loop(scan.row_begin, scan.is_first.differs(0).select(scan.row_end, 0)) as row:
            _Query(self, scan, row).start()
        hits, count, lanes = code.address(scan.hits), (scan.row_end - scan.row_begin) * scan.tiles, code.lanes(I64)
        inverse_tiles = code.index(1 << 32) // scan.tiles + 1

        def collect(first: Value, end: State) -> State:
            """One loop takes the hits of 64 words, since each loop's end is a mispredicted branch."""

            def append(state: State) -> State:
                pending, place = state[0], code.address(state[1])
                word = first + pending.trailing_zeros()
                bits, row = memory.load(hits + word * I64.size, I64), word * inverse_tiles >> 32
                memory.store(hits + word * I64.size, bits & bits - 1)
                column = (word - row * scan.tiles) * self.width + bits.trailing_zeros()
                query = _Query(self, scan, scan.row_begin + row)
                put_candidate(place, scan.first_point + column, query.row, query.lower(column))
                query.tighten(column)
                return [pending & pending - convert((bits & bits - 1).equals(0), I64), state[1] + CANDIDATE_BYTES]

            masks = [memory.load(hits + (first + at) * I64.size, I64, lanes).differs(0) for at in range(0, 64, lanes)]
            pending = shuffles.concatenate(masks).as_bits() & first_bits(count - first)
            return code.fold_while(lambda state: state[0].differs(0), [pending, *end], append)[1:]

        return code.fold(0, count, 64, [words[1]], collect)[0]


class _Query:
    """One row of a scan."""

    def __init__(self, collector: Collector, scan: Any, row: Value) -> None:
        code = row.code
        self.collector, self.scan, self.row, self.code, self.lanes = collector, scan, row, code, code.lanes(F32)
        self.lowers = code.address(scan.bounds) + (row - scan.row_begin) * scan.bounds_pitch
        self.uppers = code.address(scan.uppers) + row * scan.uppers_pitch
        self.limit = Field.LIMIT.place(code.address(scan.query_summaries), row)
        self.summary = {field: summary(code.address(scan.query_summaries), row)(field) for field in Field}
        self.infinities = code.constant(F32, math.inf, self.lanes)

    def lower(self, column: Value, lanes: int = 0) -> Value:
        return memory.load(self.lowers + column * F32.size, F32, lanes)

    def _upper(self, column: Value, lanes: int = 0) -> Value:
        point = summary(self.code.address(self.scan.point_summaries), column, lanes)
        return self.collector.bounds.upper(self.lower(column, lanes), self.summary.__getitem__, point)

    def _with_margin(self, upper: Value) -> Value:
        """Infinity for NaN."""
        return upper.like(math.inf).at_most(upper + self.summary[Field.MARGIN])

    def tighten(self, column: Value) -> None:
        """Insert a point's upper bound. Each place takes the middle one of three values, so nothing branches."""
        lanes, upper = self.lanes, self._with_margin(self._upper(column))

        def merge(at: Value, before: State) -> State:
            old = memory.load(self.uppers + at * F32.size, F32, lanes)
            moved = before[0].shuffle(range(lanes - 1, 2 * lanes - 1), old)
            memory.store(self.uppers + at * F32.size, old.at_most(moved.at_least(upper)))
            return [old]

        if not self.collector.wants_one:
            self.code.fold(0, self.scan.k, lanes, [-self.infinities], merge)
            upper = memory.load(self.uppers + (self.scan.k - 1) * F32.size, F32)
        memory.store(self.limit, self.summary[Field.LIMIT].at_most(upper))

    def _minima(self, first: Value, groups: Value) -> Value:
        """The least upper bound in each of some groups. A point's group is its column modulo `groups`."""

        def step(column: Value, known: State) -> State:
            return [known[0].at_most(self._upper(column, self.lanes))]

        return self.code.fold(first, self.scan.columns, groups, [self.infinities], step)[0]

    def _first_limits(self) -> Value:
        """A vector whose least lane is the k-th least of many groups' minima: nearly the block's k-th least."""
        code, lanes, k = self.code, self.lanes, self.scan.k
        if self.collector.wants_one:
            return self._minima(code.index(0), code.index(lanes))
        minima = code.stack(MAX_COLUMNS * F32.size)
        groups = (k < self.scan.columns).select(((2 * k).at_most(self.scan.columns) + (lanes - 1)) & -lanes, 0)
        with code.loop(0, groups, lanes) as first:
            memory.store(minima + first * F32.size, self._minima(first, groups))

        def rank(first: Value, limits: State) -> State:
            values = memory.load(minima + first * F32.size, F32, lanes)

            def count(other: Value, counts: State) -> State:
                others = (memory.load(minima + (other + at) * F32.size, F32) for at in range(len(counts)))
                return [total + convert(values >= x, I32) for total, x in zip(counts, others, strict=True)]

            counts = reduce(Value.__add__, code.fold(0, groups, 4, [code.constant(I32, 0, lanes)] * 4, count))
            return [limits[0].at_most((counts >= convert(k, I32)).select(values, math.inf))]

        return code.fold(0, groups, lanes, [self.infinities], rank)[0]

    def start(self) -> None:
        """The product had no limit to test the first block against. Find one, and list the hits anew."""
        code, scan, width = self.code, self.scan, self.collector.width
        with code.loop(0, 0 if self.collector.wants_one else scan.k, self.lanes) as at:
            memory.store(self.uppers + at * F32.size, self.infinities)
        limit = self._with_margin(shuffles.reduce(self._first_limits(), Value.at_most))
        memory.store(self.limit, limit)
        hits = code.address(scan.hits) + (self.row - scan.row_begin) * scan.tiles * I64.size
        with code.loop(0, scan.tiles) as tile:
            lowers = [self.lower(tile * width + at, self.lanes) for at in range(0, width, self.lanes)]
            memory.store(hits + tile * I64.size, hit_word(lowers, limit, scan.columns - tile * width))


@dataclass(frozen=True)
class Pruner(Routine):
    """Drops the candidates between two addresses that the present limits rule out, and returns the new end."""

    arguments = 3

    features: CpuFeatures

    def emit(self, code: Code, *words: Value) -> Value:
        def keep_or_drop(address: Value, end: State) -> State:
            place = code.address(address)
            query = convert(memory.load(place + _QUERY, I32), I64)
            is_out = memory.load(place + _BOUND, F32) > summary(code.address(words[2]), query)(Field.LIMIT)
            memory.store(code.address(end[0]), memory.load(place, I64, 2))
            return [end[0] + convert(~is_out, I64) * CANDIDATE_BYTES]

        return code.fold(words[0], words[1], CANDIDATE_BYTES, [words[0]], keep_or_drop)[0]
