"""The form in which a `PackedMatrix` is pickled. It says nothing of any CPU's layout.

Version 1 is a dict: `version`, `dtype` (a name), `shape`, `bits` and `block` (None unless quantized), `values`
(row-major, little-endian bytes; int8 codes if quantized, at 4 bits two to a byte with the first in the low half),
`scales` (little-endian float32 bytes, a row for each block) and `checksum` (a CRC-32 of all the rest).
"""

import zlib
from typing import Any, NamedTuple, Self

import numpy as np

from ... import dtypes
from ...tiles.quantized_panels import LAYOUT_FOR_BITS, join_nibbles, split_nibbles

VERSION = 1
MIN_BLOCK, MAX_BLOCK = 16, 2048


def _scales_shape(shape: tuple[int, ...], block: int | None) -> tuple[int, int]:
    return -(-shape[0] // block) if block else 1, shape[1]


class Contents(NamedTuple):
    """A matrix of `dtype`: its `values`, or if quantized its int8 codes, each times the scale of its block."""

    dtype: np.dtype[Any]
    values: np.ndarray
    scales: np.ndarray | None = None
    bits: int | None = None
    block: int | None = None

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: np.dtype[Any], bits: int | None, block: int | None) -> Self:
        if bits is None:
            return cls(dtype, np.empty(shape, dtype))
        return cls(dtype, np.empty(shape, np.int8), np.zeros(_scales_shape(shape, block), np.float32), bits, block)

    def rows(self, top: int, bottom: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Views of these rows' values and scales."""
        if self.scales is None or self.block is None:
            return self.values[top:bottom], self.scales
        return self.values[top:bottom], self.scales[top // self.block : -(-bottom // self.block)]

    def matrix(self) -> np.ndarray:
        if self.scales is None:
            return self.values
        scales = np.repeat(self.scales, self.block, axis=0)[: len(self.values)] if self.block else self.scales
        return (self.values * scales).astype(self.dtype, copy=False)


def check_quantization(bits: Any, block: Any) -> None:
    if bits not in LAYOUT_FOR_BITS:
        raise ValueError(f"bits must be 8 or 4, not {bits!r}")
    if block is not None and not (MIN_BLOCK <= block <= MAX_BLOCK and block & block - 1 == 0):
        raise ValueError(f"block must be None or a power of two from {MIN_BLOCK} to {MAX_BLOCK}, not {block!r}")


def _checksum(state: dict[str, Any]) -> int:
    header = repr([state[name] for name in ("version", "dtype", "shape", "bits", "block")])
    return zlib.crc32(state["scales"], zlib.crc32(state["values"], zlib.crc32(header.encode())))


def _as_bytes(array: np.ndarray) -> bytes:
    size = dtypes.from_dtype(array.dtype).part.size
    return array.ravel().view(f"=u{size}").astype(f"<u{size}", copy=False).tobytes()


def _from_bytes(data: bytes, dtype: np.dtype[Any]) -> np.ndarray:
    size = dtypes.from_dtype(dtype).part.size
    return np.frombuffer(data, f"<u{size}").astype(f"=u{size}", copy=False).view(dtype)


def encode(contents: Contents) -> dict[str, Any]:
    values = contents.values
    if contents.bits == 4:
        values = join_nibbles(*np.pad(values.ravel(), (0, values.size % 2)).reshape(-1, 2).T)
    state = {
        "version": VERSION,
        "dtype": contents.dtype.name,
        "shape": contents.values.shape,
        "bits": contents.bits,
        "block": contents.block,
        "values": _as_bytes(values),
        "scales": b"" if contents.scales is None else _as_bytes(contents.scales),
    }
    return state | {"checksum": _checksum(state)}


def _read(state: dict[str, Any]) -> Contents:
    if state["checksum"] != _checksum(state):
        raise ValueError("its checksum does not match")
    dtype, (depth, columns) = dtypes.BY_NAME[state["dtype"]].dtype, state["shape"]
    bits, block = state["bits"], state["block"]
    if bits is None:
        return Contents(dtype, _from_bytes(state["values"], dtype).reshape(depth, columns))
    check_quantization(bits, block)
    codes = np.frombuffer(state["values"], np.int8)
    if bits == 4:
        codes = split_nibbles(codes).ravel()[: depth * columns]
    scales = _from_bytes(state["scales"], np.dtype(np.float32)).reshape(_scales_shape((depth, columns), block))
    return Contents(dtype, codes.reshape(depth, columns), scales, bits, block)


def decode(state: Any) -> Contents:
    """Raises ValueError for a state that is damaged, or from a later version."""
    try:
        if state["version"] <= VERSION:
            return _read(state)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"this pickled PackedMatrix is damaged ({error}); pack the matrix again") from None
    raise ValueError(
        f"this PackedMatrix was pickled in format version {state['version']}, and this tilejit reads up to version "
        f"{VERSION}; upgrade tilejit"
    )
