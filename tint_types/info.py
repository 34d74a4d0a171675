"""Everything that one kernel does with subgroup matrices, and whether a device can do it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from typing import Any

from ..hwinfo.display import Table, Tabular
from .enums import LEGAL_TYPE_PAIRS, TYPES_BY_NAME, SubgroupMatrixDirection, SubgroupMatrixType
from .records import OtherConfig, OtherMultiply, SubgroupMatrixConfig, SubgroupMatrixMultiply

Use = SubgroupMatrixMultiply | SubgroupMatrixConfig | OtherMultiply | OtherConfig


@dataclass
class SubgroupMatrixInfo(Tabular):
    """The distinct products and matrices that a kernel uses. What Tint cannot express is in the `other_` sets.

    >>> info = SubgroupMatrixInfo()
    >>> info.add_multiply(6, 64, 2, "bfloat16", "bfloat16", "float32")
    >>> len(info.multiplies), len(info.configs), len(info.other_multiplies), len(info.other_configs)
    (0, 1, 1, 2)
    """

    multiplies: set[SubgroupMatrixMultiply] = field(default_factory=set)
    configs: set[SubgroupMatrixConfig] = field(default_factory=set)
    other_multiplies: set[OtherMultiply] = field(default_factory=set)
    other_configs: set[OtherConfig] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.multiplies = _set_of(SubgroupMatrixMultiply, self.multiplies)
        self.configs = _set_of(SubgroupMatrixConfig, self.configs)
        self.other_multiplies = _set_of(OtherMultiply, self.other_multiplies)
        self.other_configs = _set_of(OtherConfig, self.other_configs)

    def add_config(self, columns: int, rows: int, type: Any, direction: SubgroupMatrixDirection) -> None:
        """Record a matrix. `type` is a `SubgroupMatrixType`, a NumPy type, or a full name such as "int8" or "int4".

        >>> info = SubgroupMatrixInfo()
        >>> info.add_config(16, 6, "float32", SubgroupMatrixDirection.RESULT)
        >>> print(*info.configs)
        float32 result of 6 rows and 16 columns
        """
        name = _type_name(type)
        if name in TYPES_BY_NAME:
            self.configs.add(SubgroupMatrixConfig(columns, rows, TYPES_BY_NAME[name], direction))
        else:
            self.other_configs.add(OtherConfig(columns, rows, name, direction))

    def add_multiply(self, M: int, N: int, K: int, left_type: Any, right_type: Any, output_type: Any) -> None:
        """Record a product and its three matrices. Types are given as to `add_config`.

        >>> info = SubgroupMatrixInfo()
        >>> info.add_multiply(8, 16, 32, "uint8", "int8", "int32")
        >>> print(*info.other_multiplies)
        8x16x32 (MxNxK) uint8 x int8 -> int32
        """
        left, right, output = map(_type_name, (left_type, right_type, output_type))
        if left == right and (TYPES_BY_NAME.get(left), TYPES_BY_NAME.get(output)) in LEGAL_TYPE_PAIRS:
            self.multiplies.add(SubgroupMatrixMultiply(M, N, K, TYPES_BY_NAME[left], TYPES_BY_NAME[output]))
        else:
            self.other_multiplies.add(OtherMultiply(M, N, K, left, right, output))
        self.add_config(K, M, left, SubgroupMatrixDirection.INPUT)
        self.add_config(N, K, right, SubgroupMatrixDirection.INPUT)
        self.add_config(N, M, output, SubgroupMatrixDirection.RESULT)

    def missing(self, device: Iterable[SubgroupMatrixMultiply]) -> list[Use]:
        """The uses that a device offering these multiplies cannot run, the `other_` ones always among them.

        A product must equal one entry; a matrix must be the left, right or result of some entry.

        >>> info = SubgroupMatrixInfo()
        >>> info.add_multiply(8, 8, 8, "float16", "float16", "float32")
        >>> device = [SubgroupMatrixMultiply(8, 8, 8, SubgroupMatrixType.F16, SubgroupMatrixType.F16)]
        >>> for use in info.missing(device):
        ...     print(use)
        8x8x8 (MxNxK) float16 x float16 -> float32
        float32 result of 8 rows and 8 columns
        """
        offered = _set_of(SubgroupMatrixMultiply, device)
        matrices = {config for multiply in offered for config in multiply.configs}
        return [
            *sorted(self.multiplies - offered),
            *sorted(self.other_multiplies),
            *sorted(self.configs - matrices),
            *sorted(self.other_configs),
        ]

    def check(self, device: Iterable[SubgroupMatrixMultiply]) -> None:
        """Raise a `ValueError` that names everything `missing` finds, if it finds anything.

        >>> f32 = SubgroupMatrixType.F32
        >>> SubgroupMatrixInfo({SubgroupMatrixMultiply(8, 8, 8, f32, f32)}).check([])
        Traceback (most recent call last):
        ValueError: the device lacks: 8x8x8 (MxNxK) float32 x float32 -> float32
        """
        if missing := self.missing(device):
            raise ValueError(f"the device lacks: {'; '.join(map(str, missing))}")

    def tables(self) -> list[Table]:
        tables = [
            _multiply_table("Multiplies", (multiply.by_name() for multiply in self.multiplies)),
            _config_table("Matrices", (config.by_name() for config in self.configs)),
            _multiply_table("Multiplies that Tint lacks", self.other_multiplies),
            _config_table("Matrices that Tint lacks", self.other_configs),
        ]
        return [table for table in tables if table.rows] or [Table("No subgroup matrices", (), ())]


def _multiply_table(title: str, multiplies: Iterable[OtherMultiply]) -> Table:
    return Table(title, ("M", "N", "K", "left", "right", "result"), [astuple(each) for each in sorted(multiplies)])


def _config_table(title: str, configs: Iterable[OtherConfig]) -> Table:
    rows = sorted((config.role, config.type, config.rows, config.columns) for config in configs)
    return Table(title, ("role", "type", "rows", "columns"), rows)


def _set_of(kind: type, items: Iterable[Any]) -> set[Any]:
    found = set(items)
    for item in found:
        if not isinstance(item, kind):
            raise TypeError(f"expected a {kind.__name__}, not {item!r}")
    return found


def _type_name(type: Any) -> str:
    if isinstance(type, str):
        return type
    if isinstance(type, SubgroupMatrixType):
        return type.dtype_name
    import numpy as np

    return str(np.dtype(type).name)
