"""An algorithm is one candidate for running a kind of call: a form of product, its orientation, the arithmetic, the
register tile (MR x NR) and what to pack.

Each form is a subclass, among which `select` chooses. The algorithm fixes the order of the sums. The tile and the
blocks' width, which tuning may change, do not.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar, NamedTuple, Self

from ... import registry
from ...dtypes import Element
from ...jit.primitives import power_of_two
from ...registry import Arithmetic, Variant
from ...runtime.call import OUT
from ...simd.routine import Routine
from ...tiles.panels import PanelLayout
from ...tiles.quantized_panels import Int8Layout
from ...tiles.signs import sign_shift
from ..epilogue.access import Stride
from ..forms.contract import Microkernel, SharedFields
from ..forms.outer import Shift
from ..packing.packer import SHORT_WORDS, Packer
from ..packing.row_quantizer import bytes_per_depth
from ..packing.source import Order
from ..scatter.runs import Runs, Scattering
from ..slots import LEFT_ZERO, RIGHT, RIGHT_ZERO
from .exactness import BYTES, Range, Sums
from .problem_key import SYMMETRIC, ProblemKey
from .stack_key import StackKey
from .type_config import TypeConfig

# Bytes. Not taken from this CPU's caches, since the algorithm decides the order of the sums.
FITS_L1, FITS_L2 = 40 << 10, 640 << 10
_CALL_CYCLES = 60
_RUN_CYCLES = 4000
_SLOWNESS = {registry.INT32: 1.5, registry.INT64: 2.0, registry.SPLIT_INT16_PAIRS: 2.1}
_SLOWNESS |= dict.fromkeys(registry.COMPLEX.values(), 2.0)
# Neon takes two half-rate instructions for a pair, and has none for int64. Pairs win a tie, since they are smallest.
_NEON_SLOWNESS = _SLOWNESS | {registry.INT16_PAIRS: 3.6, registry.INT32: 4.0, registry.INT64: 8.0}
COMPLEX_DEPTH = 128  # KC. Each step adds two terms to a sum


class Side(NamedTuple):
    """A factor as the kernel meets it, after any swap. Its lines are rows on the left and columns on the right."""

    slot: int
    element: Element
    lines: int
    line_step: Stride
    depth_step: Stride
    values: Range
    scattering: Scattering | None = None

    def bytes(self, depth: int) -> int:
        return self.lines * depth * self.element.size

    @property
    def is_narrow(self) -> bool:
        """Whether it has so few lines that any block of its depth is small."""
        return self.bytes(1) <= 1024

    def order(self, preferred: Order, depth: int) -> Order:
        """Which neighbours are adjacent in memory. An axis of length one suits the `preferred` order, but is not
        worth a transposition.
        """
        axes = {Order.DEPTHS: (self.depth_step, depth), Order.LINES: (self.line_step, self.lines)}
        if axes[preferred][0] == Stride.UNIT or axes[preferred][1] <= 1:
            return preferred
        return next((order for order, (step, size) in axes.items() if step == Stride.UNIT and size > 1), Order.NEITHER)


class Packing(NamedTuple):
    """Whether each call copies an operand into the kernel's layout, and why."""

    packs: bool
    reason: str


IN_PLACE = Packing(False, "a copy would cost more than it saves")
REORDERED = Packing(True, "its elements are not adjacent in the order that the kernel reads")
SCATTERED = Packing(True, "it spans more axes than two strides can describe, so the packer follows tables of offsets")


class Prefetching(NamedTuple):
    """Whether kernels fetch the next rows, the next block of the right operand, and the stack's next matrices."""

    left: bool
    right: bool
    stack: bool


def packed_depth_limit(stored: Element) -> int:
    """KC of a `PackedMatrix`."""
    if stored.is_complex:
        return COMPLEX_DEPTH
    return 2048 if stored.size == 1 else 512 if stored.size < 8 else 384


