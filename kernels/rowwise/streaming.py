"""When results are stored past the caches, which saves reading the lines that they replace."""

from ... import hwinfo
from ..dtypes import SWAPPED
from ..jit.callbacks import cached_callback
from ..jit.native import native
from ..runtime.call import OUT, Call, Operand


@cached_callback
def _bytes_beyond_cache() -> int:
    return hwinfo.cache_params().last_level_cache_size * 3 // 4


@native
def should_stream(call: Call, x: Operand, size: int) -> bool:
    """Whether `size` bytes overflow the caches, and `out`, whose rows must be contiguous, can bypass them.

    The lines of a new result, or of x itself, are in cache anyway by the time that they are written.
    """
    out = call.operands[OUT]
    if size <= 1 << 20 or size <= _bytes_beyond_cache() or call.fresh_out or x.data == out.data:
        return False
    misfit, axis = out.data, 1
    while axis < call.ndim:
        misfit |= out.steps[axis]
        axis += 1
    return misfit & out.size - 1 == 0 and not out.code & SWAPPED
