"""tilejit, on the points as they are."""

from tilejit import kernels

from ...cases.nearest import Operands
from ..setups import Setup, Setups


def nearest(operands: Operands, threads: int) -> Setups:
    (case, queries, points), run = operands, kernels.nearest
    k, metric = case.k, case.metric
    kernels.explain("nearest", queries, points, k, metric=metric)
    yield Setup("nearest", lambda: run(queries, points, k, metric=metric))
