"""One call of any operation, as plain descriptors. The entry from Python and `@njit` code both fill it in."""

from typing import Annotated

from ..dtypes import ABSENT, C64, CODE_BITS, PYTHON_FLOAT, PYTHON_INT, SIZE_MASK
from ..jit.callbacks import DONE as DONE
from ..jit.callbacks import RAISED as RAISED
from ..jit.native import native
from ..jit.primitives import address_of, float_bits, words_at
from ..jit.records import FIELDS, Record, Ref, record

# Each operation numbers its own operands' slots, from 1. The options that are not operands are numbered after them.
SLOTS, OUT = 16, 0
THREADS, AXIS, DTYPE, VARIANT, ACTIVATION = range(SLOTS, SLOTS + 5)
# The role of a `Setting` is FIRST_SETTING plus its place in `Call.settings`.
FIRST_SETTING, SETTING_WORDS = 32, 12
SUBSCRIPTS, SUBSCRIPT_WORDS = FIRST_SETTING - 1, 256

# What a parameter takes, and the Python numbers for which it is left out.
ARRAY, NUMBER, PACKED, NONE, NEUTRAL_ZERO, NEUTRAL_ONE, NEUTRAL_REAL_ZERO = (1 << bit for bit in range(7))
FILTERS = 1 << 14  # `PackedFilters`, whose record begins with a `Packed`
FLAG = 1 << 15  # a `Setting` that is True or False

# The fields of `Call.options`, after the operation's number.
DTYPE_SHIFT, VARIANT_SHIFT, ACTIVATION_SHIFT = 8, 16, 28
NO_AXIS = 1 << 62
MAX_AXES = 68  # NumPy's 64, the two that vectors lack, and padding
TENSOR_AXES = 8  # a tensor with more is converted in Python

# The failures that any operation can have. One that is about an operand has its slot in the second byte.
NO_BROADCAST, BAD_AXIS, AXIS_NEEDS_VECTOR, WRONG_OUT_SHAPE, OUT_REPEATS, NO_MEMORY, FIRST_OWN_STATUS = range(2, 9)


@record
class Parameter(Record):
    """`name` is the address of the interned string, and `role` a slot or an option.

    The rest are a `Setting`'s. `names` is the address of a dict from its names to their places, or 0.
    """

    name: int
    role: int
    takes: int
    words: int
    least: int
    most: int
    names: int


@record
class Description(Record):
    """What compiled code knows of an `Operation`. `shape` is 0 until the two steps are compiled, and is set last.

    `required` has a bit for each parameter, and `may_be_out` and `follows_axis` have one for each slot.
    """

    number: int
    shape: int
    run: int
    take_subscripts: int
    is_dry_run: int
    like: int
    indices: int
    may_be_out: int
    follows_axis: int
    activation_slots: Annotated[list[int], 2]
    positional: int
    required: int
    count: int
    default_settings: Annotated[list[int], SETTING_WORDS]
    parameters: Annotated[list[Parameter], ACTIVATION + 1]


