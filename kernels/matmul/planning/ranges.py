"""Scans integer operands before a product: to prove a narrower arithmetic exact, and to check zero points."""

from typing import Annotated

from ...dtypes import I8, PYTHON_INT
from ...jit.callbacks import on_demand
from ...jit.native import native
from ...jit.primitives import atomic_replace, call_pointer, on_stack, pointer_to, quotient, view
from ...jit.records import Record, Ref, record
from ...runtime.broadcasting import count_from, offset_of
from ...runtime.call import DONE, RAISED, Call, Packed, failure
from ...threads.jobs import Job, Worker, keep_going
from ...threads.limits import WORTH_TWO_THREADS, threads_for
from ...threads.pool import run_job
from ..failures import ZERO_POINT_RANGE
from ..slots import BIAS, LEFT, LEFT_ZERO, OUT_ZERO, PRODUCT_SLOTS, RIGHT
from .exactness import ALL_BUT_SIGN, NEGATIVE, magnitude_of
from .kernel_params import Types, scan_for

_INT8_CODE = I8.code
_ELEMENTS_AT_ONCE = 1 << 20
_LEAST_BYTE_SIDE, _GLANCE = 192, 16


@record
class _Scan(Record):
    """Of one matrix of an operand. `routine` is 0 for a number or a packed matrix, which need no reading."""

    slot: int
    routine: int
    lines: int
    line_stride: int
    length: int
    stride: int
    magnitude: int


@record
class Scans(Record):
    """`magnitudes` has those of a, b and the bias, a byte each. A later call `can_repeat` short scans."""

    magnitudes: int
    can_repeat: int
    count: int
    each: Annotated[list[_Scan], 6]  # the factors, the bias and three zero points


@record
class _LongScan(Record):
    found: int
    call: Ref[Call]
    scan: Ref[_Scan]


@native
def _scan_lines(worker: Worker, begin: int, end: int) -> None:
    whole = view(_LongScan, worker.job.plan)
    call, scan, found = whole.call, whole.scan, 0
    while begin < end and keep_going(worker):
        matrix = quotient(begin, scan.lines)
        line = begin - matrix * scan.lines
        lines = min(end - begin, scan.lines - line, 1 + quotient(_ELEMENTS_AT_ONCE, scan.length))
        start = call.operands[scan.slot].data + offset_of(call, scan.slot, 2, matrix) + line * scan.line_stride
        found |= call_pointer(scan.routine, start, lines, scan.line_stride, scan.length, scan.stride)
        begin += lines
    seen = whole.found
    while not atomic_replace(whole.address, seen, seen | found):
        seen = whole.found


_scan_task = pointer_to(_scan_lines)


@native
def _scan_at_once(call: Call, scan: _Scan) -> int:
    operand = call.operands[scan.slot]
    if scan.routine:
        found = call_pointer(scan.routine, operand.data, scan.lines, scan.line_stride, scan.length, scan.stride)
        return magnitude_of(found)
    if operand.code == PYTHON_INT:
        return magnitude_of(operand.number ^ (operand.number >> 63 & ALL_BUT_SIGN))
    return view(Packed, call.packed).magnitude


@native
def find_the_same(call: Call, scans: Scans) -> bool:
    """Whether a call's values have the magnitudes that these scans found in an earlier one, of the same layouts."""
    index = 0
    while index < scans.count and _scan_at_once(call, scans.each[index]) == scans.each[index].magnitude:
        index += 1
    return index == scans.count


@native
def _magnitude(call: Call, scans: Scans, scan: _Scan) -> int:
    """0 if Python raised."""
    slot, operand = scan.slot, call.operands[scan.slot]
    if operand.code == PYTHON_INT or (slot == RIGHT and call.packed):
        scan.routine = 0
        return _scan_at_once(call, scan)
    whole, job = on_stack(_LongScan), on_stack(Job)
    length, stride = (call.depth, operand.depth_step) if slot == LEFT else (call.extents[0], operand.steps[0])
    lines, line_stride = (call.depth, operand.depth_step) if slot == RIGHT else (call.extents[1], operand.steps[1])
    if stride == 0 or 0 < abs(line_stride) < abs(stride):
        length, stride, lines, line_stride = lines, line_stride, length, stride
    if line_stride == length * stride and length * lines < _ELEMENTS_AT_ONCE >> 4:
        length, lines = length * lines, 1
    scan.length, scan.stride = length if stride else 1, stride
    scan.lines, scan.line_stride = lines if line_stride else 1, line_stride
    scan.routine = scan_for(operand.code, stride != 0 and stride != operand.size)
    if scan.routine == 0:
        return 0
    job.units = scan.lines
    for axis in range(2, call.ndim):  # even a vector may run along the stack, once axes have been exchanged
        if operand.steps[axis]:
            job.units = scan.lines * count_from(call.extents, 2, axis + 1)
    job.duration = job.units * scan.length * operand.size >> 6
    if job.units == scan.lines and job.duration < WORTH_TWO_THREADS:
        return _scan_at_once(call, scan)
    whole.found, whole.call, whole.scan, scans.can_repeat = 0, call, scan, 0
    job.task, job.plan, job.arena, job.stretch = _scan_task(), whole.address, 0, 1
    job.threads, job.grain = threads_for(call.threads, job.duration), 1 + quotient(1 << 13, scan.length)
    return magnitude_of(whole.found) if job.threads and run_job(job) == DONE else 0


@native
def _starts_small(call: Call, slot: int) -> int:
    """Whether the first few bytes of a factor are small enough for Winograd's pairs, or -1 if Python raised."""
    factor = call.operands[slot]
    routine = scan_for(factor.code, 1)
    if routine == 0:
        return -1
    return call_pointer(routine, factor.data, 1, 0, _GLANCE, factor.depth_step) & ALL_BUT_SIGN < 64


@on_demand
def scan_operands(call: Call, scans: Scans) -> int:
    """Adds to `scans`, which begin empty. Returns a status."""
    types = view(Types, call.config)
    columns, rows = call.extents[0], call.extents[1]
    pays = columns >= 12 and (rows >= 12 or call.packed != 0) and call.depth * min(rows * columns, 1 << 14) >= 1 << 14
    if types.scanned >> LEFT & 1 and call.operands[LEFT].size == 1:  # most bytes use all their bits, and gain nothing
        small = _starts_small(call, LEFT) if min(rows, columns, call.depth) >= _LEAST_BYTE_SIDE else 0
        small = _starts_small(call, RIGHT) if small > 0 else small
        if small < 0:
            return RAISED
        pays = small > 0
    for slot in range(LEFT, PRODUCT_SLOTS):
        if not types.scanned >> slot & 1 or (slot <= RIGHT and not (call.depth > 0 and (pays or types.names_variant))):
            continue
        scan = scans.each[scans.count]
        scan.slot, scans.count = slot, scans.count + 1
        magnitude = scan.magnitude = _magnitude(call, scans, scan)
        if magnitude == 0:
            return RAISED
        if slot < LEFT_ZERO:
            scans.magnitudes |= magnitude << (16 if slot == BIAS else 8 * (slot - LEFT))
            continue
        owner = call.result_code if slot == OUT_ZERO else call.operands[LEFT + slot - LEFT_ZERO].code
        if (magnitude & NEGATIVE - 1) > 8 if owner == _INT8_CODE else magnitude > 9:
            return failure(ZERO_POINT_RANGE, slot)
    return DONE
