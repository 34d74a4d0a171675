"""The heart of every product of tiles: one multiply-add step, and the loop that repeats it along the depth (K).

    product = Product.of(arithmetic, left_type, right_type)
    sums = product.finish(depth_loop(product.start(zeros), depth, stride, step))

Here `step(sums, k)` loads the operands at depth `k` and passes them to `product.step`. So only the loads differ between
the library's forms of product and users' kernels.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce

from ..dtypes import I8, I16, I64, U8, Element
from ..registry import Arithmetic, vector_registers
from ..simd.code import Index, State
from ..simd.convert import convert, from_parts
from ..simd.value import Value
from .signs import flip_sign, sign_shift, without_left_shift
from .tile import Tile


@dataclass(frozen=True)
class Product:
    """An arithmetic as it is applied to two operands. `left` and `right` are the types that its instruction is given.

    If `flips_left`, the left bytes change their signedness in each step. One more row of sums then multiplies flipped
    zeros, which gives the excess that `finish` subtracts (see `signs.py`).

    Complex numbers use the same real multiply-adds, as in BLIS's 1m method. A complex vector on the right counts as
    twice as many real lanes. A complex left makes two steps: its real part times that vector, and its imaginary part
    times `1j` times the vector, which is formed in registers. Terms that cancel so meet at once, and a tiny part of the
    result is not the difference of two large sums. If `left` is conjugated, the second step subtracts.
    """

    arithmetic: Arithmetic
    left: Element
    right: Element
    flips_left: bool = False

    @classmethod
    def of(cls, arithmetic: Arithmetic, left: Element, right: Element) -> "Product":
        """For operands of these types. The byte instructions take their signs in either order, so `right` is kept."""
        if arithmetic.right.size > 1:
            return cls(arithmetic, arithmetic.left, arithmetic.right)
        wanted = right if arithmetic.left == arithmetic.right else U8 if right == I8 else I8
        return cls(arithmetic, wanted, right, bool(sign_shift(left, wanted)))

    def start(self, sums: Tile) -> Tile:
        """The accumulators for `step`, which begin with these sums."""
        accumulator = self.arithmetic.accumulator
        sums = sums.converted(accumulator).map(lambda vector: vector.view(accumulator.part))
        zero, rows = sums.values[0].like(0), sums.rows
        if self.arithmetic.splits_left:
            rows = [half for row in rows for half in (row, [zero] * len(row))]
        if self.arithmetic.splits_right:
            rows = [[half for low in row for half in (zero, low)] for row in rows]
        return Tile([*rows, [zero] * len(rows[0])] if self.flips_left else rows)

    def step(self, sums: Tile, left: Callable[[int], Value], right: Sequence[Value]) -> Tile:
        """Add `left(row)` times each vector of `right` to each row of accumulators.

        `left(row)` is one group of depths, which is broadcast (an outer product), or a whole vector (dot products).
        It is called just before its row is computed, so that only one register holds the left operand.
        """
        code, right = sums.code, [convert(vector, self.right) for vector in right]
        if self.arithmetic.splits_right:
            right = [half for vector in right for half in (vector >> 8, vector & 255)]
        if self.arithmetic.is_complex:
            return self._complex_step(sums, cache(left), right)

        def factor(row: int) -> Value:
            if self.flips_left and row == sums.height - 1:
                return flip_sign(code.constant(self.left, 0, right[0].lanes))
            value = convert(left(row), self.left)
            if value.lanes != right[0].lanes:
                value = code.isa.broadcast(value, value.lanes or 1, 0, sums.lanes)
            return flip_sign(value) if self.flips_left else value  # after the broadcast, where it costs least

        return _added(sums, factor, right)

    def steps_per_load(self, sums: Tile) -> int:
        """How many steps one load of each left row should serve. Several need a register for each row."""
        code, arithmetic = sums.code, self.arithmetic
        has_room = sums.height * (sums.vectors + 1) + sums.vectors <= vector_registers(code.features) - 2
        # The others have few loads beside their multiplications anyway.
        is_plain = not (arithmetic.is_complex or arithmetic.pairs_rows or arithmetic.left in (I16, I64))
        if not (code.isa.multiplies_by_lane and has_room and is_plain):
            return 1
        return code.lanes(arithmetic.left) // arithmetic.group

    def steps(self, sums: Tile, left: Callable[[int], Value], rights: Iterable[Sequence[Value]]) -> Tile:
        """One step for each of `rights`. `left(row)` has the groups for them all."""
        code, group = sums.code, self.arithmetic.group
        rows = [convert(left(row), self.left) for row in range(sums.height - self.flips_left)]
        if self.flips_left:
            rows = [flip_sign(row) for row in (*rows, rows[0].like(0))]
        for at, right in enumerate(rights):
            factors = [code.isa.broadcast(row, group, at, sums.lanes) for row in rows]
            sums = _added(sums, factors.__getitem__, [convert(vector, self.right) for vector in right])
        return sums

    def _complex_step(self, sums: Tile, left: Callable[[int], Value], right: Sequence[Value]) -> Tile:
        def spread(part: int, row: int) -> Value:
            return convert(left(row), self.left).spread(part, right[0].lanes, self.right.parts)

        def add(sums: Tile, factor: Callable[[int], Value], vectors: Iterable[Value], subtracts: bool = False) -> Tile:
            reals = [vector.view(self.right.part) for vector in vectors]
            return _added(sums, factor, [-vector for vector in reals] if subtracts else reals)

        def with_signs(row: int) -> Value:
            return imaginary(row).view(self.right).conjugate().view(self.right.part)

        real, imaginary, is_conjugate = partial(spread, 0), partial(spread, 1), self.left.conjugated
        if self.arithmetic.splits_left:
            halves = add(Tile(sums.rows[::2]), real, right), add(Tile(sums.rows[1::2]), imaginary, right, is_conjugate)
            return Tile([half.rows[row] for row in range(sums.height // 2) for half in halves])
        sums = add(sums, real, right)
        if not self.left.is_complex:
            return sums
        if sums.height < sums.vectors:  # the same products, with the signs changed on the side that has fewer factors
            return add(sums, with_signs, map(Value.crossed, right), not is_conjugate)
        return add(sums, imaginary, map(Value.times_i, right), is_conjugate)

    def finish(self, sums: Tile) -> Tile:
        """The sums that the accumulators stand for."""
        if self.flips_left:
            *rows, excess = sums.rows
            return without_left_shift(Tile(rows), Tile([excess] * len(rows)))
        if self.arithmetic.splits_right:
            wide = sums.converted(I64).rows
            return Tile([[(high << 8) + low for high, low in zip(row[::2], row[1::2], strict=True)] for row in wide])
        sums = sums.map(lambda vector: vector.view(self.arithmetic.accumulator))
        if self.arithmetic.splits_left:
            join = (lambda real, imaginary: real + imaginary.times_i()) if self.right.is_complex else from_parts
            return Tile(sums.rows[::2]).map(join, Tile(sums.rows[1::2]))
        return sums


def _added(sums: Tile, left: Callable[[int], Value], right: Sequence[Value]) -> Tile:
    def one_row(totals: Sequence[Value], factor: Value) -> list[Value]:
        return [sums.code.isa.dot(total, factor, vector) for total, vector in zip(totals, right, strict=True)]

    return Tile([one_row(totals, left(row)) for row, totals in enumerate(sums.rows)])


def load_group(address: Value, element: Element, group: int, count: int = 1) -> Value:
    """Neighbouring depths of a left operand as a short vector: one group, or `count` of them for `Product.steps`."""
    return address.code.isa.load_groups(address, element, group, count)


def _chain_by_chain(sums: Tile, depth: Index, stride: int, step: Callable[[Tile, Value], Tile], chains: Value) -> Tile:
    """The same bits as `depth_loop` gives from zeros, for a number of chains that is known only at run time."""
    code, leap = sums.code, chains * stride
    whole = code.index(depth) & -leap  # both are powers of two

    def run(begin: Index, end: Index, leap: Index, state: State) -> State:
        return code.fold(begin, end, leap, state, lambda k, state: step(sums.holding(state), k).values)

    def add_chain(first: Value, totals: State) -> State:
        return list(map(Value.__add__, totals, run(first, whole, leap, sums.values)))

    nothing = [value.like(-0.0) for value in sums.values]  # adding +0 would turn a sum of -0 into +0
    return sums.holding(run(whole, depth, stride, code.fold(0, leap, stride, nothing, add_chain)))


def depth_loop(
    sums: Tile,
    depth: Index,
    stride: int,
    step: Callable[[Tile, Value], Tile],
    *,
    chains: Index = 1,
    unrolled: bool = False,
    prefetch: Callable[[Value], None] = lambda _: None,
) -> Tile:
    """`sums = step(sums, k)` for `k` in `range(0, depth, stride)`.

    A small tile has too few accumulators to hide the multiply-add's latency. With several `chains`, neighbouring steps
    go to separate copies of it, which are added at the end; `depth` must then be a multiple of `stride`. If `unrolled`,
    `depth` is a Python integer and all steps make one round. `prefetch(k)` comes before each round.
    """
    if not isinstance(chains, int):
        return _chain_by_chain(sums, depth, stride, step, chains)
    code, size = sums.code, len(sums.values)
    steps = -(-depth // stride) if unrolled and isinstance(depth, int) else chains

    def one_round(first: Value, state: State) -> State:
        tiles = [sums.holding(state[at : at + size]) for at in range(0, len(state), size)]
        prefetch(first)
        for at in range(steps):
            tiles[at % chains] = step(tiles[at % chains], first + at * stride)
        return [value for tile in tiles for value in tile.values]

    has_tail = chains > 1 and not unrolled
    whole = depth - depth % (chains * stride) if has_tail else depth
    zeros = [value.like(0) for value in sums.values]
    state = code.fold(0, whole, steps * stride, sums.values + zeros * (chains - 1), one_round)
    state = [reduce(Value.__add__, state[at::size]) for at in range(size)]
    if has_tail:
        state = code.fold(whole, depth, stride, state, lambda k, state: step(sums.holding(state), k).values)
    return sums.holding(state)
