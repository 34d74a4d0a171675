"""The bytes of a packed matrix. They are written and read in small pieces on several threads, so that no step holds a
second copy of the matrix.
"""

import sys
from collections.abc import Callable, Sequence
from ctypes import sizeof
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ... import dtypes
from ...jit.primitives import even_block, round_up
from ...jit.records import CACHE_LINE
from ...runtime.call import Packed
from ...threads.python_work import for_each
from ...tiles import prepacked
from ...tiles.covering import best_tile
from ...tiles.panels import PanelLayout
from ..planning.algorithm import packed_depth_limit
from ..planning.exactness import Range, magnitude_of
from .encoding import Encoding
from .huge_pages import zeroed_bytes

_PREAMBLE_BYTES = round_up(sizeof(Packed), CACHE_LINE)
_PIECE_ELEMENTS, _PIECE_COLUMNS = 1 << 18, 1 << 13

# From some rows and columns of a matrix to their arrays, as `Encoding` lists them. The rows start a block of scales.
Piece = Callable[[slice, slice], Sequence[np.ndarray]]


def magnitude_in(values: "np.ndarray | PanelMemory") -> int:
    if isinstance(values, PanelMemory):
        return values.encoding.magnitude
    low, high = (int(values.min()), int(values.max())) if values.size else (0, 0)
    return magnitude_of(-1 if high >= 1 << 63 else max(high, ~low) - (low < 0) * (1 << 63))


def layout_here(encoding: Encoding, columns: int) -> PanelLayout:
    """Integers are stored in the narrowest type that holds them, grouped for the best dot product of this CPU."""
    element = dtypes.I8 if encoding.bits else dtypes.from_dtype(encoding.dtype)
    *narrower, widest = prepacked.stored_types(element)
    held = next((each for each in narrower if Range.of(element, encoding.magnitude).fits(each)), widest)
    variant = best_tile(prepacked.variants_for(held), 960, max(columns, 1))
    factors = {"offsets": encoding.offsets, "factor_type": dtypes.F16 if encoding.has_half_factors else dtypes.F32}
    return prepacked.layout_for(held, variant, encoding.bits, scale_depth=encoding.block, **factors)


