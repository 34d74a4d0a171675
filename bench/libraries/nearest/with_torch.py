"""PyTorch: a product and `topk`, for all queries at once and for as many as keep their scores in the cache."""

from collections.abc import Callable

import torch
from torch.nn.functional import normalize

from ...cases.case import F64, I8
from ...cases.nearest import Operands, Search
from ..setups import Setup, Setups

torch.set_grad_enabled(False)

_CACHED_SCORES = 1 << 20
Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of some queries, into a buffer; greater is nearer


def nearest(operands: Operands, threads: int) -> Setups:
    case = operands.case
    if case.metric == "hamming":
        return
    queries, points = torch.from_numpy(operands.queries), torch.from_numpy(operands.points)
    wide = points if case.dtype == F64 else points.float()
    columns = (normalize(wide) if case.metric == "cosine" else wide).T
    if case.metric == "sqeuclidean":
        offsets = -wide.square().sum(1)
        yield from _setups(
            "addmm",
            case,
            queries,
            wide.dtype,
            wide.dtype,
            lambda x, out: torch.addmm(offsets, x, columns, alpha=2, out=out),
        )
    else:
        yield from _setups("mm", case, queries, wide.dtype, wide.dtype, lambda x, out: torch.mm(x, columns, out=out))
    if case.dtype == I8:
        right, squares = points.T, points.int().square().sum(1, dtype=torch.int32)

        def product(x: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
            torch._int_mm(x, right, out=out)
            return out.mul_(2).sub_(squares) if case.metric == "sqeuclidean" else out

        yield from _setups("_int_mm", case, queries, torch.int8, torch.int32, product)


def _setups(
    name: str, case: Search, queries: torch.Tensor, factors: torch.dtype, sums: torch.dtype, product: Product
) -> Setups:
    def search(part: torch.Tensor, buffer: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = normalize(part.to(factors)) if case.metric == "cosine" else part.to(factors)
        scores = product(x, buffer[: len(x)])
        best, indices = scores.max(1, keepdim=True) if case.k == 1 else scores.topk(case.k)
        return x.to(sums).square().sum(1, keepdim=True) - best if case.metric == "sqeuclidean" else best, indices

    for rows in {case.queries, min(case.queries, max(64, _CACHED_SCORES // case.points))}:
        parts, buffer = queries.split(rows), torch.zeros(rows, case.points, dtype=sums)

        def call(parts: tuple = parts, buffer: torch.Tensor = buffer) -> object:
            found = [search(part, buffer) for part in parts]
            return found[0] if len(found) == 1 else tuple(map(torch.cat, zip(*found, strict=True)))

        yield Setup(f"{name}, {'all' if rows == case.queries else 'some'} queries at once", call)
