"""The contraction of two terms, as a call of `gemm` on views of them."""

from typing import Annotated

from ..jit import c_api
from ..jit.native import native, shared
from ..jit.primitives import address_of, on_stack, view, words_at
from ..jit.records import FIELDS, Record, Ref, record, size_of
from ..matmul.driver import multiply
from ..matmul.operations import gemm
from ..matmul.scatter.driver import attach
from ..matmul.scatter.runs import HADAMARD
from ..matmul.scatter.tables import COLUMNS, DEPTH, MOST_LINES, ROWS, WHOLE_DEPTH, Axis, Group, Scatter
from ..matmul.shapes import find_result
from ..matmul.slots import LEFT, RIGHT
from ..runtime.builtin import DISPATCHERS
from ..runtime.call import DONE, MAX_AXES, NO_MEMORY, OUT, Call, Description, Operand, add_array, begin_short
from .failures import NO_ROOM
from .grouping import SPARE_AXES, Views, add_to_stack, regroup, sort_and_merge
from .subscripts import LABELS
from .terms import TOO_MANY, Term, count_of, innermost, is_adjacent, last_label, run_from, stride_of, without_last
from .type_rules import Types

CALL_BYTES = FIELDS[Call]["operands"].offset + (RIGHT + 1) * size_of(Operand)  # all that a bare product uses
_Axes, _AXIS_BYTES = list[Axis], size_of(Axis)
_SHORT_PRODUCT = 512  # multiply-adds. Below this, a plan from gemm's cache saves more than a better form does
_LEAST_SHARED_COLUMNS = 8
_gemm = shared("operation_gemm", view(Description, DISPATCHERS[gemm.__name__]))


