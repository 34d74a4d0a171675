"""Compiled code on disk, so that a later process starts quickly.

A file's name is the hash of all that its code depends on, so writers never disagree about a file, and each file
carries a checksum. Whatever goes wrong here is a miss.
"""

import contextlib
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from functools import cache
from pathlib import Path

import llvmlite
import numba
import platformdirs

_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    """Where this user's compiled code and tuning results live. Without a home, a place that can hold nothing."""
    try:
        return Path(os.environ.get("TILEJIT_CACHE_DIR") or platformdirs.user_cache_dir("tilejit"))
    except RuntimeError:
        return Path(os.devnull)


@cache
def source_stamp() -> str:
    """Changes whenever our source or the compilers do. Numba's own cache would miss edits in other files."""
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__} {sys.implementation.cache_tag}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


source_stamp()  # now, or an upgrade before the first call would store this version's code as the next one's


def _code_folder() -> Path:
    """The folder for this version's code. It holds machine code, so one that others can write to is refused."""
    path = folder() / "code" / source_stamp()
    for level in (folder(), path.parent, path):
        level.mkdir(mode=0o700, parents=True, exist_ok=True)
    for level in (path.parent, path):
        _require_private(level.stat())
    return path


def _require_private(status: os.stat_result) -> None:
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        raise PermissionError("others can write here")


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(f"{source_stamp()} {key}".encode() + code).digest()


def read(key: str) -> bytes | None:
    """The code stored under `key`, if it is there and whole."""
    try:
        with (_code_folder() / _name(key)).open("rb") as file:
            _require_private(os.fstat(file.fileno()))
            checksum, code = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Store code, if the folder allows it."""
    with contextlib.suppress(OSError):
        replace_file(_code_folder() / _name(key), _checksum(key, code) + code)


def replace_file(path: Path, content: bytes) -> None:
    """Write a private file so that readers see the old content or the new, never a part."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.touch(mode=0o600)
        draft.write_bytes(content)
        draft.replace(path)


def usable_files() -> list[Path]:
    """This version's files. Raises OSError if the cache cannot take more."""
    with tempfile.TemporaryFile(dir=_code_folder()):
        return [path for path in _code_folder().iterdir() if path.is_file()]


def clear() -> None:
    """Delete the compiled code of every version."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder() / "code")
