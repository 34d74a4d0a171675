"""The form in which each lane of a vector belongs to another matrix of the stack, as in MKL's compact routines.

A group is as many matrices as a vector has lanes. The kernel copies a run of groups to scratch memory, one vector for
each element, multiplies there without any shuffle, and copies the results out. All sizes are run-time values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from ...dtypes import Element
from ...jit.records import CACHE_LINE
from ...runtime.call import OUT
from ...simd import memory, shuffles
from ...simd.code import Code
from ...simd.convert import convert
from ...simd.routine import Fields
from ...simd.value import Value
from ...tiles.product import Product, depth_loop
from ...tiles.tile import Tile, TileView
from ..epilogue.access import Access, TilePosition
from ..scatter.moves import Offsets
from ..scatter.tables import DEPTH
from ..slots import LEFT, RIGHT
from .contract import Block, Microkernel

SHORT_PIECE = 4  # elements at the end of a line that are transposed with fewer shuffles than a whole square
_PREFETCHED_STACK = 1 << 19  # bytes of one operand


class Adjacent(Enum):
    """What lies next to an operand's element in memory."""

    MATRICES = "the same element of the next matrix"
    ELEMENTS = "the next element of the same matrix"
    NOTHING = "neither"
    SHARED = "one matrix serves the whole stack"


class _Copy(NamedTuple):
    """An operand as `lines` runs of `length` elements, in its order in memory, and the place of its copy.

    `steps` are the copy's strides along the matrix's own two axes. With `tables`, they multiply those offsets instead.
    """

    source: Value
    gap: Value
    lines: Value
    length: Value
    line_step: Value
    element_step: Value
    start: Value
    pitch: Value
    group_pitch: Value
    steps: tuple[Value, Value]
    tables: tuple[Offsets, ...] = ()

    def offset(self, axis: int, index: Value) -> Value:
        return (self.tables[axis].of(index) if self.tables else index) * self.steps[axis]


