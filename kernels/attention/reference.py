"""`attention` as a NumPy user would write it, for `compare`."""

from typing import Any

import numpy as np

from ..runtime.operation import Arguments
from ..runtime.reference import Index, Reference


def _weights(scores: np.ndarray, mask: Any, is_within_limit: Any) -> np.ndarray:
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(scores.dtype)
    if is_within_limit is not None:
        scores = np.where(is_within_limit, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(scores.dtype).min))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1)  # the peak's own weight is 1, if any key is seen


def attention_reference(arguments: Arguments, result: np.ndarray) -> Reference:
    q, k, v = (np.expand_dims(x, tuple(range(max(result.ndim, 3) - x.ndim))) for x in map(arguments.__getitem__, "qkv"))
    *batch, heads, queries, _ = (1, *result.shape)[result.ndim > 2 :]
    (key_heads, keys, depth), mask, causal = k.shape[-3:], arguments.get("mask"), arguments.get("causal")
    scale: Any = max(depth, 1) ** -0.5 if arguments.get("scale") is None else arguments["scale"]
    shape, group = (*batch, heads, queries, keys), heads // max(key_heads, 1)

    def whole() -> np.ndarray:
        dtype = np.float64 if max(x.itemsize for x in (q, k, v, result)) == 8 else np.float32
        rows = q.astype(dtype, copy=False).reshape(*q.shape[:-3], key_heads, group * queries, depth) * scale
        scores = np.broadcast_to(
            rows @ k.astype(dtype, copy=False).swapaxes(-1, -2), (*batch, *rows.shape[-3:-1], keys)
        )
        weights = _weights(scores.reshape(shape), mask, np.tri(queries, keys, keys - queries, bool) if causal else None)
        sums = weights.reshape(scores.shape) @ v.astype(dtype, copy=False)
        return sums.reshape(result.shape).astype(result.dtype, copy=False)

    def exactly_at(index: Index) -> np.ndarray:
        *before, head, query, column = (np.zeros_like(index[0]), *index)[result.ndim > 2 :]
        row, shared = (*before, head, query), (*before, head // max(group, 1))

        def picked(x: np.ndarray, place: Index) -> np.ndarray:
            return np.broadcast_to(x, (*batch, *x.shape[-3:]))[place].astype(np.longdouble)

        scores = (picked(k, shared) * picked(q, row)[:, None]).sum(-1) * scale
        is_within_limit = np.arange(keys) <= query[:, None] + keys - queries if causal else None
        weights = _weights(scores, None if mask is None else np.broadcast_to(mask, shape)[row], is_within_limit)
        return (weights * picked(v.swapaxes(-1, -2), (*shared, column))).sum(-1)

    seen = np.clip(np.arange(queries) + keys - queries + 1, 0, keys).sum() if causal else queries * keys
    operations = 2 * int(np.prod([*batch, heads]) * seen) * (depth + v.shape[-1])
    return Reference(whole, exactly_at, keys * (depth + 1), operations)
