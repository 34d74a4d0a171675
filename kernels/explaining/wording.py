"""Phrases that reports share."""

from typing import Any

import numpy as np

from ..runtime.accepted import CarriesFilters, CarriesPacked
from ..runtime.arguments import as_input
from ..runtime.call import ARRAY
from ..runtime.conjugate import Conjugate
from ..runtime.operation import OPERATIONS, Arguments


def duration(seconds: float) -> str:
    unit, name = next((pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if seconds >= pair[0]), (1e-9, "ns"))
    return f"{float(f'{seconds / unit:.3g}'):g} {name}"


def memory(count: int) -> str:
    return f"{count / (1 << 20):.3g} MiB" if count >= 1000 << 10 else f"{count / (1 << 10):.3g} KiB"


def _operand(value: Any) -> str:
    if isinstance(value, int | float | complex):
        return repr(value)
    is_packed = isinstance(value, CarriesPacked | CarriesFilters)
    array = value if is_packed else as_input(value, "an operand")
    kind = f"{value.bits}-bit" if getattr(value, "bits", None) else np.dtype(array.dtype).name
    state = "packed " if is_packed else "conjugated " if isinstance(array, Conjugate) else ""
    return f"{state}{kind}[{'x'.join(map(str, array.shape))}]"


def call_title(op: str, arguments: Arguments) -> str:
    """Such as `gemm(float32[2x3], float32[3x4], bias, relu)`."""
    operation = OPERATIONS[op]
    parts = [_operand(arguments[name]) for name in operation.factors(arguments)]
    if operation.subscripts and (subscripts := arguments.get(operation.subscripts.name)) is not None:
        parts.insert(0 if operation.variadic else len(parts), repr(subscripts))
    terms = (name for name, slot in operation.operands.items() if slot.takes & ARRAY and slot.neutral is None)
    parts += [name for name in terms if name not in operation.factors(arguments) and arguments.get(name) is not None]
    if (activation := arguments.get("activation")) is not None:
        parts.append(
            activation if isinstance(activation, str) else getattr(activation, "__name__", type(activation).__name__)
        )
    for name in operation.settings:
        if name in operation.required or operation.setting(name, arguments) != operation.setting(name, {}):
            parts.append(f"{name}={arguments[name]}")
    return f"{op}({', '.join(parts)})"
