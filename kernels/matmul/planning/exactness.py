"""Which arithmetics give the promised sums, from the ranges of the operands. The narrowest is the fastest."""

from typing import NamedTuple

from ... import dtypes, registry
from ...dtypes import BOOL, F64, I8, I16, I32, I64, U8, Element
from ...jit.native import native
from ...jit.primitives import bit_length
from ...registry import Arithmetic
from ...tiles.arithmetic import arithmetics, default_result
from ..slots import ALPHA, BETA, BIAS, LEFT, LEFT_ZERO, RESIDUAL, RIGHT, RIGHT_ZERO
from .problem_key import ProblemKey
from .type_config import TypeConfig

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

    @property
    def narrowest(self) -> Element:
        """The narrowest type that a multiply-add takes and that holds the range, or else int64."""
        return next((element for element in (I8, U8, I16, I32) if self.fits(element)), I64)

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
    reason: str


def _integer_sums(config: TypeConfig, problem: ProblemKey) -> Sums:
    signature, result = config.signature, config.result
    a, b = signature.element(LEFT).native_order, signature.element(RIGHT).native_order
    left, right = Range.of(a, problem.magnitudes[0]), Range.of(b, problem.magnitudes[1])
    working = result
    if config.activation and not config.real:  # it sees the sum as the default type holds it, before any narrowing
        default = default_result(a, b)
        working = default if default.size > result.size and not default.is_float else result
    wraps = not (config.real or config.never_wraps or result == BOOL)
    if wraps:  # only the low bits count
        narrow = Range(working.bits - 1, True)
        left, right = (narrow if side.bits >= working.bits else side for side in (left, right))
    term_bits = (
        left.bits + right.bits + signature.has(LEFT_ZERO) * left.signed + signature.has(RIGHT_ZERO) * right.signed
    )
    bound = problem.depth << term_bits
    if config.has_exact_bias:
        bound += 1 << Range.of(signature.element(BIAS).native_order, problem.magnitudes[2]).bits
    may_grow = config.activation == "PReLU" or (config.activation == "Clamp" and config.never_wraps)
    if not config.real and (may_grow or any(map(signature.has, (ALPHA, BETA, RESIDUAL)))):
        bound = 1 << 64
    total = I32 if bound < 1 << 31 or (wraps and working.size <= 4) else I64
    if config.real and bound >= 1 << 63:  # only a bias gets this large, and the result is rounded anyway
        total = F64
    checked = config.never_wraps and bound >= 1 << result.bits - 1
    if checked or result == BOOL:
        working = total
    elif not config.activation:
        working = dtypes.integer(max(total.size, result.size))

    limits = {registry.INT64: _ANY_DEPTH}
    if not (wraps and working.size <= 4):
        limits[registry.FLOAT64] = 1 << max(53 - term_bits, 0)
    limits[registry.INT32] = _ANY_DEPTH if total == I32 else (1 << 31) - 1 >> term_bits
    in_int32 = arithmetics(left.narrowest, right.narrowest, I32)
    if registry.INT16_PAIRS in in_int32:
        if (total == I64 and right.bits > 8) or (config.variant and signature.operation == "gemm"):
            whole = max(left.bits, right.bits)  # in a swapped product, the side that is split is the left
            limits[registry.SPLIT_INT16_PAIRS] = (1 << 31) - 1 >> whole + 8
        limits[registry.INT16_PAIRS] = limits[registry.INT32]
    limits |= {arithmetic: 1 << 14 for arithmetic in BYTES if arithmetic in in_int32}
    options = {
        arithmetic: max(limit, 1) if limit >= problem.depth else limit // 32 * 32
        for arithmetic, limit in reversed(limits.items())
        if limit >= min(_LEAST_DEPTH_BLOCK, problem.depth)
    }
    extent = "the range of the operands' values" if any(problem.magnitudes[:2]) else "any values of these types"
    return Sums(total, config.real or working, checked, left, right, options, f"exact for {extent}")


def sums_for(config: TypeConfig, problem: ProblemKey) -> Sums:
    if config.exact:
        return _integer_sums(config, problem)
    assert config.real
    unused = Range(0, False)
    if config.is_quantized:
        grouped = [arithmetic for arithmetic in arithmetics(U8, I8, I32) if arithmetic.group > 1]
        reason = "a's rows are quantized to meet the weights"
        return Sums(config.real, config.real, False, unused, unused, dict.fromkeys(grouped, _ANY_DEPTH), reason)
    a, b = (config.signature.element(slot).native_order for slot in (LEFT, RIGHT))
    options = dict.fromkeys(arithmetics(a, b, config.real), _ANY_DEPTH)
    reason = "sums are never narrower than the operands or the result"
    return Sums(config.real, config.real, False, unused, unused, options, reason)
