"""Inputs that share memory with `out` are copied before anything is written."""

from typing import Annotated

from ..jit import c_api
from ..jit.callbacks import on_demand
from ..jit.native import native
from ..jit.primitives import copy_bytes, on_stack, quotient, view, words_at
from ..jit.records import Record, record
from ..threads.jobs import Job, Worker, join, keep_going, let_python_run
from .broadcasting import align_with_result, count_from
from .call import DONE, MAX_AXES, NO_MEMORY, OUT, Call, Operand, failure, is_packed


@record
class Copy(Record):
    """Heads a copy's memory. The elements follow."""

    next: int
    strides: Annotated[list[int], MAX_AXES]


@record
class Span(Record):
    low: int
    high: int


_HEADER = 8 * (MAX_AXES + 4)
_BYTES_AT_ONCE = 1 << 18


@native
def measure(span: Span, operand: Operand, pitch: int) -> None:
    """The bytes that an operand reaches; with a `pitch`, along only the axes that do not step by multiples of it."""
    span.low, span.high = operand.data, operand.data + operand.size
    axis = 0
    while axis < operand.ndim:
        stride = operand.strides[axis]
        if pitch == 0 or quotient(abs(stride), pitch) * pitch != abs(stride):
            reach = (operand.shape[axis] - 1) * stride
            span.low += min(reach, 0)
            span.high += max(reach, 0)
        axis += 1


@native
def _is_interleaved(operand: Operand, out: Operand) -> bool:
    """Whether two views keep to different columns of one array."""
    theirs, ours = on_stack(Span), on_stack(Span)
    for axis in range(out.ndim):
        pitch = abs(out.strides[axis])
        if pitch:
            measure(theirs, operand, pitch)
            measure(ours, out, pitch)
            start = (theirs.low - ours.low) % pitch
            if ours.high - ours.low <= start <= pitch - (theirs.high - theirs.low):
                return True
    return False


@native
def _copy_part(operand: Operand, copy: Copy, run: int, begin: int, end: int) -> None:
    """A range of the copy's bytes. The source has them in unbroken runs of `run`."""
    while begin < end:
        source, rest = operand.data, begin
        for axis in range(operand.ndim):
            if copy.strides[axis]:
                index = quotient(rest, copy.strides[axis])
                source, rest = source + index * operand.strides[axis], rest - index * copy.strides[axis]
        count = min((quotient(begin, run) + 1) * run, end) - begin
        copy_bytes(copy.address + _HEADER + begin, source + rest, count)
        begin += count


@on_demand
def _copy_if_shared(call: Call, slot: int) -> int:
    operand = call.operands[slot]
    if _is_interleaved(operand, call.operands[OUT]):
        return DONE
    size = operand.size
    for axis in range(operand.ndim):
        size *= operand.shape[axis] if operand.strides[axis] else min(operand.shape[axis], 1)
    if size == 0:
        return DONE
    address = c_api.allocate(_HEADER + size)
    if address == 0:
        return failure(NO_MEMORY, slot)
    copy = view(Copy, address)
    copy.next, call.copies = call.copies, address
    run = stride = operand.size
    for axis in range(operand.ndim - 1, -1, -1):
        copy.strides[axis] = stride if operand.strides[axis] else 0
        if operand.strides[axis]:
            if run == stride == operand.strides[axis]:
                run *= operand.shape[axis]
            stride *= operand.shape[axis]
    job, watcher = on_stack(Job), on_stack(Worker)
    job.status = DONE
    join(watcher, job, 0)
    released = let_python_run(watcher, (size >> 4) + 4 * quotient(size, run))
    done = 0
    while done < size and keep_going(watcher):
        end = min(done + _BYTES_AT_ONCE, size)
        _copy_part(operand, copy, run, done, end)
        done = end
    if released:
        c_api.retake_gil(released)
    operand.data, operand.strides = address + _HEADER, copy.strides
    return job.status


@native
def is_in_place(call: Call, slot: int) -> bool:
    """Whether an input that `may_be_out` is `out` itself."""
    operand, out = call.operands[slot], call.operands[OUT]
    if not call.operation.may_be_out >> slot & 1:
        return False
    if operand.data != out.data or operand.size != out.size or operand.ndim != out.ndim:
        return False
    axis = 0
    while axis < out.ndim and operand.shape[axis] == out.shape[axis] and operand.strides[axis] == out.strides[axis]:
        axis += 1
    return axis == out.ndim


@on_demand
def separate_from_out(call: Call) -> int:
    """Copy what overlaps `out`, which must not be empty, unless it `is_in_place`. Returns a status."""
    out = call.operands[OUT]
    written, read = on_stack(Span), on_stack(Span)
    measure(written, out, 0)
    index = 0
    while index < call.count:
        slot = call.slots[index]
        operand = call.operands[slot]
        index += 1
        if slot == OUT or is_packed(call, operand):
            continue
        measure(read, operand, 0)
        if read.low < written.high and written.low < read.high and not is_in_place(call, slot):
            status = _copy_if_shared(call, slot)
            if status != DONE:
                return status
    return DONE


@native
def prepare_operands(call: Call) -> int:
    """Copy what overlaps `out`, and broadcast each operand to the result. Gives a status; `free_copies` must follow."""
    is_needless = call.fresh_out != 0 or count_from(call.extents, 0, call.ndim) == 0
    status, index = DONE if is_needless else separate_from_out(call), 0
    while index < call.count and status == DONE:
        status = align_with_result(call, call.slots[index], call.extents)
        index += 1
    return status


@native
def free_copies(call: Call) -> None:
    while call.copies:
        address = call.copies
        call.copies = words_at(address)[0]
        c_api.free(address)
