"""Compiled code on disk, so that a later process starts quickly.

A file's name is the hash of all that its code depends on, so writers never disagree about a file, and each file
carries a checksum. Whatever goes wrong here is a miss.
"""

import contextlib
import hashlib
import logging
import os
import shlex
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import platformdirs

from .source_stamp import source_stamp

_DIGEST_SIZE = hashlib.sha256().digest_size
_CHOOSE_ANOTHER = "Set TILEJIT_CACHE_DIR to a folder of your own"
_MOST_OTHER_VERSIONS, _UNUSED_SECONDS = 7, 30 * 24 * 3600

_reported: set[Path] = set()


def folder() -> Path:
    """Where this user's compiled code and tuning results live. Without a home, a place that can hold nothing."""
    try:
        return Path(os.environ.get("TILEJIT_CACHE_DIR") or platformdirs.user_cache_dir("tilejit")).expanduser()
    except RuntimeError:
        return Path(os.devnull)


class _Declined(PermissionError):
    """We could use the folder, but will not. The message gives the cause and the remedy."""


def _code_folder() -> Path:
    """The folder for this version's code. It holds machine code, so one that others can write to is declined."""
    if (stamp := source_stamp()) is None:
        raise _Declined(
            "its own modules cannot be read, so an upgrade would go unnoticed. Ship its .py or .pyc files with the app"
        )
    path = folder() / "code" / stamp
    for level in (folder(), path.parent, path):
        level.mkdir(mode=0o700, parents=True, exist_ok=True)
    for level in (path.parent, path):
        _require_private(level, level.stat())
    return path


def _require_private(path: Path, status: os.stat_result) -> None:
    if os.name != "posix":
        return
    if status.st_uid != os.geteuid():
        raise _Declined(f"{path} belongs to another user, who could change the code. {_CHOOSE_ANOTHER}")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        command = shlex.join(["chmod", "-R", "go-w", str(folder() / "code")])
        raise _Declined(
            f"others can write to {path}, and so could change the code. {_CHOOSE_ANOTHER}, or run {command}"
        )


def _report(error: OSError) -> None:
    """Once for each folder. It is logged, since a warning would fail the call where warnings are errors."""
    if folder() not in _reported and os.environ.get("TILEJIT_CACHE_DIR") != os.devnull:
        _reported.add(folder())
        why = error if isinstance(error, _Declined) else f"{folder()} cannot be written ({error}). {_CHOOSE_ANOTHER}"
        logging.getLogger("tilejit").warning("tilejit compiles in every process, without its disk cache: %s", why)


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(f"{source_stamp()} {key}".encode() + code).digest()


def read(key: str) -> bytes | None:
    """The code stored under `key`, if it is there and whole."""
    try:
        path = _code_folder() / _name(key)
        with path.open("rb") as file:
            _require_private(path, os.fstat(file.fileno()))
            checksum, code = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    _mark_as_used(path.parent)
    return code if checksum == _checksum(key, code) else None


@cache
def _mark_as_used(version: Path) -> None:
    with contextlib.suppress(OSError):  # a read-only cache is still of use
        os.utime(version)


@cache
def _prune(current: Path) -> None:
    """Other environments may share the folder, so the versions that were used lately stay."""
    with contextlib.suppress(FileNotFoundError):  # another process is pruning too
        last_used = {path: path.stat().st_mtime for path in current.parent.iterdir() if path != current}
        for rank, path in enumerate(sorted(last_used, key=last_used.__getitem__, reverse=True)):
            if rank >= _MOST_OTHER_VERSIONS or last_used[path] < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(path, ignore_errors=True)


def write(key: str, code: bytes) -> None:
    """Store code, or else say why not."""
    try:
        replace_file(_code_folder() / _name(key), _checksum(key, code) + code)
        _prune(_code_folder())
    except OSError as error:
        _report(error)


def replace_file(path: Path, content: bytes) -> None:
    """Write a private file so that readers see the old content or the new, never a part."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.touch(mode=0o600)
        draft.write_bytes(content)
        draft.replace(path)


def missing(keys: Iterable[str]) -> list[str]:
    """Those that have no file. Raises OSError if the cache cannot be used."""
    names = set(os.listdir(_code_folder()))
    return [key for key in keys if _name(key) not in names]


def usable_files() -> list[os.DirEntry[str]]:
    """This version's files. Raises OSError if the cache cannot take more."""
    with tempfile.TemporaryFile(dir=_code_folder()):
        return [entry for entry in os.scandir(_code_folder()) if entry.is_file()]


def clear() -> None:
    """Delete the compiled code of every version."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder() / "code")
