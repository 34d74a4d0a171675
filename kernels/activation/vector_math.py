"""Vector forms of the C library's math functions, which LLVM's vectoriser puts into a user's activation.

Each is given to it as a function of scalars that names its vector form. Both compute the same bits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ...hwinfo import CpuFeatures
from ..dtypes import F32, Element
from ..simd import elementary, logarithms, memory, trigonometry
from ..simd.code import Code
from ..simd.value import Value, ir_type
from .functions import tanh


class _Function(NamedTuple):
    """`is_rare` marks the arguments that `compute` does not serve. Those are left to the C library."""

    compute: Callable[..., Value]
    is_rare: Callable[..., Value] | None = None
    arguments: int = 1


def _nears_overflow(x: Value) -> Value:
    """Of the exponential."""
    return x > math.log(np.finfo(x.element.dtype).max) - 1


def _is_huge(x: Value) -> Value:
    """So that its square may overflow."""
    return abs(x) > math.sqrt(np.finfo(x.element.dtype).max) / 2


def _is_extreme(x: Value, y: Value) -> Value:
    greater = abs(x).at_least(abs(y))
    return _is_huge(x) | _is_huge(y) | (greater < 1e-15)


def _is_rare_power(x: Value, y: Value) -> Value:
    return ~((abs(y) <= logarithms.GREATEST_EXPONENT) & (abs(x) < math.inf)) | (x.equals(0) & (y <= 0))


def _is_large_angle(x: Value) -> Value:
    return abs(x) > trigonometry.GREATEST_ANGLE


def _sinh(x: Value) -> Value:
    gain = elementary.expm1(abs(x))
    return ((gain + gain / (gain + 1)) * 0.5).apply("copysign", x)


def _cosh(x: Value) -> Value:
    growth = elementary.exp(abs(x))
    return growth * 0.5 + 0.5 / growth


def _asinh(x: Value) -> Value:
    return logarithms.log1p(abs(x) + x * x / (1 + (x * x + 1).apply("sqrt"))).apply("copysign", x)


def _acosh(x: Value) -> Value:
    return (x < 1).select(math.nan, logarithms.log1p(x - 1 + ((x - 1) * (x + 1)).apply("sqrt")))


def _atanh(x: Value) -> Value:
    return (logarithms.log1p(abs(x) * 2 / (1 - abs(x))) * 0.5).apply("copysign", x)


FUNCTIONS = {
    "exp": _Function(elementary.exp),
    "exp2": _Function(elementary.exp2),
    "expm1": _Function(lambda x: elementary.expm1(x).apply("copysign", x), _nears_overflow),
    "log": _Function(logarithms.log),
    "log2": _Function(logarithms.log2),
    "log10": _Function(logarithms.log10),
    "log1p": _Function(logarithms.log1p),
    "pow": _Function(logarithms.power, _is_rare_power, 2),
    "rough_pow": _Function(partial(logarithms.power, is_rough=True), _is_rare_power, 2),
    "hypot": _Function(lambda x, y: x.code.isa.multiply_add(x, x, y * y).apply("sqrt"), _is_extreme, 2),
    "sin": _Function(trigonometry.sin, _is_large_angle),
    "cos": _Function(trigonometry.cos, _is_large_angle),
    "tan": _Function(trigonometry.tan, _is_large_angle),
    "asin": _Function(trigonometry.asin),
    "acos": _Function(trigonometry.acos),
    "atan": _Function(trigonometry.atan),
    "atan2": _Function(trigonometry.atan2, _is_extreme, 2),
    "sinh": _Function(_sinh, lambda x: _nears_overflow(abs(x))),
    "cosh": _Function(_cosh, lambda x: _nears_overflow(abs(x))),
    "tanh": _Function(tanh),
    "asinh": _Function(_asinh, _is_huge),
    "acosh": _Function(_acosh, _is_huge),
    "atanh": _Function(_atanh, lambda x: abs(x) > 1),
    "erf": _Function(elementary.erf),
    "erfc": _Function(elementary.erfc),
}
# A call that has no effects may be made for all lanes, also where the user's code would skip it.
_PURE = "nounwind", "willreturn", "speculatable", "memory(none)"


def _from_c_library(name: str, result: Value, is_rare: Value, arguments: list[Value]) -> Value:
    """`result`, but for its rare lanes."""
    code, element = result.code, result.element
    staged = [code.stack(result.lanes * element.size) for _ in range(len(arguments) + 1)]
    for place, value in zip(staged, (result, *arguments), strict=True):
        memory.store(place, value)
    with code.loop(0, result.lanes) as lane:
        answer, *given = (place + lane * element.size for place in staged)
        scalars = (memory.load(place, element).ir for place in given)
        exact = code.intrinsic(name.removeprefix("rough_") + "f" * (element == F32), ir_type(element), *scalars)
        memory.store(answer, Value(code, exact, element))
    return is_rare.select(memory.load(staged[0], element, result.lanes), result)


def _compute(name: str, arguments: list[Value]) -> Value:
    function = FUNCTIONS[name]
    result = function.compute(*arguments)
    if not function.is_rare:
        return result
    is_rare = function.is_rare(*arguments)
    return result.code.branch(
        is_rare.any(), lambda: [_from_c_library(name, result, is_rare, arguments)], lambda: [result], likely=False
    )[0]


def symbol(name: str, element: Element, lanes: int = 0) -> str:
    return f"tilejit.{name}.{element}.{lanes}"


def _define(module: ir.Module, name: str, element: Element, lanes: int, features: CpuFeatures) -> ir.Function:
    """The function for vectors of so many lanes, or with 0 for scalars."""
    kind = ir_type(element, lanes)
    signature = ir.FunctionType(kind, [kind] * FUNCTIONS[name].arguments)
    function = ir.Function(module, signature, symbol(name, element, lanes))
    inlining = "alwaysinline" if lanes else "noinline"  # the vectoriser must still see the scalar call
    set.update(function.attributes, (*_PURE, inlining))  # llvmlite's own `add` knows only the older attributes
    code = Code(ir.IRBuilder(function.append_basic_block()), features)
    result = _compute(name, [Value(code, argument, element).as_vector() for argument in function.args])
    code.builder.ret((result if lanes else result.lane(0)).ir)
    return function


def library(called: set[tuple[str, Element]], widths: set[int], features: CpuFeatures) -> ir.Module:
    """These functions, each with its vector forms for so many lanes."""
    module, kept = ir.Module(), []
    for name, element in sorted(called, key=str):
        scalar, *vectors = (_define(module, name, element, lanes, features) for lanes in (0, *sorted(widths)))
        shape = f"{'v' * len(scalar.args)}_{scalar.name}"
        forms = ",".join(f"_ZGV_LLVM_N{each.args[0].type.count}{shape}({each.name})" for each in vectors)
        set.add(scalar.attributes, f'"vector-function-abi-variant"="{forms}"')
        kept += [function.bitcast(ir.IntType(8).as_pointer()) for function in (scalar, *vectors)]
    # So that the optimiser neither drops a vector form before it is needed, nor changes a function's arguments.
    used = ir.GlobalVariable(module, ir.ArrayType(kept[0].type, len(kept)), "llvm.compiler.used")
    used.linkage, used.section, used.initializer = "appending", "llvm.metadata", ir.Constant.literal_array(kept)
    return module
