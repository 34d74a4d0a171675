"""Loads and stores through a `ckw.TensorSampler`: plain, dilated and indirect.

Every address mode but `None` checks both ends of its axis, where Arm's Compute Kernel Writer (CKW) checks only one.
z and the batch have no other mode, and so are never checked.
"""

from collections.abc import Callable, Sequence
from typing import Any

from numba.core.errors import TypingError
from numba.extending import register_jitable, typeof_impl

from ... import ckw
from ...ckw import TensorSampler
from ...ckw import TensorSamplerAddressModeX as ModeX
from ...ckw import TensorSamplerAddressModeY as ModeY
from ..dtypes import I64
from ..simd import memory
from ..simd.code import Code, Index
from ..simd.value import ADDRESS, MASK, Value
from ..tiles.tile import Tile
from . import checks
from .forwarding import Source
from .kinds import Kind, Left, StaticType, TileType, type_of_static
from .lowering import Array, Lowering, TileArg, index, operation
from .rows import Rows, inside, is_adjacent, overlap, read_run, spans, write_run

typeof_impl.register(TensorSampler)(type_of_static)
register_jitable(ckw.block_start)
register_jitable(ckw.block_length)

_TENSOR = range(1, 5)


def _block_length(start: Value, width: int, extent: Value) -> Value:
    """`ckw.block_length`, emitted."""
    remainder = extent % width
    return ((start <= 0) & (remainder > 0)).select(remainder, width)


