"""Reads GGUF's block formats, as ggml defines them in `ggml-common.h`. Every weight keeps its value.

A tensor has a row of blocks for each output. Each format below turns an (output, block, byte) array into signed codes,
float32 scales and for some formats minima, all with the outputs first and the rest in the order of the inputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import dtypes
from ...jit.primitives import round_up
from ...tiles.quantized_panels import Offsets
from .encoding import Encoding
from .panel_memory import PanelMemory, check_memory


def _half(blocks: np.ndarray, start: int) -> np.ndarray:
    return blocks[..., start : start + 2].view("<f2").astype(np.float32)


def _fields(data: np.ndarray, run: int, bits: int) -> np.ndarray:
    """Each `run` bytes hold neighbours in their lowest `bits`, the next `run` neighbours above those, and so on."""
    words = np.ascontiguousarray(data).view(np.uint64).reshape(len(data), -1, run // 8)
    mask = np.uint64(int.from_bytes(bytes([(1 << bits) - 1]) * 8))
    fields = np.stack([words >> np.uint64(shift) & mask for shift in range(0, 8, bits)], axis=2)
    return fields.view(np.int8).reshape(len(data), -1)


def _q8_0(blocks: np.ndarray) -> list[np.ndarray]:
    return [blocks[..., 2:].view(np.int8), _half(blocks, 0)]


def _q4_0(blocks: np.ndarray) -> list[np.ndarray]:
    return [_fields(blocks[..., 2:], 16, 4) - 8, _half(blocks, 0)]


def _q4_1(blocks: np.ndarray) -> list[np.ndarray]:
    return [_fields(blocks[..., 4:], 16, 4) - 8, _half(blocks, 0), _half(blocks, 2)]


def _q5_0(blocks: np.ndarray) -> list[np.ndarray]:
    fifth_bits = np.unpackbits(blocks[..., 2:6].reshape(len(blocks), -1), axis=1, bitorder="little").view(np.int8)
    return [_fields(blocks[..., 6:], 16, 4) + fifth_bits * 16 - 16, _half(blocks, 0)]


def _q4_k(blocks: np.ndarray) -> list[np.ndarray]:
    """Each 32 weights have a 6-bit scale and minimum. The last four of each borrow the top bits of the first four."""
    scales, minima, rest = blocks[..., 4:8], blocks[..., 8:12], blocks[..., 12:16]
    scales = np.concatenate([scales & 63, rest & 15 | scales >> 6 << 4], axis=2)
    minima = np.concatenate([minima & 63, rest >> 4 | minima >> 6 << 4], axis=2)
    return [_fields(blocks[..., 16:], 32, 4) - 8, _half(blocks, 0) * scales, -(_half(blocks, 2) * minima)]


def _q6_k(blocks: np.ndarray) -> list[np.ndarray]:
    codes = _fields(blocks[..., :128], 64, 4) + _fields(blocks[..., 128:192], 32, 2) * 16 - 32
    return [codes, _half(blocks, 208) * blocks[..., 192:208].view(np.int8)]


class _Format(NamedTuple):
    """A block of `size` bytes has `weights`. The last three fields are as in `Encoding`."""

    weights: int
    size: int
    split: Callable[[np.ndarray], list[np.ndarray]]
    bits: int
    block: int
    offsets: Offsets = Offsets.NONE


_QUANTIZED = {
    "Q8_0": _Format(32, 34, _q8_0, 8, 32),
    "Q4_0": _Format(32, 18, _q4_0, 4, 32),
    "Q4_1": _Format(32, 20, _q4_1, 4, 32, Offsets.MINIMA),
    "Q5_0": _Format(32, 22, _q5_0, 8, 32),
    "Q4_K": _Format(256, 144, _q4_k, 4, 32, Offsets.MINIMA),
    "Q6_K": _Format(256, 210, _q6_k, 8, 16),
}
_FLOATS = {"F16": dtypes.F16, "BF16": dtypes.BF16, "F32": dtypes.F32, "F64": dtypes.F64}


def _quantized(name: str, data: np.ndarray, shape: tuple[int, int], kind: _Format) -> PanelMemory:
    is_flat = kind.weights == kind.block  # or a scale is the product of two, which float16 cannot hold
    encoding = Encoding(np.dtype(np.float32), kind.bits, kind.block, kind.offsets, has_half_factors=is_flat)
    check_memory(shape, encoding, name)
    blocks = data.reshape(shape[1], shape[0] // kind.weights, kind.size)

    def piece(rows: slice, columns: slice) -> list[np.ndarray]:
        first, last = rows.start // kind.weights, round_up(rows.stop, kind.weights) // kind.weights
        inner = slice(rows.start - first * kind.weights, rows.stop - first * kind.weights)
        with np.errstate(invalid="ignore"):
            codes, *factors = (each.reshape(len(each), -1).T for each in kind.split(blocks[columns, first:last]))
        if not all(np.isfinite(each).all() for each in factors):
            raise ValueError(f"{name} has scales that are NaN or infinite, so its file is damaged")
        return [codes[inner], *(each[encoding.blocks_of(inner)] for each in factors)]

    return PanelMemory.filled(shape, encoding, piece)


def panels_from_gguf(tensor: Any) -> PanelMemory:
    try:
        name, kind, sizes, data = f"tensor {tensor.name}", tensor.tensor_type.name, tensor.shape, tensor.data
    except AttributeError:
        raise TypeError(f"tensor must be one of a gguf.GGUFReader's tensors, not {type(tensor).__name__}") from None
    if kind not in _QUANTIZED and kind not in _FLOATS:
        raise ValueError(
            f"{name} is {kind}, but from_gguf takes {', '.join([*_QUANTIZED, *_FLOATS])}; pack or quantize "
            "gguf.dequantize(tensor.data, tensor.tensor_type).T instead"
        )
    if len(sizes) != 2:
        raise ValueError(f"{name} has shape {tuple(map(int, sizes))}, but from_gguf takes a matrix")
    shape, data = (int(sizes[0]), int(sizes[1])), np.asarray(data)
    if data.dtype == np.uint8 and not np.asarray(sizes).dtype.isnative:  # the reader swaps only what has a NumPy type
        raise ValueError(f"{name} is from a big-endian file; convert that with gguf-convert-endian")
    weights, size = _QUANTIZED[kind][:2] if kind in _QUANTIZED else (1, _FLOATS[kind].size)
    if shape[0] % weights or data.nbytes != shape[0] // weights * size * shape[1]:
        raise ValueError(f"{name} has {data.nbytes:,} bytes, which is not a {kind} matrix of shape {shape}")
    if kind in _QUANTIZED:
        return _quantized(name, data, shape, _QUANTIZED[kind])
    dtype = _FLOATS[kind].dtype
    values = data.view(dtype) if data.dtype == np.uint8 else data
    return PanelMemory.of(Encoding(dtype), values.reshape(shape[::-1]).T)
