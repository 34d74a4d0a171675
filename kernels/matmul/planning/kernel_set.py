"""Turns an algorithm into the routines that carry it out."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

from .... import hwinfo
from ....hwinfo import CpuFeatures
from ...dtypes import integer
from ...jit.primitives import power_of_two
from ...runtime.call import OUT
from ...simd.routine import Routine
from ...tiles.quantized_panels import Int8Layout
from ..epilogue.access import Access, Stride
from ..epilogue.pipeline import Epilogue
from ..forms.contract import Microkernel, SharedFields
from ..forms.outer import Shift
from ..packing.complex_mirror import ComplexMirror
from ..packing.packer import Packer
from ..packing.row_quantizer import RowQuantizer
from ..packing.source import Order, Repeated, Source, Strided
from ..scatter.source import Crossed, Scattered
from . import tuned
from .algorithm import FITS_L1, FITS_L2, Algorithm, Side
from .blocking import Blocking, SumOrder, blocking_for
from .problem_key import TINY, ProblemKey
from .select import candidates_for, choose, sums_alike
from .stack_key import StackKey
from .type_config import TypeConfig


@dataclass(frozen=True)
class KernelSet:
    """Describes routines, and compiles none."""

    algorithm: Algorithm
    order: SumOrder
    blocking: Blocking
    is_tuned: bool = False

    @cached_property
    def epilogue(self) -> Epilogue:
        algorithm, config = self.algorithm, self.algorithm.config
        accesses = []
        for slot in (OUT, *config.epilogue_slots):
            columns, rows = algorithm.problem.steps(slot)[:: -1 if algorithm.swapped else 1]
            columns = algorithm.out_step if slot == OUT else columns
            element = config.signature.element(slot) if config.signature.has(slot) else config.result
            has_rows, by_columns = slot == OUT or rows != Stride.STILL, slot == OUT and algorithm.stores_columns
            access = Access(slot, element, has_rows, min(columns, Stride.STRIDED), by_columns)
            accesses.append(self._scattered(access) if slot == OUT else access)
        return replace(algorithm.sums.epilogue, accesses=tuple(accesses))

    def _scattered(self, access: Access) -> Access:
        algorithm, runs = self.algorithm, self.algorithm.out_runs
        if runs and algorithm.right_order == Order.DEPTHS:  # the dot form's tiles may have any width
            runs = runs.from_anywhere
        return access._replace(runs=runs, rows_slot=algorithm.left.slot) if runs else access

    def _source(self, side: Side, wanted: Order) -> Source:
        order = side.order(wanted, self.algorithm.problem.depth)
        if not side.scattering:
            is_one_number = side.line_step == side.depth_step == Stride.STILL
            return (Repeated if is_one_number else Strided)(side.element, order)
        lines, depths, _ = side.scattering
        return Scattered(side.element, order, lines if wanted == Order.LINES else lines.from_anywhere, depths)

    def _packer(self, side: Side, wanted: Order, shift: Shift, other_shift: Shift) -> Packer:
        algorithm, arithmetic = self.algorithm, self.algorithm.arithmetic
        size, stack = side.bytes(algorithm.problem.depth), StackKey.decode(algorithm.problem.layouts)
        is_far = size > (FITS_L1 if stack.is_from_memory and side.slot not in stack.shared else 2 * FITS_L2)
        return Packer(
            algorithm.variant.features,
            self._source(side, wanted),
            arithmetic.left if side is algorithm.left else arithmetic.right,
            arithmetic.group,
            algorithm.panels if wanted == Order.LINES else None,
            most_lines=16 if algorithm.is_generic else min(16, power_of_two(side.lines)),
            prefetches=not algorithm.is_generic and is_far,
            flips=bool(shift.constant),
            sums=arithmetic if other_shift else None,
        )

    @property
    def left_packer(self) -> Routine | None:
        algorithm = self.algorithm
        if not algorithm.packs_left:
            return None
        packer = self._packer(algorithm.left, Order.DEPTHS, algorithm.left_shift, algorithm.right_shift)
        if isinstance(layout := algorithm.config.layout, Int8Layout):
            return RowQuantizer(
                packer.features,
                packer.source.element,
                is_strided=packer.source.order != Order.DEPTHS,
                element=packer.element,
                total=algorithm.sums.total,
                max_depth=self.blocking.kc,
                has_fine_weights=layout.is_fine,
                run_depth=(layout.scale_depth or self.blocking.kc) if layout.offsets else None,
            )
        return algorithm.prepared(packer)

    @property
    def right_packer(self) -> Routine | None:
        algorithm = self.algorithm
        if not algorithm.packs_right:
            return None
        if algorithm.right_is_crossed:
            source = Crossed(algorithm.right.element, Order.LINES)
            return Packer(algorithm.variant.features, source, algorithm.arithmetic.right, 1, exact=True)
        packer = self._packer(algorithm.right, algorithm.right_order, algorithm.right_shift, algorithm.left_shift)
        return algorithm.prepared(packer)

    @property
    def mirror(self) -> Routine | None:
        """Copies a symmetric result's lower part to its upper, or a Hermitian result's conjugate."""
        algorithm, result = self.algorithm, self.algorithm.config.result
        if not algorithm.lower_only:
            return None
        features = algorithm.variant.features
        if not result.is_complex:
            return Packer(features, Strided(integer(result.size), Order.LINES), integer(result.size), 1, exact=True)
        source = replace(result, conjugated=algorithm.is_hermitian)
        return ComplexMirror(features, Strided(source, Order.LINES), result, 1, exact=True)

    def kernel(self, rows: int, columns: int) -> Microkernel:
        """For tiles of this size: MR x NR, or less at an edge."""
        algorithm, problem = self.algorithm, self.algorithm.problem
        is_repeated = problem.matrices > 1 or problem.rows * problem.columns >= 4096  # worth a kernel of its own
        is_repeated &= not algorithm.is_generic
        shared = SharedFields(
            features=algorithm.variant.features,
            arithmetic=replace(algorithm.arithmetic, splits_left=algorithm.splits_left),
            epilogue=self.epilogue,
            rows=rows,
            accumulates=algorithm.is_generic or problem.depth > self.blocking.kc,
            chains=None if algorithm.has_run_time_chains else self.order.chains,
            is_generic=algorithm.is_generic,
            lower_only=algorithm.lower_only,
            known_depth=problem.depth if problem.depth <= 16 and is_repeated else None,
            prefetches_stack=self.blocking.prefetching.stack,
        )
        return algorithm.kernel(shared, columns, self.blocking.prefetching)


def _blocked(algorithm: Algorithm, order: SumOrder, tuned_nc: int = 0) -> Blocking:
    return blocking_for(algorithm, order, hwinfo.core_caches(), hwinfo.cache_params(), tuned_nc)


@lru_cache(1024)
def _choose_cold(config: TypeConfig, cold: ProblemKey, features: CpuFeatures) -> tuple[Algorithm, Algorithm]:
    """The algorithm that fixes the order of the sums, and the one that runs while the shape is cold.

    A short depth is summed in plain order, which leaves a hot shape the form for tiny matrices. A coarse key gets the
    algorithm that needs the most ordinary kernels.
    """
    is_plain = (0 < cold.depth <= TINY and (cold.is_coarse or cold.matrices > 1)) or bool(config.axes)
    has_short_rows = cold.depth <= 2 * TINY and cold.columns <= TINY and cold.steps(OUT)[0] <= Stride.UNIT
    has_short_rows |= bool(config.axes)

    def suits(each: Algorithm) -> bool:
        if each.right_order != Order.LINES:
            return not is_plain
        # A complex product keeps its orientation when it gets hot, and the forms for short rows have only one.
        return not (each.arithmetic.is_complex and each.swapped and has_short_rows) or bool(config.variant)

    model = choose(config, cold, features, suits)
    if not cold.is_coarse:
        return model, model
    alike = (each for each in candidates_for(config, cold, features) if sums_alike(each, model, is_generic=True))
    return model, min(alike, key=lambda each: (each.out_step != Stride.UNIT, each.packs_left, each.swapped))


def generic_kernel_set(config: TypeConfig, problem: ProblemKey) -> KernelSet:
    """For the cold shapes of a key."""
    model, algorithm = _choose_cold(config, problem, hwinfo.target_features())
    order = SumOrder.of(model)
    algorithm = algorithm.generic(order.chains)
    return KernelSet(algorithm, order, _blocked(algorithm, order))


def specialised_kernel_set(config: TypeConfig, problem: ProblemKey, cold: ProblemKey) -> KernelSet:
    """For a hot shape, which had the key `cold` until now and must keep its bits."""
    features = hwinfo.target_features()
    if config.exact:
        algorithm = model = choose(config, problem, features)
    else:
        model = _choose_cold(config, cold, features)[0]
        algorithm = model if cold == problem else choose(config, problem, features, partial(sums_alike, model=model))
    order = SumOrder.of(model)
    if preference := tuned.preference_for(algorithm):
        algorithm = replace(algorithm, variant=preference.variant, tile_reason="stored by tune")
    return KernelSet(
        algorithm, order, _blocked(algorithm, order, preference.columns if preference else 0), bool(preference)
    )
