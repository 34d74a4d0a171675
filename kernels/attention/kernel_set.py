"""The routines for one kind of call. They take lengths at run time, so a growing cache compiles nothing."""

from dataclasses import dataclass
from functools import cached_property
from math import lcm
from typing import Annotated, Any

from ... import hwinfo
from .. import registry
from ..dtypes import BF16, F32, F64, Element
from ..jit.callbacks import cached_callback
from ..jit.primitives import ceil_div, power_of_two
from ..jit.records import Record, immortal, record
from ..matmul.epilogue.pipeline import Epilogue
from ..matmul.epilogue.sinks import Sink
from ..matmul.forms.contract import CHAINS, Microkernel
from ..matmul.forms.outer import OuterKernel
from ..matmul.forms.prefetch import NO_PREFETCH
from ..matmul.packing.packer import Packer
from ..matmul.packing.source import ORDERS, Order, Strided
from ..runtime.call import OUT
from ..runtime.operation import Signature
from ..tiles.covering import best_tile
from ..tiles.panels import PanelLayout
from ..tiles.product import Product
from .finish import Finish
from .products import AddValues, FetchingDotKernel, FetchingValues, StoreScores, StoreScoresAndPeaks
from .slots import KEYS, MASK, QUERIES, VALUES
from .softmax import RunningSoftmax
from .sources import AdditiveMask, ListedRows, ScaledQueries
from .strip import STRIP_ROWS, ScoreLayout
from .trimming import TrimBlock

# The word of layouts has two bits for each array's slot, which say which of its neighbours are adjacent.
MANY_ROWS = 13  # stands for all larger counts


@record
class TileColumn(Record):
    """The kernel for `whole` tiles of `height` rows, and the one for any `rest`. `whole` may be 0."""

    height: int
    whole: int
    rest: int


@record
class Tiling(Record):
    """`columns[0]` has the tiles that are `width` wide, and `columns[n]` those for an edge of up to n times `lanes`."""

    width: int
    lanes: int
    columns: Annotated[list[TileColumn], registry.MAX_TILE_VECTORS + 1]


@record
class Kernels(Record):
    """A `KernelSet` for compiled code: its `ScoreLayout`, and its routines' addresses, or 0 where it has none.

    `value_rows` make whole tiles in every column of `values`. If `stores_results`, the products' tiles can go to
    the result as they are.
    """

    size: int
    lanes: int
    along_keys: int
    row_stride: int
    key_stride: int
    stores_results: int
    value_rows: int
    pack_queries: int
    pack_keys: int
    pack_values: int
    pack_mask: int
    trim: int
    softmax: int
    finish: int
    scores: Tiling
    values: Tiling


