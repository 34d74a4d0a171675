"""Plans the main form of product, a sum of outer products as in BLIS. It serves every call that has a variant."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self, cast

from ... import registry
from ...dtypes import Element
from ...jit.primitives import power_of_two
from ...registry import Variant
from ...tiles.covering import best_tile, tile_cycles
from ...tiles.panels import PanelLayout
from ..epilogue.access import Stride
from ..forms.contract import CHAINS, SharedFields
from ..forms.outer import OuterKernel
from ..forms.paired import PairedKernel
from ..forms.prefetch import Prefetch
from ..forms.quantized import QuantizedKernel
from ..packing.source import Order
from ..scatter.kernel import ScatteredKernel
from ..scatter.runs import LONGEST_PIECE, Cut, Runs
from ..scatter.tables import WHOLE_DEPTH
from .algorithm import (
    COMPLEX_DEPTH,
    FITS_L1,
    FITS_L2,
    IN_PLACE,
    REORDERED,
    SCATTERED,
    Algorithm,
    Packing,
    Prefetching,
    Side,
    packed_depth_limit,
)
from .exactness import Sums
from .problem_key import SYMMETRIC, ProblemKey, may_split_off
from .reuse import CACHED_BYTES
from .stack_key import StackKey
from .type_config import TypeConfig

_FEW_ROWS = 32  # up to here, or four times as many with AVX-512, packing the right operand does not pay
_FAR_BYTES = 16 * FITS_L2  # of a scattered operand, which is then prefetched
_FAR_STACK_BYTES = 16 << 20  # of one factor; the other and the result then fill the last-level cache
_KC_BYTES = 2048  # of one left row
_STREAMED_DEPTH = 32  # rows of an unpacked right operand that are read side by side

_REUSED = Packing(True, "it is read many times, and faster from contiguous panels")
_INDIRECT = Packing(False, "a copy would not pay, so the kernel itself follows its tables of offsets")
_PADDED = Packing(True, "its rows fall short of a vector, and would straddle cache lines for each row of tiles")


def _has_same_bits(stored: Element, wanted: Element) -> bool:
    """A conjugate has, since its sign folds into the multiply-add."""
    are_integers = stored.kind in "iu" and wanted.kind in "iu" and not stored.swapped
    return replace(stored, conjugated=False) == wanted or (are_integers and stored.size == wanted.size)


def _converted(stored: Element, wanted: Element) -> Packing:
    return Packing(True, f"{stored} becomes {wanted} on the way")


def _grouped(group: int) -> Packing:
    return Packing(True, f"the dot product takes whole groups of {group} along the depth")


class OuterProducts(Algorithm):
    form = "outer products"
    summary = "vectors run along the result's rows"
    is_tunable = True

    @classmethod
    def candidates(
        cls, config: TypeConfig, problem: ProblemKey, sums: Sums, variants: Sequence[Variant], left: Side, right: Side
    ) -> Iterator[Self]:
        arithmetic, layout = variants[0].arithmetic, config.layout
        if config.has_zero_points and arithmetic.group == 1:
            return
        if layout:
            is_too_deep = sums.options[arithmetic] < min(problem.depth, packed_depth_limit(layout.element))
            if arithmetic.group > layout.group or (config.exact and is_too_deep) or layout.width % variants[0].lanes:
                return
        fastest = f"of {len(variants)} tiles, covers this result in the fewest cycles"
        tiles = [(best_tile(variants, left.lines, right.lines), fastest)]
        is_bound_by_stores = problem.depth <= 8 and left.lines * right.lines * config.result.size > FITS_L2
        if is_bound_by_stores and min(left.lines, right.lines) > 128 and not layout:
            tall = [row for row in variants if row.row_tile >= 8 and row.vectors >= 3]
            tiles = [
                (row, "writing the result takes the time, and more rows at once go faster") for row in tall
            ] or tiles
        if problem.layouts & SYMMETRIC and not layout:
            tiles += [(row, "a narrow tile wastes less along the diagonal") for row in variants if row.vectors <= 3]
        is_far = right.line_step == Stride.UNIT and not right.is_narrow and right.bytes(problem.depth) > CACHED_BYTES
        is_far &= variants[0].features.avx512f or config.exact  # on narrower vectors, floats do better with a tall tile
        if is_far and variants[0].row_tile < left.lines <= _FEW_ROWS and not layout:
            tiles = [(variants[0], "the right operand comes from memory, and this width suits its prefetching")]
        for variant in variants if layout else ():
            bare = cls(config, problem, sums, variant, left, right)
            if bare.streams_panels or bare._waits_for_panels:
                tiles = [(variant, "as wide as a panel, so that the weights are read in the order in which they lie")]
                break
        for variant, reason in tiles:
            bare = cls(config, problem, sums, variant, left, right)
            reason = "the named variant's" if config.signature.variant else reason
            yield replace(bare, left_packing=bare._pack_left(), right_packing=bare._pack_right(), tile_reason=reason)

    def _pack_left(self) -> Packing:
        left, arithmetic, depth, layout = self.left, self.arithmetic, self.problem.depth, self.config.layout
        step_depth = layout.step_depth if layout else arithmetic.group
        if self.config.is_quantized:
            return Packing(True, "its rows are quantized on the way")
        if shift := self.right_shift:
            cause = "change of sign" if shift.slot is None else "zero point"
            return Packing(True, f"its row sums correct for {self.config.signature.name(self.right.slot)}'s {cause}")
        if self.left_shift.constant or not _has_same_bits(left.element, arithmetic.left):
            return _converted(left.element, arithmetic.left)
        if self.problem.depth_remainder % step_depth or step_depth > 4:  # the key has only the remainder by 4
            return _grouped(step_depth)
        if left.scattering:
            has_runs = left.depth_step == Stride.UNIT and left.scattering.second.piece == LONGEST_PIECE
            is_cheap = has_runs or left.bytes(depth) <= FITS_L1 or self.right.lines <= 2 * self.variant.channel_tile
            return _INDIRECT if is_cheap and step_depth == 1 and depth <= WHOLE_DEPTH else SCATTERED
        if left.order(Order.DEPTHS, depth) == Order.DEPTHS:
            return IN_PLACE
        stack = StackKey.decode(self.problem.layouts)
        is_interleaved = left.slot in stack.innermost
        if is_interleaved and 64 * left.lines * depth > FITS_L1 and self.right.lines > 2 * self.variant.channel_tile:
            return Packing(True, "the stack is innermost in memory, so each element takes a cache line")
        has_long_columns = left.line_step == Stride.UNIT and not left.is_narrow
        if has_long_columns and depth > 2 * _STREAMED_DEPTH and left.bytes(depth) > 4 * FITS_L2:
            return Packing(True, "it has too many long columns for the hardware's prefetcher to follow")
        is_far = left.slot in stack.in_lines and self.problem.matrices * left.bytes(depth) > _FAR_STACK_BYTES
        if is_far and left.lines > _FEW_ROWS and left.bytes(depth) > 2 * FITS_L1:  # smaller ones are prefetched whole
            return Packing(True, "the stack comes from memory, which delivers whole columns faster than a tile's parts")
        is_close = left.bytes(depth) <= FITS_L1 or (left.is_narrow and left.line_step == Stride.UNIT)
        is_seldom_read = left.lines <= 16 or self.right.lines <= self.variant.channel_tile
        is_cheap = (is_close and left.depth_step != Stride.ALIASING) or is_seldom_read
        return IN_PLACE if step_depth == 1 and is_cheap else REORDERED

    def _pack_right(self) -> Packing:
        right, arithmetic, depth, rows = self.right, self.arithmetic, self.problem.depth, self.left.lines
        if self.config.layout:
            return Packing(False, "it is packed already")
        if right.scattering:
            is_cheap = (
                rows <= self.variant.row_tile * (8 if self._right_moves == 1 else 1) and not self._has_crossed_right
            )
            return _INDIRECT if is_cheap and arithmetic.group == 1 and depth <= WHOLE_DEPTH else SCATTERED
        if arithmetic.group > 1:
            return _grouped(arithmetic.group)
        if right.order(Order.LINES, depth) != Order.LINES:
            return REORDERED
        if right.element != arithmetic.right and rows > 2 * self.variant.row_tile:
            return _converted(right.element, arithmetic.right)  # or it would be converted for each row of tiles
        if rows >= 1024 and self.variant.lanes // 2 < right.lines < self.variant.lanes:
            return _PADDED
        if self.variant.features.avx512f:  # each step reads whole cache lines, so L2 is close enough
            few_rows, is_close = 4 * _FEW_ROWS, right.bytes(depth) <= FITS_L2 or right.is_narrow
        else:
            few_rows, is_close = _FEW_ROWS, right.bytes(depth) <= FITS_L1
        return IN_PLACE if rows <= few_rows or (is_close and right.depth_step != Stride.ALIASING) else _REUSED

    @property
    def _right_moves(self) -> float:
        """The loads that a vector of the right operand takes where it lies."""
        return self.right.scattering.first.moves(self.variant.lanes) if self.right.scattering else 1

    @property
    def _has_crossed_right(self) -> bool:
        return self.right.scattering is not None and self.right.scattering.first.cut == Cut.CROSSED

    @property
    def right_is_crossed(self) -> bool:
        return self._has_crossed_right and self.arithmetic.group == 1

    @property
    def lanes(self) -> int:
        is_fixed = self.is_generic or self.packs_right or self.config.layout or self.config.signature.variant
        return self.variant.lanes if is_fixed else self.lanes_for(self.right.lines)

    @property
    def tile(self) -> tuple[int, int]:
        return self.generic_tile or (self.variant.row_tile, self.variant.vectors * self.lanes)

    @property
    def _accumulators(self) -> int:
        """For the whole result."""
        return self.result_vectors * (1 + self.splits_left)

    @property
    def chains(self) -> int:
        vectors, is_long = self._accumulators, self.problem.depth >= 64 and not self.config.layout
        return power_of_two(-(-CHAINS // vectors)) if is_long and vectors < CHAINS else 1

    @property
    def lower_only(self) -> bool:
        # A complex sum and its mirror image round differently, so there the choice must not rest on the tile.
        return self.can_mirror and self.problem.rows > (_FEW_ROWS if self.arithmetic.is_complex else self.tile[1])

    @property
    def product_cycles(self) -> float:
        rows, columns, vectors = self.left.lines, self.right.lines, self._accumulators
        steps = -(-self.problem.depth // self.arithmetic.group)
        one_step = tile_cycles(self.variant, rows, columns) if self.chains == 1 else 0.7 * vectors + 1
        one_step += 0 if self.packs_right else (self._right_moves - 1) * columns / self.lanes
        share = self._lower_step_cycles / one_step if self.lower_only and self.chains == 1 else 1
        return share * (self.slowness * steps * one_step + 12 * self.tile_count + vectors)

    @property
    def _lower_step_cycles(self) -> float:
        """Stripes of tiles run down from the diagonal, so a ragged last one, which wastes lanes, is the shortest."""
        (mr, nr), size = self.tile, min(self.left.lines, self.right.lines)
        stripes, rest = divmod(size, nr)
        above = mr // 2 if nr % mr else 0
        whole = tile_cycles(self.variant, stripes * (size + above) - nr * stripes * (stripes - 1) // 2, nr)
        return whole + tile_cycles(self.variant, rest + above, rest)

    @property
    def streams_right(self) -> bool:
        is_in_place = not (self.packs_right or self.config.layout or self.right.scattering)
        return is_in_place and not self.right.is_narrow and self.right.bytes(self.problem.depth) > FITS_L2

    @property
    def streams_panels(self) -> bool:
        """Memory delivers one run faster than several short ones.

        Floats cannot be summed in chains without changing bits, so in L2 or in narrow panels they need a wider tile.
        """
        layout, (mr, nr) = self.config.layout, self.tile
        if not layout or self.is_generic or nr != layout.width:
            return False
        if layout.is_quantized:
            return self.left.lines <= _FEW_ROWS and self.right_bytes > FITS_L1
        is_far = self.problem.has_far_weights or self.right_bytes > 2 * FITS_L2
        return self.left.lines <= mr and is_far and layout.step_bytes >= 128

    @property
    def _waits_for_panels(self) -> bool:
        """Whether panel-wide tiles are best even if they fit the rows badly, since the weights come from memory."""
        layout, is_far = self.config.layout, self.problem.has_far_weights or self.right_bytes > CACHED_BYTES
        return bool(layout and self.tile[1] == layout.width and is_far and self.tile[0] < self.left.lines <= _FEW_ROWS)

    @property
    def depth_limit(self) -> int:
        rows, exact_limit = self.left.lines, self.sums.options[self.arithmetic]
        if layout := self.config.layout:
            return packed_depth_limit(layout.element)
        if self.streams_right:  # more rows have more partial sums to move for each block
            deeper = 1 if rows <= 6 else 2 if rows <= 2 * _FEW_ROWS else 4
            is_crowded = self.right.depth_step == Stride.ALIASING and (rows <= 2 or 6 < rows <= _FEW_ROWS)
            is_crowded |= rows <= 2 and self.right.bytes(self.problem.depth) > 8 * FITS_L2
            return min(exact_limit, _STREAMED_DEPTH // 2 if is_crowded else _STREAMED_DEPTH * deeper)
        if rows <= 2 and not (self.packs_right or self.config.exact):  # as accurate as a BLAS's vector routine
            return min(exact_limit, 4 * _STREAMED_DEPTH * self.chains)
        if self.left.depth_step != Stride.UNIT and not self.packs_left and rows > 32:
            return min(exact_limit, 4 * _STREAMED_DEPTH)
        if self.arithmetic in registry.COMPLEX.values():
            return COMPLEX_DEPTH
        return min(exact_limit, max(_KC_BYTES // self.arithmetic.left.size, 384))

    @property
    def most_split_off(self) -> int:
        problem, config = self.problem, self.config
        if self.swapped or config.exact or config.layout or config.signature.variant or config.scatter:
            return 0
        if self.arithmetic in registry.COMPLEX.values():  # a lone column would be summed less well than the others
            return 0
        is_cheap = self.left.depth_step == Stride.UNIT and self.left.bytes(problem.depth) <= FITS_L2
        is_plain = problem.matrices == 1 and not problem.layouts & SYMMETRIC and not self.packs_left
        return (
            self.lanes // 4
            if is_cheap and is_plain and may_split_off(problem.rows, problem.depth, problem.columns)
            else 0
        )

    def generic(self, chains: int) -> Self:
        (default, *_) = registry.best_rows("gemm", self.arithmetic, self.variant.features)
        tile = (4, default.lanes) if chains > 1 else (default.row_tile, default.channel_tile)
        return replace(self, variant=default, generic_tile=tile, has_run_time_chains=chains > 1)

    def prefetches(self, last_level: int) -> tuple[bool, bool]:
        """Only what comes from main memory gains. From the last-level cache, prefetching costs more than it hides."""
        depth, layout, left, (mr, nr) = self.problem.depth, self.config.layout, self.left, self.tile
        if self.config.scatter:
            return False, False
        fetches_left = not self.packs_left and left.depth_step == Stride.UNIT
        fetches_left &= left.bytes(depth) > last_level // 3 and self.right.lines >= 4 * nr
        fetches_left &= min(self.depth_limit, depth) * left.element.size >= 1024
        if layout:
            is_tall = left.lines >= 2 * mr if layout.is_quantized else left.lines > mr
            fetches_right = self.right_bytes > last_level // 2 and (is_tall or not self.streams_panels)
            fetches_right |= self.problem.has_far_weights and left.lines > mr and not self.streams_panels
        else:
            fetches_right = not self.packs_right and self.right.bytes(depth) > last_level // 4 and left.lines > mr
        fetches_right &= 1 < left.lines <= 8 * _FEW_ROWS
        is_deep = depth > self.depth_limit and left.bytes(depth) + self.right.bytes(depth) > last_level // 2
        if is_deep and self.right.is_narrow and not (self.panels or self.problem.layouts & SYMMETRIC):
            is_column_major = left.is_narrow and left.order(Order.DEPTHS, depth) == Order.LINES
            return fetches_left or (is_column_major and not self.packs_left), fetches_right or left.lines <= mr
        return fetches_left, fetches_right

    @property
    def panels(self) -> PanelLayout | None:
        if not self.packs_right or self.right_is_crossed:
            return self.config.layout
        return PanelLayout(self.arithmetic.right, self.arithmetic.group, self.tile[1], has_sums=bool(self.left_shift))

    def _prefetch(self, prefetching: Prefetching, columns: int) -> Prefetch:
        (mr, nr), depth, is_by_rows = self.tile, self.problem.depth, self.left.depth_step == Stride.UNIT
        stripes = -(-self.left.lines // mr) if prefetching.right else 0
        # The key rounds more than 16 rows up, and fetching too fast does less harm than leaving a part out.
        rows = (self.left.lines if self.left.lines <= 16 else self.left.lines * 7 // 8) * prefetching.right
        if self.panels:
            return Prefetch(prefetching.left and is_by_rows, rows, self.streams_panels and not stripes)
        is_far = self.streams_right and self.right.bytes(depth) > 2 * FITS_L2  # this gains even from the last level
        return Prefetch(
            left=prefetching.left and is_by_rows,
            right_rows=rows * (stripes > 1),
            right_tile=is_far and self.left.lines <= mr and columns == nr and not self.is_generic,
            left_depths=prefetching.left and not is_by_rows,
            right_depths=stripes == 1,
        )

    def _scattered_kernel(self, kind: Callable[..., OuterKernel]) -> Callable[..., OuterKernel]:
        left, right, problem = self.left, self.right, self.problem
        right_runs = right.scattering.first if right.scattering and not self.packs_right else None
        is_far = problem.matrices * problem.rows * problem.columns * self.config.result.size > _FAR_BYTES
        has_short_rows = self.out_runs is not None and self.out_runs.cut == Cut.NEVER and not self.is_generic
        has_short_rows &= right.lines <= self.tile[1]

        def fetches(runs: Runs | None) -> bool:
            return runs is not None and runs.cut != Cut.NEVER and runs.moves(self.lanes) <= 4 and not self.is_generic

        return partial(
            kind,
            left_slot=left.slot if left.scattering and not self.packs_left else None,
            right_slot=right.slot if right_runs else None,
            right_runs=right_runs,
            fetches_out=is_far and (fetches(self.out_runs) or has_short_rows),
            fetches_right=problem.matrices * right.bytes(problem.depth) > _FAR_BYTES and fetches(right_runs),
        )

    def _pairs_once(self, prefetching: Prefetching) -> bool:
        """Whether enough tiles share a pair of rows to pay for a copy. Prefetched weights go panel by panel."""
        is_wide = self.right.lines > 3 * self.tile[1] and not (self.config.layout and prefetching.right)
        is_tall = self.left.lines > 2 and not self.streams_panels
        return self.arithmetic.pairs_rows and is_wide and is_tall and not self.is_generic

    def kernel(self, shared: SharedFields, columns: int, prefetching: Prefetching) -> OuterKernel:
        nr, panels = self.tile[1], self.panels
        kind: Callable[..., OuterKernel] = PairedKernel if self._pairs_once(prefetching) else OuterKernel
        kind = self._scattered_kernel(ScatteredKernel) if self.config.scatter else kind
        kind = cast(Callable[..., OuterKernel], QuantizedKernel) if self.config.is_quantized else kind
        return kind(
            **shared,
            left=replace(self.arithmetic.left, conjugated=self.left.element.conjugated and not self.packs_left),
            right=panels or (self.arithmetic.right if self.packs_right else self.right.element),
            vectors=-(-columns // self.lanes),
            lanes=self.lanes,
            masked=columns % self.lanes != 0 or self.has_run_time_chains,
            within_panel=not panels or panels.width % nr == 0,
            left_is_strided=not self.packs_left and self.left.order(Order.DEPTHS, self.problem.depth) != Order.DEPTHS,
            left_shift=self.left_shift,
            right_shift=self.right_shift,
            prefetch=self._prefetch(prefetching, columns),
        )
