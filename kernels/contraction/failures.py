"""The ways in which a contraction can fail: a status for compiled code, and a message for the user."""

from collections.abc import Callable, Iterator
from typing import NoReturn

from ..jit.records import read_words
from ..matmul import failures as of_products
from ..runtime.call import OUT, Call
from ..runtime.operation import Failure, Signature
from .subscripts import Parsed

# After gemm's own, which its steps may give.
OPERAND_COUNT, WRONG_RANK, MISMATCH, NEEDS_ELLIPSIS, TOO_MANY_AXES, BAD_AXES, UNEQUAL_AXES, NO_ROOM = range(64, 72)


def _shape(call: Call, slot: int) -> tuple[int, ...]:
    return read_words(call.operands[slot].shape, call.operands[slot].ndim)  # type: ignore[arg-type]


def _named(call: Call, slot: int) -> str:
    return f"operand {slot - 1} ({Parsed.of(call.subscripts).text(slot - 1)!r}, of shape {_shape(call, slot)})"


def _operand_count(call: Call) -> str:
    given = call.count - Signature.of(call).has(OUT)
    return f"the subscripts are for {len(Parsed.of(call.subscripts).terms) - 1} operand(s), but there are {given}"


def _wrong_rank(call: Call) -> str:
    return f"{_named(call, call.failing_input)} needs one letter for each axis, or '...' for those without"


def _mismatch(call: Call) -> str:
    label, letters = call.axis, Parsed.of(call.subscripts).letters

    def uses() -> Iterator[tuple[int, int]]:
        for slot in range(1, call.failing_input + 1):
            labels = call.operands[slot].steps
            yield from ((slot, extent) for axis, extent in enumerate(_shape(call, slot)) if labels[axis] == label)

    what = f"axis {len(letters) - label - 1} of '...'" if label >= len(letters) else repr(letters[label])
    own = {extent for slot, extent in uses() if slot == call.failing_input}
    if len(own) > 1:
        return f"{what} repeats in {_named(call, call.failing_input)}, so those axes must be equally long"
    slot, extent = next((slot, extent) for slot, extent in uses() if extent != 1)
    return f"{what} is {extent} long in {_named(call, slot)}, but {own.pop()} in {_named(call, call.failing_input)}"


def _refusal(words: Callable[[Call], str]) -> Failure:
    def refuse(call: Call) -> NoReturn:
        raise ValueError(f"einsum: {words(call)}")

    return Failure(ValueError, "", reproduce=refuse)


FAILURES = {
    OPERAND_COUNT: _refusal(_operand_count),
    WRONG_RANK: _refusal(_wrong_rank),
    MISMATCH: _refusal(_mismatch),
    NEEDS_ELLIPSIS: Failure(ValueError, "the operands have axes under '...', so the result needs '...' too"),
    TOO_MANY_AXES: Failure(ValueError, "there are more than 64 different axes"),
    BAD_AXES: Failure(
        ValueError,
        "axes must name different axes of {name}, as many as of the other operand",
        "a has shape {a} and b {b}",
    ),
    UNEQUAL_AXES: Failure(
        ValueError,
        "the axes that are summed over must be equally long",
        "axis {axis} of a is not; a has shape {a} and b {b}",
    ),
    NO_ROOM: Failure(MemoryError, "no memory for a partial result, or too many terms to count"),
    of_products.OVERFLOW: of_products.FAILURES[of_products.OVERFLOW],
}
