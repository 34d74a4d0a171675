"""A file of named weights, in the layout of the CPU that saved them. `docs/weights.md` defines the format."""

import json
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..jit.records import CACHE_LINE
from ..threads.python_work import for_each
from . import container, entries

FORMAT, VERSION = "tilejit", 1
_CHUNK_BYTES = 4 << 20


def _checksums(
    tensors: dict[str, np.ndarray], after: Callable[[str, np.ndarray], None] | None = None
) -> dict[str, int]:
    """For each array of bytes, the CRC-32 of its chunks' CRC-32s, which threads can share."""
    sums = {name: np.zeros(-(-data.size // _CHUNK_BYTES), "<u4") for name, data in tensors.items()}

    def add(place: tuple[str, int]) -> None:
        name, index = place
        chunk = tensors[name][index * _CHUNK_BYTES :][:_CHUNK_BYTES]
        sums[name][index] = zlib.crc32(chunk.data)
        if after:
            after(name, chunk)

    for_each(add, [(name, index) for name in tensors for index in range(len(sums[name]))])
    return {name: zlib.crc32(each.data) for name, each in sums.items()}


def save(path: str | os.PathLike[str], weights: Mapping[str, Any]) -> None:
    """Write packed matrices, packed filters and plain arrays to a safetensors file, for `load`.

    An old file at `path` is replaced in one step, and weights that were loaded from it stay valid.

    >>> import tempfile
    >>> from tilejit import kernels
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.safetensors", {"layer": kernels.pack([[1.0, 2.0]]), "bias": [0.5, 0.5]})
    ...     list(load(f"{folder}/model.safetensors"))
    ['layer', 'bias']
    """
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be a dict from names to packed weights or arrays, not {type(weights).__name__}")
    described: dict[str, entries.Description] = {}
    tensors, first_names = {}, dict[int, str]()
    for name, value in list(weights.items()):  # the list keeps every value alive, so no two have one id
        if not isinstance(name, str) or name == container.METADATA:
            raise TypeError(f"weights has the key {name!r}; names must be strings, other than {container.METADATA!r}")
        if first_names.setdefault(id(value), name) == name:
            described[name], tensors[name] = entries.describe(name, value)
        else:
            described[name] = {"kind": "alias", "of": first_names[id(value)]}
    for name, checksum in _checksums({name: container.bytes_of(each) for name, each in tensors.items()}).items():
        described[name]["checksum"] = checksum
    text = json.dumps(described, separators=(",", ":"))
    metadata = {"format": FORMAT, "version": str(VERSION), "entries": text, "checksum": str(zlib.crc32(text.encode()))}
    # The format allows no gaps, so a tensor is aligned only if the sizes of all before it are multiples of that much.
    order = sorted(tensors, key=lambda name: -np.gcd(tensors[name].nbytes, CACHE_LINE))
    container.write(Path(path), {name: tensors[name] for name in order}, metadata)


def _entries_text(metadata: dict[str, Any]) -> str:
    if metadata.get("format") != FORMAT:
        raise ValueError("kernels.save did not write it; read it with the safetensors package, and pack its matrices")
    version, text = str(metadata.get("version")), metadata.get("entries")
    if version.isdecimal() and int(version) > VERSION:
        raise ValueError(f"it has format version {version}, and this tilejit reads up to {VERSION}; upgrade tilejit")
    is_whole = isinstance(text, str) and str(zlib.crc32(text.encode())) == metadata.get("checksum")
    if version != str(VERSION) or not is_whole:
        raise ValueError("its header is damaged")
    return str(text)


def _read(file: container.Reader) -> dict[str, Any]:
    text = _entries_text(file.metadata)
    try:
        described = json.loads(text)
        tensors = {name: file.tensor(name) for name, each in described.items() if each["kind"] != "alias"}
        found = {name: entries.checked(described[name], data, file.release) for name, data in tensors.items()}
        expected = {name: described[name]["checksum"] for name in tensors}
        sources = {name: found[name if name in found else each["of"]] for name, each in described.items()}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"its header is damaged ({error})") from None
    actual = _checksums(tensors, lambda name, chunk: None if found[name].is_in_place else file.release(chunk))
    for name in tensors:
        if actual[name] != expected[name]:
            raise ValueError(f"it is damaged: the checksum of {name!r} does not match")
    built = {entry: entry.build() for entry in found.values()}
    return {name: built[entry] for name, entry in sources.items()}


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The weights that `save` wrote, by name. Raises ValueError for a file that is truncated, damaged or too new.

    They are mapped read-only from the file if this CPU has the same layout, and are otherwise packed again.

    >>> import tempfile
    >>> from tilejit import kernels
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.safetensors", {"layer": kernels.pack([[1.0, 2.0]])})
    ...     ([[3.0]] @ load(f"{folder}/model.safetensors")["layer"]).tolist()
    [[3.0, 6.0]]
    """
    try:
        return _read(container.Reader(Path(path)))
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
