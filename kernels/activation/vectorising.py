"""Rewrites the IR that Numba made of a user's activation, so that LLVM can vectorise a loop around it."""

import re
from functools import cache, partial
from typing import NamedTuple

from llvmlite import binding

from ...hwinfo import CpuFeatures
from ..dtypes import F32, F64, Element
from ..jit.compiling import on_large_stack
from ..registry import vector_bytes, vector_registers
from .vector_math import FUNCTIONS, library, symbol

_TYPES = {"float": F32, "double": F64}
_REGISTER = r'%(?:"[^"]*"|[-\w$.]+)'
_CALL = re.compile(rf"(\bcall [^@\n]*\b(float|double) )@(?:llvm\.)?({'|'.join(FUNCTIONS)})(?:f|\.f32|\.f64)?\(")
_WIDE_POWER = re.compile(rf"(({_REGISTER}) = [^@\n]*\bdouble )@(?:llvm\.pow\.f64|pow)\(")
_KEEPS_RELATIVE_ERROR = re.compile(rf"({_REGISTER}) = (?:fmul|fdiv|fneg|select|phi) ")
_NARROWS = re.compile(r"= fptrunc |store double .*%retptr,")
_HAS_VECTOR_FORM = re.compile(
    r"= (f?add|f?sub|f?mul|fdiv|fneg|[fi]cmp|select|phi|and|or|xor|fpext|fptrunc|[su]itofp|[sz]ext) "
    r"|@llvm\.(fabs|sqrt|copysign|floor|ceil|trunc|minnum|maxnum)\.|^ +(br|ret) |^ +store .*%(retptr|excinfo),"
)


class Vectorisable(NamedTuple):
    """The `modules` to link. `widths` are the numbers of lanes to ask for, least first, or none to leave it to LLVM."""

    modules: list[binding.ModuleRef]
    widths: tuple[int, ...] = ()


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


def _with_rough_powers(body: str) -> str:
    """Numba works out `x ** 1.7` in float64 for a float32 `x`. Its last digits take half the time."""
    lines = body.splitlines()
    return _WIDE_POWER.sub(lambda call: f"{call[1]}@rough_pow(" if _is_only_narrowed(call[2], lines) else call[0], body)


def _is_sure_to_vectorise(body: str) -> bool:
    """If it has only plain arithmetic and no loop. When LLVM is asked for a width and fails, it prints a complaint."""
    passed: set[str] = set()
    for line in filter(None, body.splitlines()):
        jumps_back = passed & set(re.findall(rf"label ({_REGISTER})", line))
        if not line.startswith(" "):
            passed.add("%" + line.partition(":")[0])
        elif jumps_back or not (_HAS_VECTOR_FORM.search(line) or _CALL.search(line)):
            return False
    return True


@cache
def vectorisable(module: binding.ModuleRef, function: str, element: Element, features: CpuFeatures) -> Vectorisable:
    """For a `function` whose result becomes `element`. Its calls are turned to those of `vector_math`."""
    text = on_large_stack(partial(str, module))  # LLVM needs much of a small stack to print a float
    head = rf'^define [^\n]*@"?{re.escape(function)}"?\([^\n]*\)(?: \w*unnamed_addr)?'  # function attributes come next
    found = re.search(rf"(?ms){head}([^\n]*\n)(.*?)^}}", text)
    if not (found and _CALL.search(text) and (features.fma or features.neon)):
        return Vectorisable([module])
    body = _with_rough_powers(found[2]) if element == F32 else found[2]
    is_sure = _is_sure_to_vectorise(body)
    inlining = " alwaysinline" if is_sure else ""  # llvmlite 0.46's `add_function_attribute` would mark the result
    text = text[: found.start(1)] + inlining + found[1] + body + text[found.end(2) :]
    called = {(name, kind) for _, kind, name in _CALL.findall(text)}
    text = _CALL.sub(lambda call: f"{call[1]}@{symbol(call[3], _TYPES[call[2]])}(", text)
    for name, kind in called:
        text += f"declare {kind} @{symbol(name, _TYPES[kind])}({', '.join([kind] * FUNCTIONS[name].arguments)})\n"
    rewritten = binding.parse_assembly(text)

    # A loop that has any float64 in it is given the lanes of that type.
    own_lanes, least_lanes = (vector_bytes(features) // each.size for each in (element, F64))
    widths: tuple[int, ...] = ()
    if is_sure:
        lanes = least_lanes if "double" in body else own_lanes
        widths = lanes, lanes * vector_registers(features) // 8  # several registers hide a polynomial's latency
    forms = library({(name, _TYPES[kind]) for name, kind in called}, set(widths or (own_lanes, least_lanes)), features)
    return Vectorisable([rewritten, binding.parse_assembly(str(forms))], widths)
