"""Products by an instruction that covers two rows, such as Arm's `smmla` and `bfmmla`.

It multiplies a group of depths of two rows by the same group of two columns, and adds a 2 x 2 block of sums. So each
accumulator holds such a block, and the right operand's layout is the usual one, with a group twice as deep.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..dtypes import Element
from ..registry import Arithmetic
from ..simd.convert import convert
from ..simd.shuffles import concatenate
from ..simd.value import Value
from .tile import Tile

# Of two vectors, the first halves and the second. That turns two rows into two blocks, and also back.
_HALVES = ((0, 1, 4, 5), (2, 3, 6, 7))


@dataclass(frozen=True)
class RowPairs:
    """Stands in for a `Product`, for a tile of this `height`. An odd last row gets a partner of zeros."""

    arithmetic: Arithmetic
    height: int

    def start(self, sums: Tile) -> Tile:
        rows = [*sums.converted(self.arithmetic.accumulator).rows]
        rows += [[vector.like(0) for vector in rows[-1]]] * (self.height % 2)
        pairs = (zip(*rows[row : row + 2], strict=True) for row in range(0, self.height, 2))
        return Tile([[upper.shuffle(half, lower) for upper, lower in pair for half in _HALVES] for pair in pairs])

    def step(self, sums: Tile, left: Callable[[int], Value], right: Sequence[Value]) -> Tile:
        """`left(row)` is one group of depths. For an even row, it may also be that group followed by its partner's."""
        group, isa = self.arithmetic.group, sums.code.isa

        def with_partner(row: int) -> Value:
            value = left(row)
            if value.lanes > group:
                return value
            return concatenate([value, left(row + 1) if row + 1 < self.height else value.like(0)])

        def converted(values: Sequence[Value], element: Element) -> list[Value]:
            return [convert(value, element) for value in values]

        lefts = converted([with_partner(row) for row in range(0, self.height, 2)], self.arithmetic.left)
        halves = [vector.shuffle(range(at, at + 2 * group)) for vector in right for at in (0, 2 * group)]
        rights = converted(halves, self.arithmetic.right)
        return Tile.build(
            sums.height, sums.vectors, lambda row, at: isa.matrix_dot(sums.rows[row][at], lefts[row], rights[at])
        )

    def finish(self, sums: Tile) -> Tile:
        def vector(row: int, at: int) -> Value:
            first, second = sums.rows[row // 2][2 * at : 2 * at + 2]
            return first.shuffle(_HALVES[row % 2], second)

        return Tile.build(self.height, sums.vectors // 2, vector)
