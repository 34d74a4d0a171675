"""Emits the code that describes one call's arguments in a `Call` on the stack, as `runtime.entry` does for Python."""

import hashlib
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..activation import catalogue
from ..dtypes import PYTHON_FLOAT, PYTHON_INT, U64
from ..jit import numba_internals
from ..jit.native import call_from_user_code, shared_address
from ..jit.records import FIELDS, WORD, size_of, word_pointer
from ..runtime.call import (
    ACTIVATION,
    ACTIVATION_SHIFT,
    AXIS,
    DONE,
    DTYPE,
    RAISED,
    SUBSCRIPTS,
    THREADS,
    VARIANT,
    Call,
    Description,
    add_array,
    add_complex,
    add_number,
    add_packed,
)
from ..runtime.operation import Operation, Parameter
from ..subgroup.operands import FiltersType, PackedType
from .entry_table import EntryTable
from .exceptions import SetAside
from .option_types import ActivationType
from .signatures import (
    MARKED_ARRAYS,
    NUMBERS,
    array_of,
    code_of,
    is_absent,
    is_single_number,
    parameter_of_field,
    subscript_words,
    widened,
)


class CallSite:
    """`call` is the record's address. It is large, and calls do not nest, so all in one function share it."""

    def __init__(self, context: Any, builder: ir.IRBuilder, operation: Operation) -> None:
        self.context, self.builder, self.operation = context, builder, operation
        if not hasattr(builder.function, "tilejit_call"):
            with builder.goto_entry_block():
                builder.function.tilejit_call = builder.alloca(ir.ArrayType(WORD, size_of(Call) // 8))
        self.call = builder.ptrtoint(builder.function.tilejit_call, WORD)

    def field(self, name: str, index: int = 0) -> ir.Value:
        """A pointer to a word of the call."""
        offset = FIELDS[Call][name].offset // 8 + index
        return self.builder.gep(self.builder.function.tilejit_call, [WORD(0), WORD(offset)], inbounds=True)

    def native(self, function: Any, *words: Any) -> ir.Value:
        return call_from_user_code(self.context, self.builder, function, self.call, *words)

    def entry(self, name: str) -> ir.Value:
        """A function of the `EntryTable`."""
        return self._function(shared_address(self.builder, "entry_table"), FIELDS[EntryTable][name].offset)

    @property
    def description(self) -> ir.Value:
        return shared_address(self.builder, f"operation_{self.operation.name}")

    def step(self, name: str) -> ir.Value:
        """The operation's "shape" or "run"."""
        return self._function(self.description, FIELDS[Description][name].offset)

    def _function(self, record: ir.Value, offset: int) -> ir.Value:
        return self.builder.load_atomic(word_pointer(self.builder, record, WORD(offset)), "acquire", 8)

    def through(self, function: ir.Value, *words: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(WORD, [WORD] * len(words))
        return self.builder.call(self.builder.inttoptr(function, function_type.as_pointer()), words)

    def raise_if(self, condition: ir.Value, kind: type[Exception], *message: str) -> None:
        with self.builder.if_then(condition, likely=False):
            self.context.call_conv.return_user_exc(self.builder, kind, message)

    def check(self, status: ir.Value, *owned: tuple[Any, ir.Value]) -> None:
        """Unless the status is DONE, release the `owned` values and raise."""
        with self.builder.if_then(self.builder.icmp_signed("!=", status, WORD(DONE)), likely=False):
            self.through(self.entry("fail"), status, self.call)
            for kind, value in owned:
                self.context.nrt.decref(self.builder, kind, value)
            self.context.call_conv.return_user_exc(self.builder, SetAside, ())

    def on_stack(self, value: ir.Value) -> ir.Value:
        """The address of a copy."""
        return self.builder.ptrtoint(cgutils.alloca_once_value(self.builder, value), WORD)

    def take(self, parameter: Parameter, kind: Any, value: ir.Value) -> None:
        """Describe one argument, whose type has passed `signatures.signature_for`."""
        context, builder, (name, role, _) = self.context, self.builder, parameter
        if name in self.operation.settings:
            self._take_setting(name, kind, value)
            return
        if role == SUBSCRIPTS:
            self._take_subscripts(kind, value)
            return
        if is_absent(kind) or role in (DTYPE, VARIANT):
            return
        if isinstance(kind, types.Optional):
            optional = context.make_helper(builder, kind, value)
            with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
                self.take(parameter, kind.type, optional.data)
        elif role == ACTIVATION:
            self._take_activation(kind, value)
        elif role in (THREADS, AXIS):
            number = context.cast(builder, value, kind, types.int64)
            if role == THREADS:
                self.raise_if(builder.icmp_signed("<", number, WORD(1)), ValueError, "threads must be at least 1")
            builder.store(number, self.field(name))
        elif isinstance(kind, PackedType | FiltersType):
            self.native(add_packed, role, context.make_helper(builder, kind, value).record)
        elif isinstance(kind, NUMBERS):
            self._take_number(parameter, kind, value)
        else:
            bits = builder.extract_value(value, 0) if isinstance(kind, MARKED_ARRAYS) else value
            array = context.make_array(array_of(kind))(context, builder, bits)
            data, shape, strides = builder.ptrtoint(array.data, WORD), *map(self.on_stack, (array.shape, array.strides))
            self.native(add_array, role, code_of(kind, name), data, array_of(kind).ndim, shape, strides)

    def _take_setting(self, name: str, kind: Any, value: ir.Value) -> None:
        builder, setting = self.builder, self.operation.settings[name]

        def flattened(kind: Any, value: ir.Value, words: int) -> list[ir.Value]:
            if isinstance(kind, types.BaseTuple):
                halves = (flattened(half, builder.extract_value(value, at), words // 2) for at, half in enumerate(kind))
                return [word for half in halves for word in half]
            number = self.context.cast(builder, value, kind, types.int64)
            least = max(setting.least, 0) if kind == types.uint64 else setting.least  # the cast may have wrapped
            for relation, bound in (("<", least), (">", setting.most)):
                self.raise_if(builder.icmp_signed(relation, number, WORD(bound)), ValueError, setting.bounds(name))
            return [number] * words

        if is_absent(kind):
            words = [WORD(word) for word in setting.flattened(self.operation.setting(name, {}), name)]
        elif setting.names:
            text = self.context.cast(builder, value, kind, types.unicode_type)
            places = {each: place for place, each in enumerate(setting.names)}
            words = [self._look_up(text, places, f"{name} must be {setting.form}")]
        else:
            words = flattened(kind, value, setting.words)
        for index, word in enumerate(words, setting.first):
            builder.store(word, self.field("settings", index))

    def _take_subscripts(self, kind: Any, value: ir.Value) -> None:
        def number_at(place: tuple[int, ...]) -> ir.Value:
            item_kind, item = kind, value
            for index in place:
                item_kind, item = item_kind[index], self.builder.extract_value(item, index)
            return self.context.cast(self.builder, item, item_kind, types.int64)

        for index, word in enumerate(subscript_words(self.operation, kind, number_at)):
            self.builder.store(WORD(word) if isinstance(word, int) else word, self.field("subscripts", index))

    def _take_number(self, parameter: Parameter, kind: Any, value: ir.Value) -> None:
        builder, held, (name, role, takes) = self.builder, types.unliteral(kind), parameter
        if is_single_number(parameter):
            held = widened(kind)
        value, code = self.context.cast(builder, value, kind, held), code_of(held, name)
        if kind == types.uint64:  # as the entry from Python takes an int
            codes = builder.select(builder.icmp_signed("<", value, WORD(0)), WORD(U64.code), WORD(code))
            self.native(add_number, role, takes, codes, value)
        elif code in (PYTHON_INT, PYTHON_FLOAT):
            self.native(add_number, role, takes, code, builder.bitcast(value, WORD))
        elif isinstance(held, types.Complex):
            self.native(add_complex, role, takes, code, self.on_stack(value))
        else:
            stored = self.context.get_value_as_data(builder, held, value)
            self.native(add_array, role, code, self.on_stack(stored), 0, 0, 0)

    def _take_activation(self, kind: Any, value: ir.Value) -> None:
        if isinstance(kind, ActivationType):
            for index, (name, held) in enumerate(kind.fields):
                self.take(parameter_of_field(self.operation, name), held, self.builder.extract_value(value, index))
        elif isinstance(kind, types.Dispatcher | types.UnicodeType):
            is_function = isinstance(kind, types.Dispatcher)
            option = self._function_option(kind.dispatcher) if is_function else self._name_option(value)
            self.builder.store(
                self.builder.or_(self.builder.load(self.field("options")), option), self.field("options")
            )

    def _function_option(self, dispatcher: Any) -> ir.Value:
        builder = self.builder
        try:
            pickled = numba_internals.pickled_function(dispatcher)
        except Exception:  # it holds a pointer of this process, so Numba must not cache its user either
            option = catalogue.number_of(dispatcher) << ACTIVATION_SHIFT
            return builder.ptrtoint(self.context.add_dynamic_addr(builder, option, info="activation"), WORD)
        digest = int.from_bytes(hashlib.sha256(pickled).digest()[:7])
        text = cgutils.global_constant(
            builder.module, builder.module.get_unique_name("activation"), cgutils.make_bytearray(pickled)
        )
        option = self.through(self.entry("activation"), builder.ptrtoint(text, WORD), WORD(len(pickled)), WORD(digest))
        self.check(builder.select(builder.icmp_signed("==", option, WORD(0)), WORD(RAISED), WORD(DONE)))
        return option

    def _name_option(self, name: ir.Value) -> ir.Value:
        options = {known: catalogue.number_of(known) << ACTIVATION_SHIFT for known in catalogue.NAMED}
        return self._look_up(name, options, f"activation must be one of the names {', '.join(catalogue.NAMED)}")

    def _look_up(self, name: ir.Value, numbers: dict[str, int], message: str) -> ir.Value:
        """The number for a string. One that is not listed raises ValueError."""
        builder, text = self.builder, self.context.make_helper(self.builder, types.unicode_type, name)
        option = cgutils.alloca_once_value(builder, WORD(-1))
        for known, number in numbers.items():
            is_ascii = builder.icmp_signed("!=", text.is_ascii, text.is_ascii.type(0))
            with builder.if_then(builder.and_(is_ascii, builder.icmp_signed("==", text.length, WORD(len(known))))):
                letters = ir.IntType(8 * len(known))
                given = builder.load(builder.bitcast(text.data, letters.as_pointer()), align=1)
                with builder.if_then(
                    builder.icmp_signed("==", given, letters(int.from_bytes(known.encode(), "little")))
                ):
                    builder.store(WORD(number), option)
        self.raise_if(builder.icmp_signed("==", builder.load(option), WORD(-1)), ValueError, message)
        return builder.load(option)
