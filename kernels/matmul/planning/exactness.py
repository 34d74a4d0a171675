"""Which arithmetics give the promised sums, from the ranges of the operands. The narrowest is the fastest."""

from typing import NamedTuple

from ... import registry
from ...dtypes import BOOL, F64, I8, I16, I32, I64, U8, Element, complex_of
from ...jit.native import native
from ...jit.primitives import bit_length
from ...registry import Arithmetic
from ...tiles.arithmetic import arithmetics
from ..epilogue.bounds import I128, ZERO, Bounds
from ..epilogue.pipeline import Epilogue
from ..slots import BIAS, LEFT, LEFT_ZERO, RIGHT, RIGHT_ZERO
from .epilogue_plan import float_epilogue, integer_epilogue
from .problem_key import ProblemKey
from .type_config import TypeConfig

NEGATIVE = 128
_ANY_DEPTH = 1 << 30
_LEAST_DEPTH_BLOCK = 64
ALL_BUT_SIGN = (1 << 63) - 1

BYTES = (registry.MIXED_BYTES, registry.SIGNED_BYTES, *registry.BYTE_MATRICES)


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
    """`options` has each valid arithmetic, with its deepest exact block. The epilogue has no accesses yet."""

    epilogue: Epilogue
    left: Range
    right: Range
    options: dict[Arithmetic, int]
    reason: str

    @property
    def total(self) -> Element:
        """The type in which the blocks of the depth are added up."""
        return self.epilogue.total


def _kept_bits(config: TypeConfig) -> int | None:
    """How many low bits of a sum decide the result, or None if its true value does."""
    if config.real or config.never_wraps or config.result == BOOL:
        return None
    if config.activation:
        return config.wrapping_type.bits if config.wrapping_type else None
    return config.result.bits


def _scanned_bias(config: TypeConfig, problem: ProblemKey) -> Bounds:
    element = config.signature.element(BIAS).native_order
    values = Range.of(element, problem.magnitudes[2])
    # A scan reports a uint64 from 2 ** 63 on as negative.
    return Bounds(-values.signed << values.bits, (1 << values.bits) - 1) if values.fits(element) else Bounds.of(element)


def _epilogue_of_integers(config: TypeConfig, problem: ProblemKey, bound: int, kept_bits: int | None) -> Epilogue:
    """For sums whose magnitudes are at most `bound`."""
    scanned = {BIAS: _scanned_bias(config, problem)} if config.has_exact_bias else {}
    sums = Bounds(-bound, bound)
    if config.real:  # the result is rounded anyway, so float64 will do for a huge bias
        sums += scanned.get(BIAS, ZERO)
        return float_epilogue(config, next((each for each in (I32, I64) if sums.fits(each)), F64))
    total = next((each for each in (I32, I64) if sums.fits(each) or (kept_bits and kept_bits <= each.bits)), I128)
    return integer_epilogue(config, total, sums, scanned)


def _integer_sums(config: TypeConfig, problem: ProblemKey) -> Sums:
    signature, kept_bits = config.signature, _kept_bits(config)
    a, b = signature.element(LEFT).native_order, signature.element(RIGHT).native_order
    left, right = Range.of(a, problem.magnitudes[0]), Range.of(b, problem.magnitudes[1])
    if kept_bits:
        left, right = (Range(kept_bits - 1, True) if side.bits >= kept_bits else side for side in (left, right))
    term_bits = (
        left.bits + right.bits + signature.has(LEFT_ZERO) * left.signed + signature.has(RIGHT_ZERO) * right.signed
    )
    epilogue = _epilogue_of_integers(config, problem, problem.depth << term_bits, kept_bits)
    total = epilogue.total

    limits = {registry.INT64: _ANY_DEPTH}
    if not (kept_bits and kept_bits <= 32) and total != I128:  # no instruction converts a float to int128
        limits[registry.FLOAT64] = 1 << 53 >> term_bits
    limits[registry.INT32] = _ANY_DEPTH if total == I32 else (1 << 31) - 1 >> term_bits
    in_int32 = arithmetics(left.narrowest, right.narrowest, I32)
    if registry.INT16_PAIRS in in_int32:
        if (total in (I64, I128) and right.bits > 8) or (config.variant and signature.operation == "gemm"):
            whole = max(left.bits, right.bits)  # in a swapped product, the side that is split is the left
            limits[registry.SPLIT_INT16_PAIRS] = (1 << 31) - 1 >> whole + 8
        limits[registry.INT16_PAIRS] = limits[registry.INT32]
    limits |= {arithmetic: 1 << 14 for arithmetic in reversed(in_int32) if arithmetic in BYTES}
    options = {
        arithmetic: max(limit, 1) if limit >= problem.depth else limit // 32 * 32
        for arithmetic, limit in reversed(limits.items())
        if limit >= min(_LEAST_DEPTH_BLOCK, problem.depth)
    }
    extent = "the range of the operands' values" if any(problem.magnitudes[:2]) else "any values of these types"
    return Sums(epilogue, left, right, options, f"exact for {extent}")


def sums_for(config: TypeConfig, problem: ProblemKey) -> Sums:
    if config.exact:
        return _integer_sums(config, problem)
    assert config.real
    unused = Range(0, False)
    if config.is_quantized:
        grouped = [each for each in arithmetics(U8, I8, I32) if each.group > 1 and each.right.is_signed]
        reason = "a's rows are quantized to meet the weights"
        return Sums(float_epilogue(config, config.real), unused, unused, dict.fromkeys(grouped, _ANY_DEPTH), reason)
    a, b = (config.signature.element(slot).native_order for slot in (LEFT, RIGHT))
    total = complex_of(config.real) if a.is_complex or b.is_complex else config.real
    options = dict.fromkeys(arithmetics(a, b, total), _ANY_DEPTH)
    reason = "sums are never narrower than the operands or the result"
    return Sums(float_epilogue(config, total), unused, unused, options, reason)
