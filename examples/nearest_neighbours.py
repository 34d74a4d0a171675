"""For each int8 query, the stored embedding with the greatest dot product. The score matrix is never stored."""

import numpy as np
from numba import njit

from tilejit import kernels
from tilejit.kernels import subgroup

QUERIES, EMBEDDINGS, SCORES = subgroup.fastest(np.int8)
PER_QUERY = SCORES.resized(SCORES.rows, 1)
LOWEST = np.iinfo(np.int32).min


@njit(cache=True)
def nearest(queries, index):
    """Each query's best row and its score. `index` is `kernels.pack(embeddings.T)`, and ties go to the first row."""
    depth, count = index.shape
    if queries.shape[1] != depth:
        raise ValueError("the queries and the embeddings differ in length")
    best_rows, best_scores = np.full(len(queries), -1, np.int32), np.full(len(queries), LOWEST, np.int32)
    for j in range(0, count, SCORES.columns):  # these embeddings stay in the cache while every query passes
        for i in range(0, len(queries), SCORES.rows):
            scores = subgroup.fill(SCORES, 0)
            for k in range(0, depth, QUERIES.columns):
                left, right = subgroup.load(QUERIES, queries, i, k), subgroup.load(EMBEDDINGS, index, k, j)
                scores = subgroup.multiply_accumulate(left, right, scores)
            best = subgroup.load_column(PER_QUERY, best_scores, i, fill=~LOWEST)
            if subgroup.any_of(scores > best):  # soon rare
                scores = subgroup.where(subgroup.column_indices(SCORES) < count - j, scores, LOWEST)
                top = subgroup.row_max(scores)
                rows = subgroup.load_column(PER_QUERY, best_rows, i)
                subgroup.store_column(subgroup.where(top > best, subgroup.row_argmax(scores) + j, rows), best_rows, i)
                subgroup.store_column(subgroup.maximum(top, best), best_scores, i)
    return best_rows, best_scores


if __name__ == "__main__":
    embeddings = np.random.default_rng(0).integers(-128, 128, (10_000, 128), np.int8)
    rows, scores = nearest(embeddings[[7, 4242]], kernels.pack(embeddings.T))
    print(rows, scores)
