"""One description of each operation. The entry from Python, its fallback, `@njit` and the tools all work from it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ... import hwinfo
from .. import dtypes, registry
from ..dtypes import ABSENT, CODE_BITS, Element
from ..registry import Variant
from .call import (
    ACTIVATION,
    ACTIVATION_SHIFT,
    ARRAY,
    AXIS,
    DTYPE,
    DTYPE_SHIFT,
    FIRST_SETTING,
    FLAG,
    NEUTRAL_ONE,
    NEUTRAL_REAL_ZERO,
    NEUTRAL_ZERO,
    NONE,
    OUT,
    SLOTS,
    SUBSCRIPTS,
    THREADS,
    VARIANT,
    VARIANT_SHIFT,
    Call,
)
from .reference import Reference
from .settings import Setting
from .subscripts import Subscripts

Arguments = dict[str, Any]
_OPTIONS = {"threads": THREADS, "axis": AXIS, "dtype": DTYPE, "variant": VARIANT, "activation": ACTIVATION}


class Slot(NamedTuple):
    """An operand: its number, and which of ARRAY, NUMBER, PACKED and FILTERS it `takes`.

    A Python number equal to `neutral` is left out of the call; a float is left out only where `neutral` is 0.0.
    If it `may_be_out`, the very same view as `out` is not copied, as each element is read before it is written.
    If it `follows_axis`, a 1-D array runs along the call's `axis`.
    """

    number: int
    takes: int = ARRAY
    neutral: float | None = None
    may_be_out: bool = False
    follows_axis: bool = False


class Parameter(NamedTuple):
    """`role` is a slot or an option, and `takes` has the flags of `call.py`."""

    name: str
    role: int
    takes: int


class Failure(NamedTuple):
    """What a status means to the user.

    Both texts may use `{name}`, the operand at fault. `detail` may use its `{shape}`, `{axis}`, the `{result}`'s shape,
    and by name each operand's shape and each setting. `reproduce(call)` may raise a better exception.
    """

    kind: type[Exception]
    cause: str
    detail: str = ""
    reproduce: Callable[[Call], None] | None = None


class Activations(NamedTuple):
    """`accept(value)` checks an `activation=`. Its parameters go in the two `slots`."""

    accept: Callable[[Any], None]
    slots: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Operation:
    """All that the rest of the package knows of an operation. `runtime.builtin.public` makes it a public function.

    operands     Its operands by name. `out` and the options (`threads`, `axis`, `dtype`, `variant`, `activation`) are
                 known by their names in the declaration.
    result_type  `(signature, layout)` gives the result's type, or raises for types that are refused. `layout` is that
                 of a packed operand, or None.
    shape        Native. Checks a call, and fills in its result's type and shape. With `like`, `find_like_result` does.
    run          Native. Computes a call that has passed `shape` and has an `out`; a dry run ends in `report_plan`.
    describe     Copies a plan from the address that `report_plan` was given.
    explain      `(plan, title, arguments)` gives the `Explanation`.
    reference    `(arguments, result)` gives the `Reference` for `compare`. The arguments are arrays of its own.
    like         The slot whose shape and order in memory a new result has. Without it the result is row-major, has
                 `result_rank(ranks by slot)` axes, and is a scalar if that is 0.
    indices      The slot of a second result, of int64 and of the first one's shape. Both are then new, and are
                 returned as a tuple, so the operation takes no `out`.
    everyday     `(make)` gives the arguments of the calls that `warmup` compiles; `make(*shape)` is a float array.
    family       Its `Variant.operation` in the registry, if that is not its name.
    serves       `(variant, element)` says whether a variant suits that type, or any type if it is None.
    settings     Its other options by name, each a `Setting`: whole numbers, pairs of them, flags and names.
    takes_complex  Whether it does. If not, a complex operand or `dtype` is refused before `result_type` sees it.
    subscripts   A parameter that names its axes. It gives the result's rank, in place of `result_rank`.
    variadic     The operands that a starred parameter of the declaration stands for, in order.
    failures     Its own statuses, numbered from FIRST_OWN_STATUS.
    """

    operands: Mapping[str, Slot]
    result_type: Callable[[Signature, Any], Element]
    shape: Callable[[Call], int]
    run: Callable[[Call], int]
    describe: Callable[[int], Any]
    explain: Callable[[Any, str, Arguments], Any]
    reference: Callable[[Arguments, np.ndarray], Reference]
    like: int | None = None
    result_rank: Callable[[Mapping[int, int]], int] | None = None
    indices: int | None = None
    everyday: Callable[[Callable[..., np.ndarray]], Iterable[Arguments]] = lambda make: ()
    family: str | None = None
    serves: Callable[[Variant, Element | None], bool] = lambda variant, element: True
    settings: Mapping[str, Setting] = field(default_factory=dict)
    takes_complex: bool = False
    subscripts: Subscripts | None = None
    variadic: tuple[str, ...] = ()
    failures: Mapping[int, Failure] = field(default_factory=dict)
    activations: Activations | None = None
    name: str = ""
    declared: inspect.Signature = field(default_factory=inspect.Signature)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """In the order of the declaration."""
        return tuple(map(self._parameter, self.declared.parameters.values()))

    def _parameter(self, declared: inspect.Parameter) -> Parameter:
        name, default = declared.name, declared.default
        if name in _OPTIONS:
            return Parameter(name, _OPTIONS[name], NONE * (default is None))
        if name in self.settings:
            return Parameter(name, FIRST_SETTING + self.settings[name].first, FLAG * self.settings[name].is_flag)
        if self.subscripts and name == self.subscripts.name:
            return Parameter(name, SUBSCRIPTS, 0)
        if name in self.variadic:
            return Parameter(name, self.operands[name].number, self.operands[name].takes)
        slot = Slot(OUT) if name == "out" else self.operands[name]
        takes = slot.takes | NONE * (default is None or (default is not declared.empty and bool(slot.takes & ARRAY)))
        takes |= {0: NEUTRAL_ZERO, 1: NEUTRAL_ONE, None: 0}[slot.neutral]  # type: ignore[index]
        return Parameter(name, slot.number, takes | NEUTRAL_REAL_ZERO * isinstance(slot.neutral, float))

    @cached_property
    def positional(self) -> int:
        """How many parameters may be passed by position."""
        return sum(each.kind != each.KEYWORD_ONLY for each in self.declared.parameters.values())

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(name for name, each in self.declared.parameters.items() if each.default is each.empty)

    def factors(self, arguments: Arguments) -> list[str]:
        """The names of a call's operands that are not options."""
        return [
            name for name in self.operands if name in self.required or (name in self.variadic and name in arguments)
        ]

    def prepared(self, positional: tuple[Any, ...], keywords: Arguments) -> tuple[Any, ...]:
        """The positional arguments of a call from Python, ready for `bind`."""
        return self.subscripts.prepare(positional, keywords) if self.subscripts else positional

    def bind(self, positional: Iterable[Any], keywords: Mapping[str, Any]) -> Arguments:
        """The given arguments by name. Raises TypeError, as a Python function would."""
        positional = tuple(positional)
        if len(positional) > self.positional:
            raise TypeError(f"takes {self.positional} positional arguments; pass the rest by name, as in out=")
        given = dict(zip(self.declared.parameters, positional, strict=False), **keywords)
        if unknown := keywords.keys() - self.declared.parameters.keys():
            options = ", ".join(list(self.declared.parameters)[self.positional :])
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}; its options are {options}")
        is_plain = self.required <= given.keys() <= self.declared.parameters.keys()
        if not is_plain or len(given) != len(positional) + len(keywords):
            self.declared.bind(*positional, **keywords)  # slow, so only for its message
        return given

    def setting(self, name: str, arguments: Arguments) -> Any:
        """A setting as it was given, or else its default, with every pair written out."""
        return self.settings[name].expanded(arguments.get(name, self.declared.parameters[name].default), name)

    def slot_name(self, number: int) -> str:
        """What the user calls the operand in a slot."""
        return next((name for name, slot in self.operands.items() if slot.number == number), "out")

    def variant_number(self, variant: Any) -> int:
        return registry.number_of(variant, self.family or self.name, hwinfo.target_features())


