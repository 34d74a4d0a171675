"""Working memory. Each running thread has one arena, and arenas are kept for later calls.

Only the pages that get used take real memory. NumPy asks for huge pages, which keeps a packed block from colliding
with itself in L2.
"""

from typing import Annotated

import numpy as np

from ..jit.callbacks import callback
from ..jit.native import native, shared
from ..jit.primitives import atomic_load, atomic_replace, atomic_swap
from ..jit.records import Record, immortal, record

ARENA_BYTES = 22 << 20
_HUGE_PAGE = 2 << 20
_FREE_LIST_SIZE = 1024


@record
class FreeList(Record):
    arenas: Annotated[list[int], _FREE_LIST_SIZE]


free_list = shared("arenas", immortal(FreeList()))


@callback
def new_arena() -> int:
    start = immortal(np.empty(ARENA_BYTES + _HUGE_PAGE, np.uint8)).ctypes.data
    return int(start + -start % _HUGE_PAGE)


@native
def borrow_arena() -> int:
    """An arena's address, or 0 with a MemoryError pending."""
    place = free_list().address
    while place < free_list().address + 8 * _FREE_LIST_SIZE:
        arena = atomic_swap(place, 0) if atomic_load(place) else 0
        if arena:
            return arena
        place += 8
    return new_arena()


@native
def return_arena(arena: int) -> None:
    place = free_list().address
    while arena and place < free_list().address + 8 * _FREE_LIST_SIZE and not atomic_replace(place, 0, arena):
        place += 8
