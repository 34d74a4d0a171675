"""Vectors that lie along the rows, which are at least one vector long.

A row's last vector ends with the row and overlaps the one before, so short rows need no masked loads or stores.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ...dtypes import I32
from ...jit.records import CACHE_LINE
from ...simd import memory
from ...simd.code import Code, Index, State
from ...simd.convert import convert
from ...simd.shuffles import concatenate, reduce_each
from ...simd.value import Value
from .rows import Pass
from .strip import Access, Stream, Streams, Strip, chunks


class Along(Strip):
    """`height` rows at once, which share the latency of their reductions, or `vectors` vectors of one row."""

    def __init__(
        self, code: Code, patch: Any, streams: Streams, row: Value, is_whole: bool, height: int, vectors: int
    ) -> None:
        super().__init__(code, patch, streams, is_whole)
        self.height, self.vectors = height, vectors
        self.x_rows = [code.address(patch.x + (row + at) * patch.x_stride) for at in range(height)]
        self.out_start = patch.out + row * patch.out_stride
        self.out_rows = [code.address(self.out_start + patch.out_stride * at) for at in range(height)]
        self.last = patch.columns - self.lanes
        self.whole = (patch.columns - 1) & -self.lanes  # the columns of the vectors before the last
        # A long row is kept in `out` if it can be, which leaves more room in the cache.
        plain = Stream(self.element, Access.ADJACENT)
        self.keeps_in_out = vectors > 1 and streams.x == streams.out == plain
        self.keeps |= self.keeps_in_out

    def _place(self, stream: Stream, start: Value, step: Value, column: Index) -> Value:
        return start + self._spacing(stream, step) * column

    def _vector(self, stream: Stream, start: Value, step: Value, column: Index, count: Value | None) -> Value:
        return self._read(stream, self._place(stream, start, step, column), step, count)

    def _slot(self, row: int, column: Index) -> Value:
        """Where a vector is kept. Those of short rows do not overlap, so that loads are forwarded from the stores."""
        start = self.out_rows[0] if self.keeps_in_out else self.code.address(self.patch.scratch)
        column = self.whole if column is self.last and self.vectors == 1 else self.code.index(column)
        return start + (column * self.height + row * self.lanes) * self.element.size

    def _x(self, row: int, column: Index, count: Value | None = None) -> Value:
        if self.is_kept:
            return memory.load(self._slot(row, column), self.element, self.lanes, count)
        return self._vector(self.streams.x, self.x_rows[row], self.patch.x_step, column, count)

    def _spread(self, statistics: Sequence[Value]) -> list[State]:
        return [[each.shuffle([row] * self.lanes) for each in statistics] for row in range(self.height)]

    def first(self) -> Value:
        firsts = [memory.load(row, self.streams.x.element).as_vector() for row in self.x_rows]
        return convert(concatenate(firsts), self.element)

    def _prefetch_rows(self, column: Value, is_writing: bool) -> None:
        """In the order of memory, as if the strip's rows were one.

        Every step must do it. The CPU's own prefetcher sees no stream any more, so a line left out is a full miss.
        """
        offset = column * (self.height * self.streams.x.element.size)
        self._prefetch(self.x_rows[0] + offset, self.out_rows[0] + offset, self.height, is_writing)

    def reduce(self, reduction: Pass) -> State:
        code, lanes, count = self.code, self.lanes, reduction.count
        statistics = self._spread(reduction.statistics)
        stages = self.is_whole and not self.is_kept and self.streams.x.access == Access.STRIDED
        self.passes += 1

        def load(column: Value) -> State:
            return [self._x(row, column) for row in range(self.height)]

        def step(column: Value, totals: State, loaded: State | None = None) -> State:
            self._prefetch_rows(column, is_writing=False)
            updated = []
            for row, (x, before) in enumerate(zip(loaded or load(column), chunks(totals, count), strict=True)):
                terms = reduction.terms(x, *statistics[row])
                if reduction.keeps or stages:
                    memory.store(self._slot(row, column), reduction.kept(x, terms))
                updated += reduction.step(before, terms)
            return updated

        def steps(column: Value, totals: State) -> State:
            groups = enumerate(chunks(totals, count * self.height))
            return [total for at, group in groups for total in step(column + at * lanes, group)]

        neutral = self._neutral(reduction, self.height * self.vectors)
        if self.vectors == 1:
            last, totals = None, code.fold(0, self.whole, lanes, neutral, steps)
        else:
            last = load(self.last) if reduction.keeps else None  # in place, the loop overwrites a part of it
            unrolled = self.whole & -(self.vectors * lanes)
            totals = self._fold_in_blocks(reduction, unrolled, self.vectors * lanes, neutral, steps)
            totals = code.fold(unrolled, self.whole, lanes, reduce(reduction.merge, chunks(totals, count)), step)
        updated = step(self.last, totals, last)
        if reduction.is_sum:  # of the last vector, only the lanes that the one before did not have
            is_new = code.vector(I32, range(lanes)) >= convert(self.whole - self.last, I32)
            updated = list(map(is_new.select, updated, totals))
        self.is_kept |= reduction.keeps or stages
        return [reduce_each(updated[at::count], reduction.combine) for at in range(count)]

    def write(self, result: Callable[..., Value], *statistics: Value) -> None:
        code, patch, out, spread = self.code, self.patch, self.streams.out, self._spread(statistics)

        def results(columns: State, count: Value | None = None) -> State:
            """Of each row, for each of the columns."""
            self._prefetch_rows(columns[0], is_writing=True)
            values = []
            for column in columns:
                plain = [result(self._x(row, column, count), *spread[row]) for row in range(self.height)]
                values += self._affine(plain, partial(self._vector, column=column, count=count))
            return values

        def store(columns: State, values: State, count: Value | None = None) -> None:
            places = [self._place(out, start, patch.out_step, column) for column in columns for start in self.out_rows]
            self._store(places, values, patch.out_step, count)

        def whole_vectors(begin: Index, end: Value, many: int = 1) -> None:
            with code.loop(begin, end, many * self.lanes) as column:
                columns = [column + at * self.lanes for at in range(many)]
                store(columns, results(columns))

        def short_vector(column: Value, count: Value) -> None:
            with code.when(count > 0):
                store([column], results([column], count), count)

        if self.vectors == 1:
            last = results([self.last])  # first, since in place the loop overwrites a part of its x
            whole_vectors(0, self.whole)
            store([self.last], last)
            return
        # A short first vector aligns the stores, which then each touch one cache line.
        head = (-self.out_start & self.lanes * out.element.size - 1) // out.element.size
        tail = patch.columns - (patch.columns - head) % self.lanes
        short_vector(code.index(0), head)
        per_line = min(CACHE_LINE // (self.lanes * out.element.size), self.vectors)
        if per_line > 1:
            middle = tail - (tail - head) % (per_line * self.lanes)
            whole_vectors(head, middle, per_line)
            head = middle
        whole_vectors(head, tail)
        short_vector(tail, patch.columns - tail)
