"""Opens pickles that earlier releases wrote.

A pickle names each class and function by its module. For a module that has since moved, a last import hook gives
`pickle` a stand-in, which turns stored fields into today's class. After a move, add the old name to `_MOVED`. A field
that is new needs a default; one that has changed its meaning needs a line in `_restore`.
"""

import dataclasses
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from .dtypes import Element
from .registry import VARIANTS, Arithmetic
from .tiles.panels import PanelLayout
from .tiles.quantized_panels import LAYOUT_FOR_BITS

_PACKAGE = __name__.rpartition(".")[0]

# What the public objects of 0.1.0 held, by the module that it was in.
_MOVED = {
    "activation.prelu_choice": ("PReLUConfig", "prelu_config"),
    "matmul.packed": ("pack",),
    "matmul.quantization": ("quantize",),
    "runtime.elements": ("Element",),
    "runtime.pool": ("get_num_threads", "set_num_threads"),
    "subgroup.panels": ("PanelLayout",),
}
# An `Explanation` also held its kernel's description, which only the code of that release could compile.
_KERNELS = ("activation.prelu_kernel", "matmul.microkernels")


def _restore(value: Any, stored: dict[str, Any]) -> None:
    """Initialise a dataclass from those of the stored fields that it still has."""
    if isinstance(value, Arithmetic):  # a default would not be right for every row
        rows = (vars(row.arithmetic) for row in VARIANTS if row.arithmetic.name == stored["name"])
        stored = next(rows, {}) | stored
    if isinstance(value, PanelLayout) and stored["scale_depth"]:  # one class served all weights; -1 meant a whole block
        object.__setattr__(value, "__class__", LAYOUT_FOR_BITS[4 if stored["nibbles"] else 8])
        stored["scale_depth"] = None if stored["scale_depth"] < 0 else stored["scale_depth"]
    names = {field.name for field in dataclasses.fields(value) if field.init}
    value.__init__(**{name: stored[name] for name in names & stored.keys()})


Arithmetic.__setstate__ = _restore  # type: ignore[attr-defined]


def _stand_in(successor: Any) -> Any:
    """For a dataclass, a class whose instance becomes a `successor` once its stored fields arrive."""

    def become(value: Any, stored: dict[str, Any]) -> None:
        value.__class__ = successor
        _restore(value, stored)

    if isinstance(successor, type) and dataclasses.is_dataclass(successor):
        return type(successor.__name__, (successor,), {"__slots__": (), "__setstate__": become})
    return successor


class _AnyMember(type):
    def __getattr__(cls, name: str) -> Any:
        """Some versions of Python pickle an enum's member as an attribute of its class."""
        return cls() if name.isupper() else super().__getattribute__(name)


class _OldKernel(metaclass=_AnyMember):
    """Stands in for a kernel's description, and for any part of one."""

    def __init__(self, *fields: Any) -> None:
        pass

    def assembly(self) -> NoReturn:
        raise ValueError("this explanation was pickled by tilejit 0.1.0, whose kernels are gone; call explain again")


class _OldTuple(tuple[Any, ...]):
    """Stands in for a named tuple in a kernel's description."""

    def __new__(cls, *fields: Any) -> "_OldTuple":
        return super().__new__(cls)


def _successor(name: str) -> Any:
    if held := {"Element": Element, "PanelLayout": PanelLayout}.get(name):
        return held
    return getattr(import_module(_PACKAGE), name)


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        place = self.__name__.removeprefix(f"{_PACKAGE}.")
        if place.startswith(_KERNELS) and name[0].isupper():
            return _OldTuple if name in ("Access", "Dense") else _OldKernel
        if name not in _MOVED.get(place, ()):
            raise AttributeError(f"{self.__name__} is gone, and serves only to open old pickles")
        return _stand_in(_successor(name))


class _Finder:
    """It comes last, so a module that exists is never hidden."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        place = name.removeprefix(f"{_PACKAGE}.")
        if place == name or not (place in _MOVED or place.startswith(_KERNELS)):
            return None
        return ModuleSpec(name, self, is_package=place in _KERNELS)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.append(_Finder())
