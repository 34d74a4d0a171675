"""What each status of control code means to the user."""

from ..jit.records import read_words
from . import call as status
from .call import LEFT, OUT, OUT_ZERO, RIGHT, Call
from .signature import Signature

# The exception, its cause, and any detail that gives the shapes involved.
MESSAGES: dict[int, tuple[type[Exception], str, str]] = {
    status.SCALAR_OPERAND: (ValueError, "{name} is a scalar, but a product needs at least one dimension", ""),
    status.DEPTH_MISMATCH: (ValueError, "a's columns must be as many as b's rows", "a has shape {a} and b {b}"),
    status.STACK_MISMATCH: (ValueError, "the stacks of a and b do not broadcast", "a has shape {a} and b {b}"),
    status.NO_BROADCAST: (
        ValueError,
        "{name} does not broadcast to the result's shape",
        "it has shape {shape} and the result {result}",
    ),
    status.BAD_AXIS: (ValueError, "axis is out of range", "it is {axis} and the result has shape {result}"),
    status.AXIS_NEEDS_VECTOR: (ValueError, "with axis, {name} must be a scalar or 1-D", "it has shape {shape}"),
    status.WRONG_OUT_SHAPE: (ValueError, "out must have the result's shape", "it has {out} and the result {result}"),
    status.OUT_REPEATS: (ValueError, "out has a stride of zero, so results would overwrite each other", ""),
    status.ZERO_POINT_RANGE: (ValueError, "{name} must lie within the range of {owner}'s type", ""),
    status.ZERO_POINT_SHAPE: (
        ValueError,
        "{name} must be a scalar, or have one value for each row of a (a_zero_point) or column of b (b_zero_point)",
        "it has shape {shape}, a {a} and b {b}",
    ),
    status.BETA_NEEDS_OUT: (ValueError, "beta is not 0, so it needs an out to scale", ""),
    status.OVERFLOW: (
        OverflowError,
        "a sum does not fit the default result type; pass a wider dtype, or name this one to let sums wrap",
        "",
    ),
    status.ACTIVATION_RAISED: (RuntimeError, "the activation raised an exception", ""),
    status.NO_MEMORY: (MemoryError, "no memory for a copy of {name}, which overlaps out", ""),
}


def exception(code: int, call: Call) -> Exception:
    """The exception for a status, with the shapes involved."""
    signature, slot = Signature.decode(call.types, call.options), code >> 8
    kind, cause, detail = MESSAGES[code & 255]
    owner = "the result" if slot == OUT_ZERO else signature.name(slot)[0]
    message = f"{signature.operation}: {cause.format(name=signature.name(slot), owner=owner)}"
    if not detail:
        return kind(message)

    def shape(slot: int) -> tuple[int, ...]:
        operand = call.operands[slot]
        return read_words(operand.shape, operand.ndim) if signature.has(slot) else ()  # type: ignore[arg-type]

    result = tuple(call.result_shape[: call.result_ndim]) if "{result}" in detail else ()
    shapes = {"shape": shape(slot), "a": shape(LEFT), "b": shape(RIGHT), "out": shape(OUT), "result": result}
    return kind(f"{message}; {detail.format(axis=call.axis, **shapes)}")
