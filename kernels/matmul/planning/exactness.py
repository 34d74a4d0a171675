"""Which arithmetics give the promised sums, from the ranges of the operands. The narrowest is the fastest."""

from typing import NamedTuple

from ... import registry
from ...registry import Arithmetic
from ...runtime import elements
from ...runtime.call import ALPHA, BETA, BIAS, LEFT, LEFT_ZERO, RESIDUAL, RIGHT, RIGHT_ZERO
from ...runtime.elements import BF16, BOOL, F32, F64, I8, I16, I32, I64, U8, Element
from ...runtime.native import native
from ...runtime.primitives import bit_length
from .facts import Facts
from .recipe import Recipe, default_result

NEGATIVE = 128
_ANY_DEPTH = 1 << 30
_LEAST_DEPTH_BLOCK = 64
ALL_BUT_SIGN = (1 << 63) - 1

BYTES = (registry.MIXED_BYTES, registry.SIGNED_BYTES)


@native
def magnitude_of(scanned: int) -> int:
    """One more than the bits that a scan found in use, plus NEGATIVE if any value is."""
    return bit_length(scanned & ALL_BUT_SIGN) + 1 + NEGATIVE * (scanned < 0)


class Range(NamedTuple):
    """Values below 2 ** bits, and if `signed` down to -2 ** bits."""

    bits: int
    signed: bool

    @classmethod
    def of(cls, element: Element, magnitude: int = 0) -> "Range":
        if magnitude:
            return cls(magnitude % NEGATIVE - 1, magnitude >= NEGATIVE)
        return cls(1 if element == BOOL else element.bits - element.is_signed, element.is_signed)

    def fits(self, element: Element) -> bool:
        return self.bits <= element.bits - element.is_signed and (element.is_signed or not self.signed)

    def byte(self, preferred: Element) -> Element | None:
        """A byte type that holds the range."""
        return next((element for element in (preferred, I8, U8) if self.fits(element)), None)


class Sums(NamedTuple):
    """`total` holds the sum of the depth blocks. `options` has each valid arithmetic, with its deepest exact block."""

    total: Element
    working: Element
    checked: bool
    left: Range
    right: Range
    options: dict[Arithmetic, int]


def _integer_sums(recipe: Recipe, facts: Facts) -> Sums:
    request, result = recipe.request, recipe.result
    a, b = request.element(LEFT).native, request.element(RIGHT).native
    left, right = Range.of(a, facts.magnitudes[0]), Range.of(b, facts.magnitudes[1])
    working = result
    if recipe.activation and not recipe.real:  # it sees the sum as the default type holds it, before any narrowing
        default = default_result(a, b)
        working = default if default.size > result.size and not default.is_float else result
    wraps = not (recipe.real or recipe.never_wraps or result == BOOL)
    if wraps:  # only the low bits count
        narrow = Range(working.bits - 1, True)
        left, right = (narrow if side.bits >= working.bits else side for side in (left, right))
    term_bits = left.bits + right.bits + request.has(LEFT_ZERO) * left.signed + request.has(RIGHT_ZERO) * right.signed
    bound = facts.depth << term_bits
    if recipe.has_exact_bias:
        bound += 1 << Range.of(request.element(BIAS).native, facts.magnitudes[2]).bits
    may_grow = recipe.activation == "PReLU" or (recipe.activation == "Clamp" and recipe.never_wraps)
    if not recipe.real and (may_grow or any(map(request.has, (ALPHA, BETA, RESIDUAL)))):
        bound = 1 << 64
    total = I32 if bound < 1 << 31 or (wraps and working.size <= 4) else I64
    if recipe.real and bound >= 1 << 63:  # only a bias gets this large, and the result is rounded anyway
        total = F64
    checked = recipe.never_wraps and bound >= 1 << result.bits - 1
    if checked or result == BOOL:
        working = total
    elif not recipe.activation:
        working = elements.integer(max(total.size, result.size))

    limits = {registry.INT64: _ANY_DEPTH}
    if not (wraps and working.size <= 4):
        limits[registry.FLOAT64] = 1 << max(53 - term_bits, 0)
    limits[registry.INT32] = _ANY_DEPTH if total == I32 else (1 << 31) - 1 >> term_bits
    if left.fits(I16) and right.fits(I16):
        if (total == I64 and right.bits > 8) or (recipe.variant and request.operation == "gemm"):
            whole = max(left.bits, right.bits)  # in a swapped product, the side that is split is the left
            limits[registry.SPLIT_INT16_PAIRS] = (1 << 31) - 1 >> whole + 8
        limits[registry.INT16_PAIRS] = limits[registry.INT32]
    if left.byte(I8) and right.byte(I8):
        limits |= dict.fromkeys(BYTES, 1 << 14)
    options = {
        arithmetic: max(limit, 1) if limit >= facts.depth else limit // 32 * 32
        for arithmetic, limit in reversed(limits.items())
        if limit >= min(_LEAST_DEPTH_BLOCK, facts.depth)
    }
    return Sums(total, recipe.real or working, checked, left, right, options)


def sums_for(recipe: Recipe, facts: Facts) -> Sums:
    if recipe.exact:
        return _integer_sums(recipe, facts)
    assert recipe.real
    unused = Range(0, False)
    if recipe.is_quantized:
        arithmetics = [*BYTES, registry.INT16_PAIRS]
        return Sums(F32, recipe.real, False, unused, unused, dict.fromkeys(arithmetics, _ANY_DEPTH))
    arithmetics = [registry.FLOAT64 if recipe.real == F64 else registry.FLOAT32]
    if recipe.real == F32 and {recipe.request.element(slot).native for slot in (LEFT, RIGHT)} == {BF16}:
        arithmetics.insert(0, registry.BFLOAT16_PAIRS)
    return Sums(recipe.real, recipe.real, False, unused, unused, dict.fromkeys(arithmetics, _ANY_DEPTH))
