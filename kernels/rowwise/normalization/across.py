"""Vectors that lie across the rows, one row to a lane: for short rows, and where the rows are not the innermost axis.

No lanes are combined, so every vector is full however short the rows are.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...jit.records import CACHE_LINE
from ...simd import memory
from ...simd.code import Code, Index, State
from ...simd.convert import convert
from ...simd.shuffles import concatenate, transpose
from ...simd.value import Value
from .rows import Pass
from .strip import Access, Stream, Streams, Strip, chunks


class Across(Strip):
    """`vectors` vectors of rows, or one vector that `is_edge` and may have fewer rows than lanes.

    The first pass copies x to the scratch, where large strides cannot make it collide with itself in the cache.
    Transposed operands pass through there too, `block` columns at a time. A `block` of at most one vector holds the
    whole row; a longer one is taken a vector at a time, and the last overlaps the one before.
    """

    def __init__(
        self,
        code: Code,
        patch: Any,
        streams: Streams,
        row: Value,
        is_whole: bool,
        vectors: int,
        block: int,
        is_edge: bool,
    ) -> None:
        super().__init__(code, patch, streams, is_whole)
        self.vectors, self.block, self.is_one_block = vectors, min(block, self.lanes), block <= self.lanes
        self.count = patch.rows - row if is_edge else None
        self.x = code.address(patch.x + row * patch.x_stride)
        self.out = code.address(patch.out + row * patch.out_stride)
        if streams.x.access == Access.TRANSPOSED:
            self._transpose_in()

    def _slot(self, vector: Index, column: Index) -> Value:
        index = self.code.index(column) * self.vectors + vector
        return self.code.address(self.patch.scratch) + index * self.code.vector_bytes

    def _place(self, stream: Stream, start: Value, step: Value, stride: Value, vector: int, column: Index) -> Value:
        return start + step * column + self._spacing(stream, stride) * (vector * self.lanes)

    def _x(self, vector: int, column: Index) -> Value:
        if self.is_kept:
            return memory.load(self._slot(vector, column), self.element, self.lanes)
        x, patch = self.streams.x, self.patch
        place = self._place(x, self.x, patch.x_step, patch.x_stride, vector, column)
        return self._read(x, place, patch.x_stride, self.count)

    @contextmanager
    def _blocks(
        self, start: Value, stride: Value, size: int, ahead: Value
    ) -> Iterator[tuple[State, State, Value | None]]:
        """Loop over the blocks of a transposed operand: where its rows and its columns are, and how many columns."""
        code, columns = self.code, self.patch.columns
        with code.loop(0, self.vectors) as vector, code.loop(0, 1 if self.is_one_block else columns, self.block) as at:
            column = code.index(0) if self.is_one_block else at.at_most(columns - self.block)
            first = start + stride * (vector * self.lanes) + column * size
            rows = [code.index(row) for row in range(self.lanes)]
            if self.count is not None:  # the last row stands in for those that are missing
                rows = [row.at_most(self.count - 1) for row in rows]
            for row in rows[:: CACHE_LINE // (self.block * size)]:
                memory.prefetch(first + stride * row + ahead)
            slots = [self._slot(vector, column + index) for index in range(self.block)]
            yield [first + stride * row for row in rows], slots, columns if self.is_one_block else None

    def _transpose_in(self) -> None:
        element, block = self.streams.x.element, self.block
        with self._blocks(self.x, self.patch.x_stride, element.size, self.patch.x_ahead) as (rows, slots, count):
            loaded = [memory.load(row, element, block, count) for row in rows]
            joined = [convert(concatenate(loaded[at::block]), self.element) for at in range(block)]
            for slot, column in zip(slots, transpose(joined), strict=True):
                memory.store(slot, column)
        self.is_kept = True

    def _transpose_out(self) -> None:
        element, block = self.streams.out.element, self.block
        with self._blocks(self.out, self.patch.out_stride, element.size, self.patch.out_ahead) as (rows, slots, count):
            columns = [memory.load(slot, self.element, self.lanes) for slot in slots]
            joined = self._rounded(transpose(columns))
            # Backwards, so that at an edge the last row is stored after the missing ones that share its address.
            for index, row in reversed(list(enumerate(rows))):
                start = index - index % block
                piece = joined[index % block].shuffle(range(start, start + block))
                memory.store(row, piece, count, swapped=element.swapped)

    def _spread(self, statistics: Sequence[Value]) -> list[State]:
        starts = range(0, self.vectors * self.lanes, self.lanes)
        return [[each.shuffle(range(at, at + self.lanes)) for each in statistics] for at in starts]

    def first(self) -> Value:
        return concatenate([self._x(vector, 0) for vector in range(self.vectors)])

    def _prefetch_column(self, column: Value, is_writing: bool) -> None:
        patch = self.patch
        self._prefetch(self.x + patch.x_step * column, self.out + patch.out_step * column, self.vectors, is_writing)

    def reduce(self, reduction: Pass) -> State:
        statistics, count = self._spread(reduction.statistics), reduction.count
        stages = self.is_whole and not self.is_kept
        self.passes += 1

        def step(column: Value, totals: State) -> State:
            self._prefetch_column(column, is_writing=False)
            updated = []
            for vector, before in enumerate(chunks(totals, count)):
                x = self._x(vector, column)
                terms = reduction.terms(x, *statistics[vector])
                if reduction.keeps or stages:
                    memory.store(self._slot(vector, column), reduction.kept(x, terms))
                updated += reduction.step(before, terms)
            return updated

        neutral = self._neutral(reduction, self.vectors)
        if self.streams.x.access == Access.TRANSPOSED:  # too short for blocks
            totals = self.code.fold(0, self.patch.columns, 1, neutral, step)
        else:
            totals = self._fold_in_blocks(reduction, self.patch.columns, 1, neutral, step)
        self.is_kept |= stages
        return [concatenate(totals[at::count]) for at in range(count)]

    def write(self, result: Callable[..., Value], *statistics: Value) -> None:
        patch, out, spread = self.patch, self.streams.out, self._spread(statistics)
        with self.code.loop(0, patch.columns) as column:
            self._prefetch_column(column, is_writing=True)

            def read(stream: Stream, start: Value, step: Value) -> Value:
                return convert(memory.load(start + step * column, stream.element), self.element).splat(self.lanes)

            plain = [result(self._x(vector, column), *spread[vector]) for vector in range(self.vectors)]
            results, vectors = self._affine(plain, read), range(self.vectors)
            if out.access == Access.TRANSPOSED:
                for vector in vectors:
                    memory.store(self._slot(vector, column), results[vector])
            else:
                places = [self._place(out, self.out, patch.out_step, patch.out_stride, at, column) for at in vectors]
                self._store(places, results, patch.out_stride, self.count)
        if out.access == Access.TRANSPOSED:
            self._transpose_out()
