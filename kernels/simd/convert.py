"""Conversions between any two number types, as NumPy's `astype` makes them: one rounding, to nearest-even."""

from ..dtypes import BF16, BOOL, F16, F32, F64, I32, I64, U8, U16, U32, Element, complex_of
from .value import MASK, Value, ir_type


def _cast(value: Value, instruction: str, element: Element) -> Value:
    cast = getattr(value.code.builder, instruction)
    return Value(value.code, cast(value.ir, ir_type(element, value.lanes)), element)


def _to_bfloat16(value: Value) -> Value:
    """In integers, since x86's own instruction flushes subnormals."""
    bits = value.view(U32)
    rounded = bits + ((bits >> 16 & 1) + 0x7FFF)
    return convert(value.differs(value).select(bits | 0x400000, rounded) >> 16, U16).view(BF16)


def _to_float32_rounding_to_odd(value: Value) -> Value:
    """A float64 as a float32 that can be rounded again, to 16 bits, without a double-rounding error."""
    nearest = _cast(value, "fptrunc", F32)
    back = _cast(nearest, "fpext", F64)
    toward_zero = nearest.view(U32) - convert(abs(back) > abs(value), U32)
    return (toward_zero | convert(back.differs(value), U32)).view(F32)


def from_parts(real: Value, imaginary: Value) -> Value:
    """Complex lanes from two vectors of float32 or float64."""
    lanes = real.lanes
    joined = real.shuffle([lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)], imaginary)
    return joined.view(complex_of(real.element))


def convert(value: Value, element: Element) -> Value:
    """Integers wrap when narrowed. Floats become integers by truncation, and must be in range.

    Complex numbers become only other complex numbers.
    """
    source, element = value.element, element.native_order
    if source == element:
        return value
    if source.is_complex:
        assert element.is_complex
        return convert(value.view(source.part), element.part).view(element)
    if element.is_complex:
        real = convert(value, element.part).as_vector()
        return from_parts(real, real.like(0))
    if source == F16:
        return convert(value.code.isa.float16_to_float32(value), element)
    if source == BF16:
        return convert((convert(value.view(U16), U32) << 16).view(F32), element)
    if element == BOOL:
        return convert(value if source == MASK else value.differs(0), U8).view(BOOL)
    if element in (F16, BF16):
        if source != F32:
            value = convert(value, F32) if source.size <= 2 else _to_float32_rounding_to_odd(convert(value, F64))
        return value.code.isa.float32_to_float16(value) if element == F16 else _to_bfloat16(value)
    if source.is_float and element.is_float:
        return _cast(value, "fpext" if element == F64 else "fptrunc", element)
    if source.is_float:
        if element.size < 4:
            return convert(_cast(value, "fptosi", I32), element)
        return _cast(value, "fptosi" if element.is_signed else "fptoui", element)
    if element.is_float:
        if source.size < 4:
            return _cast(convert(value, I32), "sitofp", element)
        return _cast(value, "sitofp" if source in (I32, I64) else "uitofp", element)
    if element.size <= source.size:
        return _cast(value, "trunc", element)
    return _cast(value, "sext" if source.is_signed else "zext", element)
