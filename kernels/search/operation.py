"""`nearest`, as users call it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import Element
from ..runtime.builtin import public
from ..runtime.call import ARRAY, PACKED
from ..runtime.operation import Arguments, Operation, Signature, Slot
from ..runtime.settings import Setting
from .checks import FAILURES, check
from .driver import run
from .explain import describe, explain
from .metrics import INDICES, METRIC, METRICS, POINTS, QUERIES, K, score_type
from .reference import reference


def _result_type(signature: Signature, layout: None) -> Element:
    return score_type(METRICS.index(signature.names[0]), signature.element(QUERIES), signature.element(POINTS))


def _result_rank(ranks: Any) -> int:
    if ranks[QUERIES] not in (1, 2) or ranks[POINTS] != 2:
        raise TypeError("queries must be 1-D or 2-D, and points 2-D")
    return int(ranks[QUERIES])


def _everyday(make: Callable[..., np.ndarray]) -> list[Arguments]:
    return [{"queries": make(count, 64), "points": make(4096, 64), "k": 10} for count in (1, 16)]


@public(
    Operation(
        operands={"queries": Slot(QUERIES), "points": Slot(POINTS, ARRAY | PACKED)},
        settings={"k": Setting(K, least=1), "metric": Setting(METRIC, names=METRICS)},
        result_type=_result_type,
        result_rank=_result_rank,
        indices=INDICES,
        shape=check,
        run=run,
        describe=describe,
        explain=explain,
        reference=reference,
        everyday=_everyday,
        failures=FAILURES,
    )
)
def nearest(queries: Any, points: Any, k: int, *, metric: str = "sqeuclidean", threads: int | None = None) -> Any:
    """`(scores, indices)` of the `k` rows of `points` that are nearest to each query: exact, and best first.

    `metric` is "sqeuclidean", "dot", "cosine", or "hamming" on bits from `np.packbits`. For "dot" and "cosine", greater
    is nearer. Ties go to the lower index, and NaN comes last. `points` may be `pack` or `quantize` of its transpose.

    >>> scores, indices = nearest([[1.0, 1.0]], [[4.0, 5.0], [1.0, 1.0], [1.0, 3.0]], 2)
    >>> scores.tolist(), indices.tolist()
    ([[0.0, 4.0]], [[1, 2]])
    """
