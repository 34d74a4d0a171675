"""One matrix and one product as hashable values: Tint's two records, and their twins for types that Tint lacks."""

import operator
from dataclasses import dataclass, fields
from typing import Any

from .enums import LEGAL_TYPE_PAIRS, SubgroupMatrixDirection, SubgroupMatrixType


class _Record:
    """Checks each field against its annotation, so that records which mean the same are equal."""

    def __post_init__(self: Any) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _checked(field.name, field.type, getattr(self, field.name)))


def _checked(name: str, kind: Any, value: Any) -> object:
    if kind is int:
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        if not 0 < value < 2**32:
            raise ValueError(f"{name} must be from 1 to 2**32 - 1, not {value}")
        return operator.index(value)
    if isinstance(value, kind):
        return value
    if kind is not str and type(value) is int:
        return kind(value)
    raise TypeError(f"{name} must be a {kind.__name__}, not {value!r}")


@dataclass(frozen=True, order=True)
class SubgroupMatrixConfig(_Record):
    """One kind of matrix. As in WGSL, columns come before rows.

    >>> print(SubgroupMatrixConfig(32, 8, SubgroupMatrixType.I8, SubgroupMatrixDirection.INPUT))
    int8 input of 8 rows and 32 columns
    """

    columns: int
    rows: int
    type: SubgroupMatrixType
    direction: SubgroupMatrixDirection

    def by_name(self) -> "OtherConfig":
        """The same matrix with its type as a name.

        >>> SubgroupMatrixConfig(8, 8, SubgroupMatrixType.F16, SubgroupMatrixDirection.INPUT).by_name().type
        'float16'
        """
        return OtherConfig(self.columns, self.rows, self.type.dtype_name, self.direction)

    def __str__(self) -> str:
        return str(self.by_name())


@dataclass(frozen=True, order=True)
class SubgroupMatrixMultiply(_Record):
    """The product of an M x K and a K x N matrix of `input_type`, summed in `output_type`.

    >>> print(SubgroupMatrixMultiply(8, 16, 32, SubgroupMatrixType.I8, SubgroupMatrixType.I32))
    8x16x32 (MxNxK) int8 x int8 -> int32
    """

    M: int
    N: int
    K: int
    input_type: SubgroupMatrixType
    output_type: SubgroupMatrixType

    @property
    def is_legal(self) -> bool:
        """Whether WGSL can multiply this pair of types.

        >>> SubgroupMatrixMultiply(8, 8, 8, SubgroupMatrixType.F32, SubgroupMatrixType.F16).is_legal
        False
        """
        return (self.input_type, self.output_type) in LEGAL_TYPE_PAIRS

    @property
    def configs(self) -> tuple[SubgroupMatrixConfig, SubgroupMatrixConfig, SubgroupMatrixConfig]:
        """The left, right and result matrices.

        >>> multiply = SubgroupMatrixMultiply(8, 16, 32, SubgroupMatrixType.I8, SubgroupMatrixType.I32)
        >>> [(config.columns, config.rows) for config in multiply.configs]
        [(32, 8), (16, 32), (16, 8)]
        """
        return (
            SubgroupMatrixConfig(self.K, self.M, self.input_type, SubgroupMatrixDirection.INPUT),
            SubgroupMatrixConfig(self.N, self.K, self.input_type, SubgroupMatrixDirection.INPUT),
            SubgroupMatrixConfig(self.N, self.M, self.output_type, SubgroupMatrixDirection.RESULT),
        )

    def by_name(self) -> "OtherMultiply":
        """The same product with its types as names.

        >>> SubgroupMatrixMultiply(8, 8, 8, SubgroupMatrixType.F16, SubgroupMatrixType.F32).by_name().right_type
        'float16'
        """
        operand = self.input_type.dtype_name
        return OtherMultiply(self.M, self.N, self.K, operand, operand, self.output_type.dtype_name)

    def __str__(self) -> str:
        return str(self.by_name())


@dataclass(frozen=True, order=True)
class OtherConfig(_Record):
    """A matrix whose type is a name, for types that Tint lacks.

    >>> print(OtherConfig(16, 6, "float64", SubgroupMatrixDirection.RESULT))
    float64 result of 6 rows and 16 columns
    """

    columns: int
    rows: int
    type: str
    direction: SubgroupMatrixDirection

    @property
    def role(self) -> str:
        """The direction as a word.

        >>> OtherConfig(16, 6, "int4", SubgroupMatrixDirection.INPUT).role
        'input'
        """
        return self.direction.name.removeprefix("k").lower()

    def __str__(self) -> str:
        return f"{self.type} {self.role} of {self.rows} rows and {self.columns} columns"


@dataclass(frozen=True, order=True)
class OtherMultiply(_Record):
    """A product whose types are names, for types that Tint lacks or does not multiply together.

    >>> print(OtherMultiply(6, 64, 4, "uint8", "int8", "int32"))
    6x64x4 (MxNxK) uint8 x int8 -> int32
    """

    M: int
    N: int
    K: int
    left_type: str
    right_type: str
    output_type: str

    def __str__(self) -> str:
        return f"{self.M}x{self.N}x{self.K} (MxNxK) {self.left_type} x {self.right_type} -> {self.output_type}"
