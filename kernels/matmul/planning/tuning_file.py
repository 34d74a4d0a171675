"""The file in which `tune` keeps its winners: one for each CPU and instruction set, in the cache's `tuning` folder.

Version 1 is a JSON object: `version`, `cpu` (for people to read) and `winners`, which maps each kind of call to its
`variant` (a name) and `columns` (the width of a block, or 0 for the width that the caches give).
"""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from .... import hwinfo
from ...jit import disk_cache
from ...registry import VARIANTS, Variant

VERSION = 1


class Preference(NamedTuple):
    """`variant` has the arithmetic and instruction set of the built-in choice. `columns` is 0 for the derived width."""

    variant: Variant
    columns: int


class NewerVersionError(ValueError):
    """The file is from a later tilejit, and is not ours to replace."""


def folder() -> Path:
    return disk_cache.folder() / "tuning"


def _cpu() -> str:
    # Products do not use this feature, and naming it would change the path of files that are already stored.
    caches, features = hwinfo.core_caches(), " ".join(sorted(hwinfo.target_features().names - {"avx512vpopcntdq"}))
    return f"{hwinfo.cpu_name()}; L1 {caches.l1_size}; L2 {caches.l2_share}; {features}"


def path() -> Path:
    return folder() / f"{hashlib.sha256(_cpu().encode()).hexdigest()[:16]}.json"


def _field(owner: Any, name: str, kind: type) -> Any:
    if not isinstance(owner, dict) or name not in owner:
        raise ValueError(f'"{name}" is missing')
    if type(owner[name]) is not kind or (kind is int and owner[name] < 0):
        raise ValueError(f'"{name}" is {owner[name]!r:.40}')
    return owner[name]


def decode(content: bytes) -> dict[str, Preference]:
    """Raises ValueError with the cause. A winner whose variant no longer exists is left out."""
    try:
        document = json.loads(content)
    except (RecursionError, ValueError) as error:
        raise ValueError(f"it is not readable JSON ({error})") from None
    if (version := _field(document, "version", int)) > VERSION:
        raise NewerVersionError(f"it has version {version}, and this tilejit reads up to version {VERSION}")
    variants = {variant.name: variant for variant in VARIANTS}
    winners = {
        key: (_field(winner, "variant", str), _field(winner, "columns", int))
        for key, winner in _field(document, "winners", dict).items()
    }
    return {key: Preference(variants[name], columns) for key, (name, columns) in winners.items() if name in variants}


def read() -> dict[str, Preference]:
    """This CPU's winners. Raises OSError or ValueError for a file that is there but unusable."""
    is_tuned = folder().is_dir() and path().exists()  # in this order, since the CPU's name may be slow to find
    return decode(path().read_bytes()) if is_tuned else {}


def write(preferences: dict[str, Preference]) -> None:
    winners = {key: {"variant": variant.name, "columns": columns} for key, (variant, columns) in preferences.items()}
    for level in (folder().parent, folder()):
        level.mkdir(mode=0o700, parents=True, exist_ok=True)
    document = {"version": VERSION, "cpu": _cpu(), "winners": winners}
    disk_cache.replace_file(path(), json.dumps(document, indent=2).encode() + b"\n")
