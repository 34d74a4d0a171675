"""Rounds float weights to 8- or 4-bit codes with scales."""

from typing import Any

import numpy as np

from ... import dtypes
from ...jit.primitives import round_up
from ...runtime.arguments import as_whole_number
from ...threads.python_work import for_each
from .encoding import LARGEST_WEIGHT, Encoding, check_quantization
from .packed import PackedMatrix, as_matrix
from .panel_memory import PanelMemory, check_memory

_DEFAULT_NIBBLE_BLOCK = 32
_NIBBLE_EXTREMES = (7.0, 7.3, 7.6, 7.8, 8.0, 8.2, 8.4, 8.6)  # where a block's largest weight may fall
_ELEMENTS_AT_ONCE, _COLUMNS_AT_ONCE = 1 << 18, 1 << 14  # in the search for each column's range
_FLOAT32 = np.finfo(np.float32)


def _codes(groups: np.ndarray, scales: np.ndarray, top: int) -> np.ndarray:
    codes = groups / scales
    return np.clip(np.rint(codes, out=codes), -top - 1, top, out=codes)


def _scales(reach: np.ndarray, levels: float, bits: int) -> np.ndarray:
    """`reach / levels` in float32. A subnormal scale has few digits, so it is rounded away from zero to cover `reach`.

    Packing divides a 4-bit scale by 16, and that must be exact.
    """
    grid = float(_FLOAT32.smallest_subnormal) * 2 ** (8 - bits)
    scales = reach.astype(float) / float(np.float32(levels))
    coarse = np.copysign(np.ceil(abs(scales) / grid) * grid, scales)
    return np.where(abs(scales) < grid / _FLOAT32.eps, coarse, scales).astype(np.float32)


def _best_nibble_scales(groups: np.ndarray, scales: np.ndarray, extremes: np.ndarray) -> np.ndarray:
    """With so few levels it pays to try several scales. None is taken that moves any weight further than the bound."""
    least = np.full(scales.shape, np.inf, np.float32)
    for trial in (scales, *(_scales(-extremes, level, 4) for level in _NIBBLE_EXTREMES)):
        # Errors are relative, so that their squares stay in range.
        errors = np.square((_codes(groups, trial, 7) * trial - groups) / extremes)
        total = errors.sum(axis=1, keepdims=True)
        is_better = (total < least) & ((errors.max(axis=1, keepdims=True) <= 14.0**-2) | (trial is scales))
        least, scales = np.where(is_better, total, least), np.where(is_better, trial, scales)
    return scales


def _best_scales(groups: np.ndarray, bits: int, limit: float) -> np.ndarray:
    """For (group, row, column) weights. No code stands for a magnitude beyond `limit`."""
    low, high, top = groups.min(axis=1, keepdims=True), groups.max(axis=1, keepdims=True), (1 << bits - 1) - 1
    high[(low == 0) & (high == 0)] = 1  # any scale suits zeros, but a subnormal one is slow to multiply by
    # Negative codes reach one further, and a negative scale lends that to whichever side is longer.
    plain = np.maximum(_scales(high, top, bits), _scales(-low, top + 1, bits))
    flipped = np.maximum(_scales(-low, top, bits), _scales(high, top + 1, bits))
    scales, extremes = np.where(flipped < plain, -flipped, plain), np.where(high > -low, high, low)
    if bits == 4:
        scales = _best_nibble_scales(groups, scales, extremes)
    may_overflow = abs(scales).astype(float) * (top + 1) > limit
    return np.where(may_overflow, _scales(abs(extremes), top, bits), scales)


def _checked_extremes(matrix: np.ndarray | PanelMemory, columns: slice) -> np.ndarray:
    """The least and the greatest of each, as two rows. Scales and sums are float32, which limits their range."""
    is_wide, height = matrix.dtype.itemsize > 4, _ELEMENTS_AT_ONCE // (columns.stop - columns.start)
    working = np.float64 if is_wide else np.float32  # NumPy compares 16-bit floats slowly
    low, high = np.array([[np.inf], [-np.inf]], working)
    with np.errstate(invalid="ignore"):
        for top in range(0, matrix.shape[0], height):
            part = matrix[top : top + height, columns]  # a copy, if the matrix is packed
            low = np.minimum(low, np.minimum.reduce(part, dtype=working))
            high = np.maximum(high, np.maximum.reduce(part, dtype=working))
        extremes = np.stack([low, high])
        largest = abs(extremes).max(axis=0)
    if not (largest <= LARGEST_WEIGHT).all():
        raise ValueError("b has values that are NaN, infinite or beyond 2 ** 108, which cannot be quantized; use pack")
    if is_wide and ((largest > 0) & (largest < _FLOAT32.smallest_normal)).any():
        raise ValueError("b has a column whose values are all below 2 ** -126, which cannot be quantized; use pack")
    return extremes.astype(np.float32)


def quantize(b: Any, bits: int = 8, block: int | None = None) -> PackedMatrix:
    """Pack float weights as `bits`-bit codes, for `gemm` on float rows.

    Each `block` rows of a column share a scale. The default is whole columns at 8 bits, and 32 rows at 4 bits. No
    weight moves by more than 1/254 of its block's largest magnitude at 8 bits, or 1/14 at 4 bits.

    >>> from tilejit import kernels
    >>> weights = quantize(np.array([[128.0], [-64.0]], np.float32))
    >>> kernels.gemm(np.array([[255.0, 1.0]], np.float32), weights).tolist()
    [[32576.0]]
    """
    matrix, bits = as_matrix(b), as_whole_number(bits, "bits")
    element = dtypes.from_dtype(matrix.dtype).native_order
    if not element.is_float:
        raise TypeError(f"b is {element}, but quantize takes real floats; use pack for other types")
    block = (_DEFAULT_NIBBLE_BLOCK if bits == 4 else None) if block is None else as_whole_number(block, "block")
    check_quantization(bits, block)
    encoding, (depth, count) = Encoding(element.dtype, bits, block), matrix.shape
    check_memory(matrix.shape, encoding)
    limit = float(np.finfo(np.float16).max) if element == dtypes.F16 else np.inf  # other types reach beyond 2 ** 108
    column_scales = np.empty((1, 1, 0 if block else count), np.float32)
    width = min(max(_ELEMENTS_AT_ONCE // max(depth, 1), 256), _COLUMNS_AT_ONCE)

    def survey(first: int) -> None:
        extremes = _checked_extremes(matrix, slice(first, min(first + width, count)))
        if not block:
            column_scales[..., first : first + width] = _best_scales(extremes[None], bits, limit)

    def piece(rows: slice, columns: slice) -> list[np.ndarray]:
        part = matrix[rows, columns]
        if block:
            padded = np.zeros((round_up(len(part), block), part.shape[1]), np.float32)
            padded[: len(part)] = part
            groups = padded.reshape(-1, block, part.shape[1])
            scales = _best_scales(groups, bits, limit)
        else:
            groups, scales = part.astype(np.float32, copy=False)[None], column_scales[..., columns]
        codes = _codes(groups, scales, (1 << bits - 1) - 1).astype(np.int8)
        return [codes.reshape(-1, part.shape[1])[: len(part)], scales[:, 0]]

    with np.errstate(under="ignore"):
        for_each(survey, range(0, count if depth else 0, width))
        return PackedMatrix(PanelMemory.filled(matrix.shape, encoding, piece))
