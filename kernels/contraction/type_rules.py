"""The types of a contraction's result and of its partial results."""

from functools import cache, reduce
from typing import Annotated

import numpy as np

from .. import dtypes
from ..dtypes import BOOL, F64, I64, Element, complex_of
from ..jit.callbacks import cached_callback
from ..jit.records import Record, immortal, record
from ..matmul.planning.type_config import asked_result, refuse_losses, working_float
from ..runtime.call import OUT, SLOTS
from ..runtime.operation import Signature
from ..tiles.arithmetic import default_result


@record
class Types(Record):
    """Codes of types. A partial result is `partial_codes[1]` if a complex operand went into it, and else the other.

    If it `never_wraps`, the call is one product, which refuses an integer that does not fit the result.
    By slot: an operand's type with Python's numbers as NumPy's, and the type and address of a 1 to multiply it by.
    The 1 in `out`'s slot is for partial results. `part_codes` are for the parts of `out` and the first operand.
    """

    result_code: int
    partial_codes: Annotated[list[int], 2]
    never_wraps: int
    complex_slots: int
    part_codes: Annotated[list[int], 2]
    codes: Annotated[list[int], SLOTS]
    one_codes: Annotated[list[int], SLOTS]
    ones: Annotated[list[int], SLOTS]


def _slots(signature: Signature) -> list[int]:
    return [slot for slot in range(OUT + 1, SLOTS) if signature.has(slot)]


def _are_short_integers(elements: list[Element]) -> bool:
    return all(each.kind in "biu" and each.size <= 2 for each in elements) and set(elements) != {BOOL}


def default_type(elements: list[Element]) -> Element:
    if len(elements) > 2 and _are_short_integers(elements):
        return I64
    # The widest first, so that two short integers are not widened on the way.
    widest, *others = sorted(elements, key=lambda each: (each.kind in "fc", each.size), reverse=True)
    return reduce(default_result, others or [widest], widest)


def partial_type(elements: list[Element], result: Element, *, is_complex: bool) -> Element:
    """Floats are never narrower than gemm's sums. Integers wrap in the result's type, which keeps its bits exact."""
    if result.kind not in "fc":
        return result
    real = working_float(*elements, result)
    return complex_of(real) if is_complex else real


def result_type(signature: Signature, layout: object = None) -> Element:
    """Raises TypeError for a mixture of types that has no right answer."""
    slots = _slots(signature)
    elements = [signature.element(slot).native_order for slot in slots]
    result = asked_result(signature) or default_type(elements or [F64])
    refuse_losses(signature, slots, result)
    if result == BOOL and set(elements) - {BOOL}:
        raise TypeError("a bool result needs bool operands; pass an integer dtype")
    return result


@cache
def _one(element: Element) -> int:
    """A -1 follows it."""
    return int(immortal(np.array([1, -1]).astype(element.dtype)).ctypes.data)


@cache
def _types(signature: Signature) -> int:
    result, slots = result_type(signature), _slots(signature)
    elements = [signature.element(slot).native_order for slot in slots]
    partials = tuple(partial_type(elements, result, is_complex=each).code for each in (False, result.is_complex))
    types = immortal(Types(result.code, partials))
    types.never_wraps = len(slots) <= 2 and _are_short_integers(elements) and not asked_result(signature)
    for slot, element in zip(slots, elements, strict=True):
        types.codes[slot], types.one_codes[slot] = signature.element(slot).code, element.part.code
        types.ones[slot] = _one(element.part)
        types.complex_slots |= element.is_complex << slot
    types.one_codes[OUT], types.ones[OUT] = partials[0], _one(dtypes.from_code(partials[0]))
    types.part_codes[:] = [
        signature.element(slot).part.code if signature.has(slot) else result.part.code for slot in (OUT, 1)
    ]
    return int(types.address)


@cached_callback
def types_for(low_types: int, high_types: int, options: int) -> int:
    return _types(Signature.decode(low_types, high_types, options))
