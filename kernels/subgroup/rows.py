"""Tiles that lie in memory row by row, and the copies by which a tile at an edge goes through the stack."""

from collections.abc import Callable
from dataclasses import dataclass

from ..dtypes import U64, Element
from ..simd import memory, shuffles
from ..simd.code import Index
from ..simd.value import MASK, Emitter, Value
from ..tiles.product import load_group
from ..tiles.tile import Tile
from .forwarding import Source
from .kinds import Kind

_MOST_UNROLLED_STORES = 32


@dataclass(frozen=True)
class Rows(Source):
    """`start(row)` is a row's address. Only a left operand of wide elements may have a `column_stride`."""

    kind: Kind
    start: Callable[[Index], Value]
    column_stride: Value | None = None

    @classmethod
    def strided(cls, kind: Kind, address: Value, row_stride: Index, column_stride: Value | None = None) -> "Rows":
        return cls(kind, lambda row: address + row_stride * row, column_stride)

    @classmethod
    def on_stack(cls, code: Emitter, kind: Kind, tile: Tile | None = None) -> "Rows":
        """With a vector to spare at the end, which `read_run` needs."""
        rows = cls.strided(
            kind, code.stack(kind.rows * kind.row_bytes + kind.lanes * kind.element.size), kind.row_bytes
        )
        for row, vectors in enumerate(tile.rows if tile else ()):
            for at, vector in enumerate(vectors):
                memory.store(rows.place(row, at * kind.lanes), vector)
        return rows

    def place(self, row: Index, column: Index) -> Value:
        return self.start(row) + (self.kind.element.size if self.column_stride is None else self.column_stride) * column

    def _vector(self, row: Index, at: int) -> Value:
        kind, first = self.kind, at * self.kind.lanes
        if self.column_stride is None:
            loaded = memory.load(self.place(row, first), kind.element, kind.live_lanes(at))
        else:
            places = (self.place(row, first + lane) for lane in range(kind.live_lanes(at)))
            loaded = shuffles.concatenate([memory.load(place, kind.element, 1) for place in places])
        return shuffles.resized(loaded.view(kind.element), kind.lanes)

    def tile(self) -> Tile:
        return Tile.build(self.kind.rows, self.kind.vectors, self._vector)

    def write(self, tile: Tile) -> None:
        for row, vectors in enumerate(tile.rows):
            for at, vector in enumerate(vectors):
                memory.store(self.place(row, at * tile.lanes), shuffles.resized(vector, self.kind.live_lanes(at)))

    @property
    def has_adjacent_depths(self) -> bool:
        return self.column_stride is None

    def depths(self, row: int, column: Index, group: int, count: int = 1) -> Value:
        return load_group(self.place(row, column), self.kind.element, group, count)

    def steps(self, row: Index, group: int) -> list[list[Value]]:
        vectors = range(self.kind.vectors)
        return [[shuffles.interleave([self._vector(row + part, at) for part in range(group)]) for at in vectors]]


def inside(position: Value, extent: Value) -> Value:
    """Whether 0 <= position < extent."""
    return position.view(U64) < extent.view(U64)


def spans(position: Value, length: int, extent: Value) -> Value:
    """Whether `length` places from `position` all exist."""
    return inside(position, (extent - (length - 1)).at_least(0))


def overlap(position: Value, length: Index, extent: Value) -> tuple[Value, Value]:
    """Of `length` places from `position`: how many lie before 0, and then how many lie inside. Cannot overflow."""
    length = position.code.index(length)
    position = position.at_least(-length).at_most(extent)
    skipped = (-position).at_least(0)
    return skipped, (extent - position).at_most(length) - skipped


def is_adjacent(code: Emitter, stride: Index, element: Element) -> Value:
    return code.constant(MASK, True) if isinstance(stride, int) else stride.equals(element.size)


def has_masks(code: Emitter, element: Element) -> bool:
    """Whether a masked move is one instruction. Elsewhere LLVM moves the lanes one by one."""
    return code.features.avx512bw or (code.features.avx and element.size >= 4)


def _run(kind: Kind, stride: Index, count: Value, move: Callable[[Value, int, Value | None], None]) -> None:
    """Cover `count` elements with calls of `move(first, lanes, live lanes)`."""
    code, lanes = count.code, kind.lanes

    def by_vectors() -> None:
        # A loop of plain moves would become a call of memcpy, around which every live tile is spilled.
        with code.loop(0, count, lanes) as first:
            live = count - first
            if has_masks(code, kind.element):
                move(first, lanes, live)
            else:
                code.branch(live >= lanes, lambda: move(first, lanes, None), lambda: move(first, lanes, live))

    def by_elements() -> None:
        with code.loop(0, count) as first:
            move(first, 1, None)

    if kind.columns == 1:
        with code.when(count > 0):
            move(code.index(0), 1, None)
    elif isinstance(stride, int):
        by_vectors()
    else:
        code.branch(is_adjacent(code, stride, kind.element), by_vectors, by_elements)


def read_run(kind: Kind, staged: Value, address: Value, stride: Index, count: Value) -> None:
    """Copy `count` elements from an array into a row on the stack, whose other elements stay."""
    element = kind.element

    def move(first: Value, lanes: int, live: Value | None) -> None:
        target, loaded = staged + first * element.size, memory.load(address + first * stride, element, lanes, live)
        if live is not None:  # a masked store would stall the load that follows
            loaded = memory.first_lanes(live, lanes).select(loaded, memory.load(target, element, lanes))
        memory.store(target, loaded)

    _run(kind, stride, count, move)


def write_run(kind: Kind, staged: Value, address: Value, stride: Index, count: Value) -> None:
    """Copy `count` elements from a row on the stack into an array."""

    def move(first: Value, lanes: int, live: Value | None) -> None:
        memory.store(
            address + first * stride, memory.load(staged + first * kind.element.size, kind.element, lanes), live
        )

    _run(kind, stride, count, move)


def fill_rows(rows: Rows, value: Value) -> None:
    """Of a tile on the stack."""
    kind, vector = rows.kind, value.splat(rows.kind.lanes)
    size, step = kind.rows * kind.row_bytes, kind.lanes * kind.element.size
    if size <= _MOST_UNROLLED_STORES * step:
        for offset in range(0, size, step):
            memory.store(rows.start(0) + offset, vector)
    else:
        with value.code.loop(0, size, step) as place:
            memory.store(rows.start(0) + place, vector)
