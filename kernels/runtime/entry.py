"""The way in from Python: a compiled function that reads the arguments' headers, in a fraction of a ufunc's time.

It takes only what it is sure of: ndarrays, Python numbers, and the options, subclasses and NumPy scalars that it has
met before. Anything else goes to the operation's `Dispatcher`, which converts or refuses the arguments and then comes
back here.
"""

import sys

from .. import dtypes
from ..dtypes import CONJUGATED, PYTHON_FLOAT, PYTHON_INT, SIZE_MASK, SWAPPED
from ..jit import c_api
from ..jit.c_api import Array, Object
from ..jit.native import native
from ..jit.primitives import address_of, call_pointer, copy_bytes, on_stack, view, widen_float, words_at
from ..jit.records import FIELDS
from .accepted import (
    COMPLEX,
    CONJUGATE,
    DOUBLE,
    SIGNED,
    SINGLE,
    SUBCLASS,
    TENSOR,
    TYPE_NUMBERS,
    WHOLE,
    admit_bfloat16,
    objects,
)
from .call import (
    ACTIVATION,
    ARRAY,
    AXIS,
    DONE,
    DTYPE,
    FILTERS,
    FIRST_SETTING,
    FLAG,
    NO_AXIS,
    NONE,
    NUMBER,
    OUT,
    PACKED,
    RAISED,
    SETTING_WORDS,
    SUBSCRIPTS,
    THREADS,
    Call,
    Description,
    Packed,
    Parameter,
    add_array,
    add_complex,
    add_number,
    add_packed,
    begin,
    has,
)
from .errors import raise_for

_ARGUMENT_COUNT = (1 << 63) - 1  # the top bit is a flag
_ANY = ARRAY | NUMBER | NONE
_SETTING_BYTES = 8 * SETTING_WORDS
_INT64, _UINT64 = dtypes.I64.code, dtypes.U64.code
_FOREIGN_ORDER = ord(">" if sys.byteorder == "little" else "<")
_SCALAR_VALUE = FIELDS[Object]["first"].offset


@native
def _take_array(call: Call, slot: int, array: Array, mark: int) -> bool:
    """`mark` is 0 or CONJUGATED."""
    traits = array.descriptor.traits
    code = objects().codes[traits >> 32] if 0 <= traits >> 32 < TYPE_NUMBERS else 0
    if code == 0 or (slot == OUT and not array.flags & c_api.WRITEABLE):
        return False
    if traits >> 16 & 255 == _FOREIGN_ORDER:
        code += SWAPPED
    add_array(call, slot, code | mark, array.data, array.ndim & 255, array.shape, array.strides)
    call.operands[slot].owner = array.address
    return True


@native
def _take_whole_number(call: Call, role: int, takes: int, number: int) -> bool:
    if role == THREADS:
        call.threads = number
        return number > 0
    if role >= FIRST_SETTING:
        call.settings[role - FIRST_SETTING] = number
        return True
    if role == AXIS:
        call.axis = number
        return number != NO_AXIS
    add_number(call, role, takes, PYTHON_INT, number)
    return True


