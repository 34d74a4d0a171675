"""The sinks of an epilogue. Each takes the last step's tile and puts it into the result."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...dtypes import F32, I32
from ...runtime.call import OUT
from ...simd.convert import convert
from ...simd.value import Value
from ...tiles.tile import Tile
from ..failures import OVERFLOW
from ..slots import OUT_ZERO
from .bounds import Bounds
from .evaluation import Evaluation


@dataclass(frozen=True)
class Sink(ABC):
    @abstractmethod
    def put(self, run: Evaluation, x: Tile) -> None: ...


class Store(Sink):
    """Converts as `astype` does: floats are rounded once, and integers wrap."""

    def put(self, run: Evaluation, x: Tile) -> None:
        run.position.store(run.accesses[OUT], x)


class CheckedStore(Store):
    """Fails the call if an integer does not fit."""

    def put(self, run: Evaluation, x: Tile) -> None:
        run.require(x, Bounds.of(run.accesses[OUT].element), OVERFLOW)
        super().put(run, x)


class RequantizingStore(Store):
    """Rounds float32 to nearest-even, adds the result's zero point, and saturates to a byte."""

    def put(self, run: Evaluation, x: Tile) -> None:
        def to_byte(value: Value, zero: Value) -> Value:
            low, high = (convert(limit - zero, F32) for limit in run.accesses[OUT].element.limits)
            within = (value > low).select(value, low)  # NaN has no level of its own, and takes the lowest
            # The addition does the rounding, and leaves the whole number in the low bits.
            return ((within < high).select(within, high) + 1.5 * 2**23).view(I32) + zero

        zeros = run.load(OUT_ZERO, I32) if OUT_ZERO in run.accesses else x.map(lambda value: value.view(I32).like(0))
        super().put(run, x.map(to_byte, zeros))