@record
class Product(Record):
    """It begins with its `Call`. `whole` is the user's, `step` its place among that one's products.

    `labels` and `data` are by slot. It `is_swapped` if the right factor is the first of the two terms.
    If it `is_hadamard`, its columns are an axis that both factors have.
    """

    call: Annotated[list[int], CALL_BYTES // 8]
    whole: Ref[Call]
    step: int
    is_swapped: int
    is_hadamard: int
    labels: Annotated[list[int], 3]
    data: Annotated[list[int], 3]
    codes: Annotated[list[int], 3]
    scatter: Scatter
    views: Views
    axes: Annotated[list[Axis], LABELS + 3 * SPARE_AXES]


@native
def _read_axis(axis: Axis, label: int, extent: int, out: Term, a: Term, b: Term) -> None:
    axis.extent, axis.steps[OUT] = extent, stride_of(out, label)
    axis.steps[LEFT], axis.steps[RIGHT] = stride_of(a, label), stride_of(b, label)


@native
def _read_group(group: Group, address: int, labels: int, extents: list[int], out: Term, a: Term, b: Term) -> int:
    """Its axes go to `address`. Gives the address for the next group's."""
    group.axes, group.count, group.extent = view(_Axes, address), 0, 1
    while labels:
        label, labels = last_label(labels), without_last(labels)
        _read_axis(group.axes[group.count], label, extents[label], out, a, b)
        group.count, group.extent = group.count + 1, group.extent * extents[label]
    return address + (group.count + SPARE_AXES) * _AXIS_BYTES


@native
def _shared_columns(extents: list[int], out: Term, a: Term, b: Term, stack: int) -> int:
    """The stack's labels that are one run of memory in `a`, if vectors should run along that."""
    first, summed = innermost(a, stack), (a.labels | b.labels) & ~out.labels
    if not is_adjacent(a, first) or not (is_adjacent(b, first) or is_adjacent(out, first)):
        return 0
    run, depth = run_from(first, stack, extents, out, a, b), count_of(summed, extents)
    if depth > WHOLE_DEPTH:  # too long for the table that a scattered left factor needs
        rows = out.labels & ~stack
        has_gaps = summed & summed - 1 != 0 and run_from(innermost(a, summed), summed, extents, a, a, b) != summed
        if rows & rows - 1 or has_gaps:
            return 0
    is_short = min(count_of(out.labels, extents), _SHORT_PRODUCT) * min(depth, _SHORT_PRODUCT) < _SHORT_PRODUCT
    return 0 if is_short or count_of(run, extents) < _LEAST_SHARED_COLUMNS else run


@native
def find_groups(product: Product, extents: list[int], out: Term, a: Term, b: Term) -> int:
    """Sort the labels into the stack, the rows, the columns and the depth. `out` is not empty. Returns a status."""
    stack, summed = out.labels & a.moving & b.moving, (a.labels | b.labels) & ~out.labels
    columns = out.labels & b.moving & ~stack
    rows = out.labels & ~(stack | columns)
    # The forms for tiny matrices want the result in row-major order, and a vector as a column.
    product.is_swapped = columns != 0 and (rows == 0 or rows >> innermost(out, rows | columns) & 1 != 0)
    shared = 0
    if stack and not (rows and columns):
        shared = _shared_columns(extents, out, b if columns else a, a if columns else b, stack)
        if not shared | rows | columns:
            shared = _shared_columns(extents, out, b, a, stack)
            product.is_swapped = shared != 0
    if product.is_swapped:
        a, b, rows, columns = b, a, columns, rows
    product.is_hadamard, stack, columns = shared != 0, stack & ~shared, columns | shared
    product.data[OUT], product.data[LEFT], product.data[RIGHT] = out.data, a.data, b.data
    product.codes[OUT], product.codes[LEFT], product.codes[RIGHT] = out.code, a.code, b.code
    product.labels[OUT], product.labels[LEFT], product.labels[RIGHT] = out.labels, a.labels, b.labels
    groups, axis = product.scatter.groups, on_stack(Axis)
    product.views.ndim = product.scatter.spans[OUT] = 0
    while stack:
        _read_axis(axis, last_label(stack), extents[last_label(stack)], out, a, b)
        add_to_stack(product.views, axis)
        stack = without_last(stack)
    address = _read_group(groups[ROWS], product.axes[0].address, rows, extents, out, a, b)
    address = _read_group(groups[COLUMNS], address, columns, extents, out, a, b)
    _read_group(groups[DEPTH], address, summed, extents, out, a, b)
    if groups[ROWS].count | groups[COLUMNS].count | groups[DEPTH].count <= 1:
        return DONE
    if count_of(summed, extents) == TOO_MANY:
        return NO_ROOM
    if groups[DEPTH].extent == 0:
        groups[DEPTH].count, groups[DEPTH].axes[0].extent = 1, 0
    for kind in range(3):
        sort_and_merge(groups[kind], LEFT if kind == DEPTH else OUT)
    return regroup(product.scatter, product.views, product.codes) if _has_several_axes(product) else DONE


@native
def _has_several_axes(product: Product) -> bool:
    groups = product.scatter.groups
    return groups[ROWS].count | groups[COLUMNS].count | groups[DEPTH].count > 1


@native
def _add_matrix(product: Product, slot: int, rows: Group, columns: Group) -> None:
    views, end = product.views, (slot + 1) * MAX_AXES
    views.shapes[end - 2], views.strides[end - 2] = rows.extent, rows.axes[0].steps[slot] if rows.count else 0
    views.shapes[end - 1], views.strides[end - 1] = columns.extent, columns.axes[0].steps[slot] if columns.count else 0
    start = 8 * (end - 2 - views.ndim)
    shape, strides = words_at(address_of(views.shapes) + start), words_at(address_of(views.strides) + start)
    add_array(
        view(Call, product.address), slot, product.codes[slot], product.data[slot], views.ndim + 2, shape, strides
    )


@native
def describe_call(product: Product) -> int:
    """Fill in the product's call from its groups. Returns a status; `release` must follow."""
    call, whole, groups = view(Call, product.address), product.whole, product.scatter.groups
    begin_short(call, _gemm(), 0)
    call.threads, call.is_dry_run, call.fresh_out, product.scatter.memory = whole.threads, whole.is_dry_run, 1, 0
    call.fast = whole.settings[0]
    _add_matrix(product, LEFT, groups[ROWS], groups[DEPTH])
    _add_matrix(product, RIGHT, groups[DEPTH], groups[COLUMNS])
    is_checked = view(Types, whole.config).never_wraps  # as gemm checks a result of its own default type
    status = find_result(call) if is_checked else DONE
    _add_matrix(product, OUT, groups[ROWS], groups[COLUMNS])
    status = status if is_checked else find_result(call)
    if status == DONE and (product.is_hadamard or _has_several_axes(product)):
        status = attach(product.scatter, call, HADAMARD * product.is_hadamard)
    return NO_ROOM if status == NO_MEMORY else status


@native
def release(product: Product) -> None:
    if product.scatter.memory:
        c_api.free(product.scatter.memory)


@native
def _run(product: Product) -> int:
    status = describe_call(product)
    if status == DONE:
        status = multiply(view(Call, product.address))
    release(product)
    return status


@native
def _advance(product: Product, axis: Axis, places: int) -> None:
    for slot in range(RIGHT + 1):
        product.data[slot] += places * axis.steps[slot]


@native
def _run_in_parts(product: Product, kind: int) -> int:
    """Cut the groups from `kind` on, which are single axes if they are long, to what the tables hold."""
    if kind > COLUMNS:
        return _run(product)
    group, status, done = product.scatter.groups[kind], DONE, 0
    extent = group.extent
    while done < extent and status == DONE:
        if extent > MOST_LINES:
            axis = group.axes[0]
            group.extent = axis.extent = min(extent - done, MOST_LINES)
            _advance(product, axis, MOST_LINES if done else 0)
        status, done = _run_in_parts(product, kind + 1), done + MOST_LINES
    if extent > MOST_LINES:
        group.extent = extent
        _advance(product, group.axes[0], MOST_LINES - done)
    return status


@native
def contract(whole: Call, step: int, extents: list[int], out: Term, a: Term, b: Term) -> int:
    """Sum `a * b` over the labels that `out` lacks. Returns a status."""
    product = on_stack(Product)
    product.whole, product.step = whole, step
    status = find_groups(product, extents, out, a, b)
    if status != DONE:
        return status
    return _run_in_parts(product, ROWS) if _has_several_axes(product) else _run(product)
