"""Scans integer operands before a product: to prove a narrower arithmetic exact, and to check zero points."""

from ...dtypes import I8, PYTHON_INT
from ...jit.callbacks import on_demand
from ...jit.native import native
from ...jit.primitives import atomic_replace, call_pointer, on_stack, pointer_to, quotient, view
from ...jit.records import Record, Ref, record
from ...runtime.broadcasting import count_from, offset_of
from ...runtime.call import DONE, RAISED, Call, Packed, failure
from ...threads.jobs import Job, Worker, keep_going
from ...threads.limits import threads_for
from ...threads.pool import run_job
from ..failures import ZERO_POINT_RANGE
from ..slots import BIAS, LEFT, LEFT_ZERO, OUT_ZERO, PRODUCT_SLOTS, RIGHT
from .exactness import ALL_BUT_SIGN, NEGATIVE, magnitude_of
from .kernel_params import Types, scan_for

_INT8_CODE = I8.code
_ELEMENTS_AT_ONCE = 1 << 20


@record
class _Scan(Record):
    found: int
    call: Ref[Call]
    slot: int
    routine: int
    lines: int
    line_stride: int
    length: int
    stride: int


@native
def _scan_lines(worker: Worker, begin: int, end: int) -> None:
    scan = view(_Scan, worker.job.plan)
    found = 0
    while begin < end and keep_going(worker):
        matrix = quotient(begin, scan.lines)
        line = begin - matrix * scan.lines
        lines = min(end - begin, scan.lines - line, 1 + quotient(_ELEMENTS_AT_ONCE, scan.length))
        start = (
            scan.call.operands[scan.slot].data + offset_of(scan.call, scan.slot, 2, matrix) + line * scan.line_stride
        )
        found |= call_pointer(scan.routine, start, lines, scan.line_stride, scan.length, scan.stride)
        begin += lines
    seen = scan.found
    while not atomic_replace(scan.address, seen, seen | found):
        seen = scan.found


_scan_task = pointer_to(_scan_lines)


@native
def _magnitude(call: Call, slot: int) -> int:
    """0 if Python raised."""
    operand = call.operands[slot]
    if operand.code == PYTHON_INT:
        return magnitude_of(operand.number ^ (operand.number >> 63 & ALL_BUT_SIGN))
    if slot == RIGHT and call.packed:
        return view(Packed, call.packed).magnitude
    scan, job = on_stack(_Scan), on_stack(Job)
    length, stride = (call.depth, operand.depth_step) if slot == LEFT else (call.extents[0], operand.steps[0])
    lines, line_stride = (call.depth, operand.depth_step) if slot == RIGHT else (call.extents[1], operand.steps[1])
    if stride == 0 or 0 < abs(line_stride) < abs(stride):
        length, stride, lines, line_stride = lines, line_stride, length, stride
    if line_stride == length * stride and length * lines < _ELEMENTS_AT_ONCE >> 4:
        length, lines = length * lines, 1
    scan.found, scan.call, scan.slot = 0, call, slot
    scan.length, scan.stride = length if stride else 1, stride
    scan.lines, scan.line_stride = lines if line_stride else 1, line_stride
    scan.routine = scan_for(operand.code, stride != 0 and stride != operand.size)
    job.units = scan.lines
    for axis in range(2, call.ndim):  # even a vector may run along the stack, once axes have been exchanged
        if operand.steps[axis]:
            job.units = scan.lines * count_from(call.extents, 2, axis + 1)
    job.duration = job.units * scan.length * operand.size >> 6
    job.task, job.plan, job.arena, job.stretch = _scan_task(), scan.address, 0, 1
    job.threads, job.grain = threads_for(call.threads, job.duration), 1 + quotient(1 << 13, scan.length)
    if scan.routine == 0 or job.threads == 0 or run_job(job) != DONE:
        return 0
    return magnitude_of(scan.found)


@on_demand
def scan_operands(call: Call, magnitudes: list[int]) -> int:
    """Sets `magnitudes[0]` to those of a, b and the bias, a byte each. Returns a status."""
    types = view(Types, call.config)
    columns, rows = call.extents[0], call.extents[1]
    pays = columns >= 12 and (rows >= 12 or call.packed != 0) and call.depth * min(rows * columns, 1 << 14) >= 1 << 14
    for slot in range(LEFT, PRODUCT_SLOTS):
        if not types.scanned >> slot & 1 or (slot <= RIGHT and not (call.depth > 0 and (pays or types.names_variant))):
            continue
        magnitude = _magnitude(call, slot)
        if magnitude == 0:
            return RAISED
        if slot < LEFT_ZERO:
            magnitudes[0] |= magnitude << (16 if slot == BIAS else 8 * (slot - LEFT))
            continue
        owner = call.result_code if slot == OUT_ZERO else call.operands[LEFT + slot - LEFT_ZERO].code
        if (magnitude & NEGATIVE - 1) > 8 if owner == _INT8_CODE else magnitude > 9:
            return failure(ZERO_POINT_RANGE, slot)
    return DONE
