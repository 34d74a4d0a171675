"""A lone complex operand. Like any lone one it is multiplied by 1, but then an infinite part turns the other to NaN.

That is rare, so it is looked for afterwards. The operand is then done again, more slowly, as real parts.
"""

from typing import Annotated

from ..dtypes import C64, CONJUGATED, SIZE_MASK
from ..jit.callbacks import on_demand
from ..jit.native import native
from ..jit.primitives import on_stack, view
from ..jit.records import Record, record
from ..runtime.call import DONE, OUT, Call
from .product import contract
from .terms import Term, last_label
from .type_rules import Types

_COMPLEX64 = C64.code


@record
class _Number(Record):
    words: Annotated[list[int], 2]


@native
def _is_finite(number: _Number, code: int) -> bool:
    """By the exponents of its parts."""
    if code == _COMPLEX64:
        return number.words[0] >> 23 & 255 != 255 and number.words[0] >> 55 & 255 != 255
    return number.words[0] >> 52 & 2047 != 2047 and number.words[1] >> 52 & 2047 != 2047


@native
def _add_axis_of_parts(term: Term, label: int, code: int) -> None:
    term.code, term.strides[label] = code, 1 << (code & SIZE_MASK)
    term.labels, term.moving = term.labels | 1 << label, term.moving | 1 << label


@on_demand
def mend_infinities(call: Call, out: Term, lone: Term, one: Term) -> int:
    """After `out` has been computed. Returns a status."""
    total, number = on_stack(Term), on_stack(_Number)
    total.data, total.code, total.labels, total.moving = number.address, call.result_code, 0, 0
    status = contract(call, 0, call.extents, total, out, one)
    if status != DONE or call.is_dry_run or _is_finite(number, total.code):
        return status
    label, codes = last_label(~lone.labels & lone.labels + 1), view(Types, call.config).part_codes
    if lone.code & CONJUGATED:
        _add_axis_of_parts(one, label, one.code)
    _add_axis_of_parts(out, label, codes[OUT])
    _add_axis_of_parts(lone, label, codes[1])
    call.extents[label] = 2
    return contract(call, 0, call.extents, out, lone, one)
