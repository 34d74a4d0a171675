"""Reads a call's Numba types: which it refuses, which options they fix, and what it returns."""

from typing import Any

import numba
import numpy as np
from numba import types

from .. import dtypes
from ..activation import catalogue
from ..activation.catalogue import Clamp, PReLU
from ..dtypes import ABSENT, BF16, F16, PYTHON_FLOAT, PYTHON_INT, Element
from ..matmul.planning.type_config import type_config_for
from ..rowwise.prelu.select import variant_for
from ..runtime.builtin import Operation
from ..runtime.call import ALPHA, BETA, LEFT, LEFT_ZERO, OUT, PARAMETER, RIGHT, SLOTS, UPPER
from ..runtime.entry import ACTIVATION, AXIS, DTYPE, THREADS, VARIANT
from ..runtime.signature import Signature
from ..subgroup.operands import HalfArrayType, PackedType
from .option_types import ActivationType, VariantType

NUMBERS = (types.Integer, types.Float, types.Boolean)
ROLES_OF_FIELDS = {"slope": PARAMETER, "axis": AXIS, "low": PARAMETER, "high": UPPER}
_EXAMPLES: dict[type, Any] = {PReLU: PReLU(0), Clamp: Clamp(0, 0)}


def is_absent(kind: Any) -> bool:
    return isinstance(kind, types.NoneType | types.Omitted)


def array_of(kind: Any) -> Any:
    """The array type behind an operand, or None."""
    return kind.array if isinstance(kind, HalfArrayType) else kind if isinstance(kind, types.Array) else None


def element_of(kind: Any, name: str) -> Element:
    if isinstance(kind, HalfArrayType | PackedType):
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
    """The type of a number that Python's entry would turn into an int or a float."""
    return types.float64 if isinstance(kind, types.Float) else types.int64


def _dtype(kind: Any) -> Element:
    if isinstance(kind, types.StringLiteral):
        return dtypes.from_dtype(kind.literal_value).native_order
    if isinstance(kind, types.DTypeSpec):
        return element_of(kind.dtype, "dtype")
    if isinstance(kind, types.Function) and kind.typing_key in (bool, int, float):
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


def is_single_number(operation: Operation, role: int) -> bool:
    return role == BETA or (role == ALPHA and operation.name == "gemm")


def _operand_code(operation: Operation, name: str, role: int, kind: Any) -> int:
    """ABSENT for a number whose value may make it needless, which has no say in the result's type."""
    if isinstance(kind, NUMBERS) and role != OUT:
        is_integer = not isinstance(kind, types.Float)
        if role == BETA or (is_integer and (role >= LEFT_ZERO or is_single_number(operation, role))):
            return ABSENT
    elif is_single_number(operation, role):
        raise TypeError(f"{name} must be a single number, not {kind}")
    elif not (array_of(kind) or (role == RIGHT and isinstance(kind, PackedType))):
        raise TypeError(f"{name} must be an array, not {kind}")
    if role == OUT and not array_of(kind).mutable:
        raise ValueError("out is read-only; pass a writable array")
    return code_of(kind, name)


def _without_none(operation: Operation, name: str, role: int, kind: Any) -> Any:
    if not isinstance(kind, types.Optional):
        return kind
    if name in list(operation.roles)[:2] or role in (OUT, ALPHA, DTYPE, VARIANT, ACTIVATION):
        raise TypeError(f"{name} may or may not be None here, which must be known when the function is compiled")
    return kind.type


def signature_for(operation: Operation, kinds: tuple[Any, ...]) -> Signature:
    """From a type for each parameter. Raises TypeError or ValueError for what cannot be an argument."""
    codes, options = [ABSENT] * SLOTS, dict[str, Any]()
    arguments = [(name, role, kind) for (name, role), kind in zip(operation.roles.items(), kinds, strict=True)]
    for index, (name, role, given) in enumerate(arguments):
        kind = _without_none(operation, name, role, given)
        if is_absent(kind) and index >= 2:
            continue
        if role == DTYPE:
            options["dtype"] = _dtype(kind)
        elif role == VARIANT:
            options["variant"] = _variant(operation, kind)
        elif role == ACTIVATION:
            options["activation"] = _activation(kind)
            arguments += [(field, ROLES_OF_FIELDS[field], held) for field, held in getattr(kind, "fields", ())]
        elif role not in (THREADS, AXIS):
            codes[role] = _operand_code(operation, name, role, kind)
        elif not isinstance(kind, types.Integer):
            raise TypeError(f"{name} must be a whole number, not {kind}")
    return Signature(operation.name, tuple(codes), **options)


def result_element(request: Signature, second: Any) -> Element:
    if request.operation == "prelu":
        return variant_for(request).arithmetic.left
    return type_config_for(request, second.layout if isinstance(second, PackedType) else None).result


def stored_as(element: Element) -> Any:
    """Numba's type for an element's bits."""
    return types.uint16 if element in (F16, BF16) else numba.from_dtype(np.dtype(element.dtype))


def result_type(operation: Operation, kinds: tuple[Any, ...]) -> Any:
    """`out`'s type, or a new array's, or a number's. A lone 16-bit float comes as a float32 of the same value."""
    request = signature_for(operation, kinds)
    element = result_element(request, kinds[1])
    if request.has(OUT):
        return kinds[list(operation.roles).index("out")]
    a, b = (2 if isinstance(kind, PackedType) else getattr(array_of(kind), "ndim", 0) for kind in kinds[:2])
    ndim, layout = a, "F" if getattr(array_of(kinds[LEFT]), "layout", "") == "F" else "C"
    if request.has(RIGHT):
        ndim, layout = max(a, b, 2) - (a == 1) - (b == 1), "C"
    if ndim == 0:
        return types.float32 if element in (F16, BF16) else stored_as(element)
    array = types.Array(stored_as(element), ndim, layout)
    return HalfArrayType(element, array) if element in (F16, BF16) else array
