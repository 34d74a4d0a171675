"""Packs an operand for one of the methods in `forms/methods.py`: the usual copy, and then a few passes over it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import inf, nan

import numpy as np

from ....hwinfo import CpuFeatures
from ...dtypes import I32, U8, Element, integer
from ...runtime.call import Packed
from ...simd import memory
from ...simd.code import Code, Index, State
from ...simd.convert import convert
from ...simd.routine import Fields, Routine
from ...simd.value import Value
from ...tiles.product import depth_loop
from ...tiles.signs import flip_sign
from ...tiles.tile import Tile
from ..forms.methods import Method, signed_sum
from .packer import Packer
from .source import Arguments, ComplexPart


def least_norm(element: Element) -> float:
    """Below this, the squares of a line's elements underflow."""
    return float(2.0 ** (np.finfo(element.dtype).minexp // 2 + 3))


@dataclass(frozen=True)
class FastPacker(Routine):
    """`packer` makes the plain copy, in panels. A line is not scaled if its norm is `largest_norm` or more.

    Rows that `meet_packed` weights are brought to the size of their columns, and not to one.
    """

    arguments = Packer.arguments + 1  # the call's `Packed` record

    packer: Packer
    method: Method
    is_left: bool
    largest_norm: float = inf
    meet_packed: bool = False

    @property
    def features(self) -> CpuFeatures:
        return self.packer.features

    @property
    def width(self) -> int:
        assert self.packer.panels
        return self.packer.panels.width

    def emit(self, code: Code, *words: Value) -> None:
        method, packer, scheme, width = self.method, self.packer, self.method.scheme, self.width
        block = Arguments(*words[:-1])
        # The driver's pitch is that of one row, or of a tile's columns.
        pitch = block.pitch * width if self.is_left else block.pitch // scheme.split
        block = block._replace(target=block.target + width * method.header_bytes, pitch=pitch)
        for part in range(scheme.parts):
            source = packer.source if scheme.parts == 1 else ComplexPart.of(packer.source, part)
            start = block.target + method.slot_steps(block.depth) * (part * width * method.word)
            replace(packer, source=source).emit(code, *block._replace(target=start))

        norm = Fields.at(Packed, words[-1]).column_norm if self.meet_packed else None
        with code.loop(0, block.lines, scheme.split * width) as first:
            panels = _Panels(self, block, first)
            panels.pad()
            panels.combine(panels.find_scales(norm) if method.is_scaled else None)
            if method.is_paired:
                with code.loop(0, scheme.slots) as slot:
                    panels.store_header(slot + 1, [-total for total in panels.corrections(slot)])


class _Panels:
    """The neighbouring panels that a scheme adds, from the line `first` on.

    A step of them is a vector of `lanes` at each of `starts`, where those that are added are neighbours. If the panels
    are narrower than a register, that holds several steps, `together`.
    """

    def __init__(self, packer: FastPacker, block: Arguments, first: Value) -> None:
        self.packer, self.method, self.block, self.first = packer, packer.method, block, first
        self.code, self.arithmetic, self.scheme = first.code, self.method.arithmetic, self.method.scheme
        self.element, width, register = (
            packer.packer.element,
            packer.width,
            self.code.lanes(self.arithmetic.accumulator),
        )
        self.lanes, self.together = min(width, register), max(register // width, 1)
        self.lines = [panel * width + at for at in range(0, width, self.lanes) for panel in range(self.scheme.split)]
        start = self.code.address(block.target) + first // width * block.pitch
        self.starts = [start + block.pitch * (at // width) + at % width * self.method.word for at in self.lines]
        self.slot_steps, self.chains = self.method.slot_steps(block.depth), max(4 // len(self.starts), 1)

    def place(self, start: Value, slot: Index, k: Value) -> Value:
        return start + (k + self.slot_steps * slot) * (self.packer.width * self.method.word)

    def load(self, start: Value, slot: Index, k: Value, steps: int = 1) -> Value:
        return memory.load(self.place(start, slot, k), self.element, steps * self.lanes * self.arithmetic.group)

    def zeros(self, rows: int, steps: int = 1) -> Tile:
        return Tile.filled(
            rows, len(self.starts), self.code.constant(self.arithmetic.accumulator, 0, steps * self.lanes)
        )

    def store_header(self, index: Index, vectors: State) -> None:
        for start, vector in zip(self.starts, vectors, strict=True):
            memory.store(start + (index * self.method.word - self.method.header_bytes) * self.packer.width, vector)

    def pad(self) -> None:
        """Write zeros past the block's depth and its last line."""
        lines, split = self.block.lines - self.first, self.scheme.split
        filled = self.method.panels(1).steps(self.block.depth)
        with self.code.loop((lines < split * self.packer.width).select(0, filled), self.slot_steps * split) as k:
            for (start, line), part in product(zip(self.starts, self.lines, strict=True), range(self.scheme.parts)):
                place, count = self.place(start, part, k), (k < filled).select(lines - line, 0)
                memory.store(place, memory.load(place, self.arithmetic.accumulator, self.lanes, count))

    def find_scales(self, wanted: Value | None) -> State:
        """Store them, and give each start's factors. `wanted` is the exponent of the norm that the lines get."""
        code, element, info, lanes = self.code, self.element, np.finfo(self.element.dtype), self.lanes
        word, bias = integer(element.size), info.maxexp - 1

        def add(sums: Tile, k: Value) -> Tile:
            loaded, (squares, sizes) = [self.load(start, 0, k, self.together) for start in self.starts], sums.rows
            squares = [code.isa.multiply_add(x, x, total) for x, total in zip(loaded, squares, strict=True)]
            return Tile([squares, [total + abs(x) for x, total in zip(loaded, sizes, strict=True)]])

        def folded(sums: Value) -> Value:
            return reduce(Value.__add__, (sums.shuffle(range(at, at + lanes)) for at in range(0, sums.lanes, lanes)))

        length = self.slot_steps * (self.scheme.split * self.scheme.parts)
        sums = depth_loop(self.zeros(2, self.together), length, self.together, add, chains=self.chains).map(folded)
        scales, factors = [], []
        for square, size in zip(*sums.rows, strict=True):
            exponent = (square.view(word) >> info.nmant) - (bias - 1) >> 1
            exponent -= 0 if wanted is None else convert(wanted, word)
            scale, factor = ((power + bias << info.nmant).view(element) for power in (exponent, -exponent))
            is_regular = (square >= least_norm(element) ** 2) & (square < self.packer.largest_norm**2)
            scales.append(is_regular.select(scale, size.equals(0).select(size, nan)))
            factors.append(is_regular.select(factor, 1).shuffle([*range(lanes)] * self.together))
        self.store_header(0, scales)
        return factors

    def combine(self, factors: State | None) -> None:
        """Put the scheme's sums of the scaled parts in their slots."""
        scheme, split = self.scheme, self.scheme.split
        if scheme.products == 1 and not factors and self.element != U8:
            return
        with self.code.loop(0, self.slot_steps, self.together) as k:
            for first in range(0, len(self.starts), split):
                places = list(product(range(first, first + split), range(split * scheme.parts)))
                parts = [self.load(self.starts[at], slot, k, self.together) for at, slot in places]
                if factors:
                    parts = [part * factors[at] for part, (at, _) in zip(parts, places, strict=True)]
                for index, signs in enumerate(scheme.left if self.packer.is_left else scheme.right):
                    panel, slot = divmod(index, scheme.slots)
                    total = signed_sum(signs, parts)
                    place = self.place(self.starts[first + panel], slot, k)
                    memory.store(place, self._unsigned(total, k) if self.element == U8 else total)

    def _unsigned(self, words: Value, k: Value) -> Value:
        """The first factor of a byte product is unsigned, so 128 is added to the two steps of three that go into it."""
        places = self.code.vector(I32, [(2 - lane // self.lanes) % 3 for lane in range(self.lanes * self.together)])
        return places.equals(convert(k % 3, I32)).select(words.view(I32), flip_sign(words).view(I32))

    def corrections(self, slot: Value) -> Sequence[Value]:
        """What Winograd's product of each line with a line of zeros would give."""
        arithmetic, steps = self.arithmetic, self.method.steps(self.block.depth)
        meets_unsigned = arithmetic.left == U8 and not self.packer.is_left

        def add(sums: Tile, factors: Callable[[Value], tuple[Value, Value]]) -> Tile:
            def one(total: Value, start: Value) -> Value:
                first, second = factors(start)
                return self.code.isa.dot(total, first.view(arithmetic.left), second.view(arithmetic.right))

            return sums.map(one, Tile([self.starts]))

        def add_single(sums: Tile, k: Value) -> Tile:
            return add(sums, lambda start: (flip_sign((words := self.load(start, slot, k)).like(0)), words))

        def add_three(sums: Tile, k: Value) -> Tile:
            if not meets_unsigned:
                return add(sums, lambda start: (self.load(start, slot, k + 1), self.load(start, slot, k + 2)))
            sums = add(sums, lambda start: (flip_sign(self.load(start, slot, k + 2)), self.load(start, slot, k + 1)))
            return add_single(sums, k)

        whole = steps - steps % 3
        sums = depth_loop(self.zeros(1), whole, 3, add_three, chains=self.chains)
        if meets_unsigned:
            sums = depth_loop(sums, steps - whole, 1, lambda sums, k: add_single(sums, whole + k))
        return sums.values
