"""What the driver hands to a microkernel, and the walk over tiles that every form of product shares."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, TypedDict

from ....hwinfo import CpuFeatures
from ...dtypes import Element
from ...jit.records import Record, Ref, record
from ...registry import Arithmetic
from ...runtime.call import Call
from ...simd.code import Code, Index
from ...simd.routine import Fields, Routine
from ...simd.value import Value
from ...tiles.tile import Tile, TileView
from ..epilogue.access import TilePosition
from ..epilogue.pipeline import Epilogue
from ..slots import PRODUCT_SLOTS
from .prefetch import next_matrices

ROW_HEADER = 64  # bytes before each packed row; they also keep the rows from all falling in one cache set
ROW_SUM = -4
CHAINS = 8  # independent sums that keep the multipliers busy


@record
class Block(Record):
    """A range of whole tiles, in `matrices` neighbours of a stack, over one block of the depth.

    Addresses are those that row 0 and column 0 would have. `right_stride` leads to the next depth of a right operand
    that is read in place, to its next panel if it is packed, and in the dot form to its next column.
    The kernel adds `partial_count` earlier sums, `partial_gap` bytes apart,
    and then either stores to `partial` or, if `finish`, runs the epilogue on the operands at `bases`.
    `depth_ahead` is how many more steps of the right operand follow this block's, to be prefetched.
    `first_depth` is where the block starts, in the tables of a scattered factor.
    """

    call: Ref[Call]
    status: int
    matrices: int
    row_begin: int
    row_end: int
    column_begin: int
    column_end: int
    depth: int
    first_depth: int
    depth_ahead: int
    left: int
    left_stride: int
    left_step: int
    left_gap: int
    right: int
    right_stride: int
    right_gap: int
    partial: int
    partial_stride: int
    partial_count: int
    partial_gap: int
    finish: int
    chains: int
    bases: Annotated[list[int], PRODUCT_SLOTS]


class SharedFields(TypedDict):
    """The fields of a `Microkernel` that are settled in the same way for every form."""

    features: CpuFeatures
    arithmetic: Arithmetic
    epilogue: Epilogue
    rows: int
    accumulates: bool
    lower_only: bool
    known_depth: int | None
    prefetches_stack: bool
    chains: int | None
    is_generic: bool


@dataclass(frozen=True)
class Microkernel(Routine):
    """Computes tiles of `rows` by `vectors` of `lanes`. If `masked`, a row's last vector runs past the result's edge.

    Each depth block is summed from zero and then added to the total, which keeps the rounding error small.
    A `known_depth` is short, and lets the loop along it be unrolled whole. Several `chains` of sums keep the
    multipliers busy when the whole result is only a few vectors. If it `is_generic`, the last tile may have
    fewer rows, and `chains` may be None for the block's.
    """

    features: CpuFeatures
    arithmetic: Arithmetic
    epilogue: Epilogue
    left: Element
    rows: int
    vectors: int
    lanes: int
    _: KW_ONLY
    masked: bool = False
    accumulates: bool = False
    lower_only: bool = False
    known_depth: int | None = None
    prefetches_stack: bool = False
    chains: int | None = 1
    is_generic: bool = False

    @property
    def has_user_code(self) -> bool:
        return self.epilogue.has_user_code

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def depth(self, block: Any) -> Index:
        return block.depth if self.known_depth is None else self.known_depth

    def chain_count(self, block: Any) -> Index:
        return block.chains if self.chains is None else self.chains

    def live_lanes(self, code: Code, block: Any) -> Value | None:
        """How many lanes of a row's last vector exist, unless all do."""
        if not self.masked:
            return None
        return (block.column_end - block.column_begin).at_most(self.columns) - (self.vectors - 1) * self.lanes

    def product(self, block: Any, site: TilePosition, left: Value, right: Value) -> Tile:
        """One tile's sums over the block's depth. `left` is the address of its first row."""
        raise NotImplementedError

    def emit(self, code: Code, *words: Value) -> None:
        block = Fields.at(Block, words[0])
        live = self.live_lanes(code, block)
        with code.loop(0, block.matrices) as matrix, code.loop(block.row_begin, block.row_end, self.rows) as row:
            left = code.address(block.left) + matrix * block.left_gap + row * block.left_stride
            right = code.address(block.right) + matrix * block.right_gap
            if self.prefetches_stack:
                next_matrices(block, matrix, row, self.rows)
            last_row = (block.row_end - row).at_most(self.rows) - 1 if self.is_generic else None
            end = block.column_end.at_most(row + self.rows) if self.lower_only else block.column_end
            with code.loop(block.column_begin, end, self.columns) as column:
                site = TilePosition(block, matrix, row, column, self.rows, self.vectors, self.lanes, live, last_row)
                self._conclude(block, site, self.product(block, site, left, right).converted(self.epilogue.total))

    def _conclude(self, block: Any, site: TilePosition, sums: Tile) -> None:
        if not self.accumulates:
            self.epilogue.finish(site, sums)
            return
        code, total = sums.code, sums.element
        start = code.address(block.partial) + site.row * block.partial_stride + site.column * total.size
        live = site.live if self.columns % self.lanes else None
        partial = TileView(start, total, block.partial_stride, live=live, last_row=site.last_row)

        def add_earlier(index: Value, state: list[Value]) -> list[Value]:
            earlier = replace(partial, address=start + index * block.partial_gap)
            return (
                sums.holding(state).map(Value.__add__, earlier.load(site.rows, self.vectors, self.lanes, total)).values
            )

        sums = sums.holding(code.fold(0, block.partial_count, 1, sums.values, add_earlier))
        code.branch(
            block.finish.differs(0),
            lambda: self.epilogue.finish(site, sums),
            lambda: partial.store(sums),
        )