@dataclass(frozen=True)
class KernelSet:
    """Describes routines, and compiles none. `rows` share a head of keys, and `width` is v's depth.

    `known_depth` is q's, if it is a usual one.
    """

    signature: Signature
    layouts: int
    rows: int
    width: int
    known_depth: int | None
    has_odd_depth: bool

    @cached_property
    def layout(self) -> ScoreLayout:
        features, elements = hwinfo.target_features(), map(self._element, (OUT, QUERIES, KEYS, VALUES))
        element = F64 if any(each.size == 8 for each in elements) else F32
        lanes = registry.vector_bytes(features) // element.size
        most_rows = lanes // 2 if self._element(KEYS) == element else 3 * lanes // 4  # which spares converting the keys
        return ScoreLayout(features, element, self.rows <= max(most_rows, 4))

    @property
    def variants(self) -> tuple[registry.Variant, ...]:
        arithmetic = registry.FLOAT64 if self.layout.element == F64 else registry.FLOAT32
        return registry.best_rows("gemm", arithmetic, self.layout.features)

    @cached_property
    def multiplies_pairs(self) -> bool:
        """Whether the scores come from bfloat16's dot product. It is the scores that are scaled then, and not q."""
        fits = self._element(QUERIES) == self._element(KEYS) == BF16 and self.layout.element == F32
        fits &= not (self.layout.along_keys or self.has_odd_depth) and self._order(KEYS) == Order.DEPTHS
        return fits and bool(registry.best_rows("gemm", registry.BFLOAT16_PAIRS, self.layout.features))

    def _element(self, slot: int) -> Element:
        return self.signature.element(slot) if self.signature.has(slot) else self._element(QUERIES).native_order

    def _order(self, slot: int) -> Order:
        return ORDERS[self.layouts >> 2 * slot & 3]

    def reason_to_pack(self, slot: int) -> str | None:
        """Of the keys or the values."""
        if self._order(slot) != Order.DEPTHS:
            return "the elements along its depth are not adjacent"
        suits = self._element(slot) == self.layout.element or (slot == KEYS and self.multiplies_pairs)
        if not (suits or self.layout.along_keys):
            return f"it is converted to {self.layout.element} once for all of a strip's rows"
        return None

    def _as_read(self, slot: int) -> Element:
        return self.layout.element if self.reason_to_pack(slot) else self._element(slot)

    def _block_packer(self, slot: int) -> Packer | None:
        source = Strided(self._element(slot), self._order(slot))
        return Packer(self.layout.features, source, self.layout.element, 1) if self.reason_to_pack(slot) else None

    def _strip_packer(self, kind: type[ListedRows], slot: int) -> Packer:
        panel = self._panel(slot)
        source = kind(self._element(slot), Order.DEPTHS, panel.element, self._order(slot) != Order.DEPTHS)
        return Packer(
            self.layout.features, source, panel.element, panel.group, None if self.layout.along_keys else panel
        )

    def _panel(self, slot: int) -> PanelLayout:
        """Of the queries or the mask."""
        has_pairs = slot == QUERIES and self.multiplies_pairs
        return PanelLayout(BF16, 2, STRIP_ROWS) if has_pairs else PanelLayout(self.layout.element, 1, STRIP_ROWS)

    def _kernel(self, form: type[Microkernel], sink: Sink, **fields: Any) -> Microkernel:
        element = self.layout.element
        fields = {"arithmetic": self.variants[0].arithmetic, "left": element, **fields}
        return form(self.layout.features, epilogue=Epilogue(element, element, (), sink), **fields)

    def _tile_column(self, vectors: int, rows: int | None, sink: Sink, **fields: Any) -> list[Microkernel | None]:
        """The kernels for whole tiles and for the rest. A known, small number of `rows` is cut into equal tiles."""
        height = max(each.row_tile for each in self.variants if each.vectors >= vectors)
        rest = min(ceil_div(CHAINS, vectors), height)
        if rows:
            height = rest = ceil_div(rows, ceil_div(rows, height))

        def kernel(height: int, *, is_generic: bool) -> Microkernel:
            shape = {"rows": height, "vectors": vectors, "lanes": self.layout.lanes, "is_generic": is_generic}
            return self._kernel(OuterKernel, sink, **shape, **fields)

        has_rest = not rows or rows % height > 0
        return [kernel(height, is_generic=False), kernel(rest, is_generic=True) if has_rest else None]

    @cached_property
    def scores(self) -> dict[int, list[Microkernel | None]]:
        """By their place in `Tiling.columns`. Along the keys they are q @ k.T, and otherwise its transpose."""
        if not self.layout.along_keys:
            widest = self.variants[0].vectors
            fields: dict[str, Any] = {"right": self._panel(QUERIES)}
            fields |= {"arithmetic": registry.BFLOAT16_PAIRS, "left": BF16} if self.multiplies_pairs else {}
            sink = StoreScoresAndPeaks(scales=self.multiplies_pairs)
            return {at: self._tile_column(at or widest, None, sink, **fields) for at in range(widest)}
        sums = registry.vector_registers(self.layout.features) // 2
        rows = ceil_div(self.rows, ceil_div(self.rows, sums // 4))
        keys = min(8, sums // power_of_two(rows))
        shape = {"rows": rows, "vectors": 1, "lanes": keys, "live_columns": keys, "depth_lanes": self.layout.lanes}

        def kernel(*, is_edge: bool) -> Microkernel:
            edges = {"known_depth": self.known_depth, "masked": is_edge, "is_generic": is_edge or self.rows % rows > 0}
            return self._kernel(FetchingDotKernel, StoreScores(), right=self._as_read(KEYS), **shape, **edges)

        return {0: [None, kernel(is_edge=False)], 1: [None, kernel(is_edge=True)]}

    @cached_property
    def value_vectors(self) -> int:
        rows = self.rows if self.layout.along_keys else STRIP_ROWS
        return best_tile(self.variants, rows, self.width).vectors

    @cached_property
    def values(self) -> dict[int, list[Microkernel | None]]:
        """Likewise, for weights @ v."""
        layout, right = self.layout, self._as_read(VALUES)
        sink = AddValues(Product(self.variants[0].arithmetic, layout.element, layout.element), right)
        whole, edge = divmod(self.width, self.value_vectors * layout.lanes)
        places = [0] * (whole > 0) + [ceil_div(edge, layout.lanes)] * (edge > 0)
        return {
            at: self._tile_column(
                at or self.value_vectors,
                self.rows if layout.along_keys else None,
                sink,
                right=right,
                masked=at > 0 and edge % layout.lanes > 0,
                left_is_strided=not layout.along_keys,
                prefetch=FetchingValues() if layout.along_keys else NO_PREFETCH,
            )
            for at in places
        }

    def compiled(self) -> Kernels:
        layout, has_mask = self.layout, self.signature.has(MASK)
        routines = {
            "pack_queries": self._strip_packer(ListedRows if self.multiplies_pairs else ScaledQueries, QUERIES),
            "pack_keys": self._block_packer(KEYS),
            "pack_values": self._block_packer(VALUES),
            "pack_mask": self._strip_packer(AdditiveMask, MASK) if has_mask else None,
            "trim": TrimBlock(layout) if has_mask else None,
            "softmax": RunningSoftmax(layout, has_mask),
            "finish": Finish(layout, self._element(OUT), self._order(OUT) != Order.DEPTHS),
        }
        addresses = {name: routine.address() for name, routine in routines.items() if routine}
        kernels = Kernels(
            layout.element.size, layout.lanes, layout.along_keys, layout.row_stride, layout.key_stride, **addresses
        )
        kernels.stores_results = self._element(OUT) == layout.element and self._order(OUT) == Order.DEPTHS
        widest = self.scores[0][1]
        assert widest
        kernels.scores.width, kernels.scores.lanes = widest.columns, widest.lanes
        kernels.values.width, kernels.values.lanes = self.value_vectors * layout.lanes, layout.lanes
        for tiling, columns in (kernels.scores, self.scores), (kernels.values, self.values):
            for at, (whole, rest) in columns.items():
                height, whole_address = (whole.rows, whole.address()) if whole else (0, 0)
                tiling.columns[at] = TileColumn(height, whole_address, rest.address() if rest else 0)
        kernels.value_rows = lcm(*(whole.rows for whole, _ in self.values.values() if whole))
        return kernels


_kernel_sets: dict[int, KernelSet] = {}


@cached_callback
def kernels_for(types: int, options: int, layouts: int, sizes: int) -> int:
    """The address of a call's `Kernels`.

    `sizes` has the rows, the known depth or 0, v's depth, and whether q's is odd, in 16 bits each.
    """
    rows, known_depth, width, odd = (sizes >> shift & 0xFFFF for shift in range(0, 64, 16))
    kernel_set = KernelSet(Signature.decode(types, 0, options), layouts, rows, width, known_depth or None, odd == 1)
    address = immortal(kernel_set.compiled()).address
    _kernel_sets[address] = kernel_set
    return address


def kernel_set_at(address: int) -> KernelSet:
    return _kernel_sets[address]
