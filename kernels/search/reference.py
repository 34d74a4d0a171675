"""The same search in NumPy, for `compare`."""

import numpy as np

from ..runtime.operation import Arguments
from ..runtime.reference import Index, Reference

_SCORES_AT_ONCE = 1 << 22


def _differing_bits(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.stack([np.unpackbits(points ^ query, axis=1).sum(axis=1, dtype=np.int32) for query in queries])


def _by_product(queries: np.ndarray, points: np.ndarray, metric: str) -> np.ndarray:
    """Lesser is nearer."""
    products = queries @ points.T
    if metric == "dot":
        return -products
    left, right = np.einsum("ij,ij->i", queries, queries)[:, None], np.einsum("ij,ij->i", points, points)
    if metric == "sqeuclidean":
        return left + right - 2 * products
    return -np.divide(products, np.sqrt(left) * np.sqrt(right), out=products, where=(left != 0) & (right != 0))


def reference(arguments: Arguments, result: np.ndarray) -> Reference:
    queries, points, k = np.atleast_2d(arguments["queries"]), arguments["points"], arguments["k"]
    points = points if isinstance(points, np.ndarray) else points.unpack().T
    metric = arguments.get("metric", "sqeuclidean")

    def best(rows: np.ndarray, dtype: type) -> np.ndarray:
        if metric == "hamming":
            ranked = _differing_bits(rows, points)
        elif metric == "sqeuclidean" and dtype is np.longdouble:
            ranked = np.stack([np.square(points - row).sum(axis=1) for row in rows.astype(dtype)])
        else:
            ranked = _by_product(rows.astype(dtype, copy=False), points.astype(dtype, copy=False), metric)
        least = np.sort(np.partition(ranked, k - 1)[:, :k])
        return -least if metric in ("dot", "cosine") else least

    def whole() -> np.ndarray:
        step, dtype = 1 + _SCORES_AT_ONCE // len(points), np.float64 if result.itemsize == 8 else np.float32
        parts = [best(queries[first : first + step], dtype) for first in range(0, len(queries), step)]
        return np.concatenate(parts).reshape(result.shape) if parts else result

    def exactly_at(index: Index) -> np.ndarray:
        if not len(index[0]):
            return np.empty(0, np.longdouble)
        rows, places = np.unique(index[0] * (result.ndim - 1), return_inverse=True)
        return best(queries[rows], np.longdouble)[places, index[-1]].astype(np.longdouble)

    return Reference(whole, exactly_at, max(points.size, len(points)), 2 * len(queries) * points.size)