@dataclass(frozen=True)
class Algorithm(ABC):
    """A form gives its `candidates`, `tile`, `product_cycles`, `depth_limit` and `kernel`. The rest has defaults."""

    form: ClassVar[str]  # as `explain` names it
    summary: ClassVar[str]
    # Which neighbours the kernel wants adjacent on the right. On the left it is always the depths.
    right_order: ClassVar[Order] = Order.LINES
    is_tunable: ClassVar[bool] = False
    needs_scratch: ClassVar[bool] = False  # for copies that the kernel makes itself
    walks_down: ClassVar[bool] = False  # whether the kernel does a block's tiles column by column

    config: TypeConfig
    problem: ProblemKey
    sums: Sums
    variant: Variant
    left: Side
    right: Side
    left_packing: Packing = IN_PLACE
    right_packing: Packing = IN_PLACE
    tile_reason: str = "follows from the form and the result's shape"
    generic_tile: tuple[int, int] | None = None
    has_run_time_chains: bool = False

    @classmethod
    @abstractmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        """The valid algorithms of this form in one orientation. `variants` share an arithmetic, and differ in tile."""

    @property
    @abstractmethod
    def tile(self) -> tuple[int, int]:
        """MR and NR: the rows and columns of the result that the microkernel keeps in registers."""

    @property
    @abstractmethod
    def product_cycles(self) -> float:
        """The microkernels' rough cost for one matrix, without packing or the epilogue."""

    @property
    @abstractmethod
    def depth_limit(self) -> int:
        """KC. It decides the rounding, so it must not depend on the caches, the threads or the tile."""

    @abstractmethod
    def kernel(self, shared: SharedFields, columns: int, prefetching: Prefetching) -> Microkernel:
        """For tiles of `shared["rows"]` by `columns`: MR x NR, or less at an edge."""

    @property
    def lanes(self) -> int:
        """Of a vector of sums."""
        return self.lanes_for(self.right.lines)

    @property
    def chains(self) -> int:
        """Independent sums for each element. Like KC, it must not depend on the caches, the threads or tuning."""
        return 1

    def can_follow(self, model: "Algorithm") -> bool:
        """Whether its kernels can take the KC and the chains of another algorithm."""
        return True

    def generic(self, chains: int) -> "Algorithm":
        """The same sums by kernels whose edges are run-time values, for a cold shape. A form may have none."""
        return self

    @property
    def is_generic(self) -> bool:
        return self.generic_tile is not None

    @property
    def edge_multiple(self) -> int:
        """A generic kernel serves all edges whose columns round up to the same multiple of this."""
        return self.lanes

    @property
    def lower_only(self) -> bool:
        """Whether half of a symmetric result is computed, and then mirrored."""
        return False

    @property
    def is_hermitian(self) -> bool:
        """Whether the half that is mirrored is conjugated too."""
        return self.lower_only and self.left.element.conjugated != self.right.element.conjugated

    @property
    def can_mirror(self) -> bool:
        problem, config = self.problem, self.config
        if not problem.layouts & SYMMETRIC or config.layout or config.epilogue_slots:
            return False
        if self.arithmetic.is_complex and config.signature.has(OUT) and config.signature.element(OUT).swapped:
            return False  # the mirror changes signs in the machine's byte order
        return problem.depth >= 32 and self.out_step == Stride.UNIT

    @property
    def streams_right(self) -> bool:
        """Whether a large row-major right operand is read in place, a few rows at a time."""
        return False

    @property
    def streams_panels(self) -> bool:
        """Whether packed weights are read in the order in which they lie, by a tile as wide as a panel."""
        return False

    @property
    def right_bytes(self) -> int:
        """That the right operand takes in memory."""
        layout, depth = self.config.layout, self.problem.depth
        return layout.block_bytes(depth) * self.right.lines // layout.width if layout else self.right.bytes(depth)

    @property
    def most_split_off(self) -> int:
        """How many columns past the last whole vector are better done as a product of their own, at suitable sizes."""
        return 0

    @property
    def panels(self) -> PanelLayout | None:
        """The layout in which the kernel reads the right operand, unless it reads plain rows or columns."""
        return None

    @property
    def run_length(self) -> int:
        """How many matrices of a stack are packed and multiplied at a time. They stay in L1 for the edge kernels."""
        if self.config.is_quantized or self.right_is_crossed:
            return 1
        nr, depth = self.tile[1], self.problem.depth
        lines = self.packs_left * self.left.lines + self.packs_right * -(-self.right.lines // nr) * nr
        packed_bytes = lines * (depth * self.arithmetic.accumulator.size + 64)
        return max(1, min(int(_RUN_CYCLES / (self.cycles + 1)) + 1, FITS_L1 // 2 // packed_bytes if lines else 1024))

    @property
    def out_step(self) -> Stride:
        """How `out` moves along the kernel's rows."""
        return Stride.UNIT if self.right.lines == 1 else self.problem.steps(OUT)[self.swapped]

    @property
    def right_is_crossed(self) -> bool:
        """Whether a scattered right operand is packed by transposing the first two axes of its columns."""
        return False

    @property
    def out_runs(self) -> Runs | None:
        """Along the kernel's rows, if the result is scattered."""
        scattering = self.config.scattering(OUT)
        return scattering.along(not self.swapped) if scattering else None

    @property
    def stores_columns(self) -> bool:
        """Whether `out` is transposed for the kernel, so that each column of a tile is one run of memory."""
        is_transposed = self.out_step > Stride.UNIT and self.problem.steps(OUT)[not self.swapped] == Stride.UNIT
        return is_transposed and self.left.lines > 1 and not (self.is_generic or self.out_runs)

    def prefetches(self, last_level: int) -> tuple[bool, bool]:
        """Whether the kernel prefetches the left and the right operand, given the last-level cache's size."""
        return False, False

    @property
    def swapped(self) -> bool:
        """Whether the transposed product is computed, with b's columns as the kernel's rows."""
        return self.left.slot == RIGHT

    @property
    def arithmetic(self) -> Arithmetic:
        return self.variant.arithmetic

    @property
    def splits_left(self) -> bool:
        """Whether a row's real and imaginary parts get sums of their own.

        Those of a single dot product do, as in BLAS, so that a vector times its conjugate is exactly real.
        """
        is_one_sum = self.left.lines == self.right.lines == 1 and not self.config.layout
        return self.arithmetic.splits_left or (self.arithmetic.left.is_complex and is_one_sum)

    @property
    def packs_left(self) -> bool:
        return self.left_packing.packs

    @property
    def packs_right(self) -> bool:
        return self.right_packing.packs

    @property
    def slowness(self) -> float:
        """The time of a multiply-add in this arithmetic, over that of one in floats."""
        return (_NEON_SLOWNESS if self.variant.features.neon else _SLOWNESS).get(self.arithmetic, 1.0)

    @property
    def tile_count(self) -> int:
        mr, nr = self.tile
        return -(-self.left.lines // mr) * -(-self.right.lines // nr)

    @property
    def result_vectors(self) -> int:
        return self.left.lines * -(-self.right.lines // self.lanes)

    @property
    def packed_left_size(self) -> int:
        """The bytes that a packed row needs for each depth."""
        left, layout = self.arithmetic.left, self.config.layout
        if isinstance(layout, Int8Layout):
            return bytes_per_depth(left, self.sums.total, bool(layout.offsets))
        return left.size

    @property
    def packed_right_size(self) -> int:
        """The same for a packed column."""
        return self.arithmetic.right.size

    @property
    def right_header(self) -> int:
        """The bytes before the steps of NR packed columns."""
        return self.panels.header_bytes if self.panels else 0

    @property
    def depth_multiple(self) -> int:
        """A packed block takes room for a multiple of this depth, which is a power of two."""
        return 1

    @property
    def may_decline(self) -> bool:
        """Whether its kernels may find values that they cannot take (see `fast_calls.py`)."""
        return False

    def prepared(self, packer: Packer) -> Routine:
        """The routine that packs an operand, given the one that makes its plain copy."""
        return packer

    def lanes_for(self, needed: int) -> int:
        """What is shorter than a register gets a narrower one, down to 16 bytes."""
        return min(self.variant.lanes, max(power_of_two(needed), 16 // self.arithmetic.accumulator.size))

    def _sign_shift(self, side: Side) -> int:
        """What a side's bytes gain to get the signedness that the dot product wants."""
        wanted = self.arithmetic.left if side is self.left else self.arithmetic.right
        if self.arithmetic not in BYTES or self.config.is_quantized:
            return 0
        stored = self.config.layout.element if side is self.right and self.config.layout else side.values.byte(wanted)
        return sign_shift(stored or wanted, wanted)

    @property
    def left_shift(self) -> Shift:
        return Shift(self._sign_shift(self.left), LEFT_ZERO if self.config.signature.has(LEFT_ZERO) else None)

    @property
    def right_shift(self) -> Shift:
        return Shift(self._sign_shift(self.right), RIGHT_ZERO if self.config.signature.has(RIGHT_ZERO) else None)

    def _packing_cycles(self, side: Side, wanted: Order) -> float:
        depth, order = self.problem.depth, side.order(wanted, self.problem.depth)
        lanes, group = min(16, self.variant.lanes), self.arithmetic.group
        call = _CALL_CYCLES if self.problem.matrices == 1 else _CALL_CYCLES / 3  # a run shares the driver's part
        if side is self.right and self.right_is_crossed:
            return call + 6 * depth * side.lines / lanes
        if order == Order.NEITHER:
            padded = max(6, min(power_of_two(side.lines), -(-side.lines // lanes) * lanes))
            return call + 1.2 * depth * (padded if wanted == Order.LINES else side.lines)
        words = -(-depth // group)
        across, along = -(-side.lines // lanes), -(-words // lanes)
        copying: float
        if order == wanted:
            copying = side.lines * along if wanted == Order.DEPTHS else across * words
        else:  # each square takes a load for each lane, and shuffles and a store for each vector that it fills
            filled = power_of_two(side.lines) if wanted == Order.DEPTHS else lanes if words > SHORT_WORDS else 0
            copying = across * along * (lanes + 3 * min(lanes, max(filled, SHORT_WORDS)))
        if side.scattering:
            runs = side.scattering.along(order == Order.DEPTHS)
            copying += side.lines * depth * runs.moves(lanes) / lanes
        return call + side.lines * depth * side.element.size / 48 + copying

    @property
    def _scattering_cycles(self) -> float:
        """For a result whose rows are not runs of memory."""
        rows, columns = self.left.lines, self.right.lines
        if not self.stores_columns or self.out_step == Stride.ALIASING:
            return 2.5 * rows * columns
        one_store = 2 if rows <= 32 else 8  # the columns of a taller result lie in cache lines far apart
        return columns * (-(-rows // self.tile[0]) * one_store + 0.2 * rows)

    @property
    def _interleaving_cycles(self) -> float:
        """Where the stack is innermost in memory, each element of one matrix lies in a cache line of its own."""
        problem, stack = self.problem, StackKey.decode(self.problem.layouts)
        if self.needs_scratch or stack.length < 8:
            return 0
        cycles = 0.0
        for slot in stack.innermost:
            lines = prod(problem.extents(slot))
            is_crowded = lines > 1 and set(problem.steps(slot)) <= {Stride.STILL, Stride.ALIASING}  # in few cache sets
            cycles += lines * (8 if is_crowded else 1 if 64 * lines > FITS_L1 else 0)
        return cycles

    @property
    def cycles(self) -> float:
        """The rough cost of one matrix, with its operands in cache."""
        cycles = self.product_cycles
        if self.out_step != Stride.UNIT:
            cycles += self._scattering_cycles
        elif self.out_runs:
            cycles += self.result_vectors * self.out_runs.moves(self.lanes)
        cycles += self.result_vectors * self.sums.epilogue.cycles + self._interleaving_cycles
        if self.packs_left:
            cycles += self._packing_cycles(self.left, Order.DEPTHS)
        if self.packs_right:
            cycles += self._packing_cycles(self.right, self.right_order)
        return cycles
