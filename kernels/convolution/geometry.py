"""The shape rules of a convolution, and which taps fall inside the image."""

from typing import Annotated

from ..jit.native import native
from ..jit.primitives import ceil_div, on_stack, quotient, view
from ..jit.records import Record, record
from ..matmul.failures import ACTIVATION_RAISED
from ..matmul.failures import FAILURES as PRODUCT_FAILURES
from ..matmul.slots import LEFT, RIGHT
from ..runtime.call import DONE, FIRST_OWN_STATUS, RAISED, Call, Packed
from ..runtime.operation import Failure
from ..runtime.settings import Setting
from .kernel_params import Types, types_for

_STRIDE, _DILATION, _PADDING, GROUPS, FAST = 0, 2, 4, 8, 9
_MOST = (1 << 31) - 1
SETTINGS = {
    "stride": Setting(_STRIDE, 1, _MOST, nesting=1),
    "padding": Setting(_PADDING, 0, _MOST, nesting=2),
    "dilation": Setting(_DILATION, 1, _MOST, nesting=1),
    "groups": Setting(GROUPS, 1, _MOST),
    "fast": Setting(FAST, is_flag=True),
}

_X_RANK, _FILTERS_RANK, _OTHER_GROUPS, _UNEVEN_GROUPS, _CHANNELS, _NO_TAPS, _TOO_SMALL = range(
    FIRST_OWN_STATUS, ACTIVATION_RAISED
)
FAILURES = {
    _X_RANK: Failure(
        ValueError,
        "x must be (batch, height, width, channels)",
        "it has shape {x}; one image is x[None], or x[None, :, :, None] if it is grey",
    ),
    _FILTERS_RANK: Failure(
        ValueError, "filters must be (out, in / groups, height, width)", "they have shape {filters}"
    ),
    _OTHER_GROUPS: Failure(ValueError, "the filters were packed for another number of groups; leave groups out"),
    _UNEVEN_GROUPS: Failure(
        ValueError, "groups must divide the number of filters", "it is {groups} and filters have shape {filters}"
    ),
    _CHANNELS: Failure(
        ValueError,
        "filters are (out, in / groups, height, width), and x's last axis must have those channels for each group",
        "x has shape {x}, filters {filters} and groups is {groups}; channels first goes in as x.transpose(0, 2, 3, 1)",
    ),
    _NO_TAPS: Failure(ValueError, "filters must be at least 1 high and wide", "they have shape {filters}"),
    _TOO_SMALL: Failure(
        ValueError,
        "the filters reach further than the padded image; add padding",
        "x has shape {x}, filters {filters}, padding is {padding} and dilation {dilation}",
    ),
    ACTIVATION_RAISED: PRODUCT_FAILURES[ACTIVATION_RAISED],
}


@record
class Filters(Record):
    """What compiled code knows of `PackedFilters`. Each group's panels start `group_stride` bytes after the last's."""

    packed: Packed
    shape: Annotated[list[int], 4]
    strides: Annotated[list[int], 4]  # zeros
    groups: int
    group_stride: int
    is_fast: int
    transformed: Annotated[list[int], 5]  # the panels for minimal filtering, or 0, by the side of its tiles


@record
class Axis(Record):
    """The height or the width: the image's `size`, the result's `length`, and the padding `before` the image.

    `step` is the image's bytes from one tap to the next.
    """

    size: int
    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    step: int


@record
class Span(Record):
    """At the result's places from `begin` to `end`, the taps from `first` to `last` fall inside the image."""

    begin: int
    end: int
    first: int
    last: int


@native
def read_axis(axis: Axis, call: Call, index: int) -> bool:
    """`index` is 0 for the height and 1 for the width. False if the filter does not fit."""
    x, settings = call.operands[LEFT], call.settings
    axis.size, axis.taps = x.shape[1 + index], call.operands[RIGHT].shape[2 + index]
    axis.stride, axis.dilation = settings[_STRIDE + index], settings[_DILATION + index]
    axis.before, axis.step = settings[_PADDING + 2 * index], x.strides[1 + index] * axis.dilation
    last = axis.size + axis.before + settings[_PADDING + 2 * index + 1] - 1
    if last < 0 or axis.taps - 1 > quotient(last, axis.dilation):
        return False
    axis.length = quotient(last - (axis.taps - 1) * axis.dilation, axis.stride) + 1
    return True


@native
def find_span(span: Span, axis: Axis, begin: int, end: int) -> None:
    """The longest one from `begin` that stops by `end`.

    As a sampler's SkipLessThanZero mode does, a convolution leaves out what lies past either end of an axis.
    """
    start = begin * axis.stride - axis.before
    span.first = min(ceil_div(max(-start, 0), axis.dilation), axis.taps)
    span.last = min(ceil_div(max(axis.size - start, 0), axis.dilation), axis.taps)
    if span.first:  # until one more tap enters
        end = min(end, ceil_div(axis.before - (span.first - 1) * axis.dilation, axis.stride))
    if span.last:  # or one leaves
        end = min(end, ceil_div(axis.size + axis.before - (span.last - 1) * axis.dilation, axis.stride))
    span.begin, span.end = begin, end


@native
def _check_filters(call: Call) -> int:
    x, filters, groups = call.operands[LEFT], call.operands[RIGHT], call.settings[GROUPS]
    if call.packed:
        packed = view(Filters, call.packed)
        if groups != 1 and groups != packed.groups:
            return _OTHER_GROUPS
        filters.ndim, filters.shape, filters.strides = 4, packed.shape, packed.strides
        groups = call.settings[GROUPS] = packed.groups
        call.settings[FAST] |= packed.is_fast
    if x.ndim != 4 or filters.ndim != 4:
        return _FILTERS_RANK if x.ndim == 4 else _X_RANK
    if filters.shape[0] % groups:
        return _UNEVEN_GROUPS
    if x.shape[3] % groups or quotient(x.shape[3], groups) != filters.shape[1]:
        return _CHANNELS
    return DONE if filters.shape[2] and filters.shape[3] else _NO_TAPS


@native
def find_result(call: Call) -> int:
    """Check the types and shapes, and fill in the result's. Returns a status."""
    call.config = types_for(call.types[0], call.types[1], call.options)
    status = _check_filters(call) if call.config else RAISED
    if status != DONE:
        return status
    call.result_code, call.ndim, call.result_ndim = view(Types, call.config).result_code, 4, 4
    call.result_shape[0] = call.extents[3] = call.operands[LEFT].shape[0]
    call.result_shape[3] = call.extents[0] = call.operands[RIGHT].shape[0]
    axis = on_stack(Axis)
    for index in range(2):
        if not read_axis(axis, call, index):
            return _TOO_SMALL
        call.result_shape[1 + index] = call.extents[2 - index] = axis.length
    return DONE