class _Access:
    """Where each row of one tile lies, and which rows and columns take part."""

    def __init__(
        self, kind: Kind, sampler: TensorSampler, tensor: Array, x: Value, ys: Sequence[Value], z: Value, batch: Value
    ) -> None:
        self.code, self.kind, self.sampler, self.x = x.code, kind, sampler, index(x)
        code, absent = self.code, 4 - len(tensor.shape)
        self.width, dim1, dim2, _ = [*reversed(tensor.shape), *[code.index(1)] * absent]
        strides: list[Index] = [*reversed(tensor.strides), *[0] * absent]
        self.x_stride, y_stride, z_stride, batch_stride = strides
        origin = tensor.address + self.x * self.x_stride + index(batch) * batch_stride
        self.height = dim1 * dim2 if sampler.collapsed else dim1
        if not sampler.collapsed:
            self.starts = [origin + index(z) * z_stride + y * y_stride for y in ys]
        elif absent >= 2:
            self.starts = [origin + y * y_stride for y in ys]
        elif isinstance(self.x_stride, int):  # in C order; the stride of an axis of length 1 cannot be trusted
            self.starts = [origin + y * (self.width * self.x_stride) for y in ys]
        else:
            self.starts = [origin + y // dim1.at_least(1) * z_stride + y % dim1.at_least(1) * y_stride for y in ys]
        self.ys, mode = ys, sampler.address_mode_y
        self.is_live = [code.constant(MASK, True) if mode is ModeY.NONE else inside(y, self.height) for y in ys]
        if mode is ModeY.OverlappingMin:
            length = _block_length(ys[0], kind.rows, self.height)
            self.is_live = [is_live & (length > row) for row, is_live in enumerate(self.is_live)]

    @property
    def _columns(self) -> tuple[Value, Value]:
        """The first column that takes part, and how many do."""
        if self.sampler.address_mode_x is ModeX.NONE:
            return self.code.index(0), self.code.index(self.kind.columns)
        return overlap(self.x, _block_length(self.x, self.kind.columns, self.width), self.width)

    def _by_width(self, whole: Callable[[], Any], partial: Callable[[], Any]) -> Any:
        """Emit `whole` for rows that can be moved as vectors, and `partial` if some may not be."""
        is_whole = is_adjacent(self.code, self.x_stride, self.kind.element)
        if self.sampler.address_mode_x is not ModeX.NONE:
            is_full = _block_length(self.x, self.kind.columns, self.width).equals(self.kind.columns)
            is_whole = is_whole & is_full & spans(self.x, self.kind.columns, self.width)
        elif isinstance(self.x_stride, int):
            return whole()
        return self.code.branch(is_whole, whole, partial, likely=True)

    def _copy(self, staged: Rows, run: Callable[..., None], starts: Sequence[Value], strides: Sequence[Index]) -> None:
        """Rows whose start is null are left out. A table of the rows lets one loop serve them all."""
        code, (first, count) = self.code, self._columns
        table = code.stack(2 * I64.size * len(starts))
        for row, (start, stride) in enumerate(zip(starts, strides, strict=True)):
            memory.store(table + 2 * I64.size * row, start)
            memory.store(table + (2 * row + 1) * I64.size, code.index(stride))
        with code.loop(0, len(starts)) as at:
            entry = table + at * (2 * I64.size)
            start, stride = memory.load(entry, ADDRESS), memory.load(entry + I64.size, I64)
            with code.when(memory.load(entry, I64).differs(0)):
                run(self.kind, staged.place(at, first), start + first * stride, stride, count)

    def _live_starts(self, others: Sequence[Value]) -> list[Value]:
        return [is_live.select(*pair) for is_live, *pair in zip(self.is_live, self.starts, others, strict=True)]

    def load(self, background: Tile | None) -> Rows:
        code, kind = self.code, self.kind
        zero_rows = [code.data(bytes(kind.row_bytes))] * kind.rows
        is_zeroing = self.sampler.address_mode_y is ModeY.ClampToBorderMaxOnly

        def staged_background() -> Rows:
            blank = Tile.filled(kind.rows, kind.vectors, code.constant(kind.element, 0, kind.lanes))
            return Rows.on_stack(code, kind, background or blank)

        def whole() -> list[Value]:
            if is_zeroing or not background:
                return self._live_starts(zero_rows)
            return self._live_starts(list(map(staged_background().start, range(kind.rows))))

        def partial() -> list[Value]:
            staged, nowhere = staged_background(), [code.address(code.index(0))] * kind.rows
            strides = [is_live.select(code.index(self.x_stride), 0) for is_live in self.is_live]
            self._copy(staged, read_run, self._live_starts(zero_rows if is_zeroing else nowhere), strides)
            return list(map(staged.start, range(kind.rows)))

        return Rows(kind, self._by_width(whole, partial).__getitem__)

    def store(self, tile: Tile) -> None:
        code, kind = self.code, self.kind

        def whole() -> None:
            for is_live, start, vectors in zip(self.is_live, self.starts, tile.rows, strict=True):
                with code.when(is_live, likely=True):
                    Rows.strided(kind, start, 0).write(Tile([vectors]))

        def partial() -> None:
            starts = self._live_starts([code.address(code.index(0))] * kind.rows)
            self._copy(Rows.on_stack(code, kind, tile), write_run, starts, [self.x_stride] * kind.rows)

        self._by_width(whole, partial)


def _check(kind: Kind, sampler: Any, tensor: Any, *, writable: bool = False, **coordinates: Any) -> None:
    if not (isinstance(sampler, StaticType) and isinstance(sampler.value, TensorSampler)):
        raise TypingError(f"expected a ckw.TensorSampler, not {sampler}")
    checks.require_array(tensor, kind, _TENSOR, writable=writable)
    checks.require_integers(**coordinates)


def _kind_of(into: Any) -> Kind:
    return into.kind if isinstance(into, TileType) else checks.kind_argument(into)


def _dilated(kind: Kind, y: Value, dilation: Value) -> list[Value]:
    return [index(y) + index(dilation) * row for row in range(kind.rows)]


def _loaded(access: _Access, into: Kind | TileArg) -> Source | Tile:
    rows = access.load(into.tile() if isinstance(into, TileArg) else None)
    return rows if isinstance(access.kind, Left) else rows.tile()  # a product loops over a right operand's rows


@operation
def load_sampled(
    into: Any, sampler: Any, tensor: Any, x: Any, y: Any, z: Any = 0, batch: Any = 0, dilation: Any = 1
) -> Lowering:
    """A tile whose row i runs from `x` in the tensor's row `y + i * dilation`.

    Elements that the sampler's modes leave out keep their values from the tile `into`, or are zero if that is a kind.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit import ckw
    >>> from tilejit.kernels.subgroup import Result, load_sampled
    >>> bordered = ckw.TensorSampler("Dim0_Dim1_Dim2", address_mode_y="ClampToBorderMaxOnly")
    >>> @njit
    ... def last_rows(tensor):
    ...     tile = load_sampled(Result(np.int64, 2, 3), bordered, tensor, 1, 2)
    ...     return tile[0, 0], tile[1, 0]
    >>> last_rows(np.arange(15).reshape(3, 5))
    (11, 0)
    """
    kind = _kind_of(into)
    _check(kind, sampler, tensor, x=x, y=y, z=z, batch=batch, dilation=dilation)

    def emit(code: Code, into: Kind | TileArg, sampler: TensorSampler, tensor: Array, *place: Value) -> Source | Tile:
        x, y, z, batch, dilation = place
        return _loaded(_Access(kind, sampler, tensor, x, _dilated(kind, y, dilation), z, batch), into)

    return Lowering(kind, emit)


@operation
def load_indirect(into: Any, sampler: Any, tensor: Any, x: Any, indices: Any, z: Any = 0, batch: Any = 0) -> Lowering:
    """Like `load_sampled`, but row i is the tensor's row `indices[i, 0]`, from an integer tile of one column.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit import ckw
    >>> from tilejit.kernels.subgroup import Result, load_column, load_indirect
    >>> padded = ckw.TensorSampler("Dim0_Dim1xDim2_1", address_mode_y="SkipLessThanZero")
    >>> @njit
    ... def gathered(tensor, rows):
    ...     indices = load_column(Result(np.int64, 2, 1), rows, 0)
    ...     tile = load_indirect(Result(np.int64, 2, 3), padded, tensor, 0, indices)
    ...     return tile[0, 0], tile[1, 0]
    >>> gathered(np.arange(15).reshape(3, 5), np.array([2, -1]))
    (10, 0)
    """
    kind, index_kind = _kind_of(into), checks.tile_argument(indices)
    _check(kind, sampler, tensor, x=x, z=z, batch=batch)
    if index_kind.shape != (kind.rows, 1) or index_kind.element.kind not in "iu":
        raise TypingError(f"{kind} needs a column of {kind.rows} integer indices, not {index_kind}")

    def emit(code: Code, into: Kind | TileArg, sampler: TensorSampler, tensor: Array, *place: Any) -> Source | Tile:
        x, indices, z, batch = place
        ys = [index(value.lane(0)) for value in indices.tile().values]
        return _loaded(_Access(kind, sampler, tensor, x, ys, z, batch), into)

    return Lowering(kind, emit)


@operation
def store_sampled(
    tile: Any, sampler: Any, tensor: Any, x: Any, y: Any, z: Any = 0, batch: Any = 0, dilation: Any = 1
) -> Lowering:
    """Write row i of the tile from `x` in the tensor's row `y + i * dilation`, less what the sampler's modes leave out.

    >>> import numpy as np
    >>> from numba import njit
    >>> from tilejit import ckw
    >>> from tilejit.kernels.subgroup import Result, fill, store_sampled
    >>> short_first = ckw.TensorSampler("Dim0_Dim1_Dim2", "OverlappingMin", "ClampToBorderMaxOnly")
    >>> tensor = np.zeros((1, 5), np.int64)
    >>> njit(lambda tensor: store_sampled(fill(Result(np.int64, 2, 3), 7), short_first, tensor, 0, 0))(tensor)
    >>> tensor.tolist()
    [[7, 7, 0, 0, 0]]
    """
    kind = checks.tile_argument(tile)
    _check(kind, sampler, tensor, writable=True, x=x, y=y, z=z, batch=batch, dilation=dilation)

    def emit(code: Code, tile: TileArg, sampler: TensorSampler, tensor: Array, *place: Value) -> None:
        x, y, z, batch, dilation = place
        _Access(kind, sampler, tensor, x, _dilated(kind, y, dilation), z, batch).store(tile.tile())

    return Lowering(None, emit)
