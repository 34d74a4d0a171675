"""Lists the pairs whose lower bounds are within their queries' limits, and tightens the limits on the way."""

import math
from dataclasses import dataclass
from typing import Any

from ....hwinfo import CpuFeatures
from ...dtypes import F32, I32, I64, U64
from ...simd import memory, shuffles
from ...simd.code import Code, State
from ...simd.convert import convert
from ...simd.routine import Fields, Routine
from ...simd.value import Value
from ..records import CANDIDATE_BYTES, Scan
from .bounds import Bounds, Field, summary

_QUERY, _BOUND = 8, 12  # within a candidate


def _least(known: Value, other: Value) -> Value:
    """A NaN in `other` is ignored."""
    return (other < known).select(other, known)


@dataclass(frozen=True)
class Collector(Routine):
    """Appends a `Scan`'s candidates at an address, and returns the next. It tests `width` points at a time.

    If it `wants_one` neighbour, the limit is all that a query has to keep.
    """

    arguments = 2

    features: CpuFeatures
    bounds: Bounds
    width: int
    wants_one: bool

    @property
    def target(self) -> CpuFeatures:
        return self.features

    def emit(self, code: Code, *words: Value) -> Value:
        scan = Fields.at(Scan, words[0])

        def one_row(row: Value, state: State) -> State:
            query = _Query(self, scan, row)
            place = Field.LIMIT.place(code.address(scan.query_summaries), row)
            limit = code.branch(scan.is_first.differs(0), lambda: [query.start()], lambda: [memory.load(place, F32)])
            end, limit[0] = code.fold(0, scan.columns, self.width, state + limit, query.collect)
            memory.store(place, limit[0])
            return [end]

        return code.fold(scan.row_begin, scan.row_end, 1, [words[1]], one_row)[0]


class _Query:
    """One row of a scan."""

    def __init__(self, collector: Collector, scan: Any, row: Value) -> None:
        code = row.code
        self.collector, self.scan, self.row, self.code, self.lanes = collector, scan, row, code, code.lanes(F32)
        self.lowers = code.address(scan.bounds) + (row - scan.row_begin) * scan.bounds_pitch
        self.uppers = code.address(scan.uppers) + row * scan.uppers_pitch
        self.summary = {field: summary(code.address(scan.query_summaries), row)(field) for field in Field}
        self.infinities = code.constant(F32, math.inf, self.lanes)

    def _lower(self, column: Value, lanes: int = 0) -> Value:
        return memory.load(self.lowers + column * F32.size, F32, lanes)

    def _upper(self, column: Value, lanes: int = 0) -> Value:
        point = summary(self.code.address(self.scan.point_summaries), column, lanes)
        return self.collector.bounds.upper(self._lower(column, lanes), self.summary.__getitem__, point)

    def _clear(self) -> None:
        with self.code.loop(0, self.scan.k, self.lanes) as at:
            memory.store(self.uppers + at * F32.size, self.infinities)

    def _insert(self, upper: Value) -> Value:
        """Gives the k-th least upper bound. Each place takes the middle one of three, so nothing branches."""
        code, lanes = self.code, self.lanes
        upper = _least(code.constant(F32, math.inf), upper + self.summary[Field.MARGIN])
        if self.collector.wants_one:
            return upper

        def merge(at: Value, before: State) -> State:
            old = memory.load(self.uppers + at * F32.size, F32, lanes)
            moved = before[0].shuffle(range(lanes - 1, 2 * lanes - 1), old)
            memory.store(self.uppers + at * F32.size, old.at_most(moved.at_least(upper)))
            return [old]

        code.fold(0, self.scan.k, lanes, [-self.infinities], merge)
        return memory.load(self.uppers + (self.scan.k - 1) * F32.size, F32)

    def _minima(self, first: Value, groups: Value) -> Value:
        """The least upper bound in each of some groups. A point's group is its column modulo `groups`."""
        return self.code.fold(
            first,
            self.scan.columns,
            groups,
            [self.infinities],
            lambda column, least: [_least(least[0], self._upper(column, self.lanes))],
        )[0]

    def start(self) -> Value:
        """The first limit. The k-th least of many groups' minima is nearly the block's, and spares insertions."""
        code, lanes, infinity = self.code, self.lanes, self.code.constant(F32, math.inf)
        if self.collector.wants_one:
            return self._insert(shuffles.reduce(self._minima(code.index(0), code.index(lanes)), _least))
        groups = (2 * self.scan.k + (lanes - 1)) & -lanes

        def insert_minima(first: Value, limit: State) -> State:
            staged = code.stack(lanes * F32.size)
            memory.store(staged, self._minima(first, groups))
            return code.fold(0, lanes, 1, limit, lambda at, _: [self._insert(memory.load(staged + at * F32.size, F32))])

        def seeded() -> State:
            limit = code.fold(0, groups, lanes, [infinity], insert_minima)
            self._clear()  # the same points are about to be inserted again
            return limit

        self._clear()
        return code.branch(2 * groups <= self.scan.columns, seeded, lambda: [infinity])[0]

    def collect(self, first: Value, state: State) -> State:
        """`state` is the end of the list and the limit."""
        code, width, (end, limit) = self.code, self.collector.width, state
        masks = [~(self._lower(first + at, self.lanes) > limit) for at in range(0, width, self.lanes)]
        bits = shuffles.concatenate(masks).as_bits()

        def append(state: State) -> State:
            bits, end, limit = state
            column, place = first + bits.trailing_zeros(), code.address(end)
            memory.store(place, self.scan.first_point + column)
            memory.store(place + _QUERY, convert(self.row, I32))
            memory.store(place + _BOUND, self._lower(column))
            return [bits & bits - 1, end + CANDIDATE_BYTES, limit.at_most(self._insert(self._upper(column)))]

        def append_all() -> State:
            missing = 64 - (self.scan.columns - first).at_most(64)
            live = (bits.view(U64) << missing >> missing).view(I64)
            return code.fold_while(lambda state: state[0].differs(0), [live, end, limit], append)[1:]

        return code.branch(bits.differs(0), append_all, lambda: state, likely=False)


@dataclass(frozen=True)
class Pruner(Routine):
    """Drops the candidates between two addresses that the present limits rule out, and returns the new end."""

    arguments = 3

    features: CpuFeatures

    @property
    def target(self) -> CpuFeatures:
        return self.features

    def emit(self, code: Code, *words: Value) -> Value:
        def keep_or_drop(address: Value, end: State) -> State:
            place = code.address(address)
            query = convert(memory.load(place + _QUERY, I32), I64)
            is_out = memory.load(place + _BOUND, F32) > summary(code.address(words[2]), query)(Field.LIMIT)
            memory.store(code.address(end[0]), memory.load(place, I64, 2))
            return [end[0] + convert(~is_out, I64) * CANDIDATE_BYTES]

        return code.fold(words[0], words[1], CANDIDATE_BYTES, [words[0]], keep_or_drop)[0]
