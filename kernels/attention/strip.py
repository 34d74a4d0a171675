"""What the driver and the routines share: a strip of rows, and where its numbers lie in the working memory."""

from dataclasses import dataclass
from typing import Annotated, Any

from ...hwinfo import CpuFeatures
from ..dtypes import I64, Element
from ..jit.records import FIELDS, Record, record
from ..registry import vector_bytes
from ..simd import memory
from ..simd.routine import Routine
from ..simd.value import Value

STRIP_ROWS = 64
MAX_BLOCK = 256  # keys

# A strip's running state has, for each row, the greatest score so far, the total of exp(score - peak), and the sums
# of the values by those weights. These are offsets in bytes.
PEAKS, TOTALS, SUMS = (8 * STRIP_ROWS * at for at in range(3))
# For each row, softmax leaves what to multiply its earlier sums by, to suit its new peak, and its total's inverse.
# Before it, the product that gives many rows' scores leaves the greatest of the block's.
SHRINKS, INVERSES, BLOCK_PEAKS, FACTOR_BYTES = (8 * STRIP_ROWS * at for at in range(4))


@record
class RowTable(Record):
    """A number for each of a strip's rows, as `base` plus an offset. Most strips of a call share their offsets."""

    base: int
    offsets: Annotated[list[int], STRIP_ROWS]


def listed(table: Value, row: Value, lanes: int = 0) -> Value:
    """From the address of a `RowTable`: the number of one row, or those of `lanes` from it on."""
    with table.code.builder.goto_entry_block():
        base = memory.load(table, I64)
    return memory.load(table + FIELDS[RowTable]["offsets"].offset + row * 8, I64, lanes) + base


@record
class Strip(Record):
    """For each of the `rows`: the address of its query, its mask and its result, and how many keys it may see.

    The block at hand has `keys` from `first_key` on. `mask` holds what to add to its `scores`, which is zero for the
    first `unmasked` keys. It has `mask_rows`, which is 1 if all rows have the same. Softmax writes the `factors`.
    `state` is the first of `parts` states, which lie `part_stride` apart, and in which a row has `width` sums.
    Still to be prefetched are `fetched` bytes of each result, and as many at `next_queries` from each query. The next
    strip begins with `next_keys`.
    """

    rows: int
    is_first_block: int
    first_key: int
    keys: int
    scores: int
    mask: int
    mask_rows: int
    unmasked: int
    factors: int
    state: int
    sums_stride: int
    width: int
    parts: int
    part_stride: int
    out_step: int
    fetched: int
    next_queries: int
    next_keys: int
    queries: RowTable
    masks: RowTable
    results: RowTable
    limits: RowTable


@dataclass(frozen=True)
class ScoreLayout:
    """How a block's scores lie. A vector holds one key's scores for neighbouring rows, so softmax needs no shuffles.

    Too few rows would leave most lanes empty. Then vectors run `along_keys`.
    """

    features: CpuFeatures
    element: Element
    along_keys: bool

    @property
    def lanes(self) -> int:
        return vector_bytes(self.features) // self.element.size

    @property
    def keys_at_once(self) -> int:
        """In one vector."""
        return self.lanes if self.along_keys else 1

    @property
    def rows_at_once(self) -> int:
        return self.lanes // self.keys_at_once

    @property
    def row_stride(self) -> int:
        """A spare cache line, here and between keys, spreads the lines over the cache's sets."""
        return MAX_BLOCK * self.element.size + 64 if self.along_keys else self.element.size

    @property
    def key_stride(self) -> int:
        return self.element.size if self.along_keys else STRIP_ROWS * self.element.size + 64

    @property
    def mask_key_stride(self) -> int:
        """The mask's rows lie as the scores' do."""
        return self.element.size * (1 if self.along_keys else STRIP_ROWS)


def table_of(strip: Any, name: str) -> Value:
    """The address of one of a strip's tables."""
    with strip.rows.code.builder.goto_entry_block():
        return strip.place_of(name)


@dataclass(frozen=True)
class StripRoutine(Routine):
    """Its one argument is a `Strip`."""

    layout: ScoreLayout

    @property
    def features(self) -> CpuFeatures:
        return self.layout.features
