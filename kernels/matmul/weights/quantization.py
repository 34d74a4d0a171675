"""Rounds float weights to 8- or 4-bit codes with scales."""

from typing import Any

import numpy as np

from ... import dtypes
from ...runtime.arguments import as_whole_number
from .packed import PackedMatrix, as_matrix
from .stored import Contents, check_quantization

_DEFAULT_NIBBLE_BLOCK = 32
_NIBBLE_EXTREMES = (7.0, 7.3, 7.6, 7.8, 8.0, 8.2, 8.4, 8.6)  # where a block's largest weight may fall
_ELEMENTS_AT_ONCE = 1 << 17
_LARGEST_WEIGHT = 2.0**108  # float32 still holds 2048 of them summed, times a zero point
_LEAST_SCALE = np.float32(2.0**-120)  # a sixteenth of it is still a normal float32


def _codes(groups: np.ndarray, scales: np.ndarray, top: int) -> np.ndarray:
    return np.clip(np.rint(groups / scales), -top - 1, top)


def _best_nibble_scales(groups: np.ndarray, scales: np.ndarray, extremes: np.ndarray) -> np.ndarray:
    """With so few levels it pays to try several scales. None is taken that moves any weight further than the bound."""
    units = np.maximum(abs(extremes), 8 * _LEAST_SCALE)  # errors are relative, so that their squares stay in range
    least = np.full(scales.shape, np.inf, np.float32)
    for trial in (scales, *(np.copysign(units, -extremes) / np.float32(level) for level in _NIBBLE_EXTREMES)):
        with np.errstate(over="ignore"):
            errors = np.square((_codes(groups, trial, 7) * trial - groups) / units)
        total = errors.sum(axis=1, keepdims=True)
        is_better = (total < least) & ((errors.max(axis=1, keepdims=True) <= 14.0**-2) | (trial is scales))
        least, scales = np.where(is_better, total, least), np.where(is_better, trial, scales)
    return scales


def _round(groups: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes and scales for (group, row, column) weights."""
    low, high = groups.min(axis=1, keepdims=True), groups.max(axis=1, keepdims=True)
    if not (np.maximum(high, -low) <= _LARGEST_WEIGHT).all():
        raise ValueError("b has values that are NaN, infinite or beyond 2 ** 108, which cannot be quantized; use pack")
    top = (1 << bits - 1) - 1
    # Negative codes reach one further, and a negative scale lends that to whichever side is longer.
    plain, flipped = np.maximum(high / top, low / (-top - 1)), np.maximum(low / -top, high / (top + 1))
    scales = np.where(flipped < plain, -np.maximum(flipped, _LEAST_SCALE), np.maximum(plain, _LEAST_SCALE))
    if bits == 4:
        scales = _best_nibble_scales(groups, scales, np.where(high > -low, high, low))
    return _codes(groups, scales, top).astype(np.int8), scales[:, 0]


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
        raise TypeError(f"b is {element}, but quantize takes floats; use pack for integers")
    block = (_DEFAULT_NIBBLE_BLOCK if bits == 4 else None) if block is None else as_whole_number(block, "block")
    check_quantization(bits, block)
    depth, columns = matrix.shape
    rows = block or max(depth, 1)
    count = -(-depth // rows) if block else 1
    codes, scales = np.empty(matrix.shape, np.int8), np.empty((count, columns), np.float32)
    width = max(16, _ELEMENTS_AT_ONCE // max(depth, 1))
    for part in (slice(first, first + width) for first in range(0, columns, width)):
        padded = np.zeros((count * rows, matrix[:, part].shape[1]), np.float32)
        with np.errstate(over="ignore"):
            padded[:depth] = matrix[:, part]
        rounded, scales[:, part] = _round(padded.reshape(count, rows, padded.shape[1]), bits)
        codes[:, part] = rounded.reshape(padded.shape)[:depth]
    return PackedMatrix(Contents(element.dtype, codes, scales, bits, block))
