"""Turns what users pass into what the compiled entry takes, or says why it cannot."""

import operator
import sys
from typing import Any

import numpy as np

from .. import dtypes
from . import accepted, tensors
from .call import NO_AXIS
from .conjugate import Conjugate


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing anything: if the module is not loaded, nothing can be of its types."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _speaks_only_dlpack(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not any(
        hasattr(value, name) for name in ("__array__", "__array_interface__")
    )


def _memory_of(value: Any, name: str) -> np.ndarray | Conjugate:
    if isinstance(value, Conjugate):
        return Conjugate(value.array)
    if _is_instance(value, "numpy.ma", "MaskedArray"):
        raise TypeError(
            f"{name} is a masked array, and its mask would be ignored; pass {name}.filled(0), or drop the masked rows"
        )
    if hasattr(value, "toarray") or hasattr(value, "todense"):
        raise TypeError(f"{name} is a sparse array; pass a dense one, such as {name}.toarray()")
    if value is None or isinstance(value, accepted.CarriesPacked):
        raise TypeError(f"{name} must be an array, not {'None' if value is None else 'a PackedMatrix'}")
    if isinstance(value, accepted.CarriesFilters):
        raise TypeError(f"{name} must be an array, not PackedFilters")
    if tensors.is_tensor(value):
        return tensors.memory_of(value, name)
    if _speaks_only_dlpack(value):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be read through DLPack as an array on the CPU: {error}") from None
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a regular array: {error}") from None


def as_input(value: Any, name: str) -> np.ndarray | Conjugate:
    """A plain ndarray of a supported type, or the conjugate of one, over the same memory if there is any."""
    array = value if type(value) is np.ndarray else _memory_of(value, name)
    if not accepted.takes_type(array.dtype):
        raise dtypes.unsupported(array.dtype, name)
    if array is not value and isinstance(value, np.ndarray | np.generic):
        accepted.accept_type(value)
    return array


def as_array(value: Any, name: str) -> np.ndarray:
    """The same for code that needs the values in memory, so a conjugate is copied."""
    return np.asarray(as_input(value, name))


def conj(a: Any) -> Any:
    """The complex conjugate of `a`, as an operand that copies nothing. It has `.T` and `.mT`.

    A real array is its own conjugate, and the conjugate of a conjugate is the array.

    >>> a = np.array([[1 + 2j], [3 + 4j]])
    >>> np.asarray(conj(a).T).tolist(), conj(conj(a)) is a
    ([[(1-2j), (3-4j)]], True)
    """
    array = as_input(a, "a")
    if isinstance(array, Conjugate):
        return array.array
    return Conjugate(array) if array.dtype.kind == "c" else array


def as_operand(value: Any, name: str) -> Any:
    """An array, or a Python number, which like NumPy's takes the type of what it meets."""
    if type(value) is int and not -(1 << 63) <= value < 1 << 64:  # only float arithmetic can hold it
        try:
            return float(value)
        except OverflowError:
            raise OverflowError(f"{name} is an int of {value.bit_length()} bits, which no type can hold") from None
    return value if type(value) in (int, float, complex) else as_input(value, name)


def as_number(value: Any, name: str) -> Any:
    """A Python int that fits int64 or uint64, a float or a complex."""
    if type(value) is float or (type(value) is int and -(1 << 63) <= value < 1 << 64):
        return value
    number = as_operand(value, name)
    if not isinstance(number, np.ndarray | Conjugate):
        return number
    if number.ndim:
        raise TypeError(f"{name} must be a single number, but it has shape {number.shape}")
    kind = number.dtype.kind
    return (int if kind in "biu" else complex if kind == "c" else float)(np.asarray(number))


def as_whole_number(value: Any, name: str) -> int:
    if getattr(value, "ndim", 0):
        raise TypeError(f"{name} must be a whole number, but it has shape {tuple(value.shape)}")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if abs(operator.index(value)) >= NO_AXIS:
        raise ValueError(f"{name} is {value}, which is out of range")
    if isinstance(value, np.integer):
        accepted.accept_type(value)
    return operator.index(value)


def as_out(value: Any) -> np.ndarray:
    """The memory of `out`, which must already exist and be writable."""
    if tensors.is_tensor(value):
        tensors.check_writable(value)
    elif not (isinstance(value, np.ndarray) or _speaks_only_dlpack(value)):
        raise TypeError(f"out must be a NumPy array or a CPU tensor, not {type(value).__name__}")
    array = as_array(value, "out")
    if not array.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    return array
