"""Chooses how to run a kind of call: the form of product, its orientation, the arithmetic and what to pack.

Each way that is valid gets a rough price in cycles, and the cheapest wins. The choice is a pure function of features,
types and facts. It fixes the order of the sums; the tile and the block sizes, which tuning may change, do not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ....hwinfo import CpuFeatures
from ... import registry
from ...activation.functions import BUILTINS
from ...dtypes import I8, U8, Element
from ...jit.primitives import power_of_two
from ...registry import Arithmetic, Variant
from ...runtime.call import OUT, SLOTS
from ..epilogue.steps import Step
from ..packing.strided import Order, sign_shift
from ..slots import LEFT, LEFT_ZERO, RIGHT, RIGHT_ZERO
from .exactness import BYTES, Range, Sums, sums_for
from .problem_key import DENSE, SYMMETRIC, TINY, ProblemKey
from .type_config import TypeConfig

FEW_ROWS = 32  # up to here, or four times as many with AVX-512, packing the right operand does not pay
# Bytes. Not taken from the caches, since the strategy decides the order of the sums.
_FITS_L1, FITS_L2 = 40 << 10, 640 << 10
_CALL_CYCLES = 60


class Form(Enum):
    OUTER = "outer products"
    DOT = "inner products"
    BATCHED_SMALL = "whole matrices in vectors"


class Side(NamedTuple):
    """A factor as the kernel meets it, after any swap. Its lines are rows on the left and columns on the right."""

    slot: int
    element: Element
    lines: int
    line_step: Step
    depth_step: Step
    values: Range

    def bytes(self, depth: int) -> int:
        return self.lines * depth * self.element.size

    @property
    def is_narrow(self) -> bool:
        """Whether a block of its depth is small, however many lines it has."""
        return self.bytes(1) <= 1024

    def order(self, preferred: Order, depth: int) -> Order:
        fits = {
            Order.DEPTHS: self.depth_step == Step.UNIT or depth <= 1,
            Order.LINES: self.line_step == Step.UNIT or self.lines == 1,
        }
        return next((order for order in (preferred, *fits) if fits[order]), Order.NEITHER)


@dataclass(frozen=True)
class Algorithm:
    """If `swapped`, the transposed product is computed: b's columns are the kernel's rows."""

    config: TypeConfig
    problem: ProblemKey
    sums: Sums
    form: Form
    swapped: bool
    variant: Variant
    left: Side
    right: Side
    packs_left: bool
    packs_right: bool

    @property
    def arithmetic(self) -> Arithmetic:
        return self.variant.arithmetic

    @property
    def lanes(self) -> int:
        """Of a vector of sums. A result or a depth that is shorter than a register gets a narrower one."""
        if self.form == Form.OUTER and (self.packs_right or self.config.layout or self.config.variant):
            return self.variant.lanes
        needed = -(-self.problem.depth // self.arithmetic.group) if self.form == Form.DOT else self.right.lines
        return min(self.variant.lanes, max(power_of_two(needed), 16 // self.arithmetic.accumulator.size))

    @property
    def tile(self) -> tuple[int, int]:
        """Rows and columns."""
        if self.form == Form.BATCHED_SMALL:
            return self.left.lines if self.left.lines <= TINY else 1, self.right.lines
        if self.form == Form.OUTER:
            return self.variant.row_tile, self.variant.vectors * self.lanes
        sums = registry.vector_registers(self.variant.features) * 5 // 8
        widest = 8 if self.left.lines <= sums // 8 else 5 if sums >= 20 and self.right.lines % 5 == 0 else 4
        columns = self.right.lines if self.right.lines <= min(widest + 2, 8) else widest
        return max(1, min(sums // columns, 8 if columns <= 2 else 5 if self.left.lines == 5 else 4)), columns

    @property
    def chains(self) -> int:
        """Of sums in the outer form. It follows from the result's size, so that the tile does not change the bits."""
        vectors = self.left.lines * -(-self.right.lines // self.lanes)
        is_long = self.problem.depth >= 64 and not self.config.layout
        return min(8, power_of_two(-(-8 // vectors))) if is_long and vectors < 8 else 1

    @property
    def upper_only(self) -> bool:
        """Whether the result is symmetric, and large enough to compute half of and mirror."""
        problem, signature = self.problem, self.config.signature
        is_plain = not any(map(signature.has, range(OUT + 1, SLOTS))) and self.form == Form.OUTER
        is_large = problem.rows > self.tile[1] and problem.depth >= 32 and problem.steps(OUT)[self.swapped] == Step.UNIT
        return bool(problem.layouts & SYMMETRIC) and is_plain and is_large and not self.config.layout

    def shift(self, side: Side) -> int:
        """What a side's bytes gain to get the signedness that the dot product wants."""
        wanted = self.arithmetic.left if side is self.left else self.arithmetic.right
        if self.arithmetic not in BYTES or self.config.is_quantized:
            return 0
        stored = self.config.layout.element if side is self.right and self.config.layout else side.values.byte(wanted)
        return sign_shift(stored or wanted, wanted)

    def _packing_cycles(self, side: Side, straight: Order) -> float:
        depth, order = self.problem.depth, side.order(straight, self.problem.depth)
        lanes, group = min(16, self.variant.lanes), self.arithmetic.group
        if order == Order.NEITHER:
            return _CALL_CYCLES + 1.2 * side.lines * depth
        lines = side.lines if order == straight == Order.DEPTHS else -(-side.lines // lanes) * lanes
        words = -(-depth // group) if order == straight == Order.LINES else -(-depth // (lanes * group)) * lanes
        reading = side.lines * depth * side.element.size / 48
        return _CALL_CYCLES + reading + lines * words / lanes * (1 if order == straight else 4)

    @property
    def cycles(self) -> float:
        """For one matrix, with its operands in cache."""
        rows, columns, depth = self.left.lines, self.right.lines, self.problem.depth
        arithmetic, (height, width) = self.arithmetic, self.tile
        tiles = -(-rows // height) * -(-columns // width)
        vectors = rows * -(-columns // self.lanes)
        slowness = {registry.INT32: 1.5, registry.INT64: 2.0, registry.SPLIT_INT16_PAIRS: 2.1}.get(arithmetic, 1.0)
        if self.form == Form.BATCHED_SMALL:
            cycles = rows * columns * depth / self.variant.lanes * (0.6 if rows > TINY else 1)
        elif self.form == Form.OUTER:
            steps = -(-depth // arithmetic.group)
            one_step = registry.tile_cycles(self.variant, rows, columns) if self.chains == 1 else 0.7 * vectors + 1
            cycles = slowness * steps * one_step + 12 * tiles + vectors
            cycles *= (1 + width / columns) / 2 if self.upper_only else 1
        else:
            steps, height = -(-depth // (self.lanes * arithmetic.group)), min(height, rows)
            one_step = max(slowness * height * width / 2, (height + width) * 0.9)
            one_step *= 1.4 if min(rows, columns) > 16 else 1  # both operands then come from L2
            cycles = tiles * (steps * one_step + 12 + height * (1.5 * width + 1))
        if columns > 1 and self.problem.steps(OUT)[self.swapped] != Step.UNIT and self.form != Form.BATCHED_SMALL:
            cycles += 2.5 * rows * columns
        if activation := self.config.activation:
            each = BUILTINS[activation].cycles if isinstance(activation, str) else activation.cycles(self.sums.working)
            cycles += vectors * each
        if self.packs_left:
            cycles += self._packing_cycles(self.left, Order.DEPTHS)
        if self.packs_right:
            cycles += self._packing_cycles(self.right, Order.LINES if self.form == Form.OUTER else Order.DEPTHS)
        return cycles


def _sides(config: TypeConfig, problem: ProblemKey, sums: Sums) -> tuple[Side, Side]:
    (a_depth, a_line), (b_line, b_depth) = problem.steps(LEFT), problem.steps(RIGHT)
    element = config.signature.element
    return (
        Side(LEFT, element(LEFT), problem.rows, a_line, a_depth, sums.left),
        Side(RIGHT, element(RIGHT), problem.columns, b_line, b_depth, sums.right),
    )


def _has_same_bits(stored: Element, wanted: Element) -> bool:
    are_integers = stored.kind in "iu" and wanted.kind in "iu" and not stored.swapped
    return stored == wanted or (are_integers and stored.size == wanted.size)


def _outer(config: TypeConfig, problem: ProblemKey, sums: Sums, variant: Variant, left: Side, right: Side) -> Algorithm:
    arithmetic, depth, layout = variant.arithmetic, problem.depth, config.layout
    plain = Algorithm(config, problem, sums, Form.OUTER, left.slot == RIGHT, variant, left, right, False, False)
    step_depth = layout.step_depth if layout else arithmetic.group
    needs_row_work = plain.shift(left) or plain.shift(right) or config.signature.has(RIGHT_ZERO) or config.is_quantized
    is_readable = _has_same_bits(left.element, arithmetic.left) and not problem.depth_remainder % step_depth
    if left.order(Order.DEPTHS, depth) != Order.DEPTHS:
        is_close = left.bytes(depth) <= _FITS_L1 or (left.is_narrow and left.line_step == Step.UNIT)
        is_readable &= step_depth == 1 and (
            (is_close and left.depth_step != Step.ALIASING) or left.lines <= 16 or right.lines <= variant.channel_tile
        )
    stays_in_place = arithmetic.group == 1 and right.order(Order.LINES, depth) == Order.LINES
    if right.element != arithmetic.right:  # it would be converted again for each row of tiles
        stays_in_place &= left.lines <= 2 * variant.row_tile
    if variant.features.avx512f:  # whole cache lines for each step, so L2 is close enough
        is_close = right.bytes(depth) <= FITS_L2 or right.is_narrow
        stays_in_place &= left.lines <= 4 * FEW_ROWS or (is_close and right.depth_step != Step.ALIASING)
    else:
        stays_in_place &= left.lines <= FEW_ROWS or (
            right.bytes(depth) <= _FITS_L1 and right.depth_step != Step.ALIASING
        )
    packs = bool(needs_row_work or not is_readable), not (layout or stays_in_place)
    return Algorithm(config, problem, sums, Form.OUTER, plain.swapped, variant, left, right, *packs)


def _is_batched_small(problem: ProblemKey, variant: Variant) -> bool:
    rows, columns, depth = problem.rows, problem.columns, problem.depth
    if not problem.layouts & DENSE or variant.arithmetic.group > 1 or depth == 0:
        return False
    if (columns > 1 and problem.steps(OUT)[0] != Step.UNIT) or (
        rows > TINY and depth > 1 and problem.steps(LEFT)[0] != Step.UNIT
    ):
        return False
    if rows > TINY:
        return 2 * max(depth, columns) <= variant.lanes + 2
    return max(rows * depth, depth * columns, rows * columns) <= 2 * variant.lanes


def candidates_for(config: TypeConfig, problem: ProblemKey, features: CpuFeatures) -> Iterator[Algorithm]:
    sums = sums_for(config, problem)
    a, b = _sides(config, problem, sums)
    layout, forced = config.layout, config.variant
    has_zero_points = config.signature.has(LEFT_ZERO) or config.signature.has(RIGHT_ZERO)
    for arithmetic, limit in sums.options.items():
        rows = registry.best_rows("gemm", arithmetic, features)
        if forced:
            rows = (forced,) if forced.arithmetic == arithmetic else ()
        if not rows or (has_zero_points and arithmetic.group == 1):
            continue
        if layout:
            is_too_deep = config.exact and limit < min(problem.depth, packed_depth_limit(layout.element))
            if not (arithmetic.group > layout.group or is_too_deep or layout.width % rows[0].lanes):
                yield _outer(config, problem, sums, registry.best_tile(rows, a.lines, b.lines), a, b)
                if not config.exact:
                    return  # a row's sums must not depend on how many rows there are
            continue
        for left, right in ((a, b),) if has_zero_points else ((a, b), (b, a)):
            yield _outer(config, problem, sums, registry.best_tile(rows, left.lines, right.lines), left, right)
            if problem.layouts & SYMMETRIC:  # a narrower tile wastes less along the diagonal
                yield from (_outer(config, problem, sums, row, left, right) for row in rows if row.vectors in (2, 3))
            packs = [side.order(Order.DEPTHS, problem.depth) != Order.DEPTHS for side in (left, right)]
            needs_other_bytes = arithmetic in BYTES and (any(packs) or not {a.element, b.element} <= {I8, U8})
            if not (forced or has_zero_points or needs_other_bytes or arithmetic.splits_right):
                yield Algorithm(config, problem, sums, Form.DOT, left is b, rows[0], left, right, *packs)
        if not (forced or has_zero_points) and _is_batched_small(problem, rows[0]):
            yield Algorithm(config, problem, sums, Form.BATCHED_SMALL, False, rows[0], a, b, False, False)


def packed_depth_limit(stored: Element) -> int:
    """The deepest block of a `PackedMatrix`."""
    return 2048 if stored.size == 1 else 512 if stored.size < 8 else 384


def choose(config: TypeConfig, problem: ProblemKey, features: CpuFeatures) -> Algorithm:
    ways = list(candidates_for(config, problem, features))
    if not ways:
        operands = " and ".join(str(config.signature.element(slot).native_order) for slot in (LEFT, RIGHT))
        raise ValueError(
            f"variant {config.variant} cannot give the {config.result} product of these {operands} operands"
            f"{', as they are packed' if config.layout else ''}; kernels.variants('gemm', dtype) lists those that can"
        )
    return min(ways, key=lambda way: way.cycles)
