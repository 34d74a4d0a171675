"""The parts of CPython's and NumPy's C interfaces that control code uses. Objects are their addresses."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from .lowering import CALLABLES, Word, as_declared
from .records import FIELDS, WORD, Record, Ref, read_words, record

if object.__basicsize__ != 16:  # the records below would misread every object
    raise ImportError("tilejit.kernels needs a 64-bit CPython with the GIL, not a free-threaded or 32-bit one")

_RESULTS = {"word": WORD, "int": ir.IntType(32)}


def address_in_python(name: str) -> int:
    """The address of one of the interpreter's own functions."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def _bind(name: str, address: int, result: str = "word") -> Callable[..., int]:
    binding.add_symbol(f"tilejit_{name}", address)

    def function(*words: int) -> int:
        raise RuntimeError(f"{name} is for compiled code")

    def emit(builder: ir.IRBuilder, *words: Word) -> Word:
        function_type = ir.FunctionType(_RESULTS[result], [WORD] * len(words))
        callee = cgutils.get_or_insert_function(builder.module, function_type, f"tilejit_{name}")
        return Word(builder.sext(builder.call(callee, [as_declared(builder, word, int) for word in words]), WORD))

    CALLABLES[function] = emit
    return function


def _python(name: str, result: str = "word") -> Callable[..., int]:
    return _bind(name, address_in_python(name), result)


def _in_numpys_table(index: int) -> int:
    """An address from NumPy's C interface. The places that we use are the same in NumPy 1 and 2."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = np.empty.__self__._ARRAY_API  # type: ignore[attr-defined]  # in a module that NumPy 2 renamed
    table = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return ctypes.c_int64.from_address(table + 8 * index).value


def _numpy(name: str, index: int) -> Callable[..., int]:
    return _bind(name, _in_numpys_table(index))


increase_references = _python("Py_IncRef")
decrease_references = _python("Py_DecRef")
call_object = _python("PyObject_Vectorcall")
call_with_one = _python("PyObject_CallOneArg")
new_tuple = _python("PyTuple_New")
set_tuple_item = _python("PyTuple_SetItem", "int")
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
native_thread_id = _python("PyThread_get_thread_native_id", "int")
acquire_lock = _python("PyThread_acquire_lock", "int")
release_lock = _python("PyThread_release_lock")
allocate = _python("PyMem_RawMalloc")
free = _python("PyMem_RawFree")

# The performance counter, since Windows' monotonic clock has steps of 15.6 ms before 3.13.
# Before 3.13 the clock returns its reading; from then on it writes it through a pointer and returns zero.
read_clock = (
    _python("PyTime_PerfCounterRaw", "int") if sys.version_info >= (3, 13) else _python("_PyTime_GetPerfCounter")
)

_library, _name = ("kernel32", "SwitchToThread") if sys.platform == "win32" else (None, "sched_yield")
yield_core = _bind("yield_core", ctypes.cast(ctypes.CDLL(_library)[_name], ctypes.c_void_p).value or 0, "int")

new_array = _numpy("PyArray_NewFromDescr", 94)
new_array_like = _numpy("PyArray_NewLikeArray", 277)
array_or_scalar = _numpy("PyArray_Return", 76)
KEEP_ORDER, WRITEABLE = 2, 0x400

# Byte offsets. A tuple holds its items, after its hash from Python 3.14 on; a list holds a pointer to them.
TUPLE_ITEMS, LIST_ITEMS = tuple.__basicsize__, object.__basicsize__ + 8


@record
class Object(Record):
    """The start of any object. `first` is a float's or a NumPy scalar's value, or a tuple's length."""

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


def _header(kind: Any, value: object) -> Any:
    return kind.from_address(id(value))


def _layouts() -> Iterator[tuple[str, bool]]:
    """Whether each layout is as we read it, judged by known objects. Stop at the first that is not."""
    number, pair = 1.5, (None, Ellipsis)
    yield "CPython's float", (_header(Object, number).type, _header(Object, number).first) == (id(float), 0x3FF8 << 48)
    both = 1.5j
    yield "CPython's complex", read_words(id(both) + object.__basicsize__, 2) == (0, 0x3FF8 << 48)
    items = read_words(id(pair) + TUPLE_ITEMS, 2)
    yield "CPython's tuple", (_header(Object, pair).first, items) == (2, (id(None), id(Ellipsis)))
    listed = list(pair)
    yield "CPython's list", (list.__basicsize__, _header(Object, listed).first) == (LIST_ITEMS + 16, 2)
    yield "CPython's list", read_words(read_words(id(listed) + LIST_ITEMS, 1)[0], 2) == items
    function: Any = sys.getrefcount
    builtin = _header(Builtin, function)
    found: Any = type(function).__basicsize__, builtin.owner, builtin.module
    yield (
        "CPython's builtin function",
        found == (ctypes.sizeof(Builtin), id(function.__self__), id(function.__module__)),
    )
    # `vectorcall` is the one field that we write, so its type's `tp_vectorcall_offset`, the eighth word, must agree.
    yield (
        "CPython's vectorcall slot",
        read_words(id(type(function)) + 7 * 8, 1) == (FIELDS[Builtin]["vectorcall"].offset,),
    )

    yield "NumPy's C interface", (_in_numpys_table(2), _in_numpys_table(3)) == (id(np.ndarray), id(np.dtype))
    scalar = np.int16(-2)
    yield "NumPy's scalar", _header(Object, scalar).first & 0xFFFF == 0xFFFE
    dtype = np.dtype(np.int16).newbyteorder()
    traits = _header(Descriptor, dtype).traits
    yield "NumPy's dtype", (traits >> 32, traits >> 16 & 255) == (dtype.num, ord(dtype.byteorder))
    probe = np.zeros((3, 10), dtype)[:, ::2]
    array = _header(Array, probe)
    found = array.data, array.ndim & 255, array.base, array.descriptor, array.flags & WRITEABLE
    yield "NumPy's array", found == (probe.ctypes.data, 2, id(probe.base), id(probe.dtype), WRITEABLE)
    yield "NumPy's array", (read_words(array.shape, 2), read_words(array.strides, 2)) == (probe.shape, probe.strides)
    probe.flags.writeable = False
    yield "NumPy's array", not array.flags & WRITEABLE


def check_layouts() -> None:
    """Refuse a Python or NumPy whose objects compiled code would misread."""
    for name, is_as_expected in _layouts():
        if not is_as_expected:
            raise ImportError(
                f"tilejit.kernels does not know the layout of {name} in Python {sys.version.split()[0]} with NumPy "
                f"{np.__version__}; upgrade tilejit, or use an earlier Python or NumPy"
            )


check_layouts()
