"""Every use of Numba's private API, so that a new Numba release has one file to be checked against."""

import itertools
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import (
    bytecode,
    byteflow,
    caching,
    compiler_lock,
    config,
    interpreter,
    serialize,
)
from numba.core.errors import TypingError
from numba.core.imputils import lower_getattr, lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.types.functions import _ResolutionFailures  # type: ignore[attr-defined]
from numba.core.typing.templates import infer, infer_getattr, infer_global

__all__ = ["infer", "infer_getattr", "infer_global", "lower_getattr", "lower_getattr_generic"]

# LLVM's global state is not thread-safe, so our compiling takes turns with Numba's.
COMPILER_LOCK = compiler_lock.global_compiler_lock
LLVM_LOCK = binding.ffi.lib._lock._lock  # llvmlite's, which any thread may hold while it frees an LLVM object

# Code that names one of these cannot be copied: Numba fills in recursive calls and the Python environment of `print`
# and `objmode` only in its own copy, and a kernel's instruction set may lack an intrinsic.
_TAKES_GIL = "numba_gil_ensure"
_TIED_TO_NUMBA = (".numba.unresolved", _TAKES_GIL, "llvm.x86.", "llvm.aarch64.")


def _keep_keywords_inside_try() -> None:
    """Numba would compile `f(a, batch=1)` as `f(a, 1)` there.

    Before Python 3.13 the keywords' names have an instruction of their own, ahead of the call. Inside `try`, Numba
    starts a new block between the two, and leaves the names behind.
    """
    successors = byteflow.State.get_outgoing_states

    def with_keywords(state: Any) -> Any:
        following = successors(state)
        if following:  # the first goes on to the next instruction, and the second to the handler
            following[0]._kw_names = state._kw_names
        return following

    byteflow.State.get_outgoing_states = with_keywords


if sys.version_info < (3, 13):
    _keep_keywords_inside_try()


# Each takes a function and the types of arguments that it does not accept, and may say what to write instead.
ADVISERS: list[Callable[[Any, Any], str | None]] = []


def _raise_own_error_alone(failures: Any, raise_all: Any = _ResolutionFailures.raise_error) -> None:
    """Numba would bury one of this package's typing errors in a list of all that it had tried."""
    for failure in itertools.chain(*failures._failures.values()):
        frames = list(traceback.walk_tb(failure.error.__traceback__)) if isinstance(failure.error, TypingError) else []
        if frames and frames[-1][0].f_globals["__name__"].startswith(__name__.rsplit(".", 2)[0]):
            raise TypingError(failure.error.msg)
    for adviser in ADVISERS:
        if advice := adviser(getattr(failures._function_type, "typing_key", None), failures._args):
            raise TypingError(advice)
    raise_all(failures)


_ResolutionFailures.raise_error = _raise_own_error_alone


class Lowered(NamedTuple):
    """A function as Numba lowered it: its LLVM module, unless it must be called where it is, and how to call it."""

    name: str
    arguments: tuple[Any, ...]
    result: Any
    module: binding.ModuleRef | None
    takes_gil: bool

    def call(self, builder: ir.IRBuilder, values: Sequence[ir.Value]) -> tuple[ir.Value, ir.Value]:
        """Emit a call. Returns whether the function raised, and its result."""
        convention = cpu_target.target_context.call_conv
        function = builder.module.globals.get(self.name) or ir.Function(
            builder.module, convention.get_function_type(self.result, self.arguments), self.name
        )
        status, value = convention.call_function(builder, function, self.result, self.arguments, values)
        return status.is_error, value


def read_bytecode(function: Callable[..., Any]) -> dict[int, Any]:
    """A function's basic blocks by label, in Numba's untyped IR."""
    identity = bytecode.FunctionIdentity.from_function(function)
    return dict(interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity)).blocks)


def unless_jit_is_disabled() -> str:
    """The end of a message that asks for an `@njit` function."""
    return ", and unset NUMBA_DISABLE_JIT, which turns @njit off" if config.DISABLE_JIT else ""


