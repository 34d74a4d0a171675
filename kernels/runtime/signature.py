"""The part of a call that decides its types, as Python sees it. Each operation makes its recipe from one."""

from dataclasses import dataclass

from .. import dtypes
from ..dtypes import CODE_BITS, Element
from .call import ACTIVATION_SHIFT, DTYPE_SHIFT, OPERATIONS, SLOTS, VARIANT_SHIFT

_NAMES = ("a", "b", "out", "alpha", "beta", "bias", "residual", "the activation's parameter", "Clamp's high")
_NAMES_IN = {"qgemm": {"alpha": "scale"}, "prelu": {"a": "x", "the activation's parameter": "slope"}}


@dataclass(frozen=True)
class Signature:
    """`codes` has an element code for each slot. `variant` and `activation` are numbers; 0 is none."""

    operation: str
    codes: tuple[int, ...]
    dtype: Element | None = None
    variant: int = 0
    activation: int = 0

    @classmethod
    def decode(cls, types: int, options: int) -> "Signature":
        """From `Call.types` and `Call.options`."""
        dtype = options % (1 << VARIANT_SHIFT) >> DTYPE_SHIFT
        return cls(
            OPERATIONS[options % (1 << DTYPE_SHIFT)],
            tuple(types >> CODE_BITS * slot & (1 << CODE_BITS) - 1 for slot in range(SLOTS)),
            dtypes.from_code(dtype) if dtype else None,
            options % (1 << ACTIVATION_SHIFT) >> VARIANT_SHIFT,
            options >> ACTIVATION_SHIFT,
        )

    def has(self, slot: int) -> bool:
        return self.codes[slot] != dtypes.ABSENT

    def element(self, slot: int) -> Element:
        return dtypes.from_code(self.codes[slot])

    def name(self, slot: int) -> str:
        """What the user calls the argument in a slot."""
        name = (*_NAMES, "a_zero_point", "b_zero_point", "out_zero_point")[slot]
        return _NAMES_IN.get(self.operation, {}).get(name, name)