OPERATIONS: dict[str, Operation] = {}


def operation_named(name: Any) -> Operation:
    if not isinstance(name, str) or name not in OPERATIONS:
        raise ValueError(f"op is {name!r}; use one of {', '.join(map(repr, sorted(OPERATIONS)))}")
    return OPERATIONS[name]


@dataclass(frozen=True)
class Signature:
    """The part of a call that decides its types, as Python sees it.

    `codes` has an element code for each slot. `variant` and `activation` are numbers; 0 is none. `names` has the
    value of each setting that takes names, where `result_type` is asked; `Call.options` does not hold them.
    """

    operation: str
    codes: tuple[int, ...]
    dtype: Element | None = None
    variant: int = 0
    activation: int = 0
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if OPERATIONS[self.operation].takes_complex:
            return
        operands = [(self.name(slot), self.element(slot)) for slot in (*range(1, SLOTS), OUT) if self.has(slot)]
        for name, element in [*operands, ("dtype", self.dtype)]:
            if element and element.is_complex:
                raise TypeError(f"{name} is {element.name}, but {self.operation} takes only real numbers")

    @classmethod
    def decode(cls, low_types: int, high_types: int, options: int) -> Signature:
        """From the two words of `Call.types`, and `Call.options`."""
        dtype = options % (1 << VARIANT_SHIFT) >> DTYPE_SHIFT
        return cls(
            list(OPERATIONS)[options % (1 << DTYPE_SHIFT)],
            tuple(word >> CODE_BITS * at & (1 << CODE_BITS) - 1 for word in (low_types, high_types) for at in range(8)),
            dtypes.from_code(dtype) if dtype else None,
            options % (1 << ACTIVATION_SHIFT) >> VARIANT_SHIFT,
            options >> ACTIVATION_SHIFT,
        )

    @classmethod
    def of(cls, call: Call) -> Signature:
        return cls.decode(call.types[0], call.types[1], call.options)

    @classmethod
    def holding(cls, operation: str, codes: Mapping[int, int], **options: Any) -> Signature:
        """From the codes of the slots in use."""
        return cls(operation, tuple(codes.get(slot, ABSENT) for slot in range(SLOTS)), **options)

    def has(self, slot: int) -> bool:
        return self.codes[slot] != ABSENT

    def element(self, slot: int) -> Element:
        return dtypes.from_code(self.codes[slot])

    def name(self, slot: int) -> str:
        """What the user calls the argument in a slot."""
        return OPERATIONS[self.operation].slot_name(slot)
