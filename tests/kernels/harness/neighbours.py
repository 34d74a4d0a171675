"""Nearest neighbours by brute force, and data that is hard on a filter."""

import numpy as np

from .arrays import is_float

METRICS = ("sqeuclidean", "dot", "cosine", "hamming")


def _unit(rows):
    """Scaled first, so that the squares stay in range where `longdouble` is only float64."""
    rows = np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True, initial=0))[1])
    norms = np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
    return rows / np.where(norms == 0, 1, norms)


def all_scores(queries, points, metric):
    """With the size to which each one's rounding error is relative."""
    if metric == "hamming":
        scores = np.array([np.unpackbits(points ^ query, axis=1).sum(axis=1) for query in queries], float)
        return scores, 0 * scores
    wide = np.longdouble if 8 in (queries.itemsize, points.itemsize) else float
    queries, points = queries.astype(float).astype(wide), points.astype(float).astype(wide)
    if metric == "sqeuclidean":
        scores = np.array([np.square(points - query).sum(axis=1) for query in queries])
        return scores, scores
    if metric == "cosine":
        queries, points = _unit(queries), _unit(points)
    return np.einsum("id,jd->ij", queries, points), np.einsum("id,jd->ij", abs(queries), abs(points))


@np.errstate(all="ignore")
def check(result, queries, points, k, metric):
    """Only scores that differ by float64's rounding may change places."""
    found, indices = result
    is_exact = not (is_float(queries.dtype) or is_float(points.dtype) or metric == "cosine")
    assert found.dtype == (np.int32 if is_exact else float if 8 in (queries.itemsize, points.itemsize) else np.float32)
    assert found.shape == indices.shape == (len(queries), k) and indices.dtype == np.int64
    if not len(queries):
        return
    assert indices.min() >= 0 and np.diff(np.sort(indices)).all()
    scores, sizes = all_scores(queries, points, metric)
    best = np.argsort(-scores if metric in ("dot", "cosine") else scores, kind="stable")[:, :k]
    ours, theirs = (np.take_along_axis(scores, each, 1) for each in (indices, best))
    size = sum(np.take_along_axis(sizes, each, 1) for each in (indices, best))
    slack = np.nan_to_num(size, nan=0, posinf=0) * (points.shape[1] + 4) * 2.0**-52 * (not is_exact)
    is_copy = (points[indices] == points[best]).all(axis=2)
    assert ((indices == best) | ((abs(ours - theirs) < slack) & ~is_copy)).all()
    rounded = ours.astype(found.dtype)
    is_same = (found == rounded) | (np.isnan(found) & np.isnan(rounded))
    assert (is_same | (abs(found - ours) <= slack + (0 if is_exact else np.spacing(abs(rounded))))).all()


def hard_rows(rng, name, count, depth):
    """In float64. The first rows serve as queries."""
    rows = rng.standard_normal((count, depth))
    match name:
        case "duplicates":
            return rows[rng.integers(count // 20 + 1, size=count)]
        case "whole numbers":
            return np.rint(rows)
        case "near ties":  # the later rows are a few float32 steps apart, and not near the queries
            return np.where(np.arange(count)[:, None] < count // 10, rows, rows[-1] + rows * 1e-6)
        case "worst to best":
            return rows / 100 + np.r_[np.zeros(count // 50), np.linspace(50, 1, count - count // 50)][:, None]
        case "far from the origin":
            return rows + 1e4
        case "far clusters":
            return rows + 1e4 * rows[rng.integers(3, size=count)]
        case "all magnitudes":
            return rows * 10.0 ** rng.integers(-44, 38, (count, 1))
        case "huge" | "large" | "small" | "tiny":
            return rows * {"huge": 1e30, "large": 2e14, "small": 1e-14, "tiny": 1e-30}[name]
        case "one large coordinate":
            return rows * np.r_[1000, np.ones(depth)][:depth]
        case "special values":
            places = rng.integers(count, size=(4, count // 16))
            rows[places[0]] = 0
            for lines, value in zip(places[1:], (np.nan, np.inf, -np.inf), strict=True):
                rows[lines, rng.integers(depth, size=len(lines))] = value
    return rows


HARD = (
    *("normal", "duplicates", "whole numbers", "near ties", "worst to best", "far from the origin", "far clusters"),
    *("all magnitudes", "huge", "large", "small", "tiny", "one large coordinate", "special values"),
)
