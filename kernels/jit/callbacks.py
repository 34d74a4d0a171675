"""How control code asks Python for a decision, a kernel, or anything else that is rare.

A question is a Python function from three integers to a non-zero integer. Compiled code remembers each answer, so
Python runs once for each kind of call and not for each call. Zero means that Python raised; the exception is pending.
"""

import threading
import zlib
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir

from . import c_api
from .native import Function, declared_signature, export, instruction, native, reference, shared
from .primitives import atomic_load, on_stack, view
from .records import WORD, Record, immortal, record

BUCKETS = 8192


@record
class Answer(Record):
    cached_callback: int
    x: int
    y: int
    z: int
    value: int
    next: int


@record
class Memory(Record):
    """Chains of answers. Python only ever adds to the front of a chain, and frees nothing, so readers take no lock."""

    respond: int
    chains: Annotated[list[int], BUCKETS]


memory = shared("answers", immortal(Memory()))
ON_DEMAND: list[Callable[..., int]] = []
FORGETTABLE: list[list[int]] = [memory().chains]  # tables that lead to answers, or to what was worked out from them
_functions: dict[int, tuple[Callable[[int, int, int], int], bool]] = {}

# By thread. One that Python did not start has nowhere to keep a pending exception, so its exception waits here.
foreign_exceptions: dict[int, BaseException] = {}


@native
def _chain(cached_callback: int, x: int, y: int, z: int) -> int:
    mixed = (cached_callback + x) * 0x2545F4914F6CDD1D + y * 0x1E3779B97F4A7C15 + z * 0x369DEA0F31A53F85
    return mixed >> 51 & BUCKETS - 1


def _respond(address: int) -> int:
    asked = view(Answer, address)
    key = asked.cached_callback, asked.x, asked.y, asked.z
    function, remember = _functions[asked.cached_callback]
    try:
        value = function(*key[1:])
    except BaseException as error:
        if asked.value:  # the asker's thread state
            raise
        foreign_exceptions[threading.get_ident()] = error
        return 0
    if remember:
        chains, index = memory().chains, _chain(*key)
        chains[index] = immortal(Answer(*key, value, chains[index])).address
    return value


memory().respond = id(immortal(_respond))


@native
def _ask_python(cached_callback: int, x: int, y: int, z: int) -> int:
    asked = on_stack(Answer)
    asked.cached_callback, asked.x, asked.y, asked.z = cached_callback, x, y, z
    asked.value = c_api.own_thread_state()
    state = c_api.ensure_gil()
    value = 0
    argument = 0 if c_api.pending_error() else c_api.new_integer(asked.address)
    if argument:
        result = c_api.call_with_one(memory().respond, argument)
        if result:
            value = c_api.as_integer(result)
        c_api.decrease_references(result)
        c_api.decrease_references(argument)
    c_api.undo_ensure_gil(state)
    return value


@native
def _recall(cached_callback: int, x: int, y: int, z: int) -> int:
    address = atomic_load(memory().address + 8 + 8 * _chain(cached_callback, x, y, z))
    while address:
        answer = view(Answer, address)
        if (answer.cached_callback ^ cached_callback) | (answer.x ^ x) | (answer.y ^ y) | (answer.z ^ z) == 0:
            return answer.value
        address = answer.next
    return _ask_python(cached_callback, x, y, z)


def _asker(name: str, function: Callable[..., int], remember: bool) -> Callable[..., ir.Value]:
    number = zlib.crc32(name.encode())  # the same in every process, as cached code needs
    count = function.__code__.co_argcount
    _functions[number] = (lambda *words: function(*words[:count])), remember

    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        words = [WORD(number), *values, *[WORD(0)] * (3 - len(values))]
        return builder.call(reference(builder, _recall if remember else _ask_python), words)

    return emit


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def cached_callback(function: Function) -> Function:
    """Let control code call a Python function, once for each set of arguments."""
    return instruction(_asker(_name(function), function, remember=True))(function)


def callback(function: Function) -> Function:
    """Let control code call a Python function, every time."""
    return instruction(_asker(_name(function), function, remember=False))(function)


def on_demand(function: Function) -> Function:
    """Mark control code that many programs never need, to be compiled when first called.

    It must return a status, since it gives 0 like a question if compiling is interrupted.
    """
    ON_DEMAND.append(function)
    find = _asker(_name(function), lambda: export(function), remember=True)

    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        address = find(builder)
        start = builder.block
        with builder.if_then(builder.icmp_signed("!=", address, WORD(0)), likely=True):
            function_type = ir.FunctionType(WORD, [WORD] * len(declared_signature(function).args))
            called, block = builder.call(builder.inttoptr(address, function_type.as_pointer()), values), builder.block
        result = builder.phi(WORD)
        result.add_incoming(WORD(0), start)
        result.add_incoming(called, block)
        return result

    return instruction(emit)(function)


def invalidate_plans() -> None:
    """Have every question asked again, after something that answers depend on has changed."""
    for table in FORGETTABLE:
        for index in range(len(table)):  # word by word, as other threads may be reading
            table[index] = 0
