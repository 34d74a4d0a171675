"""Marks that our operations leave in users' compiled functions, and the stamp that keeps their caches fresh.

A mark is a global variable that the optimiser must keep, so it travels from callee to caller and through Numba's
cache. That cache watches only the user's own file. So each of its files that holds a mark, or names one of our classes,
is stamped as it is written, and is a miss under any other stamp. That reaches every decorator with `cache=True`.

The stamp is checked as the file is unpickled, since that may be what first imports this package.
"""

import operator
import pickle
import re
import uuid
from typing import Any

from llvmlite import ir

from ... import hwinfo
from ..jit import numba_internals
from ..jit.source_stamp import source_stamp

_PREFIX = "tilejit.mark."
_PACKAGE = __name__.rpartition(".subgroup.")[0]
_PICKLED_NAME = re.compile(pickle.SHORT_BINUNICODE + b"." + re.escape(_PACKAGE.encode()), re.DOTALL)
_SOURCE = source_stamp() or uuid.uuid4().hex


def leave_mark(module: ir.Module, *words: object) -> None:
    name = _PREFIX + ".".join(map(str, words))
    if name not in module.globals:
        variable = ir.GlobalVariable(module, ir.IntType(8), name)
        variable.linkage, variable.global_constant, variable.initializer = "weak_odr", True, ir.IntType(8)(0)


def marks_in(compiled: Any) -> list[list[str]]:
    """The words of each mark in one compiled signature."""
    names = numba_internals.global_names(compiled)
    return [name.removeprefix(_PREFIX).split(".") for name in names if name.startswith(_PREFIX)]


def stamp(builder: ir.IRBuilder) -> None:
    """While lowering: have this function and its callers recompiled when the library changes."""
    leave_mark(builder.module, "library")


def _current() -> str:
    return f"{_SOURCE} {hwinfo.target_features().llvm_features} {hwinfo.cpu_vendor()}"


# Users' caches name the next two functions and this module, so none of these names may ever change.


def revive_stamp(written: str) -> None:
    """Numba takes an OSError from an entry's data for a miss."""
    if written != _current():
        raise FileNotFoundError("this entry was compiled by another tilejit, or for another instruction set")


def revive_index(written: str, pickled: bytes) -> Any:
    """An index serves all instruction sets. Another version's is left unread, as its types may no longer exist."""
    return pickle.loads(pickled) if written == _SOURCE else (None, {})


class _CallOnLoad:
    """Unpickles as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _is_ours(content: bytes) -> bool:
    return _PREFIX.encode() in content or _PICKLED_NAME.search(content) is not None


def _can_load(content: bytes) -> bool:
    """Also refuses the files of 0.1.0, which left indexes, cfuncs and the wrappers of gufuncs unstamped."""
    return _SOURCE.encode() in content or not _is_ours(content)


def _stamped(pickled: bytes, is_index: bool) -> bytes:
    if not _is_ours(pickled):
        return pickled
    if is_index:
        return pickle.dumps(_CallOnLoad(revive_index, _SOURCE, pickled))
    in_order = _CallOnLoad(revive_stamp, _current()), _CallOnLoad(pickle.loads, pickled)
    return pickle.dumps(_CallOnLoad(operator.getitem, in_order, 1))


numba_internals.filter_cache_files(_can_load, _stamped)
