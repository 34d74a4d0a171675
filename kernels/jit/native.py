"""Control code: plain functions over integers and records, which are compiled once for every number type.

Shape rules, planning, the drivers and the pool are written this way. They step in bytes and reach kernels through
pointers. A function's annotations are its signature; Python can call the ones that only do arithmetic.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from llvmlite import binding, ir

from . import linker, numba_internals
from .lowering import CALLABLES, Word, as_declared, lower
from .records import WORD
from .signals import checkpoint
from .source_stamp import is_stamped

Function = TypeVar("Function", bound=Callable[..., Any])

_callees: dict[str, set[Callable[..., Any]]] = {}


def instruction(emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a declared function the body `emit(builder, *values)`, on LLVM's values."""

    def decorate(function: Function) -> Function:
        def call(builder: ir.IRBuilder, *words: Word) -> Word | None:
            *parameters, result = inspect.get_annotations(function).values()
            value = emit(builder, *(as_declared(builder, *pair) for pair in zip(words, parameters, strict=True)))
            return None if result is None else Word(builder.zext(value, WORD), int if result is bool else result)

        CALLABLES[function] = call
        return function

    return decorate


def symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def declare(module: ir.Module, name: str, arguments: int) -> ir.Function:
    """A C function that takes and returns words."""
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(WORD, [WORD] * arguments), name)


def reference(builder: ir.IRBuilder, function: Callable[..., Any]) -> ir.Function:
    """A native function as a C function of words, to be linked in with the function that is being built."""
    _callees.setdefault(builder.function.name, set()).add(function)
    return declare(builder.module, symbol(function), function.__code__.co_argcount)


def native(function: Function) -> Function:
    """Mark a function as control code."""
    return instruction(lambda builder, *values: builder.call(reference(builder, function), values))(function)


@cache
def _lowered(function: Callable[..., Any]) -> binding.ModuleRef:
    checkpoint()
    defined = declare(ir.Module(), symbol(function), function.__code__.co_argcount)
    defined.attributes.add("nounwind")
    lower(function, defined)
    return binding.parse_assembly(str(defined.module))


def _with_callees(root: Callable[..., Any], entry: str) -> linker.Modules:
    functions, modules = [root], list[Any]()
    for function in functions:
        modules.append(_lowered(function))
        functions += sorted(_callees.get(symbol(function), set()) - set(functions), key=symbol)
    modules[0] = modules[0].clone()
    modules[0].get_function(symbol(root)).name = entry
    return modules


@cache
def export(root: Callable[..., Any]) -> int:
    """Compile a native function with all that it calls, or load it from disk. Returns its address."""
    return linker.link(symbol(root), partial(_with_callees, root), is_stamped=is_stamped(root))


@cache
def _inlinable(root: Callable[..., Any]) -> numba_internals.LinkedModule:
    return numba_internals.LinkedModule(linker.inlinable(symbol(root), lambda entry: _with_callees(root, entry)))


def call_from_user_code(context: Any, builder: ir.IRBuilder, function: Callable[..., Any], *words: Any) -> ir.Value:
    """Emit a call of a small native function, whose code joins the user's so that it can be inlined."""
    context.active_code_library.add_linking_library(_inlinable(function))
    callee = declare(builder.module, symbol(function), len(words))
    return builder.call(callee, [WORD(word) if isinstance(word, int) else word for word in words])


def shared_address(builder: ir.IRBuilder, name: str) -> ir.Value:
    symbol = f"tilejit_{name}"
    return builder.ptrtoint(builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, WORD, symbol), WORD)


def shared(name: str, value: Any) -> Callable[[], Any]:
    """A function that gives compiled code the one record `value`. Cached code finds it by name in each process."""
    binding.add_symbol(f"tilejit_{name}", value.address)

    def get() -> Any:
        return value

    CALLABLES[get] = lambda builder: Word(shared_address(builder, name), type(value))
    return get
