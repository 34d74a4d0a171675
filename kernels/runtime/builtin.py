"""Makes a public function of an operation: a builtin that goes straight to the compiled entry once that exists."""

import ctypes
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ... import hwinfo
from .. import dtypes, registry
from ..jit import c_api
from ..jit.callbacks import callback
from ..jit.native import Function, export
from ..jit.primitives import view
from ..jit.records import immortal
from ..threads.pool import checked_threads
from . import entry
from .arguments import as_array, as_number, as_operand, as_out, as_whole_number
from .call import ALPHA, BETA, DONE, OPERATIONS, OUT, RIGHT
from .entry import ACTIVATION, AXIS, DTYPE, THREADS, VARIANT, Parameters

_TAKES_TUPLE_AND_DICT = 0x3  # METH_VARARGS | METH_KEYWORDS
_PACKAGE = __name__.rsplit(".", 2)[0]
_rehearsals = threading.local()


@dataclass(frozen=True)
class Operation:
    """`shape(call)` checks a call and finds its result's type and shape; `run(call)` computes it. Both are native.

    `roles` has the slot or option for each parameter. `describe(plan_address)` reads a rehearsed plan.
    """

    name: str
    roles: dict[str, int]
    shape: Callable[..., Any]
    run: Callable[..., Any]
    describe: Callable[[int], Any]
    accept_activation: Callable[[Any], None] | None = None

    def variant_number(self, variant: Any) -> int:
        return registry.number_of(variant, "prelu" if self.name == "prelu" else "gemm", hwinfo.target_features())

    def convert(self, name: str, value: Any) -> Any:
        """An argument in a form that the compiled entry takes."""
        role = self.roles[name]
        if role in (ALPHA, BETA) and self.name == "gemm":
            return as_number(value, name)
        if name in list(self.roles)[:2]:
            if role == RIGHT and isinstance(value, entry.CarriesPacked):
                return value
            return as_array(value, name) if role <= RIGHT or value is None else as_operand(value, name)
        if value is None:
            return None
        if role == DTYPE:
            element = dtypes.from_dtype(value).native_order
            value = value if isinstance(value, type | str) else element.dtype
            entry.accept_option(DTYPE, value, element.code)
        elif role == VARIANT:
            entry.accept_option(VARIANT, value, self.variant_number(value))
        elif role == ACTIVATION and self.accept_activation:
            self.accept_activation(value)
        elif role == OUT:
            return as_out(value)
        else:
            return {THREADS: checked_threads, AXIS: as_whole_number}.get(role, as_operand)(value, name)
        return value


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Door(int):
    """Stands behind a builtin. Its value is the address of its `Parameters`, and calling it is the slow way in."""

    operation: Operation
    signature: inspect.Signature
    method: _Method
    builtin: Callable[..., Any]
    is_open = False

    def open(self) -> Parameters:
        """Compile, and send later calls straight to the compiled entry."""
        parameters = view(Parameters, self)
        if not self.is_open:
            parameters.shape, parameters.run = export(self.operation.shape), export(self.operation.run)
            view(c_api.Builtin, id(self.builtin)).vectorcall = export(entry.enter)
            self.is_open = True
        return parameters

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        roles = self.operation.roles
        given = dict(zip(roles, positional[:2], strict=False), **keywords)
        if len(positional) > 2:
            raise TypeError(f"{self.operation.name}() takes 2 positional arguments; pass the rest by name, as in out=")
        if len(positional) != 2 or len(given) != 2 + len(keywords) or not given.keys() <= roles.keys():
            try:
                self.signature.bind(*positional, **keywords)
            except TypeError as error:
                raise TypeError(f"{self.operation.name}() {error}") from None
        converted = {sys.intern(str(name)): self.operation.convert(name, value) for name, value in given.items()}
        self.open()
        result = self.builtin(**converted)
        return result if given.get("out") is None else given["out"]

    def __reduce__(self) -> tuple[Any, ...]:
        # A bound builtin pickles as an attribute of its owner, and the package has an attribute of that name.
        return importlib.import_module, (_PACKAGE,)

    def __repr__(self) -> str:
        return _PACKAGE


def _new_door(operation: Operation, signature: inspect.Signature, doc: str, *, is_dry_run: bool) -> Door:
    parameters = immortal(Parameters(operation=OPERATIONS.index(operation.name), is_dry_run=is_dry_run))
    parameters.count = len(operation.roles)
    for index, (name, role) in enumerate(operation.roles.items()):
        parameters.names[index], parameters.roles[index] = id(immortal(sys.intern(name))), role
    door = immortal(Door(parameters.address))
    door.operation, door.signature = operation, signature
    # The method is CPython's own "call this object", so importing compiles nothing. Such a builtin has an empty
    # vectorcall slot, which takes precedence once `open` has filled it.
    forward = c_api.address_in_python("PyObject_Call")
    text = f"{operation.name}{signature}\n--\n\n{doc}"
    door.method = _Method(operation.name.encode(), forward, _TAKES_TUPLE_AND_DICT, text.encode())
    new_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2, ctypes.c_void_p)
    door.builtin = new_method(("PyCMethod_New", ctypes.pythonapi))(ctypes.addressof(door.method), door, _PACKAGE, None)
    return door


DOORS: dict[str, Door] = {}
_rehearsal_doors: dict[str, Door] = {}


def public(operation: Operation) -> Callable[[Function], Function]:
    """Replace a declaration, which gives the signature and the docstring, with the operation's builtin."""

    def decorate(declaration: Function) -> Any:
        declared = inspect.signature(declaration).parameters.values()
        signature = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in declared])
        assert list(signature.parameters) == list(operation.roles)
        for doors in (DOORS, _rehearsal_doors):
            doc = inspect.getdoc(declaration) or ""
            doors[operation.name] = _new_door(operation, signature, doc, is_dry_run=doors is _rehearsal_doors)
        return DOORS[operation.name].builtin

    return decorate


@callback
def report_plan(address: int) -> int:
    """Ends a rehearsal."""
    _rehearsals.plan = _rehearsals.describe(address)
    return DONE


def dry_run(name: str, /, *operands: Any, **options: Any) -> Any:
    """Check, plan and compile a call without running it. Gives the operation's description, or None if it is empty."""
    if name not in _rehearsal_doors:
        raise ValueError(f"op is {name!r}; use one of {', '.join(map(repr, OPERATIONS))}")
    door = _rehearsal_doors[name]
    _rehearsals.describe, _rehearsals.plan = door.operation.describe, None
    door.builtin(*operands, **options)
    return _rehearsals.plan
