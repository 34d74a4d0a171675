"""A sampler: a format and an address mode for each axis, and the view of a tensor that they give."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ..hwinfo.display import Table, Tabular
from .enums import TensorSamplerAddressModeX, TensorSamplerAddressModeY, TensorSamplerAddressModeZ, TensorSamplerFormat

_FIELD_KINDS: dict[str, type[IntEnum]] = {
    "format": TensorSamplerFormat,
    "address_mode_x": TensorSamplerAddressModeX,
    "address_mode_y": TensorSamplerAddressModeY,
    "address_mode_z": TensorSamplerAddressModeZ,
}
_EDGES = {
    "None": "unchecked",
    "OverlappingMin": "the block at 0 is cut short; what lies outside is left out",
    "ClampToBorderMaxOnly": "rows outside load as zeros and are not stored",
    "SkipLessThanZero": "negative rows are skipped, as are rows past the end",
}


class Axes(NamedTuple):
    """One number for each of a sampler's axes: extents, strides or coordinates.

    >>> Axes(x=5, y=3, z=2, batch=1).y
    3
    """

    x: int
    y: int
    z: int
    batch: int


@dataclass(frozen=True, init=False, repr=False)
class TensorSampler(Tabular):
    """How tiles address a tensor whose NumPy shape is (Dim3, Dim2, Dim1, Dim0); leading dimensions may be left out.

    Each argument is a member of its enum, or that member's name. `Unknown` is refused.

    >>> sampler = TensorSampler("Dim0_Dim1_Dim2", "OverlappingMin", TensorSamplerAddressModeY.ClampToBorderMaxOnly)
    >>> sampler
    TensorSampler('Dim0_Dim1_Dim2', 'OverlappingMin', 'ClampToBorderMaxOnly', 'None')
    >>> sampler.address_mode_x
    <TensorSamplerAddressModeX.OverlappingMin: 2>
    """

    format: TensorSamplerFormat
    address_mode_x: TensorSamplerAddressModeX
    address_mode_y: TensorSamplerAddressModeY
    address_mode_z: TensorSamplerAddressModeZ

    def __init__(
        self,
        format: TensorSamplerFormat | str,
        address_mode_x: TensorSamplerAddressModeX | str = TensorSamplerAddressModeX.NONE,
        address_mode_y: TensorSamplerAddressModeY | str = TensorSamplerAddressModeY.NONE,
        address_mode_z: TensorSamplerAddressModeZ | str = TensorSamplerAddressModeZ.NONE,
    ) -> None:
        for field, given in zip(_FIELD_KINDS, (format, address_mode_x, address_mode_y, address_mode_z), strict=True):
            object.__setattr__(self, field, _member(field, given))

    @property
    def collapsed(self) -> bool:
        """Whether y runs through both Dim1 and Dim2.

        >>> TensorSampler("Dim0_Dim1xDim2_1").collapsed
        True
        """
        return self.format is TensorSamplerFormat.Dim0_Dim1xDim2_1

    def extents(self, shape: Sequence[int]) -> Axes:
        """The length of each axis, for a tensor of this shape.

        >>> TensorSampler("Dim0_Dim1_Dim2").extents((4, 3, 5))
        Axes(x=5, y=3, z=4, batch=1)
        """
        dim0, dim1, dim2, dim3 = _dimensions(shape)
        return Axes(dim0, dim1 * dim2, 1, dim3) if self.collapsed else Axes(dim0, dim1, dim2, dim3)

    def strides(self, shape: Sequence[int], strides: Sequence[int]) -> Axes:
        """The step along each axis, in the units of `strides`; 0 for an axis that is absent or ignored.

        The collapsed format refuses a tensor whose rows are not evenly spaced through Dim1 and Dim2.

        >>> TensorSampler("Dim0_Dim1xDim2_1").strides((2, 4, 3, 5), (240, 60, 20, 4))
        Axes(x=4, y=20, z=0, batch=240)
        """
        if len(strides) != len(shape):
            raise ValueError(f"shape {tuple(shape)} and strides {tuple(strides)} differ in length")
        _, dim1, dim2, _ = _dimensions(shape)
        steps = _innermost_first(strides, absent=0)
        if not self.collapsed:
            return steps
        if dim1 > 1 and dim2 > 1 and 0 not in shape and steps.z != dim1 * steps.y:
            raise ValueError(
                f"Dim0_Dim1xDim2_1 needs Dim2's stride ({steps.z}) to be {dim1} times Dim1's ({steps.y}); "
                "copy the tensor or use Dim0_Dim1_Dim2"
            )
        return steps._replace(y=steps.z if dim1 == 1 and dim2 > 1 else steps.y, z=0)

    def index(self, shape: Sequence[int], x: int, y: int = 0, z: int = 0, batch: int = 0) -> tuple[int, ...]:
        """The NumPy index of the element at these coordinates; an `IndexError` if it is outside the tensor.

        >>> TensorSampler("Dim0_Dim1xDim2_1").index((2, 4, 3, 5), x=1, y=7)
        (0, 2, 1, 1)
        """
        position = Axes(*map(operator.index, (x, y, 0 if self.collapsed else z, batch)))
        for axis, coordinate, extent in zip(Axes._fields, position, self.extents(shape), strict=True):
            if not 0 <= coordinate < extent:
                raise IndexError(f"{axis}={coordinate} is outside an extent of {extent}")
        if self.collapsed:
            z, y = divmod(y, _dimensions(shape).y)
        return (batch, z, y, x)[-len(shape) :]

    def __repr__(self) -> str:
        return f"TensorSampler{tuple(_name(getattr(self, field)) for field in _FIELD_KINDS)}"

    def tables(self) -> list[Table]:
        x, y, z = map(_name, (self.address_mode_x, self.address_mode_y, self.address_mode_z))
        rows = [
            ("x", "Dim0", x, _EDGES[x]),
            ("y", "Dim1 x Dim2" if self.collapsed else "Dim1", y, _EDGES[y]),
            ("z", "nothing", z, "ignored") if self.collapsed else ("z", "Dim2", z, _EDGES[z]),
            ("batch", "Dim3", "None", _EDGES["None"]),
        ]
        return [Table(f"Tensor sampler, {self.format.name}", ("axis", "spans", "address mode", "at the edges"), rows)]


def _member(field: str, given: object) -> IntEnum:
    kind = _FIELD_KINDS[field]
    # The enums share values, so a member of the wrong one must not pass as an integer.
    if not isinstance(given, kind | str):
        raise TypeError(f"{field} must be a {kind.__name__} or the name of one, not {given!r}")
    name = given if isinstance(given, str) else given.name
    if name == "Unknown" or name not in kind.__members__:
        choices = ", ".join(_name(member) for member in kind if member.name != "Unknown")
        raise ValueError(f"{field} cannot be {name!r}; choose from {choices}")
    return kind[name]


def _name(member: IntEnum) -> str:
    return member.name.removesuffix("_")


def _dimensions(shape: Sequence[int]) -> Axes:
    if not 1 <= len(shape) <= 4:
        raise ValueError(f"a sampler takes a tensor of 1 to 4 dimensions, not one of shape {tuple(shape)}")
    if min(shape) < 0:
        raise ValueError(f"shape {tuple(shape)} has a negative size")
    return _innermost_first(shape, absent=1)


def _innermost_first(values: Sequence[int], absent: int) -> Axes:
    return Axes(*map(operator.index, reversed(values)), *[absent] * (4 - len(values)))
