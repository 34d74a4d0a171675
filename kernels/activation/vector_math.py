"""Vector forms of the C library's math functions, which LLVM's vectoriser puts into a user's activation.

Each is given to it as a function of scalars that names its vector form. Both compute the same bits.
"""

import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from llvmlite import binding, ir

from ...hwinfo import CpuFeatures
from ..dtypes import F32, F64, Element
from ..jit.compiling import on_large_stack
from ..registry import vector_bytes, vector_registers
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
_CALL = re.compile(rf"(\bcall [^@\n]*\b(float|double) )@(?:llvm\.)?({'|'.join(FUNCTIONS)})(?:f|\.f32|\.f64)?\(")
_REGISTER = r'%(?:"[^"]*"|[-\w$.]+)'
_WIDE_POWER = re.compile(rf"(({_REGISTER}) = [^@\n]*\bdouble )@(?:llvm\.pow\.f64|pow)\(")
_KEEPS_RELATIVE_ERROR = re.compile(rf"({_REGISTER}) = (?:fmul|fdiv|fneg|select|phi) ")
_NARROWS = re.compile(r"= fptrunc |store double .*%retptr,")
_TYPES = {"float": F32, "double": F64}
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


def _define(module: ir.Module, name: str, element: Element, lanes: int, features: CpuFeatures) -> ir.Function:
    """The function for vectors of so many lanes, or with 0 for scalars."""
    kind = ir_type(element, lanes)
    signature = ir.FunctionType(kind, [kind] * FUNCTIONS[name].arguments)
    function = ir.Function(module, signature, f"tilejit.{name}.{element}.{lanes}")
    inlining = "alwaysinline" if lanes else "noinline"  # the vectoriser must still see the scalar call
    set.update(function.attributes, (*_PURE, inlining))  # llvmlite's own `add` knows only the older attributes
    code = Code(ir.IRBuilder(function.append_basic_block()), features)
    result = _compute(name, [Value(code, argument, element).as_vector() for argument in function.args])
    code.builder.ret((result if lanes else result.lane(0)).ir)
    return function


def _library(called: set[tuple[str, Element]], widths: list[int], features: CpuFeatures) -> ir.Module:
    module, kept = ir.Module(), []
    for name, element in sorted(called, key=str):
        scalar, *vectors = (_define(module, name, element, lanes, features) for lanes in (0, *widths))
        shape = f"{'v' * len(scalar.args)}_{scalar.name}"
        forms = ",".join(f"_ZGV_LLVM_N{each.args[0].type.count}{shape}({each.name})" for each in vectors)
        set.add(scalar.attributes, f'"vector-function-abi-variant"="{forms}"')
        kept += [function.bitcast(ir.IntType(8).as_pointer()) for function in (scalar, *vectors)]
    # So that the optimiser neither drops a vector form before it is needed, nor changes a function's arguments.
    used = ir.GlobalVariable(module, ir.ArrayType(kept[0].type, len(kept)), "llvm.compiler.used")
    used.linkage, used.section, used.initializer = "appending", "llvm.metadata", ir.Constant.literal_array(kept)
    return module


def _body_of(function: str) -> re.Pattern[str]:
    return re.compile(rf'(?ms)^define [^\n]*@"?{re.escape(function)}"?\(.*?^}}')


def _is_only_narrowed(register: str, lines: list[str]) -> bool:
    """Whether a float64 goes nowhere but to float32 or the function's result, by steps that keep its relative error."""
    reached = [register]
    for each in reached:
        for line in lines:
            if each in re.findall(_REGISTER, line.split(" = ")[-1]) and not _NARROWS.search(line):
                if not (step := _KEEPS_RELATIVE_ERROR.search(line)):
                    return False
                reached += {step[1]} - set(reached)
    return True


def _with_rough_powers(text: str, function: str) -> str:
    """Numba works out `x ** 1.7` in float64 for a float32 `x`. Its last digits take half the time."""

    def rewrite(body: re.Match[str]) -> str:
        lines = body[0].splitlines()[1:]
        return _WIDE_POWER.sub(
            lambda call: f"{call[1]}@rough_pow(" if _is_only_narrowed(call[2], lines) else call[0], body[0]
        )

    return _body_of(function).sub(rewrite, text)


@cache
def vectorisable(
    module: binding.ModuleRef, function: str, element: Element, features: CpuFeatures
) -> tuple[list[binding.ModuleRef], list[int]]:
    """The modules to link for an activation on `element`, and the numbers of lanes that suit a loop around it.

    Those fill one register or several. Several hide the latency of a polynomial, as their steps take turns.
    """
    text = on_large_stack(partial(str, module))  # LLVM needs much of a small stack to print a float
    if element == F32:
        text = _with_rough_powers(text, function)
    is_wide = any(re.search(r"\bdouble\b", body) for body in _body_of(function).findall(text))
    lanes = vector_bytes(features) // (F64 if is_wide else element).size
    called = {(name, kind) for _, kind, name in _CALL.findall(text)}
    if not called or not (features.fma or features.neon):
        return [module], [lanes]
    text = _CALL.sub(lambda call: f"{call[1]}@tilejit.{call[3]}.{_TYPES[call[2]]}.0(", text)
    for name, kind in called:
        text += f"declare {kind} @tilejit.{name}.{_TYPES[kind]}.0({', '.join([kind] * FUNCTIONS[name].arguments)})\n"
    widths = [lanes, lanes * vector_registers(features) // 8]
    library = _library({(name, _TYPES[kind]) for name, kind in called}, widths, features)
    return [binding.parse_assembly(text), binding.parse_assembly(str(library))], widths
