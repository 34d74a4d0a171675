"""The rules for types: what a product returns, what it sums in, and which mixtures are refused."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ... import registry
from ...activation import catalogue
from ...activation.functions import BUILTINS
from ...activation.user_function import UserFunction
from ...runtime import elements
from ...runtime.call import (
    ALPHA,
    BETA,
    BIAS,
    LEFT,
    LEFT_ZERO,
    OUT,
    OUT_ZERO,
    PARAMETER,
    RESIDUAL,
    RIGHT,
    RIGHT_ZERO,
    UPPER,
)
from ...runtime.elements import BOOL, F32, F64, I8, I32, I64, U8, Element
from ...runtime.request import Request
from ...subgroup.panels import PanelLayout

EPILOGUE_SLOTS = (ALPHA, BETA, BIAS, RESIDUAL, PARAMETER, UPPER)


@dataclass(frozen=True)
class Recipe:
    """All that follows from a call's types alone.

    `real` is the float type of the epilogue, or None if it is in integers. The products are summed in that type too,
    unless they are `exact`. If `never_wraps`, an integer that does not fit the result is an error.
    """

    request: Request
    layout: PanelLayout | None
    result: Element
    real: Element | None
    exact: bool
    never_wraps: bool

    @property
    def is_quantized(self) -> bool:
        return bool(self.layout and self.layout.scale_depth)

    @property
    def activation(self) -> str | UserFunction | None:
        return catalogue.from_number(self.request.activation)

    @property
    def variant(self) -> registry.Variant | None:
        return registry.from_number(self.request.variant, "gemm") if self.request.variant else None

    @property
    def has_exact_bias(self) -> bool:
        """Whether the bias joins the integer sum, and so counts toward its range."""
        return self.request.has(BIAS) and (self.request.operation == "qgemm" or self.real is None)


def default_result(a: Element, b: Element) -> Element:
    """`np.matmul`'s type, except that small integers get room for their sums."""
    if not (a.is_float or b.is_float or a == b == BOOL) and max(a.size, b.size) <= 2:
        return I32 if a.size == b.size == 1 else I64
    return elements.from_dtype(np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[2])


def _asked_result(request: Request) -> Element | None:
    out = request.element(OUT).native if request.has(OUT) else None
    if out and request.dtype and out != request.dtype:
        raise TypeError(f"dtype is {request.dtype} but out holds {out}; make them agree, or leave dtype out")
    return request.dtype or out


def _refuse_floats(request: Request, slots: tuple[int, ...], result: Element) -> None:
    remedy = "pass a float dtype, such as dtype=np.float32"
    for slot in slots:
        if request.has(slot) and request.element(slot).is_float:
            held = request.element(slot).native
            raise TypeError(f"{request.name(slot)} is {held}, which the {result} result would truncate; {remedy}")
    activation = catalogue.from_number(request.activation)
    if activation and not (isinstance(activation, str) and BUILTINS[activation].takes_integers):
        name = activation if isinstance(activation, str) else activation.dispatcher.__name__
        raise TypeError(f"activation {name} gives floats, which the {result} result would truncate; {remedy}")


def _for_gemm(request: Request, layout: PanelLayout | None) -> Recipe:
    a, b = request.element(LEFT).native, request.element(RIGHT).native
    asked = _asked_result(request)
    result = asked or default_result(a, b)
    if layout and layout.scale_depth and not a.is_float:
        raise TypeError(f"a is {a}, but quantized weights take float rows; use pack and qgemm for integers")
    if result.is_float:
        is_double = any(side == F64 or (not side.is_float and side.size >= 4) for side in (a, b, result))
        return Recipe(request, layout, result, F64 if is_double else F32, a.size == b.size == 1, False)
    _refuse_floats(request, (LEFT, RIGHT, *EPILOGUE_SLOTS), result)
    if result == BOOL and (a != BOOL or b != BOOL or request.activation or any(map(request.has, EPILOGUE_SLOTS))):
        raise TypeError("a bool result needs two bool operands and nothing added to them; pass an integer dtype")
    return Recipe(request, layout, result, None, True, not asked and max(a.size, b.size) <= 2 and result != BOOL)


def _for_qgemm(request: Request, layout: PanelLayout | None) -> Recipe:
    if layout and layout.scale_depth:
        raise TypeError("b holds quantized weights, which gemm takes; qgemm takes pack(b) of int8 or uint8")
    for slot in (LEFT, RIGHT):
        if request.element(slot) not in (I8, U8):
            raise TypeError(f"{request.name(slot)} is {request.element(slot)}, but qgemm takes int8 or uint8")
    for slot in (BIAS, LEFT_ZERO, RIGHT_ZERO, OUT_ZERO):
        if request.has(slot) and request.element(slot).kind not in "iu":
            raise TypeError(f"{request.name(slot)} is {request.element(slot)}, but qgemm needs integers there")
    asked = _asked_result(request)
    result = asked or (F32 if request.has(ALPHA) else I32)
    if result == BOOL:
        raise TypeError("qgemm cannot give bool; use int32, a float type, int8 or uint8")
    if request.has(OUT_ZERO) and result.size != 1:
        raise TypeError(f"out_zero_point is for int8 and uint8 results, but the result is {result}; pass dtype")
    if result.is_float or result.size == 1:
        return Recipe(request, layout, result, F64 if result == F64 and not request.has(ALPHA) else F32, True, False)
    if request.has(ALPHA):
        raise TypeError(f"scale gives floats, which the {result} result would truncate; use a float or 8-bit dtype")
    _refuse_floats(request, EPILOGUE_SLOTS, result)
    return Recipe(request, layout, result, None, True, not asked)


@cache
def recipe_for(request: Request, layout: PanelLayout | None) -> Recipe:
    """Raises TypeError for a mixture of types that has no right answer."""
    recipe = (_for_qgemm if request.operation == "qgemm" else _for_gemm)(request, layout)
    if isinstance(recipe.activation, UserFunction) and recipe.real:
        recipe.activation.lowered(recipe.real)
    return recipe
