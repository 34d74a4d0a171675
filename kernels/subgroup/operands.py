"""Numba's types for the operands that it has none for: packed matrices and filters, and arrays of 16-bit floats."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed, lower_constant
from numba.extending import (
    NativeValue,
    box,
    lower_builtin,
    make_attribute_wrapper,
    models,
    overload_attribute,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)

from .. import dtypes
from ..dtypes import BF16, F16, Element
from ..jit.records import FIELDS, WORD, immortal, word_pointer
from ..runtime.accepted import CarriesFilters, CarriesPacked
from ..runtime.call import Packed
from .boxing import boxed_by
from .marks import stamp

_COPIED_FIELDS = ("data", "depth_block", "block_stride", "panel_stride", "storage", "width", "scale_depth", "offsets")


class PackedType(types.Type):
    """Any `PackedMatrix` of `element`. Its attribute `record` is the address of its `Packed` record.

    The layout is no part of the type, so that matrices of any shape, plain or quantized, can share a tuple or a list.
    """

    def __init__(self, element: Element) -> None:
        self.element = element
        super().__init__(f"PackedMatrix({element})")


class FiltersType(types.Type):
    """Any `PackedFilters` of `element`. They are held as a `PackedMatrix` is, but are no operand of a product."""

    def __init__(self, element: Element) -> None:
        self.element = element
        super().__init__(f"PackedFilters({element})")


@register_model(FiltersType)
@register_model(PackedType)
class _PackedModel(models.StructModel):
    """The record's fields are copied, so that a kernel's loops can keep them in registers."""

    def __init__(self, manager: Any, packed: PackedType) -> None:
        owner = [("meminfo", types.MemInfoPointer(types.voidptr)), ("owner", types.voidptr), ("record", types.int64)]
        copied = [("shape", types.UniTuple(types.int64, 2)), *((name, types.int64) for name in _COPIED_FIELDS)]
        super().__init__(manager, packed, [*owner, *copied, ("width_inverse", types.int64)])


make_attribute_wrapper(PackedType, "shape", "shape")
make_attribute_wrapper(PackedType, "record", "record")


@cache
def _packed_type(kind: type, dtype: np.dtype[Any]) -> Any:
    return kind(dtypes.from_dtype(dtype))


@typeof_impl.register(CarriesPacked)
def _type_of_packed(packed: Any, context: Any) -> PackedType:
    return _packed_type(PackedType, packed.dtype)


typeof_impl.register(CarriesFilters)(lambda filters, context: _packed_type(FiltersType, filters.dtype))


def _describe(context: Any, builder: ir.IRBuilder, packed: PackedType, owner: ir.Value, record: ir.Value) -> Any:
    def field(name: str) -> ir.Value:
        return builder.load(word_pointer(builder, record, WORD(FIELDS[Packed][name].offset)))

    stamp(builder)
    struct = cgutils.create_struct_proxy(packed)(context, builder)
    struct.owner, struct.record = builder.bitcast(owner, cgutils.voidptr_t), record
    struct.shape = cgutils.pack_array(builder, [field("rows"), field("columns")])
    for name in _COPIED_FIELDS:
        setattr(struct, name, field(name))
    # 2 ** 64 / width, rounded up: a column times this has the column's panel in its upper 64 bits.
    struct.width_inverse = builder.add(builder.udiv(WORD(-1), struct.width), WORD(1))
    return struct


@unbox(FiltersType)
@unbox(PackedType)
def _unbox_packed(packed: PackedType, owner: ir.Value, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(owner, "_compiled")
    struct = _describe(c.context, c.builder, packed, owner, c.pyapi.long_as_longlong(address))
    c.pyapi.decref(address)
    struct.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(cgutils.get_null_value(cgutils.voidptr_t), owner)
    return NativeValue(struct._getvalue())


@box(FiltersType)
@box(PackedType)
def _box_packed(packed: PackedType, value: ir.Value, c: Any) -> ir.Value:
    owner = c.builder.bitcast(cgutils.create_struct_proxy(packed)(c.context, c.builder, value).owner, c.pyapi.pyobj)
    c.pyapi.incref(owner)
    c.context.nrt.decref(c.builder, packed, value)
    return owner


@lower_constant(FiltersType)
@lower_constant(PackedType)
def _packed_global(context: Any, builder: ir.IRBuilder, packed: PackedType, value: Any) -> ir.Value:
    """Its address is this process's, so Numba will not cache the function."""
    owner, record = (
        context.add_dynamic_addr(builder, address, info="PackedMatrix")
        for address in (id(immortal(value)), value._compiled)
    )
    return _describe(context, builder, packed, owner, builder.ptrtoint(record, WORD))._getvalue()


class HalfArrayType(types.Type):
    """The uint16 array in its attribute `bits`, of type `array`, which holds floats of type `element`."""

    def __init__(self, element: Element, array: Any) -> None:
        self.element, self.array = element, array
        super().__init__(f"as_{element}({array})")


@register_model(HalfArrayType)
class _HalfArrayModel(models.StructModel):
    def __init__(self, manager: Any, halves: HalfArrayType) -> None:
        super().__init__(manager, halves, [("bits", halves.array)])


make_attribute_wrapper(HalfArrayType, "bits", "bits")


@overload_attribute(HalfArrayType, "shape")
def _shape_of_halves(halves):  # type: ignore[no-untyped-def]  # Numba wants the two signatures alike
    return lambda halves: halves.bits.shape


def _view(bits: np.ndarray, element: Element) -> np.ndarray:
    if not isinstance(bits, np.ndarray) or bits.dtype != np.uint16:
        raise TypeError(f"as_{element} takes a uint16 array, not {getattr(bits, 'dtype', type(bits).__name__)}")
    return bits.view(element.dtype)


def as_float16(bits: np.ndarray) -> np.ndarray:
    """Say that a uint16 array holds float16, a type that Numba lacks. Outside `@njit` it gives the float16 view.

    >>> as_float16(np.array([0x3C00], np.uint16)).tolist()
    [1.0]
    """
    return _view(bits, F16)


def as_bfloat16(bits: np.ndarray) -> np.ndarray:
    """Say that a uint16 array holds bfloat16, a type that Numba lacks. Outside `@njit` it gives the bfloat16 view.

    >>> as_bfloat16(np.array([0x3F80], np.uint16)).tolist()
    [1.0]
    """
    return _view(bits, BF16)


def _compile_view(function: Any, element: Element) -> None:
    @type_callable(function)
    def type_view(context: Any) -> Any:
        def typer(bits: Any) -> HalfArrayType:
            if not isinstance(bits, types.Array) or bits.dtype != types.uint16:
                raise TypingError(f"as_{element} takes a uint16 array, not {bits}")
            return HalfArrayType(element, bits)

        return typer

    @lower_builtin(function, types.Array)
    def lower_view(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        stamp(builder)
        halves = cgutils.make_anonymous_struct(builder, arguments)
        return impl_ret_borrowed(context, builder, signature.return_type, halves)


@box(HalfArrayType)
def _box_halves(halves: HalfArrayType, value: ir.Value, c: Any) -> ir.Value:
    bits = c.box(halves.array, c.builder.extract_value(value, 0))
    return boxed_by(c, as_float16 if halves.element == F16 else as_bfloat16, [bits])


_compile_view(as_float16, F16)
_compile_view(as_bfloat16, BF16)
