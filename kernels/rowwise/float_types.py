"""The type rule of every row-wise operation: floats in, and the same type out."""

from ..dtypes import Element
from ..runtime.call import OUT
from ..runtime.operation import Signature


def float_type(element: Element, name: str, operation: str) -> Element:
    if not element.is_float:
        raise TypeError(
            f"{name} is {element.native_order}, but {operation} takes float16, bfloat16, float32 or float64"
        )
    return element.native_order


def result_like(signature: Signature, slot: int) -> Element:
    """The float type of x, which is in `slot`. Raises if `out` has another."""
    x = float_type(signature.element(slot), "x", signature.operation)
    if signature.has(OUT) and signature.element(OUT).native_order != x:
        raise TypeError(f"out holds {signature.element(OUT).native_order}, but the result has x's type, {x}")
    return x
