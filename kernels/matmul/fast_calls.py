"""The driver's part in `fast=True`: it lets a large call have the methods that multiply less, and takes them back.

Those methods mix an element with others, so they would spread a NaN or an infinity, and could overflow near the end of
the range. Their packers mark such a line, the kernel that meets it declines, and the whole call is done again in the
default way. If `out` is also an input it must not be written before that is known, so a first pass only checks.
"""

from ..jit.native import native
from ..jit.primitives import view
from ..runtime.broadcasting import count_from
from ..runtime.call import DONE, OUT, RAISED, Call, Packed, has
from .forms.fast import ALIKE, CHECKING, DECLINED, FAST, NOT_FAST
from .planning.kernel_params import fast_types
from .shapes import find_result
from .slots import BETA, RIGHT

LEAST_PRODUCTS = 1 << 22  # multiply-adds


@native
def find_gemm_result(call: Call) -> int:
    call.fast = call.settings[0] | (view(Packed, call.packed).balance if call.packed else 0)
    return find_result(call)


@native
def _reads_out(call: Call) -> bool:
    for index in range(call.count):
        if call.slots[index] > RIGHT and call.operands[call.slots[index]].data == call.operands[OUT].data:
            return True
    return has(call, BETA)


@native
def allow_fast_methods(call: Call) -> int:
    """For a call whose `fast` is set. A packed matrix decides for itself. Returns a status."""
    balance = view(Packed, call.packed).balance if call.packed else ALIKE
    if balance and count_from(call.extents, 0, call.ndim) * call.depth >= LEAST_PRODUCTS:
        call.config, call.fast = fast_types(call.config, balance), CHECKING if _reads_out(call) else FAST
    return DONE if call.config else RAISED


@native
def must_run_again(call: Call) -> bool:
    """After a run of a plan that `may_decline`. If Python raises on the way, `call.config` is 0."""
    if call.fast == FAST or call.is_dry_run:
        return False
    if call.fast == DECLINED:
        call.config = fast_types(call.config, 0)
    call.fast = FAST if call.fast == CHECKING else NOT_FAST
    return True
