"""Turns a strategy into the routines that carry it out."""

from dataclasses import dataclass

from ...dtypes import integer
from ...jit.primitives import power_of_two
from ...runtime.call import OUT, SLOTS
from ...simd.routine import Routine
from ...tiles.panels import PanelLayout
from ..epilogue.steps import Access, Epilogue, Step
from ..forms.batched_small import BatchedSmallKernel, Dense
from ..forms.contract import Microkernel
from ..forms.dot import DotKernel
from ..forms.outer import OuterKernel, Shift
from ..forms.prefetch import Prefetch
from ..forms.quantized import QuantizedKernel
from ..packing.row_quantizer import RowQuantizer
from ..packing.strided import Order, Packer
from ..slots import LEFT_ZERO, RIGHT_ZERO
from .algorithm import FITS_L2, Algorithm, Form, Side
from .blocking import Blocking
from .problem_key import SHARED_LEFT, SHARED_RIGHT, TINY


@dataclass(frozen=True)
class KernelSet:
    """Describes routines, and compiles none."""

    algorithm: Algorithm
    blocking: Blocking

    @property
    def epilogue(self) -> Epilogue:
        algorithm, config = self.algorithm, self.algorithm.config
        accesses = []
        for slot in (OUT, *filter(config.signature.has, range(OUT + 1, SLOTS))):
            columns, rows = algorithm.problem.steps(slot)[:: -1 if algorithm.swapped else 1]
            if slot == OUT and (algorithm.right.lines == 1 or algorithm.form == Form.BATCHED_SMALL):
                columns = Step.UNIT
            element = config.signature.element(slot) if config.signature.has(slot) else config.result
            accesses.append(Access(slot, element, slot == OUT or rows != Step.STILL, min(columns, Step.STRIDED)))
        sums, exact_bias = algorithm.sums, config.has_exact_bias and bool(config.real)
        requantizes = bool(config.real) and not config.result.is_float
        return Epilogue(
            tuple(accesses), sums.total, sums.working, config.activation, exact_bias, sums.checked, requantizes
        )

    def _shift(self, side: Side, slot: int) -> Shift:
        return Shift(self.algorithm.shift(side), slot if self.algorithm.config.signature.has(slot) else None)

    @property
    def left_shift(self) -> Shift:
        return self._shift(self.algorithm.left, LEFT_ZERO)

    @property
    def right_shift(self) -> Shift:
        return self._shift(self.algorithm.right, RIGHT_ZERO)

    @property
    def panels(self) -> PanelLayout | None:
        """The layout in which the outer form reads the right operand, unless it reads it in place."""
        algorithm, arithmetic = self.algorithm, self.algorithm.arithmetic
        if algorithm.form != Form.OUTER or not algorithm.packs_right:
            return algorithm.config.layout
        return PanelLayout(arithmetic.right, arithmetic.group, algorithm.tile[1], has_sums=bool(self.left_shift))

    def _packer(self, side: Side, straight: Order, shift: Shift, other_shift: Shift) -> Packer:
        algorithm, arithmetic = self.algorithm, self.algorithm.arithmetic
        return Packer(
            algorithm.variant.features,
            side.element,
            side.order(straight, algorithm.problem.depth),
            arithmetic.left if side is algorithm.left else arithmetic.right,
            arithmetic.group,
            self.panels if straight == Order.LINES else None,
            most_lines=min(16, power_of_two(side.lines)),
            prefetches=side.bytes(algorithm.problem.depth) > 2 * FITS_L2,
            flips=bool(shift.constant),
            sums=arithmetic if other_shift else None,
        )

    @property
    def left_packer(self) -> Routine | None:
        algorithm = self.algorithm
        if not algorithm.packs_left:
            return None
        packer = self._packer(algorithm.left, Order.DEPTHS, self.left_shift, self.right_shift)
        if algorithm.config.is_quantized:
            return RowQuantizer(packer.features, packer.source, packer.order != Order.DEPTHS, packer.element)
        return packer

    @property
    def right_packer(self) -> Routine | None:
        straight = Order.LINES if self.algorithm.form == Form.OUTER else Order.DEPTHS
        packer = self._packer(self.algorithm.right, straight, self.right_shift, self.left_shift)
        return packer if self.algorithm.packs_right else None

    @property
    def mirror(self) -> Routine | None:
        """Copies a symmetric result's upper part to its lower."""
        bits = integer(self.algorithm.config.result.size)
        packer = Packer(self.algorithm.variant.features, bits, Order.LINES, bits, 1, exact=True)
        return packer if self.algorithm.upper_only else None

    def _dense(self, side: Side, lines: int, is_shared: bool) -> Dense:
        depth = self.algorithm.problem.depth
        item = 0 if is_shared else lines * depth
        return Dense(item, depth, 1) if side.order(Order.DEPTHS, depth) == Order.DEPTHS else Dense(item, 1, lines)

    def kernel(self, rows: int, columns: int) -> Microkernel:
        """For tiles of this size, which is the strategy's own or that of an edge."""
        algorithm, problem, arithmetic = self.algorithm, self.algorithm.problem, self.algorithm.arithmetic
        left = arithmetic.left if algorithm.packs_left or algorithm.form == Form.OUTER else algorithm.left.element
        right = arithmetic.right if algorithm.packs_right else algorithm.right.element
        lanes = {Form.OUTER: algorithm.lanes, Form.DOT: power_of_two(columns), Form.BATCHED_SMALL: columns}[
            algorithm.form
        ]
        accumulates = problem.depth > self.blocking.depth
        is_repeated = problem.matrices * problem.rows * problem.columns >= 4096  # enough to pay for a kernel of its own
        known_depth = (
            problem.depth if problem.depth <= 16 and (is_repeated or algorithm.form == Form.BATCHED_SMALL) else None
        )
        common = (
            *(algorithm.variant.features, arithmetic, self.epilogue, left),
            *(
                rows,
                -(-columns // lanes),
                lanes,
                columns % lanes != 0,
                accumulates,
                algorithm.upper_only,
                known_depth,
                self.blocking.prefetching.stack,
            ),
        )
        if algorithm.form == Form.DOT:
            return DotKernel(*common, right, algorithm.lanes, columns, problem.depth >= 16 * algorithm.lanes)
        if algorithm.form == Form.BATCHED_SMALL:
            by_rows = problem.rows > TINY
            left_order = self._dense(algorithm.left, rows, not by_rows and bool(problem.layouts & SHARED_LEFT))
            right_order = self._dense(algorithm.right, columns, by_rows or bool(problem.layouts & SHARED_RIGHT))
            return BatchedSmallKernel(*common, right, left_order, right_order, by_rows)
        stripes = -(-algorithm.left.lines // algorithm.tile[0]) if self.blocking.prefetching.right else 0
        return (QuantizedKernel if algorithm.config.is_quantized else OuterKernel)(
            *common,
            self.panels or right,
            within_panel=not self.panels or self.panels.width % algorithm.tile[1] == 0,
            left_is_strided=not algorithm.packs_left
            and algorithm.left.order(Order.DEPTHS, problem.depth) != Order.DEPTHS,
            left_shift=self.left_shift,
            right_shift=self.right_shift,
            prefetch=Prefetch(self.blocking.prefetching.left, stripes, algorithm.tile[0] if stripes else 0),
            chains=algorithm.chains,
        )
