"""Rounds float weights to 8- or 4-bit codes with scales."""

from typing import Any

import numpy as np

from ... import dtypes
from ...runtime.arguments import as_whole_number
from .packed import PackedMatrix, as_matrix, check_memory
from .stored import Contents, check_quantization

_DEFAULT_NIBBLE_BLOCK = 32
_NIBBLE_EXTREMES = (7.0, 7.3, 7.6, 7.8, 8.0, 8.2, 8.4, 8.6)  # where a block's largest weight may fall
_ELEMENTS_AT_ONCE = 1 << 17
_LARGEST_WEIGHT = 2.0**108  # float32 still holds 2048 of them summed, times a zero point
_FLOAT32 = np.finfo(np.float32)


def _codes(groups: np.ndarray, scales: np.ndarray, top: int) -> np.ndarray:
    return np.clip(np.rint(groups / scales), -top - 1, top)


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


def _round(groups: np.ndarray, bits: int, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Codes and scales for (group, row, column) weights. No code stands for a magnitude beyond `limit`."""
    low, high, top = groups.min(axis=1, keepdims=True), groups.max(axis=1, keepdims=True), (1 << bits - 1) - 1
    high[(low == 0) & (high == 0)] = 1  # any scale suits zeros, but a subnormal one is slow to multiply by
    # Negative codes reach one further, and a negative scale lends that to whichever side is longer.
    plain = np.maximum(_scales(high, top, bits), _scales(-low, top + 1, bits))
    flipped = np.maximum(_scales(-low, top, bits), _scales(high, top + 1, bits))
    scales, extremes = np.where(flipped < plain, -flipped, plain), np.where(high > -low, high, low)
    if bits == 4:
        scales = _best_nibble_scales(groups, scales, extremes)
    may_overflow = abs(scales).astype(float) * (top + 1) > limit
    scales = np.where(may_overflow, _scales(abs(extremes), top, bits), scales)
    return _codes(groups, scales, top).astype(np.int8), scales[:, 0]


def _check_range(columns: np.ndarray) -> None:
    """Scales and sums are float32."""
    with np.errstate(invalid="ignore"):
        largest = abs(columns).max(axis=0, initial=0).astype(float)
    if not (largest <= _LARGEST_WEIGHT).all():
        raise ValueError("b has values that are NaN, infinite or beyond 2 ** 108, which cannot be quantized; use pack")
    if columns.itemsize > 4 and ((largest > 0) & (largest < _FLOAT32.smallest_normal)).any():
        raise ValueError("b has a column whose values are all below 2 ** -126, which cannot be quantized; use pack")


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
    check_memory(matrix.shape, dtypes.I8, bits, block)
    contents = Contents.empty(matrix.shape, element.dtype, bits, block)
    (depth, columns), codes, scales = matrix.shape, contents.values, contents.scales
    assert scales is not None
    count, rows = len(scales), block or depth
    limit = (
        float(np.finfo(np.float16).max) if element == dtypes.F16 else np.inf
    )  # other types reach far beyond 2 ** 108
    width = max(16, _ELEMENTS_AT_ONCE // max(depth, 1))
    for part in (slice(first, first + width) for first in range(0, columns if depth else 0, width)):
        _check_range(matrix[:, part])
        padded = np.zeros((count * rows, matrix[:, part].shape[1]), np.float32)
        with np.errstate(under="ignore"):
            padded[:depth] = matrix[:, part]
            rounded, scales[:, part] = _round(padded.reshape(count, rows, padded.shape[1]), bits, limit)
        codes[:, part] = rounded.reshape(padded.shape)[:depth]
    return PackedMatrix(contents)
