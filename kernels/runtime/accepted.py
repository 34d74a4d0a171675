"""The types and option values that the compiled entry takes. Python adds each one once it has checked it."""

import sys
from typing import Annotated, Any

import numpy as np

from .. import dtypes
from ..dtypes import SWAPPED
from ..jit.callbacks import callback
from ..jit.native import shared
from ..jit.records import Record, immortal, record
from . import tensor_entry
from .call import (
    ACTIVATION,
    ACTIVATION_SHIFT,
    DTYPE,
    DTYPE_SHIFT,
    VARIANT,
    VARIANT_SHIFT,
)
from .conjugate import Conjugate

TYPE_NUMBERS = 1024

# The values of each option that Python has checked, with their bits of `Call.options`.
_known_options: dict[int, dict[Any, int]] = {DTYPE: {}, VARIANT: {}, ACTIVATION: {}}
# The same for types: a subclass of ndarray, `Conjugate`, a tensor, or a scalar with its element code and these flags.
SUBCLASS, CONJUGATE, SIGNED, WHOLE, SINGLE, DOUBLE, COMPLEX, TENSOR = (256 << bit for bit in range(8))
_known_types: dict[type, int] = {Conjugate: CONJUGATE, complex: dtypes.C128.code | COMPLEX}


class CarriesPacked:
    """Base of `PackedMatrix`. `_compiled` is the address of its `Packed` record."""

    __slots__ = ("_compiled",)  # a dict would cost a cache miss for each layer of a model that outgrows the caches
    _compiled: int


class CarriesFilters:
    """Base of `PackedFilters`. `_compiled` is the address of its record."""

    __slots__ = ("_compiled",)
    _compiled: int


class CarriesOperands:
    """Base of the activations with parameters. `_compiled` is (tag, axis, parameter, upper), with None for none."""

    _compiled: tuple[Any, Any, Any, Any]


@record
class Objects(Record):
    """The addresses of the Python objects that compiled code compares against."""

    none: int
    ndarray: int
    integer: int
    real: int
    carries_packed: int
    carries_operands: int
    compiled_name: int
    known_types: int
    carries_filters: int
    pair: int
    take_tensor: int
    flags: Annotated[list[int], 4]
    known_options: Annotated[list[int], 3]
    dtypes: Annotated[list[int], 2 * SWAPPED]
    codes: Annotated[list[int], TYPE_NUMBERS]


def _admit(found: Objects, element: dtypes.Element) -> None:
    found.dtypes[element.code] = id(immortal(element.dtype))
    found.dtypes[element.code + SWAPPED] = id(immortal(element.dtype.newbyteorder()))
    found.codes[element.dtype.num] = element.code


def _find_objects() -> Objects:
    named = None, np.ndarray, int, float, CarriesPacked, CarriesOperands, sys.intern("_compiled"), _known_types
    found = Objects(*(id(immortal(value)) for value in named))
    found.carries_filters = id(immortal(CarriesFilters))
    found.pair, found.flags[:] = id(tuple), [id(flag) for flag in (False, True, np.False_, np.True_)]
    found.known_options[:] = [id(immortal(known)) for known in _known_options.values()]
    for element in dtypes.ELEMENTS:
        if element != dtypes.BF16:
            _admit(found, element)
    for letter in "ilqILQ":  # C's int, long and long long are three types of two sizes
        found.codes[np.dtype(letter).num] = dtypes.from_dtype(letter).code
    return found


objects = shared("objects", immortal(_find_objects()))


@callback
def admit_bfloat16() -> int:
    """Not until a program uses it, since its dtype is slow to import. Gives the dtype's address."""
    _admit(objects(), dtypes.BF16)
    return id(dtypes.BF16.dtype)


def takes_type(dtype: np.dtype[Any]) -> bool:
    if not objects().dtypes[dtypes.BF16.code] and dtype.type.__name__ == dtypes.BF16.name:
        admit_bfloat16()
    return 0 <= dtype.num < TYPE_NUMBERS and bool(objects().codes[dtype.num])


def accept_option(role: int, value: Any, number: int) -> None:
    """Let compiled code take `value` for the DTYPE, VARIANT or ACTIVATION option from now on."""
    shift = {DTYPE: DTYPE_SHIFT, VARIANT: VARIANT_SHIFT, ACTIVATION: ACTIVATION_SHIFT}[role]
    _known_options[role][value] = number << shift


def accept_type(value: np.ndarray | np.generic) -> None:
    """Let compiled code take objects of this type from now on. Python has found that this one is a plain array."""
    if isinstance(value, np.ndarray):
        _known_types[type(value)] = SUBCLASS
    elif type(value).__module__ == "numpy":
        element = dtypes.from_dtype(value.dtype)
        flags = {dtypes.F32: SINGLE, dtypes.F64: DOUBLE}.get(element, WHOLE * (element.kind in "iu"))
        _known_types[type(value)] = element.code | flags | SIGNED * element.is_signed | COMPLEX * element.is_complex


def accept_tensors(torch: Any) -> None:
    """The same for PyTorch's plain tensors and parameters."""
    if torch.Tensor not in _known_types:
        objects().take_tensor = tensor_entry.reader(torch)
        _known_types.update(dict.fromkeys((torch.Tensor, torch.nn.Parameter), TENSOR if objects().take_tensor else 0))


def accept_whole_numbers(value: Any) -> None:
    """The same for the NumPy integers in a setting."""
    if isinstance(value, np.integer):
        accept_type(value)
    elif type(value) is tuple:
        for part in value:
            accept_whole_numbers(part)
