"""A user's scalar `@njit` function as an activation."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
from numba.core.errors import NumbaError

from .. import dtypes
from ..dtypes import F64, Element
from ..jit.compiling import numba_on_large_stack
from ..jit.numba_internals import Lowered, lower_user_function
from ..simd import memory
from ..simd.convert import convert
from ..simd.value import MASK, Value
from ..tiles.tile import Tile


@dataclass(frozen=True, repr=False)
class UserFunction:
    dispatcher: Any

    def __repr__(self) -> str:
        return f"{self.dispatcher.__name__} at {id(self.dispatcher):#x}"

    def lowered(self, element: Element) -> Lowered:
        """The function compiled for one number of this type. The errors say why it cannot be an activation."""
        name = f"activation {self.dispatcher.__name__}"
        argument = numba.from_dtype(element.dtype)
        try:
            lowered = numba_on_large_stack(partial(lower_user_function, self.dispatcher, argument))
        except (NumbaError, TypeError, LookupError) as error:
            reason = next((line for line in str(error).splitlines()[1:] if line.strip()), str(error))
            raise TypeError(f"{name} must compile for one {element} argument, but does not: {reason}") from None
        if not all(str(kind) in dtypes.REAL_BY_NAME for kind in (lowered.result, *lowered.arguments)):
            raise TypeError(f"{name} must take one real number and return one, but it returns {lowered.result}")
        return lowered

    def cycles(self, element: Element) -> int:
        """A rough cost for one vector. One that calls Python counts as long work, so that the caller frees the GIL."""
        return 100_000 if self.lowered(element).takes_gil else 100

    def apply(self, tile: Tile, live: Value | None, failing_input: Value) -> tuple[Tile, Value]:
        """Run the function on the live elements, in loops that LLVM may vectorise.

        Also returns whether it raised. If so, an input that it raised on is at `failing_input`, as a float64.
        """
        code, element = tile.code, tile.element
        lowered = self.lowered(element)
        code.linked.extend(module for module in lowered.modules if not any(module is other for other in code.linked))
        width = tile.vectors * tile.lanes
        staged = code.stack(tile.height * width * element.size)
        for index, value in enumerate(tile.values):
            memory.store(staged + index * tile.lanes * element.size, value)

        def one_element(index: Value, state: list[Value]) -> list[Value]:
            place = staged + index * element.size
            x = memory.load(place, element)
            argument = convert(x, dtypes.BY_NAME[str(lowered.arguments[0])])
            failed, result = lowered.call(code.builder, [argument.ir])
            kind = MASK if str(lowered.result) == "bool" else dtypes.BY_NAME[str(lowered.result)]
            memory.store(place, convert(Value(code, result, kind), element))
            with code.when(Value(code, failed, MASK), likely=False):
                memory.store(failing_input, convert(x, F64))
            return [state[0] | Value(code, failed, MASK)]

        def one_row(start: Value, state: list[Value]) -> list[Value]:
            return code.fold(
                start, start + (width if live is None else live + (width - tile.lanes)), 1, state, one_element
            )

        (raised,) = code.fold(0, tile.height * width, width, [code.constant(MASK, 0)], one_row)
        places = (staged + index * tile.lanes * element.size for index in range(len(tile.values)))
        return tile.holding([memory.load(place, element, tile.lanes) for place in places]), raised
