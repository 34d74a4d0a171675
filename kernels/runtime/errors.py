"""Turns a status of control code into the exception that the user sees."""

from ..jit.callbacks import callback
from ..jit.primitives import view
from ..jit.records import read_words
from . import call as status
from .call import OUT, Call
from .operation import OPERATIONS, Failure, Signature

_SHARED = {
    status.NO_BROADCAST: Failure(
        ValueError, "{name} does not broadcast to the result's shape", "it has shape {shape} and the result {result}"
    ),
    status.BAD_AXIS: Failure(ValueError, "axis is out of range", "it is {axis} and the result has shape {result}"),
    status.AXIS_NEEDS_VECTOR: Failure(ValueError, "with axis, {name} must be a scalar or 1-D", "it has shape {shape}"),
    status.WRONG_OUT_SHAPE: Failure(
        ValueError, "out must have the result's shape", "it has {out} and the result {result}"
    ),
    status.OUT_REPEATS: Failure(ValueError, "out has a stride of zero, so results would overwrite each other"),
    status.NO_MEMORY: Failure(MemoryError, "no memory for a copy of {name}, which overlaps out"),
}


def exception(code: int, call: Call) -> Exception:
    """The exception for a status, with the shapes involved."""
    signature, slot = Signature.of(call), code >> 8
    operation = OPERATIONS[signature.operation]
    kind, cause, detail, reproduce = _SHARED.get(code & 255) or operation.failures[code & 255]
    if reproduce:
        reproduce(call)

    def shape(slot: int) -> tuple[int, ...]:
        operand = call.operands[slot]
        return read_words(operand.shape, operand.ndim) if signature.has(slot) else ()  # type: ignore[arg-type]

    shapes = {name: shape(each.number) for name, each in operation.operands.items()}
    shapes |= {name: each.read(call.settings) for name, each in operation.settings.items()}
    result = tuple(call.result_shape[: call.result_ndim]) if "{result}" in detail else ()
    fields = {
        "name": signature.name(slot),
        "shape": shape(slot),
        "out": shape(OUT),
        "result": result,
        "axis": call.axis,
    }
    return kind(f"{operation.name}: {'; '.join(filter(None, (cause, detail))).format_map(shapes | fields)}")


@callback
def raise_for(code: int, address: int) -> int:
    raise exception(code, view(Call, address))