class Extents(NamedTuple):
    """The depth of a block; the bytes from one block to the next, from one panel to the next, and in all."""

    depth_block: int
    block_stride: int
    panel_stride: int
    nbytes: int

    @classmethod
    def of(cls, layout: PanelLayout, depth: int, columns: int) -> Self:
        even = even_block(depth, packed_depth_limit(layout.element), max(layout.depth_multiple, 32))
        depth_block = round_up(even, layout.depth_multiple)
        block_stride, (whole, rest) = layout.block_bytes(depth_block), divmod(depth, depth_block)
        panel_stride = whole * block_stride + (layout.block_bytes(rest) if rest or not depth else 0)
        return cls(depth_block, block_stride, panel_stride, -(-columns // layout.width) * panel_stride)


def check_memory(shape: tuple[int, ...], encoding: Encoding, name: str = "b") -> None:
    """Refuse a matrix whose packed form cannot be held, before it is read: a broadcast one may take hours to scan."""
    depth, columns = shape
    least = Extents.of(layout_here(encoding._replace(magnitude=magnitude_of(0)), columns), depth, columns).nbytes
    try:
        np.empty(min(least, sys.maxsize), np.uint8)
    except MemoryError:
        raise MemoryError(f"{name} has shape {shape}, and there is no memory for its {least:,} packed bytes") from None


@dataclass(frozen=True, eq=False)
class PanelMemory:
    """`data` is whole cache lines, so that a file can hold one after another.

    `preamble` is room for the `Packed` record just before it, where that is prefetched with the weights.
    """

    shape: tuple[int, int]
    encoding: Encoding
    layout: PanelLayout
    data: np.ndarray
    preamble: np.ndarray | None = None

    @classmethod
    def filled(cls, shape: tuple[int, ...], encoding: Encoding, piece: Piece) -> Self:
        """In this CPU's layout."""
        (depth, count), layout = shape, layout_here(encoding, shape[1])
        memory = zeroed_bytes(_PREAMBLE_BYTES + round_up(Extents.of(layout, depth, count).nbytes, CACHE_LINE))
        panels = cls((depth, count), encoding, layout, memory[_PREAMBLE_BYTES:], memory[:_PREAMBLE_BYTES])

        def write(rows: slice, columns: slice) -> None:
            layout.write(panels._blocks(rows)[panels._covering(columns)], *piece(rows, columns))

        panels.each_piece(write, count)
        return panels

    @classmethod
    def of(cls, encoding: Encoding, values: np.ndarray, *factors: np.ndarray) -> Self:
        def piece(rows: slice, columns: slice) -> list[np.ndarray]:
            return [values[rows, columns], *(each[encoding.blocks_of(rows), columns] for each in factors)]

        return cls.filled(values.shape, encoding, piece)

    @cached_property
    def extents(self) -> Extents:
        return Extents.of(self.layout, *self.shape)

    def each_piece(self, work: Callable[[slice, slice], None], count: int) -> None:
        """Of `count` columns. A piece is one block of the depth, and as many columns as whole panels have."""
        depth, height = self.shape[0], self.extents.depth_block
        width = round_up(min(_PIECE_ELEMENTS // height, _PIECE_COLUMNS), self.layout.width)
        down = -(-depth // height)

        def one(index: int) -> None:
            first, top = index // down * width, index % down * height
            work(slice(top, min(top + height, depth)), slice(first, min(first + width, count)))

        for_each(one, range(down * -(-count // width)))

    def _blocks(self, rows: slice) -> np.ndarray:
        """(panel, byte) for the block of the depth that has these rows."""
        start = rows.start // self.extents.depth_block * self.extents.block_stride
        end = start + self.layout.block_bytes(rows.stop - rows.start)
        return self.data[: self.extents.nbytes].reshape(-1, self.extents.panel_stride)[:, start:end]

    def _covering(self, columns: slice) -> slice:
        return slice(columns.start // self.layout.width, -(-columns.stop // self.layout.width))

    def read(self, rows: slice, columns: slice | np.ndarray) -> list[np.ndarray]:
        """A `Piece` for one block of the depth. The arrays may be views, and integers may be narrowed."""
        layout, blocks, depth = self.layout, self._blocks(rows), rows.stop - rows.start
        if isinstance(columns, np.ndarray):
            return layout.read(blocks, depth, np.divmod(columns, layout.width))
        first = columns.start % layout.width
        whole = layout.read(blocks[self._covering(columns)], depth, (slice(None), slice(None)))
        return [each[:, first : first + columns.stop - columns.start] for each in whole]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.encoding.dtype

    def __getitem__(self, place: tuple[slice, slice]) -> np.ndarray:
        """The true values of some rows and columns, so that it can stand in for an array that is being packed."""
        rows, columns = (range(size)[each] for size, each in zip(self.shape, place, strict=True))
        part, height = np.empty((len(rows), len(columns)), self.dtype), self.extents.depth_block
        for top in range(rows.start - rows.start % height, rows.stop, height):
            arrays = self.read(slice(top, min(top + height, self.shape[0])), slice(columns.start, columns.stop))
            values = self.encoding.decoded(*arrays)[max(rows.start - top, 0) : rows.stop - top]
            part[max(top - rows.start, 0) :][: len(values)] = values
        return part

    def arrays(self) -> list[np.ndarray]:
        """Of the whole matrix."""
        encoding, (depth, count) = self.encoding, self.shape
        values = np.empty(self.shape, np.int8 if encoding.bits else encoding.dtype)
        factors = np.zeros((encoding.factor_count, encoding.block_count(depth), count), np.float32)

        def copy(rows: slice, columns: slice) -> None:
            values[rows, columns], *found = self.read(rows, columns)
            for whole, part in zip(factors, found, strict=True):
                whole[encoding.blocks_of(rows), columns] = part

        self.each_piece(copy, count)
        return [values, *factors]

    def matrix(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """The true values of all columns in C order, or of the `chosen` ones in Fortran order."""
        dtype: Any = self.dtype
        matrix = np.empty(self.shape, dtype) if chosen is None else np.empty((len(chosen), self.shape[0]), dtype).T

        def copy(rows: slice, columns: slice) -> None:
            arrays = self.read(rows, columns if chosen is None else chosen[columns])
            matrix[rows, columns] = self.encoding.decoded(*arrays)

        self.each_piece(copy, matrix.shape[1])
        return matrix