@native
def _take_known_type(call: Call, role: int, takes: int, value: int) -> bool:
    """A NumPy scalar keeps its type where an array may stand, and otherwise counts as a Python number."""
    found = c_api.dictionary_item(objects().known_types, view(Object, value).type)
    traits = c_api.as_integer(found) if found else 0
    if traits == SUBCLASS:
        return takes & ARRAY != 0 and _take_array(call, role, view(Array, value), 0)
    if traits == TENSOR:  # a new result can be laid out only like an ndarray
        is_taken = takes & ARRAY != 0 and (role == OUT or role != call.operation.like)
        return is_taken and call_pointer(objects().take_tensor, call.address, role, value) != 0
    if traits == CONJUGATE:
        held = view(Object, value).first
        return (
            takes & ARRAY != 0 and role != OUT and held != 0 and _take_array(call, role, view(Array, held), CONJUGATED)
        )
    if traits & COMPLEX and takes & NUMBER:
        add_complex(call, role, takes, traits & 255, value + _SCALAR_VALUE)
        return True
    if traits == 0 or not (takes & NUMBER or role >= THREADS):
        return False
    if takes & ARRAY:
        add_array(call, role, traits & 255, value + _SCALAR_VALUE, 0, words_at(0), words_at(0))
        return True
    bits, spare = view(Object, value).first, 64 - (8 << (traits & SIZE_MASK))
    if traits & (SINGLE | DOUBLE) and takes & NUMBER:
        add_number(call, role, takes, PYTHON_FLOAT, widen_float(bits) if traits & SINGLE else bits)
        return True
    number = bits << spare >> spare
    if number < 0 and not traits & SIGNED:
        number += 1 << 64 - spare if spare else 0
    return (
        traits & WHOLE != 0 and (number >= 0 or traits & SIGNED != 0) and _take_whole_number(call, role, takes, number)
    )


@native
def _take_value(call: Call, role: int, takes: int, value: int) -> bool:
    """Describe one argument, unless Python has to look at it."""
    known, kind = objects(), view(Object, value).type
    if kind == known.ndarray:
        return takes & ARRAY != 0 and _take_array(call, role, view(Array, value), 0)
    if value == known.none:
        return takes & NONE != 0
    if DTYPE <= role < FIRST_SETTING:
        number = c_api.dictionary_item(known.known_options[role - DTYPE], value)
        if number:
            call.options |= c_api.as_integer(number)
        return number != 0
    if kind == known.real and takes & NUMBER:
        add_number(call, role, takes, PYTHON_FLOAT, view(Object, value).first)
        return True
    if kind != known.integer or not (takes & NUMBER or role >= THREADS):
        return _take_known_type(call, role, takes, value)
    number = c_api.as_integer(value)
    if number != -1 or not c_api.pending_error():
        return _take_whole_number(call, role, takes, number)
    if not takes & NUMBER:
        return False
    c_api.clear_error()  # it is beyond int64
    add_number(call, role, takes, _UINT64, c_api.as_unsigned(value))
    return not c_api.pending_error()


@native
def _take(call: Call, role: int, takes: int, value: int) -> bool:
    """The same, also for the objects that carry operands: packed ones, and an activation with parameters."""
    known, kind = objects(), view(Object, value).type
    base = known.carries_packed if takes & PACKED else known.carries_operands if role == ACTIVATION else 0
    base = known.carries_filters if takes & FILTERS else base
    if base == 0 or kind == known.ndarray or not c_api.is_subtype(kind, base):
        return _take_value(call, role, takes, value)
    carried = c_api.get_attribute(value, known.compiled_name)
    if carried == 0:
        return False
    c_api.decrease_references(carried)  # the argument keeps it alive
    if role != ACTIVATION:
        add_packed(call, role, view(Packed, c_api.as_integer(carried)))
        return True
    items, slots = words_at(carried + c_api.TUPLE_ITEMS), call.operation.activation_slots
    taken = _take_value(call, ACTIVATION, 0, items[0]) and _take_value(call, AXIS, NONE, items[1])
    return taken and _take_value(call, slots[0], _ANY, items[2]) and _take_value(call, slots[1], _ANY, items[3])


@native
def _take_setting(call: Call, parameter: Parameter, role: int, words: int, value: int) -> bool:
    """Fill `words` of a setting, from a number or from the halves of a pair."""
    known, settings, first = objects(), call.settings, role - FIRST_SETTING
    if parameter.names:
        place = c_api.dictionary_item(parameter.names, value)
        settings[first] = c_api.as_integer(place) if place else 0
        return place != 0
    if parameter.takes & FLAG:
        settings[first] = (value == known.flags[1]) | (value == known.flags[3])
        return settings[first] | (value == known.flags[0]) | (value == known.flags[2]) != 0
    if view(Object, value).type == known.pair:
        items, half = words_at(value + c_api.TUPLE_ITEMS), words >> 1
        taken = half != 0 and view(Object, value).first == 2 and _take_setting(call, parameter, role, half, items[0])
        return taken and _take_setting(call, parameter, role + half, half, items[1])
    if not _take_value(call, role, 0, value):
        return False
    while words > 1:
        words -= 1
        settings[first + words] = settings[first]
    return parameter.least <= settings[first] <= parameter.most


