"""Makes a public function of an operation: a builtin that goes straight to the compiled entry once that exists."""

import ctypes
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .. import dtypes
from ..jit import c_api
from ..jit.callbacks import callback
from ..jit.native import Function, export, shared
from ..jit.primitives import view
from ..jit.records import immortal
from ..threads.limits import checked_threads
from . import accepted, entry, tensors
from .arguments import as_input, as_number, as_operand, as_out, as_whole_number
from .call import (
    ACTIVATION,
    ARRAY,
    AXIS,
    DONE,
    DTYPE,
    FILTERS,
    NONE,
    NUMBER,
    OUT,
    PACKED,
    THREADS,
    VARIANT,
    Description,
)
from .operation import OPERATIONS, Operation, Parameter, operation_named

_TAKES_TUPLE_AND_DICT = 0x3  # METH_VARARGS | METH_KEYWORDS
_PACKAGE = __name__.partition(".runtime.")[0]
_dry_runs = threading.local()


def converted(operation: Operation, parameter: Parameter, value: Any) -> Any:
    """An argument in a form that the compiled entry takes. Raises for one that the parameter refuses."""
    name, role, takes = parameter
    if (value is None and takes & NONE) or (takes & PACKED and isinstance(value, accepted.CarriesPacked)):
        return value
    if takes & FILTERS and isinstance(value, accepted.CarriesFilters):
        return value
    if name in operation.settings:
        accepted.accept_whole_numbers(value)
        return operation.settings[name].expanded(value, name)
    if operation.subscripts and name == operation.subscripts.name:
        return operation.subscripts.accept(value)
    if role == DTYPE:
        element = dtypes.from_dtype(value).native_order
        value = value if isinstance(value, type | str) else element.dtype
        accepted.accept_option(DTYPE, value, element.code)
    elif role == VARIANT:
        accepted.accept_option(VARIANT, value, operation.variant_number(value))
    elif role == ACTIVATION:
        assert operation.activations
        operation.activations.accept(value)
    elif role == OUT:
        return as_out(value)
    elif role == THREADS:
        return checked_threads(as_whole_number(value, name), name)
    elif role == AXIS:
        return as_whole_number(value, name)
    else:
        return {ARRAY: as_input, NUMBER: as_number, ARRAY | NUMBER: as_operand}[takes & (ARRAY | NUMBER)](value, name)
    return value


def _description(operation: Operation, is_dry_run: bool) -> Description:
    slots = operation.operands.values()
    description = Description(
        number=list(OPERATIONS).index(operation.name),
        is_dry_run=is_dry_run,
        like=operation.like or OUT,
        indices=operation.indices or OUT,
        may_be_out=sum(slot.may_be_out << slot.number for slot in slots),
        follows_axis=sum(slot.follows_axis << slot.number for slot in slots),
        activation_slots=operation.activations.slots if operation.activations else (),
        positional=operation.positional,
        count=len(operation.parameters),
    )
    for index, (name, role, takes) in enumerate(operation.parameters):
        parameter = description.parameters[index]
        parameter.name, parameter.role, parameter.takes = id(immortal(sys.intern(name))), role, takes
        description.required |= (name in operation.required) << index
        if setting := operation.settings.get(name):
            parameter.words, parameter.least, parameter.most = setting.words, setting.least, setting.most
            if setting.names:
                parameter.names = id(immortal({each: place for place, each in enumerate(setting.names)}))
            if name not in operation.required:
                words = setting.flattened(operation.setting(name, {}), name)
                description.default_settings[setting.first : setting.first + setting.words] = words
    return description


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Dispatcher(int):
    """The object that a builtin is bound to. Its value is the address of the operation's `Description`.

    Calling it is the fallback: it converts or refuses the arguments in Python, and then goes to the compiled entry.
    """

    operation: Operation
    method: _Method
    builtin: Callable[..., Any]

    def compile(self) -> None:
        """Compile the operation's steps, and send later calls straight to the compiled entry."""
        description = view(Description, self)
        if not description.shape:
            description.take_subscripts = export(self.operation.subscripts.take) if self.operation.subscripts else 0
            description.run = export(self.operation.run)
            description.shape = export(self.operation.shape)
        view(c_api.Builtin, id(self.builtin)).vectorcall = export(entry.enter)

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        operation = self.operation
        positional = operation.prepared(positional, keywords)
        try:
            given = operation.bind(positional, keywords)
        except TypeError as error:
            raise TypeError(f"{operation.name}() {error}") from None
        arguments = {
            sys.intern(each.name): converted(operation, each, given[each.name])
            for each in operation.parameters
            if each.name in given
        }
        self.compile()
        if any(map(tensors.is_tensor, given.values())):
            accepted.accept_tensors(sys.modules["torch"])
        out = given.get("out")
        if tensors.is_tensor(out) and not view(Description, self).is_dry_run:
            tensors.mark_written(out)  # first, since an interrupted call has written a part
        result = self.builtin(**arguments)
        return result if out is None else out

    def __reduce__(self) -> tuple[Any, ...]:
        # A bound builtin pickles as an attribute of its owner, and the package has an attribute of that name.
        return importlib.import_module, (_PACKAGE,)

    def __repr__(self) -> str:
        return _PACKAGE


