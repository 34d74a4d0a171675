"""Component types and roles, with Tint's names and values, and which types may be multiplied into which."""

from __future__ import annotations

from enum import IntEnum
from itertools import product
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike


class SubgroupMatrixType(IntEnum):
    """The type of a matrix's components. `F16` is another name for `kF16`, and so on.

    >>> SubgroupMatrixType.F32
    <SubgroupMatrixType.kF32: 1>
    """

    kF16 = F16 = 0
    kF32 = F32 = 1
    kU8 = U8 = 2
    kI8 = I8 = 3
    kU32 = U32 = 4
    kI32 = I32 = 5

    @property
    def dtype_name(self) -> str:
        """NumPy's name for this type, without importing NumPy.

        >>> SubgroupMatrixType.U8.dtype_name
        'uint8'
        """
        return _DTYPE_NAMES[self]

    @property
    def dtype(self) -> np.dtype:
        """The NumPy type.

        >>> SubgroupMatrixType.F16.dtype
        dtype('float16')
        """
        import numpy as np

        return np.dtype(self.dtype_name)

    @classmethod
    def from_dtype(cls, dtype: DTypeLike) -> SubgroupMatrixType:
        """The member for a NumPy type; a `TypeError` if Tint has none.

        >>> SubgroupMatrixType.from_dtype("i4")
        <SubgroupMatrixType.kI32: 5>
        """
        import numpy as np

        name = np.dtype(dtype).name
        if name not in TYPES_BY_NAME:
            raise TypeError(f"Tint has no subgroup matrix of {name}; it has {', '.join(TYPES_BY_NAME)}")
        return TYPES_BY_NAME[name]


class SubgroupMatrixDirection(IntEnum):
    """A matrix's role in a product: either operand, or the accumulator. It says nothing of loads and stores.

    >>> SubgroupMatrixDirection.RESULT
    <SubgroupMatrixDirection.kResult: 1>
    """

    kInput = INPUT = 0
    kResult = RESULT = 1


_Type = SubgroupMatrixType
_DTYPE_NAMES = {
    _Type.F16: "float16",
    _Type.F32: "float32",
    _Type.U8: "uint8",
    _Type.I8: "int8",
    _Type.U32: "uint32",
    _Type.I32: "int32",
}
TYPES_BY_NAME = {name: member for member, name in _DTYPE_NAMES.items()}

_BYTES, _WORDS = (_Type.U8, _Type.I8), (_Type.U32, _Type.I32)

#: The 15 pairs of (input type, output type) that WGSL can multiply.
LEGAL_TYPE_PAIRS: frozenset[tuple[SubgroupMatrixType, SubgroupMatrixType]] = frozenset(
    [
        (_Type.F16, _Type.F16),
        (_Type.F16, _Type.F32),
        (_Type.F32, _Type.F32),
        *product(_BYTES, _BYTES + _WORDS),
        *product(_WORDS, _WORDS),
    ]
)
