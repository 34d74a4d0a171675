"""Methods that multiply less than the definition of a product does, and how their operands are packed.

A scheme is a bilinear algorithm, such as Strassen's. It cuts a tile's rows, columns and depth into parts, multiplies
sums of the left parts by sums of the right, and adds those products up into the parts of the result. The first sums are
made in packing and the last in storing, as in Huang, Smith, Henry and van de Geijn, "Strassen's Algorithm Reloaded".

Within each product, Winograd's inner product (1968) takes two of every three steps along the depth as one:

    a1*b1 + a2*b2 = (a1 + b2) * (a2 + b1) - a1*a2 - b1*b2

That keeps busy the adders which some cores have beside their multipliers. The last two terms belong to one row and one
column, so the packers sum them, as that line's correction.

Both operands are packed in panels of lines, which are rows or columns. A panel has a header, with its lines' scales and
their corrections for each slot, and then the slots. The packer's plain copy fills the first of those. Then each `split`
neighbouring panels get the scheme's sums, in order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from ...jit.primitives import round_up
from ...registry import Arithmetic
from ...simd.value import Value
from ...tiles.panels import Count, PanelLayout

Table = tuple[tuple[int, ...], ...]
STEP_MULTIPLE = 16  # the packer writes squares of up to this many


@dataclass(frozen=True)
class Scheme:
    """`left` and `right` have a row of signs for each product, and `result` has one for each part of the result.

    A factor's parts are numbered by line, by real or imaginary part, and last by depth. The result's are numbered by
    row, by column, and last by real or imaginary part.
    """

    name: str
    split: int
    parts: int
    left: Table = field(repr=False)
    right: Table = field(repr=False)
    result: Table = field(repr=False)

    @property
    def products(self) -> int:
        return len(self.left)

    @property
    def slots(self) -> int:
        """Of one line."""
        return -(-self.products // self.split)


PLAIN = Scheme("", 1, 1, ((1,),), ((1,),), ((1,),))
STRASSEN = Scheme(
    "Strassen's seven products",
    split=2,
    parts=1,
    left=((1, 0, 0, 1), (0, 0, 1, 1), (1, 0, 0, 0), (0, 0, 0, 1), (1, 1, 0, 0), (-1, 0, 1, 0), (0, 1, 0, -1)),
    right=((1, 0, 0, 1), (1, 0, 0, 0), (0, 0, 1, -1), (-1, 1, 0, 0), (0, 0, 0, 1), (1, 0, 1, 0), (0, 1, 0, 1)),
    result=((1, 0, 0, 1, -1, 0, 1), (0, 0, 1, 0, 1, 0, 0), (0, 1, 0, 1, 0, 0, 0), (1, -1, 1, 0, 0, 1, 0)),
)
_PARTS_AND_SUM = ((1, 0), (0, 1), (1, 1))
THREE_REAL = Scheme("three real products", 1, 2, _PARTS_AND_SUM, _PARTS_AND_SUM, ((1, -1, 0), (-1, -1, 1)))


def signed_sum(signs: Sequence[int], values: Sequence[Value]) -> Value:
    """Of a row of a table, in which at least one sign is positive."""
    added, taken = ([value for sign, value in zip(signs, values, strict=True) if sign == each] for each in (1, -1))
    return reduce(Value.__sub__, taken, reduce(Value.__add__, added))


@dataclass(frozen=True)
class Method:
    """A scheme whose products are done in a real `arithmetic`, with Winograd's pairs if it `is_paired`.

    Sums of unlike magnitudes would lose the smaller. So if it `is_scaled`, each line of each block is first divided by
    its scale, the power of two nearest its norm. A line that cannot be, such as one with an infinity, gets NaN.
    """

    scheme: Scheme
    arithmetic: Arithmetic
    is_paired: bool
    is_scaled: bool

    @property
    def name(self) -> str:
        return " with ".join(filter(None, (self.scheme.name, "Winograd's inner product" * self.is_paired)))

    @property
    def word(self) -> int:
        """The bytes of one line in one step, and of each number in a header."""
        return self.arithmetic.accumulator.size

    @property
    def depth_multiple(self) -> int:
        """A block's depth is padded with zeros to a multiple of this."""
        return STEP_MULTIPLE * self.scheme.split * self.arithmetic.group

    @property
    def bytes_per_depth(self) -> int:
        """Of one packed line."""
        return self.arithmetic.left.size * self.scheme.slots // self.scheme.split

    @property
    def header_bytes(self) -> int:
        """Of one packed line. With that of its neighbours it fills cache lines."""
        return round_up((1 + self.scheme.slots * self.is_paired) * self.word, 16)

    def panels(self, width: int) -> PanelLayout:
        """Of the plain copy."""
        return PanelLayout(self.arithmetic.right, self.arithmetic.group, width)

    def slot_steps(self, depth: Count) -> Count:
        return (depth + (self.depth_multiple - 1)) // self.depth_multiple * STEP_MULTIPLE

    def steps(self, depth: Count) -> Count:
        """Of each product."""
        return self.slot_steps(depth) if self.scheme.split > 1 else self.panels(1).steps(depth)
