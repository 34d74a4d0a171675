"""One packer for both operands: it copies a block into the order, and the type, that a kernel reads.

A line is a row of the left operand or a column of the right. A word is one line's group of neighbouring depths.
"""

from dataclasses import dataclass
from itertools import pairwise, product

from ....hwinfo import CpuFeatures
from ...dtypes import I32, Element, integer
from ...jit.records import CACHE_LINE
from ...registry import Arithmetic
from ...simd import memory, shuffles
from ...simd.code import Code, Index
from ...simd.convert import convert
from ...simd.routine import Routine
from ...simd.value import Value
from ...tiles.panels import SUM_BYTES, PanelLayout
from ...tiles.signs import flip_sign
from ..forms.contract import ROW_SUM
from .source import Arguments, Order, Source

_DEPTHS_AHEAD, _NARROW_DEPTHS_AHEAD = 8, 256
_SHORT_LINES_AHEAD = 128
SHORT_WORDS = 4  # up to here, the end of the depth is transposed from narrow loads, with a fraction of the shuffles


@dataclass(frozen=True)
class Packer(Routine):
    """Writes `panels` if given, and otherwise rows, which are zero-filled to a whole vector unless `exact`.

    If `sums` is given, each line's sum is stored too, by way of that dot product. Fewer than 16 `most_lines` spare
    part of each transposition. If it `flips`, the top bit of each byte is flipped.
    """

    arguments = len(Arguments._fields)

    features: CpuFeatures
    source: Source
    element: Element
    group: int
    panels: PanelLayout | None = None
    flips: bool = False
    sums: Arithmetic | None = None
    exact: bool = False
    most_lines: int = 16
    prefetches: bool = False

    @property
    def _word(self) -> Element:
        return self.element if self.element.is_complex else integer(self.group * self.element.size)

    def _lanes(self, code: Code) -> int:
        lanes = code.lanes(I32 if self.group > 1 else self._word)  # as many as the sums that a group adds to
        return min(16, lanes, self.panels.width if self.panels else 16)

    def _padded(self, depth: Value) -> Value:
        """To whole steps of any kernel, which are four deep at most, or eight with Arm's matrix instructions."""
        return depth + (-depth & (7 if self.features.neon else 3))

    def _narrowed(self, lanes: int) -> int:
        """The lanes of a load across all lines, if they are few."""
        return min(lanes, max(self.most_lines, 16 // self._word.size))

    def emit(self, code: Code, *words: Value) -> None:
        block = Arguments(*words)._replace(source=code.address(words[0]), target=code.address(words[5]))
        if self.source.order == (Order.DEPTHS if self.panels else Order.LINES):
            (self._transposing_to_panels if self.panels else self._transposing_to_rows)(code, block)
        elif self.panels:
            self._straight_to_panels(code, block, self.panels)
        else:
            self._straight_to_rows(code, block)
        if self.sums:
            (self._sum_panels if self.panels else self._sum_rows)(code, block, self.sums)

    def _converted(self, loaded: Value, count: Value | None) -> Value:
        value = convert(loaded, self.element)
        if not self.flips:
            return value
        return flip_sign(value) if count is None else memory.first_lanes(count, value.lanes).select(flip_sign(value), 0)

    def _along(self, block: Arguments, line: Value, k: Value, lanes: int, is_edge: bool) -> Value:
        """`lanes` words of one line."""
        count = block.depth - k if is_edge else None
        return self._converted(self.source.along(block, line, k, lanes * self.group, count), count).view(self._word)

    def _across(
        self, block: Arguments, line: Value, k: Value, lanes: int, lacks_lines: bool, lacks_depths: bool
    ) -> Value:
        """One word of each of `lanes` lines."""
        parts = []
        for depth in (k + at for at in range(self.group)):
            count = block.lines - line if lacks_lines else None
            within = depth.at_most(block.depth - 1) if lacks_depths else depth
            part = self._converted(self.source.across(block, line, within, lanes, count), count)
            parts.append((depth < block.depth).select(part, part.like(0)) if lacks_depths else part)
        return shuffles.interleave(parts).view(self._word)

    def _place(self, block: Arguments, line: Value, k: Index) -> Value:
        if not self.panels:
            return block.target + line * block.pitch + k * self.element.size
        width, start = self.panels.width, block.target + self.panels.header_bytes
        return start + self.panels.column_offset(line, block.pitch, self._word.size) + k * (width * self.element.size)

    def _straight_to_rows(self, code: Code, block: Arguments) -> None:
        lanes = self._lanes(code)
        step = lanes * self.group
        whole = block.depth - block.depth % step
        padded = self._padded(block.depth)
        with code.loop(0, block.lines) as line:
            for begin, end, is_edge in ((0, whole, False), (whole, padded, True)):
                with code.loop(begin, end, step) as k:
                    memory.store(self._place(block, line, k), self._along(block, line, k, lanes, is_edge))

    def _straight_to_panels(self, code: Code, block: Arguments, panels: PanelLayout) -> None:
        lanes = self._lanes(code)
        # Among the other loops, a gathered last vector would have its addresses worked out anew for each depth.
        is_last_apart = self.most_lines < lanes or self.source.order == Order.NEITHER
        full = block.lines - block.lines % lanes
        if self.most_lines >= lanes:
            self._lines_to_panels(code, block, panels, full if is_last_apart else block.lines)
        if is_last_apart:
            with code.loop(0, (full < block.lines).select(block.depth, 0), self.group) as k:
                words = self._across(block, full, k, self._narrowed(lanes), True, self.group > 1)
                memory.store(self._place(block, full, k), shuffles.resized(words, lanes))

    def _lines_to_panels(self, code: Code, block: Arguments, panels: PanelLayout, lines: Value) -> None:
        lanes, size = self._lanes(code), self.source.element.size
        whole = block.lines - block.lines % panels.width
        run = lanes * min(self.group, 4) if self.features.neon else lanes  # Neon interleaves whole registers
        with code.loop(0, (lines > 0).select(block.depth, 0), self.group) as k:
            plain = (k + self.group <= block.depth).select(whole, 0)
            with code.loop(0, plain, panels.width) as line:
                start = self._place(block, line, k)
                for depth, offset in product(range(self.group), range(0, panels.width * size, CACHE_LINE)):
                    if self.prefetches:
                        ahead = (k + (depth + _DEPTHS_AHEAD)).at_most(block.depth - 1)
                        self.source.prefetch(block, line, ahead, offset)
                for at in range(0, panels.width, run):
                    words = self._across(block, line + at, k, min(run, panels.width - at), False, False)
                    memory.store(start + at * self._word.size, words)
            full = (k + self.group <= block.depth).select(block.lines - block.lines % lanes, 0)
            for begin, end, is_edge in ((plain, full, False), (full, lines, True)):
                with code.loop(begin, end, lanes) as line:
                    memory.store(self._place(block, line, k), self._across(block, line, k, lanes, is_edge, is_edge))

    def _transposing_to_panels(self, code: Code, block: Arguments) -> None:
        """In squares. An edge square is stored whole, so the target needs room for it.

        Each kind of square has loops of its own. In shared ones, LLVM works out the edges' addresses for every square.
        """
        lanes = self._lanes(code)
        step, lines = lanes * self.group, min(lanes, self.most_lines)

        def square(line: Value, k: Value, words: int, *, lacks_lines: bool, lacks_depths: bool = True) -> None:
            # Lines past the edge repeat the last; their sums are never used.
            indices = [(line + at).at_most(block.lines - 1) if lacks_lines else line + at for at in range(lines)]
            loaded = [self._along(block, index, k, words, lacks_depths) for index in indices]
            for at, vector in enumerate(shuffles.transpose_tall(loaded + loaded[-1:] * (lanes - lines))):
                memory.store(self._place(block, line, k + at * self.group), vector)

        whole_lines = block.lines - block.lines % lanes if lines == lanes else code.index(0)
        if lines == lanes:
            whole = block.depth - block.depth % step
            with code.loop(0, (whole > 0).select(whole_lines, 0), lanes) as line, code.loop(0, whole, step) as k:
                ahead = (line + lanes).at_most(block.lines - lanes)
                for at in range(lanes) if self.prefetches else ():
                    self.source.prefetch(block, ahead + at, k)
                square(line, k, lanes, lacks_lines=False, lacks_depths=False)
            rest = block.depth - whole
            for fewer, words in pairwise(sorted({0, min(SHORT_WORDS, lanes), lanes})):
                applies = (rest > fewer * self.group) & (rest <= words * self.group)
                with code.loop(0, applies.select(whole_lines, 0), lanes) as line:
                    for at in range(lanes) if self.prefetches and words < lanes else ():
                        self.source.prefetch(block, line + (at + _SHORT_LINES_AHEAD), whole)
                    square(line, whole, words, lacks_lines=False)
        with code.loop(0, (whole_lines < block.lines).select(block.depth, 0), step) as k:
            square(whole_lines, k, lanes, lacks_lines=True)

    def _transposing_to_rows(self, code: Code, block: Arguments) -> None:
        """Likewise, but an edge square is cut off if `exact`. Few lines are read with narrow loads."""
        lanes = self._lanes(code)
        step, lines = lanes * self.group, min(lanes, self.most_lines)
        width = self._narrowed(lanes)

        def square(line: Value, k: Value, *, lacks_lines: bool = True, lacks_depths: bool = False) -> None:
            depths = (k + at * self.group for at in range(lanes))
            loaded = [self._across(block, line, depth, width, lacks_lines, lacks_depths) for depth in depths]
            for at, vector in enumerate(shuffles.transpose_tall(loaded)[:lines]):
                count = (line + at < block.lines).select(block.depth - k, 0) if self.exact and lacks_lines else None
                memory.store(self._place(block, line + at, k), vector, count)

        whole = block.depth - block.depth % step
        whole_lines = block.lines - block.lines % lanes if lines == lanes else code.index(0)
        if lines == lanes:  # the inner loop follows the source, which is what comes from far
            with code.loop(0, (whole_lines > 0).select(whole, 0), step) as k, code.loop(0, whole_lines, lanes) as line:
                square(line, k, lacks_lines=False)
        with code.loop(0, (whole_lines < block.lines).select(whole, 0), step) as k:
            for at in range(0, step, max(1, 2 * step // width)) if self.prefetches else ():
                self.source.prefetch(block, whole_lines, k + (at + _NARROW_DEPTHS_AHEAD))
            square(whole_lines, k)
        padded = block.depth if self.exact else self._padded(block.depth)
        with code.loop(whole, padded, step) as k, code.loop(0, block.lines, lanes) as line:
            square(line, k, lacks_depths=True)

    def _sum_panels(self, code: Code, block: Arguments, arithmetic: Arithmetic) -> None:
        assert self.panels
        lanes, width = self._lanes(code), self.panels.width
        ones = code.constant(arithmetic.left, 1, lanes * self.group)
        with code.loop(0, block.lines, width) as line:

            def add(k: Value, totals: list[Value]) -> list[Value]:
                places = (self._place(block, line, k) + at * lanes * self._word.size for at in range(len(totals)))
                loaded = (memory.load(place, self.element, ones.lanes) for place in places)
                return [code.isa.dot(total, ones, words) for total, words in zip(totals, loaded, strict=True)]

            totals = code.fold(0, block.depth, self.group, [code.constant(I32, 0, lanes)] * (width // lanes), add)
            header = block.target + self.panels.column_offset(line, block.pitch, SUM_BYTES)
            for at, total in enumerate(totals):
                memory.store(header + at * lanes * SUM_BYTES, total)

    def _sum_rows(self, code: Code, block: Arguments, arithmetic: Arithmetic) -> None:
        lanes = self._lanes(code)
        ones = code.constant(arithmetic.right, 1, lanes * self.group)
        with code.loop(0, block.lines) as line:

            def add(k: Value, totals: list[Value]) -> list[Value]:
                return [
                    code.isa.dot(totals[0], memory.load(self._place(block, line, k), self.element, ones.lanes), ones)
                ]

            (total,) = code.fold(0, block.depth, ones.lanes, [code.constant(I32, 0, lanes)], add)
            memory.store(self._place(block, line, 0) + ROW_SUM, shuffles.reduce(total))
