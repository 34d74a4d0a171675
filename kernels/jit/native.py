"""Control code: plain functions over integers and records, which Numba compiles once for every number type.

Shape rules, planning, the drivers and the pool are written this way. They step in bytes and reach kernels through
pointers. A function's annotations are its signature; Python can call the ones that only do arithmetic.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from llvmlite import binding, ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, signature
from numba.extending import lower_builtin

from . import linker, numba_internals
from .records import WORD, numba_type
from .signals import checkpoint

Function = TypeVar("Function", bound=Callable[..., Any])
Emit = Callable[[ir.IRBuilder, Any, Any], Any]

_callees: dict[str, set[Callable[..., Any]]] = {}


def define(function: Callable[..., Any], typer: Callable[..., Any], emit: Emit) -> None:
    """Teach Numba a function: `typer(*types)` gives its signature, and `emit(builder, signature, values)` its IR."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return typer(*arguments)

    def lower(context: Any, builder: ir.IRBuilder, typed: Any, values: Any) -> Any:
        value = emit(builder, typed, values)
        return context.get_dummy_value() if typed.return_type == types.none else value

    numba_internals.infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(lower)


@cache
def declared_signature(function: Callable[..., Any]) -> Any:
    """Numba's reading of a function's annotations."""
    *arguments, result = (
        {None: types.none, bool: types.boolean}.get(annotation) or numba_type(annotation)
        for annotation in inspect.get_annotations(function).values()
    )
    return signature(result, *arguments)


def instruction(emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a declared function the body `emit(builder, *values)`."""

    def decorate(function: Function) -> Function:
        define(function, lambda *_: declared_signature(function), lambda builder, _, values: emit(builder, *values))
        return function

    return decorate


@cache
def _lowered(function: Callable[..., Any]) -> numba_internals.Lowered:
    checkpoint()
    declared = declared_signature(function)
    return numba_internals.lower_control_code(function, declared.args, declared.return_type)


def _symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def declare(module: ir.Module, name: str, arguments: int) -> ir.Function:
    """A C function that takes and returns words."""
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(WORD, [WORD] * arguments), name)


def reference(builder: ir.IRBuilder, function: Callable[..., Any]) -> ir.Function:
    """A native function as a C function of words, to be linked in with the function that is being built."""
    _callees.setdefault(builder.function.name, set()).add(function)
    return declare(builder.module, _symbol(function), len(declared_signature(function).args))


def native(function: Function) -> Function:
    """Mark a function as control code."""

    def call(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        words = [builder.zext(value, WORD) for value in values]
        result = builder.call(reference(builder, function), words)
        return builder.trunc(result, ir.IntType(1)) if function.__annotations__["return"] is bool else result

    return instruction(call)(function)


def _as_c_function(function: Callable[..., Any], name: str, module: ir.Module) -> None:
    lowered = _lowered(function)
    wrapper = declare(module, name, len(lowered.arguments))
    builder = ir.IRBuilder(wrapper.append_basic_block())
    values = [
        builder.trunc(word, ir.IntType(1)) if expected == types.boolean else word
        for word, expected in zip(wrapper.args, lowered.arguments, strict=True)
    ]
    _, result = lowered.call(builder, values)
    builder.ret(WORD(0) if lowered.result == types.none else builder.zext(result, WORD))


def _with_callees(root: Callable[..., Any], entry: str) -> linker.Modules:
    wrappers = ir.Module()
    _as_c_function(root, entry, wrappers)
    functions = [root]
    for function in functions:
        for callee in sorted(_callees.get(_lowered(function).name, set()) - set(functions), key=_symbol):
            _as_c_function(callee, _symbol(callee), wrappers)
            functions.append(callee)
    return [wrappers, *(module for function in functions for module in _lowered(function).modules)]


@cache
def export(root: Callable[..., Any]) -> int:
    """Compile a native function with all that it calls, or load it from disk. Returns its address."""
    return linker.link(_symbol(root), lambda entry: _with_callees(root, entry))


@cache
def _inlinable(root: Callable[..., Any]) -> numba_internals.LinkedModule:
    return numba_internals.LinkedModule(linker.inlinable(_symbol(root), lambda entry: _with_callees(root, entry)))


def call_from_user_code(context: Any, builder: ir.IRBuilder, function: Callable[..., Any], *words: Any) -> ir.Value:
    """Emit a call of a small native function, whose code joins the user's so that it can be inlined."""
    context.active_code_library.add_linking_library(_inlinable(function))
    callee = declare(builder.module, _symbol(function), len(words))
    return builder.call(callee, [WORD(word) if isinstance(word, int) else word for word in words])


def shared_address(builder: ir.IRBuilder, name: str) -> ir.Value:
    symbol = f"tilejit_{name}"
    return builder.ptrtoint(builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, WORD, symbol), WORD)


def shared(name: str, value: Any) -> Callable[[], Any]:
    """A function that gives compiled code the one record `value`. Cached code finds it by name in each process."""
    binding.add_symbol(f"tilejit_{name}", value.address)

    def get() -> Any:
        return value

    def emit(builder: ir.IRBuilder, typed: Any, values: Any) -> ir.Value:
        return shared_address(builder, name)

    define(get, lambda: signature(numba_type(type(value))), emit)
    return get
