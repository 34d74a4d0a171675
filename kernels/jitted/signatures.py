"""Reads a call's Numba types: which it refuses, which options they fix, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numba
import numpy as np
from numba import types

from .. import dtypes
from ..activation import catalogue
from ..activation.catalogue import Clamp, PReLU
from ..dtypes import ABSENT, BF16, F16, PYTHON_FLOAT, PYTHON_INT, Element
from ..runtime.call import (
    ACTIVATION,
    ARRAY,
    AXIS,
    DTYPE,
    FILTERS,
    NEUTRAL_ONE,
    NEUTRAL_REAL_ZERO,
    NEUTRAL_ZERO,
    NONE,
    NUMBER,
    OUT,
    PACKED,
    SLOTS,
    SUBSCRIPTS,
    THREADS,
    VARIANT,
)
from ..runtime.operation import Operation, Parameter, Signature
from ..runtime.settings import Setting
from ..subgroup.operands import FiltersType, HalfArrayType, PackedType
from .conjugates import ConjugateType
from .option_types import ActivationType, VariantType

NUMBERS = (types.Integer, types.Float, types.Boolean, types.Complex)
MARKED_ARRAYS = (HalfArrayType, ConjugateType)  # each holds an array, and knows how to read its elements
_EXAMPLES: dict[type, Any] = {PReLU: PReLU(0), Clamp: Clamp(0, 0)}


def is_absent(kind: Any) -> bool:
    return isinstance(kind, types.NoneType | types.Omitted)


def array_of(kind: Any) -> Any:
    """The array type behind an operand, or None."""
    return kind.array if isinstance(kind, MARKED_ARRAYS) else kind if isinstance(kind, types.Array) else None


def element_of(kind: Any, name: str) -> Element:
    if isinstance(kind, (*MARKED_ARRAYS, PackedType, FiltersType)):
        return kind.element
    held = str(kind.dtype if isinstance(kind, types.Array) else types.unliteral(kind))
    if held not in dtypes.BY_NAME:
        raise TypeError(f"{name} has the unsupported type {held}; use one of {', '.join(dtypes.BY_NAME)}")
    return dtypes.BY_NAME[held]


def code_of(kind: Any, name: str) -> int:
    """Compiled code cannot tell Python's numbers from NumPy's of 64 bits, and takes both as Python's."""
    if types.unliteral(kind) in (types.int64, types.float64):
        return PYTHON_FLOAT if isinstance(kind, types.Float) else PYTHON_INT
    return element_of(kind, name).code


def widened(kind: Any) -> Any:
    """The type of a number that Python's entry would turn into an int, a float or a complex."""
    if isinstance(kind, types.Complex):
        return types.complex128
    return types.float64 if isinstance(kind, types.Float) else types.int64


def _dtype(kind: Any) -> Element:
    if isinstance(kind, types.StringLiteral):
        return dtypes.from_dtype(kind.literal_value).native_order
    if isinstance(kind, types.DTypeSpec):
        return element_of(kind.dtype, "dtype")
    if isinstance(kind, types.Function) and kind.typing_key in (bool, int, float, complex):
        return dtypes.from_dtype(kind.typing_key)
    raise TypeError(f'dtype must be a NumPy type, an array\'s dtype or a constant such as "bfloat16", not {kind}')


def _variant(operation: Operation, kind: Any) -> int:
    if not isinstance(kind, types.StringLiteral | VariantType):
        raise TypeError(f"variant must be one of kernels.variants({operation.name!r}) or a constant name, not {kind}")
    return operation.variant_number(getattr(kind, "literal_value", kind.name))


def _activation(kind: Any) -> int:
    """0 for a name that is known only when the code runs."""
    if isinstance(kind, ActivationType):
        return catalogue.number_of(_EXAMPLES[kind.kind])
    if isinstance(kind, types.UnicodeType):
        return 0
    if isinstance(kind, types.Dispatcher):
        return catalogue.number_of(kind.dispatcher)
    return catalogue.number_of(getattr(kind, "literal_value", kind))


