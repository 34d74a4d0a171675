"""The steps of an epilogue. Each takes a tile of values, while it is in registers, and gives the next."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from ...activation.functions import BUILTINS, clamp, prelu
from ...activation.user_function import UserFunction
from ...dtypes import Element
from ...runtime.call import OUT, failure
from ...tiles.tile import Tile
from ..failures import ACTIVATION_RAISED, OPERAND_RANGE
from ..slots import BETA, PARAMETER, UPPER
from .bounds import ANY, I256, ZERO, Bounds
from .evaluation import Evaluation, outside


@dataclass(frozen=True)
class Step(ABC):
    """A step for floats needs only `apply`, and `slots` if it has operands. One for integers declares its `bounds`."""

    @property
    def slots(self) -> tuple[int, ...]:
        """Its operands."""
        return ()

    @abstractmethod
    def apply(self, run: Evaluation, x: Tile) -> Tile: ...

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        """Of its output, from those of its input and of the operands in `slots`."""
        return ANY

    def needs_value(self, is_output_needed: bool) -> bool:
        """Whether it needs its input's true value, and not just the low bits, given the same of its output."""
        return is_output_needed

    def limits(self, result: Element) -> dict[int, Bounds]:
        """The values of each operand that have a meaning in this type. An unsigned type can still subtract."""
        return dict.fromkeys(self.slots, Bounds(-(1 << result.bits - 1), result.limits[1]))

    def cycles(self, working: Element) -> int:
        """For one vector, if that is enough to count."""
        return 0

    @property
    def has_user_code(self) -> bool:
        return False


@dataclass(frozen=True)
class Convert(Step):
    """Reads the sums as `source`, which may differ from their own type in sign, and gives them in the working type."""

    source: Element

    def apply(self, run: Evaluation, x: Tile) -> Tile:
        return run.convert(x.converted(self.source), run.working)

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        return x if x.fits(self.source) else Bounds.of(self.source)


@dataclass(frozen=True)
class _WithOperand(Step):
    slot: int

    @property
    def slots(self) -> tuple[int, ...]:
        return (self.slot,)


class Multiply(_WithOperand):
    def apply(self, run: Evaluation, x: Tile) -> Tile:
        return run.multiply(x, run.factor(self.slot, x.element))

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        return x * operands[0]


class Add(_WithOperand):
    def apply(self, run: Evaluation, x: Tile) -> Tile:
        return run.add(x, run.load(self.slot, x.element))

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        return x + operands[0]


class AddScaledOut(Step):
    """Adds `beta * out`."""

    @property
    def slots(self) -> tuple[int, ...]:
        return BETA, OUT

    def apply(self, run: Evaluation, x: Tile) -> Tile:
        return run.add(x, run.multiply(run.load(OUT, x.element), run.factor(BETA, x.element)))

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        return x + operands[0] * operands[1]


@dataclass(frozen=True)
class Wrap(Step):
    """Wraps as NumPy's arithmetic in this type does. In an unsigned type, a value below zero is left as it is."""

    element: Element

    def apply(self, run: Evaluation, x: Tile) -> Tile:
        wrapped = x.converted(self.element).converted(x.element)
        return wrapped if self.element.is_signed else x.map(lambda old, new: (old < 0).select(old, new), wrapped)

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        whole = Bounds.of(self.element)
        return whole if self.element.is_signed else Bounds(min(x.low, 0), whole.high)

    def needs_value(self, is_output_needed: bool) -> bool:
        return not self.element.is_signed


@dataclass(frozen=True)
class Require(_WithOperand):
    """Fails the call unless an operand lies within `allowed`."""

    allowed: Bounds

    def apply(self, run: Evaluation, x: Tile) -> Tile:
        run.require(run.stored(self.slot), self.allowed, failure(OPERAND_RANGE, self.slot))
        return x

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        return x


@dataclass(frozen=True)
class Guarded(Step):
    """Runs a step whose true output is needed but may not fit the working type, and notes where it does not."""

    step: Step

    @property
    def slots(self) -> tuple[int, ...]:
        return self.step.slots

    def apply(self, run: Evaluation, x: Tile) -> Tile:
        return self.step.apply(replace(run, is_guarded=run.working != I256), x)

    def cycles(self, working: Element) -> int:
        return self.step.cycles(working)


@dataclass(frozen=True)
class Activation(Step):
    """One of `BUILTINS`."""

    name: str

    @property
    def slots(self) -> tuple[int, ...]:
        return (PARAMETER, UPPER)[: BUILTINS[self.name].parameters]

    def apply(self, run: Evaluation, x: Tile) -> Tile:
        return x.map(BUILTINS[self.name].apply, *(run.load(slot, x.element) for slot in self.slots))

    def needs_value(self, is_output_needed: bool) -> bool:
        return True

    def cycles(self, working: Element) -> int:
        return BUILTINS[self.name].cycles


class IntegerReLU(Activation):
    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        return x.at_least(ZERO)


class IntegerPReLU(Activation):
    def apply(self, run: Evaluation, x: Tile) -> Tile:
        slopes = run.load(PARAMETER, x.element)
        if run.is_guarded:
            run.multiply(x.map(lambda value: value.at_most(0)), slopes)
        return x.map(prelu, slopes)

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        return x.at_least(ZERO) + Bounds(min(x.low, 0), 0) * operands[0]


class IntegerClamp(Activation):
    def apply(self, run: Evaluation, x: Tile) -> Tile:
        """A bound beyond the working type is no bound at all on its own side, and an overflow on the other."""
        bounds = []
        for slot, allowed in self.limits(x.element).items():
            stored = run.stored(slot)
            run.overflows.extend(outside(stored, allowed))
            bounds.append(_saturated(stored, x.element))
        return x.map(clamp, *bounds)

    def bounds(self, x: Bounds, operands: list[Bounds]) -> Bounds:
        return x.at_least(operands[0]).at_most(operands[1])

    def limits(self, result: Element) -> dict[int, Bounds]:
        low, high = result.limits
        return {PARAMETER: Bounds(ANY.low, high), UPPER: Bounds(low, ANY.high)}


def _saturated(tile: Tile, element: Element) -> Tile:
    lows, highs = zip(tile.element.limits, element.limits, strict=True)
    return tile.map(lambda x: clamp(x, x.like(max(lows)), x.like(min(highs)))).converted(element)


INTEGER_ACTIVATIONS = {"relu": IntegerReLU, "PReLU": IntegerPReLU, "Clamp": IntegerClamp}


@dataclass(frozen=True)
class UserActivation(Step):
    function: UserFunction

    def apply(self, run: Evaluation, x: Tile) -> Tile:
        position, failing_input = run.position, run.position.block.call.place_of("failing_input")
        x, raised = self.function.apply(x, position.live, position.last_row, failing_input)
        position.fail(raised, ACTIVATION_RAISED)
        return x

    def cycles(self, working: Element) -> int:
        return self.function.cycles(working)

    @property
    def has_user_code(self) -> bool:
        return True
