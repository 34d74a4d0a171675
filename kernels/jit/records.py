"""Plain structs of 64-bit words that Python, Numba-compiled control code and emitted kernels all share.

A field is an `int`, another record, `Annotated[list[T], length]` (held in place), or `Ref[T]` (held by address).
Python sees a `Ref` as the bare address. Compiled code follows it, and checks no index.
"""

import ctypes
import inspect
import operator
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, signature
from numba.extending import lower_builtin, models, register_model, typeof_impl

from . import numba_internals

T = TypeVar("T")
Ref = Annotated[T, "by address"]
WORD = ir.IntType(64)
CACHE_ALIGNMENT = 128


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


class AddressType(types.Type):
    """Numba's type for the address of a record or of a list."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"at({getattr(target, '__qualname__', '')}{get_args(target) or ''})")

    @property
    def key(self) -> Any:
        return self.target


class RecordClassType(types.Dummy):
    """Numba's type for a record class that is named in compiled code."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"class({target.__module__}.{target.__qualname__})")


register_model(RecordClassType)(models.OpaqueModel)


@register_model(AddressType)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, WORD)


@typeof_impl.register(type(Record))
def _type_of_class(cls: Any, context: Any) -> Any:
    return RecordClassType(cls) if issubclass(cls, Record) else None


@lower_constant(RecordClassType)
def _class_constant(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    return context.get_dummy_value()


def numba_type(holds: Any) -> Any:
    """Numba's type for a field or an argument."""
    return types.int64 if holds is int else AddressType(holds)


def word_pointer(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value) -> ir.Value:
    """A pointer to the word at `offset` bytes from an address. Added as integers, any two fields might alias."""
    start = builder.inttoptr(address, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(start, [offset]), WORD.as_pointer())


def _moved(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.ptrtoint(word_pointer(builder, address, offset), WORD)


@numba_internals.infer_getattr
class _Fields(AttributeTemplate):
    key = AddressType

    def generic_resolve(self, owner: AddressType, name: str) -> Any:
        if name == "address":
            return types.int64
        field = FIELDS[owner.target].get(name)
        return field and numba_type(field.holds)


@numba_internals.lower_getattr_generic(AddressType)
def _get_field(context: Any, builder: Any, owner: AddressType, address: Any, name: str) -> Any:
    if name == "address":
        return address
    field = FIELDS[owner.target][name]
    if field.in_place:
        return _moved(builder, address, WORD(field.offset))
    return builder.load(word_pointer(builder, address, WORD(field.offset)))


@numba_internals.lower_setattr_generic(AddressType)
def _set_field(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    builder.store(args[1], word_pointer(builder, args[0], WORD(FIELDS[sig.args[0].target][name].offset)))


@numba_internals.infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        if isinstance(args[0], AddressType):
            return signature(numba_type(get_args(args[0].target)[0]), args[0], types.int64)
        return None


@numba_internals.infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        return signature(types.none, args[0], types.int64, types.int64) if isinstance(args[0], AddressType) else None


@lower_builtin(operator.getitem, AddressType, types.Integer)
def _get_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    item = get_args(sig.args[0].target)[0]
    offset = builder.mul(args[1], WORD(size_of(item)))
    return builder.load(word_pointer(builder, args[0], offset)) if item is int else _moved(builder, args[0], offset)


@lower_builtin(operator.setitem, AddressType, types.Integer, types.Integer)
def _set_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    builder.store(args[2], word_pointer(builder, args[0], builder.mul(args[1], WORD(8))))
    return context.get_dummy_value()
