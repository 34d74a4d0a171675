"""Numba's types for `PReLU`, `Clamp` and `Variant`, which may be passed in, be globals, or be built in place."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed, lower_constant
from numba.extending import (
    NativeValue,
    box,
    lower_builtin,
    lower_cast,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)

from .. import dtypes
from ..activation.catalogue import Clamp, PReLU
from ..jit.records import immortal
from ..registry import Variant
from ..subgroup.boxing import boxed_by, type_of_attribute
from ..subgroup.checks import is_number
from ..subgroup.marks import stamp
from ..subgroup.operands import HalfArrayType

_FIELDS: dict[type, tuple[str, str]] = {PReLU: ("slope", "axis"), Clamp: ("low", "high")}


class ActivationType(types.Type):
    """An instance of `kind`. `fields` has the name and type of each of its attributes."""

    def __init__(self, kind: type, *field_types: Any) -> None:
        self.kind = kind
        self.fields = list(zip(_FIELDS[kind], map(types.unliteral, field_types), strict=True))
        super().__init__(f"{kind.__name__}({', '.join(str(held) for _, held in self.fields)})")

    def unify(self, context: Any, other: Any) -> "ActivationType | None":
        """So that one variable may hold a global, whose slope is read-only, or an argument."""
        is_alike = isinstance(other, ActivationType) and other.read_only() == self.read_only()
        return self.read_only() if is_alike else None

    def read_only(self) -> "ActivationType":
        return ActivationType(self.kind, *(_read_only(held) for _, held in self.fields))


def _read_only(held: Any) -> Any:
    if isinstance(held, HalfArrayType):
        return HalfArrayType(held.element, _read_only(held.array))
    return held.copy(readonly=True) if isinstance(held, types.Array) else held


lower_cast(ActivationType, ActivationType)(lambda context, builder, source, target, value: value)


@register_model(ActivationType)
class _ActivationModel(models.StructModel):
    def __init__(self, manager: Any, activation: ActivationType) -> None:
        super().__init__(manager, activation, activation.fields)


for _name in (*_FIELDS[PReLU], *_FIELDS[Clamp]):
    make_attribute_wrapper(ActivationType, _name, _name)


def _type_of_field(value: Any, context: Any) -> Any:
    if hasattr(value, "dtype") and (element := dtypes.from_dtype(value.dtype)) in (dtypes.F16, dtypes.BF16):
        return HalfArrayType(element, type_of_attribute(value.view("uint16"), context))
    return type_of_attribute(value, context)


@typeof_impl.register(PReLU)
@typeof_impl.register(Clamp)
def _type_of_activation(activation: Any, context: Any) -> ActivationType:
    kind = PReLU if isinstance(activation, PReLU) else Clamp
    return ActivationType(kind, *(_type_of_field(getattr(activation, name), context) for name in _FIELDS[kind]))


@unbox(ActivationType)
def _unbox_activation(activation: ActivationType, owner: ir.Value, c: Any) -> NativeValue:
    values, failed = [], cgutils.false_bit
    for name, held in activation.fields:
        attribute = c.pyapi.object_getattr_string(owner, name)
        field = c.unbox(held.array if isinstance(held, HalfArrayType) else held, attribute)
        c.pyapi.decref(attribute)
        values.append(_wrapped(c.builder, held, field.value))
        failed = c.builder.or_(failed, field.is_error)
    return NativeValue(cgutils.make_anonymous_struct(c.builder, values), failed)


def _wrapped(builder: ir.IRBuilder, held: Any, value: ir.Value) -> ir.Value:
    return cgutils.make_anonymous_struct(builder, [value]) if isinstance(held, HalfArrayType) else value


@box(ActivationType)
def _box_activation(activation: ActivationType, value: ir.Value, c: Any) -> ir.Value:
    fields = [c.box(held, c.builder.extract_value(value, at)) for at, (_, held) in enumerate(activation.fields)]
    return boxed_by(c, activation.kind, fields)


@lower_constant(ActivationType)
def _activation_global(context: Any, builder: ir.IRBuilder, activation: ActivationType, value: Any) -> ir.Value:
    def constant(held: Any, field: Any) -> ir.Value:
        if isinstance(held, HalfArrayType):
            return _wrapped(
                builder, held, constant(held.array, immortal(field.view("uint16")))
            )  # Numba may keep its address
        return context.get_constant_generic(builder, held, field)

    values = [constant(held, getattr(value, name)) for name, held in activation.fields]
    return cgutils.make_anonymous_struct(builder, values)


@type_callable(PReLU)
def _type_prelu(context: Any) -> Any:
    def typer(slope: Any, axis: Any = None) -> ActivationType:
        if not (is_number(slope) or isinstance(slope, types.Array | HalfArrayType)):
            raise TypingError(f"PReLU's slope must be a number or an array, not {slope}")
        return ActivationType(PReLU, slope, axis or types.none)

    return typer


@type_callable(Clamp)
def _type_clamp(context: Any) -> Any:
    def typer(low: Any, high: Any) -> ActivationType:
        if not (is_number(low) and is_number(high)):
            raise TypingError(f"Clamp's low and high must be single numbers, not {low} and {high}")
        return ActivationType(Clamp, low, high)

    return typer


def _is_reversed(context: Any, builder: ir.IRBuilder, kinds: Any, bounds: Any) -> ir.Value:
    """Whether low > high. Two integers are compared exactly, which float64 could not do."""
    pairs = list(zip(bounds, kinds, strict=True))
    if not all(isinstance(kind, types.Integer) for kind in kinds):
        return builder.fcmp_unordered(">", *(context.cast(builder, *pair, types.float64) for pair in pairs))
    wide = ((builder.sext if kind.signed else builder.zext)(bound, ir.IntType(128)) for bound, kind in pairs)
    return builder.icmp_signed(">", *wide)


@lower_builtin(PReLU, types.VarArg(types.Any))
@lower_builtin(Clamp, types.VarArg(types.Any))
def _construct(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    activation = signature.return_type
    stamp(builder)
    if activation.kind is Clamp:
        with builder.if_then(_is_reversed(context, builder, signature.args, arguments), likely=False):
            context.call_conv.return_user_exc(builder, ValueError, ("Clamp needs low <= high",))
    struct = cgutils.create_struct_proxy(activation)(context, builder)
    for (name, held), given, value in zip(activation.fields, signature.args, arguments, strict=False):
        if held != types.none:
            setattr(struct, name, context.cast(builder, value, given, held))
    return impl_ret_borrowed(context, builder, activation, struct._getvalue())


class VariantType(types.Dummy):
    """One particular variant, so that it is known while compiling."""

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant.name)


register_model(VariantType)(models.OpaqueModel)
typeof_impl.register(Variant)(lambda variant, context: VariantType(variant))
unbox(VariantType)(lambda kind, owner, c: NativeValue(c.context.get_dummy_value()))
lower_constant(VariantType)(lambda context, builder, kind, variant: context.get_dummy_value())
