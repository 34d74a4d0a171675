"""The safetensors container: a JSON header, and then the tensors' bytes with no gaps.

The `safetensors` package reads these files. It cannot serve here, since it neither aligns tensors to cache lines nor
gives arrays over its mapping.
"""

import json
import mmap
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from .. import dtypes

_LENGTH_BYTES, _LONGEST_HEADER = 8, 100_000_000  # as the format defines them
_DATA_ALIGNMENT = 4096
METADATA = "__metadata__"


def _described(array: np.ndarray) -> dict[str, object]:
    element = dtypes.from_dtype(array.dtype)
    if element.is_complex:  # the format lacks complex128
        return {"dtype": f"F{element.part.bits}", "shape": [*array.shape, 2]}
    name = {dtypes.BOOL: "BOOL", dtypes.BF16: "BF16"}.get(element, f"{element.kind.upper()}{element.bits}")
    return {"dtype": name, "shape": array.shape}


def bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def write(path: Path, tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    """Contiguous `tensors`, in this order, from the start of a page on.

    The file is written beside `path` and then renamed, so that readers see all of the old one or all of the new.
    """
    header: dict[str, object] = {METADATA: metadata}
    end = 0
    for name, array in tensors.items():
        header[name] = _described(array) | {"data_offsets": [end, end := end + array.nbytes]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _DATA_ALIGNMENT)
    if len(text) > _LONGEST_HEADER:
        raise ValueError(f"{len(tensors):,} weights with these names are too many for one safetensors file")
    target = Path(os.path.realpath(path))  # a link keeps leading to the file
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} exists and is not a regular file, so it cannot be replaced")
    draft = target.with_name(f".tilejit-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # there is no old file, or its file system has no modes
                if os.name != "nt":  # whose only mode is read-only, which would keep the draft from being deleted
                    shutil.copymode(target, draft)
            file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
            for array in tensors.values():
                file.write(bytes_of(array).data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


class Reader:
    """A file's `metadata`, and its tensors' bytes in a read-only mapping. Raises ValueError with what is wrong."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            size, start = os.fstat(file.fileno()).st_size, file.read(_LENGTH_BYTES + 1)
            self._start = _LENGTH_BYTES + int.from_bytes(start[:_LENGTH_BYTES], "little")
            if start.startswith(b"GGUF"):
                raise ValueError("it is a GGUF file, whose tensors PackedMatrix.from_gguf takes")
            if start.startswith(b"version "):
                raise ValueError("it is a Git LFS pointer; run git lfs pull")
            if start[_LENGTH_BYTES:] != b"{" or self._start > _LENGTH_BYTES + _LONGEST_HEADER:
                raise ValueError("it is not a safetensors file" if size else "it is empty")
            if self._start > size:
                raise ValueError("it is truncated within its header")
            if os.name == "nt":  # there a mapped file could not be replaced
                self._mapping = mmap.mmap(-1, size)
                file.seek(0)
                file.readinto(self._mapping)
            else:
                self._mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        self._bytes = np.frombuffer(memoryview(self._mapping).toreadonly(), np.uint8)
        self._advise("MADV_HUGEPAGE", 0, size)
        try:
            header = json.loads(self._mapping[_LENGTH_BYTES : self._start])
            self.metadata = dict(header.pop(METADATA, None) or {})
            self._spans = {name: range(*tensor["data_offsets"]) for name, tensor in header.items()}
        except (KeyError, RecursionError, TypeError, ValueError):
            raise ValueError("its header is damaged") from None
        if any(span.step != 1 or not 0 <= span.start <= span.stop for span in self._spans.values()):
            raise ValueError("its header is damaged")
        expected = self._start + max((span.stop for span in self._spans.values()), default=0)
        if expected != size:
            fault = "truncated" if size < expected else "damaged"
            raise ValueError(f"it is {fault}: it has {size:,} bytes, and its header says {expected:,}")

    def _advise(self, advice: str, start: int, size: int) -> None:
        if hasattr(mmap, advice) and size:
            with suppress(OSError):
                self._mapping.madvise(
                    getattr(mmap, advice), start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE
                )

    def tensor(self, name: str) -> np.ndarray:
        return self._bytes[self._start :][self._spans[name].start : self._spans[name].stop]

    def release(self, part: np.ndarray) -> None:
        """Stop counting some of a tensor's bytes towards this process's memory. They can still be read."""
        self._advise("MADV_DONTNEED", part.ctypes.data - self._bytes.ctypes.data, part.size)
