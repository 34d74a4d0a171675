"""Memory for packed weights, on huge pages where the system gives them on request.

Weights that come from main memory cost a walk of the page tables for each small page. Most layers are smaller than a
huge page, so they share mappings. There they lie in the order of their packing, which is usually the order of their
use, so that a kernel that prefetches past one layer's end fetches the start of the next.
"""

import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from ...jit.primitives import round_up
from ...jit.records import CACHE_LINE

_MAPPING_BYTES = 64 << 20  # of addresses; only what is written takes memory
_LEAST_PAGES = 16  # a matrix takes whole small pages, so that it can give them back

# The mapping in use, and where its free part starts. A thread takes it out meanwhile, so a fork finds no lock held.
_current: deque[tuple[mmap.mmap, int]] = deque(maxlen=1)


def zeroed_bytes(size: int) -> np.ndarray:
    """They start on a cache line, and go back to the system with the last view of them."""
    if hasattr(mmap, "MADV_HUGEPAGE") and size >= _LEAST_PAGES * mmap.PAGESIZE:
        with suppress(OSError):  # the system has no huge pages, or no room for a whole mapping
            return _on_huge_pages(size)
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


def _on_huge_pages(size: int) -> np.ndarray:
    taken = round_up(size, mmap.PAGESIZE)
    mapping, start = _room_for(taken)
    _current.append((mapping, start + taken))
    memory = np.frombuffer(mapping, np.uint8, size, start)
    weakref.finalize(memory, _release, mapping, start, taken).atexit = False  # daemon threads may still read it
    return memory


def _room_for(size: int) -> tuple[mmap.mmap, int]:
    with suppress(IndexError):
        mapping, start = _current.pop()
        if start + size <= len(mapping):
            return mapping, start
        if start < len(mapping):
            _release(mapping, start, len(mapping) - start)
    mapping = mmap.mmap(-1, max(size, _MAPPING_BYTES), mmap.MAP_PRIVATE)
    mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping, 0


def _release(mapping: mmap.mmap, start: int, size: int) -> None:
    with suppress(OSError):  # refused for locked memory, which then waits until its whole mapping is unused
        mapping.madvise(mmap.MADV_DONTNEED, start, size)
        mapping.madvise(mmap.MADV_NOHUGEPAGE, start, size)  # or Linux fills the gap to make a huge page again
