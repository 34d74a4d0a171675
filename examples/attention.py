"""Fused attention, softmax(q @ k.T / sqrt(depth)) @ v. The scores never leave their tile: the softmax is online."""

import numpy as np
from numba import njit

from tilejit.kernels import subgroup

QUERIES, KEYS, SCORES = subgroup.fastest(np.float32)
SQUARE = subgroup.Right(np.float32, SCORES.columns, SCORES.columns)
PER_QUERY = SCORES.resized(SCORES.rows, 1)


@njit(cache=True)
def attend(q, keys, v, out):
    """One head. `keys` is (depth, key)."""
    for i in range(0, len(q), SCORES.rows):
        top, total = subgroup.fill(PER_QUERY, -np.inf), subgroup.fill(PER_QUERY, 0)
        for j in range(0, len(v), SCORES.columns):
            scores = subgroup.fill(SCORES, 0)
            for d in range(q.shape[1]):
                left, right = subgroup.load(QUERIES, q, i, d), subgroup.load(KEYS, keys, d, j)
                scores = subgroup.multiply_accumulate(left, right, scores)
            scores = subgroup.where(subgroup.column_indices(SCORES) < len(v) - j, scores, -np.inf)
            new_top = subgroup.maximum(top, subgroup.row_max(scores))
            weights = subgroup.exp(scores - new_top)
            top, shrink = new_top, subgroup.exp(top - new_top)
            total = total * shrink + subgroup.row_sum(weights)
            for c in range(0, v.shape[1], SCORES.columns):
                sums = subgroup.load(SCORES, out, i, c) * shrink
                sums = subgroup.multiply_accumulate(subgroup.as_left(weights), subgroup.load(SQUARE, v, j, c), sums)
                subgroup.store(sums, out, i, c)
        for c in range(0, v.shape[1], SCORES.columns):
            subgroup.store(subgroup.load(SCORES, out, i, c) * (1 / total), out, i, c)


@njit(cache=True)
def attention(q, k, v):
    """Each operand is float32 (head, position, depth)."""
    if not len(q) == len(k) == len(v) or q.shape[2] != k.shape[2] or k.shape[1] != v.shape[1]:
        raise ValueError("the shapes of q, k and v do not agree")
    out = np.zeros((len(q), q.shape[1], v.shape[2]), np.float32)
    keys = np.empty((k.shape[2], k.shape[1]), np.float32)
    for head in range(len(q)):
        for d in range(0, keys.shape[0], 16):
            for j in range(0, keys.shape[1], 16):
                block = subgroup.load(subgroup.Right(np.float32, 16, 16), k[head].T, d, j)
                subgroup.store(block * len(keys) ** -0.5, keys, d, j)
        attend(q[head], keys, v[head], out[head])
    return out


if __name__ == "__main__":
    print(attention(*np.random.default_rng(0).standard_normal((3, 2, 100, 64), np.float32))[0, :2, :4])
