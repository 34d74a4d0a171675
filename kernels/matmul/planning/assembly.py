"""Turns a strategy into the routines that carry it out."""

from dataclasses import dataclass

from ...runtime.call import LEFT_ZERO, OUT, RIGHT_ZERO, SLOTS
from ...runtime.elements import integer
from ...runtime.primitives import power_of_two
from ...simd.routine import Routine
from ...subgroup.panels import PanelLayout
from ..microkernels.contract import Microkernel
from ..microkernels.epilogue import Access, Epilogue, Step
from ..microkernels.flat import Dense, FlatKernel
from ..microkernels.inner import InnerKernel
from ..microkernels.outer import OuterKernel, Shift
from ..microkernels.packing import Order, Packer
from ..microkernels.prefetch import Prefetch
from ..microkernels.row_quantizer import RowQuantizer
from .blocking import Blocking
from .facts import SHARED_LEFT, SHARED_RIGHT, TINY
from .strategy import FITS_L2, Form, Side, Strategy


@dataclass(frozen=True)
class Assembly:
    """Describes routines, and compiles none."""

    strategy: Strategy
    blocking: Blocking

    @property
    def epilogue(self) -> Epilogue:
        strategy, recipe = self.strategy, self.strategy.recipe
        accesses = []
        for slot in (OUT, *filter(recipe.request.has, range(OUT + 1, SLOTS))):
            columns, rows = strategy.facts.steps(slot)[:: -1 if strategy.swapped else 1]
            if slot == OUT and (strategy.right.lines == 1 or strategy.form == Form.FLAT):
                columns = Step.UNIT
            element = recipe.request.element(slot) if recipe.request.has(slot) else recipe.result
            accesses.append(Access(slot, element, slot == OUT or rows != Step.STILL, min(columns, Step.STRIDED)))
        sums, exact_bias = strategy.sums, recipe.has_exact_bias and bool(recipe.real)
        requantizes = bool(recipe.real) and not recipe.result.is_float
        return Epilogue(
            tuple(accesses), sums.total, sums.working, recipe.activation, exact_bias, sums.checked, requantizes
        )

    def _shift(self, side: Side, slot: int) -> Shift:
        return Shift(self.strategy.shift(side), slot if self.strategy.recipe.request.has(slot) else None)

    @property
    def left_shift(self) -> Shift:
        return self._shift(self.strategy.left, LEFT_ZERO)

    @property
    def right_shift(self) -> Shift:
        return self._shift(self.strategy.right, RIGHT_ZERO)

    @property
    def panels(self) -> PanelLayout | None:
        """The layout in which the outer form reads the right operand, unless it reads it in place."""
        strategy, arithmetic = self.strategy, self.strategy.arithmetic
        if strategy.form != Form.OUTER or not strategy.packs_right:
            return strategy.recipe.layout
        return PanelLayout(arithmetic.right, arithmetic.group, strategy.tile[1], has_sums=bool(self.left_shift))

    def _packer(self, side: Side, straight: Order, shift: Shift, other_shift: Shift) -> Packer:
        strategy, arithmetic = self.strategy, self.strategy.arithmetic
        return Packer(
            strategy.variant.features,
            side.element,
            side.order(straight, strategy.facts.depth),
            arithmetic.left if side is strategy.left else arithmetic.right,
            arithmetic.group,
            self.panels if straight == Order.LINES else None,
            most_lines=min(16, power_of_two(side.lines)),
            prefetches=side.bytes(strategy.facts.depth) > 2 * FITS_L2,
            flips=bool(shift.constant),
            sums=arithmetic if other_shift else None,
        )

    @property
    def left_packer(self) -> Routine | None:
        strategy = self.strategy
        if not strategy.packs_left:
            return None
        packer = self._packer(strategy.left, Order.DEPTHS, self.left_shift, self.right_shift)
        if strategy.recipe.is_quantized:
            return RowQuantizer(packer.features, packer.source, packer.order != Order.DEPTHS, packer.element)
        return packer

    @property
    def right_packer(self) -> Routine | None:
        straight = Order.LINES if self.strategy.form == Form.OUTER else Order.DEPTHS
        packer = self._packer(self.strategy.right, straight, self.right_shift, self.left_shift)
        return packer if self.strategy.packs_right else None

    @property
    def mirror(self) -> Routine | None:
        """Copies a symmetric result's upper part to its lower."""
        bits = integer(self.strategy.recipe.result.size)
        packer = Packer(self.strategy.variant.features, bits, Order.LINES, bits, 1, exact=True)
        return packer if self.strategy.upper_only else None

    def _dense(self, side: Side, lines: int, is_shared: bool) -> Dense:
        depth = self.strategy.facts.depth
        item = 0 if is_shared else lines * depth
        return Dense(item, depth, 1) if side.order(Order.DEPTHS, depth) == Order.DEPTHS else Dense(item, 1, lines)

    def kernel(self, rows: int, columns: int) -> Microkernel:
        """For tiles of this size, which is the strategy's own or that of an edge."""
        strategy, facts, arithmetic = self.strategy, self.strategy.facts, self.strategy.arithmetic
        left = arithmetic.left if strategy.packs_left or strategy.form == Form.OUTER else strategy.left.element
        right = arithmetic.right if strategy.packs_right else strategy.right.element
        lanes = {Form.OUTER: strategy.lanes, Form.INNER: power_of_two(columns), Form.FLAT: columns}[strategy.form]
        accumulates = facts.depth > self.blocking.depth
        is_repeated = facts.matrices * facts.rows * facts.columns >= 4096  # enough to pay for a kernel of its own
        known_depth = facts.depth if facts.depth <= 16 and (is_repeated or strategy.form == Form.FLAT) else None
        common = (
            *(strategy.variant.features, arithmetic, self.epilogue, left),
            *(
                rows,
                -(-columns // lanes),
                lanes,
                columns % lanes != 0,
                accumulates,
                strategy.upper_only,
                known_depth,
                self.blocking.prefetching.stack,
            ),
        )
        if strategy.form == Form.INNER:
            return InnerKernel(*common, right, strategy.lanes, columns, facts.depth >= 16 * strategy.lanes)
        if strategy.form == Form.FLAT:
            by_rows = facts.rows > TINY
            left_order = self._dense(strategy.left, rows, not by_rows and bool(facts.layouts & SHARED_LEFT))
            right_order = self._dense(strategy.right, columns, by_rows or bool(facts.layouts & SHARED_RIGHT))
            return FlatKernel(*common, right, left_order, right_order, by_rows)
        stripes = -(-strategy.left.lines // strategy.tile[0]) if self.blocking.prefetching.right else 0
        return OuterKernel(
            *common,
            self.panels or right,
            within_panel=not self.panels or self.panels.width % strategy.tile[1] == 0,
            left_is_strided=not strategy.packs_left and strategy.left.order(Order.DEPTHS, facts.depth) != Order.DEPTHS,
            left_shift=self.left_shift,
            right_shift=self.right_shift,
            prefetch=Prefetch(self.blocking.prefetching.left, stripes, strategy.tile[0] if stripes else 0),
            chains=strategy.chains,
        )
