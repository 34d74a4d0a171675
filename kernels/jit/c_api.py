"""The parts of CPython's and NumPy's C interfaces that control code uses. Objects are their addresses."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import signature

from .native import define
from .records import WORD, Record, Ref, record

if object.__basicsize__ != 16:  # the records below would misread every object
    raise ImportError("tilejit.kernels needs a 64-bit CPython with the GIL, not a free-threaded or 32-bit one")

_RESULTS = {"word": WORD, "int": ir.IntType(32)}


def address_in_python(name: str) -> int:
    """The address of one of the interpreter's own functions."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _bind(name: str, address: int, result: str = "word") -> Callable[..., int]:
    binding.add_symbol(f"tilejit_{name}", address)

    def function(*words: int) -> int:
        raise RuntimeError(f"{name} is for compiled code")

    def emit(builder: ir.IRBuilder, typed: Any, values: Any) -> ir.Value:
        function_type = ir.FunctionType(_RESULTS[result], [WORD] * len(values))
        callee = cgutils.get_or_insert_function(builder.module, function_type, f"tilejit_{name}")
        return builder.sext(builder.call(callee, values), WORD)

    define(function, lambda *words: signature(types.int64, *[types.int64] * len(words)), emit)
    return function


def _python(name: str, result: str = "word") -> Callable[..., int]:
    return _bind(name, address_in_python(name), result)


def _numpy(name: str, index: int) -> Callable[..., int]:
    """`index` is the function's place in NumPy's table, which is the same in NumPy 1 and 2."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = np.empty.__self__._ARRAY_API  # type: ignore[attr-defined]  # in a module that NumPy 2 renamed
    table = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return _bind(name, ctypes.c_int64.from_address(table + 8 * index).value)


increase_references = _python("Py_IncRef")
decrease_references = _python("Py_DecRef")
call_object = _python("PyObject_Vectorcall")
call_with_one = _python("PyObject_CallOneArg")
get_attribute = _python("PyObject_GetAttr")
is_subtype = _python("PyType_IsSubtype", "int")
dictionary_item = _python("PyDict_GetItemWithError")
as_integer = _python("PyLong_AsSsize_t")
as_unsigned = _python("PyLong_AsUnsignedLongLong")
new_integer = _python("PyLong_FromLongLong")
pending_error = _python("PyErr_Occurred")
clear_error = _python("PyErr_Clear")
fetch_error = _python("PyErr_Fetch")
normalize_error = _python("PyErr_NormalizeException")
check_signals = _python("PyErr_CheckSignals", "int")

ensure_gil = _python("PyGILState_Ensure", "int")
undo_ensure_gil = _python("PyGILState_Release")
release_gil = _python("PyEval_SaveThread")
retake_gil = _python("PyEval_RestoreThread")
own_thread_state = _python("PyGILState_GetThisThreadState")  # 0 on a thread that Python did not start
_GIL_HOLDER = "PyThreadState_GetUnchecked" if sys.version_info >= (3, 13) else "_PyThreadState_UncheckedGet"
thread_state_with_gil = _python(_GIL_HOLDER)
acquire_lock = _python("PyThread_acquire_lock", "int")
release_lock = _python("PyThread_release_lock")
allocate = _python("PyMem_RawMalloc")
free = _python("PyMem_RawFree")

# Before 3.13 the clock returns its reading; from then on it writes it through a pointer and returns zero.
read_clock = (
    _python("PyTime_MonotonicRaw", "int") if sys.version_info >= (3, 13) else _python("_PyTime_GetMonotonicClock")
)

_library, _name = ("kernel32", "SwitchToThread") if sys.platform == "win32" else (None, "sched_yield")
yield_core = _bind("yield_core", ctypes.cast(ctypes.CDLL(_library)[_name], ctypes.c_void_p).value or 0, "int")

new_array = _numpy("PyArray_NewFromDescr", 94)
new_array_like = _numpy("PyArray_NewLikeArray", 277)
array_or_scalar = _numpy("PyArray_Return", 76)
KEEP_ORDER, WRITEABLE = 2, 0x400


@record
class Object(Record):
    """The start of any object. `first` is a float's value, or a tuple's length."""

    references: int
    type: int
    first: int


@record
class Builtin(Record):
    """A `PyCFunctionObject`."""

    references: int
    type: int
    method: int
    owner: int
    module: int
    weak_references: int
    vectorcall: int


@record
class Descriptor(Record):
    """The start of a dtype. `traits` holds the byte order in its third byte and the type's number in its upper half."""

    references: int
    type: int
    scalar_type: int
    traits: int


@record
class Array(Record):
    """The start of an ndarray. `ndim` and `flags` are C ints, in the lower halves of their words."""

    references: int
    type: int
    data: int
    ndim: int
    shape: Ref[list[int]]
    strides: Ref[list[int]]
    base: int
    descriptor: Ref[Descriptor]
    flags: int
