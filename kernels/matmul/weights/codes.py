"""Takes weights that were quantized elsewhere, as codes with scales and zero points, and changes none of them."""

from math import gcd
from typing import Any

import numpy as np

from ... import dtypes
from ...runtime.arguments import as_array, as_whole_number
from ...tiles.quantized_panels import Offsets
from .encoding import LARGEST_WEIGHT, MAX_BLOCK, MIN_BLOCK, Encoding
from .panel_memory import PanelMemory, check_memory

_LARGEST_ZERO_POINT = 256


def _as_factors(value: Any, name: str, shape: tuple[int, int]) -> np.ndarray:
    array = as_array(value, name)
    if dtypes.from_dtype(array.dtype).kind not in "fiu":
        raise TypeError(f"{name} must be real numbers, not {array.dtype}")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, but these codes need {shape}: a row for each block, with an entry for "
            "each column"
        ) from None


def _stored_block(block: int | None, depth: int) -> int | None:
    """The kernels' blocks are powers of two, so another one is cut into several."""
    if block is None:
        return None
    if block > 0 and block % MIN_BLOCK == 0 and (block < depth or MAX_BLOCK % block == 0):
        return gcd(block, MAX_BLOCK)
    if block < max(depth, 1):
        raise ValueError(f"block must be None or a positive multiple of {MIN_BLOCK}, not {block}")
    return None


def _lowest_code(codes: np.ndarray, bits: int, has_zero_points: bool) -> int:
    """Of the signed or the unsigned range. Zero points may come with unsigned codes in a signed type."""
    low, high = (int(codes.min()), int(codes.max())) if codes.size else (0, 0)
    half = 1 << bits - 1
    is_signed = codes.dtype.kind == "i" and (low < 0 or not has_zero_points)
    lowest = -half if is_signed else 0
    if not lowest <= low <= high < lowest + 2 * half:
        raise ValueError(
            f"codes range from {low} to {high}, but {'signed' if is_signed else 'unsigned'} {bits}-bit codes lie from "
            f"{lowest} to {lowest + 2 * half - 1}; pass one code in each element, and unsigned ones in an unsigned "
            "type or with zero_points"
        )
    return lowest


def _checked_scales(scales: np.ndarray, bits: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        single, unit = scales.astype(np.float32), np.float32(1 << 8 - bits)
        if not (abs(single) <= LARGEST_WEIGHT / 512).all():
            raise ValueError("scales has values that are NaN, infinite or beyond 2 ** 99")
        if ((single / unit * unit != single) | ((single == 0) & (scales != 0))).any():  # as the layout stores them
            raise ValueError("scales has values too close to zero to be stored exactly; set them to zero")
    return single


def _shifted_points(points: np.ndarray, shift: int) -> np.ndarray:
    """The layouts' zero points go with unsigned codes."""
    single = points.astype(np.float32)
    if (single + shift - shift != single).any():
        raise ValueError("fractional zero_points are stored exactly only for unsigned codes")
    return single + shift


def _are_all_zero(codes: np.ndarray, block: int | None, points: np.ndarray) -> np.ndarray:
    """For each block of each column, whether its codes all equal its zero point."""
    if block:
        codes = np.pad(codes, ((0, -len(codes) % block), (0, 0)), "edge")
    blocks = codes.reshape(len(points), -1, codes.shape[1])
    return (blocks.min(axis=1) == points) & (blocks.max(axis=1) == points)


def panels_from_codes(codes: Any, scales: Any, bits: Any, block: Any, zero_points: Any) -> PanelMemory:
    codes, bits = as_array(codes, "codes"), as_whole_number(bits, "bits")
    block = None if block is None else as_whole_number(block, "block")
    if codes.ndim != 2:
        raise ValueError(f"codes must be a 2-D matrix of shape (depth, columns), but it has shape {codes.shape}")
    if codes.dtype.kind not in "iu":
        raise TypeError(f"codes must be integers, not {codes.dtype}; use quantize for float weights")
    if not 2 <= bits <= 8:
        raise ValueError(f"bits must be from 2 to 8, not {bits}")
    stored_bits, (depth, count) = 4 if bits <= 4 else 8, codes.shape
    encoding = Encoding(np.dtype(np.float32), stored_bits, _stored_block(block, depth))
    check_memory(codes.shape, encoding, "codes")
    shape = -(-depth // block) if block else 1, count
    lowest = _lowest_code(codes, bits, zero_points is not None)
    middle = lowest + (1 << bits - 1)
    scales = _as_factors(scales, "scales", shape)
    points = _as_factors(middle if zero_points is None else zero_points, "zero_points", shape)
    with np.errstate(invalid="ignore"):
        low, high = (float(points.min()), float(points.max())) if points.size else (middle, middle)
    if not -_LARGEST_ZERO_POINT <= low <= high <= _LARGEST_ZERO_POINT:
        raise ValueError(f"zero_points must lie within {_LARGEST_ZERO_POINT} of zero, but range from {low} to {high}")
    # Offsets cost memory and time, so whole zero points are subtracted from the codes where those have room.
    room = (1 << stored_bits - 1) - (1 << bits - 1)
    are_whole = points.dtype.kind in "iu" or (low == high == round(low))
    if not (are_whole and middle - room <= low <= high <= middle + room):
        encoding = encoding._replace(offsets=Offsets.ZERO_POINTS)

    def piece(rows: slice, columns: slice) -> list[np.ndarray]:
        tops = np.arange(rows.start, rows.stop, encoding.block or depth)
        place = tops // (block or depth), columns
        part, factors = codes[rows, columns].astype(np.int16), [_checked_scales(scales[place], stored_bits)]
        shifts: Any
        if encoding.offsets:
            # Such a block's terms cancel only up to rounding, and quantizers may give it a scale far above the others.
            factors[0] *= ~_are_all_zero(part if encoding.block else codes[:, columns], encoding.block, points[place])
            shifts, factors = lowest + (1 << stored_bits - 1), [*factors, _shifted_points(points[place], -lowest)]
        elif low == high:
            shifts = int(low)
        else:
            shifts = np.repeat(points[place].astype(np.int16), encoding.block or len(part), axis=0)[: len(part)]
        return [(part - shifts).astype(np.int8), *factors]

    return PanelMemory.filled(codes.shape, encoding, piece)
