"""scikit-learn: brute force, and in few dimensions a k-d tree, which is built in the call."""

import numpy as np
import sklearn
from sklearn.neighbors import KDTree, NearestNeighbors
from sklearn.preprocessing import normalize

from ...cases.case import F32, F64
from ...cases.nearest import Operands
from ..setups import Setup, Setups

sklearn.set_config(assume_finite=True, skip_parameter_validation=True)


def nearest(operands: Operands, threads: int) -> Setups:
    """It has no dot product and no packed bits. Its quick way to the cosine is the distance between unit vectors."""
    case, queries, points = operands
    if case.metric not in ("sqeuclidean", "cosine"):
        return
    dtype = F64 if case.dtype == F64 else F32
    prepare = normalize if case.metric == "cosine" else np.asarray
    index = NearestNeighbors(n_neighbors=case.k, algorithm="brute", metric="sqeuclidean")
    index.fit(prepare(points.astype(dtype)))

    def brute_force() -> object:
        squares, indices = index.kneighbors(prepare(queries.astype(dtype, copy=False)))
        return 1 - squares / 2 if case.metric == "cosine" else squares, indices

    def tree() -> object:
        distances, indices = KDTree(points).query(queries, case.k)
        return np.square(distances), indices

    yield Setup("brute force", brute_force)
    if case.depth <= 8 and case.queries > 300 and case.metric == "sqeuclidean":
        yield Setup("KDTree", tree)