def _new_dispatcher(operation: Operation, text: str, *, is_dry_run: bool) -> Dispatcher:
    dispatcher = immortal(Dispatcher(immortal(_description(operation, is_dry_run)).address))
    dispatcher.operation = operation
    # The method is CPython's own "call this object", so importing compiles nothing. Such a builtin has an empty
    # vectorcall slot, which takes precedence once `compile` has filled it.
    forward = c_api.address_in_python("PyObject_Call")
    dispatcher.method = method = _Method(operation.name.encode(), forward, _TAKES_TUPLE_AND_DICT, text.encode())
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2, ctypes.c_void_p)
    new_method = prototype(("PyCMethod_New", ctypes.pythonapi))
    dispatcher.builtin = new_method(ctypes.addressof(method), dispatcher, _PACKAGE, None)
    return dispatcher


def _spelled_out(declared: inspect.Signature, operation: Operation) -> inspect.Signature:
    """With the `variadic` operands in place of a starred parameter."""
    parameters, either = list[inspect.Parameter](), inspect.Parameter.POSITIONAL_OR_KEYWORD
    for each in declared.parameters.values():
        if each.kind == each.VAR_POSITIONAL:
            parameters += [inspect.Parameter(name, either, default=...) for name in operation.variadic]
        else:
            parameters.append(each.replace(kind=either) if each.kind == each.POSITIONAL_ONLY else each)
    return inspect.Signature(parameters)


DISPATCHERS: dict[str, Dispatcher] = {}
_dry_dispatchers: dict[str, Dispatcher] = {}


def public(operation: Operation) -> Callable[[Function], Function]:
    """Replace a declaration, which gives the name, the signature and the docstring, with the operation's builtin."""

    def decorate(declaration: Function) -> Any:
        name, doc = declaration.__name__, inspect.getdoc(declaration) or ""
        parameters = inspect.signature(declaration).parameters.values()
        declared = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
        OPERATIONS[name] = named = replace(operation, name=name, declared=_spelled_out(declared, operation))
        text = f"{name}{declared}\n--\n\n{doc}"
        DISPATCHERS[name] = _new_dispatcher(named, text, is_dry_run=False)
        _dry_dispatchers[name] = _new_dispatcher(named, text, is_dry_run=True)
        # Users' code from Numba's cache finds the description by this symbol.
        shared(f"operation_{name}", view(Description, DISPATCHERS[name]))
        return DISPATCHERS[name].builtin

    return decorate


@callback
def report_plan(address: int) -> int:
    """Ends a dry run."""
    _dry_runs.plan = _dry_runs.describe(address)
    return DONE


def reported_plan() -> Any:
    """What this dry run has reported so far, or None. An operation of several steps adds each to it."""
    return _dry_runs.plan


def dry_run(name: str, /, *operands: Any, **options: Any) -> Any:
    """Check, plan and compile a call without running it. Gives its plan, or None if its result is empty."""
    _dry_runs.describe, _dry_runs.plan = operation_named(name).describe, None
    _dry_dispatchers[name].builtin(*operands, **options)
    return _dry_runs.plan
