"""The form in which a `PackedMatrix` is pickled. It says nothing of any CPU's layout.

Version 1 is a dict: `version`, `dtype` (a name), `shape`, `bits` and `block` (None unless quantized), `values`
(row-major, little-endian bytes; int8 codes if quantized, at 4 bits two to a byte with the first in the low half),
`scales` (little-endian float32 bytes, a row for each block) and `checksum` (a CRC-32 of all the rest).

Version 2 is written only for what a reader of version 1 would get wrong: complex values, offsets and `fast=True`. It
adds `offsets`, the number of their kind, whose values follow the scales, and `fast`.
"""

import zlib
from typing import Any

import numpy as np

from ... import dtypes
from ...tiles.quantized_panels import Offsets, join_nibbles, split_nibbles
from .encoding import Encoding, check_quantization
from .panel_memory import PanelMemory, magnitude_in

VERSION = 2
_HEADER = ("version", "dtype", "shape", "bits", "block", "offsets", "fast")


def _checksum(state: dict[str, Any]) -> int:
    header = repr([state[name] for name in _HEADER if name in state])
    return zlib.crc32(state["scales"], zlib.crc32(state["values"], zlib.crc32(header.encode())))


def _as_bytes(array: np.ndarray) -> bytes:
    size = dtypes.from_dtype(array.dtype).part.size
    return array.ravel().view(f"=u{size}").astype(f"<u{size}", copy=False).tobytes()


def _from_bytes(data: bytes, dtype: np.dtype[Any]) -> np.ndarray:
    size = dtypes.from_dtype(dtype).part.size
    return np.frombuffer(data, f"<u{size}").astype(f"=u{size}", copy=False).view(dtype)


def encode(panels: PanelMemory) -> dict[str, Any]:
    encoding, (values, *factors) = panels.encoding, panels.arrays()
    if encoding.bits == 4:
        values = join_nibbles(*np.pad(values.ravel(), (0, values.size % 2)).reshape(-1, 2).T)
    state = {
        "version": 1,
        "dtype": encoding.dtype.name,
        "shape": panels.shape,
        "bits": encoding.bits,
        "block": encoding.block,
        "values": _as_bytes(values),
        "scales": b"".join(map(_as_bytes, factors)),
    }
    if encoding.offsets or encoding.is_fast or encoding.dtype.kind == "c":
        state |= {"version": 2, "offsets": int(encoding.offsets), "fast": encoding.is_fast}
    return state | {"checksum": _checksum(state)}


def _read(state: dict[str, Any]) -> PanelMemory:
    if state["checksum"] != _checksum(state):
        raise ValueError("its checksum does not match")
    element, (depth, columns) = dtypes.BY_NAME[state["dtype"]], state["shape"]
    encoding = Encoding(element.dtype, state["bits"], state["block"], Offsets(state.get("offsets", 0)))
    encoding = encoding._replace(is_fast=state.get("fast", False))
    if encoding.bits is None:
        values = _from_bytes(state["values"], element.dtype).reshape(depth, columns)
        return PanelMemory.of(encoding._replace(magnitude=0 if element.kind in "fc" else magnitude_in(values)), values)
    check_quantization(encoding.bits, encoding.block)
    codes = np.frombuffer(state["values"], np.int8)
    if encoding.bits == 4:
        codes = split_nibbles(codes).ravel()[: depth * columns]
    factors = _from_bytes(state["scales"], np.dtype(np.float32))
    shape = encoding.factor_count, encoding.block_count(depth), columns
    with np.errstate(all="ignore"):  # the products have the same bits either way
        fits_half = element == dtypes.F32 and factors.size > 0 and bool((factors.astype(np.float16) == factors).all())
    encoding = encoding._replace(has_half_factors=fits_half and encoding.block is not None)
    return PanelMemory.of(encoding, codes.reshape(depth, columns), *factors.reshape(shape))


def decode(state: Any) -> PanelMemory:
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
