"""A user's scalar `@njit` function as an activation."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numba
from numba.core.errors import NumbaError

from .. import dtypes
from ..dtypes import F64, U8, Element
from ..jit.compiling import numba_on_large_stack
from ..jit.numba_internals import Lowered, lower_user_function
from ..jit.primitives import round_up
from ..simd import memory
from ..simd.convert import convert
from ..simd.value import MASK, Emitter, Value
from ..tiles.tile import Tile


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
            raise TypeError(f"{name} must take one real number and return one, but it returns {lowered.result}")
        return lowered

    def cycles(self, element: Element) -> int:
        """A rough cost for one vector. One that calls Python counts as long work, so that the caller frees the GIL."""
        return 100_000 if self.lowered(element).takes_gil else 40

    def _link(self, code: Emitter, element: Element) -> None:
        from .vector_math import with_vector_math  # few programs need it

        for module in self.lowered(element).modules:
            is_fused = code.features.fma or code.features.neon
            parts = with_vector_math(module, code.features) if is_fused else [module]
            code.linked.extend(part for part in parts if not any(part is other for other in code.linked))

    def apply(self, tile: Tile, live: Value | None, failing_input: Value) -> tuple[Tile, Value]:
        """Run the function on the live elements, in one loop that LLVM vectorises if it can.

        Also returns whether it raised. If so, an input that it raised on is at `failing_input`, as a float64.
        """
        code, element = tile.code, tile.element
        lowered, lanes, size = self.lowered(element), code.lanes(element), element.size
        self._link(code, element)
        room = round_up(tile.height * tile.vectors * tile.lanes, lanes) + lanes
        staged, failures = code.stack(room * size), code.stack(room)
        width = code.index(tile.lanes if live is None else live) + (tile.vectors - 1) * tile.lanes
        places = Tile.build(tile.height, tile.vectors, lambda row, at: staged + (width * row + at * tile.lanes) * size)
        for place, value in zip(places.values, tile.values, strict=True):  # each row covers the last one's dead lanes
            memory.store(place, value)
        count, is_padded = width * tile.height, lowered.modules and not lowered.takes_gil
        if is_padded:  # the first element fills up the last vector
            memory.store(staged + count * size, tile.values[0].splat(lanes))
            count = count + (lanes - 1) & -lanes

        with code.loop(0, count) as index:
            x = memory.load(staged + index * size, element)
            raised, result = lowered.call(code.builder, [convert(x, dtypes.BY_NAME[str(lowered.arguments[0])]).ir])
            kind = MASK if str(lowered.result) == "bool" else dtypes.BY_NAME[str(lowered.result)]
            failed = Value(code, raised, MASK)
            memory.store(staged + index * size, failed.select(x, convert(Value(code, result, kind), element)))
            memory.store(failures + index, convert(failed, U8))  # LLVM would not vectorise their running OR

        def note_failure(first: Value, seen: list[Value]) -> list[Value]:
            failed = memory.load(failures + first, U8, lanes, None if is_padded else count - first).differs(0)
            with code.when(failed.any(), likely=False):
                x = memory.load(staged + (first + failed.as_bits().trailing_zeros()) * size, element)
                memory.store(failing_input, convert(x, F64))
            return [seen[0] | failed.any()]

        (has_failed,) = code.fold(0, count, lanes, [code.constant(MASK, 0)], note_failure)
        return places.map(lambda place: memory.load(place, element, tile.lanes)), has_failed
