"""Plain structs of 64-bit words that Python, control code and emitted kernels all share.

A field is an `int`, another record, `Annotated[list[T], length]` (held in place), or `Ref[T]` (held by address).
Python sees a `Ref` as the bare address. Compiled code follows it, and checks no index.
"""

import ctypes
import inspect
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from llvmlite import ir

T = TypeVar("T")
Ref = Annotated[T, "by address"]
WORD = ir.IntType(64)
CACHE_LINE = 64
CACHE_ALIGNMENT = 2 * CACHE_LINE  # many CPUs fetch lines in pairs


class Field(NamedTuple):
    """Where a field lies and what it holds: `int`, a record class, or `list[...]` of either."""

    offset: int
    holds: Any
    in_place: bool


def _ctype(annotation: Any) -> Any:
    if get_origin(annotation) is not Annotated:
        return ctypes.c_int64 if annotation is int else annotation
    holds, length = get_args(annotation)
    return _ctype(get_args(holds)[0]) * length if isinstance(length, int) else ctypes.c_int64


def size_of(holds: Any) -> int:
    """The bytes of an `int` or of a record class."""
    return ctypes.sizeof(_ctype(holds))


class Record(ctypes.Structure):
    """Base of the shared structs. Decorate each with `record`."""

    @property
    def address(self) -> int:
        return ctypes.addressof(self)


class CacheAligned(Record):
    """A record that threads share. It fills whole pairs of cache lines, since CPUs fetch those together."""


FIELDS: dict[type, dict[str, Field]] = {}


def record(cls: type[T]) -> type[T]:
    """Lay out a `Record` subclass from its annotations."""
    annotations = inspect.get_annotations(cls)
    ctypes_of = {name: _ctype(annotation) for name, annotation in annotations.items()}
    spare = -sum(map(ctypes.sizeof, ctypes_of.values())) % CACHE_ALIGNMENT if issubclass(cls, CacheAligned) else 0
    cls._fields_ = [*ctypes_of.items(), ("_spare", ctypes.c_char * spare)]  # type: ignore[attr-defined]
    FIELDS[cls] = {
        name: Field(
            getattr(cls, name).offset,
            get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation,
            ctypes_of[name] is not ctypes.c_int64,
        )
        for name, annotation in annotations.items()
    }
    return cls


def aligned(cls: type[T]) -> T:
    """A zeroed `CacheAligned` record."""
    memory = ctypes.create_string_buffer(size_of(cls) + CACHE_ALIGNMENT)
    return cls.from_buffer(memory, -ctypes.addressof(memory) % CACHE_ALIGNMENT)  # type: ignore[attr-defined]


def immortal(value: T) -> T:
    """Keep `value` past the interpreter's exit, when workers and daemon threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def read_words(address: int, count: int) -> tuple[int, ...]:
    """The words that a `Ref[list[int]]` points to."""
    return tuple((ctypes.c_int64 * count).from_address(address)) if count else ()


def word_pointer(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value) -> ir.Value:
    """A pointer to the word at `offset` bytes from an address. Added as integers, any two fields might alias."""
    start = builder.inttoptr(address, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(start, [offset]), WORD.as_pointer())
