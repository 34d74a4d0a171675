"""Python's `divmod` on vectors, with NumPy's results where Python would raise."""

import numpy as np

from ..dtypes import F32, F64
from .convert import convert
from .value import Value


def floor_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient is rounded down, so the remainder has the sign of y."""
    return _of_floats(x, y) if x.element.is_float else _of_integers(x, y)


def _of_integers(x: Value, y: Value) -> tuple[Value, Value]:
    """Both are zero where y is."""
    code, element = x.code, x.element
    is_special = y.equals(0) | y.equals(-1) if element.is_signed else y.equals(0)  # the hardware may trap on these
    divisor = is_special.select(1, y)
    if element.size < 8:  # no instruction set divides vectors of integers, and these floats are wide enough
        real = F32 if element.size < 4 else F64
        quotient = convert((convert(x, real) / convert(divisor, real)).apply("floor"), element)
    elif element.is_signed:
        quotient = Value(code, code.builder.sdiv(x.ir, divisor.ir), element)
        quotient = ((x ^ divisor < 0) & (quotient * divisor).differs(x)).select(quotient - 1, quotient)
    else:
        quotient = x // divisor
    return is_special.select(x * y, quotient), x - quotient * divisor


def _truncated_remainder(x: Value, y: Value) -> Value:
    """C's `fmod`, which is exact."""
    code, a, b = x.code, abs(x), abs(y)

    def from_c_library() -> list[Value]:
        return [Value(code, code.builder.frem(x.ir, y.ir), x.element)]

    if not (code.features.fma or code.features.neon):
        return from_c_library()[0]
    count = (a / b).apply("floor")  # one too many, if the division rounded up to it
    rest = code.isa.multiply_add(-count, b, a)
    rest = (rest < 0).select(rest + b, rest).apply("copysign", x)
    is_rare = ((count >= 2.0 ** np.finfo(x.element.dtype).nmant) & (b > 0)) | b.equals(np.inf)
    return code.branch(is_rare.any(), from_c_library, lambda: [rest], likely=False)[0]


def _of_floats(x: Value, y: Value) -> tuple[Value, Value]:
    rest = _truncated_remainder(x, y)
    crosses = rest.differs(0) & ((y < 0) ^ (rest < 0))
    nearly = crosses.select((x - rest) / y - 1, (x - rest) / y)
    whole = nearly.apply("floor")
    whole = nearly.equals(0).select(x.like(0).apply("copysign", x / y), (nearly - whole > 0.5).select(whole + 1, whole))
    return y.equals(0).select(x / y, whole), crosses.select(rest + y, rest.apply("copysign", y))
