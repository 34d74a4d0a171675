"""How a number that is passed to a tile operation becomes the tile's type. An integer never wraps on the way."""

from llvmlite import ir
from numba.core.errors import TypingError

from ..dtypes import Element
from ..simd.convert import convert
from ..simd.value import Value


def saturated(number: Value, element: Element) -> Value:
    """An integer, in its own type, brought into the range of another."""
    (low, high), (own_low, own_high) = element.limits, number.element.limits
    return number.at_least(max(low, own_low)).at_most(min(high, own_high))


def checked(number: Value, element: Element, *, raised: bool = False, lowered: bool = False) -> Value:
    """The number as an `element`. An integer out of range does not compile if it is a constant, and else raises.

    If `raised`, one below the range becomes the least value instead. If `lowered`, one above it becomes the greatest.
    """
    if element.kind not in "iu":
        return convert(number, element)
    (low, high), (own_low, own_high) = element.limits, number.element.limits
    least, most = own_low if raised else max(low, own_low), own_high if lowered else min(high, own_high)
    problem = f"is outside the range of {element}, {low} to {high}; cast the tile or the number"
    if isinstance(number.ir, ir.Constant):
        known = (number.ir.constant - own_low) % (1 << number.element.bits) + own_low  # LLVM's constants have no sign
        if not least <= known <= most:
            raise TypingError(f"the number {known} {problem}")
    elif (least, most) != (own_low, own_high):
        number.code.fail_if((number < least) | (number > most), OverflowError, f"a number for a tile {problem}")
    return convert(saturated(number, element) if raised or lowered else number, element)


def component(number: Value, element: Element) -> Value:
    """As WGSL's built-ins take a scalar: clamped for a tile of bytes."""
    is_byte = element.size == 1
    return checked(number, element, raised=is_byte, lowered=is_byte)
