"""Every use of Numba's private API, so that a new Numba release has one file to be checked against."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import byteflow, caching, compiler, compiler_lock, config, serialize, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.registry import cpu_target
from numba.core.typing.templates import infer_getattr, infer_global

__all__ = ["infer_getattr", "infer_global", "lower_getattr_generic", "lower_setattr_generic"]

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


class Lowered(NamedTuple):
    """A function as Numba lowered it: its LLVM modules, and how to call it."""

    name: str
    arguments: tuple[Any, ...]
    result: Any
    modules: list[binding.ModuleRef]
    takes_gil: bool = False

    def call(self, builder: ir.IRBuilder, values: Sequence[ir.Value]) -> tuple[ir.Value, ir.Value]:
        """Emit a call. Returns whether the function raised, and its result."""
        convention = cpu_target.target_context.call_conv
        function = builder.module.globals.get(self.name) or ir.Function(
            builder.module, convention.get_function_type(self.result, self.arguments), self.name
        )
        status, value = convention.call_function(builder, function, self.result, self.arguments, values)
        return status.is_error, value


@register_pass(mutates_CFG=False, analysis_only=False)
class _PlainIntegers(FunctionPass):
    """Types each constant as a plain integer. A type for each value would need the passes that we leave out."""

    _name = "tilejit_plain_integers"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(numba_ir.Assign):
                source = assignment.value
                if isinstance(source, numba_ir.Const | numba_ir.Global) and isinstance(source.value, int):
                    assignment.value = numba_ir.Const(source.value, source.loc, use_literal_type=False)
        return True


class _ScalarPipeline(compiler.CompilerBase):
    """Only the passes that integer code needs.

    A first 40x40 product with an empty cache takes 2.5 s of CPU time (Numba 0.68, AMD EPYC, medians). It takes 3.3 s
    with Numba's standard passes, 3.3 s without `_collecting_library`, 2.7 s without `_RememberingContext`, and 4.3 s
    with none of the three.
    """

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("tilejit")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            _PlainIntegers,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(step)
        manager.finalize()
        return [manager]


@cache
def _collecting_library() -> type:
    class Collector(cpu_target.target_context.codegen()._library_class):  # type: ignore[misc]
        """Keeps the IR as it comes. Numba would optimise and assemble each function, and again in each caller."""

        modules: list[binding.ModuleRef]

        def add_llvm_module(self, module: binding.ModuleRef) -> None:
            self.modules.append(module)

        def add_linking_library(self, library: Any) -> None:
            self.modules.append(library._get_module_for_linking())

    return Collector


class _RememberingContext:
    """Numba's typing context, but it resolves an operator once and not at each use."""

    def __init__(self) -> None:
        self._signatures: dict[Any, Any] = {}

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), *dict(keywords).items()
        if key not in self._signatures:
            self._signatures[key] = cpu_target.typing_context.resolve_function_type(function, arguments, keywords)
        return self._signatures[key]

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)


_typing_context = _RememberingContext()


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for the user's code. Numba's own `min` and `max` are jitted, and ours needs them."""
    config.reload_config()  # now, or the compiler would do it and undo the change
    setting, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = setting


def unless_jit_is_disabled() -> str:
    """The end of a message that asks for an `@njit` function."""
    return ", and unset NUMBA_DISABLE_JIT, which turns @njit off" if config.DISABLE_JIT else ""


def lower_control_code(function: Callable[..., Any], arguments: tuple[Any, ...], result: Any) -> Lowered:
    """Type and lower a function of integers and records, which never raises or allocates."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    library = _collecting_library()(cpu_target.target_context.codegen(), function.__name__)
    library.modules = []
    with COMPILER_LOCK, _jit_enabled():
        compiled = compiler.compile_extra(
            _typing_context,
            cpu_target.target_context,
            function,
            arguments,
            result,
            flags,
            {},
            library=library,
            pipeline_class=_ScalarPipeline,
        )
    return Lowered(compiled.fndesc.llvm_func_name, arguments, result, library.modules)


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


def lower_user_function(dispatcher: Any, argument: Any) -> Lowered:
    """A user's `@njit` function of one number, to be linked into a kernel or else called where Numba put it."""
    with COMPILER_LOCK:
        typed = cpu_target.typing_context.resolve_function_type(dispatcher._numba_type_, (argument,), {})
        compiled = dispatcher.overloads[typed.args]
        name, modules = compiled.fndesc.llvm_func_name, [compiled.library._get_module_for_linking()]
        symbols = [value.name for value in (*modules[0].functions, *modules[0].global_variables)]
        if any(symbol.startswith(_TIED_TO_NUMBA) for symbol in symbols):
            address = compiled.library.get_pointer_to_function(name)
            name, modules = f"tilejit_user_{address:x}", []
            binding.add_symbol(name, address)
    given = tuple(kind for kind in typed.args if not isinstance(kind, types.Omitted))  # defaults are compiled in
    return Lowered(name, given, types.unliteral(typed.return_type), modules, takes_gil(compiled))


def takes_gil(compiled: Any) -> bool:
    """Whether a compiled signature, or anything that it calls, runs Python through `objmode` or `print`."""
    with COMPILER_LOCK:
        return any(function.name == _TAKES_GIL for function in compiled.library._get_module_for_linking().functions)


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
