"""A user's scalar `@njit` function as an activation."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numba
from numba.core.errors import NumbaError

from .. import dtypes
from ..dtypes import F64, I64, U32, Element
from ..jit.compiling import numba_on_large_stack
from ..jit.numba_internals import Lowered, lower_user_function
from ..jit.primitives import round_up
from ..simd import memory
from ..simd.convert import convert
from ..simd.value import MASK, Value
from ..tiles.tile import Tile, clamped


@dataclass(frozen=True, repr=False)
class UserFunction:
    dispatcher: Any

    def __repr__(self) -> str:
        return f"{self.dispatcher.__name__} at {id(self.dispatcher):#x}"

    @cache  # noqa: B019  (the catalogue keeps every activation anyway)
    def lowered(self, element: Element) -> Lowered:
        """The function compiled for one number of this type. The errors say why it cannot be an activation.

        The first call comes before the compiler's lock is taken, and so can have a large stack.
        """
        name = f"activation {self.dispatcher.__name__}"
        argument = numba.from_dtype(element.dtype)
        try:
            lowered = numba_on_large_stack(partial(lower_user_function, self.dispatcher, argument))
        except (NumbaError, TypeError, LookupError) as error:
            lines = [line.strip() for line in str(error).splitlines()[1:] if line.strip()] or [str(error)]
            reason = " ".join(lines[: 1 + lines[0].endswith(":")])
            raise TypeError(f"{name} must compile for one {element} argument, but does not: {reason}") from None
        if not all(str(kind) in dtypes.REAL_BY_NAME for kind in (lowered.result, *lowered.arguments)):
            actual = f"takes {', '.join(map(str, lowered.arguments))} and returns {lowered.result}"
            raise TypeError(f"{name} must take one real number and return one, but it {actual}")
        return lowered

    def cycles(self, element: Element) -> int:
        """A rough cost for one vector. One that calls Python counts as long work, so that the caller frees the GIL."""
        return 100_000 if self.lowered(element).takes_gil else 40

    def _link(self, tile: Tile) -> int | None:
        """Returns how many lanes to ask LLVM for, if any."""
        from .vectorising import vectorisable  # few programs need it

        code, lowered = tile.code, self.lowered(tile.element)
        if not lowered.module:
            return None
        modules, widths = vectorisable(lowered.module, lowered.name, tile.element, code.features)
        code.linked.extend(each for each in modules if not any(each is other for other in code.linked))
        count = tile.height * tile.vectors * tile.lanes  # in a small tile, the padding would be much of the work
        return (widths[-1] if count >= 4 * widths[-1] else widths[0]) if widths else None

    def apply(self, tile: Tile, live: Value | None, last_row: Value | None, failing_input: Value) -> tuple[Tile, Value]:
        """Run the function on the elements that exist (see `TileView`), in one loop that LLVM vectorises if it can.

        Also returns whether it raised. If so, an input that it raised on is at `failing_input`, as a float64.
        """
        code, element = tile.code, tile.element
        lowered, asked, size = self.lowered(element), self._link(tile), element.size
        lanes = asked or (code.lanes(element) if lowered.module else 1)
        staged = code.stack((round_up(tile.height * tile.vectors * tile.lanes, lanes) + lanes) * size)
        width = code.index(tile.lanes if live is None else live) + (tile.vectors - 1) * tile.lanes

        def place_of(row: int, vector: int) -> Value:
            return staged + (width * clamped(row, last_row) + vector * tile.lanes) * size

        places = Tile.build(tile.height, tile.vectors, place_of)
        for place, value in zip(places.values, tile.values, strict=True):  # each row covers the last one's dead lanes
            memory.store(place, value)
        count = width * (clamped(tile.height - 1, last_row) + 1)
        memory.store(staged + count * size, tile.values[0].splat(lanes))  # the first element pads the last vector
        count = count + (lanes - 1) & -lanes

        def call(index: Value, failure: list[Value]) -> list[Value]:
            x = memory.load(staged + index * size, element)
            raised, result = lowered.call(code.builder, [convert(x, dtypes.BY_NAME[str(lowered.arguments[0])]).ir])
            kind = MASK if str(lowered.result) == "bool" else dtypes.BY_NAME[str(lowered.result)]
            failed = Value(code, raised, MASK)
            memory.store(staged + index * size, failed.select(x, convert(Value(code, result, kind), element)))
            # LLVM vectorises a running maximum, and drops it for a function that cannot raise.
            return [failure[0].at_least(failed.select(convert(index + 1, U32), 0))]

        with code.vectorised(asked) if asked else nullcontext():
            (past_failure,) = code.fold(0, count, 1, [code.constant(U32, 0)], call)
        has_failed = past_failure.differs(0)
        with code.when(has_failed, likely=False):
            x = memory.load(staged + (convert(past_failure, I64) - 1) * size, element)
            memory.store(failing_input, convert(x, F64))
        return places.map(lambda place: memory.load(place, element, tile.lanes)), has_failed
