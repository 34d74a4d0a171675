"""One call of any operation, as plain descriptors. Python's entry and `@njit` code both fill it in."""

from typing import Annotated

from ..dtypes import ABSENT, CODE_BITS, PYTHON_FLOAT, PYTHON_INT, SWAPPED, from_code
from ..jit.native import native
from ..jit.primitives import words_at
from ..jit.records import FIELDS, Record, Ref, record

# An operand's slot. `prelu` uses LEFT for x and PARAMETER for the slope; `qgemm` uses ALPHA for its scale.
SLOTS = 12
LEFT, RIGHT, OUT, ALPHA, BETA, BIAS, RESIDUAL, PARAMETER, UPPER, LEFT_ZERO, RIGHT_ZERO, OUT_ZERO = range(SLOTS)

OPERATIONS = ("gemm", "qgemm", "prelu")
DTYPE_SHIFT, VARIANT_SHIFT, ACTIVATION_SHIFT = 2, 8, 20  # of the fields of `Call.options`, after the operation
NO_AXIS = 1 << 62
MAX_AXES = 68  # NumPy's 64, the two that vectors lack, and padding

# Statuses. A failure about one operand has its slot in the second byte.
RAISED, DONE = 0, 1
SCALAR_OPERAND, DEPTH_MISMATCH, STACK_MISMATCH, NO_BROADCAST, BAD_AXIS, AXIS_NEEDS_VECTOR = range(2, 8)
WRONG_OUT_SHAPE, OUT_REPEATS, ZERO_POINT_RANGE, ZERO_POINT_SHAPE, BETA_NEEDS_OUT = range(8, 13)
OVERFLOW, ACTIVATION_RAISED, NO_MEMORY = range(13, 16)

# A hex digit for each element code, as one signed word.
_SIZES = sum(from_code(code).size << 4 * code for code in range(1, SWAPPED)) - (1 << 64)


@record
class Operand(Record):
    """An array or a number. `steps` are its strides over `Call.extents`, after broadcasting.

    A number is held in `number`. `owner` is the ndarray, in a call from Python.
    """

    data: int
    code: int
    size: int
    ndim: int
    shape: Ref[list[int]]
    strides: Ref[list[int]]
    number: int
    owner: int
    depth_step: int
    steps: Annotated[list[int], MAX_AXES]


_NUMBER_OFFSET = FIELDS[Operand]["number"].offset


@record
class Packed(Record):
    """What compiled code knows of a `PackedMatrix`. `layout` numbers its `PanelLayout` within this process."""

    rows: int
    columns: int
    data: int
    code: int
    layout: int
    depth_block: int
    block_stride: int
    panel_stride: int
    magnitude: int


@record
class Call(Record):
    """`types` has each slot's element code. `extents` is the space to loop over, innermost axis first.

    A `rehearsal` plans and compiles, reports its plan to Python, and computes nothing. `is_part` marks a call
    that has been cut down to a part of its result.
    """

    types: int
    options: int
    packed: int
    axis: int
    threads: int
    holds_gil: int
    fresh_out: int
    is_dry_run: int
    is_part: int
    config: int
    result_code: int
    result_ndim: int
    depth: int
    ndim: int
    copies: int
    failing_input: int
    count: int
    slots: Annotated[list[int], SLOTS]
    extents: Annotated[list[int], MAX_AXES]
    result_shape: Annotated[list[int], MAX_AXES]
    operands: Annotated[list[Operand], SLOTS]


@native
def begin(call: Call, options: int) -> None:
    """Start describing a call."""
    call.options, call.axis = options, NO_AXIS
    call.types = call.packed = call.threads = call.holds_gil = call.fresh_out = call.is_dry_run = 0
    call.copies = call.count = call.is_part = 0


@native
def has(call: Call, slot: int) -> bool:
    return call.types >> CODE_BITS * slot & (1 << CODE_BITS) - 1 != ABSENT


@native
def add_array(call: Call, slot: int, code: int, data: int, ndim: int, shape: list[int], strides: list[int]) -> None:
    operand = call.operands[slot]
    operand.data, operand.code, operand.ndim, operand.shape, operand.strides = data, code, ndim, shape, strides
    operand.size = _SIZES >> 4 * (code & SWAPPED - 1) & 15
    call.types |= code << CODE_BITS * slot
    call.slots[call.count] = slot
    call.count += 1


@native
def add_number(call: Call, slot: int, code: int, bits: int) -> None:
    """Add a Python int or float by its 64 bits, unless its value makes its step needless."""
    if code == PYTHON_INT and bits == 0 and slot >= LEFT_ZERO:
        return
    if slot == BETA and (bits << 1 if code == PYTHON_FLOAT else bits) == 0:
        return
    if slot == ALPHA and code == PYTHON_INT and bits == 1 and call.options & 3 == 0:
        return
    operand = call.operands[slot]
    operand.number = bits
    add_array(call, slot, code, operand.address + _NUMBER_OFFSET, 0, words_at(0), words_at(0))


@native
def add_packed(call: Call, packed: Packed) -> None:
    call.packed = packed.address
    add_array(call, RIGHT, packed.code, packed.data, 2, words_at(packed.address), words_at(packed.address))


@native
def failure(status: int, slot: int) -> int:
    return status | slot << 8
