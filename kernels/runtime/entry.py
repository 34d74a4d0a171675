"""The way in from Python: a compiled function that reads the arguments' headers, in a fraction of a ufunc's time.

It takes only what it is sure of: exact ndarrays, Python numbers, and options that it has met before. Anything else
goes to the operation's `Door`, which converts or refuses the arguments and then comes back here.
"""

import sys
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from .. import dtypes
from ..dtypes import PYTHON_FLOAT, PYTHON_INT, SWAPPED
from ..jit import c_api
from ..jit.c_api import Array, Object
from ..jit.callbacks import callback
from ..jit.native import native, shared
from ..jit.primitives import address_of, call_pointer, on_stack, view, words_at
from ..jit.records import Record, immortal, record
from . import errors
from .call import (
    ACTIVATION_RAISED,
    ACTIVATION_SHIFT,
    ALPHA,
    BETA,
    DONE,
    DTYPE_SHIFT,
    LEFT,
    NO_AXIS,
    OUT,
    PARAMETER,
    RAISED,
    RIGHT,
    SLOTS,
    UPPER,
    VARIANT_SHIFT,
    Call,
    Packed,
    add_array,
    add_number,
    add_packed,
    begin,
    has,
)

# Parameters that are not operands are numbered on from the slots.
THREADS, AXIS, DTYPE, VARIANT, ACTIVATION = range(SLOTS, SLOTS + 5)
_MAX_PARAMETERS, _TYPE_NUMBERS = 16, 1024
_ARGUMENT_COUNT = (1 << 63) - 1  # the top bit is a flag
_TUPLE_ITEMS = tuple.__basicsize__
_FOREIGN_ORDER = ord(">" if sys.byteorder == "little" else "<")

# The values of each option that Python has checked, with their bits of `Call.options`.
_known_options: dict[int, dict[Any, int]] = {DTYPE: {}, VARIANT: {}, ACTIVATION: {}}


class CarriesPacked:
    """Base of `PackedMatrix`. `_compiled` is the address of its `Packed` record."""

    _compiled: int


class CarriesOperands:
    """Base of the activations with parameters. `_compiled` is (tag, axis, parameter, upper), with None for none."""

    _compiled: tuple[Any, Any, Any, Any]


@record
class Objects(Record):
    """The addresses of the Python objects that compiled code compares against."""

    none: int
    ndarray: int
    integer: int
    real: int
    carries_packed: int
    carries_operands: int
    compiled_name: int
    known_options: Annotated[list[int], 3]
    dtypes: Annotated[list[int], 2 * SWAPPED]
    codes: Annotated[list[int], _TYPE_NUMBERS]


@record
class Parameters(Record):
    """An operation's parameters, the first two positional, and its two steps: `shape(call)` and `run(call)`."""

    operation: int
    shape: int
    run: int
    is_dry_run: int
    count: int
    names: Annotated[list[int], _MAX_PARAMETERS]
    roles: Annotated[list[int], _MAX_PARAMETERS]


def _admit(found: Objects, element: dtypes.Element) -> None:
    found.dtypes[element.code] = id(immortal(element.dtype))
    found.dtypes[element.code + SWAPPED] = id(immortal(element.dtype.newbyteorder()))
    found.codes[element.dtype.num] = element.code


def _find_objects() -> Objects:
    named = None, np.ndarray, int, float, CarriesPacked, CarriesOperands, sys.intern("_compiled")
    found = Objects(*(id(immortal(value)) for value in named))
    found.known_options[:] = [id(immortal(known)) for known in _known_options.values()]
    for element in dtypes.ELEMENTS:
        if element != dtypes.BF16:
            _admit(found, element)
    for letter in "ilqILQ":  # C's int, long and long long are three types of two sizes
        found.codes[np.dtype(letter).num] = dtypes.from_dtype(letter).code
    return found


objects = shared("objects", immortal(_find_objects()))


@callback
def _admit_bfloat16() -> int:
    """Not until a program uses it, since its dtype is slow to import. Gives the dtype's address."""
    _admit(objects(), dtypes.BF16)
    return id(dtypes.BF16.dtype)


def takes_type(dtype: np.dtype[Any]) -> bool:
    if not objects().dtypes[dtypes.BF16.code] and dtype.type.__name__ == dtypes.BF16.name:
        _admit_bfloat16()
    return 0 <= dtype.num < _TYPE_NUMBERS and bool(objects().codes[dtype.num])


def accept_option(role: int, value: Any, number: int) -> None:
    """Let compiled code take `value` for the DTYPE, VARIANT or ACTIVATION option from now on."""
    shift = {DTYPE: DTYPE_SHIFT, VARIANT: VARIANT_SHIFT, ACTIVATION: ACTIVATION_SHIFT}[role]
    _known_options[role][value] = number << shift


