"""`attention`, as users call it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime.builtin import public
from ..runtime.call import NUMBER
from ..runtime.operation import Arguments, Operation, Slot
from ..runtime.settings import Setting
from .checks import FAILURES, find_result, result_type
from .driver import run
from .explain import describe, explain
from .reference import attention_reference
from .slots import CAUSAL, KEYS, MASK, QUERIES, SCALE, VALUES


def _everyday(make: Callable[..., np.ndarray]) -> list[Arguments]:
    """One call for each form."""
    return [{"q": make(2, queries, 64), "k": make(2, 64, 64), "v": make(2, 64, 64)} for queries in (1, 64)]


@public(
    Operation(
        operands={
            "q": Slot(QUERIES, may_be_out=True),
            "k": Slot(KEYS),
            "v": Slot(VALUES),
            "mask": Slot(MASK),
            "scale": Slot(SCALE, NUMBER),
        },
        settings={"causal": Setting(CAUSAL, is_flag=True)},
        result_type=result_type,
        result_rank=lambda ranks: max(ranks[QUERIES], ranks[KEYS], ranks[VALUES], 2),
        shape=find_result,
        run=run,
        describe=describe,
        explain=explain,
        reference=attention_reference,
        everyday=_everyday,
        failures=FAILURES,
    )
)
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """`softmax(scale * q @ k.T + mask) @ v` for arrays of (..., heads, length, depth), without storing the scores.

    `k` and `v` may have fewer heads, each of which serves a run of q's. `mask` broadcasts to (..., heads, queries,
    keys): True lets a query see a key, and floats are added to the scores. `causal` hides later keys, with the last
    query lined up with the last key. `scale` defaults to `1 / sqrt(depth)`. The result has q's type, or that of `out`.

    A query that sees no key gives zeros, and NaN in a key or value reaches only the queries that see it.

    >>> q, v = [[0.0], [0.0]], [[2.0], [4.0]]
    >>> attention(q, q, v).tolist(), attention(q, q, v, causal=True).tolist()
    ([[3.0], [3.0]], [[2.0], [3.0]])
    """
