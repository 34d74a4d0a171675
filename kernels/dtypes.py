"""The number types that kernels read and write, and the small codes that name them in compiled code."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# A code is one byte: the logarithm of the size in three bits, a place among the types of that size, and the byte order.
# A complex type's conjugate has the place eight after its own.
CODE_BITS, SIZE_MASK, CONJUGATED, SWAPPED = 8, 7, 64, 128
ABSENT, PYTHON_INT, PYTHON_FLOAT = 0, 14 << 3 | 3, 15 << 3 | 3


@dataclass(frozen=True)
class Element:
    """A number type as it lies in memory. `kind` is NumPy's letter; bfloat16 counts as "f".

    A `swapped` number has its bytes reversed when it is loaded, and a `conjugated` one its imaginary part negated.
    """

    name: str
    kind: str
    size: int
    swapped: bool = False
    conjugated: bool = False

    def __repr__(self) -> str:
        return f"{'conjugated ' * self.conjugated}{'swapped ' * self.swapped}{self.name}"

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def is_float(self) -> bool:
        """Whether it is a real float."""
        return self.kind == "f"

    @property
    def is_complex(self) -> bool:
        return self.kind == "c"

    @property
    def parts(self) -> int:
        """How many real numbers make one of these."""
        return 2 if self.kind == "c" else 1

    @property
    def part(self) -> "Element":
        """The type of a complex number's two parts. A real type is its own."""
        return replace(BY_NAME[f"float{4 * self.size}"], swapped=self.swapped) if self.kind == "c" else self

    @property
    def is_signed(self) -> bool:
        return self.kind == "i"

    @property
    def native_order(self) -> "Element":
        """The type once it is loaded: in the machine's byte order, and no longer marked as conjugated."""
        return replace(self, swapped=False, conjugated=False) if self.swapped or self.conjugated else self

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type, in the machine's byte order."""
        if self.name != "bfloat16":
            return np.dtype(self.name)
        try:
            import ml_dtypes  # optional, and takes longer to import than Numba and this package together
        except ModuleNotFoundError as error:
            remedy = "pip install ml_dtypes" + " 'numpy<2'" * np.__version__.startswith("1.")
            raise ModuleNotFoundError(f"bfloat16 needs ml_dtypes: {remedy}", name="ml_dtypes") from error
        return np.dtype(ml_dtypes.bfloat16)

    @property
    def code(self) -> int:
        place = [element.name for element in ELEMENTS if element.size == self.size].index(self.name) + 1
        return place << 3 | self.size.bit_length() - 1 | CONJUGATED * self.conjugated | SWAPPED * self.swapped

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or boolean type."""
        if self.kind == "b":
            return 0, 1
        return -self.is_signed << self.bits - 1, (1 << self.bits - self.is_signed) - 1


BOOL = Element("bool", "b", 1)
I8, I16, I32, I64 = (Element(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (Element(f"uint{8 * size}", "u", size) for size in (1, 2, 4, 8))
F16, F32, F64 = (Element(f"float{8 * size}", "f", size) for size in (2, 4, 8))
BF16 = Element("bfloat16", "f", 2)
C64, C128 = (Element(f"complex{8 * size}", "c", size) for size in (8, 16))

ELEMENTS = (BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, C64, C128)
BY_NAME = {element.name: element for element in ELEMENTS}
REAL_BY_NAME = {name: element for name, element in BY_NAME.items() if not element.is_complex}
_CONJUGATES = tuple(replace(element, conjugated=True) for element in (C64, C128))
_BY_CODE = {element.code: element for element in ELEMENTS + _CONJUGATES} | {PYTHON_INT: I64, PYTHON_FLOAT: F64}


def integer(size: int, signed: bool = True) -> Element:
    """The integer type of `size` bytes."""
    return BY_NAME[f"{'' if signed else 'u'}int{8 * size}"]


def complex_of(part: Element) -> Element:
    """The complex type whose parts are float32 or float64."""
    return BY_NAME[f"complex{2 * part.bits}"]


def from_code(code: int) -> Element:
    """The type behind a code. Python's own numbers are held in 64 bits."""
    return replace(_BY_CODE[code % SWAPPED], swapped=code >= SWAPPED)


def unsupported(dtype: np.dtype[Any], argument: str) -> TypeError:
    return TypeError(f"{argument} has the unsupported type {dtype}; use one of {', '.join(BY_NAME)}")


def from_dtype(dtype: Any, argument: str = "dtype") -> Element:
    """The type for anything that `np.dtype` accepts. The error for any other type names `argument`."""
    try:
        resolved = BF16.dtype if isinstance(dtype, str) and dtype == BF16.name else np.dtype(dtype)
    except (SyntaxError, TypeError, ValueError):
        raise TypeError(f"{argument} is {dtype!r}, which is not a NumPy type; pass one such as np.float32") from None
    if resolved.name not in BY_NAME:
        raise unsupported(resolved, argument)
    return replace(BY_NAME[resolved.name], swapped=not resolved.isnative)


def real_from_dtype(dtype: Any, argument: str = "dtype") -> Element:
    """The same, but complex types are refused."""
    element = from_dtype(dtype, argument)
    if element.is_complex:
        raise TypeError(f"{argument} is {element}, but must be real; use one of {', '.join(REAL_BY_NAME)}")
    return element