@native
def _take_array(call: Call, slot: int, array: Array) -> bool:
    traits = array.descriptor.traits
    code = objects().codes[traits >> 32] if 0 <= traits >> 32 < _TYPE_NUMBERS else 0
    if code == 0 or (slot == OUT and not array.flags & c_api.WRITEABLE):
        return False
    if traits >> 16 & 255 == _FOREIGN_ORDER:
        code += SWAPPED
    add_array(call, slot, code, array.data, array.ndim & 255, array.shape, array.strides)
    call.operands[slot].owner = array.address
    return True


@native
def _take_value(call: Call, role: int, value: int) -> bool:
    """Describe one argument, unless it needs Python's attention."""
    known, kind = objects(), view(Object, value).type
    if value == known.none:
        return role > RIGHT and role != BETA and (role != ALPHA or call.options & 3 != 0)
    if role >= DTYPE:
        number = c_api.dictionary_item(known.known_options[role - DTYPE], value)
        if number:
            call.options |= c_api.as_integer(number)
        return number != 0
    if kind == known.ndarray:
        takes_array = role < SLOTS and role != BETA and (role != ALPHA or call.options & 3 != 0)
        return takes_array and _take_array(call, role, view(Array, value))
    if kind == known.real and OUT < role < SLOTS:
        add_number(call, role, PYTHON_FLOAT, view(Object, value).first)
        return True
    if kind != known.integer or role <= OUT:
        return False
    number = c_api.as_integer(value)
    if role == THREADS:
        call.threads = number
        return number > 0
    if role == AXIS:
        call.axis = number
    else:
        add_number(call, role, PYTHON_INT, number)
    return not (role == AXIS and number == NO_AXIS) and (number != -1 or not c_api.pending_error())


@native
def _take(call: Call, role: int, value: int) -> bool:
    known, kind = objects(), view(Object, value).type
    base = known.carries_packed if role == RIGHT else known.carries_operands if role == ACTIVATION else 0
    if base == 0 or kind == known.ndarray or not c_api.is_subtype(kind, base):
        return _take_value(call, role, value)
    carried = c_api.get_attribute(value, known.compiled_name)
    if carried == 0:
        return False
    c_api.decrease_references(carried)  # the argument keeps it alive
    if role == RIGHT:
        add_packed(call, view(Packed, c_api.as_integer(carried)))
        return True
    items = words_at(carried + _TUPLE_ITEMS)
    taken = _take_value(call, ACTIVATION, items[0]) and _take_value(call, AXIS, items[1])
    return taken and _take_value(call, PARAMETER, items[2]) and _take_value(call, UPPER, items[3])


@native
def _take_all(call: Call, parameters: Parameters, arguments: list[int], count: int, keywords: int) -> bool:
    begin(call, parameters.operation)
    total = count + (view(Object, keywords).first if keywords else 0)
    position = seen = 0
    while position < total:
        index = position
        if position >= count:
            index = parameters.count - 1
            while index >= 0 and parameters.names[index] != words_at(keywords + _TUPLE_ITEMS)[position - count]:
                index -= 1
        if count > 2 or index < 0 or seen >> index & 1 or not _take(call, parameters.roles[index], arguments[position]):
            return False
        seen |= 1 << index
        position += 1
    return seen & 3 == 3 and has(call, parameters.roles[1])


@native
def _new_result(call: Call, first_argument: int) -> int:
    dtype = objects().dtypes[call.result_code] or _admit_bfloat16()
    if dtype == 0:
        return 0
    c_api.increase_references(dtype)
    if first_argument:
        return c_api.new_array_like(first_argument, c_api.KEEP_ORDER, dtype, 0)
    return c_api.new_array(objects().ndarray, dtype, call.result_ndim, address_of(call.result_shape), 0, 0, 0, 0)


@callback
def raise_for(status: int, address: int) -> int:
    call = view(Call, address)
    if status == ACTIVATION_RAISED:
        for listener in activation_failure_listeners:
            listener(call)
    raise errors.exception(status, call)


activation_failure_listeners: list[Callable[[Call], None]] = []


@native
def enter(builtin: c_api.Builtin, arguments: list[int], count: int, keywords: int) -> int:
    """The vectorcall function of a builtin that is bound to a `Door`."""
    door, count = builtin.owner, count & _ARGUMENT_COUNT
    parameters, call = view(Parameters, c_api.as_integer(door)), on_stack(Call)
    if not _take_all(call, parameters, arguments, count, keywords):
        c_api.clear_error()
        return c_api.call_object(door, address_of(arguments), count, keywords)
    call.holds_gil, call.is_dry_run = 1, parameters.is_dry_run
    status = call_pointer(parameters.shape, call.address)
    result = 0
    if status == DONE:
        if has(call, OUT):
            result = call.operands[OUT].owner
            c_api.increase_references(result)
        else:
            result = _new_result(call, 0 if has(call, RIGHT) else call.operands[LEFT].owner)
            if result == 0:
                return 0
            call.fresh_out = _take_array(call, OUT, view(Array, result))
        status = call_pointer(parameters.run, call.address)
    if status == DONE:
        return c_api.array_or_scalar(result) if call.fresh_out and has(call, RIGHT) else result
    if status != RAISED:
        raise_for(status, call.address)
    c_api.decrease_references(result)
    return 0