@record
class Operand(Record):
    """An array or a number. `steps` are its strides over `Call.extents`, after broadcasting.

    A number is held in `number`. `owner` is the ndarray or tensor, in a call from Python. A tensor counts its strides
    in elements, so `tensor_strides` holds them in bytes.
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
    tensor_strides: Annotated[list[int], TENSOR_AXES]


_NUMBER_OFFSET = FIELDS[Operand]["number"].offset
_COMPLEX64, _SIGN, _SIGNS_OF_COMPLEX64 = C64.code, -1 << 63, -1 << 63 | 1 << 31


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
    storage: int  # this and what follows describe the layout to users' tile kernels
    width: int
    scale_depth: int  # 0 unless the weights are quantized in blocks
    offsets: int
    size: int  # in bytes; this and the next two are for `matmul/planning/reuse.py`
    last_use: int
    is_far: int
    balance: int  # this and what follows are 0 unless it has the headers of `fast=True`
    column_norm: int
    headers: int
    header_stride: int


@record
class Call(Record):
    """`types` has each slot's element code, and `slots` lists the `count` slots in use.

    `extents` is the space to loop over, innermost axis first, and `depth` the length of the axis that is summed over.
    A dry run plans and compiles, reports its plan to Python, and computes nothing. `is_part` marks a call that has
    been cut down to a part of its result. `config` and `scatter` are the operation's own. A call that
    `repeats` is planned once, and then run that many times on other addresses. `fast` is 0 without `fast=True`.
    """

    operation: Ref[Description]
    types: Annotated[list[int], 2]
    options: int
    packed: int
    axis: int
    threads: int
    fresh_out: int
    is_dry_run: int
    is_part: int
    repeats: int
    scatter: int
    fast: int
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
    settings: Annotated[list[int], SETTING_WORDS]
    operands: Annotated[list[Operand], SLOTS]
    subscripts: Annotated[list[int], SUBSCRIPT_WORDS]


@native
def begin_short(call: Call, operation: Description, options: int) -> None:
    """Start describing a call whose record may end after the last operand that it uses."""
    call.operation, call.options, call.axis = operation, operation.number | options, NO_AXIS
    call.types[0] = call.types[1] = call.packed = call.threads = call.fresh_out = 0
    call.is_dry_run = call.copies = call.count = call.is_part = call.repeats = call.scatter = call.fast = 0


@native
def begin(call: Call, operation: Description, options: int) -> None:
    """Start describing a call."""
    begin_short(call, operation, options)
    call.subscripts[0] = 0


@native
def has(call: Call, slot: int) -> bool:
    return call.types[slot >> 3] >> CODE_BITS * (slot & 7) & (1 << CODE_BITS) - 1 != ABSENT


@native
def add_array(call: Call, slot: int, code: int, data: int, ndim: int, shape: list[int], strides: list[int]) -> None:
    operand = call.operands[slot]
    operand.data, operand.code, operand.ndim, operand.shape, operand.strides = data, code, ndim, shape, strides
    operand.size = 1 << (code & SIZE_MASK)
    call.types[slot >> 3] |= code << CODE_BITS * (slot & 7)
    call.slots[call.count] = slot
    call.count += 1


@native
def add_number(call: Call, slot: int, takes: int, code: int, bits: int) -> None:
    """Add a Python int or float by its 64 bits, unless it is the parameter's neutral value."""
    if code == PYTHON_INT and takes & (NEUTRAL_ZERO * (bits == 0) | NEUTRAL_ONE * (bits == 1)):
        return
    if code == PYTHON_FLOAT and takes & NEUTRAL_REAL_ZERO and bits << 1 == 0:
        return
    operand = call.operands[slot]
    operand.number = bits
    add_array(call, slot, code, operand.address + _NUMBER_OFFSET, 0, words_at(0), words_at(0))


@native
def as_float_bits(operand: Operand) -> int:
    """What `add_number` was given, as a float64."""
    if operand.code == PYTHON_FLOAT:
        return operand.number
    if operand.code == PYTHON_INT or operand.number >= 0:
        return float_bits(operand.number)
    return float_bits(operand.number >> 1 & ~_SIGN) + (1 << 52)  # a uint64, as twice its half


@native
def add_complex(call: Call, slot: int, takes: int, code: int, address: int) -> None:
    """Add a complex number that lies at `address` during the call, unless it is zero and zero is neutral."""
    parts, signs = words_at(address), _SIGNS_OF_COMPLEX64 if code == _COMPLEX64 else _SIGN
    if (parts[0] | parts[code != _COMPLEX64]) & ~signs or not takes & NEUTRAL_REAL_ZERO:
        add_array(call, slot, code, address, 0, words_at(0), words_at(0))


@native
def add_packed(call: Call, slot: int, packed: Packed) -> None:
    call.packed = packed.address
    add_array(call, slot, packed.code, packed.data, 2, words_at(packed.address), words_at(packed.address))


@native
def is_packed(call: Call, operand: Operand) -> bool:
    return call.packed != 0 and address_of(operand.shape) == call.packed


@native
def failure(status: int, slot: int) -> int:
    return status | slot << 8
