"""What the numbers of a packed matrix stand for, whichever CPU they are laid out for."""

from typing import Any, NamedTuple

import numpy as np

from ...tiles.quantized_panels import LAYOUT_FOR_BITS, Offsets

MIN_BLOCK, MAX_BLOCK = 16, 2048
LARGEST_WEIGHT = 2.0**108  # float32 still holds 2048 of them summed, times a zero point


class Encoding(NamedTuple):
    """A matrix of `dtype` is given by a list of arrays. The first has its values, or with `bits` its int8 codes.

    Codes are followed by their factors: float32 scales and any offsets, with a row for each `block` rows.
    `magnitude` is the range of an integer matrix, from `magnitude_in`. `is_fast` is `pack`'s `fast`.
    If it `has_half_factors`, float16 holds them all exactly, and they are stored so.
    """

    dtype: np.dtype[Any]
    bits: int | None = None
    block: int | None = None
    offsets: Offsets = Offsets.NONE
    magnitude: int = 0
    is_fast: bool = False
    has_half_factors: bool = False

    @property
    def factor_count(self) -> int:
        return bool(self.bits) + bool(self.offsets)

    def block_count(self, depth: int) -> int:
        return -(-depth // self.block) if self.block else 1

    def blocks_of(self, rows: slice) -> slice:
        """The factors' rows for these rows of codes."""
        return slice(rows.start // self.block, self.block_count(rows.stop)) if self.block else slice(0, 1)

    def decoded(self, values: np.ndarray, *factors: np.ndarray) -> np.ndarray:
        """The matrix. Quantized weights are worked out in float32."""
        if not self.bits:
            return values
        scales, *offsets = (
            np.repeat(each, self.block, axis=0)[: len(values)] if self.block else each for each in factors
        )
        if not offsets:
            return values * scales
        unsigned = values.astype(np.float32) + (1 << self.bits - 1)
        return unsigned * scales + offsets[0] if self.offsets == Offsets.MINIMA else (unsigned - offsets[0]) * scales


def check_quantization(bits: Any, block: Any) -> None:
    if bits not in LAYOUT_FOR_BITS:
        raise ValueError(f"bits must be 8 or 4, not {bits!r}")
    if block is not None and not (MIN_BLOCK <= block <= MAX_BLOCK and block & block - 1 == 0):
        raise ValueError(f"block must be None or a power of two from {MIN_BLOCK} to {MAX_BLOCK}, not {block!r}")
