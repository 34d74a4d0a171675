"""Emits a whole call: describe the arguments, find the result's shape, make the result, and run."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed

from ... import hwinfo
from ..dtypes import F32, Element
from ..jit import numba_internals
from ..jit.records import WORD
from ..runtime.builtin import Operation
from ..runtime.call import ACTIVATION_SHIFT, DONE, DTYPE_SHIFT, OPERATIONS, OUT, VARIANT_SHIFT, add_array, begin
from ..runtime.signature import Signature
from ..simd import memory
from ..simd.code import Code
from ..simd.convert import convert
from ..simd.value import Value
from ..subgroup.marks import stamp
from ..subgroup.operands import HalfArrayType
from .call_site import CallSite
from .exceptions import SetAside
from .signatures import array_of, result_element, signature_for


def _constant_options(request: Signature, kinds: tuple[Any, ...]) -> int:
    """All but a user's function, whose number belongs to this process."""
    activation = 0 if any(isinstance(kind, types.Dispatcher) for kind in kinds) else request.activation
    options = OPERATIONS.index(request.operation) | request.variant << VARIANT_SHIFT | activation << ACTIVATION_SHIFT
    return options | (request.dtype.code << DTYPE_SHIFT if request.dtype else 0)


def _open(site: CallSite, number: int) -> None:
    builder = site.builder
    with builder.if_then(builder.icmp_signed("==", site.gate("shape", number), WORD(0)), likely=False):
        site.raise_if(builder.icmp_signed("!=", site.through(site.gate("open"), WORD(number)), WORD(DONE)), SetAside)


def _run(site: CallSite, *owned: tuple[Any, ir.Value]) -> None:
    site.check(site.through(site.gate("run", OPERATIONS.index(site.operation.name)), site.call), *owned)


def _run_into_array(site: CallSite, kind: Any) -> ir.Value:
    array_type = array_of(kind)
    shape = [site.builder.load(site.field("result_shape", axis)) for axis in range(array_type.ndim)]
    result = numba_internals.new_array(site.context, site.builder, array_type, shape)
    if isinstance(kind, HalfArrayType):
        result = cgutils.make_anonymous_struct(site.builder, [result])
    site.take("out", OUT, kind, result)
    _run(site, (kind, result))
    return result


def _run_into_number(site: CallSite, kind: Any, element: Element) -> ir.Value:
    builder, cell = site.builder, site.on_stack(WORD(0))
    site.native(add_array, OUT, element.code, cell, 0, 0, 0)
    _run(site)
    if element.is_float and element.size == 2:
        code = Code(builder, hwinfo.target_features())
        return convert(memory.load(code.address(Value(code, cell, element)), element), F32).ir
    return site.context.unpack_value(
        builder, kind, builder.inttoptr(cell, site.context.get_data_type(kind).as_pointer())
    )


def lower_call(operation: Operation, context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    request, number = signature_for(operation, signature.args), OPERATIONS.index(operation.name)
    site, result = CallSite(context, builder, operation), signature.return_type
    stamp(context, builder)
    _open(site, number)
    site.native(begin, _constant_options(request, signature.args))
    for (name, role), kind, value in zip(operation.roles.items(), signature.args, values, strict=True):
        site.take(name, role, kind, value)
    if numba_internals.is_prange_body(builder):
        builder.store(WORD(1), site.field("threads"))
    site.check(site.through(site.gate("shape", number), site.call))
    if request.has(OUT):
        _run(site)
        return impl_ret_borrowed(context, builder, result, values[list(operation.roles).index("out")])
    builder.store(WORD(1), site.field("fresh_out"))
    if array_of(result):
        return _run_into_array(site, result)
    return _run_into_number(site, result, result_element(request, signature.args[1]))
