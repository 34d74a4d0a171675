"""Kernels as values: a frozen dataclass describes one in full, and its `repr` is its key in the disk cache."""

from dataclasses import is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from ...hwinfo import CpuFeatures
from ..dtypes import I64
from ..jit import linker
from ..jit.native import declare
from ..jit.records import FIELDS, WORD, size_of
from ..jit.source_stamp import is_stamped
from . import memory
from .code import Code
from .value import Value


class Routine:
    """A C function of `arguments` 64-bit words, for a CPU with `features`.

    Subclasses are frozen dataclasses that write `emit(code, *words)`.
    """

    arguments = 1

    if TYPE_CHECKING:  # a field in most subclasses, which a real property here would not let them set

        @property
        def features(self) -> CpuFeatures: ...

    @property
    def has_user_code(self) -> bool:
        """Whether it includes a user's function, such as an activation."""
        return False

    def emit(self, code: Code, *words: Value) -> Value | None:
        raise NotImplementedError

    def _build(self, name: str) -> linker.Modules:
        function = declare(ir.Module(), name, self.arguments)
        function.attributes.add("nounwind")
        code = Code(ir.IRBuilder(function.append_basic_block()), self.features)
        result = self.emit(code, *(Value(code, argument, I64) for argument in function.args))
        code.builder.ret(WORD(0) if result is None else result.ir)
        return [function.module, *code.linked]

    def address(self) -> int:
        """Compile on first use."""
        return _address(self)

    def assembly(self) -> str:
        return linker.assembly(self._build, self.features, has_user_code=self.has_user_code)


@cache
def _address(routine: Routine) -> int:
    return linker.link(
        repr(routine),
        routine._build,
        routine.features,
        has_user_code=routine.has_user_code,
        is_stamped=all(is_stamped(type(part)) for part in (routine, *vars(routine).values()) if is_dataclass(part)),
    )


class Fields:
    """A `@record` struct as emitted code sees it. Each field that is used is loaded once, as the function starts."""

    def __init__(self, holds: Any, address: Value) -> None:
        self._holds, self._address = holds, address
        self._known: dict[int, Any] = {}

    @classmethod
    def at(cls, holds: Any, word: Value) -> Any:
        with word.code.builder.goto_entry_block():
            return cls(holds, word.code.address(word))

    def _read(self, holds: Any, offset: int, in_place: bool) -> Any:
        if offset not in self._known:
            with self._address.code.builder.goto_entry_block():
                place = self._address + offset
                word = place if in_place else memory.load(place, I64)
            self._known[offset] = Fields(holds, place) if in_place else word if holds is int else Fields.at(holds, word)
        return self._known[offset]

    def place_of(self, name: str) -> Value:
        return self._address + FIELDS[self._holds][name].offset

    def __getattr__(self, name: str) -> Any:
        field = FIELDS[self._holds][name]
        return self._read(field.holds, field.offset, field.in_place)

    def __getitem__(self, index: int) -> Any:
        (item,) = self._holds.__args__
        return self._read(item, index * size_of(item), item is not int)
