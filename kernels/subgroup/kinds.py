"""A tile's kind (its role, type and shape), and Numba's types for kinds and tiles.

Every tile is rows of vectors. A vector has as many lanes as a register has 32-bit words, or fewer for few columns,
whatever the type, so casts and comparisons never move lanes.
Lanes past the last column hold anything, and nothing reads them.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, box, models, register_model, typeof_impl, unbox

from ... import hwinfo
from .. import dtypes
from ..dtypes import Element
from ..jit import numba_internals
from ..jit.primitives import power_of_two
from ..registry import vector_bytes
from ..simd.value import ir_type
from .boxing import boxed_by

MAX_SIDE, MAX_ELEMENTS = 256, 4096


@dataclass(frozen=True, init=False, repr=False)
class Kind:
    """The base of `Left`, `Right` and `Result`. `@njit` code can read its `rows`, `columns` and `shape`.

    >>> kind = Result("float32", 6, 16)
    >>> kind.shape, kind.dtype, kind.resized(6, 1)
    ((6, 16), dtype('float32'), Result(float32, 6, 1))
    """

    element: Element
    rows: int
    columns: int

    def __init__(self, dtype: Any, rows: int, columns: int) -> None:
        element = dtype if isinstance(dtype, Element) else dtypes.real_from_dtype(dtype).native_order
        rows, columns = operator.index(rows), operator.index(columns)
        if not (0 < rows <= MAX_SIDE and 0 < columns <= MAX_SIDE and rows * columns <= MAX_ELEMENTS):
            raise ValueError(
                f"a tile has 1 to {MAX_SIDE} rows and columns and at most {MAX_ELEMENTS} elements, "
                f"not {rows} rows and {columns} columns"
            )
        vars(self).update(element=element, rows=rows, columns=columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def role(self) -> str:
        return type(self).__name__

    @property
    def lanes(self) -> int:
        return min(vector_bytes(hwinfo.tile_features()) // 4, power_of_two(self.columns))

    @property
    def vectors(self) -> int:
        """In each row."""
        return -(-self.columns // self.lanes)

    @property
    def row_bytes(self) -> int:
        """Of a row's whole vectors."""
        return self.vectors * self.lanes * self.element.size

    def live_lanes(self, vector: int) -> int:
        return min(self.lanes, self.columns - vector * self.lanes)

    def resized(self, rows: int, columns: int) -> Kind:
        return type(self)(self.element, rows, columns)

    def holding(self, dtype: Any) -> Kind:
        return type(self)(dtype, self.rows, self.columns)

    def __repr__(self) -> str:
        return f"{self.role}({self.element}, {self.rows}, {self.columns})"


class Left(Kind):
    """The kind of a product's left operand: `rows` by a depth of `columns`.

    >>> Left(np.int8, 6, 4)
    Left(int8, 6, 4)
    """


class Right(Kind):
    """The kind of a product's right operand: a depth of `rows` by `columns`.

    >>> Right("bfloat16", 2, 64)
    Right(bfloat16, 2, 64)
    """


class Result(Kind):
    """The kind of a product's result, and of tiles that take part in no product.

    >>> Result(np.int32, 6, 64)
    Result(int32, 6, 64)
    """


class StaticType(types.Dummy):
    """An object that is known in full while compiling: a kind or a sampler."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"the constant {value!r}")


register_model(StaticType)(models.OpaqueModel)


@typeof_impl.register(Kind)
def type_of_static(value: Any, context: Any) -> StaticType:
    return StaticType(value)


@lower_constant(StaticType)
def _static_constant(context: Any, builder: Any, static: StaticType, value: Any) -> Any:
    return context.get_dummy_value()


@unbox(StaticType)
def _unbox_static(static: StaticType, value: Any, c: Any) -> NativeValue:
    return NativeValue(c.context.get_dummy_value())


class TileType(types.Type):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        super().__init__(repr(kind))

    def unify(self, context: Any, other: Any) -> None:
        if isinstance(other, types.Number):
            raise TypingError(f"one variable holds both {other} and {self}; start it as a tile, with subgroup.fill")

    @property
    def struct_type(self) -> ir.Type:
        """Packed, since the memory of Numba's lists and generators is not aligned for the widest vectors."""
        vector = ir_type(self.kind.element, self.kind.lanes)
        return ir.LiteralStructType([ir.ArrayType(vector, self.kind.rows * self.kind.vectors)], packed=True)


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, tile.struct_type)


def _as_array(kind: Kind, content: bytes) -> np.ndarray:
    return np.frombuffer(content, kind.dtype).reshape(kind.rows, -1)[:, : kind.columns].copy()


@box(TileType)
def _box_tile(tile: TileType, value: ir.Value, c: Any) -> ir.Value:
    """A tile that is printed or returned to Python becomes an array."""
    address = c.builder.bitcast(cgutils.alloca_once_value(c.builder, value), cgutils.voidptr_t)
    content = c.pyapi.bytes_from_string_and_size(address, c.pyapi.py_ssize_t(tile.kind.rows * tile.kind.row_bytes))
    return boxed_by(c, partial(_as_array, tile.kind), [content])


@lower_constant(TileType)
def _tile_constant(context: Any, builder: Any, tile: TileType, value: Any) -> Any:
    """Numba asks for one only as the starting value of a reduction."""
    raise TypingError(
        f"a tile cannot be a reduction variable of prange, as this {tile} is; "
        "accumulate within each iteration, and store the tile there"
    )


def _attribute(owner: StaticType | TileType, name: str) -> tuple[Any, Any] | None:
    """The type and value of an attribute."""
    kind = owner.kind if isinstance(owner, TileType) else owner.value
    if not isinstance(kind, Kind):
        return None
    return {
        "rows": (types.literal(kind.rows), kind.rows),
        "columns": (types.literal(kind.columns), kind.columns),
        "shape": (types.UniTuple(types.int64, 2), kind.shape),
        "kind": (StaticType(kind), kind),
    }.get(name)


def _compile_attributes(owner_class: type) -> None:
    @numba_internals.infer_getattr
    class Attributes(AttributeTemplate):
        key = owner_class

        def generic_resolve(self, owner: Any, name: str) -> Any:
            found = _attribute(owner, name)
            return found and found[0]

    @numba_internals.lower_getattr_generic(owner_class)
    def lower(context: Any, builder: ir.IRBuilder, owner: Any, value: Any, name: str) -> ir.Value:
        return context.get_constant_generic(builder, *_attribute(owner, name) or ())


_compile_attributes(StaticType)
_compile_attributes(TileType)
