"""The rules for types: what a product returns, what it sums in, and which mixtures are refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from ... import registry
from ...activation import catalogue
from ...activation.user_function import UserFunction
from ...dtypes import BOOL, F32, F64, I8, I32, PYTHON_FLOAT, U8, Element, integer
from ...runtime.call import OUT
from ...runtime.operation import Signature
from ...tiles.arithmetic import default_result
from ...tiles.panels import PanelLayout
from ..epilogue.steps import INTEGER_ACTIVATIONS
from ..scatter.runs import Scattering
from ..scatter.tiny import KnownAxis
from ..slots import ALPHA, BETA, BIAS, GATE, LEFT, LEFT_ZERO, OUT_ZERO, PARAMETER, RESIDUAL, RIGHT, RIGHT_ZERO, UPPER

EPILOGUE_SLOTS = (ALPHA, BETA, BIAS, RESIDUAL, PARAMETER, UPPER)


@dataclass(frozen=True)
class TypeConfig:
    """All that follows from a call's types alone.

    `real` is the float type of the epilogue, or None if it is in integers. The products are summed in that type too,
    unless they are `exact`; complex ones have parts of that type.
    If `never_wraps`, an integer that does not fit the result is an error.
    `scatter` is the `Scatter.key` of a product with scattered operands. In a stack of tiny ones, it has their `axes`.
    `fast` is 0 unless float sums may be made by the methods that multiply less; it is then a `Packed.balance`.
    """

    signature: Signature
    layout: PanelLayout | None
    result: Element
    real: Element | None
    exact: bool
    never_wraps: bool
    scatter: int = 0
    fast: int = 0
    axes: tuple[KnownAxis, ...] = ()

    def scattering(self, slot: int) -> Scattering | None:
        return Scattering.decode(self.scatter, slot)

    @property
    def is_quantized(self) -> bool:
        return bool(self.layout and self.layout.is_quantized)

    @property
    def activation(self) -> str | UserFunction | None:
        return catalogue.from_number(self.signature.activation)

    @property
    def variant(self) -> registry.Variant | None:
        return registry.from_number(self.signature.variant, "gemm") if self.signature.variant else None

    @property
    def has_zero_points(self) -> bool:
        return self.signature.has(LEFT_ZERO) or self.signature.has(RIGHT_ZERO)

    @property
    def has_gate(self) -> bool:
        return self.signature.has(GATE) and self.signature.operation != "qgemm"

    @property
    def epilogue_slots(self) -> tuple[int, ...]:
        """The operands that the call has beside a, b and `out`. All are broadcast against the result."""
        return tuple(filter(self.signature.has, (*EPILOGUE_SLOTS, LEFT_ZERO, RIGHT_ZERO, OUT_ZERO)))

    @property
    def wrapping_type(self) -> Element | None:
        """The type in which sums of integers wider than 16 bits wrap before an activation sees them."""
        a, b = (self.signature.element(slot).native_order for slot in (LEFT, RIGHT))
        size = max(default_result(a, b).size, self.result.size)
        return integer(size, a.is_signed or b.is_signed) if max(a.size, b.size) > 2 else None

    @property
    def has_exact_bias(self) -> bool:
        """Whether the bias is added as an integer, before any rounding."""
        return self.signature.has(BIAS) and (self.signature.operation == "qgemm" or self.real is None)


def asked_result(signature: Signature) -> Element | None:
    out = signature.element(OUT).native_order if signature.has(OUT) else None
    if out and signature.dtype and out != signature.dtype:
        raise TypeError(f"dtype is {signature.dtype} but out holds {out}; make them agree, or leave dtype out")
    return signature.dtype or out


def _held(signature: Signature, slot: int) -> str:
    is_number = signature.codes[slot] == PYTHON_FLOAT
    return "a float, or an int beyond 64 bits" if is_number else signature.element(slot).name


def _refuse_floats(signature: Signature, slots: Sequence[int], result: Element) -> None:
    remedy = "pass a float dtype, such as dtype=np.float32"
    for slot in slots:
        if signature.has(slot) and signature.element(slot).is_float:
            held = _held(signature, slot)
            raise TypeError(f"{signature.name(slot)} is {held}, which the {result} result would truncate; {remedy}")
    activation = catalogue.from_number(signature.activation)
    if activation and activation not in INTEGER_ACTIVATIONS:
        name = activation if isinstance(activation, str) else activation.dispatcher.__name__
        raise TypeError(f"activation {name} gives floats, which the {result} result would truncate; {remedy}")


def refuse_losses(signature: Signature, slots: Sequence[int], result: Element) -> None:
    """Raises TypeError if the result would drop the imaginary part or the fraction of one of these operands."""
    for slot in filter(signature.has, slots):
        if signature.element(slot).is_complex and not result.is_complex:
            raise TypeError(
                f"{signature.name(slot)} is {signature.element(slot).name}, and the {result} result would lose its "
                "imaginary part; pass a complex dtype or out"
            )
    if result.kind not in "fc":
        _refuse_floats(signature, slots, result)


def working_float(*elements: Element) -> Element:
    """The float type in which products of these types are summed, or of which their complex sums are made."""
    return F64 if any(each.part == F64 or (each.kind in "iu" and each.size >= 4) for each in elements) else F32


def _for_gemm(signature: Signature, layout: PanelLayout | None) -> TypeConfig:
    a, b = signature.element(LEFT).native_order, signature.element(RIGHT).native_order
    asked = asked_result(signature)
    result = asked or default_result(a, b)
    if layout and layout.is_quantized and not a.is_float:
        raise TypeError(f"a is {a}, but quantized weights take float rows; use pack and qgemm for integers")
    if result.is_complex and signature.activation:
        raise TypeError(f"activations take real numbers, but the result is {result}; leave activation out")
    if result.kind not in "fc" and signature.has(GATE):
        raise TypeError(f"gate needs a float result, not {result}; pass a float dtype, such as dtype=np.float32")
    refuse_losses(signature, (LEFT, RIGHT, *EPILOGUE_SLOTS, GATE), result)
    if result.kind in "fc":
        return TypeConfig(signature, layout, result, working_float(a, b, result), a.size == b.size == 1, False)
    if result == BOOL and (a != BOOL or b != BOOL or signature.activation or any(map(signature.has, EPILOGUE_SLOTS))):
        raise TypeError("a bool result needs two bool operands and nothing added to them; pass an integer dtype")
    return TypeConfig(signature, layout, result, None, True, not asked and max(a.size, b.size) <= 2 and result != BOOL)


def _for_qgemm(signature: Signature, layout: PanelLayout | None) -> TypeConfig:
    if layout and layout.is_quantized:
        raise TypeError("b holds quantized weights, which gemm takes; qgemm takes pack(b) of int8 or uint8")
    for slot in (LEFT, RIGHT):
        if signature.element(slot) not in (I8, U8):
            raise TypeError(f"{signature.name(slot)} is {signature.element(slot)}, but qgemm takes int8 or uint8")
    for slot in (BIAS, LEFT_ZERO, RIGHT_ZERO, OUT_ZERO):
        if signature.has(slot) and signature.element(slot).kind not in "iu":
            raise TypeError(f"{signature.name(slot)} is {_held(signature, slot)}, but qgemm needs integers there")
    asked = asked_result(signature)
    result = asked or (F32 if signature.has(ALPHA) else I32)
    if result == BOOL:
        raise TypeError("qgemm cannot give bool; use int32, a float type, int8 or uint8")
    if signature.has(OUT_ZERO) and result.size != 1:
        raise TypeError(f"out_zero_point is for int8 and uint8 results, but the result is {result}; pass dtype")
    if result.is_float or result.size == 1:
        return TypeConfig(
            signature, layout, result, F64 if result == F64 and not signature.has(ALPHA) else F32, True, False
        )
    if signature.has(ALPHA):
        raise TypeError(f"scale gives floats, which the {result} result would truncate; use a float or 8-bit dtype")
    _refuse_floats(signature, EPILOGUE_SLOTS, result)
    return TypeConfig(signature, layout, result, None, True, not asked)


@cache
def type_config_for(signature: Signature, layout: PanelLayout | None) -> TypeConfig:
    """Raises TypeError for a mixture of types that has no right answer."""
    config = (_for_qgemm if signature.operation == "qgemm" else _for_gemm)(signature, layout)
    if isinstance(config.activation, UserFunction) and config.real:
        config.activation.lowered(config.real)
    return config
