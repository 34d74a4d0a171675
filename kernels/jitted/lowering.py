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
from ..jit.signals import signals_deferred
from ..runtime.call import ACTIVATION_SHIFT, ARRAY, DONE, DTYPE_SHIFT, OUT, VARIANT_SHIFT, add_array, begin
from ..runtime.operation import Operation, Parameter, Signature
from ..simd import memory
from ..simd.code import Code
from ..simd.convert import convert
from ..simd.value import Value
from ..subgroup.marks import stamp
from ..subgroup.operands import HalfArrayType
from .call_site import CallSite
from .exceptions import SetAside
from .signatures import array_of, signature_for


def _constant_options(fixed: Signature, kinds: tuple[Any, ...]) -> int:
    """All but a user's function, whose number belongs to this process."""
    activation = 0 if any(isinstance(kind, types.Dispatcher) for kind in kinds) else fixed.activation
    options = fixed.variant << VARIANT_SHIFT | activation << ACTIVATION_SHIFT
    return options | (fixed.dtype.code << DTYPE_SHIFT if fixed.dtype else 0)


def _compile_on_first_call(site: CallSite) -> None:
    builder = site.builder
    is_missing = [builder.icmp_signed("==", function, WORD(0)) for function in (site.step("shape"), site.entry("fail"))]
    with builder.if_then(builder.or_(*is_missing), likely=False):
        status = site.through(site.entry("compile"), site.description)
        site.raise_if(builder.icmp_signed("!=", status, WORD(DONE)), SetAside)


def _run(site: CallSite, *owned: tuple[Any, ir.Value]) -> None:
    site.check(site.through(site.step("run"), site.call), *owned)


def _new_result(site: CallSite, kind: Any, slot: int) -> ir.Value:
    array_type = array_of(kind)
    shape = [site.builder.load(site.field("result_shape", axis)) for axis in range(array_type.ndim)]
    result = numba_internals.new_array(site.context, site.builder, array_type, shape)
    if isinstance(kind, HalfArrayType):
        result = cgutils.make_anonymous_struct(site.builder, [result])
    site.take(Parameter("out", slot, ARRAY), kind, result)
    return result


def _run_into_array(site: CallSite, kind: Any) -> ir.Value:
    result = _new_result(site, kind, OUT)
    _run(site, (kind, result))
    return result


def _run_into_pair(site: CallSite, kinds: Any, slot: int) -> ir.Value:
    """The indices come first: they are the larger, so if memory runs out, there is usually no array yet to leak."""
    indices = _new_result(site, kinds[1], slot)
    pair = site.context.make_tuple(site.builder, kinds, [_new_result(site, kinds[0], OUT), indices])
    _run(site, (kinds, pair))
    return pair


def _run_into_number(site: CallSite, kind: Any, element: Element) -> ir.Value:
    builder, cell = site.builder, site.on_stack(ir.ArrayType(WORD, 2)(None))
    site.native(add_array, OUT, element.code, cell, 0, 0, 0)
    _run(site)
    if element.is_float and element.size == 2:
        code = Code(builder, hwinfo.tile_features())
        return convert(memory.load(code.address(Value(code, cell, element)), element), F32).ir
    return site.context.unpack_value(
        builder, kind, builder.inttoptr(cell, site.context.get_data_type(kind).as_pointer())
    )


@signals_deferred()
def lower_call(operation: Operation, context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    fixed, element = signature_for(operation, signature.args)
    site, result = CallSite(context, builder, operation), signature.return_type
    stamp(builder)
    _compile_on_first_call(site)
    site.native(begin, site.description, _constant_options(fixed, signature.args))
    for parameter, kind, value in zip(operation.parameters, signature.args, values, strict=True):
        site.take(parameter, kind, value)
    if numba_internals.is_prange_body(builder):
        builder.store(WORD(1), site.field("threads"))
    site.check(site.through(site.step("shape"), site.call))
    if fixed.has(OUT):
        _run(site)
        return impl_ret_borrowed(context, builder, result, values[list(operation.declared.parameters).index("out")])
    builder.store(WORD(1), site.field("fresh_out"))
    if operation.indices:
        return _run_into_pair(site, result, operation.indices)
    if array_of(result):
        return _run_into_array(site, result)
    return _run_into_number(site, result, element)
