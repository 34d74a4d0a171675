"""Keeps packed copies of weights, and notices any write to the originals.

A tensor's version counter misses writes through `.data` and NumPy, and inference tensors have none. So a weight's
storage is marked as copy-on-write, with nobody to share it. PyTorch drops that mark, at no cost, whenever any tensor
over the storage gives out a writable pointer.
"""

import os
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]

_lock = threading.RLock()
_UNWATCHABLE = (
    "a weight's memory is shared with NumPy, a file or another process, so tilejit would not see it change, and "
    "packs it in every call; call accelerate again to give it memory of its own"
)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`packed` was made from `source`. `copies` is its storage's table of such, which is emptied when it is outdated.

    Tied layers need the table: one of them may have put the mark back since the write.
    """

    packed: Any
    source: torch.Tensor
    dtype: torch.dtype
    copies: dict[Any, Any]

    def is_of(self, weight: torch.Tensor) -> Any:
        return _is_cow_tensor(weight) and weight.is_set_to(self.source) and weight.dtype is self.dtype and self.copies


def _mark(weight: torch.Tensor) -> None:
    torch._lazy_clone(weight.detach())


def _copies_of(weight: torch.Tensor) -> dict[Any, Any] | None:
    """The table of its storage, which is marked from now on. None if others could write to that unnoticed."""
    storage = weight.untyped_storage()
    if _is_cow_tensor(weight) and "tilejit_copies" in vars(storage):
        return vars(storage)["tilejit_copies"]
    vars(storage).pop("tilejit_copies", {}).clear()
    if not storage.resizable() or storage.is_shared():  # giving out a NumPy array makes it fixed in size
        return None
    try:
        _mark(weight)
    except RuntimeError:  # another allocator owns it
        return None
    return vars(storage).setdefault("tilejit_copies", {})


def readable(bias: torch.Tensor | None) -> torch.Tensor | None:
    """A copy if it lies in one storage with a weight, as after `vector_to_parameters`: reading drops the mark."""
    return bias.clone() if bias is not None and _is_cow_tensor(bias) else bias


def make_watchable(weight: torch.Tensor) -> bool:
    """Move it to memory of its own if need be, as after loading from a mapped file. False if processes share it."""
    with _lock, torch.inference_mode(weight.is_inference()):
        if _copies_of(weight) is None and not weight.is_shared():
            weight.data = weight.detach().clone()
        return _copies_of(weight) is not None


def snapshot_of(weight: torch.Tensor, pack: Callable[..., Any], *options: Any) -> Snapshot | None:
    """With `pack(weight, *options)`, which is called again only after a write. None, with a warning, if unwatchable."""
    with _lock:
        copies = _copies_of(weight)
        if copies is None:
            warnings.warn(_UNWATCHABLE, RuntimeWarning, stacklevel=1)
            return None
        key = weight.storage_offset(), weight.shape, weight.stride(), weight.dtype, pack, options
        if key not in copies:
            alias = torch.from_dlpack(weight.detach())  # a storage of its own, for NumPy to fix in size
            _mark(weight)
            copies[key] = pack(alias, *options)
        return Snapshot(copies[key], weight.detach(), weight.dtype, copies)