def is_single_number(parameter: Parameter) -> bool:
    return parameter.takes & (ARRAY | NUMBER) == NUMBER


def parameter_of_field(operation: Operation, name: str) -> Parameter:
    """Where an attribute of a `PReLU` or a `Clamp` goes."""
    assert operation.activations
    first, second = operation.activations.slots
    places = {"slope": (first, ARRAY | NUMBER), "axis": (AXIS, NONE), "low": (first, NUMBER), "high": (second, NUMBER)}
    return Parameter(name, *places[name])


def _may_be_left_out(parameter: Parameter, kind: Any) -> bool:
    if isinstance(kind, types.Complex):  # it may be, but a real result must refuse it while compiling
        return False
    return bool(parameter.takes & (NEUTRAL_REAL_ZERO if isinstance(kind, types.Float) else NEUTRAL_ZERO | NEUTRAL_ONE))


def _operand_code(parameter: Parameter, kind: Any) -> int:
    """ABSENT for a number that may be neutral, which has no say in the result's type."""
    name, role, takes = parameter
    if isinstance(kind, NUMBERS) and role != OUT:
        if _may_be_left_out(parameter, kind):
            return ABSENT
    elif is_single_number(parameter):
        raise TypeError(f"{name} must be a single number, not {kind}")
    elif not (array_of(kind) or takes & {PackedType: PACKED, FiltersType: FILTERS}.get(type(kind), 0)):
        raise TypeError(f"{name} must be an array, not {kind}")
    if role == OUT and isinstance(kind, ConjugateType):
        raise TypeError(f"out must be an array, not {kind}")
    if role == OUT and not array_of(kind).mutable:
        raise ValueError("out is read-only; pass a writable array")
    return code_of(widened(kind) if is_single_number(parameter) else kind, name)


def _fits_setting(setting: Setting, kind: Any, nesting: int) -> bool:
    if isinstance(kind, types.BaseTuple):
        return nesting > 0 and len(kind) == 2 and all(_fits_setting(setting, half, nesting - 1) for half in kind)
    if setting.names:
        return isinstance(kind, types.StringLiteral | types.UnicodeType)
    return isinstance(kind, types.Boolean if setting.is_flag else types.Integer)


def subscript_words(operation: Operation, kind: Any, unknown: Callable[[tuple[int, ...]], Any]) -> Sequence[Any]:
    """`unknown(place)` stands for an integer that lies at that place within nested tuples."""
    assert operation.subscripts
    name = operation.subscripts.name

    def value(kind: Any, place: tuple[int, ...]) -> Any:
        if isinstance(kind, types.BaseTuple):
            return tuple(value(item, (*place, index)) for index, item in enumerate(kind))
        if place and isinstance(kind, types.Integer):
            return unknown(place)
        if not place and isinstance(kind, types.StringLiteral | types.IntegerLiteral):
            return kind.literal_value
        wanted = "a constant string (no *args)" if name == "subscripts" else "a constant or hold tuples of ints"
        raise TypeError(f"{name} decides the result's type, so it must be {wanted}, not {kind}")

    return operation.subscripts.words(
        operation.declared.parameters[name].default if is_absent(kind) else value(kind, ())
    )


def _undecided(name: str) -> TypeError:
    return TypeError(f"{name} may or may not be None here, which must be known when the function is compiled")


