"""Sign correction, which lets a byte dot product of fixed signedness multiply int8 and uint8 in any mix.

Flipping a byte's top bit turns int8 into uint8 and adds 128, or the reverse and subtracts 128. The shift is then a zero
point like any other. If the stored values a and b exceed the true ones by p and q, the true sum over the depth is

    sum((a - p) * (b - q)) = sum(a * b) - p * sum(b) - q * (sum(a) - p * depth)
"""

from ..dtypes import I8, U8, Element
from ..simd.value import Value
from .tile import Tile


def sign_shift(stored: Element, wanted: Element) -> int:
    """What `flip_sign` adds to bytes that must change their signedness. Zero if they need not, or are not bytes."""
    return {(I8, U8): 128, (U8, I8): -128}.get((stored, wanted), 0)


def flip_sign(values: Value) -> Value:
    return values ^ 0x80


def without_left_shift(sums: Tile, excess: Tile) -> Tile:
    """`excess` is p * sum(b), for each element."""
    return sums.map(Value.__sub__, excess)


def without_right_shift(sums: Tile, q: Tile, row_sums: Tile, p: Tile, depth: Value) -> Tile:
    """`row_sums` is sum(a), of the stored values."""
    return sums.map(lambda total, q, row_sum, p: total - q * (row_sum - p * depth), q, row_sums, p)