@native
def _take_all(call: Call, operation: Description, arguments: list[int], count: int, keywords: int) -> bool:
    begin(call, operation, 0)
    copy_bytes(address_of(call.settings), address_of(operation.default_settings), _SETTING_BYTES)
    total = count + (view(Object, keywords).first if keywords else 0)
    position = seen = 0
    while position < total:
        index = position
        if position >= count:
            index, name = operation.count - 1, words_at(keywords + c_api.TUPLE_ITEMS)[position - count]
            while index >= 0 and operation.parameters[index].name != name:
                index -= 1
        if count > operation.positional or index < 0 or seen >> index & 1:
            return False
        parameter = operation.parameters[index]
        if parameter.role >= FIRST_SETTING:
            if not _take_setting(call, parameter, parameter.role, parameter.words, arguments[position]):
                return False
        elif parameter.role == SUBSCRIPTS:
            if not call_pointer(operation.take_subscripts, call.address, arguments[position]):
                return False
        elif not _take(call, parameter.role, parameter.takes, arguments[position]):
            return False
        seen |= 1 << index
        position += 1
    return seen & operation.required == operation.required


@native
def _new_result(call: Call, code: int) -> int:
    dtype = objects().dtypes[code] or admit_bfloat16()
    if dtype == 0:
        return 0
    c_api.increase_references(dtype)
    if call.operation.like:
        return c_api.new_array_like(call.operands[call.operation.like].owner, c_api.KEEP_ORDER, dtype, 0)
    return c_api.new_array(objects().ndarray, dtype, call.result_ndim, address_of(call.result_shape), 0, 0, 0, 0)


@native
def _with_indices(call: Call, result: int) -> int:
    """A tuple that owns the result and new indices, or 0 once the result is released."""
    indices = _new_result(call, _INT64)
    pair = c_api.new_tuple(2) if indices else 0
    if pair == 0:
        c_api.decrease_references(indices)
        c_api.decrease_references(result)
        return 0
    items = words_at(pair + c_api.TUPLE_ITEMS)
    items[0], items[1] = result, indices
    _take_array(call, call.operation.indices, view(Array, indices), 0)
    return pair


@native
def enter(builtin: c_api.Builtin, arguments: list[int], count: int, keywords: int) -> int:
    """The vectorcall function of a builtin that is bound to a `Dispatcher`."""
    dispatcher, count = builtin.owner, count & _ARGUMENT_COUNT
    operation, call = view(Description, c_api.as_integer(dispatcher)), on_stack(Call)
    if not _take_all(call, operation, arguments, count, keywords):
        c_api.clear_error()
        return c_api.call_object(dispatcher, address_of(arguments), count, keywords)
    call.is_dry_run = operation.is_dry_run
    status = call_pointer(operation.shape, call.address)
    result = 0
    if status == DONE:
        if has(call, OUT):
            result = call.operands[OUT].owner
            c_api.increase_references(result)
        else:
            result = _new_result(call, call.result_code)
            if result == 0:
                return 0
            call.fresh_out = _take_array(call, OUT, view(Array, result), 0)
            if operation.indices:
                result = _with_indices(call, result)
                if result == 0:
                    return 0
        status = call_pointer(operation.run, call.address)
    if status == DONE:
        return c_api.array_or_scalar(result) if call.fresh_out and not (operation.like or operation.indices) else result
    if status != RAISED:
        raise_for(status, call.address)
    c_api.decrease_references(result)
    return 0
