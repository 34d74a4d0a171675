"""Marks that our operations leave in users' compiled functions, and the stamp that keeps their caches fresh.

A mark is a global variable that the optimiser must keep, so it travels from callee to caller and through Numba's
cache. That cache watches only the user's own file. So the entry of a marked function holds a `_Stamp`, which refuses
to be unpickled by another version of the library or under another `TILEJIT_ISA`; Numba counts that as a miss.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import intrinsic

from ... import hwinfo
from ..jit import disk_cache, numba_internals

_PREFIX = "tilejit.mark."
_USES_LIBRARY = "library"


def leave_mark(module: ir.Module, *words: object) -> None:
    name = _PREFIX + ".".join(map(str, words))
    if name not in module.globals:
        variable = ir.GlobalVariable(module, ir.IntType(8), name)
        variable.linkage, variable.global_constant, variable.initializer = "weak_odr", True, ir.IntType(8)(0)


def marks_in(compiled: Any) -> list[list[str]]:
    """The words of each mark in one compiled signature."""
    names = numba_internals.global_names(compiled)
    return [name.removeprefix(_PREFIX).split(".") for name in names if name.startswith(_PREFIX)]


def _current() -> str:
    return f"{disk_cache.source_stamp()} {hwinfo.target_features().llvm_features}"


def revive_stamp(written: str) -> "_Stamp":
    """Users' caches name this function and its module, so neither name may ever change."""
    if written != _current():
        numba_internals.forget_gufunc_wrapper(sys._getframe(1))
        raise FileNotFoundError("this entry was compiled by another tilejit, or for another instruction set")
    return _STAMP


class _Stamp:
    def __call__(self) -> None:
        """Numba calls what it has unpickled; by then the check is over."""

    def __reduce__(self) -> tuple[Any, ...]:
        return revive_stamp, (_current(),)


_STAMP = _Stamp()


def stamp(context: Any, builder: ir.IRBuilder) -> None:
    """While lowering: have this function and its callers recompiled when the library changes."""
    leave_mark(builder.module, _USES_LIBRARY)
    numba_internals.cache_with_current_function(context, _STAMP)


@intrinsic
def stamp_caller(typing_context: Any) -> Any:
    """`stamp`, to be called in the body of an overload."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        stamp(context, builder)
        return context.get_dummy_value()

    return types.none(), emit


class _StampCallers(event.Listener):
    """Numba passes a callee's stamp on to its caller, but not if the callee came from the cache."""

    def on_start(self, compiling: Any) -> None:
        pass

    def on_end(self, compiling: Any) -> None:
        compiled = compiling.data["dispatcher"].overloads.get(tuple(compiling.data["args"]))
        if hasattr(compiled, "reload_init") and numba_internals.defines_global(compiled, _PREFIX + _USES_LIBRARY):
            numba_internals.cache_with_result(compiled, _STAMP)


event.register("numba:compile", _StampCallers())