def _signature(operation: Operation, kinds: Sequence[Any]) -> Signature:
    codes, options = dict[int, int](), dict[str, Any]()
    arguments = list(zip(operation.parameters, kinds, strict=True))
    for parameter, given in arguments:
        name, role, takes = parameter
        kind = given.type if isinstance(given, types.Optional) else given
        if kind is not given and (not takes & NONE or role in (OUT, DTYPE, VARIANT, ACTIVATION)):
            raise _undecided(name)
        if is_absent(kind) and name not in operation.required:
            continue
        if setting := operation.settings.get(name):
            if not _fits_setting(setting, kind, setting.nesting):
                raise TypeError(f"{name} must be {setting.form}, not {kind}")
        elif role == SUBSCRIPTS:
            subscript_words(operation, kind, lambda place: 0)
        elif role == DTYPE:
            options["dtype"] = _dtype(kind)
        elif role == VARIANT:
            options["variant"] = _variant(operation, kind)
        elif role == ACTIVATION:
            options["activation"] = _activation(kind)
            arguments += [(parameter_of_field(operation, field), held) for field, held in getattr(kind, "fields", ())]
        elif role not in (THREADS, AXIS):
            codes[role] = _operand_code(parameter, kind)
        elif not isinstance(kind, types.Integer):
            raise TypeError(f"{name} must be a whole number, not {kind}")
    return Signature.holding(operation.name, codes, **options)


def _result_element(operation: Operation, signature: Signature, kinds: Sequence[Any]) -> Element:
    """A name that is known only when the code runs must not decide the type."""
    given, choices = dict(zip(operation.declared.parameters, kinds, strict=True)), {}
    for name, setting in operation.settings.items():
        if isinstance(given[name], types.UnicodeType):
            choices[name] = setting.names
        elif setting.names:
            constant = {} if is_absent(given[name]) else {name: given[name].literal_value}
            choices[name] = (operation.setting(name, constant),)
    elements, refusals = set(), []
    for names in product(*choices.values()):
        try:
            elements.add(operation.result_type(replace(signature, names=names), None))
        except TypeError as refusal:  # if another name is accepted, this one is refused when the code runs
            refusals.append(refusal)
    if not elements:
        raise refusals[0]
    if len(elements) > 1:
        raise TypeError(f"{' and '.join(choices)} must be a constant here, since the result's type depends on it")
    return elements.pop()


def signature_for(operation: Operation, kinds: Sequence[Any]) -> tuple[Signature, Element]:
    """From a type for each parameter, with the result's type. Raises TypeError or ValueError for what is refused."""
    # A packed matrix's layout cannot change the result's type, and is checked when the call runs.
    signature = _signature(operation, kinds)
    element = _result_element(operation, signature, kinds)
    for index, kind in enumerate(kinds):
        if isinstance(kind, types.Optional):
            without = _signature(operation, [*kinds[:index], types.none, *kinds[index + 1 :]])
            if _result_element(operation, without, kinds) != element:
                raise _undecided(operation.parameters[index].name)
    return signature, element


def stored_as(element: Element) -> Any:
    """Numba's type for an element's bits."""
    return types.uint16 if element in (F16, BF16) else numba.from_dtype(np.dtype(element.dtype))


def result_type(operation: Operation, kinds: tuple[Any, ...]) -> Any:
    """`out`'s type, or a new array's, or a number's. A lone 16-bit float comes as a float32 of the same value."""
    signature, element = signature_for(operation, kinds)
    by_role = {parameter.role: kind for parameter, kind in zip(operation.parameters, kinds, strict=True)}
    if signature.has(OUT):
        return by_role[OUT]
    ranks = {
        role: 2 if isinstance(kind, PackedType) else getattr(array_of(kind), "ndim", 0)
        for role, kind in by_role.items()
    }
    if operation.like:
        ndim, layout = (
            ranks[operation.like],
            "F" if getattr(array_of(by_role[operation.like]), "layout", "") == "F" else "C",
        )
    elif operation.subscripts:
        given = {role: rank for role, rank in ranks.items() if role < SLOTS and signature.has(role)}
        ndim, layout = (
            operation.subscripts.rank(subscript_words(operation, by_role[SUBSCRIPTS], lambda place: 0), given),
            "C",
        )
    else:
        assert operation.result_rank
        ndim, layout = operation.result_rank(ranks), "C"
    if ndim == 0:
        return types.float32 if element in (F16, BF16) else stored_as(element)
    array = types.Array(stored_as(element), ndim, layout)
    result = HalfArrayType(element, array) if element in (F16, BF16) else array
    return types.Tuple((result, array.copy(dtype=types.int64))) if operation.indices else result
