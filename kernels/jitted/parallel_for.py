"""`parallel_for`: a user's `@njit` function over a range, on the same threads as the library's own operations."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, signature
from numba.extending import intrinsic, is_jitted, lower_builtin, models, register_model

from ..jit import numba_internals
from ..jit.callbacks import DONE, on_demand
from ..jit.native import call_from_user_code, declare, native
from ..jit.records import WORD
from ..jit.signals import signals_deferred
from ..runtime.arguments import as_whole_number
from ..subgroup.marks import stamp
from ..threads.limits import checked_threads
from ..threads.loops import run_loop
from .exceptions import SetAside, begin_catching, end_catching, set_pending_aside
from .signatures import is_absent


def parallel_for(body: Any, count: int, /, *args: Any, threads: int | None = None) -> None:
    """Call the `@njit` function `body(index, *args)` for each index in `range(count)`, in any order, on many threads.

    It works from Python and inside `@njit`. If a call raises, the others stop soon, and its exception comes out here.

    >>> import numpy as np
    >>> from numba import njit
    >>> @njit
    ... def square(index, values):
    ...     values[index] **= 2
    >>> values = np.arange(5)
    >>> parallel_for(square, len(values), values)
    >>> values.tolist()
    [0, 1, 4, 9, 16]
    """
    count, threads = as_whole_number(count, "count"), 0 if threads is None else checked_threads(threads, "threads")
    if any(isinstance(each, list | set) for each in args):  # Numba would give the body a copy, and drop its writes
        raise TypeError("parallel_for: args cannot hold a Python list or set; pass an array or a numba.typed.List")
    if is_jitted(body):
        _compiled_loop(body)(count, threads, args)
    elif numba.config.DISABLE_JIT:
        _loop_over(body)(0, count, args)
    else:
        raise TypeError(f"parallel_for: body must be a function with @numba.njit, not {body!r}")


@cache
def _compiled_loop(body: Any) -> Callable[..., None]:
    """Numba cannot compile a call with both `*args` and a keyword, so the arguments travel as a tuple."""

    @intrinsic
    def run(context: Any, count: Any, threads: Any, args: Any) -> Any:
        _check_body(context, numba.typeof(body), args)
        typed = types.none(types.int64, types.int64, args)
        return typed, lambda context, builder, _, values: _emit(context, builder, body, args, *values)

    return numba.njit(lambda count, threads, args: run(count, threads, args))


def _check_body(context: Any, body: Any, args: Any) -> None:
    if context.resolve_function_type(body, (types.int64, *args), {}) is None:
        raise TypingError(f"parallel_for: {body.dispatcher.__name__} cannot be called with an index and {tuple(args)}")


def _loop_over(body: Any) -> Callable[..., None]:
    def loop(begin: int, end: int, args: tuple[Any, ...]) -> None:
        for index in range(begin, end):
            body(index, *args)

    return loop


class _ParallelForType(types.Function):
    """Its signatures end with the type of `threads`."""

    def get_call_type(self, context: Any, positional: Any, keywords: Any) -> Any:
        if len(positional) < 2 or set(dict(keywords)) - {"threads"}:
            raise TypingError("parallel_for takes (body, count, *args, threads=None)")
        (body, count, *args), threads = positional, dict(keywords).get("threads", types.none)
        if not isinstance(body, types.Dispatcher):
            raise TypingError(f"parallel_for: body must be a function with @numba.njit, not {body}")
        for name, kind in (("count", count), ("threads", types.int64 if is_absent(threads) else threads)):
            if not isinstance(kind, types.Integer):
                raise TypingError(f"parallel_for: {name} must be a whole number, not {kind}")
        args = [types.unliteral(kind) for kind in args]
        _check_body(context, body, args)
        names = [*(f"argument{index}" for index in range(len(positional))), "threads"]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in names]
        typed = signature(types.none, body, types.int64, *args, types.none if is_absent(threads) else types.int64)
        return typed.replace(pysig=inspect.Signature(parameters))

    def get_impl_key(self, typed: Any) -> Any:
        return parallel_for


register_model(_ParallelForType)(models.OpaqueModel)
numba_internals.infer_global(
    parallel_for, _ParallelForType(type("parallel_for", (AbstractTemplate,), {"key": parallel_for}))
)


@on_demand
def _run(body: int, takes_gil: int, arguments: int, size: int, count: int, threads: int) -> int:
    return run_loop(body, takes_gil, arguments, size, count, threads)


@native
def _run_or_set_aside(body: int, takes_gil: int, arguments: int, size: int, count: int, threads: int) -> int:
    status = _run(body, takes_gil, arguments, size, count, threads) if count > 0 else DONE
    if status != DONE:
        set_pending_aside()
    return status


def _c_function(context: Any, module: ir.Module, loop: Any, held: Any) -> ir.Function:
    """`(arguments, begin, end)` runs the compiled `loop`, and gives 0 or the exception that it raised."""
    function = declare(module, module.get_unique_name("parallel_for.body"), 3)
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    address, begin, end = function.args
    args = builder.load(builder.inttoptr(address, context.get_value_type(held).as_pointer()))
    status, _ = context.call_internal_no_propagate(builder, loop.fndesc, loop.signature, (begin, end, args))
    with builder.if_then(status.is_error, likely=False):
        state = call_from_user_code(context, builder, begin_catching)
        context.call_conv.raise_error(builder, context.get_python_api(builder), status)
        builder.ret(call_from_user_code(context, builder, end_catching, state))
    builder.ret(WORD(0))
    return function


@lower_builtin(parallel_for, types.VarArg(types.Any))
def _lower(context: Any, builder: ir.IRBuilder, typed: Any, values: Any) -> ir.Value:
    (body, _, *kinds, threads_kind), (_, count, *args, threads) = typed.args, values
    if threads_kind == types.none:
        threads = WORD(0)
    else:
        with builder.if_then(builder.icmp_signed("<", threads, WORD(1)), likely=False):
            context.call_conv.return_user_exc(builder, ValueError, ("threads must be at least 1",))
    held = types.Tuple(kinds)
    return _emit(context, builder, body.dispatcher, held, count, threads, context.make_tuple(builder, held, args))


@signals_deferred()
def _emit(context: Any, builder: ir.IRBuilder, body: Any, held: Any, count: Any, threads: Any, args: Any) -> ir.Value:
    """`args` is a tuple of type `held`. `threads` is 0 for the default."""
    stamp(builder)
    loop = context.compile_subroutine(builder, _loop_over(body), types.none(types.int64, types.int64, held))
    arguments = cgutils.alloca_once_value(builder, args)
    status = call_from_user_code(
        context,
        builder,
        _run_or_set_aside,
        builder.ptrtoint(_c_function(context, builder.module, loop, held), WORD),
        int(numba_internals.takes_gil(loop)),
        builder.ptrtoint(arguments, WORD),
        context.get_abi_sizeof(context.get_value_type(held)),
        count,
        1 if numba_internals.is_prange_body(builder) else threads,
    )
    with builder.if_then(builder.icmp_signed("!=", status, WORD(DONE)), likely=False):
        context.call_conv.return_user_exc(builder, SetAside, ())
    return context.get_dummy_value()
