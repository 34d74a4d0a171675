"""Lists a call's epilogue steps and its sink. For integers, it also finds where an overflow has to be watched for."""

from ...activation.user_function import UserFunction
from ...dtypes import I64, U32, Element, complex_of, integer
from ...runtime.call import OUT
from ..epilogue.bounds import Bounds
from ..epilogue.pipeline import Epilogue
from ..epilogue.sinks import CheckedStore, RequantizingStore, Store
from ..epilogue.steps import (
    INTEGER_ACTIVATIONS,
    Activation,
    Add,
    AddScaledOut,
    Convert,
    Guarded,
    Multiply,
    Require,
    Step,
    UserActivation,
    Wrap,
)
from ..slots import ALPHA, BETA, BIAS, GATE, RESIDUAL
from .type_config import TypeConfig

_LINEAR_STEPS = {ALPHA: Multiply(ALPHA), BETA: AddScaledOut(), BIAS: Add(BIAS), RESIDUAL: Add(RESIDUAL)}


def _linear_steps(config: TypeConfig) -> list[Step]:
    return [step for slot, step in _LINEAR_STEPS.items() if config.signature.has(slot)]


def float_epilogue(config: TypeConfig, total: Element) -> Epilogue:
    assert config.real
    steps = [Convert(total), *_linear_steps(config)]
    if config.has_exact_bias:
        steps.insert(0, steps.pop(steps.index(Add(BIAS))))
    if activation := config.activation:
        steps.append(UserActivation(activation) if isinstance(activation, UserFunction) else Activation(activation))
    if config.has_gate:
        steps.append(Multiply(GATE))
    working = complex_of(config.real) if config.result.is_complex else config.real
    return Epilogue(total, working, tuple(steps), Store() if config.result.kind in "fc" else RequantizingStore())


def integer_epilogue(config: TypeConfig, total: Element, sums: Bounds, scanned: dict[int, Bounds]) -> Epilogue:
    """`scanned` has the bounds of operands whose values were looked at. The others may be anything in their types."""
    signature, result = config.signature, config.result

    def operand(slot: int) -> Bounds:
        return scanned.get(slot) or Bounds.of(result if slot == OUT else signature.element(slot))

    source, steps = total, _linear_steps(config)
    if config.activation:
        assert isinstance(config.activation, str)
        if config.wrapping_type:
            source = config.wrapping_type
            steps += [Wrap(source)] if steps else []
        steps.append(INTEGER_ACTIVATIONS[config.activation](config.activation))
    if not (config.never_wraps or signature.dtype or signature.has(OUT)):
        # The sums may wrap, as NumPy's do. An operand that cannot even be held would vanish unnoticed.
        limits = (limit for step in steps for limit in step.limits(result).items())
        steps = [Require(slot, allowed) for slot, allowed in limits if not operand(slot).within(allowed)] + steps
    steps.insert(0, Convert(source))
    working = I64 if source == U32 else integer(min(8, max(source.size, result.size)))

    bounds = [sums]
    for step in steps:
        bounds.append(step.bounds(bounds[-1], [operand(slot) for slot in step.slots]))
    # From the sink backwards: where only the low bits are needed, wrapping does no harm.
    is_needed = is_checked = config.never_wraps and not bounds[-1].fits(result)
    for index, step in reversed(list(enumerate(steps))):
        if is_needed and not bounds[index + 1].fits(working):
            steps[index] = Guarded(step)
        is_needed = step.needs_value(is_needed)
    return Epilogue(total, working, tuple(steps), CheckedStore() if is_checked else Store())