class LinkedModule:
    """Passes for a code library where one is linked into another. A real one would first be assembled."""

    _reload_init = ()

    def __init__(self, module: binding.ModuleRef) -> None:
        self._module = module

    def _ensure_finalized(self) -> None:
        pass

    def _get_module_for_linking(self) -> binding.ModuleRef:
        return self._module


def is_prange_body(builder: ir.IRBuilder) -> bool:
    return "numba_parfor_gufunc" in builder.function.name


def new_array(context: Any, builder: ir.IRBuilder, array_type: Any, shape: Sequence[ir.Value]) -> ir.Value:
    """Emit `np.empty`."""
    from numba.np.arrayobj import _empty_nd_impl  # slow to import, and loaded by now

    return _empty_nd_impl(context, builder, array_type, shape)._getvalue()


def pickled_function(dispatcher: Any) -> bytes:
    """Unpickles as the same object in this process, and as a copy in any other."""
    return bytes(serialize.dumps(dispatcher))


def _symbols_reached(compiled: Any) -> list[str]:
    """From a signature's own function. The wrappers beside it take the GIL to report any exception."""
    module = compiled.library._get_module_for_linking()
    values = {value.name: value for value in (*module.functions, *module.global_variables)}
    reached = [compiled.fndesc.llvm_func_name]
    for name in reached:
        named = {quoted or plain for quoted, plain in re.findall(r'@(?:"([^"]+)"|([-\w$.]+))', str(values[name]))}
        reached += (named & values.keys()) - set(reached)
    return reached


def lower_user_function(dispatcher: Any, argument: Any) -> Lowered:
    """A user's `@njit` function of one number, to be linked into a kernel or else called where Numba put it."""
    with COMPILER_LOCK:
        typed = cpu_target.typing_context.resolve_function_type(dispatcher._numba_type_, (argument,), {})
        if typed is None:
            raise TypeError("none of its signatures takes one")
        compiled = dispatcher.overloads[typed.args]
        name, module = compiled.fndesc.llvm_func_name, compiled.library._get_module_for_linking()
        if any(symbol.startswith(_TIED_TO_NUMBA) for symbol in _symbols_reached(compiled)):
            address = compiled.library.get_pointer_to_function(name)
            name, module = f"tilejit_user_{address:x}", None
            binding.add_symbol(name, address)
    given = tuple(kind for kind in typed.args if not isinstance(kind, types.Omitted))  # defaults are compiled in
    return Lowered(name, given, types.unliteral(typed.return_type), module, takes_gil(compiled))


def takes_gil(compiled: Any) -> bool:
    """Whether a compiled signature, or anything that it calls, runs Python through `objmode` or `print`."""
    with COMPILER_LOCK:
        return _TAKES_GIL in _symbols_reached(compiled)


def global_names(compiled: Any) -> list[str]:
    """The global variables of one compiled signature and of all that it calls, also after a cache hit."""
    with COMPILER_LOCK:
        return [variable.name for variable in compiled.library._get_module_for_linking().global_variables]


def filter_cache_files(can_load: Callable[[bytes], bool], to_store: Callable[[bytes, bool], bytes]) -> None:
    """Pass the files of Numba's disk cache through two functions. It has no hook for what an entry depends on.

    A file that fails `can_load(content)` counts as absent. `to_store(pickled, is_index)` gives the pickle to write.
    """
    files = caching.IndexDataCacheFile
    load_index, load_data, dump = files._load_index, files._load_data, files._dump

    def is_refused(path: str) -> bool:
        try:
            return not can_load(Path(path).read_bytes())
        except FileNotFoundError:
            return True

    files._load_index = lambda self: {} if is_refused(self._index_path) else load_index(self)
    files._load_data = lambda self, name: None if is_refused(self._data_path(name)) else load_data(self, name)
    files._dump = lambda self, value: to_store(dump(self, value), len(value) == 2 and isinstance(value[1], dict))
