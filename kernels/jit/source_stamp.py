"""A hash of all that our machine code depends on, which tells this version's cached code from any other's."""

import hashlib
import marshal
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module, resources
from importlib.resources.abc import Traversable
from types import CodeType
from typing import Any

import llvmlite
import numba
import numpy as np

from .signals import signals_deferred

_PACKAGES = ("ckw", "hwinfo", "kernels", "tint_types")
_ROOT = __name__.rpartition(".kernels.")[0]

Contents = Iterator[tuple[str, bytes]]


def _files(folder: Traversable, prefix: str) -> Contents:
    """Source or, where that was left out, bytecode: from a folder or a zip."""
    for entry in folder.iterdir():
        if entry.name.endswith((".py", ".pyc")):
            yield prefix + entry.name, entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _files(entry, f"{prefix}{entry.name}/")


def _without_slices(constant: Any) -> Any:
    """From Python 3.14 on, code holds constant slices, which marshal's older formats cannot write."""
    if isinstance(constant, CodeType):
        return constant.replace(co_consts=tuple(map(_without_slices, constant.co_consts)))
    return repr(constant) if isinstance(constant, slice) else constant


def _frozen(package: str, path: Any) -> Contents:
    """The code objects of an app that keeps its modules in an archive of its own, as PyInstaller's do."""
    for finder, name, is_package in pkgutil.iter_modules(path, f"{package}."):
        spec: Any = finder.find_spec(name, None)
        if (code := spec.loader.get_code(name)) is None:
            raise LookupError(name)
        yield name, marshal.dumps(_without_slices(code), 2)  # later formats depend on reference counts
        if is_package:
            yield from _frozen(name, spec.submodule_search_locations)


def _contents(name: str) -> list[tuple[str, bytes]]:
    """Empty if the package's code cannot be read."""
    package = import_module(f"{_ROOT}.{name}")
    ways = [_files(resources.files(package), f"{name}/"), _frozen(package.__name__, package.__path__)]
    for found in reversed(ways) if hasattr(sys, "frozen") else ways:  # such an app's folders may hold only some files
        with suppress(AttributeError, ImportError, LookupError, OSError):
            if contents := sorted(found):
                return contents
    return []


def is_stamped(definition: Any) -> bool:
    """Whether an edit to this function or class changes the stamp."""
    return str(definition.__module__).startswith(f"{_ROOT}.")


@cache
@signals_deferred()  # a timeout's exception would pass for an unreadable file
def source_stamp() -> str | None:
    """None where our code cannot be read, as in an app that was compiled to C. Then no cached code may be used."""
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.implementation.cache_tag
    digest = hashlib.sha256(repr(versions).encode())
    for package in _PACKAGES:
        if not (contents := _contents(package)):
            return None
        for name, content in contents:
            digest.update(f"{name} {len(content)} ".encode() + content)
    return digest.hexdigest()[:16]


source_stamp()  # now, or an upgrade before the first call would store this version's code as the next one's
