"""Exact nearest neighbours: from one query to 100,000, in 3 to 1,024 dimensions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from .case import F16, F32, F64, I8, U8, short_name
from .family import Draw, Family, WrongResult
from .operands import aligned
from .reference import checked_error, sample

_CLUSTERS = 64
_TOLERANCE = 1e-4  # of the scores' scale, which lets the peers' float32 expansion pass


class Operands(NamedTuple):
    case: "Search"
    queries: np.ndarray
    points: np.ndarray


@dataclass(frozen=True)
class Search:
    """For "hamming", `depth` counts bytes. Values are normal, and if `clustered` lie around centres as far apart."""

    folder: ClassVar[str] = "nearest"
    operation: ClassVar[str] = "nearest"

    queries: int
    points: int
    depth: int
    k: int
    metric: str = "sqeuclidean"
    dtype: np.dtype = F32
    clustered: bool = False
    model: str = ""

    @property
    def name(self) -> str:
        name = f"{short_name(self.dtype)} {self.queries} in {self.points}x{self.depth} k={self.k} {self.metric}"
        return name + " clustered" * self.clustered + f" ({self.model})" * bool(self.model)

    @property
    def work(self) -> int:
        return self.queries * self.points * self.depth

    @property
    def footprint(self) -> int:
        return (self.queries + self.points) * self.depth * self.dtype.itemsize + self.queries * self.k * 12

    @property
    def arithmetic(self) -> np.dtype:
        return I8 if self.dtype.kind in "iu" else F64 if self.dtype == F64 else F32

    def operands(self) -> Operands:
        rng = np.random.default_rng(0)
        centres = rng.standard_normal((_CLUSTERS, self.depth), F32)

        def rows(count: int) -> np.ndarray:
            array = aligned((count, self.depth), self.dtype)
            if self.metric == "hamming":
                array[...] = rng.integers(0, 256, array.shape, U8)
                return array
            values = rng.standard_normal(array.shape, F32)
            if self.clustered:
                values += centres[rng.integers(_CLUSTERS, size=count)]
            array[...] = np.clip(np.rint(values * 30), -127, 127) if self.dtype == I8 else values
            return array

        return Operands(self, rows(self.queries), rows(self.points))

    def reference(self, operands: Operands) -> "Reference":
        return Reference(operands)


class Reference:
    """Every score of a few queries, in float64. A result is (scores, indices), best first."""

    def __init__(self, operands: Operands) -> None:
        case, queries, points = operands
        self.rows = sample(case.queries, max(2, min(64, 30_000_000 // points.size)))
        parts = np.array_split(points, 1 + points.size // 1_000_000)
        self.scores = np.hstack([_scores(queries[self.rows], part, case.metric) for part in parts])
        sign = -1 if case.metric in ("dot", "cosine") else 1
        self.best = sign * np.sort(sign * self.scores)[:, : case.k]
        is_exact = case.dtype.kind in "iu" and case.metric != "cosine"
        self.allowed = 0 if is_exact else _TOLERANCE * abs(self.scores).mean()

    def error(self, result: tuple[np.ndarray, np.ndarray]) -> float:
        scores, indices = (np.asarray(part)[self.rows] for part in result)
        if (np.diff(np.sort(indices)) == 0).any():
            raise WrongResult("a neighbour is listed twice")
        checked_error(abs(np.take_along_axis(self.scores, indices, 1) - self.best), self.best, self.allowed)
        return checked_error(abs(scores - self.best), self.best, self.allowed)


def _scores(queries: np.ndarray, points: np.ndarray, metric: str) -> np.ndarray:
    if metric == "hamming":
        return np.stack([np.unpackbits(points ^ query, axis=1).sum(axis=1, dtype=F64) for query in queries])
    queries, points = queries.astype(F64), points.astype(F64)
    products = np.einsum("id,jd->ij", queries, points)
    left, right = np.square(queries).sum(axis=1, keepdims=True), np.square(points).sum(axis=1)
    if metric == "sqeuclidean":
        return left + right - 2 * products
    return products / np.sqrt(left * right) if metric == "cosine" else products


def searches(draw: Draw) -> Iterator[Search]:
    def search(
        queries: tuple[int, int], depth: int, k: int, metric: str = "", dtype: np.dtype = F32, model: str = ""
    ) -> Search:
        """With as many points as keep the peers' calls to about a tenth of a second."""
        count, metric = draw.size(*queries), metric or draw.choice(["sqeuclidean", "sqeuclidean", "dot", "cosine"])
        most = min(1_000_000, 20_000_000 // depth, 4_000_000_000 // (count * (depth + 100)))
        is_clustered = metric != "hamming" and draw.random() < 0.5
        return Search(count, draw.size(most // 4, most), depth, k, metric, dtype, is_clustered, model)

    few, some, many, most = (2, 16), (17, 300), (301, 3000), (10_000, 30_000)
    for queries in (1, 1), few, some, many:
        for band, k in zip([(3, 16), (17, 128), (129, 1024)], draw.mixed([1, 10, draw.size(20, 100)]), strict=True):
            yield search(queries, draw.size(*band), k, "sqeuclidean" * (band[0] == 3))
    yield search(most, 3, draw.size(4, 32), "sqeuclidean", model="point cloud")
    yield Search(100_000, draw.size(16, 256), draw.size(3, 16), 1, model="k-means")
    yield Search(
        draw.size(20_000, 100_000), draw.size(100, 1000), draw.size(17, 128), 1, "sqeuclidean", F32, True, "k-means"
    )
    yield search(some, draw.size(32, 256), draw.size(300, 1000), model="reranking")
    yield search(some, 384, 10, "cosine", F16, "MiniLM")
    yield search(some, 1024, 10, "dot")
    yield search(many, draw.size(8, 128), 5, "sqeuclidean", F64)
    for queries in (1, 8), (30, 1000):
        yield search(queries, draw.choice([128, 384, 768]), 10, draw.choice(["dot", "sqeuclidean"]), I8)
        yield search(queries, draw.choice([8, 32, 128]), 10, "hamming", U8)


FAMILY = Family("nearest", "Nearest neighbours", 4, searches, in_overall_mean=False)
