"""`conj` inside `@njit`. A conjugate may also be passed in, returned, or be a global."""

from dataclasses import replace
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
from ..runtime.arguments import conj
from ..runtime.conjugate import Conjugate
from ..subgroup.boxing import boxed_by, type_of_attribute
from ..subgroup.marks import stamp


class ConjugateType(types.Type):
    """The conjugate of the complex array in its attribute `array`. `element` is marked as conjugated."""

    def __init__(self, array: Any) -> None:
        self.array, self.element = array, replace(dtypes.BY_NAME[str(array.dtype)], conjugated=True)
        super().__init__(f"conj({array})")


@register_model(ConjugateType)
class _ConjugateModel(models.StructModel):
    def __init__(self, manager: Any, conjugate: ConjugateType) -> None:
        super().__init__(manager, conjugate, [("array", conjugate.array)])


make_attribute_wrapper(ConjugateType, "array", "array")
typeof_impl.register(Conjugate)(lambda conjugate, context: ConjugateType(type_of_attribute(conjugate.array, context)))


@unbox(ConjugateType)
def _unbox(conjugate: ConjugateType, owner: ir.Value, c: Any) -> NativeValue:
    attribute = c.pyapi.object_getattr_string(owner, "array")
    array = c.unbox(conjugate.array, attribute)
    c.pyapi.decref(attribute)
    return NativeValue(cgutils.make_anonymous_struct(c.builder, [array.value]), array.is_error)


@box(ConjugateType)
def _box(conjugate: ConjugateType, value: ir.Value, c: Any) -> ir.Value:
    return boxed_by(c, conj, [c.box(conjugate.array, c.builder.extract_value(value, 0))])


@lower_constant(ConjugateType)
def _global(context: Any, builder: ir.IRBuilder, conjugate: ConjugateType, value: Conjugate) -> ir.Value:
    return cgutils.make_anonymous_struct(builder, [context.get_constant_generic(builder, conjugate.array, value.array)])


@type_callable(conj)
def _type_conj(context: Any) -> Any:
    def typer(a: Any) -> Any:
        if not isinstance(a, types.Array | ConjugateType):
            raise TypingError(f"conj takes an array, not {a}")
        if isinstance(a, ConjugateType):
            return a.array
        return ConjugateType(a) if isinstance(a.dtype, types.Complex) else a

    return typer


@lower_builtin(conj, types.Any)
def _lower_conj(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    stamp(builder)
    (result,) = arguments
    if isinstance(signature.args[0], ConjugateType):
        result = builder.extract_value(result, 0)
    elif isinstance(signature.return_type, ConjugateType):
        result = cgutils.make_anonymous_struct(builder, [result])
    return impl_ret_borrowed(context, builder, signature.return_type, result)


@overload_attribute(ConjugateType, "T")
def _reversed_axes(a):  # type: ignore[no-untyped-def]  # Numba wants the two signatures alike
    return lambda a: conj(a.array.T)


@overload_attribute(ConjugateType, "mT")
def _transposed_matrices(a):  # type: ignore[no-untyped-def]
    if a.array.ndim < 2:
        raise TypingError(f"mT needs at least two axes, but this is {a}")
    return lambda a: conj(np.swapaxes(a.array, -1, -2))


@overload_attribute(ConjugateType, "shape")
def _shape(a):  # type: ignore[no-untyped-def]
    return lambda a: a.array.shape
