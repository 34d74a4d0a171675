"""How control code calls Python: for a decision, a kernel, or anything else that is rare.

A callback is a Python function from up to four integers to a non-zero integer. Zero, which is the status RAISED, means
that Python raised and the exception is pending. A cached callback's results are kept where compiled code finds them, so
Python runs once for each kind of call and not for each call.
"""

import threading
import zlib
from collections.abc import Callable
from typing import Annotated

from llvmlite import ir

from . import c_api
from .native import Function, export, instruction, native, reference, shared, symbol
from .primitives import atomic_load, on_stack, view
from .records import WORD, Record, immortal, record
from .signals import signals_deferred

RAISED, DONE = 0, 1  # the statuses that all control code shares
_BUCKETS, _KEY_WORDS = 8192, 4


@record
class _Entry(Record):
    """A callback's number and arguments, and its result."""

    callback: int
    w: int
    x: int
    y: int
    z: int
    value: int
    next: int


@record
class _Cache(Record):
    """A hash table of chains. Python only adds to the front of a chain and frees nothing, so readers take no lock."""

    dispatch: int
    chains: Annotated[list[int], _BUCKETS]


_cache = shared("callbacks", immortal(_Cache()))
ON_DEMAND: list[Callable[..., int]] = []
PLAN_TABLES: list[list[int]] = [_cache().chains]  # the cached results, and tables of what was derived from them
_functions: dict[int, tuple[Callable[..., int], bool]] = {}

# By thread. One that Python did not start has nowhere to keep a pending exception, so its exception waits here.
foreign_exceptions: dict[int, BaseException] = {}


@native
def _bucket(number: int, w: int, x: int, y: int, z: int) -> int:
    mixed = (number + w) * 0x2545F4914F6CDD1D + x * 0x1E3779B97F4A7C15 + y * 0x369DEA0F31A53F85 + z * 0x5851F42D4C957F2D
    return mixed >> 51 & _BUCKETS - 1


def _dispatch(address: int) -> int:
    entry = view(_Entry, address)
    key = entry.callback, entry.w, entry.x, entry.y, entry.z
    function, is_cached = _functions[entry.callback]
    try:
        value = function(*key[1:])
    except BaseException as error:
        if entry.value:  # the caller's thread state
            raise
        foreign_exceptions[threading.get_ident()] = error
        return RAISED
    if is_cached:
        chains, index = _cache().chains, _bucket(*key)
        chains[index] = immortal(_Entry(*key, value, chains[index])).address
    return value


_cache().dispatch = id(immortal(_dispatch))


@native
def _call_python(number: int, w: int, x: int, y: int, z: int) -> int:
    entry = on_stack(_Entry)
    entry.callback, entry.w, entry.x, entry.y, entry.z = number, w, x, y, z
    entry.value = c_api.own_thread_state()
    state = c_api.ensure_gil()
    value = RAISED
    argument = 0 if c_api.pending_error() else c_api.new_integer(entry.address)
    if argument:
        result = c_api.call_with_one(_cache().dispatch, argument)
        if result:
            value = c_api.as_integer(result)
        c_api.decrease_references(result)
        c_api.decrease_references(argument)
    c_api.undo_ensure_gil(state)
    return value


@native
def _look_up(number: int, w: int, x: int, y: int, z: int) -> int:
    address = atomic_load(_cache().address + 8 + 8 * _bucket(number, w, x, y, z))
    while address:
        entry = view(_Entry, address)
        if (entry.callback ^ number) | (entry.w ^ w) | (entry.x ^ x) | (entry.y ^ y) | (entry.z ^ z) == 0:
            return entry.value
        address = entry.next
    return _call_python(number, w, x, y, z)


def _emitter(name: str, function: Callable[..., int], is_cached: bool) -> Callable[..., ir.Value]:
    number = zlib.crc32(name.encode())  # the same in every process, as code from the disk cache needs
    count = function.__code__.co_argcount
    if is_cached:  # it may probe or compile, and must not take a timeout's exception for a result
        function = signals_deferred()(function)
    _functions[number] = (lambda *words: function(*words[:count])), is_cached

    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        words = [WORD(number), *values, *[WORD(0)] * (_KEY_WORDS - len(values))]
        return builder.call(reference(builder, _look_up if is_cached else _call_python), words)

    return emit


def cached_callback(function: Function) -> Function:
    """Let control code call a Python function, once for each set of arguments."""
    return instruction(_emitter(symbol(function), function, is_cached=True))(function)


def callback(function: Function) -> Function:
    """Let control code call a Python function, every time."""
    return instruction(_emitter(symbol(function), function, is_cached=False))(function)


def on_demand(function: Function) -> Function:
    """Mark control code that many programs never need, to be compiled when first called.

    It must return a status, since it gives RAISED if compiling is interrupted.
    """
    ON_DEMAND.append(function)
    find = _emitter(symbol(function), lambda: export(function), is_cached=True)

    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        address = find(builder)
        start = builder.block
        with builder.if_then(builder.icmp_signed("!=", address, WORD(0)), likely=True):
            function_type = ir.FunctionType(WORD, [WORD] * len(values))
            called, block = builder.call(builder.inttoptr(address, function_type.as_pointer()), values), builder.block
        result = builder.phi(WORD)
        result.add_incoming(WORD(RAISED), start)
        result.add_incoming(called, block)
        return result

    return instruction(emit)(function)


def invalidate_plans() -> None:
    """Have every cached callback run again, after something that their results depend on has changed."""
    for table in PLAN_TABLES:
        for index in range(len(table)):  # word by word, as other threads may be reading
            table[index] = 0
