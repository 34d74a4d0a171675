"""A case as the peers like it. Every copy and conversion is made before the timing, which is to their advantage."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...cases.attention import Operands
from ...cases.case import F32
from ...cases.operands import aligned


class Form(NamedTuple):
    """Contiguous arrays of one type. `causal` is set only where there are as many queries as keys."""

    name: str
    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    mask: np.ndarray | None
    causal: bool


def copied(array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    copy = aligned(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy


def by_token(array: np.ndarray) -> np.ndarray:
    """A copy as (batch, length, heads * depth)."""
    return copied(array.swapaxes(1, 2)).reshape(len(array), array.shape[2], -1)


def forms(operands: Operands) -> Iterator[Form]:
    """In q's type and in float32. Heads that share their keys are also offered as more queries of one head."""
    case = operands.case
    causal, group = case.causal and case.queries == case.keys, case.heads // case.key_heads
    for dtype in dict.fromkeys((F32, case.types[0])):
        q, k, v = (copied(x, dtype) for x in (operands.q, operands.k, operands.v))
        mask = operands.additive_mask(causal=case.causal and not causal)
        mask = (
            None if mask is None else copied(np.broadcast_to(mask, (*mask.shape[:2], case.queries, case.keys)), dtype)
        )
        yield Form(f"in {dtype}", q, k, v, mask, causal)
        if group > 1 and not causal:
            folded = q.reshape(case.batch, case.key_heads, -1, case.depth)
            mask = None if mask is None else copied(np.tile(mask, (group, 1)))
            yield Form(f"in {dtype}, groups as queries", folded, k, v, mask, False)


def with_every_head(form: Form) -> Form:
    """For operators that know no groups."""
    k, v = (copied(x.repeat(form.q.shape[1] // x.shape[1], axis=1)) for x in (form.k, form.v))
    return form._replace(k=k, v=v)