@dataclass(frozen=True)
class _Run:
    """The matrices of one call of the kernel."""

    block: Any
    lanes: int
    vector_bytes: int

    @property
    def groups(self) -> Value:
        return (self.block.matrices + (self.lanes - 1)) // self.lanes

    def live(self, group: Value) -> Value:
        return (self.block.matrices - group * self.lanes).at_most(self.lanes)

    def next_group(self, copy: _Copy, group: Value) -> tuple[Value, Value]:
        """Where the next run has this group, and how many of its bytes to prefetch for each row of the result.

        A transposition reads from all of a group's matrices in turn, which the hardware's prefetcher cannot follow.
        """
        size, stack = copy.lines * copy.length * copy.element_step, self.block.call.extents[2]
        stack *= self.block.call.repeats.at_least(1)
        pays = (size <= copy.gap) & (copy.gap <= 2 * size) & (copy.gap * stack > _PREFETCHED_STACK)
        start = copy.source + (self.block.matrices + group * self.lanes) * copy.gap
        return start, pays.select(copy.gap * self.lanes // self.block.row_end + 1, 0)

    def compact_copy(self, slot: int, count: Value, size: int, start: Value) -> _Copy:
        """Of a scattered operand whose `count` elements fill a range of memory. They keep their order."""
        code, block = start.code, self.block
        zero, pitch, scale = code.index(0), count * self.vector_bytes, code.index(self.vector_bytes // size)
        tables = tuple(Offsets.of_group(block, kind, slot, zero) for kind in ((slot, DEPTH) if slot else (LEFT, RIGHT)))
        source, gap = code.address(block.bases[slot]), block.call.operands[slot].steps[2]
        group_pitch = pitch + self.lanes * self.vector_bytes | self.vector_bytes
        return _Copy(
            source, gap, code.index(1), count, zero, code.index(size), start, pitch, group_pitch, (scale, scale), tables
        )

    def copy(self, slot: int, extents: Sequence[Value], strides: Sequence[Value], start: Value) -> _Copy:
        is_first_inner = extents[1].equals(1) | ((extents[0] > 1) & (abs(strides[0]) < abs(strides[1])))
        length, lines = is_first_inner.select(*extents), is_first_inner.select(*extents[::-1])
        element_step, line_step = is_first_inner.select(*strides), is_first_inner.select(*strides[::-1])
        # Lines without gaps are joined, to fill the squares. The others get an odd pitch, to spread over the cache.
        joins = line_step.equals(length * element_step) & (length % self.lanes).differs(0)
        pitch = joins.select(length, length | 1) * self.vector_bytes
        steps = is_first_inner.select(self.vector_bytes, pitch), is_first_inner.select(pitch, self.vector_bytes)
        group_pitch = lines * pitch + self.lanes * self.vector_bytes | self.vector_bytes  # squares are moved whole
        length, lines = joins.select(length * lines, length), joins.select(1, lines)
        source, gap = start.code.address(self.block.bases[slot]), self.block.call.operands[slot].steps[2]
        return _Copy(source, gap, lines, length, line_step, element_step, start, pitch, group_pitch, steps)


class _Place(TilePosition):
    """One vector, `column` bytes into `out`. The epilogue's other operands are scalars."""

    def view(self, access: Access) -> TileView:
        address = self.column.code.address(self.block.bases[access.slot])
        if access.slot != OUT:
            return TileView(address, access.element, None, is_column=True)
        return TileView(address + self.column, access.element, None, live=self.live)


class _ScatteredPlace(_Place):
    def view(self, access: Access) -> TileView:
        view, gap = super().view(access), self.block.call.operands[OUT].steps[2]
        return TileView(view.address, view.element, None, gap, live=self.live) if access.slot == OUT else view


@dataclass(frozen=True)
class AcrossStackKernel(Microkernel):
    """Its tiles are at most `rows` by `vectors` elements. `block.partial` is its scratch memory.

    `scattered` lists the slots whose elements are found through tables.
    """

    right: Element
    left_adjacent: Adjacent
    right_adjacent: Adjacent
    out_adjacent: Adjacent
    scattered: tuple[int, ...] = ()

    def emit(self, code: Code, *words: Value) -> None:
        block = Fields.at(Block, words[0])
        run = _Run(block, self.lanes, self.lanes * self.arithmetic.accumulator.size)
        a, b, out = (block.call.operands[slot] for slot in (LEFT, RIGHT, OUT))
        rows, depth, columns = block.row_end, block.depth, block.column_end
        start, factors = code.address(block.partial), []
        for slot, operand, lines, stored, adjacent in (
            (LEFT, a, rows, self.left, self.left_adjacent),
            (RIGHT, b, columns, self.right, self.right_adjacent),
        ):
            strides = operand.steps[int(slot == LEFT)], operand.depth_step
            if slot in self.scattered:
                copy, strides = run.compact_copy(slot, lines * depth, stored.size, start), (code.index(1),) * 2
            else:
                copy = run.copy(slot, (lines, depth), strides, start)
            if adjacent == Adjacent.SHARED:
                copy = copy._replace(start=copy.source, group_pitch=code.index(0), steps=strides)
            else:
                (self._transpose_in if adjacent == Adjacent.ELEMENTS else self._copy_in)(run, copy, stored, adjacent)
            factors.append(copy)
            start += run.groups * copy.group_pitch
        if OUT in self.scattered and (access := self.epilogue.access(OUT)):
            result = run.compact_copy(OUT, rows * columns, access.element.size, start)
        else:
            result = run.copy(OUT, (rows, columns), (out.steps[1], out.steps[0]), start)
        with code.loop(0, run.groups) as group:
            self._multiply(run, group, factors[0], factors[1], result)
        (self._transpose_out if self.out_adjacent == Adjacent.ELEMENTS else self._copy_out)(run, result)

    def _copy_in(self, run: _Run, copy: _Copy, stored: Element, adjacent: Adjacent) -> None:
        code, lanes, whole = copy.start.code, self.lanes, run.block.matrices // self.lanes
        gap = code.index(stored.size) if adjacent == Adjacent.MATRICES else copy.gap
        with code.loop(0, copy.lines) as line, code.loop(0, copy.length) as at:
            source = copy.source + line * copy.line_step + at * copy.element_step
            target = copy.start + line * copy.pitch + at * run.vector_bytes
            for begin, end, is_edge in ((code.index(0), whole, False), (whole, run.groups, True)):
                with code.loop(begin, end) as group:
                    first, live = source + group * lanes * gap, run.live(group) if is_edge else None
                    if adjacent == Adjacent.MATRICES:
                        loaded = memory.load(first, stored, lanes, live)
                    elif is_edge:
                        loaded = memory.load(first, stored, lanes, live, gap)
                    else:
                        loaded = memory.gather(first, stored, lanes, gap)
                    memory.store(target + group * copy.group_pitch, convert(loaded, self.arithmetic.accumulator))

    def _pieces(self, length: Value) -> list[tuple[Value, Value, int]]:
        """Ranges of a line, each with the width of its pieces."""
        zero = length.like(0)
        if self.lanes <= SHORT_PIECE:
            return [(zero, length, self.lanes)]
        wide = (length + (self.lanes - 1 - SHORT_PIECE)) // self.lanes * self.lanes
        return [(zero, wide, self.lanes), (wide, length, SHORT_PIECE)]

    def _transpose_in(self, run: _Run, copy: _Copy, stored: Element, adjacent: Adjacent) -> None:
        code, lanes = copy.start.code, self.lanes
        with code.loop(0, run.groups) as group, code.loop(0, copy.lines) as line:
            source = copy.source + group * lanes * copy.gap + line * copy.line_step
            target = copy.start + group * copy.group_pitch + line * copy.pitch
            # Lanes past the stack's end repeat its last matrix.
            offsets = [(run.live(group) - 1).at_most(lane) * copy.gap for lane in range(lanes)]
            for begin, end, width in self._pieces(copy.length):
                with code.loop(begin, end, width) as at:
                    first = source + at * stored.size
                    pieces = [memory.load(first + offset, stored, width, copy.length - at) for offset in offsets]
                    pieces = [convert(piece, self.arithmetic.accumulator) for piece in pieces]
                    for index, vector in enumerate(shuffles.transpose_tall(pieces)):
                        memory.store(target + (at + index) * run.vector_bytes, vector)

    def _multiply(self, run: _Run, group: Value, left: _Copy, right: _Copy, result: _Copy) -> None:
        block, code, element, lanes = run.block, group.code, self.arithmetic.accumulator, self.lanes
        product = Product(self.arithmetic, element, element)
        a, b, c = (copy.start + group * copy.group_pitch for copy in (left, right, result))

        def load(address: Value, stored: Element, adjacent: Adjacent) -> Value:
            if adjacent == Adjacent.SHARED:
                return convert(memory.load(address, stored), element).splat(lanes)
            return memory.load(address, element, lanes)

        def tile(row: Value, column: Value, height: int, width: int) -> None:
            rows = [a + left.offset(0, row + at) for at in range(height)]
            columns = [b + right.offset(0, column + at) for at in range(width)]

            def step(sums: Tile, k: Value) -> Tile:
                rights = [load(start + right.offset(1, k), self.right, self.right_adjacent) for start in columns]
                return product.step(
                    sums, lambda at: load(rows[at] + left.offset(1, k), self.left, self.left_adjacent), rights
                )

            zeros = product.start(Tile.filled(height, width, code.constant(element, 0, lanes)))
            sums = product.finish(depth_loop(zeros, block.depth, 1, step))
            for down, vectors in enumerate(sums.rows):
                for along, vector in enumerate(vectors):
                    memory.store(c + result.offset(0, row + down) + result.offset(1, column + along), vector)

        copies = (left, self.left_adjacent), (right, self.right_adjacent), (result, self.out_adjacent)
        ahead = [run.next_group(copy, group) for copy, adjacent in copies if adjacent == Adjacent.ELEMENTS]
        for top, bottom, height in _strips(block.row_end, self.rows):
            with code.loop(top, bottom, height) as row:
                for start, share in ahead:
                    with code.loop(row * share, (row + height) * share, CACHE_LINE) as offset:
                        memory.prefetch(start + offset)
                for first, last, width in _strips(block.column_end, self.vectors):
                    with code.loop(first, last, width) as column:
                        tile(row, column, height, width)

    def _finish(self, run: _Run, offset: Value, sums: Value, live: Value | None) -> None:
        kind = _ScatteredPlace if self.out_adjacent == Adjacent.NOTHING else _Place
        place = kind(run.block, offset.like(0), offset.like(0), offset, 1, 1, sums.lanes, live)
        self.epilogue.finish(place, Tile([[sums]]).converted(self.epilogue.total))

    def _copy_out(self, run: _Run, copy: _Copy) -> None:
        code, element = copy.start.code, self.arithmetic.accumulator
        with code.loop(0, copy.lines) as line, code.loop(0, copy.length) as at, code.loop(0, run.groups) as group:
            place = copy.start + line * copy.pitch + at * run.vector_bytes + group * copy.group_pitch
            offset = line * copy.line_step + at * copy.element_step + group * self.lanes * copy.gap
            self._finish(run, offset, memory.load(place, element, self.lanes), run.live(group))

    def _transpose_out(self, run: _Run, copy: _Copy) -> None:
        """Each square is staged, so that the epilogue is emitted once and not for each matrix of a group."""
        code, element, lanes = copy.start.code, self.arithmetic.accumulator, self.lanes
        with code.loop(0, run.groups) as group, code.loop(0, copy.lines) as line:
            start, staged = (
                copy.start + group * copy.group_pitch + line * copy.pitch,
                code.stack(lanes * run.vector_bytes),
            )
            for begin, end, width in self._pieces(copy.length):
                with code.loop(begin, end, width) as at:
                    vectors = [
                        memory.load(start + (at + index) * run.vector_bytes, element, lanes) for index in range(width)
                    ]
                    for index, vector in enumerate(shuffles.transpose(vectors)):
                        memory.store(staged + index * run.vector_bytes, vector)
                    offset = group * lanes * copy.gap + line * copy.line_step + at * copy.element_step
                    with code.loop(0, run.live(group)) as lane:
                        place = staged + lane % width * run.vector_bytes + lane // width * (width * element.size)
                        self._finish(
                            run, offset + lane * copy.gap, memory.load(place, element, width), copy.length - at
                        )


def _strips(count: Value, widest: int) -> list[tuple[Value, Value, int]]:
    """Ranges that cover `count`, each with the size of its tiles: `widest`, then half of that, and so on."""
    strips, begin = [], count.like(0)
    while widest:
        end = count - count % widest
        strips.append((begin, end, widest))
        begin, widest = end, widest // 2
    return strips
